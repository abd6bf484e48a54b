"""`Input`: random access to the bytes of a file, wherever the file is."""

import errno
import io
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Self

from tensorpack._base.errors import TensorPackError, file_error, refusal

MIB = 1 << 20
_STREAM_BUFFER = 64 << 10


class Input(ABC):
    """A file of known size that any thread, or a forked child, can read at any offset."""

    name: str  # What to call the file in messages.
    size: int
    path: Path | None = None  # The absolute path, if the file is local.
    location: str | None = None  # What another process can open to get the same file.
    neighbours: Sequence[str] = ()  # All that a folder holds, if the file stands for that folder.
    closed = False
    # Whether reads must look for a change of the file, because no checksum would show it.
    watched = False
    # If set, this is shown each range that has been read, by its offset.
    on_read: Callable[[int, memoryview], None] | None = None

    # Advice to callers on how to read this kind of file quickly.
    step = 8 * MIB  # How much to ask for in one read.
    shared_read = 8 * MIB  # Up to this size, one read of several tensors beats a read of each.
    workers = 1  # How many threads are worth using.

    @abstractmethod
    def _read_some(self, offset: int, buffer: memoryview) -> int:
        """Read into the start of `buffer`, and return how many bytes came."""

    def changed(self) -> bool:
        """Whether the content may differ from what it was on opening."""
        return False

    def replaced(self) -> bool:
        """Whether the path or the URL may now lead to other content than it did on opening."""
        return self.changed()

    def check_not_replaced(self) -> None:
        if self.replaced():
            raise self.changed_error()

    def is_at(self, location: str) -> bool:
        """Whether a path or a URL leads to this file."""
        if self.path is None:
            return self.location == location
        return os.path.isfile(location) and os.path.samefile(self.path, location)

    def published_sha256(self) -> str | None:
        """The SHA-256 that the Hugging Face Hub gives for the file, if that is known."""
        return None

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill `buffer`, a flat view of bytes, or raise."""
        self._fill(offset, buffer)
        if self.watched and self.changed():
            raise self.changed_error()

    def _fill(self, offset: int, buffer: memoryview) -> None:
        size = len(buffer)
        if self.closed or not 0 <= offset <= self.size - size:  # a sound read saves the call
            self.check_range(offset, size)
        done = 0
        try:
            while done < size:
                count = self._read_some(offset + done, buffer[done:] if done else buffer)
                if not count:  # The file ends sooner than it did on opening.
                    raise self.changed_error()
                done += count
        except TensorPackError:
            raise
        except OSError as error:
            raise file_error(self.name, "read", error) from error
        if self.on_read is not None:
            self.on_read(offset, buffer)

    def read(self, offset: int, size: int) -> bytearray:
        """Exactly `size` bytes. The size is checked against the file before it is allocated."""
        self.check_range(offset, size)
        data = bytearray(size)
        self.read_into(offset, memoryview(data))
        return data

    def head(self, size: int = 2048) -> bytes:
        """The first `size` bytes, or all of a shorter file."""
        return bytes(self.read(0, min(size, self.size)))

    def check_range(self, offset: int, size: int) -> None:
        """Refuse a range that the file's own content points to, but that lies outside the file."""
        self.check_open()
        if offset < 0 or size < 0:
            cause = "the file is damaged (it gives a negative offset or size)"
            raise refusal("bad_source", self.name, cause, "Copy the file again.")
        if offset + size > self.size:
            cause = (
                f"the file is cut short or damaged (it has {self.size:,} bytes, and its content "
                f"needs at least {offset + size:,})"
            )
            raise refusal("truncated", self.name, cause, "Copy the file again.")

    def check_open(self) -> None:
        if self.closed:
            advice = "Open it again to read from it."
            raise refusal("bad_argument", self.name, "the file is closed", advice)

    def changed_error(self) -> TensorPackError:
        cause = "the file was changed or replaced after it was opened"
        return refusal("file_changed", self.name, cause, "Open it again.")

    def stream(self, buffer_size: int = _STREAM_BUFFER) -> IO[bytes]:
        """A buffered, seekable file object with a position of its own, for parsers."""
        return io.BufferedReader(_Stream(self), buffer_size)

    def map(self, *, private: bool = False) -> mmap.mmap:
        """A mapping of the whole file. It is read-only, or keeps what is written to itself."""
        raise self.not_local_error()

    def not_local_error(self) -> TensorPackError:
        cause = "only a path to a local file can be mapped"
        return refusal("bad_argument", self.name, cause, "Drop mmap=True.")

    def close(self) -> None:
        self.closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Stream(io.RawIOBase):
    """An `Input` with a position."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        remaining = max(self._file.size - self._position, 0)
        view = memoryview(buffer).cast("B")[:remaining]
        if len(view):
            self._file.read_into(self._position, view)
        self._position += len(view)
        return len(view)
