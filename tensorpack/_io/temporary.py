"""Temporary files and folders beside a target, and their removal when the process is stopped.

Every temporary name is recorded from just before it exists until it is renamed or removed. An
error or Ctrl-C removes it by unwinding the stack. SIGTERM does not unwind, so a program that owns
its signal handlers, as the command does, calls `clean_up_on_termination`.
"""

import errno
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Each temporary path, with the process that made it. A forked child leaves its parent's alone.
_makers: dict[str, int] = {}


def temporary_name(path: str) -> str:
    """An unused, hidden name beside `path`. Pass it to `discard` once it has served."""
    name = os.path.join(os.path.dirname(path), f".tensorpack-{os.urandom(8).hex()}.tmp")
    _makers[name] = os.getpid()
    return name


def discard(temporary: str) -> None:
    """Remove the file or folder of a temporary name, unless it has been renamed."""
    if _makers.get(temporary) != os.getpid():
        return
    try:
        os.unlink(temporary)
    except FileNotFoundError:
        pass
    except OSError:  # Systems differ in the error that they give for a folder.
        import shutil

        shutil.rmtree(temporary, ignore_errors=True)
    _makers.pop(temporary, None)


@contextmanager
def temporary_folder(target: str) -> Iterator[str]:
    """A new folder beside `target`, which is removed unless the body renames it.

    If `target` is a folder already, the new folder has the same owner and permissions.
    """
    folder = temporary_name(target)
    try:
        if os.path.isdir(target):
            os.mkdir(folder, 0o700)
            copy_access(target, folder)
        else:
            os.mkdir(folder)
        yield folder
    finally:
        discard(folder)


def clean_up_on_termination() -> None:
    """Have SIGTERM and SIGHUP remove all temporary files before they end the process.

    Only a program's entry point may call this, because signal handlers belong to the application.
    A signal that is ignored, as under `nohup`, or that has a handler, is left as it is.
    """
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # Only the main thread can set a handler.
                signal.signal(number, _clean_up_and_end)


def _clean_up_and_end(number: int, _frame: object) -> None:
    for temporary in list(_makers):
        discard(temporary)
    # Ending by the signal itself tells the parent process what happened.
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container is not ended by a signal's default action.
    os._exit(128 + number)


# Give a new file or folder the owner and permissions of the one that it replaces.

# Linux keeps access control lists (ACLs) in these extended attributes.
_ACCESS_ACL = "system.posix_acl_access"
_DEFAULT_ACL = "system.posix_acl_default"  # What a folder passes on to new files in it.
_KEEP = -1  # Tells chown to leave the owner or the group as it is.


def copy_access(old_path: str, new: str | int) -> None:
    """Copy the owner, group, mode and ACL of `old_path` to `new`, a path or a descriptor.

    Where the group cannot be kept, the permissions shrink so that nobody gains access.
    """
    if os.name != "posix":
        return
    old = os.stat(old_path)
    mode = stat.S_IMODE(old.st_mode)
    acl = _read_acl(old_path, _ACCESS_ACL)

    with suppress(OSError):  # Only a member of a group may give a file to it.
        os.chown(new, _KEEP, old.st_gid)
    with suppress(OSError):  # Only root may give a file to another user.
        os.chown(new, old.st_uid, _KEEP)
    owners = os.stat(new)
    if owners.st_uid != old.st_uid:
        mode &= ~stat.S_ISUID
    if owners.st_gid != old.st_gid:
        mode = _mode_for_another_group(mode, had_acl=acl is not None)
        acl = None

    _write_acl(new, _ACCESS_ACL, acl)
    if stat.S_ISDIR(old.st_mode):
        _write_acl(new, _DEFAULT_ACL, _read_acl(old_path, _DEFAULT_ACL))
    if stat.S_IMODE(os.stat(new).st_mode) != mode:  # Some file systems refuse any chmod.
        os.chmod(new, mode)


def _mode_for_another_group(mode: int, had_acl: bool) -> int:
    """People move between "group" and "others", so each class gets only what both had."""
    owner_only = mode & stat.S_IRWXU
    if had_acl:  # The group bits were only the ACL's mask, and an entry may have barred someone.
        return owner_only
    common = (mode >> 3) & mode & stat.S_IRWXO
    return owner_only | (common << 3) | common


def _read_acl(file: str | int, attribute: str) -> bytes | None:
    if not hasattr(os, "getxattr"):
        return None
    try:
        return os.getxattr(file, attribute)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.EOPNOTSUPP, errno.ENOSYS):
            return None
        raise


def _write_acl(file: str | int, attribute: str, acl: bytes | None) -> None:
    if acl is not None:
        os.setxattr(file, attribute, acl)
    elif _read_acl(file, attribute) is not None:  # The new file inherited it from its folder.
        os.removexattr(file, attribute)
