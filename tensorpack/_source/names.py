"""Fit names and text from a file to what a .tpk can hold.

Bytes that were not UTF-8 arrive here as `surrogateescape` decodes them.
"""

import re

from tensorpack._base.checksum import crc32
from tensorpack._tpk.layout.header import MAX_NAME

_NOT_IN_TEXT = re.compile("[\ud800-\udfff]")
_NOT_IN_NAMES = re.compile("[\0\ud800-\udfff]")
_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # what `surrogateescape` makes of the bytes 80 to FF
_KEPT_AT_EACH_END = 100  # bytes of a name that is too long


def valid_text(text: str) -> str:
    """The text, with an escape in place of each character that has no UTF-8 form."""
    return text if text.isascii() else _NOT_IN_TEXT.sub(_escape, text)


def valid_name(name: str) -> str:
    """The name with what SPEC.md forbids escaped, and its middle cut out if it is too long."""
    if name.isascii() and len(name) <= MAX_NAME and "\0" not in name:
        return name
    name = _NOT_IN_NAMES.sub(_escape, name)
    encoded = name.encode()
    if len(encoded) <= MAX_NAME:
        return name
    start = encoded[:_KEPT_AT_EACH_END].decode(errors="ignore")
    end = encoded[-_KEPT_AT_EACH_END:].decode(errors="ignore")
    # The checksum keeps names apart that differ only in the part that is cut out.
    return f"{start}...{crc32(encoded):08x}...{end}"


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code == 0 or code in _ESCAPED_BYTES:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:x}"
