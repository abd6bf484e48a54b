"""`Checkpoints`: what is kept, what is resumed, and what a failure or a kill leaves."""

import os
import random
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

import tensorpack
from tensorpack import Checkpoints, TensorPackWarning
from tensorpack._tensor import snapshot
from tests.support import ROOT, refused

pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")


def state(step):
    return {"step": step, "w": np.full(1000, step)}


def name(step):
    return f"step-{step:08}.tpk"


def run_of(folder, scores, **options):
    """Save a step for each key, and give the steps that are left."""
    with Checkpoints(folder, **options) as run:
        for step, score in scores.items():
            run.save(step, state(step), score)
        return run.steps()


def flip_last_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def test_the_newest_are_kept_as_ordinary_files_and_nothing_else(tmp_path):
    folder = tmp_path / "new" / "run"
    assert run_of(folder, dict.fromkeys([8, 9, 10, 10**8])) == [9, 10, 10**8]
    assert sorted(os.listdir(folder)) == [name(9), name(10), name(10**8)]
    assert tensorpack.restore(folder / name(10))["step"] == 10
    assert Checkpoints(folder).restore()["step"] == 10**8
    assert Checkpoints(folder).restore(9, only="step") == {"step": 9}


def test_the_best_are_kept_across_restarts(tmp_path):
    first = {1: 0.5, 2: np.float32(0.25), 3: float("nan"), 4: None, 5: 0.25, 6: 0.9}
    assert run_of(tmp_path, first, keep=1, keep_best=2) == [2, 5, 6]
    assert run_of(tmp_path, {7: 0.1, 8: 0.8}, keep=1, keep_best=2) == [2, 7, 8]
    assert Checkpoints(tmp_path).restore("best")["step"] == 7


def test_other_files_stay_even_under_a_name_like_ours(tmp_path):
    tensorpack.save(tmp_path / name(1), "a user's own")
    for other in (name(2), "step-3.tpk", "notes.txt"):
        (tmp_path / other).write_text("These are notes, and no checkpoint.")
    before = set(os.listdir(tmp_path))
    run_of(tmp_path, dict.fromkeys([5, 6]), keep=1)
    assert set(os.listdir(tmp_path)) == {*before, name(6)}


def test_the_file_has_the_values_of_the_call_and_later_saves_take_no_new_memory(tmp_path):
    weights = {"a": np.zeros(9), "b": np.zeros(9)}
    with (
        mock.patch.object(snapshot, "allocate_bytes", wraps=snapshot.allocate_bytes) as allocate,
        Checkpoints(tmp_path, keep=9) as run,
    ):
        for step in range(5):
            run.save(step, weights)
            weights["a"] += 1
            weights["b"] -= 1
        assert allocate.call_count == 2
        for step in range(5):
            assert [w[0] for w in run.restore(step).values()] == [step, -step]


@pytest.mark.parametrize("only", [None, "step"])
def test_damaged_files_are_passed_over_with_a_warning_each(tmp_path, only):
    run_of(tmp_path, dict.fromkeys([1, 2, 3, 4]), keep=4)
    flip_last_bit(tmp_path / name(4))
    (tmp_path / name(3)).write_bytes(b"")
    np.save(tmp_path / "other.npy", 1)
    os.replace(tmp_path / "other.npy", tmp_path / name(2))
    with pytest.warns(TensorPackWarning, match="Passed over") as caught:
        assert Checkpoints(tmp_path).restore(only=only)["step"] == 1
    assert len(caught) == 3
    with refused("damaged_tensor", name(4)):
        Checkpoints(tmp_path).restore(4)


def test_damaged_files_never_push_out_sound_ones_and_go_in_their_turn(tmp_path):
    run_of(tmp_path, dict.fromkeys([10, 20, 30]))
    flip_last_bit(tmp_path / name(20))
    (tmp_path / name(30)).write_bytes(b"")
    with Checkpoints(tmp_path, keep=2) as run:
        with pytest.warns(TensorPackWarning):
            run.restore()
        run.save(15, state(15))
        assert run.steps() == [10, 15, 20, 30]
        run.save(35, state(35))
        assert run.steps() == [15, 35]


def test_a_run_that_goes_back_is_told_once_of_the_later_steps(tmp_path):
    run_of(tmp_path, {50: None})
    with pytest.warns(TensorPackWarning, match=f"later step.*{name(50)}") as caught:
        assert run_of(tmp_path, dict.fromkeys([1, 2]), keep=1) == [2, 50]
    assert len(caught) == 1


