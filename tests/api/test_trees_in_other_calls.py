"""What the calls that know only tensors do with a file that has a tree. None leaves it stale."""

import numpy as np
import pytest

import tensorpack
from fixtures.tree_cases import TENSOR, Table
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


def test_packing_some_tensors_leaves_the_tree_out(path):
    tensorpack.pack(path, "part.tpk", include=["model.w"])
    assert_same(tensorpack.restore("part.tpk"), {"model.w": STATE["model"]["w"]})


def test_a_salvage_keeps_the_tree_only_with_all_its_tensors(path):
    sound = path.read_bytes()
    path.write_bytes(sound + b"junk")
    tensorpack.doctor(path, salvage="all.tpk")
    assert_same(tensorpack.restore("all.tpk"), STATE)

    path.write_bytes(sound[:-1])
    diagnosis = tensorpack.doctor(path, salvage="some.tpk")
    assert "1 attribute cannot be kept: tpk.tree of the metadata" in diagnosis.explanation
    assert list(tensorpack.restore("some.tpk")) == ["model.w", "model.b"]


def test_update_puts_a_new_tensor_at_the_end_of_the_keys_that_it_was_given(tmp_path):
    path = tmp_path / "run.tpk"
    w = np.ones(2)
    tensorpack.save(path, {"old": {(1, 2): {}}})
    tensorpack.update(path, {"a.b": {3: w, "4": w}, "list": [{"c": w}], "old.1.2.d": w})
    expected = {"old": {(1, 2): {"d": w}}, "a.b": {3: w, "4": w}, "list": {"0": {"c": w}}}
    assert_same(tensorpack.restore(path), expected)
