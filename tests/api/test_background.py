"""`save(background=True)`: what is written, in what order, and what becomes of an error."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest

import tensorpack
from tensorpack._api import save as save_module
from tensorpack._io.background import in_turn
from tests.support import python, refused
from tests.values.same import assert_same, saved


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.tpk"


def test_the_values_are_those_at_the_time_of_the_call(path):
    def make():
        weights = np.arange(12.0).reshape(3, 4)
        return {"w": weights, "tied": weights, "t": weights.T, "l": [1], "b": bytearray(2000)}

    state = make()
    metadata = {"steps": [1]}
    with in_turn(path):  # this holds the write back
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
    with in_turn(path):
        for number, spelling in enumerate(spellings):
            tensorpack.save(spelling, {number: np.ones(1)}, background=True)
        monkeypatch.chdir(path.parent.parent)
    tensorpack.save(path, {"last": np.ones(1)})
    assert written == [*map(str, range(len(spellings))), "last"]
    assert not os.path.exists(path.name)


def test_a_save_to_another_path_does_not_wait(path):
    with in_turn(path):
        tensorpack.save(path.with_name("other.tpk"), 1, background=True).result(timeout=60)


def test_a_save_inside_a_save_does_not_wait_for_it(path):
    with in_turn(path):  # as when a signal's handler interrupts a save
        tensorpack.save(path, "from the handler")
    assert tensorpack.restore(path) == "from the handler"


def test_restore_waits_for_an_earlier_save(path):
    tensorpack.save(path, "old")
    got = []
    reader = threading.Thread(target=lambda: got.append(tensorpack.restore(path)))
    with in_turn(path):
        tensorpack.save(path, "new", background=True)
        reader.start()
        reader.join(0.05)
    reader.join()
    assert got == ["new"]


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
from tensorpack._io.background import in_turn

def hold_until_exit():
    with in_turn("late.tpk"), in_turn("absent/kept.tpk"):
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
    lines = python(PROGRAM, cwd=tmp_path).stderr.splitlines()
    assert [line.partition(": cannot write")[0] for line in lines] == [
        "tensorpack: a background save failed: absent/dropped.tpk",
        "training goes on",
        "tensorpack: a background save failed: absent/kept.tpk",
    ]
    assert tensorpack.restore(tmp_path / "late.tpk") == "late"
    assert tensorpack.restore(tmp_path / "at_exit.tpk") == "at exit"


@pytest.mark.linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_saves(path):
    with in_turn(path):
        child = os.fork()
        if child == 0:
            try:
                tensorpack.save(path, "child", background=True).result(timeout=60)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert tensorpack.restore(path) == "child"
