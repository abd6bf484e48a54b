"""`unpack --into`, read back by the `onnx` package."""

import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import tensorpack
from tensorpack._formats.onnx import output
from tests.formats.onnx.test_onnx import floats, model_of, require_onnx_arrays_of
from tests.support import SOURCES, all_facts, facts, refused, run

pytestmark = pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")
MODELS = sorted((SOURCES / "onnx").rglob("*.onnx"))
WEIGHT, EDITED = floats(20, 30), floats(20, 30, seed=1)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def linear(**saving):
    node = make_node("MatMul", ["x", "val_1"], ["y"], "/fc/MatMul")
    onnx.save(model_of([node], {"val_1": WEIGHT, "other": floats(500)}), "m.onnx", **saving)


def put(tensors, model="m.onnx", target="new.onnx", **options):
    """Write the tensors with no attributes, put them in the model, and return its initializers."""
    tensorpack.write("edited.tpk", tensors)
    tensorpack.unpack("edited.tpk", target, into=model, **options)
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(target).graph.initializer}


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_an_unedited_model_comes_back_the_same(model):
    tensorpack.pack(model, "m.tpk")
    tensorpack.unpack("m.tpk", "new.onnx", into=model)
    old, new = onnx.load(model), onnx.load("new.onnx")
    for graph in (old.graph, new.graph):  # onnx.load spells out the default where data was external
        held = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        for tensor in (*graph.initializer, *held):
            tensor.ClearField("data_location")
    assert new.SerializeToString() == old.SerializeToString()  # == fails on NaN in protobuf 4


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_a_tensor_in_any_place_and_of_any_type_can_be_edited(model):
    for array in tensorpack.load(model).values():
        require_onnx_arrays_of("string" if array.dtype == object else array.dtype.name)
    edited = {
        name: np.roll(array.reshape(-1), 1).reshape(array.shape)
        for name, array in tensorpack.load(model).items()
    }
    tensorpack.write("edited.tpk", edited, order="F", byteorder="big")
    tensorpack.unpack("edited.tpk", "new.onnx", into=model)
    assert all_facts(tensorpack.load("new.onnx")) == all_facts(edited)
    for tensor in onnx.load("new.onnx").graph.initializer:
        assert facts(numpy_helper.to_array(tensor)) == facts(edited[tensor.name])


def test_edited_constants_are_what_the_graph_computes():
    nodes = [
        make_node("Constant", [], ["a"], value_floats=floats(100).tolist()),
        make_node("Constant", [], ["b"], value_float=1.0),
        make_node("Mul", ["a", "b"], ["y"]),
    ]
    onnx.save(model_of(nodes, outputs=["y"]), "m.onnx")
    put({"a": floats(100, seed=1), "b": np.float32(3)})
    assert facts(ReferenceEvaluator("new.onnx").run(None, {})[0]) == facts(floats(100, seed=1) * 3)


@pytest.mark.parametrize(
    "given",
    [
        {"val_1": WEIGHT, "fc.weight": EDITED},
        {"val_1": EDITED, "fc.weight": WEIGHT},
        {"val_1": EDITED, "fc.weight": EDITED.copy()},
        {"val_1": EDITED},
        {"fc.weight": EDITED},
    ],
)
def test_an_edit_under_either_name_is_taken(given):
    linear()
    assert all_facts(put(given)) == all_facts({"val_1": EDITED, "other": floats(500)})


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"val_1": EDITED, "fc.weight": EDITED * 2}, "cannot_represent", "different values"),
        ({"fc.weight": EDITED.T}, "cannot_represent", "Transpose it back"),
        ({"fc.weight": EDITED.ravel()}, "cannot_represent", "[20, 30]"),
        ({"fc.weight": EDITED.astype(np.float64)}, "cannot_represent", "--dtype float32"),
        ({"fc.weight": EDITED.astype(np.float16)}, "cannot_represent", "float16 was given"),
        ({"fc.wieght": EDITED}, "not_found", "Did you mean 'fc.weight'"),
    ],
)
def test_what_does_not_fit_is_refused_and_nothing_is_written(tmp_path, given, code, words):
    linear()
    with refused(code, "m.onnx", words):
        put(given)
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "edited.tpk"}


