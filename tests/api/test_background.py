"""`save(background=True)`: what is written, in what order, and what becomes of an error."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import tensorpack
from tensorpack._api import save as save_module
from tensorpack._io.target import Target
from tests.support import python, refused
from tests.values.same import assert_same, saved


@contextmanager
def held_back(path):
    """Another thread has the path's turn for the length of the body."""
    is_held, may_end = threading.Event(), threading.Event()
    target = Target(path)

    def hold():
        with target.turn():
            is_held.set()
            may_end.wait()

    threading.Thread(target=hold).start()
    is_held.wait()
    try:
        yield
    finally:
        may_end.set()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.tpk"


@pytest.mark.filterwarnings("ignore:.*overlaps another")
def test_the_values_are_those_at_the_time_of_the_call(path):
    def make():
        weights = np.arange(12.0).reshape(3, 4)
        return {"w": weights, "tied": weights, "t": weights.T, "l": [1], "b": bytearray(2000)}

    state = make()
    metadata = {"steps": [1]}
    with held_back(path):  # this holds the write back
        future = tensorpack.save(path, state, metadata=metadata, background=True)
        state["w"] += 1
        state["l"].append(2)
        state["b"][0] = 1
        metadata["steps"].append(2)
        assert not future.done()
        assert not future.cancel()
    assert future.result() is None
    assert path.read_bytes() == saved(make(), metadata={"steps": [1]}).getvalue()


def test_a_large_array_is_copied_whole_and_can_be_compressed(path):
    array = np.arange(5_000_000, dtype=np.int32)
    tensorpack.save(path, array, compress=True, background=True).result()
    assert path.stat().st_size < array.nbytes / 2
    assert_same(tensorpack.restore(path), array)


def test_saves_to_one_path_land_in_the_order_of_the_calls(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    written = []
    write_tensors = save_module.write_tensors

    def recording(output, tensors, *arguments, **options):
        written.extend(tensors)
        return write_tensors(output, tensors, *arguments, **options)

    monkeypatch.setattr(save_module, "write_tensors", recording)
    spellings = [path, path.name, f"./{path.name}"] * 4
    with held_back(path):
        for number, spelling in enumerate(spellings):
            tensorpack.save(spelling, {number: np.ones(1)}, background=True)
        monkeypatch.chdir(path.parent.parent)
    tensorpack.save(path, {"last": np.ones(1)})
    assert written == [*map(str, range(len(spellings))), "last"]
    assert not os.path.exists(path.name)


def test_a_save_to_another_path_does_not_wait(path):
    with held_back(path):
        tensorpack.save(path.with_name("other.tpk"), 1, background=True).result(timeout=60)


def by_writer(path):
    with tensorpack.Writer(path) as writer:
        writer.add("later", np.ones(1))


def by_pack(path):
    tensorpack.pack(saved({"later": np.ones(1)}), path)


def call_while_a_save_is_pending(path, call):
    tensorpack.save(path, {"old": np.ones(1)})
    with ThreadPoolExecutor(1) as pool:
        with held_back(path):
            earlier = tensorpack.save(path, {"earlier": np.ones(1)}, background=True)
            later = pool.submit(call, path)
            assert not wait([later], timeout=0.02).done
        earlier.result()
        return later.result()


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda path: tensorpack.write(path, {"later": 1}), ["later"]),
        (lambda path: tensorpack.write(path.as_uri(), {"later": 1}), ["later"]),
        (lambda path: tensorpack.update(path, {"later": np.ones(1)}), ["earlier", "later"]),
        (by_writer, ["later"]),
        (by_pack, ["later"]),
    ],
)
def test_every_writer_lands_after_an_earlier_save(path, call, names):
    call_while_a_save_is_pending(path, call)
    assert list(tensorpack.load(path)) == names


@pytest.mark.parametrize(
    "names_in",
    [
        tensorpack.restore,
        tensorpack.load,
        lambda path: dict(tensorpack.read(path)),
        lambda path: [tensor.name for tensor in tensorpack.info(path).tensors],
    ],
)
def test_every_reader_waits_for_an_earlier_save(path, names_in):
    assert list(call_while_a_save_is_pending(path, names_in)) == ["earlier"]


def test_pending_saves_share_a_thread(path):
    before = threading.active_count()
    with held_back(path):
        futures = [tensorpack.save(path, step, background=True) for step in range(50)]
        assert threading.active_count() < before + 10
    futures[-1].result()
    assert tensorpack.restore(path) == 49


