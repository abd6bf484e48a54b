"""What the calls that know only tensors do with a file that has a tree. None leaves it stale."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import tensorpack
from fixtures.tree_cases import TENSOR, Table
from tests.support import run
from tests.values.same import assert_same

STATE = {"model": {"w": np.ones((2, 3)), "b": np.arange(3.0)}, "betas": (0.1, 0.2), "n": [0.1] * 64}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensorpack.save("state.tpk", STATE, metadata={"epoch": 7})
    return tmp_path / "state.tpk"


@pytest.mark.filterwarnings("error")
def test_reading_and_listing_show_only_the_tensors_and_the_metadata(path):
    listing = tensorpack.info(path)
    assert [tensor.name for tensor in listing.tensors] == ["model.w", "model.b", "n"]
    assert (listing.metadata, listing.parameters) == ({"epoch": 7}, 9)
    assert tensorpack.load(path, dtype="float32")["model.b"].tolist() == [0, 1, 2]
    with tensorpack.read(path) as reader:
        assert reader.metadata == {"epoch": 7}


@pytest.mark.filterwarnings("error")
def test_writing_a_reader_keeps_its_tree(path):
    with tensorpack.read(path, dtype="float16") as reader:
        tensorpack.write("half.tpk", reader, metadata={"half": True}, order="F")
    model = {name: array.astype(np.float16) for name, array in STATE["model"].items()}
    assert_same(tensorpack.restore("half.tpk"), STATE | {"model": model})


def test_writing_a_reader_leaves_an_invalid_tree_out_and_says_so(path):
    table = Table()
    table.node(TENSOR, b"absent")
    path.write_bytes(table.file())
    warns = pytest.warns(tensorpack.TensorPackWarning, match="Left out the nested structure")
    with tensorpack.read(path) as reader, warns:
        tensorpack.write("copy.tpk", reader)
    assert tensorpack.restore("copy.tpk") == {}


def test_packing_some_tensors_keeps_the_plain_values(path):
    tensorpack.pack(path, "part.tpk", include=["model.w"])
    assert_same(tensorpack.restore("part.tpk"), STATE | {"model": {"w": STATE["model"]["w"]}})


def test_a_salvage_keeps_all_that_is_not_damaged(path):
    sound = path.read_bytes()
    path.write_bytes(sound + b"junk")
    tensorpack.doctor(path, salvage="all.tpk")
    assert_same(tensorpack.restore("all.tpk"), STATE)

    path.write_bytes(sound[:-1])
    tensorpack.doctor(path, salvage="some.tpk")
    assert_same(tensorpack.restore("some.tpk"), {"model": STATE["model"], "betas": (0.1, 0.2)})


def test_a_salvage_keeps_the_other_parts_of_a_damaged_array(path):
    tensorpack.save(path, {"epoch": 3, "m": np.ma.array([1.0, 2.0], mask=[True, False])})
    data = bytearray(path.read_bytes())
    data[tensorpack.read(path).info("m.mask").offset] ^= 1
    path.write_bytes(data)
    tensorpack.doctor(path, salvage="some.tpk")
    got = tensorpack.restore("some.tpk")
    assert (got["epoch"], got["m"]["data"].tolist(), "mask" in got["m"]) == (3, [1, 2], False)


def test_diff_compares_plain_values(path):
    tensorpack.save("other.tpk", STATE | {"betas": (0.1, 0.3), "rate": 16000})
    report = tensorpack.diff(path, "other.tpk")
    found = [(value.path, value.a, value.b) for value in report.plain_differences]
    assert (report.equal, found) == (False, [("betas.1", "0.2", "0.3"), ("rate", None, "16000")])
    done = run("diff", path, "other.tpk")
    assert (done.exit_code, "betas.1: 0.2 vs 0.3" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("a", "b", "options", "is_equal"),
    [
        (math.nan, math.nan, {}, True),
        (1, 1.0, {}, False),
        (1, True, {}, False),
        ("1", 1, {"atol": 1}, False),
        (1.0, 1.05, {"rtol": 0.1}, True),
        (10**400, 10**400 + 1, {}, False),
        (np.timedelta64(1, "s"), np.timedelta64(1, "ms"), {}, False),
    ],
    ids=range(7),
)
def test_which_plain_values_agree(path, a, b, options, is_equal):
    tensorpack.save("a.tpk", {"value": a})
    tensorpack.save("b.tpk", {"value": b})
    assert tensorpack.diff("a.tpk", "b.tpk", **options).equal == is_equal


def test_diff_sees_the_plain_values_of_other_formats(path):
    for name, state in (("same.pkl", STATE), ("other.pkl", STATE | {"betas": (0.1, 0.3)})):
        Path(name).write_bytes(pickle.dumps(state))
    assert tensorpack.diff(path, "same.pkl").equal
    assert not tensorpack.diff("other.pkl", path).equal
    assert not tensorpack.diff("same.pkl", "other.pkl").equal


def test_diff_names_the_values_that_a_flat_file_has_no_place_for(path):
    tensorpack.update(path, {"step": 3})
    tensorpack.unpack(path, "flat.safetensors")
    report = tensorpack.diff(path, "flat.safetensors")
    assert (report.equal, report.not_compared) == (True, ("betas.0", "betas.1"))


def test_stats_finds_a_nan_among_plain_values(path):
    tensorpack.save(path, STATE | {"best": math.inf})
    assert run("stats", path, "--check").exit_code == 0
    tensorpack.update(path, {"losses": [0.5, math.nan]})
    report = tensorpack.stats(path)
    assert (report.finite, report.plain_nan, report.plain_inf) == (False, ("losses.1",), ("best",))
    assert run("stats", path, "--check").exit_code == 1
    assert tensorpack.stats(path, "model.*").finite


def test_update_puts_a_new_tensor_at_the_end_of_the_keys_that_it_was_given(tmp_path):
    path = tmp_path / "run.tpk"
    w = np.ones(2)
    tensorpack.save(path, {"old": {(1, 2): {}}})
    tensorpack.update(path, {"a.b": {3: w, "4": w}, "list": [{"c": w}], "old.1.2.d": w})
    expected = {"old": {(1, 2): {"d": w}}, "a.b": {3: w, "4": w}, "list": [{"c": w}]}
    assert_same(tensorpack.restore(path), expected)
