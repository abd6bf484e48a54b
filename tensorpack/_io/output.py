"""Atomic output: the target gets the whole new content, or keeps its old content."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

from tensorpack._base.errors import FileError, refusal, refusal_of_type, system_calls
from tensorpack._io.file_object import object_name
from tensorpack._io.input import MIB
from tensorpack._io.locate import Location, is_url
from tensorpack._io.temporary import copy_access, discard, temporary_name

_BINARY = getattr(os, "O_BINARY", 0)  # Without it, a Windows descriptor turns LF into CR LF.
_DESCRIPTORS = "/proc/self/fd"
_OWNER_ONLY = 0o600
_AS_THE_UMASK_ALLOWS = 0o666
_CANNOT_RESERVE = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF)


class Output:
    """A temporary file that `commit` publishes as the target, and `close` otherwise discards.

    On Linux the file has no name until then, so not even SIGKILL leaves it behind. `named=True` is
    for a file that other processes must open, at `temporary`. For a file object as the target, the
    content is gathered in the system's temporary folder, since the index is written last.

    A path is resolved once, here. A later change of working folder or of a link does not move it.
    """

    name: str  # The target as the user gave it, for messages.
    file: IO[bytes]
    path: str | None = None  # Absolute and free of links, or None for a file object.
    temporary: str | None = None
    _raw: IO[bytes] | None = None

    def __init__(self, target: Location, *, named: bool = False, name: str | None = None) -> None:
        self._target: Any = target
        self.name = name or checked_name(target)
        try:
            with system_calls(self.name, "write"):
                if isinstance(target, str | os.PathLike):
                    self.path = self._resolve(os.fsdecode(target))
                    self._raw = self._create_beside(self.path, named)
                else:
                    self._raw = self._create_for_object()
                self.file = io.BufferedRandom(self._raw, MIB)  # type: ignore[arg-type]
        except BaseException:
            self.close()
            raise

    def start_again(self) -> "Output":
        """Another, empty Output for the same target, wherever the working folder is by now."""
        return Output(self.path or self._target, name=self.name)

    def _resolve(self, given: str) -> str:
        old = _status(given)
        is_not_a_file = old is not None and not stat.S_ISREG(old.st_mode)
        if is_not_a_file or given.endswith(("/", os.sep)):
            cause = "this is a folder, a pipe or a device"
            raise refusal_of_type(FileError, "io", self.name, cause, "Give the path of a file.")
        return os.path.realpath(given)  # A link stays, and the file that it leads to is replaced.

    def _create_beside(self, path: str, named: bool) -> IO[bytes]:
        # The new content of a private file must be private from its first byte.
        replaces = _status(path) is not None
        mode = _OWNER_ONLY if replaces else _AS_THE_UMASK_ALLOWS
        if not named and hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS):
            with suppress(OSError):  # Not every file system has nameless files.
                flags = os.O_TMPFILE | os.O_RDWR
                return io.FileIO(os.open(os.path.dirname(path), flags, mode), "r+")
        self.temporary = temporary_name(path)
        flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | _BINARY
        self._raw = io.FileIO(os.open(self.temporary, flags, mode), "r+")
        if named and replaces and os.access(path, os.R_OK | os.W_OK):
            # The other processes may belong to other users who can write the old file.
            copy_access(path, self._raw.fileno())
        return self._raw

    def _create_for_object(self) -> IO[bytes]:
        import tempfile

        try:
            self._target.write(b"")
        except (AttributeError, OSError, TypeError, ValueError) as error:
            cause = f"cannot write to this object ({error})"
            advice = "Give a path, or a file opened with 'wb'."
            raise refusal("bad_argument", self.name, cause, advice) from error
        return tempfile.TemporaryFile(buffering=0)

    def reserve(self, size: int) -> None:
        """Claim the space first: a full disk shows at once, and the writes are faster."""
        if sys.platform == "win32" or not hasattr(os, "posix_fallocate"):
            return
        import fcntl

        # Where a file system cannot reserve space, glibc writes a byte to every block instead,
        # which is slow. It gives up with EBADF if the descriptor is in append mode.
        descriptor = self.file.fileno()
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_APPEND)
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in _CANNOT_RESERVE:
                raise
        finally:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)

    def write_at(self, offset: int, data: memoryview) -> None:
        """Write from any thread, past `file`, which must have been flushed. Windows cannot."""
        while data:
            count = os.pwrite(self.file.fileno(), data, offset)
            data = data[count:]
            offset += count

    def commit(self) -> None:
        """Make what has been written the target's content, and close."""
        with system_calls(self.name, "write"):
            self.file.flush()
            if self.path is None:
                self._copy_to_object()
            else:
                self._move_to(self.path)
        self.close()

    def _copy_to_object(self) -> None:
        self.file.seek(0)
        while chunk := self.file.read(MIB):
            _write_all(self._target, chunk)

    def _move_to(self, path: str) -> None:
        descriptor = self.file.fileno()
        if _status(path) is not None:
            with suppress(FileNotFoundError):  # Someone has just removed the old file.
                copy_access(path, descriptor)
            os.fsync(descriptor)  # Otherwise a power cut could cost both the old and new content.
        if self.temporary is None:
            with suppress(FileExistsError):
                _give_name(descriptor, path)
                return
            # A link cannot replace a file, but a rename can.
            self.temporary = temporary_name(path)
            _give_name(descriptor, self.temporary)
        self.file.close()  # Windows cannot rename an open file.
        os.replace(self.temporary, path)

    def close(self) -> None:
        """Discard whatever has not been committed."""
        if self._raw is not None:
            with suppress(OSError):
                self._raw.close()  # Closing `self.file` would try again to write its buffer.
        if self.temporary is not None:
            discard(self.temporary)
            self.temporary = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


@contextmanager
def atomic_file(target: Location) -> Iterator[IO[bytes]]:
    """A seekable file whose content becomes the target's if the body ends without an error."""
    with Output(target) as output, system_calls(output.name, "write"):
        yield output.file
        output.commit()


def start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Send new bytes to the disk while the next are written, so that the final sync is short.

    They stay in the cache, since pages that are being written cannot be dropped.
    """
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def checked_name(target: Location) -> str:
    """What to call a target in messages. A target that can never be written is refused."""
    if not isinstance(target, str | os.PathLike):
        return object_name(target)
    name = os.fsdecode(target)
    if is_url(target):
        advice = "Give a local path, or in Python a file object from fsspec.open(url, 'wb')."
        raise refusal("bad_argument", name, "cannot write to a URL", advice)
    if not name or "\0" in name:
        raise refusal("bad_argument", None, f"{name!r} is not a path", "Give the path of a file.")
    return name


def _write_all(target: Any, data: bytes) -> None:
    """A raw file may take only a part of the data. An object that gives no count took it all."""
    while data:
        count = target.write(data)
        if not isinstance(count, int):
            return
        data = data[count:]


def _give_name(descriptor: int, path: str) -> None:
    """Link a nameless file into its folder."""
    # Giving src_dir_fd makes Python call linkat, which follows the /proc link where link does not.
    os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None
