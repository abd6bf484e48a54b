"""Read any range of a zip's member, from any thread, with its CRC-32 checked."""

import struct
import threading
import zipfile
from collections.abc import Iterator
from typing import Any

from zlib_ng import zlib_ng

from tensorpack._base.checksum import crc32
from tensorpack._base.errors import TensorPackError
from tensorpack._io.input import MIB, Input
from tensorpack._source.source import Source

# The header before each member: a signature, then the sizes of the name and of the extra field.
LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
_PEEK_STEP = 8 << 10
_ZlibError: Any = zlib_ng.error  # The stubs of zlib_ng declare this class as an instance.


def stored_name(entry: zipfile.ZipInfo) -> bytes:
    return entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF8_NAME_FLAG else "cp437")


class Member:
    """One file of an archive.

    Reads in rising order add to a running CRC, and the read that reaches the end raises if the CRC
    is wrong. A read that goes back checks the whole member first.
    """

    def __init__(self, source: Source, file: Input, entry: zipfile.ZipInfo, listed_at: int) -> None:
        self.name = entry.orig_filename
        self.size = entry.file_size
        self.crc = entry.CRC
        self.has_crc = True  # A format clears this if it knows that the writer left CRCs out.
        self._source = source
        self.file = file
        self.entry = entry
        self.listed_at = listed_at  # the offset of its entry in the directory
        self._spool = source.spool  # A deflate stream cannot be read out of order.
        self.is_stored = entry.compress_type == zipfile.ZIP_STORED
        self._lock = threading.Lock()
        self._file_offset: int | None = None
        self._spool_offset: int | None = None
        self._rewind()

    def _rewind(self) -> None:
        """Forget how far the check has come."""
        self._position = 0
        self._running_crc = 0
        self._verified = False
        self._inflater: _Inflater | None = None

    @property
    def half_read(self) -> bool:
        """Whether some bytes were handed out that the CRC has not yet vouched for."""
        return self._position > 0 and not self._verified

    def read_into(self, start: int, buffer: memoryview) -> None:
        """Fill `buffer` from `start`, for a caller that will go on to the member's end."""
        if start + len(buffer) > self.size:
            raise self._damage("is shorter than its content needs")
        with self._lock:
            if not self._allows_any_order():
                if start >= self._position:
                    self._skip_to(start)
                    self._read_next(buffer)
                    return
                self._prepare_for_any_order()
        if self._spool_offset is None:
            self.file.read_into(self.data_offset() + start, buffer)
        else:
            self._spool.read_into(self._spool_offset + start, buffer)

    def read_part_into(self, start: int, buffer: memoryview) -> None:
        """Fill `buffer` from `start`, for a caller that may never reach the member's end."""
        self.verify()
        self.read_into(start, buffer)

    def read(self) -> bytes:
        """The whole member, checked."""
        if self.is_stored:
            self.data_offset()  # This checks the size against the file before it is allocated.
        data = bytearray(self.size)
        self.read_into(0, memoryview(data))
        return bytes(data)

    def peek(self, size: int) -> bytes:
        """Up to `size` bytes from the start, unchecked."""
        data = bytearray(min(size, self.size))
        if self.is_stored:
            self.file.read_into(self.data_offset(), memoryview(data))
        else:
            self._inflate(self._new_inflater(_PEEK_STEP), memoryview(data))
        return bytes(data)

    def verify(self) -> None:
        """Raise if the member is damaged."""
        with self._lock:
            if not self._verified:
                self._prepare_for_any_order()

    def _allows_any_order(self) -> bool:
        if self.is_stored:
            return self._verified
        return self._spool_offset is not None

    def _prepare_for_any_order(self) -> None:
        """Check the whole member, and inflate it into the spool if it is deflated."""
        if self.is_stored:
            self._skip_to(self.size)
            self._read_next(memoryview(bytearray()))  # An empty member has a CRC to check too.
        else:
            self._rewind()
            offset = self._spool.reserve(self.size)
            self._spool.write(offset, self._chunks_up_to(self.size))
            self._spool_offset = offset

    def _skip_to(self, position: int) -> None:
        for _ in self._chunks_up_to(position):
            pass  # Reading a chunk adds it to the CRC.

    def _chunks_up_to(self, stop: int) -> Iterator[memoryview]:
        scratch = memoryview(bytearray(min(stop - self._position, self.file.step)))
        while self._position < stop:
            chunk = scratch[: stop - self._position]
            self._read_next(chunk)
            yield chunk

    def _read_next(self, buffer: memoryview) -> None:
        """Read the next bytes, a step at a time so that each step is still in cache for its CRC."""
        step = self.file.step
        try:
            for offset in range(0, len(buffer), step):
                self._read_step(buffer[offset : offset + step])
            if self._position == self.size:
                self._check_crc()
        except BaseException:
            self._rewind()  # A second try must fail, or succeed, on its own.
            raise

    def _read_step(self, buffer: memoryview) -> None:
        if self.is_stored:
            self.file.read_into(self.data_offset() + self._position, buffer)
        else:
            if self._inflater is None:
                self._inflater = self._new_inflater(self.file.step)
            self._inflate(self._inflater, buffer)
        self._running_crc = crc32(buffer, self._running_crc)
        self._position += len(buffer)

    def _check_crc(self) -> None:
        if self.has_crc and self._running_crc != self.crc:
            # torch's `skip_data` writes no values, and a CRC of 0.
            raise self._damage("fails its CRC-32" if self.crc else "has no data or no CRC")
        self._verified = True
        self._inflater = None

    def data_offset(self) -> int:
        """Where the member's bytes start in the file. The first call checks its header."""
        if self._file_offset is None:
            self._check_method()
            self._file_offset = self._offset_after_header()
        return self._file_offset

    def _check_method(self) -> None:
        is_encrypted = self.entry.flag_bits & _ENCRYPTED_FLAG
        is_deflated = self.entry.compress_type == zipfile.ZIP_DEFLATED
        if is_encrypted or not (self.is_stored or is_deflated):
            raise self._source.error(
                f"its zip member {self.name!r:.200} is encrypted, damaged, or compressed by "
                "a method other than deflate",
                "unsupported",
                "Extract the archive, and zip it again with the default settings.",
            )

    def _offset_after_header(self) -> int:
        entry = self.entry
        name = stored_name(entry)
        header = self.file.read(entry.header_offset, LOCAL_HEADER.size + len(name))
        signature, name_size, extra_size = LOCAL_HEADER.unpack_from(header)
        has_same_name = name_size == len(name) and header.endswith(name)
        if signature != _LOCAL_SIGNATURE or not has_same_name:
            raise self._damage("has a header that disagrees with the directory")
        if self.is_stored and entry.compress_size != self.size:
            raise self._damage("has two different sizes")
        offset: int = entry.header_offset + len(header) + extra_size
        self.file.check_range(offset, entry.compress_size)
        return offset

    def _new_inflater(self, step: int) -> "_Inflater":
        start = self.data_offset()
        stop = start + self.entry.compress_size
        offsets = range(start, stop, step)
        return _Inflater(self.file.read(offset, min(step, stop - offset)) for offset in offsets)

    def _inflate(self, inflater: "_Inflater", buffer: memoryview) -> None:
        try:
            inflater.read_into(buffer)
        except (_ZlibError, EOFError) as error:
            raise self._damage("cannot be inflated") from error

    def _damage(self, problem: str) -> TensorPackError:
        return self._source.error(f"the file is damaged (zip member {self.name!r:.200} {problem})")


class _Inflater:
    """Inflates a deflate stream that comes in pieces, and never makes more than is asked for."""

    def __init__(self, pieces: Iterator[bytearray]) -> None:
        self._pieces = pieces
        self._stream = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)  # Negative means "no header".

    def read_into(self, buffer: memoryview) -> None:
        while len(buffer):
            deflated = self._stream.unconsumed_tail or next(self._pieces, b"")
            inflated = self._stream.decompress(deflated, min(len(buffer), MIB))
            is_exhausted = not deflated or self._stream.eof
            if is_exhausted and not inflated:
                raise EOFError
            buffer[: len(inflated)] = inflated
            buffer = buffer[len(inflated) :]


# A zip's member as an `Input`, for a member that is a file of another format.


class MemberInput(Input):
    """The whole member is checked before any of its bytes is handed out."""

    def __init__(self, archive_name: str, member: Member) -> None:
        self.name = archive_name
        self.size = member.size
        self.member = member

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        self.member.read_part_into(offset, buffer)
        return len(buffer)
