"""`LocalInput`: a local file, given by its path."""

import io
import mmap
import os
import re
import stat
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from tensorpack._base.errors import (
    FileError,
    file_error,
    folder_error,
    refusal,
    refusal_of_type,
    system_calls,
)
from tensorpack._io.input import MIB, Input
from tensorpack._io.threads import cores

LARGEST_READ = 1024 * MIB  # macOS and Windows refuse to read 2 GiB at once.


# What differs once a file has been written to or replaced: its size, its time and its inode.
_Version = tuple[int, int, int]

_HUB_REPOSITORY = re.compile(r"[a-z]+s--.+")  # as in "models--org--name"
_SHA256 = re.compile(r"[0-9a-f]{64}")
_MOST_LINKS = 40


class LocalInput(Input):
    """A local file.

    With `os.preadv`, one descriptor serves every thread and process, and still reads the old
    content after a rename over the file. Windows has no such call, and cannot replace an open
    file, so there each read opens the file anew and checks that it is still the same one.
    """

    path: Path
    _file: io.FileIO | None = None

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name = name or path
        self.workers = cores()
        if "\0" in path:
            raise refusal("bad_argument", None, f"{path!r} is not a path", "Remove the NUL.")
        with system_calls(self.name, "read"):
            _check_is_regular_file(path, self.name)
            self.path = Path(path).absolute()
            self.location = str(self.path)
            self._file = io.FileIO(path)
            self._version = _version_of(self._file)
        self.size, _, _ = self._version
        if hasattr(os, "preadv"):
            self.step = 2 * MIB  # This much is still in cache when its checksum is taken.
            self.shared_read = MIB // 4
        else:
            self.release()

    def release(self) -> None:
        """Give up the descriptor, and from now on open the file for each read."""
        if self._file is not None:
            self._file.close()
            self._file = None

    @property
    def descriptor(self) -> int | None:
        """The descriptor that is kept open, if there is one."""
        return None if self._file is None else self._file.fileno()

    def _opened(self) -> AbstractContextManager[io.FileIO]:
        """The file that is kept open, or else a new one for the length of a `with` statement."""
        if self._file is None:
            return io.FileIO(self.path)
        return nullcontext(self._file)

    def _check_unchanged(self, file: io.FileIO) -> None:
        if _version_of(file) != self._version:
            raise self.changed_error()

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if len(buffer) > LARGEST_READ:
            buffer = buffer[:LARGEST_READ]
        if self._file is not None:
            return os.preadv(self._file.fileno(), [buffer], offset)
        with io.FileIO(self.path) as file:
            self._check_unchanged(file)
            file.seek(offset)
            return file.readinto(buffer) or 0

    def changed(self) -> bool:
        self.check_open()
        try:  # A dataset asks this for each row, so it has no `with` statement to pay for.
            if self._file is not None:
                return _version_of(self._file) != self._version
        except OSError as error:
            raise file_error(self.name, "read", error) from error
        return self.replaced()

    def replaced(self) -> bool:
        with system_calls(self.name, "read"):
            try:
                with io.FileIO(self.path) as file:
                    return _version_of(file) != self._version
            except FileNotFoundError:
                return True

    def published_sha256(self) -> str | None:
        blob = hub_blob(self.path)
        return blob.name if blob is not None and _SHA256.fullmatch(blob.name) else None

    def map(self, *, private: bool = False) -> mmap.mmap:
        self.check_open()
        with system_calls(self.name, "read"), self._opened() as file:
            self._check_unchanged(file)
            access = mmap.ACCESS_COPY if private else mmap.ACCESS_READ
            return mmap.mmap(file.fileno(), self.size, access=access)

    def close(self) -> None:
        super().close()
        if self._file is not None:
            self._file.close()

    def __del__(self) -> None:
        self.close()  # So `read(path)[name]` neither leaks a descriptor nor warns.


def _check_is_regular_file(path: str, name: str) -> None:
    """This comes before opening the file, because opening a pipe can wait for ever."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise folder_error(name, path)
    if not stat.S_ISREG(mode):
        cause = "this is a pipe or a device"
        raise refusal_of_type(FileError, "io", name, cause, "Give the path of a file.")


def _version_of(file: io.FileIO) -> _Version:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ino


def hub_blob(path: Path) -> Path | None:
    """The blob in a Hugging Face cache that a path is, or that it links to.

    Links are followed one at a time, as a blob may itself be a link, to a name of another kind.
    """
    for _ in range(_MOST_LINKS):
        folder = Path(os.path.realpath(path.parent))
        if folder.name == "blobs" and _HUB_REPOSITORY.fullmatch(folder.parent.name):
            return folder / path.name
        if not path.is_symlink():
            break
        path = folder / path.readlink()
    return None
