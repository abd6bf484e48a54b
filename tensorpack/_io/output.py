"""Atomic output: the target gets the whole new content, or keeps its old content."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Protocol, Self

from tensorpack._base.errors import refusal, system_calls
from tensorpack._io.input import MIB
from tensorpack._io.local_output import LocalOutput
from tensorpack._io.target import Target

_CANNOT_RESERVE = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF)


class _Destination(Protocol):
    """How one kind of target takes a new version, step by step."""

    def create(self) -> IO[bytes]:
        """An empty, unbuffered local file for the content."""

    def prepare(self, file: IO[bytes]) -> None:
        """Do all the slow work that leaves the target as it is."""

    def switch(self, file: IO[bytes]) -> None:
        """Give the target the new content, in one step."""

    def discard(self) -> None:
        """Close the file, and remove all that the target has not taken."""


class Output:
    """A temporary file that `commit` publishes as the target, and `close` otherwise discards.

    For a URL or a file object, the content is gathered in the system's temporary folder, since the
    index is written last. `named` is for a local file that other processes must open.
    """

    file: IO[bytes]
    _destination: _Destination | None = None

    def __init__(self, target: Target, *, named: bool = False) -> None:
        self.target = target
        self.name = target.name
        target.refuse_folder()
        self._destination = _destination_of(target, named)
        try:
            with system_calls(self.name, "write"):
                raw = self._destination.create()
                self.file = io.BufferedRandom(raw, MIB)  # type: ignore[arg-type]
        except BaseException:
            self.close()
            raise

    @property
    def temporary_path(self) -> str:
        """Where other processes find a `named` output."""
        assert isinstance(self._destination, LocalOutput)
        return str(self._destination.temporary)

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
        self.prepare()
        self.target.land(self.switch)
        self.close()

    def prepare(self) -> None:
        """The first half of `commit`, for a caller whose switch has more steps."""
        assert self._destination is not None
        with system_calls(self.name, "write"):
            self.file.flush()
            self.target.size += os.fstat(self.file.fileno()).st_size
            self._destination.prepare(self.file)

    def switch(self) -> None:
        assert self._destination is not None
        self._destination.switch(self.file)

    def close(self) -> None:
        """Discard whatever has not been committed."""
        # Closing `self.file` would try again to write its buffer.
        if self._destination is not None:
            self._destination.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


@contextmanager
def atomic_file(target: Target) -> Iterator[IO[bytes]]:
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


def _destination_of(target: Target, named: bool) -> _Destination:
    if target.path is not None:
        return LocalOutput(target, target.path, named)
    if target.connection is None:
        return _Gathered(_ToStream(target.name, target.stream))

    from tensorpack._io.remote.upload import new_upload

    return _Gathered(new_upload(target.connection, target.name))


# Targets whose content is gathered first, and then sent.


class _Sender(Protocol):
    """The last three steps of a `_Destination`."""

    def prepare(self, file: IO[bytes]) -> None: ...

    def switch(self, file: IO[bytes]) -> None: ...

    def discard(self) -> None: ...


class _Gathered:
    _raw: IO[bytes] | None = None

    def __init__(self, sender: _Sender) -> None:
        self._sender = sender

    def create(self) -> IO[bytes]:
        import tempfile

        self._raw = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - It lives until `discard`.
        return self._raw

    def prepare(self, file: IO[bytes]) -> None:
        self._sender.prepare(file)

    def switch(self, file: IO[bytes]) -> None:
        self._sender.switch(file)

    def discard(self) -> None:
        if self._raw is not None:
            with suppress(OSError):
                self._raw.close()
        self._sender.discard()


class _ToStream:
    """A file object of the caller's, which gets nothing until all the content is ready."""

    def __init__(self, name: str, stream: Any) -> None:
        self._stream = stream
        try:
            stream.write(b"")
        except (AttributeError, OSError, TypeError, ValueError) as error:
            cause = f"cannot write to this object ({error})"
            advice = "Give a path, a URL, or a file opened with 'wb'."
            raise refusal("bad_argument", name, cause, advice) from error

    def prepare(self, file: IO[bytes]) -> None:
        file.seek(0)

    def switch(self, file: IO[bytes]) -> None:
        while chunk := file.read(MIB):
            self._write_all(chunk)

    def _write_all(self, data: bytes) -> None:
        """A raw file may take only a part. An object that gives no count has taken it all."""
        while data:
            count = self._stream.write(data)
            if not isinstance(count, int):
                return
            data = data[count:]

    def discard(self) -> None:
        """The object belongs to the caller."""
