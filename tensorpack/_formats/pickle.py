"""Plain pickles, as `pickle.dump`, Paddle and joblib write them. Nothing in them is run.

This module finds the pickles in a file, which may be compressed, and the arrays that joblib puts
between the opcodes. `_shared.unpickling` says what their values mean.
"""

import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

from zlib_ng import zlib_ng

from tensorpack._base.errors import TensorPackError, import_extra, system_calls
from tensorpack._base.notes import Topic
from tensorpack._base.signatures import identify
from tensorpack._formats._shared.unpickling.machine import Cursor, load, text_mode_error
from tensorpack._formats._shared.unpickling.ndarrays import OBJECTS_AS_METADATA, array_record
from tensorpack._formats._shared.unpickling.numpy_records import element_size
from tensorpack._formats._shared.unpickling.paddle import mend_state_dict
from tensorpack._formats._shared.unpickling.records import Record, Span, fields_of, integers
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.table import Abilities
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import MIB, Input
from tensorpack._source.graph import ObjectGraph, Omitted, TensorLeaf
from tensorpack._source.source import Source

if TYPE_CHECKING:
    from tensorpack._formats._shared.outline import OutlineLayer

_HEAD_SIZE = 2048


def is_compressed_pickle(file: Input) -> bool:
    if not _is_compressed(file.head()):
        return False
    signature = identify(_inflated_head(file, _HEAD_SIZE))
    return signature is not None and signature.format == "pickle"


def read(source: Source) -> None:
    add_value(source, "", _value_in(source))


def list_layers(source: Source) -> Iterable["OutlineLayer"]:
    from tensorpack._formats.pytorch import outline  # Only `info --layers` pays for this import.

    return outline.layers_of_value(source, _value_in(source))


def _value_in(source: Source) -> Any:
    try:
        return _unpickled(source)
    except TensorPackError as error:
        if error.code in ("bad_source", "truncated") and _has_only_crlf(source.file):
            raise text_mode_error(source) from error
        raise


def _has_only_crlf(file: Input) -> bool:
    """A binary pickle that was copied as text has a CR before each byte that looked like LF."""
    head = file.head(MIB)
    return head.count(b"\n") == head.count(b"\r\n") > 0


def _unpickled(source: Source) -> Any:
    file = source.file
    if _is_compressed(file.head()):
        file = _inflated(source)
    cursor = Cursor(file.stream(), 0, file.size)
    after_build = partial(_array_of_wrapper, source, file, cursor)
    # Calling `dump` again on an open file adds another pickle.
    values = [load(source, cursor, file=file, after_build=after_build)]
    while cursor.tell() < file.size:
        values.append(load(source, cursor, file=file, after_build=after_build))
    with source.parsing("its pickle"):
        mend_state_dict(source, values[0])
    return values[0] if len(values) == 1 else values


def add_pickle(source: Source, name: str, stream: IO[bytes], start: int, stop: int) -> int:
    """Add the pickled object array at `start` under `name`, and return the pickle's size.

    Its reader expects an array, so the source gets a note if the array gives only metadata.
    """
    cursor = Cursor(stream, start, stop)
    array = load(source, cursor)
    graph = add_value(source, name, array)
    if not source.options.tree and not _has_tensor_or_note(graph):
        source.report(OBJECTS_AS_METADATA, name or source.stem)
    return cursor.tell() - start


def _has_tensor_or_note(graph: ObjectGraph) -> bool:
    children = (edge.child for branch in graph.branches for edge in branch.edges)
    return any(isinstance(vertex, TensorLeaf | Omitted) for vertex in (graph.root, *children))


ABILITIES = Abilities(read=read, list_layers=list_layers)


# joblib's arrays. The pickle has a wrapper for each, and the array's bytes follow the wrapper.

# These are the ends of the classes' names, since scikit-learn once had its own copy of joblib.
_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_OLD_WRAPPERS = ("joblib.numpy_pickle.NDArrayWrapper", "joblib.numpy_pickle.ZNDArrayWrapper")

_IN_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 array that an old joblib kept in a file beside this one",
    "Left out {count} arrays that an old joblib kept in files beside this one",
)


def _array_of_wrapper(source: Source, file: Input, cursor: Cursor, record: Record) -> Any:
    """The array that a wrapper stands for, with the cursor moved past its bytes.

    Any other record comes back unchanged.
    """
    if record.name.endswith(_OLD_WRAPPERS):
        return Omitted(_IN_OTHER_FILES)
    if not record.name.endswith(_WRAPPER):
        return record
    fields = fields_of(record.state)
    size = element_size(fields["dtype"])
    if size is None:
        return load(source, cursor, file=file)  # An array of objects is a pickle of its own.

    start = cursor.tell()
    if fields.get("numpy_array_alignment_bytes") is not None:
        (padding,) = file.read(start, 1)
        start += 1 + padding
    shape = integers(fields["shape"])
    source.check_shape("a NumPy array", shape)
    data = Span(file, start, size * math.prod(shape))
    file.check_range(start, len(data))
    cursor.seek(start + len(data))
    return array_record(
        fields.get("subclass"), shape, fields["dtype"], fields["order"] == "F", data
    )


# A file that is compressed as a whole: gzip, zlib, bzip2, xz, LZMA or LZ4.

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


def _is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_MODULES)) or _ZLIB_START.match(head) is not None


def _inflated_head(file: Input, size: int) -> bytes:
    """Up to `size` bytes from the start of the content, or none if they cannot be had."""
    try:
        return next(_chunks(file, size), b"")
    except TensorPackError:
        raise
    except Exception:  # Each library has its own errors, and the file may only look compressed.
        return b""


def _inflated(source: Source) -> Input:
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
