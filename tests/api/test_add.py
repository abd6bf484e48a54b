"""`pack --add` merges sources."""

import numpy as np
import pytest

import tensorpack
from tests.support import all_facts, facts, refused, run

W = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_export(path, generated_name, layer_name, weight):
    attrs = {layer_name: {"alias_of": generated_name, "in_out": True}}
    tensorpack.write(path, {generated_name: weight, layer_name: weight}, attrs=attrs)


def test_a_later_tensor_replaces_one_of_the_same_name_and_the_summary_says_so():
    tensorpack.write("a.tpk", {"w": W, "b": W + 1}, metadata={"epoch": 1, "net": "x"})
    np.savez("b.npz", mean=W + 2, w=W + 3)
    tensorpack.write("c.tpk", {"mean": W + 4}, metadata={"epoch": 2, "net": "x"})
    result = run("pack", "a.tpk", "out.tpk", "--add", "b.npz", "--add", "c.tpk")
    assert result.stdout.splitlines()[1:] == [
        "  b.npz: Replaced 1 tensor of an earlier source: w",
        "  c.tpk: Replaced 1 tensor of an earlier source: mean",
        "  c.tpk: Replaced 1 metadata value of an earlier source: epoch",
    ]
    file = tensorpack.read("out.tpk")
    expected = {"w": W + 3, "b": W + 1, "mean": W + 4}
    assert list(all_facts(file).items()) == list(all_facts(expected).items())
    assert file.metadata == {"epoch": 2, "net": "x"}


def test_the_other_options_apply_to_the_merged_tensors():
    np.savez("a.npz", w=W)
    np.savez("b.npz", v=W + 1, junk=W)
    report = tensorpack.pack("a.npz", "out.tpk", add="b.npz", exclude="junk", dtype="float16")
    expected = {"w": W.astype(np.float16), "v": (W + 1).astype(np.float16)}
    assert all_facts(tensorpack.load("out.tpk")) == all_facts(expected)
    assert report.bytes_in == sum(tensorpack.info(name).size for name in ("a.npz", "b.npz"))


def test_a_replacement_changes_the_alias_and_brings_its_own_attributes():
    write_export("a.tpk", "onnx::MatMul_5", "fc.weight", W)
    np.savez("b.npz", **{"fc.weight": W.T})
    report = tensorpack.pack("a.tpk", "out.tpk", add=["b.npz"])
    file = tensorpack.read("out.tpk")
    assert facts(file["onnx::MatMul_5"]) == facts(file["fc.weight"]) == facts(W.T)
    assert file.info("fc.weight").attrs == {"alias_of": "onnx::MatMul_5"}
    assert [note.names for note in report.notes if note.kind == "left_out"] == [("fc.weight",)]


def test_a_generated_name_that_two_models_share_does_not_change_the_first_ones_layer():
    write_export("a.tpk", "onnx::MatMul_5", "encoder.weight", W)
    write_export("b.tpk", "onnx::MatMul_5", "decoder.weight", W + 1)
    tensorpack.pack("a.tpk", "out.tpk", add="b.tpk")
    file = tensorpack.read("out.tpk")
    assert facts(file["encoder.weight"]) == facts(W)
    assert facts(file["decoder.weight"]) == facts(W + 1)
    assert file.info("encoder.weight").attrs == {"in_out": True}


def test_a_second_export_of_a_model_replaces_the_first_with_its_attributes():
    write_export("a.tpk", "onnx::MatMul_5", "fc.weight", W)
    write_export("b.tpk", "onnx::MatMul_5", "fc.weight", W + 1)
    tensorpack.pack("a.tpk", "out.tpk", add="b.tpk")
    with open("out.tpk", "rb") as merged, open("b.tpk", "rb") as second:
        assert merged.read() == second.read()


def test_an_added_source_is_not_overwritten_without_force():
    np.savez("a.npz", w=W)
    tensorpack.write("b.tpk", {"v": W})
    with refused("would_overwrite", "b.tpk"):
        tensorpack.pack("a.npz", "b.tpk", add="b.tpk")
