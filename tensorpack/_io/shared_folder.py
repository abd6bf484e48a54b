"""A folder to which several processes add whole files, on a disk or behind an fsspec URL."""

import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Protocol

from tensorpack._base.errors import (
    FileError,
    TensorPackError,
    refusal,
    refusal_of_type,
    system_calls,
)
from tensorpack._io.input import Input
from tensorpack._io.locate import PathLike, StorageOptions, is_url, open_input
from tensorpack._io.remote.connection import Connection, describe


class SharedFolder(Protocol):
    """What both kinds of folder can do. Opening a folder does not create it."""

    name: str  # for messages

    def create(self) -> None:
        """Make the folder, unless it is there."""

    def names(self) -> set[str]:
        """What is in the folder now."""

    def open(self, name: str) -> Input:
        """Open one of its files for reading."""

    def adding(self, name: str) -> AbstractContextManager[str]:
        """A local path to write atomically. Its file is in the folder once the body has ended."""

    def remove(self, name: str) -> None:
        """Remove a file if that can be done."""


def open_shared_folder(
    where: PathLike, storage_options: StorageOptions, *, sync: bool = False
) -> SharedFolder:
    """With `sync`, a file that is added to a local folder is on the disk before the call ends."""
    if not is_url(where):
        return _LocalFolder(os.fsdecode(where), sync)
    connection = Connection(str(where).rstrip("/"), dict(storage_options or {}))
    if "file" in connection.protocols:
        return _LocalFolder(connection.path, sync)
    if connection.is_chain:
        cause = "a chain of URLs cannot name a folder"
        raise refusal("bad_argument", connection.name, cause, "Give the store's own URL.")
    return _RemoteFolder(connection)


class _LocalFolder:
    def __init__(self, path: str, sync: bool) -> None:
        self.name = path
        self._sync = sync

    def create(self) -> None:
        with system_calls(self.name, "write"):
            os.makedirs(self.name, exist_ok=True)

    def names(self) -> set[str]:
        with system_calls(self.name, "read"):
            return set(os.listdir(self.name))

    def open(self, name: str) -> Input:
        return open_input(os.path.join(self.name, name))

    @contextmanager
    def adding(self, name: str) -> Iterator[str]:
        path = os.path.join(self.name, name)
        yield path
        if self._sync:
            with system_calls(path, "write"):
                _sync(path, os.O_RDWR)
            # This keeps the file's name. Windows and some network file systems cannot do it.
            with suppress(OSError):
                _sync(self.name, os.O_RDONLY)

    def remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self.name, name))


def _sync(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _RemoteFolder:
    def __init__(self, connection: Connection) -> None:
        self.name = connection.name
        self._connection = connection

    def _path(self, name: str) -> str:
        return posixpath.join(self._connection.path, name)

    def create(self) -> None:
        with _requests(self.name, "create the folder"):
            self._connection.system.makedirs(self._connection.path, exist_ok=True)

    def names(self) -> set[str]:
        system = self._connection.system
        with _requests(self.name, "list the folder"):
            system.invalidate_cache(self._connection.path)
            try:
                paths = system.ls(self._connection.path, detail=False)
            except FileNotFoundError:  # In an object store, an empty folder does not exist.
                return set()
        return set(map(posixpath.basename, paths))

    def open(self, name: str) -> Input:
        return open_input(f"{self._connection.url}/{name}", self._connection.options)

    @contextmanager
    def adding(self, name: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as local_folder:
            local = os.path.join(local_folder, name)
            yield local
            with _requests(f"{self.name}/{name}", "write the file"):
                self._upload(local, self._path(name))

    def _upload(self, local: str, path: str) -> None:
        system = self._connection.system
        if not system.exists(path):
            system.put_file(local, path)
            return
        # Not every store keeps the old content if an upload is cut short.
        partial = f"{path}.partial"
        system.put_file(local, partial)
        system.mv(partial, path)

    def remove(self, name: str) -> None:
        with suppress(FileError), _requests(self.name, "remove a file"):
            self._connection.system.rm_file(self._path(name))


@contextmanager
def _requests(name: str, action: str) -> Iterator[None]:
    """Each store has errors of its own, and not all of them can be sent to another process."""
    try:
        yield
    except TensorPackError:
        raise
    except Exception as error:
        cause = f"cannot {action} ({describe(error)})"
        advice = "Check the URL, the credentials and the connection, then try again."
        raise refusal_of_type(FileError, "io", name, cause, advice) from error
