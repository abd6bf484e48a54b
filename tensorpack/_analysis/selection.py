"""The part of a tensor that an index such as "0, :, 1:3" selects."""

import re
from dataclasses import replace
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from tensorpack._base.dtypes import STRING, Array
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import Shape, Tensor, from_elements, from_strings
from tensorpack._tensor.indexing import take

Index: TypeAlias = tuple[int | slice | EllipsisType, ...]

_INTEGER = re.compile(r"[-+]?\d+")


def parse_index(text: str) -> Index:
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


def select(tensor: Tensor, index: Index) -> Tensor:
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


def _positions_by_axis(shape: Shape, index: Index) -> list[range]:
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
