"""What every target does with a file."""

import io
import struct
import zlib

from tensorpack import TensorPackError
from tensorpack._formats.opening import open_source
from tensorpack._source.source import SourceOptions
from tensorpack._tensor.core import to_array
from tensorpack._tpk.layout.plan import plan_file


def is_accepted(data: bytes, options: SourceOptions) -> bool:
    """Whether the bytes open and read as a source. Any error but a refusal is raised."""
    try:
        with open_source(io.BytesIO(data), options) as source:
            read_all(source)
    except TensorPackError:
        return False
    return True


def read_all(source) -> None:
    """Plan the .tpk that the source would give, and read its tensors."""
    plan_file(source.name, source.tensors, source.metadata)
    for tensor in source.tensors.values():
        if tensor.nbytes < 1 << 22:  # a broadcast view may be large by right
            assert to_array(tensor).shape == tensor.shape


def reseal(data: bytes) -> bytes:
    """A .tpk with the checksums of its header and index made right, as a faulty writer's are."""
    if len(data) < 64:
        return data
    record, count, dims, names, attrs, checksums = struct.unpack_from("<H12x5I", data, 10)
    end = 64 + record * count + 8 * dims + names + attrs + 4 * checksums
    head = data[:56] + struct.pack("<I", zlib.crc32(data[64:end]))
    return head + struct.pack("<I", zlib.crc32(head)) + data[64:]
