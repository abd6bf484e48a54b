"""What the ONNX reader says about each tensor: attributes, ties and aliases."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import tensorpack
from tests.formats.onnx.test_onnx import attrs_of, constant, floats, model_of, packed
from tests.support import facts


def aliases(nodes, weights, **more):
    attrs = attrs_of(model_of(nodes, weights, **more))
    return {name: its["alias_of"] for name, its in attrs.items() if "alias_of" in its}


def test_a_convolution_describes_its_weight_and_bias():
    node = make_node(
        "Conv", ["x", "w", "b"], ["y"], "n", group=2, strides=[2, 1], pads=[1, 0, 2, 0]
    )
    attrs = attrs_of(model_of([node], {"w": floats(6, 2, 3, 1), "b": floats(6)}))
    both = {"layer": "conv", "node": "n", "op": "Conv", "groups": 2, "spatial_axes": 2}
    both["layer_name"] = "w"
    geometry = {
        "kernel_shape": [3, 1],
        "strides": [2, 1],
        "pads": [1, 0, 2, 0],
        "dilations": [1, 1],
    }
    assert attrs == {"w": {**both, **geometry, "role": "weight"}, "b": {**both, "role": "bias"}}


def test_what_the_graph_leaves_open_is_not_stated():
    node = make_node("ConvTranspose", ["x", "w"], ["y"], auto_pad="SAME_UPPER")
    node.attribute.append(
        onnx.AttributeProto(name="group", type=onnx.AttributeProto.INT, ref_attr_name="group")
    )
    function = helper.make_function(
        "f", "F", ["x"], ["y"], [constant("w", floats(2, 2, 3)), node], []
    )
    attrs = attrs_of(model_of(functions=[function]))["w"]
    assert attrs["layer"] == "conv_transpose"
    assert not {"groups", "pads"} & set(attrs)


def test_an_operator_of_another_domain_is_no_layer():
    node = make_node("Conv", ["x", "w"], ["y"], domain="mine")
    assert attrs_of(model_of([node], {"w": floats(2, 2, 3)})) == {"w": {"op": "Conv"}}


@pytest.mark.parametrize(
    ("nodes", "in_out"),
    [
        ([make_node("MatMul", ["x", "w"], ["y"])], True),
        ([make_node("MatMul", ["w", "x"], ["y"])], False),
        ([make_node("Gemm", ["x", "w"], ["y"])], True),
        ([make_node("Gemm", ["x", "w"], ["y"], transB=1)], False),
        ([make_node("Gemm", ["w", "x"], ["y"], transA=1)], True),
        ([make_node("Transpose", ["w"], ["t"]), make_node("MatMul", ["x", "t"], ["y"])], False),
    ],
)
def test_a_linear_weight_says_which_way_it_lies_and_is_never_turned(nodes, in_out):
    file, _ = packed(model_of(nodes, {"w": floats(3, 3)}))
    assert file.info("w").attrs["in_out"] is in_out
    assert facts(file["w"]) == facts(floats(3, 3))


@pytest.mark.parametrize(
    ("op", "weight", "added", "is_bias"),
    [
        ("MatMul", (2, 3), (3,), True),
        ("MatMul", (2, 3), (5, 3), False),
        ("Conv", (3, 1, 1, 1), (1, 3, 1, 1), True),
        ("Conv", (3, 1, 1, 1), (3,), False),  # this is added along the width
    ],
)
@pytest.mark.parametrize("inputs", [["y", "b"], ["b", "y"]])
def test_an_add_after_a_layer_is_its_bias_only_if_it_fits(op, weight, added, is_bias, inputs):
    nodes = [make_node(op, ["x", "w"], ["y"]), make_node("Add", inputs, ["z"])]
    attrs = attrs_of(model_of(nodes, {"w": floats(*weight), "b": floats(*added)}))
    assert (attrs["b"].get("role") == "bias") is is_bias


@pytest.mark.parametrize(
    ("addend_shape", "settings"),
    [
        ((3,), {}),
        ((1, 3), {}),
        ((3,), {"alpha": 1.0, "beta": 1.0}),
        (None, {"beta": 2.0}),
        (None, {"alpha": 0.5}),
        ((3,), {"alpha": 0.5}),
        ((3,), {"beta": 2.0}),
        ((3, 1), {}),
        ((3, 3), {}),
        ((), {}),
    ],
)
def test_a_gemm_is_called_linear_exactly_where_it_computes_a_linear_layer(addend_shape, settings):
    stored = {"w": floats(3, 4)}
    if addend_shape is not None:
        stored["c"] = floats(*addend_shape)
    node = make_node("Gemm", ["x", *stored], ["y"], transB=1, **settings)
    model = model_of([node], stored, ["x"], ["y"])
    x = floats(3, 4, seed=1)
    (y,) = ReferenceEvaluator(model).run(None, {"x": x})
    bias = stored.get("c", np.zeros(3)).reshape(-1)
    is_linear = len(bias) == 3 and np.allclose(x @ stored["w"].T + bias, y, atol=1e-5)

    attrs = attrs_of(model)
    assert [its.get("layer") for its in attrs.values()] == len(stored) * [
        "linear" if is_linear else None
    ]
    assert ("in_out" in attrs["w"]) == is_linear
    assert attrs["w"]["op"] == "Gemm"


@pytest.mark.parametrize(
    ("op", "argument", "is_bias"),
    [
        ("Reshape", [1, -1, 1, 1], True),
        ("Reshape", [0, 1, 1], True),
        ("Reshape", [1, 1, 1, -1], False),
        ("Reshape", None, False),  # the shape is an input of the graph
        ("Unsqueeze", [1, -1], True),
        ("Unsqueeze", [0, 2], False),
    ],
)
def test_a_reshaped_addend_is_a_bias_only_along_the_channels(op, argument, is_bias):
    nodes = [
        make_node("Conv", ["x", "w"], ["y"]),
        make_node(op, ["b", "argument"], ["reshaped"]),
        make_node("Add", ["y", "reshaped"], ["z"]),
    ]
    stored = {"w": floats(3, 1, 1, 1), "b": floats(3)}
    if argument is not None:
        stored["argument"] = np.array(argument, np.int64)
    attrs = attrs_of(model_of(nodes, stored, ["x", "argument"]))
    assert (attrs["b"].get("role") == "bias") is is_bias


def test_what_is_added_after_a_fused_activation_is_no_bias():
    nodes = [
        make_node("FusedGemm", ["x", "w"], ["y"], domain="com.microsoft", activation="Relu"),
        make_node("Add", ["y", "b"], ["z"]),
    ]
    assert attrs_of(model_of(nodes, {"w": floats(2, 3), "b": floats(3)}))["b"] == {"op": "Add"}


@pytest.mark.parametrize(
    ("op", "opset", "settings", "layer"),
    [
        ("GroupNormalization", 21, {"num_groups": 2}, "group_norm"),
        ("GroupNormalization", 18, {"num_groups": 2}, None),
        ("BatchNormalization", 7, {"spatial": 1}, "batch_norm"),
        ("BatchNormalization", 7, {"spatial": 0}, None),
    ],
)
def test_a_normalization_is_a_layer_only_with_parameters_by_channel(op, opset, settings, layer):
    node = make_node(op, ["x", "w"], ["y"], **settings)
    assert attrs_of(model_of([node], {"w": floats(2)}, opset=opset))["w"].get("layer") == layer


@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_summary_says_that_folding_is_a_guess_unless_the_exporter_recorded_it(is_recorded):
    stored = {"onnx::Conv_8": floats(2, 1, 3), "onnx::Conv_9": floats(2)}
    node = make_node("Conv", ["x", *stored], ["y"], "/c/Conv")
    if is_recorded:
        key = "pkg.onnxscript.rewriter.rule_name"
        node.metadata_props.add(key=key, value="FuseBatchNormIntoConv")
    file, report = packed(model_of([node], stored))
    guessed = [note.names for note in report.notes if "guess" in note.message]
    assert guessed == ([] if is_recorded else [("c.weight", "c.bias")])
    assert file.info("c.weight").attrs["folded_batch_norm"] is True


def test_normalizations_and_recurrent_layers_give_their_roles():
    nodes = [
        make_node("BatchNormalization", ["x", "g", "b", "m", "v"], ["y"], epsilon=0.25),
        make_node("LSTM", ["y", "W", "R", "B"], ["z"]),
    ]
    attrs = attrs_of(model_of(nodes, {name: floats(4) for name in "gbmvWRB"}))
    roles = ["weight", "bias", "running_mean", "running_var", "weight", "recurrent_weight", "bias"]
    assert [its["role"] for its in attrs.values()] == roles
    assert {attrs[name]["epsilon"] for name in "gbmv"} == {0.25}
    assert {attrs[name]["gate_order"] for name in "WRB"} == {"iofc"}


def test_constants_are_told_from_parameters_and_escape_a_cast():
    nodes = [
        make_node("Reshape", ["x", "shape"], ["a"]),
        constant("/Constant_output_0", np.float32(-3.4e38)),
        make_node("Mul", ["a", "/Constant_output_0"], ["b"]),
        make_node("Mul", ["b", "temperature"], ["c"]),
        make_node("Mul", ["c", "onnx::Mul_7"], ["d"]),
        constant("table", floats(100)),
        make_node("Add", ["d", "table"], ["e"]),
    ]
    weights = {"shape": np.array([1, -1]), "temperature": np.float32(2), "onnx::Mul_7": floats(4)}
    attrs = attrs_of(model_of(nodes, weights), dtype="float16")
    constants = {name for name, its in attrs.items() if its.get("role") == "constant"}
    assert constants == {"shape", "/Constant_output_0"}


def test_a_weight_restored_through_identity_is_a_tie_with_its_own_layer():
    nodes = [
        make_node("Identity", ["a.bias"], ["b.bias"]),
        make_node("Identity", ["a.bias"], ["an_output"]),
        make_node("Gemm", ["x", "w", "a.bias"], ["y"]),
        make_node("LayerNormalization", ["y", "g", "b.bias"], ["z"]),
    ]
    file, _ = packed(model_of(nodes, {"w": floats(3, 3), "a.bias": floats(3)}))
    assert list(file) == ["w", "a.bias", "b.bias"]
    assert file.info("a.bias").offset == file.info("b.bias").offset
    assert file.info("b.bias").attrs["layer"] == "layer_norm"
    assert "alias_of" not in file.info("b.bias").attrs


def test_an_alias_follows_its_original_and_shares_its_bytes_and_attributes():
    names = ["onnx::Conv_8", "onnx::Conv_9"]
    node = make_node("Conv", ["x", *names], ["y"], "/net/block/block.3/block.3.0/Conv")
    file, report = packed(model_of([node], {names[0]: floats(2, 1, 3), names[1]: floats(2)}))
    assert list(file) == [names[0], "net.block.3.0.weight", names[1], "net.block.3.0.bias"]
    original, alias = file.info(names[0]), file.info("net.block.3.0.weight")
    assert alias.offset == original.offset
    assert alias.attrs == {**original.attrs, "alias_of": names[0]}
    assert alias.attrs["folded_batch_norm"] is True
    assert report.tensors == 2


def test_a_computed_weight_beside_a_real_bias_is_not_called_folded():
    node = make_node("Conv", ["x", "onnx::Conv_8", "c.bias"], ["y"], "/c/Conv")
    attrs = attrs_of(model_of([node], {"onnx::Conv_8": floats(2, 1, 3), "c.bias": floats(2)}))
    assert "folded_batch_norm" not in attrs["c.weight"]


def test_an_alias_never_takes_a_real_name_or_fits_two_tensors():
    paths = ["/taken/MatMul", "/twice/MatMul", "/twice/MatMul_1", "/MatMul", "/fine/MatMul"]
    nodes = [make_node("MatMul", ["x", f"val_{n}"], [f"y{n}"], p) for n, p in enumerate(paths)]
    weights = {f"val_{n}": floats(2, 2) for n in range(5)} | {"taken.weight": floats(1)}
    assert aliases(nodes, weights) == {"fine.weight": "val_4"}


@pytest.mark.parametrize(
    ("sources", "expected"),
    [(["mix.kernel"], {"mix.kernel": "val_3"}), (["mix.kernel", "slice_1", "val_1"], {})],
)
def test_a_record_of_folding_names_only_a_weight_that_was_just_turned(sources, expected):
    model = model_of([make_node("MatMul", ["x", "val_3"], ["y"])], {"val_3": floats(2, 2)})
    record = model.graph.value_info.add(name="val_3").metadata_props
    record.add(key="pkg.onnxscript.optimizer.folded_from", value=repr(sources))
    found = {name: its["alias_of"] for name, its in attrs_of(model).items() if "alias_of" in its}
    assert found == expected


def test_a_real_bias_shows_the_modules_that_a_path_lacks():
    nodes = [
        make_node("MatMul", ["x", "1"], ["k"], "/layers.0/attention/k/MatMul"),
        make_node("MatMul", ["x", "2"], ["q"], "/layers.0/attention/q/MatMul"),
        make_node("Add", ["q", "net.layers.0.attention.q.bias"], ["y"]),
        make_node("MatMul", ["x", "3"], ["z"], "MatMul_7"),
        make_node("Add", ["z", "head.bias"], ["out"]),
    ]
    biases = dict.fromkeys(["net.layers.0.attention.q.bias", "head.bias"], floats(2))
    assert aliases(nodes, dict.fromkeys("123", floats(2, 2)) | biases) == {
        "net.layers.0.attention.k.weight": "1",
        "net.layers.0.attention.q.weight": "2",
        "head.weight": "3",
    }


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_either_torch_exporter_gives_the_checkpoints_names(tmp_path, dynamo):
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4)
            self.conv2, self.bn2 = nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6)
            self.groups, self.slope = nn.GroupNorm(2, 6), nn.PReLU(6)
            self.twice = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Linear(6, 6, bias=False)))
            self.heads = nn.ModuleDict({"a": nn.Linear(6, 6)})
            self.attention = nn.MultiheadAttention(6, 2)

        def forward(self, x):
            x = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            x = self.slope(self.groups(x)).flatten(2).transpose(1, 2)
            x = self.heads["a"](self.twice(self.twice(x)))
            return self.attention(x, x, x)[0]

    torch.manual_seed(0)
    net = Net().eval()
    for tensor in net.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    torch.onnx.export(net, (torch.ones(1, 3, 6, 6),), tmp_path / "m.onnx", dynamo=dynamo)
    tensorpack.pack(tmp_path / "m.onnx", tmp_path / "m.tpk")
    file, expected = tensorpack.read(tmp_path / "m.tpk"), dict(net.named_parameters())
    for n in "12":
        fused = nn.utils.fuse_conv_bn_eval(getattr(net, f"conv{n}"), getattr(net, f"bn{n}"))
        expected |= {f"conv{n}.weight": fused.weight, f"conv{n}.bias": fused.bias}
        del expected[f"bn{n}.weight"], expected[f"bn{n}.bias"]
    for name, tensor in expected.items():
        attrs = file.info(name).attrs
        found = file[name].T if attrs.get("in_out") else file[name]
        np.testing.assert_allclose(found.squeeze(), tensor.detach().squeeze(), 1e-5, 1e-6)
        assert attrs.get("folded_batch_norm", False) == name.startswith("conv")
    assert {name for name in file if "alias_of" in file.info(name).attrs} <= set(expected)
    assert file.info("conv2.bias").attrs["groups"] == 2
    assert file.info("groups.weight").attrs["layer"] == "group_norm"


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_an_exporters_ones_and_zeros_never_pass_for_parameters(tmp_path, dynamo):
    import torch
    from torch import nn

    norms = [
        nn.GroupNorm(8, 8),  # as in wav2vec2: a group for each channel
        nn.GroupNorm(2, 8),
        nn.GroupNorm(4, 8, affine=False),
        nn.InstanceNorm1d(8),
        nn.LayerNorm(5, elementwise_affine=False),
        nn.LayerNorm(5, bias=False),
    ]
    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Sequential(nn.Conv1d(8, 8, 1), norm) for norm in norms)).eval()
    expected = {name: t.uniform_(0.5, 1.5).numpy() for name, t in net.state_dict().items()}
    torch.onnx.export(net, (torch.ones(1, 8, 5),), tmp_path / "m.onnx", dynamo=dynamo)
    tensorpack.pack(tmp_path / "m.onnx", tmp_path / "m.tpk")
    file = tensorpack.read(tmp_path / "m.tpk")
    assert {name for name in file if name.endswith(("weight", "bias"))} == set(expected)
    for name, array in expected.items():
        assert facts(file[name].reshape(array.shape)) == facts(array)
    assert file.info("0.1.weight").attrs["layer"] == "group_norm"


def test_a_merged_tensor_has_the_role_that_it_is_named_for():
    mean, variance = "bn.running_mean", "bn.running_var"
    nodes = [
        make_node("InstanceNormalization", ["x", variance, mean], ["y"]),
        make_node("BatchNormalization", ["y", variance, mean, mean, variance], ["z"]),
    ]
    attrs = attrs_of(model_of(nodes, {mean: np.zeros(2, "f4"), variance: np.ones(2, "f4")}))
    assert [(its["layer"], its["role"]) for its in attrs.values()] == [
        ("batch_norm", "running_mean"),
        ("batch_norm", "running_var"),
    ]


def minilm(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


@pytest.mark.network
def test_minilm_has_its_values_and_its_natural_names(tmp_path):
    report = tensorpack.pack(minilm("model"), tmp_path / "m.tpk")
    file = tensorpack.read(tmp_path / "m.tpk")
    for proto in onnx.load(minilm("model")).graph.initializer:
        assert facts(file[proto.name]) == facts(numpy_helper.to_array(proto))
    attrs = {name: file.info(name).attrs for name in file}
    named = {name for name, its in attrs.items() if "alias_of" in its and its["in_out"]}
    parts = [f"attention.self.{part}" for part in ("query", "key", "value")]
    parts += ["attention.output.dense", "intermediate.dense", "output.dense"]
    assert named == {f"encoder.layer.{n}.{part}.weight" for n in range(6) for part in parts}
    assert (report.tensors, sum(a.get("role") == "constant" for a in attrs.values())) == (248, 146)
    norm = attrs["embeddings.LayerNorm.bias"]
    assert (norm["layer"], norm["epsilon"]) == ("layer_norm", float(np.float32(1e-12)))
