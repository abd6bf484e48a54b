"""Give a new file or folder the owner and permissions of the one that it replaces."""

import errno
import os
import stat
from contextlib import suppress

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
