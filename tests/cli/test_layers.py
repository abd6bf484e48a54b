"""`info --layers` gives each format's modules, settings and wiring."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.formats.torch7.torch7_writer import Object, Storage, dumps
from tests.support import SOURCES, VALID, run, run_json

SYMBOL = SOURCES / "mxnet/module_checkpoint-symbol.json"


def layers_of(path):
    return {layer["name"]: layer for layer in run_json("info", "--layers", path)["layers"]}


def wiring_of(path):
    return {name: layer["inputs"] for name, layer in layers_of(path).items()}


def saved(tmp_path, value):
    path = tmp_path / "net.t7"
    path.write_bytes(dumps(value))
    return path


def test_the_json_has_the_documented_fields(tmp_path):
    linear = Object(
        "my.Own", gradInput=np.ones(2), weight=np.ones((2, 3)), rate=0.5, pairs=[[1, 2]]
    )
    linear.fields["size"] = Storage(np.int64([4, -1]))
    path = saved(tmp_path, {"model": Object("nn.Sequential", modules=[linear, linear]), "epoch": 1})
    empty = {"settings": {}, "tensors": {}, "inputs": [], "outputs": [], "same_as": None}
    own = {**empty, "kind": "my.Own", "depth": 1}
    assert run_json("info", "--layers", path) == {
        "format": "torch7",
        "layers": [
            {**empty, "name": "model", "kind": "nn.Sequential", "depth": 0},
            {
                **own,
                "name": "model.1",
                "settings": {"pairs": [[1, 2]], "rate": 0.5, "size": [4, -1]},
                "tensors": {"model.1.weight": [2, 3]},
                "inputs": ["input"],
            },
            {**own, "name": "model.2", "inputs": ["model.1"], "same_as": "model.1"},
        ],
    }


def test_the_table_shows_the_ceil_mode_of_alexnet():
    table = run("info", "--layers", SOURCES / "torch7/cudnn_alexnet_groups.t7").stdout
    (row,) = (line for line in table.splitlines() if line.startswith("  pool1 "))
    assert "cudnn.SpatialMaxPooling   reads norm1; ceil_mode=true dH=2 dW=2" in row
    assert "groups=2 kH=5 kW=5" in table
    assert "weight 8x3x5x5" in table


def test_only_containers_of_a_known_class_have_wiring(tmp_path):
    def holding_two(kind):
        return Object(kind, modules=[Object("nn.Tanh"), Object("nn.Tanh")])

    kinds = {"a": "nn.ConcatTable", "b": "nn.ParallelTable", "c": "my.Container"}
    wiring = wiring_of(saved(tmp_path, {key: holding_two(kind) for key, kind in kinds.items()}))
    assert [wiring[f"{key}.2"] for key in kinds] == [["input"], ["input[2]"], []]


@pytest.mark.parametrize("name", ["nngraph_gmodule", "nngraph_old_no_modules"])
def test_a_gmodule_is_wired_as_its_lstm_was_built(name):
    layers = layers_of(SOURCES / f"torch7/{name}.t7")

    def kinds_read_by(layer):
        return [layers[source]["kind"] for source in layer["inputs"]]

    cell, decoder = (layers[result] for result in layers[""]["outputs"])
    assert kinds_read_by(cell) == ["nn.CMulTable", "nn.CMulTable"]
    assert kinds_read_by(layers[decoder["inputs"][0]]) == ["nn.Sigmoid", "nn.Tanh"]
    read = {source for layer in layers.values() for source in layer["inputs"]}
    assert {"input[1]", "input[2]", "input[3]", "7[1]", "7[2]", "7[3]", "7[4]"} <= read


def test_a_gmodule_with_broken_wiring_still_lists_its_modules(tmp_path):
    graph = Object("nn.gModule", forwardnodes=[1], modules=[Object("nn.Tanh")])
    layers = layers_of(saved(tmp_path, graph))
    assert layers[""]["settings"] == {"bad wiring": "node 1 has no data of its own"}
    assert layers["1"]["kind"] == "nn.Tanh"


def test_shared_and_cyclic_modules_are_entered_once(tmp_path):
    innermost = module = Object("nn.Sequential")
    for _ in range(40):
        module = Object("nn.ConcatTable", modules=[module, module])
    innermost.fields["modules"] = [module]
    assert len(run_json("info", "--layers", saved(tmp_path, module))["layers"]) == 1 + 2 * 40 + 1


def test_text_from_the_file_cannot_act_on_the_terminal(tmp_path):
    text = "\x1b[2J\n\x9b\u202e\udcff"
    module = Object(f"nn.{text}", name=text, **{text: text, f"w{text}": np.ones(1)})
    path = saved(tmp_path, Object("nn.Sequential", modules=[module, module]))
    lines = run("info", "--layers", path).stdout.split("\n")
    assert len(lines) == 6
    assert all(line.isprintable() for line in lines)


def test_an_onnx_node_has_its_attributes_values_and_weights(tmp_path):
    inner = helper.make_graph(
        [helper.make_node("Neg", ["w"], ["z"])], "g", [], [helper.make_empty_tensor_value_info("z")]
    )
    settings = {"eps": 1e-5, "axes": [2, -1], "mode": "edge", "wide": [-1] * 30, "text": "x" * 300}
    nodes = [
        helper.make_node("Own", ["x", "w"], ["y"], "n", domain="my", long=[0.5] * 99, **settings),
        helper.make_node("If", ["y"], ["out"], then_branch=inner),
    ]
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, None])
    weight = numpy_helper.from_array(np.ones((2, 3), np.float32), "w")
    result = helper.make_empty_tensor_value_info("out")
    model = helper.make_model(helper.make_graph(nodes, "main", [given], [result], [weight]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())

    layers = layers_of(tmp_path / "m.onnx")

    depths = {name: layer["depth"] for name, layer in layers.items()}
    assert depths == {"main": 0, "n": 1, "If_1": 1, "then_branch": 2, "Neg_0": 3}
    assert layers["main"]["settings"] == {"x": ["N", 3, "?"]}
    node = layers["n"]
    assert (node["kind"], node["inputs"], node["outputs"]) == ("my.Own", ["x", "w"], ["y"])
    assert node["settings"] == {**settings, "long": "<99 items>"}
    assert node["tensors"] == layers["Neg_0"]["tensors"] == {"w": [2, 3]}


def test_an_mxnet_symbol_is_read_alone_or_beside_its_weights():
    params = SOURCES / "mxnet/module_checkpoint-0003.params"
    assert wiring_of(SYMBOL) == wiring_of(params)
    convolution = layers_of(params)["conv2"]
    assert convolution["inputs"] == ["bn1", "conv2_weight", "conv2_bias"]
    assert convolution["settings"]["num_group"] == "2"
    assert convolution["tensors"] == {"conv2_weight": [6, 2, 3, 3], "conv2_bias": [6]}


@pytest.mark.parametrize(
    "name", ["whole_module_unimportable.pt", "whole_module_legacy.pth", "torchscript_archive.pt"]
)
def test_pytorch_modules_hold_the_tensors_that_info_lists(name):
    path = SOURCES / "pytorch" / name
    held = {}
    for layer in layers_of(path).values():
        held |= layer["tensors"]
    assert held == {tensor["name"]: tensor["shape"] for tensor in run_json("info", path)["tensors"]}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("form", ["saved", "pickled", "scripted"])
def test_pytorch_modules_are_those_that_torch_names(tmp_path, form):
    import torch
    from torch import nn

    block = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True))
    model = nn.Sequential(nn.Conv2d(4, 6, (3, 2), groups=2), block)
    path = tmp_path / "model.pt"
    if form == "saved":
        torch.save(model, path)
    elif form == "pickled":
        path.write_bytes(pickle.dumps(model))
    else:
        torch.jit.script(model).save(str(path))

    layers = layers_of(path)

    classes = {name: type(module) for name, module in model.named_modules()}
    kinds = {name: f"{kind.__module__}.{kind.__name__}" for name, kind in classes.items()}
    assert {name: layer["kind"] for name, layer in layers.items()} == kinds
    assert layers["0"]["settings"]["kernel_size"] == [3, 2]
    assert layers["0"]["settings"]["padding_mode"] == "zeros"
    assert layers["0"]["tensors"] == {"0.weight": [6, 2, 3, 2], "0.bias": [6]}
    assert layers["1.1"]["settings"]["ceil_mode"] is True
    assert layers["1.1"]["inputs"] == ["1.0"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (VALID / "example.tpk", "no layers from the format tpk"),
        (SOURCES / "pytorch/state_dict_zip.pt", "holds no network"),
        (SOURCES / "torch7/bare_tensor.t7", "holds no network"),
        (SOURCES / "onnx/lone_tensor_named.pb", "holds no network"),
        (SOURCES / "mxnet/all_dtypes.params", "all_dtypes-symbol.json is not beside it"),
    ],
)
def test_a_file_without_a_network_is_refused(path, words):
    done = run("info", "--layers", path)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_cut_symbol_is_refused(tmp_path):
    (tmp_path / "cut.json").write_bytes(SYMBOL.read_bytes()[:200])
    done = run("info", "--layers", tmp_path / "cut.json")
    assert done.exit_code == 2
    assert "its symbol is damaged or cut short" in done.stderr


@pytest.mark.parametrize("name", ["keras2_nested.h5", "keras3_nested.keras"])
def test_a_keras_model_has_its_nested_layers(name):
    pytest.importorskip("h5py")
    layers = layers_of(SOURCES / "keras" / name)
    assert (layers["head"]["kind"], layers["head"]["inputs"]) == ("Sequential", ["bi"])
    assert (layers["head.out"]["depth"], layers["head.out"]["inputs"]) == (2, ["head.fc"])
    assert layers["head.fc"]["tensors"] == {"head.fc.kernel": [4, 2], "head.fc.bias": [2]}
    assert (layers["bi"]["settings"]["layer"], len(layers["bi"]["tensors"])) == ("GRU", 6)


def test_a_caffe_network_is_wired_by_the_names_of_its_results():
    layers = layers_of(SOURCES.parent / "layouts/caffe_old.caffemodel")
    assert [layers[name]["kind"] for name in ("t1", "fc4")] == ["TanH", "InnerProduct"]
    assert (layers["conv2"]["inputs"], layers["conv2"]["outputs"]) == (["conv1"], ["conv2"])
    assert layers["conv2"]["settings"]["group"] == 2
    assert layers["conv2"]["tensors"]["conv2.bias"] == [1, 1, 1, 4]


def test_a_graphs_nodes_show_the_names_that_they_were_given():
    layers = run_json("info", SOURCES / "torch7/nngraph_gmodule.t7", "--layers")["layers"]
    names = {layer["name"]: layer["settings"].get("node") for layer in layers}
    assert (names["2"], names["4"], names["5"]) == ("i2h", "h2h", None)


@pytest.mark.parametrize("compress", [0, 3])
def test_a_joblib_file_is_said_to_have_no_layers_and_not_to_be_damaged(compress, tmp_path):
    joblib = pytest.importorskip("joblib")
    joblib.dump({"w": np.arange(6.0)}, tmp_path / "a.joblib", compress=compress)
    result = run("info", tmp_path / "a.joblib", "--layers")
    assert result.exit_code == 2
    assert "--layers needs a whole model" in result.stderr
