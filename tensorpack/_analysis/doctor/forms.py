"""The forms that a tensor may take in a dump: each a type, a byte order and a memory order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from tensorpack._analysis.doctor.likeness import MANTISSA_BITS
from tensorpack._analysis.doctor.scored import byte_orders_of
from tensorpack._analysis.values import rounded_values
from tensorpack._base.arithmetic import align_down, ceil_div
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._io.input import MIB, Input
from tensorpack._tensor.codec import encode, group_size
from tensorpack._tensor.core import (
    ByteOrder,
    Order,
    ReadElements,
    Tensor,
    order_matters,
    read_elements,
)
from tensorpack._tensor.orders import column_major, row_major

# Every form of a tensor is sampled at its start, so this many elements are read once and shared.
_SHARED_ELEMENTS = 512
# A place that does not hold the tensor nearly always differs from it within the first few bytes.
_GLANCE_BYTES = 256
_COMPARED_AT_ONCE = 8 * MIB


@dataclass(frozen=True)
class Match:
    """Where a dump holds a tensor, and in which form."""

    dtype: DType
    byteorder: ByteOrder
    order: Order
    nbytes: int
    offsets: tuple[int, ...]  # one for each copy, in rising order


@dataclass(frozen=True)
class Form:
    """A tensor as a dump might hold it."""

    dtype: DType
    byteorder: ByteOrder
    order: Order
    size: int  # in elements
    elements: ReadElements  # gives the model's values, counted in `order` and not yet cast

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    def read(self, start: int, stop: int) -> bytes:
        """A range of the bytes that the dump would hold."""
        dtype = self.dtype
        # Elements of less than a byte are encoded from the start of a whole byte.
        first = align_down(start * 8 // dtype.bits, group_size(dtype))
        last = min(ceil_div(stop * 8, dtype.bits), self.size)
        values = self.elements(first, last)
        if values.dtype != dtype.numpy:
            values = rounded_values(values, dtype)
        origin = dtype.nbytes(first)
        return encode(values, dtype, self.byteorder)[start - origin : stop - origin].tobytes()

    def lies_at(self, file: Input, offset: int) -> bool:
        """Whether the file holds exactly these bytes at `offset`."""
        nbytes = self.nbytes
        if not 0 <= offset <= file.size - nbytes:
            return False
        cuts = [0, *range(_GLANCE_BYTES, nbytes, _COMPARED_AT_ONCE), nbytes]
        return all(
            file.read(offset + start, stop - start) == self.read(start, stop)
            for start, stop in pairwise(cuts)
        )

    def found_at(self, offsets: list[int]) -> Match:
        return Match(self.dtype, self.byteorder, self.order, self.nbytes, tuple(offsets))


def forms_of(tensor: Tensor, only_type: DType | None) -> Iterator[Form]:
    """The forms of a tensor, likeliest first. With `only_type`, just that type, little-endian."""
    orders: tuple[Order, ...] = ("C", "F") if order_matters(tensor.shape) else ("C",)
    for order in orders:
        elements = _elements_in_order(tensor, order)
        if only_type is not None:
            yield Form(only_type, "little", order, tensor.size, elements)
            continue
        for dtype in _possible_types(tensor.dtype):
            for byteorder in byte_orders_of(dtype):
                yield Form(dtype, byteorder, order, tensor.size, elements)


def _possible_types(own_type: DType) -> list[DType]:
    """A tensor's own type, and then the types that it may have been cast to."""
    if own_type.kind != "float":
        return [own_type]
    return [own_type, *(BY_NAME[name] for name in MANTISSA_BITS if name != own_type.name)]


def _elements_in_order(tensor: Tensor, order: Order) -> ReadElements:
    in_order = row_major(tensor) if order == "C" else column_major(tensor)
    leading = read_elements(in_order, 0, min(tensor.size, _SHARED_ELEMENTS))

    def elements(start: int, stop: int) -> Array:
        if stop <= len(leading):
            return leading[start:stop]
        return read_elements(in_order, start, stop)

    return elements
