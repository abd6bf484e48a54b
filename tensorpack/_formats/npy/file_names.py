"""File names for tensors that stay in their folder, and apart, on Windows, macOS and Linux."""

import os
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

from tensorpack._base.checksum import crc32
from tensorpack._base.names import UniqueNames

# The percent sign is here because it starts an escape.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*%]|^\.')
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_WINDOWS_DEVICE = re.compile(
    r"(CON(IN\$|OUT\$)?|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]) *(\.|$)", re.IGNORECASE
)
# File systems stop at 255 bytes, and a stem may yet get a number and an extension.
_LONGEST_STEM = 230
_BYTES_KEPT_AT_EACH_END = 100


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """A different file name, without its extension, for each tensor name."""
    wanted = {name: _safe_stem(name) for name in names}
    # A numbered stem must not take the stem of a later tensor, so all are reserved from the start.
    reserved = {_folded(stem) for stem in wanted.values()}
    # The numbers are counted for each folded stem, so that many spellings of a name share a count.
    unique = UniqueNames(reserved.__contains__)
    given: set[str] = set()
    stems = {}
    for name, stem in wanted.items():
        folded = _folded(stem)
        if folded in given:
            numbered = unique.free(folded)
            reserved.add(numbered)
            stem += numbered.removeprefix(folded)
        given.add(folded)
        stems[name] = stem
    return stems


def name_of_stem(stem: str) -> str:
    """The tensor name that a file's stem stands for. Only our own escapes are undone."""
    name = unquote(stem)
    return name if name == stem or _safe_stem(name) == stem else stem


def _safe_stem(name: str) -> str:
    stem = _escape_matches(_UNSAFE, name)
    if _WINDOWS_DEVICE.match(stem):
        stem = _escaped(stem[0]) + stem[1:]
    try:
        os.fsencode(stem)
    except UnicodeEncodeError:  # The file system's encoding is not UTF-8.
        stem = _escape_matches(_NOT_ASCII, stem)
    return _shortened(stem)


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def _escape_matches(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: _escaped(match[0]), text)


def _shortened(stem: str) -> str:
    """The stem, with a checksum in place of its middle if it is too long."""
    encoded = stem.encode()
    if len(encoded) <= _LONGEST_STEM:
        return stem
    head = encoded[:_BYTES_KEPT_AT_EACH_END].decode(errors="ignore")
    tail = encoded[-_BYTES_KEPT_AT_EACH_END:].decode(errors="ignore")
    return f"{head}...{crc32(encoded):08x}...{tail}"


def _folded(stem: str) -> str:
    """A form that is equal for stems that some file system takes for the same name.

    Windows compares names in upper case. macOS folds their case and ignores their Unicode form.
    """
    decomposed = unicodedata.normalize("NFD", stem)
    return unicodedata.normalize("NFD", decomposed.upper().casefold())
