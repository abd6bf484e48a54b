"""Read .npy arrays, from a file of their own or from a member of an .npz."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from tensorpack._base.errors import TensorPackError, reworded
from tensorpack._base.notes import Topic
from tensorpack._base.signatures import check_transfer
from tensorpack._formats._shared.numpy_arrays import array_fields, array_node
from tensorpack._formats.npy.file_names import name_of_stem
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import Order, ReadInto, Shape
from tensorpack._tpk.tree.nodes import tensor_node

MAGIC = b"\x93NUMPY"
_VERSION_END = len(MAGIC) + 2
# For each version: the width in bytes of the header's length, and the header's encoding.
_VERSIONS = {(1, 0): (2, "latin-1"), (2, 0): (4, "latin-1"), (3, 0): (4, "utf-8")}
_LONGEST_PREFIX = _VERSION_END + 4
_LONGEST_HEADER = 1 << 18
_LINE_ENDINGS = (b"\n", b"\r\n")


@dataclass(frozen=True)
class Header:
    """What an .npy says of its array. Offsets count from the first byte of the magic."""

    dtype: np.dtype[Any]
    shape: Shape
    order: Order
    data_start: int

    @property
    def data_end(self) -> int:
        """Where the values end, unless they are objects, whose pickle has no stated length."""
        return self.data_start + self.dtype.itemsize * math.prod(self.shape)


def add_file(source: Source, file: Input, key: str | None = None) -> None:
    """Add every array of a file. Several calls of `np.save` on one open file leave several.

    `key` is as in `add_array`.
    """
    position = _add_array_at(source, file, key, 0)
    while _peek(file, position, len(MAGIC)) == MAGIC:
        position = _add_array_at(source, file, key, position)
    _check_trailing_bytes(source, file, position)


def _peek(file: Input, position: int, size: int) -> bytes:
    """Up to `size` bytes from `position` on."""
    return bytes(file.read(position, min(size, file.size - position)))


def _add_array_at(source: Source, file: Input, key: str | None, position: int) -> int:
    """Add the array whose magic is at `position`, and return where it ends."""
    header = read_header(source, key or source.stem, partial(_peek, file, position))
    if header.dtype.hasobject:
        start = position + header.data_start
        return add_object_array(source, key or "", file.stream(), start, file.size)
    file.check_range(position, header.data_end)
    add_array(source, key, header, file.read_into, position)
    return position + header.data_end


def _check_trailing_bytes(source: Source, file: Input, end: int) -> None:
    """Refuse bytes after the last array, except the line ending that some tools add to any file."""
    if end == file.size:
        return
    # A text-mode transfer puts a carriage return before the line feed that ends the header.
    header = read_header(source, source.stem, partial(_peek, file, 0))
    if _peek(file, header.data_start - 1, 2) == b"\r\n":
        raise source.error(
            "a text-mode transfer has changed its line feeds, and moved its values",
            "trailing_data",
            "Copy the file again, in binary mode.",
        )
    if _peek(file, end, 3) not in _LINE_ENDINGS:
        raise source.error(
            f"it has {file.size:,} bytes, but its last array ends after {end:,}",
            "trailing_data",
            "Copy or save the file again.",
        )


def read_header(source: Source, name: str, peek: Callable[[int], bytes]) -> Header:
    """The header of the array `name`. `peek(size)` gives up to `size` bytes from its magic on.

    NumPy's own parser has no public form for version 3, and reads before it checks a size.
    """
    if peek(len(MAGIC)) != MAGIC:
        raise source.error(
            f"{name!r:.200} does not start as an .npy array does",
            "wrong_format",
            "Check the format, or copy the file again.",
        )
    with source.parsing(f"the header of {name!r:.200}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of odd escapes, and NumPy of old type names.
        text, data_start = _header_text(peek)
        fields = _parse_fields(text)
        shape = fields["shape"]
        if type(shape) is not tuple or any(type(length) is not int for length in shape):
            raise ValueError("its shape is not a tuple of integers")
        if type(fields["fortran_order"]) is not bool:
            raise ValueError("its fortran_order is neither True nor False")
        source.check_shape(name, shape)
        dtype = np.lib.format.descr_to_dtype(fields["descr"])
    return Header(dtype, shape, "F" if fields["fortran_order"] else "C", data_start)


def _header_text(peek: Callable[[int], bytes]) -> tuple[str, int]:
    """The text of a header, and the offset at which the header ends."""
    prefix = peek(_LONGEST_PREFIX)
    if len(prefix) < _VERSION_END:
        raise ValueError("it ends before its version")
    major, minor = prefix[len(MAGIC) : _VERSION_END]
    if (major, minor) not in _VERSIONS:
        raise ValueError(f"its version, {major}.{minor}, is unknown")
    length_width, encoding = _VERSIONS[major, minor]
    text_start = _VERSION_END + length_width
    end = text_start + int.from_bytes(prefix[_VERSION_END:text_start], "little")
    if end > _LONGEST_HEADER:
        raise ValueError(f"it claims {end:,} bytes, and the limit is {_LONGEST_HEADER:,}")
    header = peek(end)
    if len(header) < end:
        raise ValueError(f"it claims {end:,} bytes, and only {len(header):,} are there")
    return header[text_start:].decode(encoding), end


def _parse_fields(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except SyntaxError:
        # Python 2 wrote its long integers as 3L.
        return ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))


def add_array(
    source: Source, key: str | None, header: Header, read_into: ReadInto, position: int = 0
) -> None:
    """Add an array that holds no objects. Its magic is at `position` of what `read_into` reads.

    `key` is its name in an .npz or a folder. A lone .npy has none, and is named after the file.
    """
    name = source.stem if key is None else key

    def read_values(start: int, buffer: memoryview) -> None:
        read_into(position + header.data_start + start, buffer)

    nodes = {}
    with source.parsing(f"the array {name!r:.200}"):
        for field in array_fields(source, read_values, header.dtype, header.shape, header.order):
            field_name = ".".join((name, *field.path))
            if field.tensor is not None:
                field_name = source.add(field_name, field.tensor)
                nodes[field.path] = tensor_node(field_name)
            if field.topic is not None:
                source.report(field.topic, field_name)
        if source.options.tree:
            node = array_node(header.dtype, header.shape, header.order, nodes)
            source.tree_parts.append((key or "", node))


def add_object_array(source: Source, name: str, stream: IO[bytes], start: int, stop: int) -> int:
    """Add what a pickled array holds, often a dict of weights, and return where the pickle ends."""
    # Few files need this, and it is slow to import.
    from tensorpack._formats.pickle import add_pickle

    return start + add_pickle(source, name, stream, start, stop)


# Read a folder of .npy files, such as `unpack` writes.

_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 entry of the folder that is no .npy file",
    "Left out {count} entries of the folder that are no .npy files",
)


def read_folder(source: Source, folder: Folder) -> None:
    """Add each array under the name of its file, in the order of those names."""
    array_files = set(folder.matching("*.npy"))
    for file_name in folder.names:
        if file_name not in array_files:
            source.report(_OTHER_FILES, file_name)
            continue
        file = source.open_beside(file_name)
        check_transfer(file.name, file.head())
        try:
            add_file(source, file, name_of_stem(file_name.removesuffix(".npy")))
        except TensorPackError as error:
            raise reworded(error, file=file.name) from error
