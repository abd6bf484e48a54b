"""The numbers, strings and storages of a Torch7 file in its binary encoding."""

import struct

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._formats.torch7.failures import CutShort, FourBytesShort
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder, Tensor, from_elements, read_elements, stored


class BinaryScanner:
    """Reads values as they lay in the memory of the machine that wrote them."""

    def __init__(self, source: Source, byteorder: ByteOrder, long_size: int) -> None:
        self.stream = source.file.stream()
        self._file = source.file
        self._byteorder = byteorder
        self._long_size = long_size
        self._order_code = "<" if byteorder == "little" else ">"
        self._long_code = "q" if long_size == 8 else "i"
        self._int = struct.Struct(f"{self._order_code}i")
        self._double = struct.Struct(f"{self._order_code}d")

    def _check_room(self, size: int) -> None:
        missing = self.stream.tell() + size - self._file.size
        if missing == 4:
            raise FourBytesShort
        if missing > 0:
            raise CutShort

    def integer(self) -> int:
        value: int = self._int.unpack(self.chars(4))[0]
        return value

    def longs(self, count: int) -> tuple[int, ...]:
        self._check_room(count * self._long_size)
        data = self.chars(count * self._long_size)
        return struct.unpack(f"{self._order_code}{count}{self._long_code}", data)

    def double(self) -> float:
        value: float = self._double.unpack(self.chars(8))[0]
        return value

    def chars(self, count: int) -> bytes:
        if count > self._file.size:  # a read would allocate that much
            raise CutShort
        data = self.stream.read(count)
        if len(data) < count:
            raise CutShort
        return data

    def storage(self, dtype: DType, count: int) -> Tensor:
        """Step over a storage's elements, and give the lazy tensor that reads them."""
        has_short_longs = dtype.name == "int64" and self._long_size == 4
        stored_type = BY_NAME["int32"] if has_short_longs else dtype
        start = self.stream.tell()
        self._check_room(stored_type.nbytes(count))
        self.stream.seek(start + stored_type.nbytes(count))
        tensor = stored(self._file.read_into, start, stored_type, (count,), self._byteorder)
        if not has_short_longs:
            return tensor

        def as_int64(start: int, stop: int) -> Array:
            return read_elements(tensor, start, stop).astype("int64")

        return from_elements(dtype, (count,), as_int64)

    def at_end(self) -> bool:
        return self.stream.tell() == self._file.size
