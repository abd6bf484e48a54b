"""Write a zip whose bytes depend only on its content, and whose members can be mapped."""

import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from tensorpack._base.arithmetic import align_up
from tensorpack._formats._shared.zip.member import LOCAL_HEADER
from tensorpack._io.output import atomic_file

_ALIGNMENT = 64
_UNIX = 3
_PLAIN_FILE = (stat.S_IFREG | 0o644) << 16  # A zip keeps the Unix mode in the upper 16 bits.
_PADDING_FIELD = struct.Struct("<2sH")  # an extra field's tag and size
_PADDING_TAG = b"FB"  # as PyTorch writes it
_ZIP64_FIELD_SIZE = 20
# Sizes are only estimates, so 64-bit fields are used from well before 32 bits run out.
_ZIP64_FROM = 1 << 30


@contextmanager
def new_archive(target: str) -> Iterator[zipfile.ZipFile]:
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