@pytest.mark.parametrize(("narrow", "wide"), [(np.float16, "f4"), (ml_dtypes.int4, "i1")])
def test_matlabs_wider_types_and_trimmed_shapes_go_back_where_exact(narrow, wide):
    require_onnx_arrays_of(np.dtype(narrow).name)
    onnx.save(model_of([], {"w": np.zeros((2, 1, 1), narrow)}), "m.onnx")
    expected = np.array([[[1]], [[-2]]], narrow)
    assert facts(put({"w": np.array([[1], [-2]], wide)})["w"]) == facts(expected)
    with refused("cannot_represent", "do not fit exactly"):
        put({"w": np.array([1, 100.01]).astype(wide)})


@pytest.mark.parametrize("edited", ["a.bias", "b.bias"])
def test_weights_that_the_exporter_merged_can_be_edited_apart(edited):
    nodes = [
        make_node("Identity", ["a.bias"], ["b.bias"]),
        make_node("Sub", ["a.bias", "b.bias"], ["y"]),
    ]
    onnx.save(model_of(nodes, {"a.bias": np.zeros(3, "f4")}, outputs=["y"]), "m.onnx")
    put({**tensorpack.load("m.onnx"), edited: floats(3)})
    expected = floats(3) if edited == "a.bias" else -floats(3)
    assert facts(ReferenceEvaluator("new.onnx").run(None, {})[0]) == facts(expected)


def test_an_edit_reaches_both_calls_of_a_module():
    nodes = [
        make_node("Identity", ["onnx::MatMul_1"], ["onnx::MatMul_2"]),
        make_node("MatMul", ["x", "onnx::MatMul_1"], ["h"], "/fc/MatMul"),
        make_node("MatMul", ["h", "onnx::MatMul_2"], ["y"], "/fc_1/MatMul"),
    ]
    eye = np.eye(2, dtype="f4")
    onnx.save(model_of(nodes, {"onnx::MatMul_1": eye}, ["x"], ["y"]), "m.onnx")
    put({**tensorpack.load("m.onnx"), "fc.weight": eye * 3})
    assert facts(ReferenceEvaluator("new.onnx").run(None, {"x": eye})[0]) == facts(eye * 9)


def test_one_of_two_layers_that_share_an_initializer_cannot_be_edited_alone():
    nodes = [make_node("MatMul", ["x", "val_1"], [name], f"/{name}/MatMul") for name in "ab"]
    onnx.save(model_of(nodes, {"val_1": WEIGHT}), "m.onnx")
    with refused("cannot_represent", "'a.weight' and 'b.weight'"):
        put({"a.weight": EDITED, "b.weight": WEIGHT})


@pytest.mark.parametrize("target", ["new.onnx", "m.onnx"])
@pytest.mark.parametrize("too_large", [False, True])
def test_the_inputs_data_file_is_never_changed(tmp_path, monkeypatch, target, too_large):
    linear(save_as_external_data=True, location=f"{target}.data")
    shutil.copy(f"{target}.data", "before")
    if too_large:
        monkeypatch.setattr(output, "MAX_MODEL", 1000)
    found = put({"fc.weight": EDITED}, target=target, force=True)
    assert all_facts(found) == all_facts({"val_1": EDITED, "other": floats(500)})
    assert (tmp_path / f"{target}.data").read_bytes() == (tmp_path / "before").read_bytes()
    assert (tmp_path / f"{target}.2.data").exists() is too_large


def test_not_even_force_replaces_the_inputs_data_file():
    linear(save_as_external_data=True, location="weights")
    with refused("would_overwrite", "holds the data"):
        put({"fc.weight": EDITED}, target="weights", force=True)


def test_the_summary_says_what_changed_and_what_was_not_given():
    linear()
    tensorpack.write("edited.tpk", {"fc.weight": EDITED})
    output = run("unpack", "edited.tpk", "new.onnx", "--into", "m.onnx").output
    assert "Changed 1 tensor in the model: fc.weight" in output
    assert "for 1 tensor that was not given: other" in output


@pytest.mark.parametrize("model", ["m.npz", "edited.tpk", "notes.txt"])
def test_a_model_of_another_format_is_refused_with_advice_on_into(tmp_path, model):
    tensorpack.write("edited.tpk", {"w": WEIGHT})
    tensorpack.unpack("edited.tpk", "m.npz")
    (tmp_path / "notes.txt").write_text("some text")
    with refused("wrong_format", model, "leave --into out") as caught:
        tensorpack.unpack("edited.tpk", "new.onnx", into=model)
    assert "TensorFlow" not in str(caught.value)
