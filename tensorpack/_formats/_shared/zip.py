"""Zip archives, as PyTorch, NumPy and Keras use them.

Each zip in a file is opened as an `Archive`. `zip_member` checks its members as they are read.

Python's `zipfile` does the listing and the writing. Its reader is not used, since it has no random
access, checks a CRC only at a member's end, and lets one thread read at a time.
"""

import io
import stat
import struct
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import IO

from tensorpack._base.arithmetic import align_up
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.zip_member import LOCAL_HEADER, Member, stored_name
from tensorpack._io.input import Input
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._source.source import Source

# Find the zips in a file, and list their entries.
#
# A zip is found from its end, where an end record points back to the directory. Saving twice to one
# open file leaves two zips in a row, so the search goes on before the first member of each zip.

_END_SIGNATURE = b"PK\x05\x06"
_END_RECORD = struct.Struct("<10xH8xH")  # the number of entries, and the size of the comment
_DIRECTORY_ENTRY_SIZE = 46  # without its name, its extra field and its comment
_MAX_16_BITS = 0xFFFF
_LONGEST_END = _END_RECORD.size + _MAX_16_BITS


@dataclass(frozen=True)
class Directory:
    """The entries of one zip, and the range of the file that the zip fills."""

    entries: list[zipfile.ZipInfo]
    entry_offsets: list[int]
    start: int
    stop: int


def _find_directories(source: Source, file: Input) -> list[Directory]:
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
        offsets = list(accumulate(map(_entry_size, entries), initial=listing.start_dir))
    # One wrong length can swallow the entries after it, and zipfile does not count them.
    if stated_count not in (len(entries) & _MAX_16_BITS, _MAX_16_BITS):
        raise source.error(
            f"its zip directory is damaged (it lists {len(entries)} of its {stated_count} entries)"
        )
    zip_start = min([end_record, *(entry.header_offset for entry in entries)])
    return Directory(entries, offsets[:-1], max(zip_start, 0), zip_stop)


def _entry_size(entry: zipfile.ZipInfo) -> int:
    return _DIRECTORY_ENTRY_SIZE + len(stored_name(entry)) + len(entry.extra) + len(entry.comment)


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


# The zips of a source, each as its members by name.

_EARLIER_ZIPS = Topic(
    "renamed",
    "The file joins several zip archives. Put a prefix on the names in 1 earlier archive",
    "The file joins several zip archives. Put a prefix on the names in {count} earlier archives",
)
_STRAY_BYTES = Topic(
    "left_out",
    "Left out 1 part of the file that is not a whole zip archive",
    "Left out {count} parts of the file that are not whole zip archives",
)


class Archive:
    """One zip's files by name. They can be read until the source is closed.

    A format gives `name` to the whole of the content, so that the names in the zip come after it
    and a dot. It is empty for a file's last or only zip.
    """

    def __init__(self, source: Source, file: Input, directory: Directory, name: str = "") -> None:
        self.source = source
        self.name = name
        listed = zip(directory.entries, directory.entry_offsets, strict=True)
        files = [(entry, offset) for entry, offset in listed if not _is_folder(entry)]
        source.check_expansion(sum(entry.file_size for entry, _ in files))
        self.members = {
            entry.orig_filename: Member(source, file, entry, offset) for entry, offset in files
        }
        if len(self.members) != len(files):
            raise source.error("its zip directory lists a name twice")
        source.resources.callback(self._verify_half_read_members)

    def _verify_half_read_members(self) -> None:
        """A caller that took only the start of a member must still hear that it is damaged."""
        if sys.exception() is not None:
            return
        for member in self.members.values():
            if member.half_read:
                member.verify()


def _is_folder(entry: zipfile.ZipInfo) -> bool:
    return entry.orig_filename.endswith("/") and entry.file_size == 0


