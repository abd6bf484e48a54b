"""Bytes whose length is known, but which are read or computed only when they are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._io.input import Input
from tensorpack._tensor.core import (
    ReadInto,
    Shape,
    Shifted,
    Tensor,
    from_elements,
    frozen_by_mypy,
    read_bytes,
    stored,
)


@frozen_by_mypy
class LazyBytes:
    """`read_into(offset, buffer)` fills the buffer from any offset, as a `Tensor`'s does."""

    size: int
    read_into: ReadInto


def file_range(file: Input, start: int, stop: int) -> LazyBytes:
    return LazyBytes(stop - start, Shifted(file.read_into, start))


def on_demand(size: int, make: Callable[[], bytes]) -> LazyBytes:
    """The `size` bytes that `make` returns. Each read calls it again, so they should be few."""

    def read_into(offset: int, buffer: memoryview) -> None:
        _copy_from(make(), offset, buffer)

    return LazyBytes(size, read_into)


def literal(data: bytes) -> LazyBytes:
    return LazyBytes(len(data), partial(_copy_from, data))


def _copy_from(data: bytes, offset: int, buffer: memoryview) -> None:
    buffer[:] = memoryview(data)[offset : offset + len(buffer)]


def concatenated(parts: Sequence[LazyBytes]) -> LazyBytes:
    if len(parts) == 1:
        return parts[0]
    starts = list(accumulate((part.size for part in parts), initial=0))

    def read_into(offset: int, buffer: memoryview) -> None:
        while len(buffer):
            index = bisect_right(starts, offset) - 1
            count = min(starts[index + 1] - offset, len(buffer))
            parts[index].read_into(offset - starts[index], buffer[:count])
            offset += count
            buffer = buffer[count:]

    return LazyBytes(starts[-1], read_into)


def from_whole_bytes(read_into: ReadInto, offset: int, dtype: DType, shape: Shape) -> Tensor:
    """As `stored`, for a format that gives a whole byte to an element of fewer than 8 bits."""
    if not dtype.packed:
        return stored(read_into, offset, dtype, shape)
    whole_bytes = stored(read_into, offset, BY_NAME["uint8"], shape)

    def elements(start: int, stop: int) -> Array:
        return read_bytes(whole_bytes, start, stop).view(dtype.numpy)

    return from_elements(dtype, shape, elements)
