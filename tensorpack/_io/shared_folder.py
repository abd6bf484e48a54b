"""A folder whose files are added and removed one by one, on a disk or behind an fsspec URL."""

import os
import posixpath
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tensorpack._base.errors import FileError, MissingFileError, system_calls
from tensorpack._io.access import copy_access
from tensorpack._io.input import Input
from tensorpack._io.local_output import sync_folder
from tensorpack._io.locate import PathLike, StorageOptions, is_url, open_input
from tensorpack._io.locks import locked
from tensorpack._io.target import Target
from tensorpack._io.temporary import remove_if_abandoned, remove_path

if TYPE_CHECKING:
    from tensorpack._io.remote.connection import Connection


class SharedFolder(Protocol):
    """What both kinds of folder can do. A name may lead into an inner folder, with "/"."""

    def location_of(self, name: str) -> str:
        """The path or the URL of one of its files."""

    def names(self) -> set[str]:
        """What is in the folder now."""

    def open(self, name: str) -> Input:
        """Open one of its files for reading."""

    def create(self, name: str = "") -> None:
        """Make the folder, or an inner folder, unless it is there."""

    def first_path(self, names: Iterable[str]) -> str | None:
        """The local path of the first of these files that is there, for a `Target`'s `like`."""

    def lock(self, name: str = "") -> AbstractContextManager[bool]:
        """Keep other processes out of the folder, or of an inner folder, if that is possible."""

    def copy(self, name: str, new_name: str) -> None:
        """Give `new_name` the content of a file that will not change again, in one step."""

    def sync(self) -> None:
        """Wait until the folder's names are on the disk."""

    def remove(self, name: str) -> None:
        """Remove a file, unless it is gone already."""

    def remove_folder(self, name: str, *, unless_locked: bool = False) -> None:
        """Remove an inner folder and its files, if that can be done."""


def folder_of(target: Target) -> tuple[SharedFolder, str]:
    """The folder that holds a path or a URL, and the target's name in it."""
    if target.connection is None:
        path, name = os.path.split(target.absolute)
        return _LocalFolder(path, os.path.dirname(target.name) or os.curdir), name
    return _RemoteFolder(target.connection), posixpath.basename(target.connection.path)


def target_in(
    folder: PathLike, file: str, storage_options: StorageOptions, **options: Any
) -> Target:
    """A file of a local or remote folder. `options` are those of `Target`."""
    text = os.fsdecode(folder)
    where = f"{text.rstrip('/')}/{file}" if is_url(folder) else os.path.join(text, file)
    return Target(where, storage_options, **options)


class _LocalFolder:
    def __init__(self, path: str, name: str) -> None:
        self._path = path
        self._name = name

    def location_of(self, name: str) -> str:
        return os.path.join(self._path, *name.split("/"))

    def names(self) -> set[str]:
        with system_calls(self._name, "read"):
            return set(os.listdir(self._path))

    def open(self, name: str) -> Input:
        return open_input(self.location_of(name))

    def create(self, name: str = "") -> None:
        with system_calls(self._name, "write"):
            if name:
                os.mkdir(self.location_of(name))
            else:
                _make_folders(self._path)

    def first_path(self, names: Iterable[str]) -> str | None:
        return next(filter(os.path.isfile, map(self.location_of, names)), None)

    def lock(self, name: str = "") -> AbstractContextManager[bool]:
        return locked(self.location_of(name))

    def copy(self, name: str, new_name: str) -> None:
        path = self.location_of(name)
        second_path = f"{path}.copy"
        try:
            os.link(path, second_path)
        except OSError:  # FAT and some network file systems have no links.
            _copy_to_disk(path, second_path)
        os.replace(second_path, self.location_of(new_name))

    def sync(self) -> None:
        sync_folder(self._path)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.location_of(name))

    def remove_folder(self, name: str, *, unless_locked: bool = False) -> None:
        remove = remove_if_abandoned if unless_locked else remove_path
        remove(self.location_of(name))


def _make_folders(path: str) -> None:
    """A file that is synced could still be lost with a folder that is not."""
    missing = list(takewhile(lambda folder: not folder.exists(), (Path(path), *Path(path).parents)))
    os.makedirs(path, exist_ok=True)
    for folder in missing:
        sync_folder(str(folder.parent))


def _copy_to_disk(path: str, new_path: str) -> None:
    with open(path, "rb") as file, open(new_path, "xb") as copy:
        copy_access(path, copy.fileno())
        shutil.copyfileobj(file, copy)
        copy.flush()
        os.fsync(copy.fileno())


class _RemoteFolder:
    """A store has no locks and no permissions on a file, and syncs by itself."""

    def __init__(self, file: "Connection") -> None:
        """`file` leads to any file in the folder."""
        self._file = file
        self._url = file.url.rpartition("/")[0]
        self._name = file.name.rpartition("/")[0]

    def _path(self, name: str = "") -> str:
        return posixpath.join(posixpath.dirname(self._file.path), name).rstrip("/") or "/"

    def _request(self, method: str, *paths: str, **options: object) -> list[str]:
        from tensorpack._io.remote.upload import writing

        system = self._file.system
        system.invalidate_cache(self._path())
        result: list[str] = writing(self._name, partial(getattr(system, method), *paths, **options))
        return result

    def location_of(self, name: str) -> str:
        return f"{self._url}/{name}"

    def names(self, inner: str = "") -> set[str]:
        try:
            self._file.system.invalidate_cache(self._path(inner))
            paths = self._request("ls", self._path(inner), detail=False)
        except MissingFileError:  # In an object store, an empty folder does not exist.
            return set()
        return {posixpath.basename(path.rstrip("/")) for path in paths}

    def open(self, name: str) -> Input:
        return open_input(self.location_of(name), self._file.options)

    def create(self, name: str = "") -> None:
        self._request("makedirs", self._path(name), exist_ok=True)

    def first_path(self, names: Iterable[str]) -> str | None:
        return None

    def lock(self, name: str = "") -> AbstractContextManager[bool]:
        return nullcontext(False)

    def copy(self, name: str, new_name: str) -> None:
        self._request("cp_file", self._path(name), self._path(new_name))

    def sync(self) -> None:
        pass

    def remove(self, name: str) -> None:
        with suppress(MissingFileError):
            self._request("rm_file", self._path(name))

    def remove_folder(self, name: str, *, unless_locked: bool = False) -> None:
        with suppress(FileError):
            for inner_name in self.names(name):
                self.remove(f"{name}/{inner_name}")
            if not self._file.system.async_impl:  # An object store has no folder to remove.
                self._request("rmdir", self._path(name))
