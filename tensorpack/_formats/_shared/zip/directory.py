"""Find the zips in a file, and list their entries.

A zip is found from its end, where an end record points back to the directory. Saving twice to one
open file leaves two zips in a row, so the search goes on before the first member of each zip.
"""

import io
import struct
import zipfile
from dataclasses import dataclass

from tensorpack._base.errors import TensorPackError
from tensorpack._io.input import Input
from tensorpack._source.source import Source

_END_SIGNATURE = b"PK\x05\x06"
_END_RECORD = struct.Struct("<10xH8xH")  # the number of entries, and the size of the comment
_MAX_16_BITS = 0xFFFF
_LONGEST_END = _END_RECORD.size + _MAX_16_BITS


@dataclass(frozen=True)
class Directory:
    """The entries of one zip, and the range of the file that the zip fills."""

    entries: list[zipfile.ZipInfo]
    start: int
    stop: int


def find_directories(source: Source, file: Input) -> list[Directory]:
    """The directory of each zip in `file`, in the file's order. There is at least one."""
    directories: list[Directory] = []
    stop = file.size
    while stop > 0:
        directory = _last_directory_before(source, file, stop)
        if directory is None:
            break
        directories.append(directory)
        # Each search reads the longest possible end, however small the zip is.
        source.check_expansion(len(directories) * _LONGEST_END)
        stop = directory.start
    if not directories:
        raise _no_directory(source, file)
    return directories[::-1]


def _no_directory(source: Source, file: Input) -> TensorPackError:
    if b"PK".startswith(file.head(2)):
        cause = "this zip archive is cut short (the directory at its end is missing)"
        return source.error(cause, "truncated", "Copy or download the file again.")
    cause = "this is not a zip archive"
    return source.error(cause, "wrong_format", "Name its format with --format.")


def _last_directory_before(source: Source, file: Input, stop: int) -> Directory | None:
    tail_start = max(stop - _LONGEST_END, 0)
    tail = file.read(tail_start, stop - tail_start)
    last_place = len(tail) - _END_RECORD.size
    if last_place < 0:
        return None
    place = tail.rfind(_END_SIGNATURE, 0, last_place + len(_END_SIGNATURE))
    if place < 0:
        return None
    stated_count, comment_size = _END_RECORD.unpack_from(tail, place)
    end_record = tail_start + place
    zip_stop = min(end_record + _END_RECORD.size + comment_size, stop)

    with source.parsing("its zip directory"), zipfile.ZipFile(_Head(file, zip_stop)) as listing:
        entries = listing.infolist()
    # One wrong length can swallow the entries after it, and zipfile does not count them.
    if stated_count not in (len(entries) & _MAX_16_BITS, _MAX_16_BITS):
        raise source.error(
            f"its zip directory is damaged (it lists {len(entries)} of its {stated_count} entries)"
        )
    zip_start = min([end_record, *(entry.header_offset for entry in entries)])
    return Directory(entries, max(zip_start, 0), zip_stop)


class _Head(io.RawIOBase):
    """The first `size` bytes of a file, so that `zipfile` finds the zip that ends there."""

    def __init__(self, file: Input, size: int) -> None:
        self._stream = file.stream()
        self._size = size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            return self._stream.seek(self._size + offset)
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        remaining = max(self._size - self._stream.tell(), 0)
        return self._stream.read(remaining if size < 0 else min(size, remaining))
