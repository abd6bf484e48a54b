"""Locks between processes, on the file or folder itself. The system frees a dead process's locks.

Windows and some network file systems have no such locks, and there nothing waits.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorpack._io.threads import start_thread

_SLOW_TO_FREE = 16 << 20  # bytes


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Lock an open file until it is closed, and say whether that was possible."""
    if sys.platform == "win32":
        return False
    import fcntl

    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


@contextmanager
def locked(path: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold the lock of whatever is at `path`. The value says whether there was a lock to be had."""
    while (descriptor := _open_to_lock(path, shared)) is not None:
        try:
            is_held = lock(descriptor, shared=shared, wait=wait)
            # Whoever had the lock may have put a new file there, which has a lock of its own.
            if not is_held or _is_at(path, descriptor):
                yield is_held
                return
        finally:
            _release(descriptor)
    yield False


def _open_to_lock(path: str, shared: bool) -> int | None:
    if sys.platform == "win32":
        return None
    # NFS gives an exclusive lock only on a file that is open for writing.
    for access in (os.O_RDONLY,) if shared else (os.O_RDWR, os.O_RDONLY):
        with suppress(OSError):
            return os.open(path, access | os.O_NONBLOCK)
    return None


def _is_at(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _release(descriptor: int) -> None:
    import fcntl

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough after a fork
    # The last close of a replaced file frees its space, which can take as long as copying it.
    status = os.fstat(descriptor)
    is_slow = status.st_nlink == 0 and status.st_size >= _SLOW_TO_FREE
    if not (is_slow and start_thread(lambda: os.close(descriptor), "tensorpack", daemon=True)):
        os.close(descriptor)
