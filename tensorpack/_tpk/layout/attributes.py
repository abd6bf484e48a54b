"""Attributes, to bytes and back (SPEC.md, section 3).

The attributes of one tensor, or of the file, are stored as a run of entries sorted by key.
Errors here are ValueErrors that give only the cause. The caller adds the file and the tensor.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpack._tensor.core import AttrValue

RESERVED_PREFIX = "tpk."
MAX_KEY = 0xFFFF

# The entry of the metadata that holds a file's tree, which `tree.table` reads and writes.
TREE_KEY = "tpk.tree"
TREE_TYPE = 32

_ENTRY_START = struct.Struct("<HHI")  # the type code, the key's size and the value's size
_TEXT_SIZE = struct.Struct("<I")  # comes before each item in a list of text

# The type codes. A list's code is its items' code with the list flag set.
_TEXT = 1
_BOOL = 2
_INT = 3
_FLOAT = 4
_LIST_FLAG = 16

_CODE_OF_TYPE: dict[type, int] = {str: _TEXT, bool: _BOOL, int: _INT, float: _FLOAT}
_STRUCT_LETTERS = {_BOOL: "?", _INT: "q", _FLOAT: "d"}


@dataclass(frozen=True, slots=True)
class StoredAttribute:
    """A value as it lies in a file. It may be of any type, and may go under a reserved key.

    Only tensorpack itself makes these, to carry over what a file holds or to add a `tpk.` key.
    """

    code: int
    data: bytes


def as_value(given: Any) -> AttrValue:
    """The attribute value that holds `given` exactly.

    An error's message continues a sentence whose subject is the attribute.
    """
    if hasattr(given, "tolist"):
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return _as_item(given)
    items: list[Any] = [_as_item(item) for item in given]
    types = set(map(type, items))
    if types == {int, float}:
        integers = [item for item in items if isinstance(item, int)]
        if all(float(integer) == integer for integer in integers):
            return [float(item) for item in items]
    if len(types) > 1:
        raise ValueError("is a list of mixed types")
    return items


def _as_item(item: Any) -> str | bool | int | float:
    """A single value as exactly one of the four built-in types, and never as a subclass."""
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, str):
        _to_utf8(item)  # refuses text that cannot be stored
        return str.__str__(item)  # str() would give the name of an enum's member, not its text
    if isinstance(item, bool):
        return item
    if isinstance(item, int):
        if not -(2**63) <= item < 2**63:
            raise ValueError("is an integer that does not fit in 64 bits")
        return int(item)
    if isinstance(item, float):
        return float(item)
    type_name = type(item).__name__
    raise ValueError(f"holds a value of type {type_name}, not text, a bool, an integer or a float")


def _to_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError("has text that is not valid Unicode") from None


def encode_attributes(attrs: Mapping[str, Any]) -> bytes:
    """The run of entries that stores `attrs`."""
    entries = []
    for key, given in attrs.items():
        try:
            if type(given) is StoredAttribute:
                entries.append((key.encode(), given.code, given.data))
                continue
            key_bytes = _encode_key(key)
            code, value_bytes = _encode_value(as_value(given))
        except ValueError as error:
            raise ValueError(f"attribute {key!r} {error}") from None
        entries.append((key_bytes, code, value_bytes))
    return b"".join(
        part
        for key, code, value in sorted(entries)
        for part in (_ENTRY_START.pack(code, len(key), len(value)), key, value)
    )


def _encode_key(key: object) -> bytes:
    key_bytes = _to_utf8(key) if isinstance(key, str) else b""
    if not 0 < len(key_bytes) <= MAX_KEY or b"\0" in key_bytes:
        raise ValueError(f"needs a key of 1 to {MAX_KEY:,} bytes of text with no NUL")
    if key_bytes.startswith(RESERVED_PREFIX.encode()):
        raise ValueError(f"has a key that starts with the reserved prefix {RESERVED_PREFIX!r}")
    return key_bytes


def _encode_value(value: AttrValue) -> tuple[int, bytes]:
    """A value's type code and bytes."""
    if isinstance(value, str):
        return _TEXT, value.encode()
    if not isinstance(value, list):
        code = _CODE_OF_TYPE[type(value)]
        return code, _pack_numbers(code, [value])
    items: list[Any] = value
    item_code = _CODE_OF_TYPE[type(items[0])] if items else _TEXT
    if item_code == _TEXT:
        texts = [item.encode() for item in items]
        return _TEXT | _LIST_FLAG, b"".join(_TEXT_SIZE.pack(len(text)) + text for text in texts)
    return item_code | _LIST_FLAG, _pack_numbers(item_code, items)


