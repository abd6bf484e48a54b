"""However a write fails, the old file stays whole and nothing else is left."""

import errno
import io
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorpack
from tensorpack._io import local_output
from tests.api.test_write import written
from tests.support import python, refused

OLD = written({"old": np.arange(5)})
NEW = {"a": np.arange(700_000), "b": np.ones(3)}


@pytest.fixture(params=["nameless", "named"])
def path(request, tmp_path, monkeypatch):
    """An old file, to be replaced through each kind of temporary file."""
    if request.param == "named":
        monkeypatch.setattr(local_output, "_DESCRIPTORS", str(tmp_path / "absent"))
    (tmp_path / "x.tpk").write_bytes(OLD)
    return tmp_path / "x.tpk"


def contents(path):
    return [file.read_bytes() for file in path.parent.iterdir()]


def by_writer(path, tensors):
    with tensorpack.Writer(path) as writer:
        for name, array in tensors.items():
            writer.add(name, array)


@pytest.mark.parametrize("save", [tensorpack.write, by_writer])
@pytest.mark.parametrize("fault", [OSError(errno.EIO, "Input/output error"), KeyboardInterrupt()])
def test_each_system_call_can_fail(path, monkeypatch, save, fault):
    calls, failing, new = [], None, written(NEW)

    def watched(name, real):
        def call(*arguments, **options):
            calls.append(name)
            if len(calls) == failing:
                raise fault
            return real(*arguments, **options)

        return call

    class File(io.FileIO):
        write = watched("write", io.FileIO.write)
        readinto = watched("read", io.FileIO.readinto)

    def attempt():
        calls.clear()
        with monkeypatch.context() as patch:
            patch.setattr(io, "FileIO", File)
            for name in "open", "stat", "posix_fallocate", "chown", "fsync", "link", "replace":
                if hasattr(os, name):
                    patch.setattr(os, name, watched(name, getattr(os, name)))
            save(path, NEW)

    attempt()
    every = list(calls)
    assert every.index("fsync") < every.index("replace")
    outcomes = []
    for failing in range(1, len(every) + 1):
        path.write_bytes(OLD)
        try:
            attempt()
            outcomes.append(new)  # there was another way, as there is without O_TMPFILE
        except (tensorpack.TensorPackError, KeyboardInterrupt) as error:
            assert error is fault or (error.code, error.errno) == ("io", errno.EIO)
            outcomes.append(OLD)
        assert contents(path) == outcomes[-1:], every[failing - 1]
    vital = [o for call, o in zip(every, outcomes, strict=True) if call in ("fsync", "replace")]
    assert vital == [OLD, OLD]


def test_short_writes_and_reads_are_continued(path, monkeypatch):
    class File(io.FileIO):
        def write(self, data):
            return super().write(data[:4099])

        def readinto(self, buffer):
            return super().readinto(buffer[:4099])

    expected = written(NEW)
    monkeypatch.setattr(io, "FileIO", File)
    if real := getattr(os, "preadv", None):
        monkeypatch.setattr(os, "preadv", lambda fd, buffers, at: real(fd, [buffers[0][:4099]], at))
    tensorpack.write(path, NEW)
    assert contents(path) == [expected]
    assert np.array_equal(tensorpack.load(path)["a"], NEW["a"])


def test_an_error_from_a_tensors_source_leaves_the_old_file(path):
    source = io.BytesIO(written(NEW)[:-1] + b"!")
    with refused("damaged_tensor", "'b'"):
        tensorpack.pack(source, path)
    assert contents(path) == [OLD]


@pytest.mark.linux
@pytest.mark.parametrize("signal", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_writer_killed_halfway_leaves_only_the_old_file(tmp_path, signal):
    (path := tmp_path / "x.tpk").write_bytes(OLD)
    code = f"""if True:
        import io, os, signal, sys, numpy, tensorpack
        signal.signal(signal.SIGINT, signal.default_int_handler)
        tensorpack.write(source := io.BytesIO(), dict(x=numpy.ones(2_000_000)))
        def progress(done, total):
            if done > total / 2:
                os.kill(os.getpid(), signal.{signal})
        tensorpack.pack(source, sys.argv[1], progress=progress)"""
    assert python(code, path).returncode < 0
    assert contents(path) == [OLD]


@pytest.mark.linux
@pytest.mark.parametrize("setup", ["pass", "import tempfile; del os.O_TMPFILE, os.posix_fallocate"])
def test_a_full_disk_is_one_line_and_leaves_only_the_old_file(tmp_path, setup):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/x.tpk").write_bytes(OLD)
    tensorpack.write(tmp_path / "new.tpk", NEW)
    code = f"""if True:
        import os, resource; from tensorpack._cli import main; {setup}
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000)); main()"""
    done = python(code, "pack", tmp_path / "new.tpk", path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "x.tpk: cannot write" in done.stderr
    assert contents(path) == [OLD]


def test_two_writers_to_one_path_leave_one_whole_file(path):
    first, second = tensorpack.Writer(path), tensorpack.Writer(path)
    first.add("a", NEW["a"])
    second.add("b", NEW["b"])
    first.close()
    second.close()
    assert contents(path) == [written({"b": NEW["b"]})]


@pytest.mark.linux
def test_racing_writers_leave_one_whole_file(path):
    path.unlink()
    models = [{"x": np.full(300_000, i)} for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda model: tensorpack.write(path, model), models))
    assert contents(path) in [[written(model)] for model in models]


def test_the_file_that_is_being_read_can_be_written_over(path):
    with tensorpack.read(path) as file:
        tensorpack.write(path, {"new": file["old"] + 1})
    tensorpack.pack(path, path, rename={"new": "newer"}, force=True)
    assert contents(path) == [written({"newer": np.arange(1, 6)})]


@pytest.mark.linux
def test_a_link_and_its_targets_permissions_survive(path):
    (link := path.with_name("link.tpk")).symlink_to(path.name)
    for mode in 0o640, 0o777, 0o400:
        path.chmod(mode)
        tensorpack.write(link, NEW)
        assert link.is_symlink()
        assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (mode, written(NEW))


@pytest.mark.linux
def test_a_new_file_respects_the_umask(path):
    path.unlink()
    before = os.umask(0o027)
    try:
        tensorpack.write(path, NEW)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.linux
def test_a_pipe_is_neither_replaced_nor_waited_on(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for attempt in lambda: tensorpack.write(pipe, NEW), lambda: tensorpack.read(pipe):
        with refused("io", "pipe"):
            attempt()
    assert pipe.is_fifo()


def test_a_missing_folder_is_named(tmp_path):
    with refused("io", "absent", "Check the path"):
        tensorpack.write(tmp_path / "absent/x.tpk", NEW)


def test_a_source_that_changes_while_it_is_packed_leaves_the_old_file(path, tmp_path_factory):
    np.save(source := tmp_path_factory.mktemp("source") / "x.npy", np.zeros(1_000_000))
    os.utime(source, (0, 0))
    with refused("file_changed", "x.npy"):
        tensorpack.pack(source, path, progress=lambda *_: np.save(source, np.ones(1_000_000)))
    assert contents(path) == [OLD]
