"""`Tensor`, the ways to make one, and the ways to read one."""

import math
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Literal, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, STRING, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._tensor import codec
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tensor.boxes import flat_range
from tensorpack._tensor.tiles import contiguous

ByteOrder: TypeAlias = Literal["little", "big"]
Order: TypeAlias = Literal["C", "F"]
AttrValue: TypeAlias = str | bool | int | float | list[str] | list[bool] | list[int] | list[float]
Attrs: TypeAlias = Mapping[str, AttrValue]
Shape: TypeAlias = tuple[int, ...]
ReadInto: TypeAlias = Callable[[int, memoryview], None]
ReadElements: TypeAlias = Callable[[int, int], Array]

NO_ATTRS: Attrs = MappingProxyType({})
CHUNK = 1 << 20  # elements at a time, for code that streams a tensor


_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_by_mypy(cls: type[_Class]) -> type[_Class]:
    """Make a dataclass that mypy treats as frozen.

    A dataclass that is frozen at run time takes five times as long to make, and a file may have
    a million tensors.
    """
    return dataclass(slots=True, eq=False)(cls)


@frozen_by_mypy
class Tensor:
    """A tensor that has not been read yet.

    `read_into(start, buffer)` fills a flat buffer with stored bytes, which are laid out as in
    SPEC.md. It takes any range, from any thread, and may be fastest on ranges in rising order.
    Tensors with an equal `tie`, other than None, are one tensor under several names.
    """

    dtype: DType
    shape: Shape
    nbytes: int
    read_into: ReadInto
    byteorder: ByteOrder = "little"
    order: Order = "C"
    attrs: Attrs = field(default_factory=lambda: NO_ATTRS)
    tie: Hashable = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_attrs(self, **attrs: AttrValue) -> "Tensor":
        """The same tensor, with these attributes added or replaced."""
        return replace(self, attrs={**self.attrs, **attrs})

    def described(self, attrs: Attrs, tie: Hashable) -> "Tensor":
        """The same values, with other attributes and another tie. It is quicker than `replace`."""
        values = (self.dtype, self.shape, self.nbytes, self.read_into, self.byteorder, self.order)
        return Tensor(*values, attrs, tie)

    def derive(self, made: "Tensor", *how: Hashable) -> "Tensor":
        """Give this tensor's attributes and ties to `made`, which was computed from it.

        `how` names the computation. Tied tensors stay tied if they are changed in the same way.
        """
        tie = None if self.tie is None else (self.tie, *how)
        return replace(made, attrs=self.attrs, tie=tie)


Tensors: TypeAlias = Mapping[str, Tensor]


def is_constant(attrs: Attrs) -> bool:
    """Whether a tensor is a graph's constant or a tree's run of numbers, and so is not a weight."""
    return attrs.get("role") == "constant"


@frozen_by_mypy
class Shifted:
    """A `ReadInto` for the bytes that start at `offset` of `base`.

    It is no closure, so that code which reads many tensors can see which of them are neighbours.
    """

    base: ReadInto
    offset: int

    def __call__(self, start: int, buffer: memoryview) -> None:
        self.base(self.offset + start, buffer)


def unread(start: int, buffer: memoryview) -> None:
    """The `read_into` of a tensor that stands only for a place in a layout."""
    raise AssertionError("this tensor has no values to read")


@frozen_by_mypy
class _Refusing:
    """The `ReadInto` of an `unreadable` tensor."""

    error: TensorPackError

    def __call__(self, start: int, buffer: memoryview) -> None:
        raise self.error


def unreadable(nbytes: int, error: TensorPackError) -> Tensor:
    """A vector of bytes that raises if it is read. So it can be left out by its name."""
    size = max(nbytes, 1)  # Nothing would read an empty one.
    return Tensor(BY_NAME["uint8"], (size,), size, _Refusing(error))


def why_unreadable(tensor: Tensor) -> TensorPackError | None:
    """The error of a tensor that `unreadable` made, or None for any other."""
    return tensor.read_into.error if isinstance(tensor.read_into, _Refusing) else None


def stored(
    read_into: ReadInto,
    offset: int,
    dtype: DType,
    shape: Shape,
    byteorder: ByteOrder = "little",
    order: Order = "C",
) -> Tensor:
    """A tensor of fixed-size elements whose bytes lie at `offset` of a file or a storage."""
    nbytes = dtype.nbytes(math.prod(shape))
    return Tensor(dtype, shape, nbytes, Shifted(read_into, offset), byteorder, order)