def _pack_numbers(code: int, numbers: list[Any]) -> bytes:
    if code == _FLOAT:  # a canonical writer gives every NaN the same bits
        numbers = [math.nan if math.isnan(number) else number for number in numbers]
    return struct.pack(f"<{len(numbers)}{_STRUCT_LETTERS[code]}", *numbers)


def decode_attributes(run: bytes | memoryview) -> tuple[dict[str, AttrValue], list[str]]:
    """The attributes in a run, and the keys of the entries whose type is unknown (rule 31)."""
    attrs: dict[str, AttrValue] = {}
    unknown_keys = []
    try:
        for key, code, data in _entries(run):
            if code & ~_LIST_FLAG in _CODE_OF_TYPE.values():
                attrs[key] = _decode_value(code, bytes(data))
            else:
                unknown_keys.append(key)
    except struct.error:
        raise ValueError("an entry or a value has the wrong size") from None
    except UnicodeDecodeError:
        raise ValueError("a key or a text is not UTF-8") from None
    return attrs, unknown_keys


def split_attributes(run: bytes | memoryview) -> dict[str, StoredAttribute]:
    """Every entry of a run that `decode_attributes` accepts, whatever its type, undecoded."""
    return {key: StoredAttribute(code, bytes(data)) for key, code, data in _entries(run)}


def _entries(run: bytes | memoryview) -> Iterator[tuple[str, int, bytes | memoryview]]:
    """Each entry's key, type code and value."""
    entry_start = 0
    previous_key = b""
    while entry_start < len(run):
        code, key_size, value_size = _ENTRY_START.unpack_from(run, entry_start)
        key_start = entry_start + _ENTRY_START.size
        value_start = key_start + key_size
        entry_end = value_start + value_size
        if entry_end > len(run):
            raise ValueError("an entry is longer than the space that is left for it")
        key = bytes(run[key_start:value_start])
        if key <= previous_key or b"\0" in key:
            raise ValueError(f"the key {key!r} is empty, is out of order or holds a NUL")
        yield key.decode(), code, run[value_start:entry_end]
        previous_key = key
        entry_start = entry_end


def _decode_value(code: int, data: bytes) -> Any:
    if code == _TEXT:
        return data.decode()
    item_code = code & ~_LIST_FLAG
    if item_code == _TEXT:
        return _decode_texts(data)
    if item_code == _BOOL and max(data, default=0) > 1:
        raise ValueError("a bool is neither 0 nor 1")
    letter = _STRUCT_LETTERS[item_code]
    if code & _LIST_FLAG:
        count = len(data) // struct.calcsize(letter)
        return list(struct.unpack(f"<{count}{letter}", data))
    return struct.unpack(f"<{letter}", data)[0]


def _decode_texts(data: bytes) -> list[str]:
    texts = []
    item_start = 0
    while item_start < len(data):
        (size,) = _TEXT_SIZE.unpack_from(data, item_start)
        text_start = item_start + _TEXT_SIZE.size
        text_end = text_start + size
        if text_end > len(data):
            raise ValueError("a text runs past the end of its list")
        texts.append(data[text_start:text_end].decode())
        item_start = text_end
    return texts
