"""Where an output goes, who may read it, and what it leaves behind."""

import errno
import os
import signal
import stat
import struct

import pytest

from tensorpack._io.output import Output, atomic_file
from tensorpack._io.target import Target
from tensorpack._io.temporary import temporary_folder
from tests.support import python

ACCESS_ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
NO_ID = 0xFFFFFFFF
# As Linux stores "user::rw- user:4242:rw- group::--- mask::rw- other::---", after version 2.
ENTRIES = [(1, 6, NO_ID), (2, 6, 4242), (4, 0, NO_ID), (16, 6, NO_ID), (32, 0, NO_ID)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


def set_acl(path, attribute=ACCESS_ACL):
    try:
        os.setxattr(path, attribute, ACL)
    except OSError:
        pytest.skip("this file system has no ACLs")


def replace(path):
    with atomic_file(Target(path)) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_second_output_goes_where_the_first_was_meant_to(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with Output(Target("x")) as first:
        monkeypatch.chdir("elsewhere")
        with Output(first.target) as second:
            second.file.write(b"new")
            second.commit()
    assert second.name == "x"
    assert (tmp_path / "x").read_bytes() == b"new"
    assert os.listdir() == []


@pytest.mark.linux
def test_replacing_keeps_the_acl(old):
    set_acl(old)
    replace(old)
    assert os.getxattr(old, ACCESS_ACL) == ACL


@pytest.mark.linux
def test_replacing_adds_no_acl_from_the_folder(old):
    old.chmod(0o660)
    set_acl(old.parent, DEFAULT_ACL)
    replace(old)
    assert ACCESS_ACL not in os.listxattr(old)
    assert mode_of(old) == 0o660


@pytest.mark.linux
@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_nobody_gains_access_where_the_group_cannot_be_kept(old, monkeypatch, before, after):
    try:
        os.chown(old, -1, max([4242] if os.getuid() == 0 else os.getgroups(), default=-1))
    except OSError:
        pytest.skip("this user cannot change a file's group")
    if old.stat().st_gid == os.getegid():
        pytest.skip("this user has only one group")
    old.chmod(before)

    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chown", refuse)
    replace(old)
    assert mode_of(old) == after


@pytest.mark.linux
def test_a_temporary_folder_has_the_access_of_its_target(tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    set_acl(target, DEFAULT_ACL)
    target.chmod(0o750)
    with temporary_folder(str(target)) as folder:
        assert (mode_of(folder), os.getxattr(folder, DEFAULT_ACL)) == (0o750, ACL)
    assert os.listdir(tmp_path) == ["target"]


@pytest.mark.linux
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGHUP"])
def test_termination_removes_temporary_files_and_folders(tmp_path, stop):
    code = f"""if True:
        import os, signal
        from tensorpack._io.output import Output
        from tensorpack._io.target import Target
        from tensorpack._io.temporary import clean_up_on_termination, temporary_folder
        os.chdir({str(tmp_path)!r})
        signal.signal(signal.{stop}, signal.SIG_DFL)
        clean_up_on_termination()
        output = Output(Target("file"), named=True)
        with output, temporary_folder(os.path.abspath("folder")) as folder:
            open(os.path.join(folder, "a.npy"), "w").close()
            print(len(os.listdir()), flush=True)
            signal.raise_signal(signal.{stop})"""
    done = python(code)
    assert (done.stdout, done.returncode) == ("2\n", -getattr(signal, stop))
    assert os.listdir(tmp_path) == []


@pytest.mark.linux
def test_the_library_sets_no_signal_handler(old):
    before = signal.getsignal(signal.SIGTERM)
    with Output(Target(old), named=True), temporary_folder(f"{old}.folder"):
        assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.linux
def test_reserving_space_declines_the_c_librarys_emulation(old, monkeypatch):
    import fcntl

    def without_support(descriptor, offset, size):
        """What glibc does on a file system that has no fallocate."""
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            raise OSError(errno.EBADF, "Bad file descriptor")
        os.pwrite(descriptor, b"\0", size - 1)

    monkeypatch.setattr(os, "posix_fallocate", without_support)
    with Output(Target(old)) as output:
        output.reserve(100)
        output.file.write(b"abc")
        output.file.seek(0)
        output.file.write(b"x")
        output.commit()
    assert old.read_bytes() == b"xbc"
