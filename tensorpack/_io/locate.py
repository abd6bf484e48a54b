"""Tell a path from a URL from a file object, and open it."""

import os
import re
from collections.abc import Hashable, Mapping
from functools import partial
from typing import IO, Any, TypeAlias

from tensorpack._base.text import name_without_secrets
from tensorpack._io.file_object import ObjectInput, object_name
from tensorpack._io.input import Input
from tensorpack._io.local import LocalInput
from tensorpack._io.turns import wait_for_saves

PathLike: TypeAlias = str | os.PathLike[str]
Location: TypeAlias = PathLike | IO[bytes]
StorageOptions: TypeAlias = Mapping[str, Any] | None

# A scheme has two letters or more, unlike a Windows drive. fsspec chains schemes with "::".
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://|(?i:file):/")
_FILE_URI_START = re.compile(r"file:(//localhost(?=/)|//|(?=/))", re.IGNORECASE)
_SLASH_BEFORE_DRIVE = re.compile(r"^/(?=[A-Za-z]:)")


def is_url(where: object) -> bool:
    return isinstance(where, str) and _URL.match(where) is not None


def name_of(where: Location) -> str:
    """What to call a file in messages."""
    if isinstance(where, str | os.PathLike):
        return name_without_secrets(os.fsdecode(where))
    return object_name(where)


def local_path(where: PathLike) -> str | None:
    """A path as it is, the path of a `file:` URI, or None for any other URL."""
    path = os.fsdecode(where)
    if not is_url(where):
        return path
    return _path_of_file_uri(path) if _FILE_URI_START.match(path) else None


def target_key(where: Location) -> Hashable:
    """A key that is equal for all the ways to spell one path."""
    if not isinstance(where, str | os.PathLike):
        return id(where)
    path = local_path(where)
    if path is None:
        return str(where)
    try:
        return os.path.normcase(os.path.realpath(path))
    except (OSError, ValueError):  # opening the file will give the error
        return path


def open_input(where: Location, storage_options: StorageOptions = None) -> Input:
    """Open a path, a URL or a file object for reading, after any background saves to it."""
    wait_for_saves(partial(target_key, where))
    if not isinstance(where, str | os.PathLike):
        return ObjectInput(where)
    path = local_path(where)
    if path is not None:
        return LocalInput(path)

    url = str(where)
    # In a chain, such as "tar://m.tpk::file:///a.tar", only the last link can be a local file.
    outer_links, separator, last_link = url.rpartition("::")
    if _FILE_URI_START.match(last_link):
        url = f"{outer_links}{separator}file://{_path_of_file_uri(last_link)}"

    from tensorpack._io.remote import open_url

    return open_url(url, dict(storage_options or {}))


def _path_of_file_uri(uri: str) -> str:
    """The path that a `file:` URI stands for, with escapes such as %20 decoded."""
    from urllib.parse import unquote

    literal = os.path.expanduser(_FILE_URI_START.sub("", uri, count=1))
    if os.name == "nt":
        literal = _SLASH_BEFORE_DRIVE.sub("", literal)
    decoded = unquote(literal, errors="surrogateescape")
    # fsspec's own file:// URLs have no escapes, so a percent sign may be part of the name.
    if os.path.lexists(literal) and not os.path.lexists(decoded):
        return literal
    return decoded