def open_archives(source: Source) -> list[Archive]:
    """Every zip in a source, in the file's order. Bytes that belong to no zip are reported.

    The last zip is the one that other programs read, so its content keeps its own names.
    """
    file = source.file
    directories = _find_directories(source, file)
    archives = []
    covered = 0
    for position, directory in enumerate(directories):
        _report_stray_bytes(source, covered, directory.start)
        covered = directory.stop
        name = ""
        if directory is not directories[-1]:
            name = f"zip_{position}"
            source.report(_EARLIER_ZIPS, name)
        archives.append(Archive(source, file, directory, name))
    _report_stray_bytes(source, covered, file.size)
    return archives


def _report_stray_bytes(source: Source, start: int, stop: int) -> None:
    if start < stop:
        source.report(_STRAY_BYTES, f"bytes {start} to {stop - 1}")


def open_only_archive(source: Source, file: Input) -> Archive | None:
    """The zip that fills `file`, which the source holds, or None if `file` has more than a zip."""
    directory = _find_directories(source, file)[-1]
    if directory.start != 0 or directory.stop != file.size:
        return None
    # Zips inside zips multiply, so each counts towards the limit on expansion.
    source.count_output(sum(entry.file_size for entry in directory.entries))
    return Archive(source, file, directory)


# Where a zip keeps a member's CRC, for a caller that changes the member where it lies.

_CRC_IN_HEADER = 14
_CRC_IN_DIRECTORY = 16
_DESCRIPTOR_FLAG = 0x8  # The CRC follows the member's bytes, and may be 0 in its header.
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"


def places_of_crc(member: Member) -> list[int]:
    """The offset of each copy of the CRC."""
    places = [member.entry.header_offset + _CRC_IN_HEADER, member.listed_at + _CRC_IN_DIRECTORY]
    if not member.entry.flag_bits & _DESCRIPTOR_FLAG:
        return places
    descriptor = member.data_offset() + member.size
    if member.file.read(descriptor, len(_DESCRIPTOR_SIGNATURE)) == _DESCRIPTOR_SIGNATURE:
        descriptor += len(_DESCRIPTOR_SIGNATURE)
    has_crc_in_header = any(member.file.read(places[0], 4))
    return [*(places if has_crc_in_header else places[1:]), descriptor]


# Write a zip whose bytes depend only on its content, and whose members can be mapped.

_ALIGNMENT = 64
_UNIX = 3
_PLAIN_FILE = (stat.S_IFREG | 0o644) << 16  # A zip keeps the Unix mode in the upper 16 bits.
_PADDING_FIELD = struct.Struct("<2sH")  # an extra field's tag and size
_PADDING_TAG = b"FB"  # as PyTorch writes it
_ZIP64_FIELD_SIZE = 20
# Sizes are only estimates, so 64-bit fields are used from well before 32 bits run out.
_ZIP64_FROM = 1 << 30


@contextmanager
def new_archive(target: Target) -> Iterator[zipfile.ZipFile]:
    """An empty zip, which becomes the target if the body ends without an error."""
    with atomic_file(target) as file, zipfile.ZipFile(file, "w") as archive:
        yield archive


def new_member(archive: zipfile.ZipFile, name: str, size: int) -> IO[bytes]:
    """An uncompressed, undated and aligned member, to which about `size` bytes will be written."""
    entry = zipfile.ZipInfo(name)
    # On Windows, ZipInfo would turn backslashes into slashes and record another system.
    entry.filename = name
    entry.create_system = _UNIX
    entry.external_attr = _PLAIN_FILE

    needs_zip64 = size > _ZIP64_FROM
    header_size = LOCAL_HEADER.size + len(name.encode()) + _PADDING_FIELD.size
    if needs_zip64:
        header_size += _ZIP64_FIELD_SIZE
    assert archive.fp is not None
    unpadded_start = archive.fp.tell() + header_size
    padding = align_up(unpadded_start, _ALIGNMENT) - unpadded_start
    entry.extra = _PADDING_FIELD.pack(_PADDING_TAG, padding) + bytes(padding)
    return archive.open(entry, "w", force_zip64=needs_zip64)
