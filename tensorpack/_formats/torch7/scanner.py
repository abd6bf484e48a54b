"""The encodings that a Torch7 file may have."""

from codecs import BOM_UTF8
from typing import TypeAlias

from tensorpack._formats.torch7.ascii import AsciiScanner
from tensorpack._formats.torch7.binary import BinaryScanner
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder

Scanner: TypeAlias = BinaryScanner | AsciiScanner


def candidates(source: Source) -> list[Scanner]:
    """The scanners to try. A file's first tag shows all but the size of C's `long`."""
    head = source.file.head(4)
    if head.removeprefix(BOM_UTF8)[:1].isdigit():
        return [AsciiScanner(source)]
    # A tag is a small number, so only in little-endian order is its first byte not zero.
    byteorder: ByteOrder = "little" if head[0] else "big"
    return [BinaryScanner(source, byteorder, long_size) for long_size in (8, 4)]
