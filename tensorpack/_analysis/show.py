"""`show`: a tensor's values and their histogram."""

import math
import re
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorpack._analysis.histogram import histogram_of
from tensorpack._analysis.plot import check_plot, write_plot
from tensorpack._analysis.stats import TensorStats, tensor_stats
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import STRING, Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import Shape, Tensor, from_elements, from_strings
from tensorpack._tensor.transforms.gguf_blocks import as_values
from tensorpack._tensor.views import take

# A selection of up to this many values is shown whole, as NumPy prints an array.
_MOST_VALUES_SHOWN_WHOLE = 1000
# Of a larger selection, only a corner is shown that fits on a screen.
_MOST_VALUES_IN_CORNER = 100
_LONGEST_CORNER_SIDE = 8
_HISTOGRAM_BINS = 16

_NAME_WITH_INDEX = re.compile(r"(?P<name>.+)\[(?P<index>[^\[]*)\]")


@dataclass(frozen=True)
class Shown:
    """What `show` gives.

    `stats` and the histogram cover every value that `index` selects, even if `values` is truncated.
    """

    name: str
    dtype: str
    shape: Shape  # of the whole tensor; `stats.shape` is the shape of the selection
    index: str
    values: Any  # nested lists, with complex numbers as text
    truncated: bool  # whether `values` is only the selection's leading corner
    stats: TensorStats
    edges: tuple[float, ...]  # the edges of the histogram's bins, one more than `counts`
    counts: tuple[int, ...]


def show(
    path: Location,
    name: str,
    index: str = "",
    *,
    plot: Location | None = None,
    storage_options: StorageOptions = None,
) -> Shown:
    """Look at one tensor of a .tpk or any source format.

    `index` is NumPy's basic indexing as text, such as "0, :, 1:3". It may also follow the name in
    brackets. `plot` is a PNG to draw, which needs matplotlib.

    >>> tensorpack.write("out.tpk", {"w": np.arange(6).reshape(2, 3)})
    >>> tensorpack.show("out.tpk", "w", "1, ::-1").values
    [5, 4, 3]
    """
    with open_source(path, SourceOptions(storage_options=storage_options)) as source:
        name, index = _name_and_index(source, name, index)
        if plot is not None:
            check_plot(plot)
        whole, type_name = as_values(source.chosen([name])[name])
        selection = _selection(source.name, name, whole, index) if index else whole
        summary = replace(tensor_stats(name, selection), dtype=type_name)
        if plot is not None:
            title = f"{name}[{index}]" if index else name
            write_plot(plot, source.name, title, selection, summary)
        corner = _corner_shape(selection.shape)
        values = _corner_values(selection, corner)
        histogram = histogram_of(selection, summary, _HISTOGRAM_BINS)
    return Shown(
        name=name,
        dtype=type_name,
        shape=whole.shape,
        index=index,
        values=values,
        truncated=corner != selection.shape,
        stats=summary,
        edges=tuple(histogram.edges.tolist()),
        counts=tuple(histogram.counts.tolist()),
    )


def _name_and_index(source: Source, name: str, index: str) -> tuple[str, str]:
    """A tensor's name, and the index without its brackets."""
    # A tensor's own name may end in brackets, so "w[0]" is split only if no tensor has that name.
    match = _NAME_WITH_INDEX.fullmatch(name)
    if match and not index and name not in source.listed:
        name = match["name"]
        index = match["index"]
    return name, index.strip("[] ")


def _selection(file: str, name: str, tensor: Tensor, index: str) -> Tensor:
    try:
        return _select_part(tensor, parse_index(index))
    except TensorPackError:
        raise  # a fault of the file, which would otherwise be caught below as a ValueError
    except (IndexError, ValueError, OverflowError) as error:
        raise refusal(
            "bad_argument",
            file,
            f"tensor {name!r} has shape {tensor.shape}, and cannot take the index {index!r} "
            f"({error})",
            "Count from 0, and write the index like '0, :, 1:3'.",
        ) from None


