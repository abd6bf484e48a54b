"""Models whose twins in torch.nn gave the outputs of Keras, onnxruntime, OpenCV or Torch7."""

from pathlib import Path

import numpy as np
import pytest

import tensorpack
from tests.layouts.support import LAYOUTS, MODELS, assert_close, messages, options_for
from tests.support import all_facts, refused, run


@pytest.fixture(params=MODELS)
def model(request):
    if "keras" in request.param:
        pytest.importorskip("h5py")
    return request.param


def twin_of(model):
    return dict(np.load(LAYOUTS / f"{model}.torch.npz"))


@pytest.mark.filterwarnings("error")
def test_every_way_to_torchs_layout_gives_the_twins_state_dict(model):
    source, options = LAYOUTS / model, options_for(model)
    tensorpack.pack(source, "stored.tpk", order="F", byteorder="big", compress=True)
    tensorpack.pack(source, "layer_names.tpk", names="layer")
    tensorpack.pack(source, "torch.tpk", **options)
    tensorpack.unpack(source, "torch.pt", **options)
    for path in (source, "stored.tpk", "layer_names.tpk", "torch.tpk"):
        assert_close(tensorpack.load(path, **options), twin_of(model))
    for path in ("torch.tpk", "torch.pt"):
        assert_close(tensorpack.load(path), twin_of(model))


def test_a_state_dict_that_was_not_edited_goes_home_exactly(model):
    source, home = LAYOUTS / model, Path(f"home_{model}")
    tensorpack.unpack(source, "state.safetensors", **options_for(model))
    report = tensorpack.unpack("state.safetensors", home, into=source, **options_for(model))
    assert "No tensor differs" in messages(report)
    assert "not given" not in messages(report)
    assert home.read_bytes() == source.read_bytes()


def test_an_edited_state_dict_goes_home(model):
    tuned = {name: array * np.float32(1.25) for name, array in twin_of(model).items()}
    np.savez("tuned.npz", **tuned)
    for _ in range(2):  # The second replaces the first.
        tensorpack.unpack("tuned.npz", model, into=LAYOUTS / model, **options_for(model))
    assert_close(tensorpack.load(model, **options_for(model)), tuned)


def test_each_tensor_can_go_home_alone_and_changes_no_other(model):
    options = options_for(model)
    state = tensorpack.load(LAYOUTS / model, **options)
    # A second bias that the model lacks goes into the first, so it does not come back as itself.
    names = [name for name in twin_of(model) if "bias_hh" not in name]
    for name in names[:: len(names) // 3]:
        np.savez("one.npz", **{name: state[name] + 1})
        tensorpack.unpack("one.npz", model, into=LAYOUTS / model, **options)
        again = tensorpack.load(model, **options)
        np.testing.assert_allclose(again.pop(name), state[name] + 1, rtol=1e-5)
        assert all_facts(again) == all_facts({key: state[key] for key in again})


def test_a_model_goes_straight_into_another_copy_of_itself(model):
    source = LAYOUTS / model
    report = tensorpack.unpack(source, model, into=source, **options_for(model))
    assert "No tensor differs" in messages(report)


def test_the_later_options_see_torchs_names(h5py):
    source = LAYOUTS / "keras3_cnn.keras"
    arguments = ["--layout", "torch", "--flatten", "fc=4x6x5", "--dtype", "float64", "--ungroup"]
    choices = ["--include", "fc.weight", "--include", "dw.*", "--rename", "fc.weight=head.weight"]
    assert run("unpack", source, "part.npz", *arguments, *choices).exit_code == 0
    got, twin = np.load("part.npz"), twin_of(source.name)
    assert sorted(got) == ["dw.bias", "dw.weight", "head.weight"]
    assert np.array_equal(got["head.weight"], twin["fc.weight"])
    assert np.array_equal(got["dw.weight"].sum(axis=1, keepdims=True), twin["dw.weight"])

    chosen = tensorpack.load(source, names="fc.weight", layout="torch", dtype="float16")
    assert all_facts(chosen) == all_facts({"fc.weight": twin["fc.weight"].astype("f2")})


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"flatten": {"fc": (6, 5, 4)}}, "bad_argument", "4x6x5, and 6x5x4 was given"),
        ({"flatten": {"out": (1, 2, 3)}}, "bad_argument", "no feature map is flattened before"),
        ({"flatten": {"conv": (1, 2, 3)}}, "bad_argument", "of the kind conv"),
        ({"flatten": {"fc1": (4, 6, 5)}}, "not_found", "Did you mean 'fc'"),
        ({"flatten": {"fc": 120}}, "bad_argument", "--flatten fc=4x6x5"),
        ({"flatten": {"fc": (4, 6, 5)}, "layout": "stored"}, "bad_argument", "Add --layout torch"),
        ({"layout": "pytorch"}, "bad_argument", "'stored' or 'torch'"),
        ({"tree": True}, "bad_argument", "cannot be used with --tree"),
        ({"names": "source"}, "bad_argument", "Drop --names source"),
    ],
)
def test_an_option_that_contradicts_the_file_or_another_is_refused(h5py, options, code, words):
    for convert, target in [(tensorpack.pack, "out.tpk"), (tensorpack.unpack, "out.pt")]:
        with refused(code, words):
            convert(LAYOUTS / "keras3_cnn.keras", target, **{"layout": "torch", **options})


def test_a_state_dict_given_without_its_layout_is_told_the_option(h5py):
    model = "keras3_rnn.keras"
    with refused("not_found", "give --layout torch"):
        tensorpack.unpack(LAYOUTS / f"{model}.torch.npz", model, into=LAYOUTS / model)


def test_ungrouping_a_keras_kernel_keeps_its_channels_last(h5py):
    source = LAYOUTS / "keras3_cnn.keras"
    tensorpack.pack(source, "dense.tpk", ungroup=True)
    stored, dense = tensorpack.load(source), tensorpack.load("dense.tpk")
    grouped = np.zeros((2, 2, 4, 4), "f")
    grouped[:, :, :2, :2] = stored["grouped.kernel"][..., :2]
    grouped[:, :, 2:, 2:] = stored["grouped.kernel"][..., 2:]
    depthwise = np.zeros((2, 3, 4, 8), "f")
    for channel in range(4):
        depthwise[:, :, channel, 2 * channel : 2 * channel + 2] = stored["dw.kernel"][:, :, channel]
    assert np.array_equal(dense["grouped.kernel"], grouped)
    assert np.array_equal(dense["dw.kernel"], depthwise)
    assert np.array_equal(dense["conv.kernel"], stored["conv.kernel"])
    state = tensorpack.load("dense.tpk", layout="torch")
    assert np.array_equal(state["dw.weight"], depthwise.transpose(3, 2, 0, 1))
    with refused("bad_argument", "has 2 groups, not 4"):
        tensorpack.pack(source, "dense.tpk", groups={"grouped.kernel": 4})


def test_only_a_weight_is_shown_with_groups_or_axes(h5py):
    rows = run("info", LAYOUTS / "caffe_old.caffemodel").stdout.splitlines()
    assert [row.split()[0] for row in rows if "groups" in row] == ["conv2.weight"]
    table = run("info", LAYOUTS / "keras3_cnn.keras").stdout
    assert "stored H×W×In×2 groups×Out" in table
    assert "takes a flattened 4x6x5 map" in table
