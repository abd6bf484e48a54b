"""Writes that meet another thread, another process, a signal's handler or Ctrl-C."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import tensorpack
from tensorpack._io.output import Output
from tests.support import ROOT, python, refused

PACKAGE = str(ROOT / "tensorpack")


@pytest.mark.parametrize("size", [70_000, 100_000, 600_000])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.filterwarnings("ignore:.*overlaps another")
def test_an_array_that_changes_during_a_save_gives_a_sound_file(tmp_path, size, compress):
    weights = np.zeros(size, np.float32)
    stop = threading.Event()

    def train():
        while not stop.is_set():
            np.add(weights, 1, out=weights)

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        for _ in range(5):
            tensorpack.save(tmp_path / "run.tpk", [weights, weights.view("u1")], compress=compress)
            tensorpack.verify(tmp_path / "run.tpk")
    finally:
        stop.set()
        trainer.join()


def interrupted(call, step, interruption):
    """Make a call, and `interruption` as it enters or leaves its `step`th function in `_io`.

    Python handles signals at such points. The result is whether the call got that far.
    """
    steps = itertools.count()
    has_happened = []

    def watch(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(os.path.join(PACKAGE, "_io"))
        is_a_point = event in ("call", "c_return") and frame.f_code.co_name != "__del__"
        if is_ours and is_a_point and next(steps) == step:
            has_happened.append(True)
            interruption()

    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
    return bool(has_happened)


@pytest.fixture
def with_a_handler():
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.mark.usefixtures("with_a_handler")
@pytest.mark.parametrize("background", [False, True])
def test_a_handlers_save_is_never_undone_by_the_save_that_it_interrupts(tmp_path, background):
    path = tmp_path / "run.tpk"

    def handler():
        future = tensorpack.save(path, "handler", background=background)
        if background:
            future.result(timeout=60)

    outcomes = []
    while interrupted(lambda: tensorpack.save(path, "main"), len(outcomes), handler):
        outcomes.append(tensorpack.restore(path))
    # Until the interrupted call has taken its number, it is the later of the two.
    first = outcomes.index("handler")
    assert set(outcomes[first:]) == {"handler"}
    assert first < len(outcomes) / 4


def test_a_handler_may_save_during_an_update_but_not_update_during_a_save(tmp_path, monkeypatch):
    path = tmp_path / "run.tpk"
    tensorpack.save(path, "old")
    prepare = Output.prepare

    def interrupt_with(handler):
        def prepare_once(output):
            monkeypatch.setattr(Output, "prepare", prepare)
            handler()
            prepare(output)

        monkeypatch.setattr(Output, "prepare", prepare_once)

    interrupt_with(lambda: tensorpack.save(path, "handler"))
    with refused("file_changed"):
        tensorpack.update(path, metadata={"a": 1})
    interrupt_with(lambda: tensorpack.update(path, metadata={"a": 1}))
    with refused("bad_argument", "interrupts a write"):
        tensorpack.save(path, "main")
    assert tensorpack.restore(path) == "handler"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("background", [False, True])
def test_ctrl_c_at_any_step_leaves_a_whole_file_and_a_free_line(tmp_path, background):
    kept_tracebacks = []  # as an interactive session keeps them

    def press():
        raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as other_thread:
        for step in itertools.count():
            # A temporary that a traceback still holds would add steps to the next write.
            path = tmp_path / str(step) / "run.tpk"
            path.parent.mkdir()
            tensorpack.save(path, "old")
            try:
                save = partial(tensorpack.save, path, "new", background=background)
                if not interrupted(save, step, press):
                    break
            except KeyboardInterrupt as error:
                kept_tracebacks.append(error)
            assert tensorpack.restore(path) in ("old", "new")
            other_thread.submit(tensorpack.save, path, "next").result(timeout=60)
    assert tensorpack.restore(path) == "new"
    assert len(kept_tracebacks) > 20


@pytest.mark.linux
def test_another_processs_save_waits_for_an_update(tmp_path, monkeypatch):
    path = tmp_path / "run.tpk"
    tensorpack.save(path, "old")
    code = """if True:
        import fcntl, sys, tensorpack
        flock = fcntl.flock
        def announcing(descriptor, kind):
            open(sys.argv[1] + ".waiting", "w").close()
            flock(descriptor, kind)
        fcntl.flock = announcing
        tensorpack.save(sys.argv[1], "saved")"""
    switch = Output.switch
    with ThreadPoolExecutor(1) as pool:

        def switch_late(output):
            saver = pool.submit(python, code, path)
            while not (tmp_path / "run.tpk.waiting").exists() and not saver.done():
                with suppress(TimeoutError):
                    saver.result(timeout=0.1)
            switch(output)

        monkeypatch.setattr(Output, "switch", switch_late)
        tensorpack.update(path, metadata={"accuracy": 0.9})
    assert tensorpack.restore(path) == "saved"
