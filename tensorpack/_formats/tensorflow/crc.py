"""The CRC-32C of TensorFlow's files, and a range of a file that is checked as it is read."""

import sys
import threading

from tensorpack._base.errors import refusal
from tensorpack._io.input import Input

_MASK_ROTATION = 15
_MASK_OFFSET = 0xA282EAD8
_UINT32 = 0xFFFFFFFF


def crc32c(data: bytes | memoryview, crc_before: int = 0) -> int:
    import google_crc32c

    return int(google_crc32c.extend(crc_before, data))


def matches(crc: int, stored: int) -> bool:
    """Whether a file's checksum is right. TensorFlow stores a CRC rotated, plus a constant."""
    rotated = (crc >> _MASK_ROTATION) | (crc << (32 - _MASK_ROTATION))
    return (rotated + _MASK_OFFSET) & _UINT32 == stored


class CheckedRange:
    """The bytes of one tensor in a shard. `crc_before` covers any bytes that come before them.

    Reads in order add to a running CRC, and the read that reaches the end raises if the CRC is
    wrong. Any other read checks the whole range first.
    """

    def __init__(
        self, file: Input, name: str, start: int, size: int, stored_crc: int, crc_before: int = 0
    ) -> None:
        file.check_range(start, size)
        self._file = file
        self._name = name
        self._start = start
        self._size = size
        self._stored_crc = stored_crc
        self._lock = threading.Lock()
        self._position = 0
        self._running_crc = crc_before
        if size == 0:  # No read will come.
            self._check_rest()

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            if offset == self._position:
                self._read_next(buffer)
                return
            self._check_rest()
        self._file.read_into(self._start + offset, buffer)

    def check_if_half_read(self) -> None:
        """A caller that took only the start of a tensor must still hear that it is damaged."""
        if 0 < self._position < self._size and sys.exception() is None:
            self._check_rest()

    def _check_rest(self) -> None:
        scratch = memoryview(bytearray(min(self._size - self._position, self._file.step)))
        while self._position < self._size:
            self._read_next(scratch[: self._size - self._position])
        self._check_crc()

    def _read_next(self, buffer: memoryview) -> None:
        self._file.read_into(self._start + self._position, buffer)
        self._running_crc = crc32c(buffer, self._running_crc)
        self._position += len(buffer)
        if self._position == self._size:
            self._check_crc()

    def _check_crc(self) -> None:
        if not matches(self._running_crc, self._stored_crc):
            cause = f"tensor {self._name!r:.200} is damaged (it fails its CRC-32C)"
            advice = "Copy the index and its data files again, all from the same checkpoint."
            raise refusal("bad_source", self._file.name, cause, advice)
