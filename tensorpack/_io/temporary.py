"""Temporary files and folders beside a target, and their removal however the process ends.

An error or Ctrl-C removes a temporary by unwinding the stack. SIGTERM does not unwind, so a program
that owns its signal handlers, as the command does, calls `clean_up_on_termination`. Nothing can act
on SIGKILL, so a temporary is named after its target and is locked while in use. The next write to
the target then knows what was abandoned.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

from tensorpack._base.checksum import crc32
from tensorpack._io.access import copy_access
from tensorpack._io.locks import locked
from tensorpack._io.process_local import ProcessLocal

_PREFIX = ".tensorpack-"
_SUFFIX = ".tmp"
# Searching all of a large folder at each write would make filling that folder quadratic.
_MOST_NAMES_SEARCHED = 2000

# How to remove each temporary that this process has made. A forked child starts with none.
_removals: ProcessLocal[dict[str, Callable[[], object]]] = ProcessLocal(dict)


def temporary_name(target_name: str, mark: str | None = None) -> str:
    """A hidden name for a temporary of the file `target_name`. Without a `mark`, it is unused."""
    return f"{_prefix(target_name)}{mark or os.urandom(8).hex()}{_SUFFIX}"


def is_temporary(name: str) -> bool:
    return name.startswith(_PREFIX) and name.endswith(_SUFFIX)


def is_temporary_of(target_name: str, name: str) -> bool:
    return name.endswith(_SUFFIX) and name.startswith(_prefix(target_name))


def _prefix(target_name: str) -> str:
    return f"{_PREFIX}{crc32(os.fsencode(target_name)):08x}-"


def temporary_path(path: str) -> str:
    """An unused path beside `path`. Pass it to `discard` once it has served."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, temporary_name(name))
    remember(temporary, partial(remove_path, temporary))
    return temporary


def remember(temporary: str, remove: Callable[[], object]) -> None:
    """Record how to remove something that is about to exist."""
    _removals.get()[temporary] = remove


def keep(temporary: str) -> bool:
    """Exempt a temporary from `discard`. False means that it is already being removed."""
    return _removals.get().pop(temporary, None) is not None


def discard(temporary: str) -> None:
    remove = _removals.get().pop(temporary, None)
    if remove is not None:
        remove()


def remove_path(path: str) -> None:
    """Remove a file or a folder, if it is there and that can be done."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:  # Systems differ in the error that they give for a folder.
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def remove_if_abandoned(temporary: str) -> None:
    """Remove a temporary unless some process is still at work on it."""
    with locked(temporary, wait=False) as is_abandoned:
        # Windows has no lock to show that, but it refuses to remove an open file.
        is_open_or_abandoned = sys.platform == "win32" and os.path.isfile(temporary)
        if is_abandoned or is_open_or_abandoned:
            remove_path(temporary)


def remove_abandoned_beside(path: str) -> None:
    """Remove the temporaries that killed writers of `path` have left."""
    folder, target_name = os.path.split(path)
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MOST_NAMES_SEARCHED):
            if is_temporary_of(target_name, entry.name) and entry.path not in _removals.get():
                remove_if_abandoned(entry.path)


@contextmanager
def temporary_folder(target: str) -> Iterator[str]:
    """A new folder beside `target`, which is removed unless the body renames it.

    If `target` is a folder already, the new folder has the same owner and permissions.
    """
    remove_abandoned_beside(target)
    folder = temporary_path(target)
    try:
        if os.path.isdir(target):
            os.mkdir(folder, 0o700)
            copy_access(target, folder)
        else:
            os.mkdir(folder)
        with locked(folder):
            yield folder
    finally:
        discard(folder)


def clean_up_on_termination() -> None:
    """Have SIGTERM and SIGHUP remove all temporaries before they end the process.

    Only a program's entry point may call this, because signal handlers belong to the application.
    A signal that is ignored, as under `nohup`, or that has a handler, is left as it is.
    """
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # Only the main thread can set a handler.
                signal.signal(number, _clean_up_and_end)


def _clean_up_and_end(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal need not wait for a slow server.
    for temporary in list(_removals.get()):
        discard(temporary)
    # Ending by the signal itself tells the parent process what happened.
    signal.raise_signal(number)
    # The first process of a container is not ended by a signal's default action.
    os._exit(128 + number)