def test_a_callback_may_read_and_wait_for_later_saves(path):
    got = Future()
    with held_back(path):
        first = tensorpack.save(path, 1, background=True)
        second = tensorpack.save(path, 2, background=True)
        first.add_done_callback(
            lambda _: got.set_result((second.result(), tensorpack.restore(path)))
        )
    assert got.result(timeout=60) == (None, 2)


def test_a_file_object_is_written_before_it_can_be_closed(path):
    with path.open("wb") as file:
        assert tensorpack.save(file, {"step": 1}, background=True).done()
    assert tensorpack.restore(path) == {"step": 1}


@pytest.mark.torch
def test_a_device_is_read_on_the_callers_thread(path, monkeypatch):
    import torch

    threads = set()
    to_host = torch.Tensor.cpu

    def recording(tensor):
        threads.add(threading.current_thread())
        time.sleep(0.002)
        return to_host(tensor)

    monkeypatch.setattr(torch.Tensor, "cpu", recording)
    # A lazily conjugated tensor is fetched just as one on a GPU is.
    state = [torch.full((2,), 1j).conj() for _ in range(16)]
    tensorpack.save(path, state, background=True).result()
    assert threads == {threading.current_thread()}
    assert tensorpack.load(path)["15"].tolist() == [-1j, -1j]


def test_a_value_that_cannot_be_saved_is_refused_at_once(path):
    with refused("cannot_represent", 'state["fn"]'):
        tensorpack.save(path, {"fn": len}, background=True)


def test_an_error_is_raised_from_the_future_and_frees_the_copy(path, capsys, monkeypatch):
    copies = []
    snapshot = save_module.snapshot

    def recording(tensors):
        copied = snapshot(tensors)
        copies.append(weakref.ref(copied["value"].read_into.array))
        return copied

    monkeypatch.setattr(save_module, "snapshot", recording)
    future = tensorpack.save(path / "absent.tpk", np.ones(3), background=True)
    with refused("io", "absent.tpk"):
        future.result()
    assert copies[0]() is None
    del future
    gc.collect()
    assert capsys.readouterr().err == ""


PROGRAM = """
import atexit, os, sys, threading, time, tensorpack
from tensorpack._io.target import Target

def hold_until_exit():
    with Target("late.tpk").turn(), Target("absent/kept.tpk").turn():
        holding.set()
        threading.main_thread().join()

tensorpack.save("absent/dropped.tpk", 1, background=True)
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join()
print("training goes on", file=sys.stderr)

holding = threading.Event()
threading.Thread(target=hold_until_exit).start()
holding.wait()
kept = tensorpack.save("absent/kept.tpk", 1, background=True)
tensorpack.save("late.tpk", "late", background=True)
atexit.register(tensorpack.save, "at_exit.tpk", "at exit", background=True)
"""


def test_neither_a_save_nor_an_error_is_lost_at_exit(tmp_path):
    done = python(PROGRAM, cwd=tmp_path)
    lines = done.stderr.splitlines()
    assert done.returncode == 120
    assert [line.partition(": cannot write")[0] for line in lines] == [
        "tensorpack: a background save failed: absent/dropped.tpk",
        "training goes on",
        "tensorpack: a background save failed: absent/kept.tpk",
    ]
    assert tensorpack.restore(tmp_path / "late.tpk") == "late"
    assert tensorpack.restore(tmp_path / "at_exit.tpk") == "at exit"


@pytest.mark.parametrize(("ask", "status"), [("future.exception()", 0), ("sys.exit(0)", 120)])
def test_only_an_unseen_failure_changes_the_status_and_cleaning_up_goes_on(tmp_path, ask, status):
    code = f"""if True:
        import atexit, sys, tensorpack
        atexit.register(print, "cleaned up")
        future = tensorpack.save("absent/run.tpk", 1, background=True)
        {ask}"""
    done = python(code, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "cleaned up\n")


@pytest.mark.linux
def test_a_forked_worker_fails_with_its_save(tmp_path):
    code = """if True:
        import multiprocessing, tensorpack
        save = lambda: tensorpack.save("absent/run.tpk", 1, background=True)
        worker = multiprocessing.get_context("fork").Process(target=save)
        worker.start()
        worker.join()
        print(worker.exitcode)"""
    done = python(code, cwd=tmp_path)
    assert (done.stdout, done.stderr.count("save failed")) == ("120\n", 1)


@pytest.mark.linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_saves(path):
    with held_back(path):
        child = os.fork()
        if child == 0:
            try:
                tensorpack.save(path, "child", background=True).result(timeout=60)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert tensorpack.restore(path) == "child"
