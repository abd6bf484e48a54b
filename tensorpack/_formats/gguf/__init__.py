"""GGUF, the format of llama.cpp and ggml, whole or split into parts.

`header` parses one file into its metadata and its lazy tensors. `read`, here, joins the parts of a
split model. The block-quantized types are in `tensorpack._tensor.transforms.gguf_blocks`.
"""

import re
from typing import Any

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._formats.gguf.header import FilePart, read_contents
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import from_strings
from tensorpack._tpk.layout.attributes import as_value

_PART_NUMBER = "split.no"  # It counts from 0, and the number in a part's name from 1.
_PART_COUNT = "split.count"
_TENSOR_COUNT = "split.tensors.count"
_FIRST_PART = re.compile(r"(?P<prefix>[^/\\]*)-00001-of-(?P<count>\d{5})\.gguf(\?.*)?\Z")

_ONE_PART = Topic(
    "left_out",
    "Left out the other parts of a split model (give the first, under its own name, to read all)",
    "Left out the other parts of {count} split models",
)
_AS_TENSOR = Topic(
    "converted",
    "Kept 1 value that metadata cannot hold as a tensor",
    "Kept {count} values that metadata cannot hold as tensors",
)


def read(source: Source) -> None:
    first = read_contents(source, source.file)
    parts = [first, *_later_parts(source, first)]
    for part in parts:
        for name, tensor in part.tensors:
            source.add(name, tensor)

    metadata = dict(first.metadata)
    for part in parts[1:]:
        metadata = part.metadata | metadata
    if len(parts) > 1:
        for key in (_PART_NUMBER, _PART_COUNT, _TENSOR_COUNT):
            metadata.pop(key, None)
    for key, value in metadata.items():
        _add_metadata(source, key, value)


def _later_parts(source: Source, first: FilePart) -> list[FilePart]:
    """The other parts of a split model, if the source is its first part."""
    count = first.integer(_PART_COUNT) or 1
    if count == 1:
        return []
    named = _FIRST_PART.search(source.name)
    if named is None or int(named["count"]) != count or first.integer(_PART_NUMBER) != 0:
        source.report(_ONE_PART, source.stem)
        return []

    parts = []
    for number in range(1, count):
        name = f"{named['prefix']}-{number + 1:05}-of-{count:05}.gguf"
        part = read_contents(source, source.open_beside(name))
        is_in_place = part.integer(_PART_NUMBER) == number and part.integer(_PART_COUNT) == count
        if not is_in_place:
            raise source.error(f"{name!r} is not part {number + 1} of this model")
        parts.append(part)
    found = sum(len(part.tensors) for part in (first, *parts))
    stated = first.integer(_TENSOR_COUNT)
    if stated is not None and stated != found:
        raise source.error(f"its parts have {found:,} tensors, and should have {stated:,}")
    return parts


def _add_metadata(source: Source, key: str, value: Any) -> None:
    """A vocabulary that is not all UTF-8, or a uint64 past int64's range, becomes a tensor."""
    if isinstance(value, str) or _fits_metadata(value):
        source.add_metadata(key, value)
        return
    if isinstance(value, list):
        tensor = from_strings(np.array([_bytes_of(text) for text in value], object))
    else:
        tensor = from_array(np.asarray(value))
    source.report(_AS_TENSOR, source.add(key, tensor))


def _fits_metadata(value: Any) -> bool:
    try:
        as_value(value)
    except ValueError:
        return False
    return True


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


ABILITIES = Abilities(read=read)
