"""`restore(like=)` with NumPy's arrays and Python's containers. tests/training has JAX's."""

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import tensorpack
from tests.support import refused
from tests.values.same import assert_same, round_trip, saved
from tests.values.test_sources import unpickled
from tests.values.test_training_values import Task

pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")


class Moments(NamedTuple):
    count: int
    mean: np.ndarray


@dataclass(frozen=True)
class State:
    weights: dict
    moments: tuple
    task: Task


def state(seed, task):
    draw = np.random.default_rng(seed).random
    return State({"w": draw((2, 3)), 1: draw(2, "f4")}, (Moments(seed, draw(2)), None), task)


@pytest.mark.parametrize("read", [round_trip, unpickled])
def test_the_values_are_the_files_and_the_classes_are_those_of_like(read):
    like = state(0, Task.CAUSAL)
    assert_same(read(state(1, Task.MASKED), like=like), state(1, Task.MASKED))
    assert_same(like, state(0, Task.CAUSAL))


def test_what_a_run_fills_as_it_goes_may_be_empty_in_like():
    later = {"losses": [0.5] * 99, "moments": {0: np.ones(2)}, "best": 0.25, "step": np.array(7)}
    assert_same(
        round_trip(later, like={"losses": [], "moments": {}, "best": None, "step": 0}), later
    )


def test_a_number_fills_an_array_of_no_axes_only_if_it_stays_exact():
    assert_same(round_trip([7], like=[np.array(0, "i4")]), [np.array(7, "i4")])
    with refused("bad_argument", "'0' is 0.1, which like's float32 cannot hold"):
        round_trip([0.1], like=[np.array(0, "f4")])


@pytest.mark.parametrize(
    ("like", "words"),
    [
        ({"a": {"w": np.ones(3)}, "n": 0}, "'a.w' is float64 2, and like has float64 3"),
        ({"a": {"w": np.ones(2, "f4")}, "n": 0}, "'a.w' is float64 2, and like has float32 2"),
        ({"a": {"v": np.ones(2)}, "n": 0}, "'a.v' is not in the file, 'a.w' is not in like"),
        ({"a": np.ones(2), "n": 0}, "'a' is no array"),
        ({"a": {"w": {"x": 1}}, "n": 0}, "'a.w' is no container"),
        ({"a": {"w": 0.0}, "n": 0}, "'a.w' is of type ndarray, and not float"),
        ({"a": {"w": np.ones(2)}, "n": "none"}, "'n' is of type int, and not str"),
    ],
)
def test_what_does_not_fit_is_named(like, words):
    with refused("bad_argument", words):
        round_trip({"a": {"w": np.ones(2)}, "n": 7}, like=like)


def test_like_describes_the_part_that_only_chooses():
    like = {"moments": (Moments(0, np.zeros(2)), None)}
    got = round_trip(state(1, Task.MASKED), only="moments", like=like)
    assert_same(got, {"moments": state(1, Task.MASKED).moments})


def test_a_file_with_only_names_fits_a_flat_dict():
    tensorpack.write(file := io.BytesIO(), {"w": np.ones(2)})
    assert_same(tensorpack.restore(file, like={"w": np.zeros(2)}), {"w": np.ones(2)})


def test_like_and_numpy_contradict_each_other():
    with refused("bad_argument", "either like or numpy"):
        tensorpack.restore(saved([1]), like=[0], numpy=True)
