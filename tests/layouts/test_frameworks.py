"""Keras, on its torch backend, and OpenCV against twins in torch.nn."""

import os

import numpy as np
import pytest

import tensorpack
from tests.layouts.support import LAYOUTS, noise
from tests.support import refused

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")]


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    return keras


def with_random_weights(model):
    for number, weight in enumerate(model.weights):
        values = noise(*weight.shape, seed=number) / 2
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def outputs(model, x):
    return model(x, training=False).detach().numpy()


def convolutions(keras, nn):
    layers = keras.layers
    base = keras.Sequential(
        [
            keras.Input((7, 6, 2)),
            layers.Conv2D(4, (3, 2), groups=2, name="conv"),
            layers.BatchNormalization(scale=False, name="bn"),
            layers.PReLU(shared_axes=[1, 2], name="slope"),
            layers.SeparableConv2D(3, 2, depth_multiplier=2, name="sep"),
            layers.Conv2DTranspose(2, (2, 3), strides=(1, 2), name="up"),
            layers.MaxPooling2D(),
        ],
        name="base",
    )
    head = [layers.Flatten(), layers.Dropout(0.5), layers.BatchNormalization(name="flat_bn")]
    model = keras.Sequential([keras.Input((7, 6, 2)), base, *head, layers.Dense(3, name="fc")])
    sep = named(
        nn, depthwise=nn.Conv2d(4, 8, 2, groups=4, bias=False), pointwise=nn.Conv2d(8, 3, 1)
    )
    base = named(
        nn,
        conv=nn.Conv2d(2, 4, (3, 2), groups=2),
        bn=nn.BatchNorm2d(4, eps=1e-3),
        slope=nn.PReLU(4),
        sep=sep,
        up=nn.ConvTranspose2d(3, 2, (2, 3), stride=(1, 2)),
        pool=nn.MaxPool2d(2),
    )
    flat_bn = nn.BatchNorm1d(16, eps=1e-3)
    twin = named(nn, base=base, flat=nn.Flatten(), flat_bn=flat_bn, fc=nn.Linear(16, 3))
    return model, twin, lambda x: twin(x.permute(0, 3, 1, 2))


def sequences(keras, nn):
    layers = keras.layers
    x = first = keras.Input((5, 3))
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True), name="bi")(x)
    x = layers.GRU(4, return_sequences=True, name="gru")(x)
    x = layers.SimpleRNN(4, activation="relu", use_bias=False, return_sequences=True, name="rnn")(x)
    x = layers.Flatten()(layers.LayerNormalization(name="norm")(x))
    model = keras.Model(first, layers.Dense(3, name="fc")(x))
    twin = nn.ModuleDict(
        {
            "bi": nn.LSTM(3, 2, bidirectional=True, batch_first=True),
            "gru": nn.GRU(4, 4, batch_first=True),
            "rnn": nn.RNN(4, 4, nonlinearity="relu", bias=False, batch_first=True),
            "norm": nn.LayerNorm(4, eps=1e-3),
            "fc": nn.Linear(20, 3),
        }
    )
    return (
        model,
        twin,
        lambda x: twin.fc(twin.norm(twin.rnn(twin.gru(twin.bi(x)[0])[0])[0]).flatten(1)),
    )


def signals(keras, nn):
    layers = keras.layers
    x = first = keras.Input((6, 2))
    x = layers.DepthwiseConv1D(2, depth_multiplier=2, name="dw")(x)
    x = layers.Add()([x, layers.Conv1D(4, 1, name="conv")(x)])
    x = layers.Reshape((20,))(layers.GroupNormalization(2, name="gn")(x))
    model = keras.Model(first, layers.Dense(3, name="fc")(x))
    modules = {"dw": nn.Conv1d(2, 4, 2, groups=2), "conv": nn.Conv1d(4, 4, 1)}
    twin = nn.ModuleDict({**modules, "gn": nn.GroupNorm(2, 4, eps=1e-3), "fc": nn.Linear(20, 3)})

    def forward(x):
        x = twin.dw(x.transpose(1, 2))
        return twin.fc(twin.gn(x + twin.conv(x)).flatten(1))

    return model, twin, forward


