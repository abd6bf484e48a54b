"""A file that is compressed as a whole: gzip, zlib, bzip2, xz, LZMA or LZ4."""

import re
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module

from zlib_ng import zlib_ng

from tensorpack._base.errors import TensorPackError, import_extra, system_calls
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import MIB, Input
from tensorpack._source.source import Source

_MOST_IN_MEMORY = 32 * MIB
# Before version 0.10, joblib put a mark and the content's size before a zlib stream.
_ZLIB_START = re.compile(rb"(ZF0x[0-9a-f]+L? *)?(?=\x78[\x01\x5e\x9c\xda])")
# For each other start, the module whose `open` reads such a file.
_MODULES = {
    b"\x1f\x8b\x08": "zlib_ng.gzip_ng",
    b"BZh": "bz2",
    b"\xfd7zXZ\0": "lzma",
    b"\x5d\0\0": "lzma",
    b"\x04\x22\x4d\x18": "lz4.frame",
}


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_MODULES)) or _ZLIB_START.match(head) is not None


def content_head(file: Input, size: int) -> bytes:
    """Up to `size` bytes from the start of the content, or none if they cannot be had."""
    try:
        return next(_chunks(file, size), b"")
    except TensorPackError:
        raise
    except Exception:  # Each library has its own errors, and the file may only look compressed.
        return b""


def content(source: Source) -> Input:
    """The source's content, in a temporary file that closes with the source."""
    with system_calls(f"{source.name} (its inflated copy in the temporary folder)", "write"):
        copy = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        source.resources.enter_context(copy)
        for chunk in _checked_chunks(source):
            source.check_expansion(copy.tell() + len(chunk))
            copy.write(chunk)
        copy.flush()
    file = ObjectInput(copy)
    file.name = source.name
    return file


def _checked_chunks(source: Source) -> Iterator[bytes]:
    with source.parsing("its compressed data"):
        yield from _chunks(source.file, MIB)


def _chunks(file: Input, size: int) -> Iterator[bytes]:
    """The content, at most `size` bytes at a time. Its checksum is tested at the end."""
    head = file.head()
    stream = file.stream()
    zlib_start = _ZLIB_START.match(head)
    if zlib_start is not None:
        stream.seek(zlib_start.end())
        yield from _zlib_chunks(stream.read, size)
        return
    name = next(name for start, name in _MODULES.items() if head.startswith(start))
    if name == "lz4.frame":
        import_extra(name, "lz4", "looking inside an LZ4 archive", file.name)
    with import_module(name).open(stream) as inflated:
        yield from iter(lambda: inflated.read(size), b"")


def _zlib_chunks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    inflater = zlib_ng.decompressobj()
    while not inflater.eof:
        compressed = inflater.unconsumed_tail or read(size)
        chunk = inflater.decompress(compressed, size)
        if not compressed and not chunk:
            raise ValueError("it ends too soon")
        if chunk:
            yield chunk
    if inflater.unused_data or read(1):
        raise ValueError("other bytes follow it")
