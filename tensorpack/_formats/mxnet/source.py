"""Read a .params file."""

import math
import struct
from dataclasses import dataclass, replace
from enum import IntEnum

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._formats._shared import sparse
from tensorpack._formats.mxnet.symbol import attributes, uses_beside
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Tensor, element_chunks, stored
from tensorpack._tpk.layout.header import MAX_RANK

# The layout of a .params file: a header, the arrays, and then their names. It is little-endian.

# A Module checkpoint marks each name as an argument or as an auxiliary state.
ARGUMENT = "arg:"
AUXILIARY = "aux:"
# Names lose those marks, so this metadata lists the auxiliary states of such a checkpoint.
AUXILIARY_KEY = "mxnet.aux"

FILE_MAGIC = 0x112
# An array starts with one of these. The oldest arrays have no magic, and start with their rank.
_V1_MAGIC = 0xF993FAC8
V2_MAGIC = 0xF993FAC9  # Adds the storage type.
_V3_MAGIC = 0xF993FACA  # Adds scalars.
_SMALLEST_ARRAY = 4  # bytes
_UNKNOWN_RANK = -1
DTYPE_NAMES = {
    0: "float32",
    1: "float64",
    2: "float16",
    3: "uint8",
    4: "int32",
    5: "int8",
    6: "int64",
    7: "bool",
    8: "int16",
    9: "uint16",
    10: "uint32",
    11: "uint64",
    12: "bfloat16",
}


class Storage(IntEnum):
    """How an array's values are stored, with the numbers that the file uses."""

    UNDEFINED = -1
    DENSE = 0
    ROW_SPARSE = 1
    CSR = 2


_INDEX_ARRAY_COUNTS = {Storage.ROW_SPARSE: 1, Storage.CSR: 2}


@dataclass(frozen=True)
class _NDArray:
    """An array as it is stored. A sparse array has `indices`, and `values` of another shape."""

    storage: Storage
    shape: Shape
    values: Tensor
    indices: list[Tensor]


def _read_arrays(source: Source) -> tuple[list[_NDArray | None], list[str]]:
    """A file's arrays, with None for each that was never set, and their names if they have any."""
    cursor = _Cursor(source)
    magic, _reserved, array_count = cursor.unpack("3Q")
    if magic != FILE_MAGIC:
        raise source.error(
            "this is not an MXNet file", "wrong_format", "Check the file, or name its --format."
        )
    source.file.check_range(cursor.position, _SMALLEST_ARRAY * array_count)
    arrays = [_read_array(cursor) for _ in range(array_count)]
    name_count = cursor.number("Q")
    if name_count not in (0, array_count):
        raise source.error(f"it has {array_count:,} arrays but {name_count:,} names")
    names = [cursor.text() for _ in range(name_count)]
    extra_bytes = source.file.size - cursor.position
    if extra_bytes:
        raise source.error(f"it has {extra_bytes:,} bytes after its last name")
    return arrays, names