def clips(keras, nn):
    layers = keras.layers
    x = first = keras.Input((2, 4, 3, 2))
    x = layers.TimeDistributed(layers.Conv2D(3, 2, name="conv"), name="each")(x)
    x = layers.TimeDistributed(layers.Flatten())(x)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True), name="fc")(x)
    model = keras.Model(first, layers.RNN(layers.LSTMCell(3), name="cell")(x))
    modules = {"each": named(nn, conv=nn.Conv2d(2, 3, 2)), "cell": nn.LSTM(4, 3, batch_first=True)}
    twin = nn.ModuleDict({**modules, "fc": nn.GRU(18, 2, bidirectional=True, batch_first=True)})

    def forward(x):
        x = twin.each(x.flatten(0, 1).permute(0, 3, 1, 2)).reshape(len(x), 2, -1)
        return twin.cell(twin.fc(x)[0])[0][:, -1]

    return model, twin, forward


def named(nn, **modules):
    sequence = nn.Sequential()
    for name, module in modules.items():
        sequence.add_module(name, module)
    return sequence


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("build", [convolutions, sequences, signals, clips])
def test_a_twin_computes_what_keras_does_and_keras_what_the_trained_twin_does(keras, build, suffix):
    import torch

    model, twin, forward = build(keras, torch.nn)
    with_random_weights(model).save(source := f"m{suffix}")
    x = noise(2, *model.input_shape[1:])
    # The JSON of a Sequential in an .h5 has no shapes.
    options = {"layout": "torch", "flatten": {"fc": (2, 2, 4)} if build is convolutions else None}
    tensorpack.unpack(source, "state.pt", **options)
    state = torch.load("state.pt")
    assert state.keys() == twin.state_dict().keys()
    twin.eval().load_state_dict(state)
    np.testing.assert_allclose(forward(torch.tensor(x)).detach(), outputs(model, x), atol=1e-4)

    with torch.no_grad():
        for name, parameter in twin.named_parameters():
            parameter += 0 if name == "base.bn.weight" else torch.randn_like(parameter) / 4
    torch.save(twin.state_dict(), "tuned.pt")
    tensorpack.unpack("tuned.pt", f"new{suffix}", into=source, **options)
    got = outputs(keras.saving.load_model(f"new{suffix}"), x)
    np.testing.assert_allclose(got, forward(torch.tensor(x)).detach(), atol=1e-4)


@pytest.mark.parametrize("form", ["first", "first, moved by Flatten", "last, moved by Permute"])
def test_a_map_with_its_channels_first_is_followed(keras, form):
    import torch

    layers = keras.layers
    is_first = form.startswith("first")
    data_format = "channels_first" if is_first else "channels_last"
    convolution = layers.Conv2D(4, 2, data_format=data_format, name="conv")
    between = {
        "first": [layers.Flatten()],
        "first, moved by Flatten": [layers.Flatten(data_format="channels_first")],
        "last, moved by Permute": [layers.Permute((3, 1, 2)), layers.Flatten()],
    }
    image = noise(1, 2, 4, 3)
    x = image if is_first else image.transpose(0, 2, 3, 1)
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), convolution, *between[form], layers.Dense(2, name="fc")]
    )
    with_random_weights(model).save("m.keras")
    nn = torch.nn
    twin = named(nn, conv=nn.Conv2d(2, 4, 2), flat=nn.Flatten(), fc=nn.Linear(24, 2))
    tensorpack.unpack("m.keras", "state.pt", layout="torch")
    twin.load_state_dict(torch.load("state.pt"))
    np.testing.assert_allclose(twin(torch.tensor(image)).detach(), outputs(model, x), atol=1e-5)


