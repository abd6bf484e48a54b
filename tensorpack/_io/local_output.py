"""`LocalOutput`: a new version of a local file, written beside it and renamed into place."""

import io
import os
import time
from contextlib import suppress
from functools import partial
from typing import IO

from tensorpack._io.access import copy_access
from tensorpack._io.locks import lock
from tensorpack._io.target import Target
from tensorpack._io.temporary import (
    discard,
    remove_abandoned_beside,
    remove_if_abandoned,
    temporary_name,
    temporary_path,
)

_DESCRIPTORS = "/proc/self/fd"
_PAUSES_ON_WINDOWS = (0.001, 0.01, 0.05, 0.1, 0.3)
_OWNER_ONLY = 0o600
_AS_THE_UMASK_ALLOWS = 0o666


class LocalOutput:
    """On Linux the file has no name until the switch, so not even SIGKILL leaves it behind.

    `named` is for a file that other processes must open, at `temporary`.
    """

    temporary: str | None = None
    _raw: IO[bytes] | None = None
    _usual_path: str | None = None

    def __init__(self, target: Target, path: str, named: bool) -> None:
        self._target = target
        self._path = path
        self._named = named

    def create(self) -> IO[bytes]:
        old = _status(self._path)
        # The new content of a private file must be private from its first byte.
        mode = _OWNER_ONLY if old is not None or self._target.like else _AS_THE_UMASK_ALLOWS
        if not self._named and hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS):
            with suppress(OSError):  # Not every file system has nameless files.
                flags = os.O_TMPFILE | os.O_RDWR
                self._raw = io.FileIO(os.open(os.path.dirname(self._path), flags, mode), "r+")
                return self._raw

        remove_abandoned_beside(self._path)
        self.temporary = temporary_path(self._path)
        # In one call, so that Ctrl-C cannot lose the descriptor. Windows removes no open file.
        self._raw = io.FileIO(self.temporary, "x+", opener=partial(os.open, mode=mode))
        lock(self._raw.fileno(), shared=True)
        if self._named and old is not None and os.access(self._path, os.R_OK | os.W_OK):
            # The other processes may belong to other users who can write the old file.
            copy_access(self._path, self._raw.fileno())
        return self._raw

    def prepare(self, file: IO[bytes]) -> None:
        replaces = _status(self._path) is not None
        model = self._path if replaces else self._target.like
        if model is not None:
            with suppress(FileNotFoundError):  # Someone has just removed the old file.
                copy_access(model, file.fileno())
        if replaces or self._target.durable:
            # Otherwise a power cut could cost both the old and the new content.
            os.fsync(file.fileno())

    def switch(self, file: IO[bytes]) -> None:
        if self.temporary is None:
            self._switch_nameless(file.fileno())
        else:
            if os.name == "nt":
                file.close()  # Windows cannot rename an open file.
            _replace(self.temporary, self._path)
        if self._target.durable:
            sync_folder(os.path.dirname(self._path))

    def _switch_nameless(self, descriptor: int) -> None:
        with suppress(FileExistsError):
            _give_name(descriptor, self._path)
            return
        # A link cannot replace a file, but a rename can.
        lock(descriptor, shared=True)
        os.replace(self._name_in_passing(descriptor), self._path)
        self._usual_path = None

    def _name_in_passing(self, descriptor: int) -> str:
        """Give the file the same name each time, so that what a kill has left needs no search."""
        folder, name = os.path.split(self._path)
        self._usual_path = os.path.join(folder, temporary_name(name, mark="ready"))
        with suppress(FileExistsError):
            _give_name(descriptor, self._usual_path)
            return self._usual_path
        remove_if_abandoned(self._usual_path)
        self.temporary = temporary_path(self._path)
        _give_name(descriptor, self.temporary)
        return self.temporary

    def discard(self) -> None:
        if self._raw is not None:
            with suppress(OSError):
                self._raw.close()
        if self.temporary is not None:
            discard(self.temporary)
        if self._usual_path is not None:
            remove_if_abandoned(self._usual_path)  # The name may be another writer's.
            self._usual_path = None


def sync_folder(path: str) -> None:
    """Put the names in a folder on the disk. Windows and some network file systems cannot."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(new: str, old: str) -> None:
    """Windows refuses while anything has the old file open, as even a look at its size does."""
    for seconds in _PAUSES_ON_WINDOWS if os.name == "nt" else ():
        with suppress(PermissionError):
            os.replace(new, old)
            return
        time.sleep(seconds)
    os.replace(new, old)


def _give_name(descriptor: int, path: str) -> None:
    """Link a nameless file into its folder."""
    # Giving src_dir_fd makes Python call linkat, which follows the /proc link where link does not.
    os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None