class _Cursor:
    """Reads a file's fields in turn. Values are stepped over, and become lazy tensors."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stream = source.file.stream()
        self.position = 0

    def unpack(self, layout: str) -> tuple[int, ...]:
        """The next numbers, whose layout is given in the letters of `struct`."""
        little_endian = f"<{layout}"
        return struct.unpack(little_endian, self._take(struct.calcsize(little_endian)))

    def number(self, letter: str) -> int:
        return self.unpack(letter)[0]

    def text(self) -> str:
        length = self.number("Q")
        return self._take(length).decode(errors="surrogateescape")

    def tensor(self, dtype: DType, shape: Shape | None) -> Tensor:
        if shape is None or min(shape, default=0) < 0:
            raise self.damaged("it has a negative size")
        start = self._skip(dtype.nbytes(math.prod(shape)))
        return stored(self._source.file.read_into, start, dtype, shape)

    def damaged(self, cause: str) -> TensorPackError:
        return self._source.error(f"the array near byte {self.position:,} is damaged ({cause})")

    def _skip(self, size: int) -> int:
        """Step over `size` bytes, and return where they start."""
        start = self.position
        self._source.file.check_range(start, size)
        self.position += size
        return start

    def _take(self, size: int) -> bytes:
        self._stream.seek(self._skip(size))
        return self._stream.read(size)


def _read_array(cursor: _Cursor) -> _NDArray | None:
    magic = cursor.number("I")
    storage = _read_storage(cursor) if magic in (V2_MAGIC, _V3_MAGIC) else Storage.DENSE
    index_array_count = _INDEX_ARRAY_COUNTS.get(storage, 0)
    is_sparse = index_array_count > 0
    sparse_values_shape = _read_shape(cursor) if is_sparse else None
    if magic in (_V1_MAGIC, V2_MAGIC, _V3_MAGIC):
        shape = _read_shape(cursor)
    else:
        shape = _read_dimensions(cursor, rank=magic, letter="I")
    # Before version 3, a rank of 0 marks an array that was never set, and not a scalar.
    if shape is None or (shape == () and magic != _V3_MAGIC):
        return None
    cursor.unpack("2i")  # The device's type and number.
    dtype = _read_dtype(cursor)
    index_layouts = [(_read_dtype(cursor), _read_shape(cursor)) for _ in range(index_array_count)]
    values = cursor.tensor(dtype, sparse_values_shape if is_sparse else shape)
    indices = [cursor.tensor(index_type, index_shape) for index_type, index_shape in index_layouts]
    return _NDArray(storage, shape, values, indices)


def _read_storage(cursor: _Cursor) -> Storage:
    code = cursor.number("i")
    try:
        return Storage(code)
    except ValueError:
        raise cursor.damaged(f"MXNet has no storage type {code}") from None


def _read_dtype(cursor: _Cursor) -> DType:
    code = cursor.number("i")
    if code not in DTYPE_NAMES:
        raise cursor.damaged(f"MXNet has no type {code}")
    return BY_NAME[DTYPE_NAMES[code]]


def _read_shape(cursor: _Cursor) -> Shape | None:
    """A rank and its dimensions, or None if the shape is marked as unknown."""
    rank = cursor.number("i")
    if rank == _UNKNOWN_RANK:
        return None
    return _read_dimensions(cursor, rank, letter="q")


def _read_dimensions(cursor: _Cursor, rank: int, letter: str) -> Shape:
    if not 0 <= rank <= MAX_RANK:
        raise cursor.damaged(f"it claims {rank:,} dimensions")
    return cursor.unpack(f"{rank}{letter}")


# Add a .params file's arrays to a source, each with what the graph beside the file says of it.

_NO_ARRAY = Topic(
    "left_out", "Left out 1 name that has no array", "Left out {count} names that have no array"
)
_FIXED_GAMMA = Topic(
    "converted",
    "MXNet uses ones in place of 1 gamma, under fix_gamma, so it is not marked as a weight",
    "MXNet uses ones in place of {count} gammas, under fix_gamma, so none is marked as a weight",
)


def read(source: Source) -> None:
    arrays, stored_names = _read_arrays(source)
    if stored_names:
        names = [_without_prefix(name) for name in stored_names]
        uses = uses_beside(source)
    else:
        names = [str(position) for position in range(len(arrays))]
        uses = {}
    auxiliary_names = []
    for name, stored_name, array in zip(names, stored_names or names, arrays, strict=True):
        if array is None:
            source.report(_NO_ARRAY, name)
            continue
        tensor = _dense(source, name, array)
        use = uses.get(name)
        if use is not None:
            # Weight decay shrinks a stored gamma, even though the layer never reads it.
            if use.is_fixed and not _is_all_ones(source, tensor):
                source.report(_FIXED_GAMMA, name)
                use = replace(use, role="state")
            tensor = replace(tensor, attrs=attributes(name, use, array.shape))
        final_name = source.add(name, tensor)
        if stored_name.startswith(AUXILIARY):
            auxiliary_names.append(final_name)
    if stored_names and names != stored_names:
        source.add_metadata(AUXILIARY_KEY, auxiliary_names)


def _is_all_ones(source: Source, tensor: Tensor) -> bool:
    source.check_expansion(tensor.nbytes)
    return all((chunk == 1).all() for chunk in element_chunks(tensor))


def _without_prefix(name: str) -> str:
    if name.startswith((ARGUMENT, AUXILIARY)):
        return name.partition(":")[2]
    return name


def _dense(source: Source, name: str, array: _NDArray) -> Tensor:
    shape = array.shape
    if array.storage == Storage.ROW_SPARSE:
        (rows,) = array.indices
        return sparse.dense(source, name, shape, rows, array.values, dense_axes=len(shape) - 1)
    if array.storage == Storage.CSR:
        pointers, columns = array.indices
        rows = sparse.expand_pointers(source, name, pointers, array.values.size)
        positions = sparse.flat_positions(source, name, shape, [rows, columns])
        return sparse.dense(source, name, shape, positions, array.values)
    return array.values
