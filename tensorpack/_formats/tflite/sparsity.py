"""A sparse constant as a dense tensor.

Its axes, and then those inside its blocks, are gone through in a stated order. Each of these levels
is either dense, or lists the indices that are present under each entry of the level before it.
"""

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._formats._shared.sparse import dense
from tensorpack._formats.tflite.flatbuffer import Table
from tensorpack._formats.tflite.graph import Variable
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, computed, stored, to_array

# The fields of SparsityParameters.
_ORDER = 0
_BLOCKED_AXES = 1
_LEVELS = 2
# The fields of DimensionMetadata. The type of each vector is in the field before it.
_IS_SPARSE = 0
_DENSE_SIZE = 1
_SEGMENTS = 3
_INDICES = 5
_INDEX_TYPES = {1: "int32", 2: "uint16", 3: "uint8"}
_INT64 = BY_NAME["int64"]


def densified(source: Source, constant: Variable, dtype: DType) -> Tensor:
    count = 8 * constant.size // dtype.bits
    values = stored(source.file.read_into, constant.start, dtype, (count,))

    def positions() -> Array:
        with source.parsing(f"the sparse tensor {constant.name!r:.200}"):
            return _positions(source, constant, count)

    return dense(
        source, constant.name, constant.shape, computed(_INT64, (count,), positions), values
    )


def _positions(source: Source, constant: Variable, count: int) -> Array:
    """The row-major position of each stored value."""
    order = constant.sparsity.integers(_ORDER)
    blocked_axes = constant.sparsity.integers(_BLOCKED_AXES)
    levels = list(constant.sparsity.tables(_LEVELS))
    rank = len(constant.shape)
    if sorted(order) != list(range(rank + len(blocked_axes))) or len(levels) > 2 * rank:
        raise ValueError("its levels do not fit its rank")

    by_level: list[Array] = []
    entry_count = 1
    for level in levels:
        parents, indices = _entries(source, level, entry_count)
        by_level = [*(earlier[parents] for earlier in by_level), indices]
        entry_count = len(indices)
    if entry_count != count:
        raise ValueError("its indices and its values differ in number")

    by_axis = dict(zip(order, by_level, strict=True))
    for inner_axis, axis in enumerate(blocked_axes, rank):
        block_size = levels[order.index(inner_axis)].number(_DENSE_SIZE, "i")
        by_axis[axis] = by_axis[axis] * block_size + by_axis[inner_axis]
    return np.asarray(np.ravel_multi_index([by_axis[axis] for axis in range(rank)], constant.shape))


def _entries(source: Source, level: Table, parent_count: int) -> tuple[Array, Array]:
    """For each entry of a level, its parent among those of the level before, and its index."""
    if not level.number(_IS_SPARSE, "b"):
        size = level.number(_DENSE_SIZE, "i")
        if not 0 <= parent_count * size <= 8 * source.file.size:
            raise ValueError("a level has more entries than the file has bits")
        return np.divmod(np.arange(parent_count * size), size)
    segments = _integers(source, level, _SEGMENTS)
    indices = _integers(source, level, _INDICES)
    lengths = np.diff(segments)
    is_whole = len(lengths) == parent_count and segments[0] == 0 and segments[-1] == len(indices)
    if not is_whole or lengths.min(initial=0) < 0:
        raise ValueError("its segments do not fit its indices")
    return np.repeat(np.arange(parent_count), lengths), indices


def _integers(source: Source, level: Table, field: int) -> Array:
    dtype = BY_NAME[_INDEX_TYPES[level.number(field - 1, "B")]]
    start, count = level.table(field).vector(0, dtype.nbytes(1))
    return to_array(stored(source.file.read_into, start, dtype, (count,))).astype(np.int64)