def test_with_nothing_sound_or_a_wrong_option_it_does_not_start_afresh(tmp_path):
    run = Checkpoints(tmp_path / "run")
    assert run.steps() == []
    with refused("not_found", "no checkpoint"):
        run.restore()
    run_of(tmp_path / "run", dict.fromkeys([1, 2]))
    with refused("bad_argument", name(2), "does not fit like"):
        run.restore(like={"step": 0})
    with refused("not_found", "step 3", "2, 1"):
        run.restore(3)
    for step in (1, 2):
        flip_last_bit(tmp_path / "run" / name(step))
    with pytest.warns(TensorPackWarning), refused("damaged_tensor", "no checkpoint in the folder"):
        run.restore()


@pytest.mark.parametrize("next_call", ["save", "steps", "restore", "leave"])
def test_a_failure_is_raised_once_by_the_next_call_and_removes_nothing(tmp_path, next_call):
    run_of(tmp_path, {1: None})
    (tmp_path / name(2)).mkdir()
    run = Checkpoints(tmp_path, keep=1)
    run.save(2, state(2))
    calls = {"save": lambda: run.save(3, {}), "leave": lambda: run.__exit__(None, None, None)}
    with refused("io", name(2)):
        (calls.get(next_call) or getattr(run, next_call))()
    assert run.restore(1)["step"] == 1


def test_a_failure_that_the_future_has_raised_costs_no_later_save(tmp_path):
    (tmp_path / name(1)).mkdir()
    with Checkpoints(tmp_path) as run:
        with refused("io"):
            run.save(1, {}).result()
        run.save(2, state(2))
        assert run.restore()["step"] == 2


@pytest.mark.linux
def test_an_old_file_goes_only_after_the_new_one_and_its_name_are_synced(tmp_path):
    run_of(tmp_path, {1: None})
    events = []

    def fsync(descriptor):
        events.append("folder" if os.path.isdir(descriptor) else "file")

    with mock.patch("os.fsync", fsync), mock.patch("os.unlink", events.append):
        run_of(tmp_path, {2: None}, keep=1)
    assert events == ["file", "folder", str(tmp_path / name(1))]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda folder: Checkpoints(folder, keep=0), "keep is 0"),
        (lambda folder: Checkpoints(folder).save(-1, {}), "the step is -1"),
        (lambda folder: Checkpoints(folder).save({}, 1), "the step is {}"),
        (lambda folder: Checkpoints(folder).save(1, {}, np.ones(2)), "the score is array"),
    ],
)
def test_a_wrong_argument_is_refused(tmp_path, call, words):
    with refused("bad_argument", words):
        call(tmp_path)


def test_a_relative_folder_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Checkpoints("run") as run:
        monkeypatch.chdir(ROOT)
        run.save(1, {})
    assert os.listdir(tmp_path / "run") == [name(1)]


def test_the_folder_may_be_a_url(s3):
    url = "s3://models/checkpoints-of-a-run"
    options = {"keep": 1, "keep_best": 1, "compress": True, "storage_options": s3}
    assert Checkpoints(url, **options).steps() == []
    assert run_of(url, {1: 0.5, 2: 0.1}, **options) == [2]
    assert run_of(url, {3: 0.5, 4: 0.5}, **options) == [2, 4]
    assert Checkpoints(url, **options).restore()["w"].tolist() == [4] * 1000


TRAIN = """
import sys, warnings, numpy as np, tensorpack
warnings.simplefilter("error")
with tensorpack.Checkpoints(sys.argv[1], keep=1) as run:
    state = run.restore() if run.steps() else {"step": 0, "w": np.zeros(200_000)}
    while True:
        state["step"] += 1
        state["w"] += 1
        run.save(state["step"], state).result()
        print(state["step"], flush=True)
"""


@pytest.mark.linux
def test_a_run_that_is_killed_at_random_moments_always_resumes(tmp_path):
    moments = random.Random(0)
    for _ in range(8):
        command = [sys.executable, "-c", TRAIN, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            first = process.stdout.readline()
            time.sleep(moments.uniform(0, 0.03))
            process.send_signal(signal.SIGKILL)
            confirmed = int([first, *process.stdout][-1])
        resumed = Checkpoints(tmp_path).restore()
        assert resumed["step"] >= confirmed
        assert (resumed["w"] == resumed["step"]).all()
        assert len(os.listdir(tmp_path)) <= 2
