"""What it takes to make a new version of a local file out of its old version."""

import errno
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorpack._base.errors import system_calls
from tensorpack._io.input import MIB
from tensorpack._io.local import LocalInput
from tensorpack._io.output import Output, start_writeback

_BUFFER_SIZE = 2 * MIB
# A smaller range is not worth the flush of the output's buffer that a copy by the kernel needs.
_SMALLEST_KERNEL_COPY = MIB // 4
_KERNEL_STEP = 16 * MIB
_KERNEL_CANNOT_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


@contextmanager
def turn_to_rewrite(path: str) -> Iterator[None]:
    """Wait until no other thread or process is rewriting the file, and keep them waiting.

    Otherwise two of them would start from the same old version, and one's change would be lost.
    Windows and some network file systems have no such lock, and there this waits for nothing.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    while True:
        file = io.FileIO(path)
        try:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            # Whoever had the lock may have put a new file there, which has a lock of its own.
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                yield
                return
        finally:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough after a fork
            _close_without_waiting(file)


def _close_without_waiting(file: io.FileIO) -> None:
    """The last close of a replaced file frees its space, which can take as long as copying it."""
    if os.fstat(file.fileno()).st_size >= _KERNEL_STEP:
        with suppress(RuntimeError):  # there is no thread to spare, or Python is exiting
            threading.Thread(target=file.close, name="tensorpack-close").start()
            return
    file.close()


def copy_range(old: LocalInput, old_offset: int, size: int, output: Output, offset: int) -> None:
    """Copy bytes of the old file to `offset` of the output, within the kernel where it can."""
    with system_calls(output.name, "write"):
        done = 0
        if size >= _SMALLEST_KERNEL_COPY:
            output.file.flush()
            done = _copy_in_kernel(old, old_offset, size, output.file.fileno(), offset)
        output.file.seek(offset + done)
        for start in range(done, size, _BUFFER_SIZE):
            output.file.write(old.read(old_offset + start, min(size - start, _BUFFER_SIZE)))


def _copy_in_kernel(old: LocalInput, old_offset: int, size: int, target: int, offset: int) -> int:
    """Copy as much as the kernel will, which may be nothing, and return how much that was."""
    source = old.descriptor
    if source is None or not hasattr(os, "copy_file_range"):
        return 0
    done = 0
    while done < size:
        wanted = min(size - done, _KERNEL_STEP)
        try:
            count = os.copy_file_range(source, target, wanted, old_offset + done, offset + done)
        except OSError as error:
            if error.errno not in _KERNEL_CANNOT_COPY:
                raise
            break
        if not count:
            break
        start_writeback(target, offset + done, count)
        done += count
    return done
