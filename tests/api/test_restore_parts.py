"""`restore` with `only` and `mmap`, and the memory that it holds."""

import pickle
import tracemalloc
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tensorpack
from tensorpack._tensor import slabs
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.orders import arranged
from tests.support import refused
from tests.values.same import assert_same, round_trip

pytestmark = pytest.mark.filterwarnings("error")
W = np.arange(6, dtype=np.float32).reshape(2, 3)
MODEL = OrderedDict({"fc.weight": W, "fc.bias": W[0] + 1, "fc2.weight": W + 2})
STATE = {"step": 7, "model": MODEL, "history": ({"a": 1, "b": 2}, W + 3), 5: None}


@pytest.fixture(params=["a.tpk", "a.pkl"])
def path(request, tmp_path):
    tensorpack.save(tmp_path / "a.tpk", STATE)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(STATE))
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ("step", {"step": 7}),
        (["5", "model"], {"model": MODEL, 5: None}),
        (["model", "model.fc.bias"], {"model": MODEL}),
        ("model.fc", {"model": OrderedDict(list(MODEL.items())[:2])}),
        ("model.fc2.weight", {"model": OrderedDict({"fc2.weight": W + 2})}),
        ("history.0.b", {"history": ({"b": 2}, None)}),
        ([], {}),
        (5, {5: None}),
    ],
)
def test_only_keeps_the_nesting(path, only, expected):
    assert_same(tensorpack.restore(path, only=only), expected)


@pytest.mark.parametrize("only", ["stepp", "step.0", "model.f", "history.2"])
def test_a_path_that_leads_nowhere_is_refused(path, only):
    with refused("not_found", f"no value has the path {only!r}"):
        tensorpack.restore(path, only=["model", only])


def test_only_reads_and_builds_nothing_else(tmp_path):
    @dataclass
    class Config:  # Building this would warn.
        lr: float

    path = tmp_path / "a.tpk"
    tensorpack.save(path, {"step": 7, "config": Config(0.5), "w": W})
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    assert tensorpack.restore(path, only=["step", "config.lr"]) == {
        "step": 7,
        "config": {"lr": 0.5},
    }
    with refused("damaged_tensor"):
        tensorpack.restore(path, only="w", mmap=True)


def test_only_chooses_among_the_names_of_a_flat_file(tmp_path):
    tensorpack.write(tmp_path / "a.tpk", MODEL)
    assert list(tensorpack.restore(tmp_path / "a.tpk", only="fc")) == ["fc.weight", "fc.bias"]


def test_a_mapped_value_is_the_same_and_no_write_reaches_the_file(path):
    before = path.read_bytes()
    got = tensorpack.restore(path, mmap=True)
    assert_same(got, STATE)
    got["model"]["fc.weight"][:] = 0
    assert path.read_bytes() == before


@pytest.mark.parametrize(("count", "rows"), [(30, 250), (1, 7500)])
def test_transposed_arrays_are_held_once(tmp_path, monkeypatch, count, rows):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 20)
    state = [np.arange(rows * 1000, dtype="f4").reshape(1000, rows).T + n for n in range(count)]
    tensorpack.save(tmp_path / "a.tpk", state)
    round_trip(W.T)  # This does the imports.
    tracemalloc.start()
    try:
        got = tensorpack.restore(tmp_path / "a.tpk")
        assert tracemalloc.get_traced_memory()[1] < 40e6  # for 30 MB of values
    finally:
        tracemalloc.stop()
    assert all(map(np.array_equal, got, state))
    assert got[0].strides == state[0].strides


@given(npst.array_shapes(min_dims=0, max_dims=4), st.sampled_from("CF"), st.integers(2, 40))
def test_slabs_cover_a_tensor_once(shape, order, slab_bytes):
    array = np.arange(np.prod(shape), dtype="i2").reshape(shape)
    total = np.zeros_like(array)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slabs, "SLAB_BYTES", slab_bytes)
        for index, slab in slabs.slabs(arranged(from_array(array), order, "big")):
            assert slab.nbytes <= slab_bytes
            total[index] += slab
    assert np.array_equal(total, array)