def from_elements(
    dtype: DType,
    shape: Shape,
    elements: ReadElements,
    order: Order = "C",
    byteorder: ByteOrder = sys.byteorder,
) -> Tensor:
    """A tensor of fixed-size elements that is made a range at a time.

    `elements(start, stop)` gives a flat native array of that range, counted in `order`.
    """
    size = math.prod(shape)
    # A read may start inside an element, so whole groups of elements are made and then trimmed.
    group_size = codec.group_size(dtype)
    group_bytes = dtype.nbytes(group_size)

    def read(start: int, buffer: memoryview) -> None:
        end_group = ceil_div(start + len(buffer), group_bytes)
        done = 0
        while done < len(buffer):
            first_group, skip = divmod(start + done, group_bytes)
            stop_group = min(end_group, first_group + CHUNK)
            values = elements(first_group * group_size, min(stop_group * group_size, size))
            raw = codec.encode(values, dtype, byteorder)
            part = raw[skip : skip + len(buffer) - done]
            if not len(part):
                raise IndexError("read past the end of a tensor")
            buffer[done : done + len(part)] = part.data
            done += len(part)

    return Tensor(dtype, shape, dtype.nbytes(size), read, byteorder, order)


def computed(dtype: DType, shape: Shape, make: Callable[[], Array], order: Order = "C") -> Tensor:
    """A tensor of fixed-size elements that can only be made whole.

    `make` gives the array, of `shape`, in any layout. It is called on the first read, and the
    array is let go once its last element is read, so a writer holds one array at a time.
    """
    lock = threading.Lock()
    held: Array | None = None

    def elements(start: int, stop: int) -> Array:
        nonlocal held
        with lock:
            array = make() if held is None else held
            held = None if stop == array.size else array
        return flat_range(array.T if order == "F" else array, start, stop)

    return from_elements(dtype, shape, elements, order)


def elementwise(tensor: Tensor, dtype: DType, change: Callable[[Array], Array]) -> Tensor:
    """A tensor of the same shape and order, each range of which is what `change` makes of it."""

    def elements(start: int, stop: int) -> Array:
        return change(read_elements(tensor, start, stop))

    return from_elements(dtype, tensor.shape, elements, tensor.order)


def from_strings(strings: Array, order: Order = "C") -> Tensor:
    """A tensor of the `str` or `bytes` elements of an array."""
    raw = codec.encode_strings(strings.ravel(order).tolist())

    def read(start: int, buffer: memoryview) -> None:
        buffer[:] = raw[start : start + len(buffer)].data

    return Tensor(STRING, strings.shape, len(raw), read, order=order)


def read_elements(tensor: Tensor, start: int, stop: int) -> Array:
    """A new flat native array of a range of elements, counted in the tensor's own order."""
    dtype = tensor.dtype
    if dtype is STRING:
        return codec.decode(read_bytes(tensor), dtype, tensor.size, "little")[start:stop]
    # Packed elements are read from the start of their group, where a byte begins.
    skip = start % codec.group_size(dtype)
    raw = read_bytes(tensor, dtype.nbytes(start - skip), dtype.nbytes(stop))
    return codec.decode(raw, dtype, stop - start + skip, tensor.byteorder)[skip:]


def read_bytes(tensor: Tensor, start: int = 0, stop: int | None = None) -> Array:
    """A new uint8 array of a range of the stored bytes."""
    if stop is None:
        stop = tensor.nbytes
    raw = allocate_bytes(stop - start)
    if len(raw):
        tensor.read_into(start, raw.data)
    return raw


def element_chunks(tensor: Tensor) -> Iterator[Array]:
    """All elements in the tensor's own order, `CHUNK` at a time. Strings come all at once."""
    step = max(tensor.size, 1) if tensor.dtype is STRING else CHUNK
    for start in range(0, tensor.size, step):
        yield read_elements(tensor, start, min(start + step, tensor.size))


def to_array(tensor: Tensor) -> Array:
    """The whole tensor as a new, C-contiguous, native, writable array."""
    if is_stored_as_array(tensor):
        return np.ndarray(tensor.shape, tensor.dtype.numpy, read_bytes(tensor))
    return contiguous(in_stored_order(tensor))


def is_stored_as_array(tensor: Tensor) -> bool:
    """Whether the tensor's bytes are already those of a C-contiguous, native array."""
    is_row_major = tensor.order == "C" or not order_matters(tensor.shape)
    return is_row_major and tensor.dtype.plain and tensor.byteorder == sys.byteorder


def in_stored_order(tensor: Tensor) -> Array:
    """The whole tensor as a new native array, which is column-major if the tensor is."""
    return read_elements(tensor, 0, tensor.size).reshape(tensor.shape, order=tensor.order)


def order_matters(shape: Shape) -> bool:
    """Whether row-major and column-major order differ for this shape."""
    long_axes = len(shape) - shape.count(1)
    return long_axes > 1 and 0 not in shape