def test_an_optimizers_state_is_no_part_of_the_state_dict(keras):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="fc")])
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(noise(4, 3), noise(4, 2), verbose=0)
    for path in ("m.keras", "m.h5"):
        model.save(path)
        assert any(name.startswith("optimizer") for name in tensorpack.load(path))
        assert list(tensorpack.load(path, layout="torch")) == ["fc.weight", "fc.bias"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"reset_after": False}, "resets the state before the product"),
        ({"go_backwards": True}, "only backward"),
        ({"recurrent_activation": "hard_sigmoid"}, "activations"),
    ],
)
def test_a_gru_that_torch_cannot_compute_is_refused_by_name(keras, settings, words):
    keras.Sequential([keras.Input((2, 3)), keras.layers.GRU(2, name="g", **settings)]).save(
        "m.keras"
    )
    with refused("unsupported", "layer 'g'", words):
        tensorpack.load("m.keras", layout="torch")


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        ("Conv1D", {"padding": "same", "strides": 2}),
        ("Conv1D", {"padding": "same", "strides": 3}),
        ("Conv1D", {"padding": "same", "dilation_rate": 2}),
        ("Conv1D", {"padding": "causal", "dilation_rate": 2}),
        ("Conv1DTranspose", {"padding": "same", "strides": 2}),
        ("Conv1DTranspose", {"padding": "valid", "strides": 2}),
    ],
)
def test_a_kernels_strides_and_pads_give_kerass_result(keras, layer, settings):
    import torch
    from torch.nn import functional

    convolution = getattr(keras.layers, layer)(2, 4, use_bias=False, name="c", **settings)
    model = keras.Sequential([keras.Input((8, 3)), convolution])
    with_random_weights(model).save("m.keras")
    (kernel,) = tensorpack.info("m.keras").tensors
    before, after = kernel.attrs["pads"]
    geometry = {"stride": kernel.attrs["strides"], "dilation": kernel.attrs["dilations"]}
    weight = torch.tensor(tensorpack.load("m.keras", layout="torch")["c.weight"])
    x = torch.tensor(noise(1, 8, 3)).transpose(1, 2)
    if layer == "Conv1D":
        y = functional.conv1d(functional.pad(x, (before, after)), weight, **geometry)
    else:
        y = functional.pad(functional.conv_transpose1d(x, weight, **geometry), (-before, -after))
    np.testing.assert_allclose(y.transpose(1, 2), outputs(model, noise(1, 8, 3)), atol=1e-5)


CAFFE_NETWORK = """
input: "data" input_shape { dim: 1 dim: 4 dim: 4 dim: 3 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 4 kernel_h: 3 kernel_w: 2 bias_term: false } }
layer { name: "bn1" type: "BatchNorm" bottom: "a" top: "b" }
layer { name: "scale1" type: "Scale" bottom: "b" top: "c" scale_param { bias_term: true } }
"""


def test_opencv_runs_an_edited_caffe_model(tmp_path):
    import cv2
    import torch
    from torch.nn import functional

    source = LAYOUTS / "caffe_bn_scale.caffemodel"
    state = tensorpack.load(source, layout="torch")
    tuned = {name: torch.tensor(array * 2 + 1) for name, array in state.items()}
    torch.save(tuned, "tuned.pt")
    tensorpack.unpack("tuned.pt", "new.caffemodel", into=source, layout="torch")

    (tmp_path / "net.prototxt").write_text(CAFFE_NETWORK)
    network = cv2.dnn.readNetFromCaffe("net.prototxt", "new.caffemodel")
    network.setInput(noise(1, 4, 4, 3))
    x = functional.conv2d(torch.tensor(noise(1, 4, 4, 3)), tuned["conv1.weight"])
    parameters = ("bn1.running_mean", "bn1.running_var", "scale1.weight", "scale1.bias")
    want = functional.batch_norm(x, *(tuned[name] for name in parameters))
    np.testing.assert_allclose(network.forward(), want, atol=1e-4)