def _corner_shape(shape: Shape) -> Shape:
    """How much of each axis to show. Leading axes give way first, so that a kernel stays whole."""
    # An empty axis counts as 1, because the axes before it still make nested lists.
    if math.prod(max(length, 1) for length in shape) <= _MOST_VALUES_SHOWN_WHOLE:
        return shape
    longest_side = _LONGEST_CORNER_SIDE if len(shape) > 1 else _MOST_VALUES_IN_CORNER
    room = _MOST_VALUES_IN_CORNER
    corner: list[int] = []
    for length in reversed(shape):
        side = min(length, room, longest_side)
        corner.insert(0, side)
        room //= max(side, 1)
    return tuple(corner)


def _corner_values(tensor: Tensor, corner: Shape) -> Any:
    """The values in the tensor's leading corner, as nested lists that JSON can hold."""
    slices = [slice(side) for side in corner]
    values = np.asarray(take(tensor, (*slices, ...)))
    if tensor.dtype.kind == "complex":
        return values.astype(str).tolist()
    if tensor.dtype.kind == "float":
        return to_double(values).tolist()
    return values.tolist()


# The part of a tensor that an index such as "0, :, 1:3" selects.

_Index: TypeAlias = tuple[int | slice | EllipsisType, ...]

_INTEGER = re.compile(r"[-+]?\d+")


def parse_index(text: str) -> _Index:
    """NumPy's basic indexing, from text that is never evaluated. A ValueError says what is wrong.

    >>> parse_index("0, ..., 1:3")
    (0, Ellipsis, slice(1, 3, None))
    """
    items = text.removesuffix(",").split(",")
    return tuple(_parse_item(item.strip()) for item in items)


def _parse_item(item: str) -> int | slice | EllipsisType:
    if item == "...":
        return Ellipsis
    if _INTEGER.fullmatch(item):
        return int(item)
    bounds = [bound.strip() for bound in item.split(":")]
    if len(bounds) in (2, 3) and all(_INTEGER.fullmatch(bound) for bound in bounds if bound):
        return slice(*(int(bound) if bound else None for bound in bounds))
    raise ValueError(f"{item!r} is not an integer, a slice or '...'")


def _select_part(tensor: Tensor, index: _Index) -> Tensor:
    """`tensor[index]`, not yet read. An index that does not fit raises what NumPy raises."""
    # A broadcast array takes no memory, and lets NumPy check the index and work out the shape.
    shape = np.broadcast_to(False, tensor.shape)[index].shape
    if tensor.dtype is STRING:
        return from_strings(np.array(take(tensor, index), object))
    selected = _positions_by_axis(tensor.shape, index)
    lengths = tuple(len(positions) for positions in selected)

    def elements(start: int, stop: int) -> Array:
        parts = []
        for box in boxes(lengths, start, stop):
            # A box cuts the leading axes of the selection, and takes the other axes whole.
            in_box = list(selected)
            for axis, cut in enumerate(box):
                in_box[axis] = selected[axis][cut]
            slices = [_as_slice(positions) for positions in in_box]
            parts.append(take(tensor, (*slices, ...)).reshape(-1))
        return np.concatenate(parts)

    return replace(from_elements(tensor.dtype, shape, elements), attrs=tensor.attrs)


def _positions_by_axis(shape: Shape, index: _Index) -> list[range]:
    """The positions that a valid index selects along each axis. An integer selects one."""
    cuts = [item for item in index if not isinstance(item, EllipsisType)]
    # The axes that the index leaves out are taken whole: at the "...", or else at the end.
    gap = index.index(Ellipsis) if Ellipsis in index else len(index)
    cuts[gap:gap] = [slice(None)] * (len(shape) - len(cuts))
    selected = []
    for length, cut in zip(shape, cuts, strict=True):
        if isinstance(cut, slice):
            selected.append(range(length)[cut])
        else:
            position = range(length)[cut]
            selected.append(range(position, position + 1))
    return selected


def _as_slice(positions: range) -> slice:
    # A range that counts down to 0 stops at -1, which a slice would take for the last position.
    stop = positions.stop if positions.stop >= 0 else None
    return slice(positions.start, stop, positions.step)
