"""The rule for each kind of layer, on attributes that are written out here."""

import numpy as np
import pytest

import tensorpack
from tensorpack import TensorPackWarning
from tensorpack._formats.mat.objects.layers import ToolboxLayer, describer
from tests.formats.torch7.torch7_writer import Object, dumps
from tests.layouts.support import LAYOUTS, messages, noise, written
from tests.support import SOURCES, all_facts, refused

GRU = {"layer": "gru", "gate_order": "zrh", "direction": "forward", "hidden_size": 2}
LINEAR = {"layer": "linear", "in_out": True}


def state_dict(layers, **options):
    return tensorpack.load(written("m.tpk", layers), layout="torch", **options)


def test_a_tensor_of_an_unknown_layer_keeps_its_name_and_axes_and_is_reported():
    layers = {"fc.kernel": (noise(3, 3), LINEAR), "mine.kernel": (noise(3, 3), {})}
    layers |= {"shape": (np.arange(2), {"role": "constant"}), "m": (noise(1), {"role": "training"})}
    with pytest.warns(TensorPackWarning, match="Kept the name and axes of 1 tensor.*mine.kernel"):
        got = state_dict(layers)
    assert all_facts(got) == all_facts({"fc.weight": noise(3, 3).T, "mine.kernel": noise(3, 3)})
    report = tensorpack.pack("m.tpk", "out.tpk", layout="torch")
    assert "in no state dict: shape, m" in messages(report)


@pytest.mark.parametrize(
    ("attrs", "shape", "words"),
    [
        (GRU | {"linear_before_reset": False}, (6, 2), "resets the state before the product"),
        (GRU | {"linear_before_reset": True, "direction": "reverse"}, (6, 2), "only backward"),
        (GRU | {"linear_before_reset": True, "extras": ["clip"]}, (6, 2), "(clip)"),
        (GRU | {"linear_before_reset": True}, (5, 2), "the shape 5x2"),
        ({"layer": "linear"}, (2, 2), "In×Out or Out×In"),
        (LINEAR | {"quant_scheme": "Q"}, (2, 2), "--dequantize"),
        ({"layer": "prelu"}, (2, 2), "a value for each position"),
        ({"layer_kind": "conv", "axes": "1io", "axis_sizes": [2, 2, 2]}, (3, 2, 2), "do not fit"),
        ({"layer_kind": "conv", "axes": "dio", "axis_sizes": [2, 2, 2]}, (2, 2, 2), "does not fit"),
    ],
)
def test_a_layer_that_cannot_be_converted_is_refused_unless_it_is_left_out(attrs, shape, words):
    layers = {"bad.w": (noise(*shape), attrs), "fc.w": (noise(2, 3), LINEAR)}
    with refused("unsupported", "layer 'bad'", words):
        state_dict(layers)
    with refused("unsupported", "layer 'bad'"):
        state_dict(layers, names="bad.weight")
    assert list(state_dict(layers, names="fc.weight")) == ["fc.weight"]
    assert tensorpack.unpack("m.tpk", "out.pt", layout="torch", exclude="bad*").tensors == 1


def test_two_tensors_never_get_one_name():
    with refused("unsupported", "two tensors would be named 'fc.weight'"):
        state_dict({"fc.a": (noise(2, 2), LINEAR), "fc.b": (noise(2, 2), LINEAR)})


@pytest.mark.parametrize(
    ("order", "axes"),
    [("channels_first", (0, 1, 2)), ("channels_last", (1, 2, 0)), ("column_major", (0, 2, 1))],
)
def test_a_weight_takes_torchs_flattening_of_the_same_map(order, axes):
    features, weight = noise(2, 3, 4), noise(24, 5)
    attrs = LINEAR | {"flatten_order": order, "feature_map": [2, 0, 0]}
    got = state_dict({"fc.w": (weight, attrs)}, flatten={"fc": (2, 3, 4)})["fc.weight"]
    want = features.transpose(axes).reshape(-1) @ weight
    np.testing.assert_allclose(got @ features.reshape(-1), want, atol=1e-5)
    with refused("bad_argument", "2x?x?, and 3x4x2 was given"):
        state_dict({"fc.w": (weight, attrs)}, flatten={"fc": (3, 4, 2)})
    if order != "channels_first":
        with refused("bad_argument", "layer 'fc'", "--flatten fc=CxHxW"):
            state_dict({"fc.w": (weight, attrs)})


def test_a_file_that_cannot_say_what_is_flattened_gets_a_warning(h5py):
    with pytest.warns(TensorPackWarning) as caught:
        tensorpack.load(SOURCES / "keras/small.weights.h5", layout="torch")
    assert any("give --flatten: fc.weight" in str(warning.message) for warning in caught)


