"""`ObjectInput`: a seekable binary file object that the caller opened."""

import io
import mmap
import os
import threading
from typing import Any
from weakref import WeakValueDictionary

from tensorpack._base.errors import refusal
from tensorpack._io.input import Input
from tensorpack._io.local import LARGEST_READ
from tensorpack._io.process_local import ProcessLocal

_BUFFERED_FILES = (io.BufferedReader, io.BufferedRandom)
_IN_MEMORY = (io.BytesIO, mmap.mmap)

# The lock on the position of each object that is being read, by the object's id. Several inputs
# may read one object. Each keeps the object and its lock alive, so an id in here is never reused.
_position_locks: WeakValueDictionary[int, ProcessLocal[threading.Lock]] = WeakValueDictionary()
_finding_lock = ProcessLocal(threading.Lock)


class ObjectInput(Input):
    """A file object. It stays open, since it belongs to the caller.

    A forked child shares the position of every descriptor with its parent. So an ordinary file is
    read with `os.preadv`, which uses no position. An object in memory is copied by the fork. Any
    other object, such as a member of an archive, may hide a descriptor, and a child is refused.
    """

    def __init__(self, file: Any) -> None:
        self.name = object_name(file)
        self._file = file
        with _finding_lock.get():
            self._position_lock = _position_locks.setdefault(id(file), ProcessLocal(threading.Lock))
        self._opening_process = os.getpid()
        try:
            with self._position_lock.get():
                if not isinstance(file.read(0), bytes):
                    raise TypeError("it is in text mode")
                file.seek(0, os.SEEK_END)
                self.size = int(file.tell())
            self._backing = _backing_of(file)
        except (AttributeError, OSError, TypeError, ValueError) as error:
            cause = f"cannot read from this object ({error})"
            advice = "Give a path, a URL, or a seekable file opened with 'rb'."
            raise refusal("bad_argument", self.name, cause, advice) from error

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if getattr(self._file, "closed", False):
            self.closed = True
        self.check_open()
        if type(self._backing) is io.FileIO and hasattr(os, "preadv"):
            return os.preadv(self._backing.fileno(), [buffer[:LARGEST_READ]], offset)
        self._check_position_is_private()
        with self._position_lock.get():
            self._file.seek(offset)
            data = self._file.read(min(len(buffer), self.step)) or b""
        buffer[: len(data)] = data
        return len(data)

    def _check_position_is_private(self) -> None:
        if os.getpid() != self._opening_process and not isinstance(self._backing, _IN_MEMORY):
            cause = "this file object was opened before a fork, so processes share its position"
            advice = "Give a path or a URL, or open the object in each process."
            raise refusal("bad_argument", self.name, cause, advice)


def object_name(file: object) -> str:
    """What to call a file object in a message."""
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else f"<{type(file).__name__}>"


def _backing_of(file: Any) -> Any:
    """The object under the standard library's wrappers that pass bytes through unchanged.

    Types are compared exactly, because a subclass may decrypt or decompress what it reads.
    """
    if type(file).__module__ == "tempfile":
        # A named temporary file documents `file`, and a spooled one `_file`.
        file = file.file if hasattr(file, "file") else file._file
    if type(file) in _BUFFERED_FILES:
        if file.writable():
            file.flush()
        return file.raw
    return file