def test_mxnets_layers_get_their_names_and_a_fixed_gamma_is_ones():
    source = SOURCES / "mxnet/module_checkpoint-0003.params"
    with pytest.warns(TensorPackWarning, match="fix_gamma"):
        stored, state = tensorpack.load(source), tensorpack.load(source, layout="torch")
    assert np.array_equal(state["conv2.weight"], stored["conv2_weight"])
    assert np.array_equal(state["bn1.running_var"], stored["bn1_moving_var"])
    assert (state["bn1.weight"] == 1).all()

    np.savez("tuned.npz", **{"bn1.weight": 2 * state["bn1.weight"]})
    with refused("cannot_represent", "no place for 'bn1.weight'"):
        tensorpack.unpack("tuned.npz", "new.params", into=source, layout="torch")


def test_torch7s_other_convolutions_get_torchs_axes():
    frames, depthwise, biases = noise(4, 6), noise(2, 3, 5, 1), noise(2, 3)
    sizes = {"inputFrameSize": 3, "outputFrameSize": 4, "kW": 2}
    planes = {"nInputPlane": 3, "nOutputPlane": 2, "kH": 5, "kW": 1}
    modules = [
        Object("nn.TemporalConvolution", weight=frames, **sizes),
        Object("nn.SpatialDepthWiseConvolution", weight=depthwise, bias=biases, **planes),
    ]
    with open("net.t7", "wb") as file:
        file.write(dumps(Object("nn.Sequential", modules=modules)))
    want = {
        "1.weight": frames.reshape(4, 2, 3).transpose(0, 2, 1),
        "2.bias": biases.T.reshape(6),
        "2.weight": depthwise.transpose(1, 0, 2, 3).reshape(6, 1, 5, 1),
    }
    assert all_facts(tensorpack.load("net.t7", layout="torch")) == all_facts(want)


@pytest.mark.parametrize(
    ("path", "name", "feature_map"),
    [
        (LAYOUTS / "caffe_bn_scale.caffemodel", "fc3.weight", [4, 0, 0]),
        (LAYOUTS / "caffe_bn_scale.caffemodel", "fc4.weight", None),
        (LAYOUTS / "torch7_lenet_mm.t7", "8.weight", [6, 0, 0]),
        (LAYOUTS / "torch7_lenet_mm.t7", "10.weight", None),
        (SOURCES / "onnx/torch_export_legacy_grouped_conv.onnx", "fc.weight", None),
    ],
)
def test_a_source_records_which_layer_follows_a_feature_map(path, name, feature_map):
    attrs = {tensor.name: tensor.attrs for tensor in tensorpack.info(path).tensors}
    assert attrs[name].get("feature_map") == feature_map


def test_a_matlab_network_gets_torchs_axes():
    source = SOURCES / "mat/matio_networks.mat"
    with pytest.warns(TensorPackWarning):
        stored, state = tensorpack.load(source), tensorpack.load(source, layout="torch")
    assert np.array_equal(
        state["net.conv1.weight"], stored["net.conv1.Weights"].transpose(3, 2, 0, 1)
    )
    assert np.array_equal(state["net.fc.weight"], stored["net.fc.Weights"][0, 0].T)
    assert np.array_equal(state["net.bn.weight"], stored["net.bn.Scale"].ravel())


def toolbox_state_dict(class_name, settings, **arrays):
    shapes = {name: array.shape for name, array in arrays.items()}
    attrs_of = describer(ToolboxLayer(class_name, "x", settings, shapes))
    return state_dict({f"x.{name}": (array, attrs_of(name)) for name, array in arrays.items()})


def test_the_toolboxs_layers_get_torchs_axes():
    kernel, bias = noise(3, 2, 4, 5, 2), noise(1, 1, 5, 2)
    got = toolbox_state_dict("GroupedConvolution2DLayer", {}, Weights=kernel, Bias=bias)
    assert np.array_equal(got["x.weight"][5:], kernel[..., 1].transpose(3, 2, 0, 1))
    assert np.array_equal(got["x.bias"][5:], bias[0, 0, :, 1])

    got = toolbox_state_dict("TransposedConvolution2DLayer", {}, Weights=noise(3, 2, 4))
    assert np.array_equal(got["x.weight"], noise(3, 2, 4).transpose(2, 0, 1)[None])

    weights, image = noise(3, 2, 4, 5), noise(3, 2, 4)
    got = toolbox_state_dict("FullyConnectedLayer", {"OutputSize": 5.0}, Weights=weights)
    scores = got["x.weight"] @ image.transpose(2, 0, 1).reshape(-1)
    np.testing.assert_allclose(scores, np.einsum("hwco,hwc", weights, image), atol=1e-5)

    arrays = {"InputWeights": noise(16, 3), "RecurrentWeights": noise(16, 2), "Bias": noise(16, 1)}
    got = toolbox_state_dict("BiLSTMLayer", {}, **arrays)
    assert np.array_equal(got["x.weight_ih_l0_reverse"], noise(16, 3)[8:])
    assert np.array_equal(got["x.bias_ih_l0"], noise(16, 1)[:8, 0])
    assert not got["x.bias_hh_l0"].any()

    arrays = {"InputWeights": noise(6, 3), "RecurrentWeights": noise(6, 2)}
    with refused("unsupported", "resets the state before"):
        toolbox_state_dict("GRULayer", {"ResetGateMode": "before-multiplication"}, **arrays)
