"""Classes that need a GPU or another package, and old files, give what arithmetic says."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tensorpack._formats.torch7.export.classes import CLASSES
from tests.formats.torch7.export.support import (
    assert_close,
    chain,
    declared_inputs,
    export,
    forward,
    linear,
    nn,
    noise,
    run_model,
)
from tests.formats.torch7.torch7_writer import Function, Object
from tests.support import ROOT

IMAGES = noise(2, 4, 5, 6)
ROWS = noise(2, 3)


def correlate(images, weight, pad=0):
    padded = np.pad(images, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    patches = sliding_window_view(padded, weight.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,fcij->nfhw", patches, weight)


def affine(module, x):
    return x @ module.fields["weight"].T + module.fields["bias"]


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def test_the_docs_list_exactly_the_classes_that_are_known():
    page = (ROOT / "docs/torch7-networks.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\w+).*? \| (.*) \|$", page.partition("## Classes")[2], re.MULTILINE)
    listed = {
        name if "." in name else f"{'cudnn' if group == 'cudnn' else 'nn'}.{name}"
        for group, names in rows
        for name in re.findall(r"`([\w.]+)`", names)
    }
    assert listed | {"OneHot"} == set(CLASSES)  # char-rnn's own class has no package


@pytest.mark.parametrize(
    ("kind", "fields", "want"),
    [
        ("cudnn.SoftMax", {}, softmax(IMAGES, (1, 2, 3))),
        ("cudnn.LogSoftMax", {}, np.log(softmax(IMAGES, (1, 2, 3)))),
        ("cudnn.SpatialSoftMax", {}, softmax(IMAGES, 1)),
        ("cudnn.VolumetricLogSoftMax", {}, np.log(softmax(IMAGES, 0))),
        ("cudnn.ClippedReLU", {"ceiling": 0.5}, IMAGES.clip(0, 0.5)),
        ("cudnn.Tanh", {"inplace": True}, np.tanh(IMAGES)),
        ("ReLU", {}, IMAGES.clip(0)),
        ("HardTanh", {}, IMAGES.clip(-1, 1)),
        ("Dropout", {"p": 0.25}, IMAGES * 0.75),
        ("Mean", {"dimension": 3}, IMAGES.mean(2)),
        ("Replicate", {"nfeatures": 2}, np.stack([IMAGES, IMAGES])),
        ("Copy", {"updateOutput": Function()}, IMAGES),
        ("Sqrt", {"eps": 100, "_type": "torch.CudaTensor"}, np.sqrt(IMAGES + 100)),
        ("StyleLoss", {"target": noise(4, 4)}, IMAGES),
    ],
)
def test_a_class_with_no_weights_needs_only_the_fields_of_its_time(kind, fields, want):
    assert_close(forward(nn(kind, **fields), IMAGES), want)


@pytest.mark.parametrize(
    ("kind", "fields", "stride", "reduce"),
    [
        ("SpatialMaxPooling", {}, 2, np.max),
        ("SpatialAveragePooling", {}, 1, np.sum),
        ("SpatialAveragePooling", {"divide": True}, 1, np.mean),
        ("cudnn.SpatialAveragePooling", {}, 2, np.mean),
    ],
)
def test_an_old_pooling_has_the_defaults_of_its_time(kind, fields, stride, reduce):
    windows = sliding_window_view(IMAGES, (2, 2), axis=(2, 3))[:, :, ::stride, ::stride]
    assert_close(forward(nn(kind, kW=2, kH=2, **fields), IMAGES), reduce(windows, axis=(4, 5)))


@pytest.mark.parametrize(("fields", "pad"), [({}, 0), ({"padding": 1, "padW": 0, "padH": 0}, 1)])
def test_an_old_convolution_has_no_strides_and_one_padding(fields, pad):
    weight = noise(3, 4, 2, 3)
    sizes = {"nInputPlane": 4, "nOutputPlane": 3, "kH": 2, "kW": 3}
    module = nn("SpatialConvolution", weight=weight.reshape(3, -1), **sizes, **fields)
    assert_close(forward(module, IMAGES), correlate(IMAGES, weight, pad))


def test_an_old_volumetric_full_convolution_has_its_outputs_first():
    weight = noise(3, 2, 1, 1, 1)
    sizes = {"nInputPlane": 2, "nOutputPlane": 3, "kT": 1, "kH": 1, "kW": 1, "pT": 1}
    want = np.einsum("cthw,fc->fthw", IMAGES, weight.reshape(3, 2))[:, 1:-1]
    assert_close(forward(nn("VolumetricFullConvolution", weight=weight, **sizes), IMAGES), want)


def test_an_old_prelu_takes_one_image():
    slopes = noise(4)
    want = np.where(IMAGES[0] > 0, IMAGES[0], IMAGES[0] * slopes[:, None, None])
    assert_close(forward(nn("PReLU", weight=slopes, nOutputPlane=4), IMAGES[0]), want)


def test_a_grouped_full_convolution_keeps_its_groups_apart():
    weight = noise(4, 3, 1, 1)
    sizes = {"nInputPlane": 4, "nOutputPlane": 6, "kH": 1, "kW": 1, "groups": 2}
    want = np.einsum("ngchw,gcf->ngfhw", IMAGES.reshape(2, 2, 2, 5, 6), weight.reshape(2, 2, 3))
    got = forward(nn("cudnn.SpatialFullConvolution", weight=weight, **sizes), IMAGES)
    assert_close(got, want.reshape(2, 6, 5, 6))


def test_cudnns_temporal_convolution_pads_its_frames():
    frames, weight = noise(2, 5, 3), noise(4, 2, 3)
    sizes = {"inputFrameSize": 3, "outputFrameSize": 4, "kW": 3, "kH": 2, "dH": 2, "padH": 1}
    windows = sliding_window_view(np.pad(frames, [(0, 0), (1, 1), (0, 0)]), 2, axis=1)[:, ::2]
    got = forward(nn("cudnn.TemporalConvolution", weight=weight.reshape(4, 6), **sizes), frames)
    assert_close(got, np.einsum("ntck,fkc->ntf", windows, weight))


def test_an_even_lrn_looks_further_ahead_than_behind():
    squares = np.pad(IMAGES**2, [(0, 0), (1, 2), (0, 0), (0, 0)])
    means = sliding_window_view(squares, 4, axis=1).mean(-1)
    module = nn("cudnn.SpatialCrossMapLRN", size=4, alpha=0.5, beta=0.75, K=2)
    assert_close(forward(module, IMAGES), IMAGES / (2 + 0.5 * means) ** 0.75)


@pytest.mark.parametrize(
    ("inner_mean", "momentum", "normalizes"),
    [(None, None, True), (0.1, 0.1, True), (0, 0.1, False), (0, 0, True)],
    ids=["never run", "earlier nn", "later nn", "statistics that cannot move"],
)
def test_an_instance_normalization_normalizes_unless_the_file_shows_that_it_did_not(
    inner_mean, momentum, normalizes
):
    weight, bias = noise(4, 1, 1), noise(4, 1, 1, seed=1)
    module = nn("InstanceNormalization", weight=weight.ravel(), bias=bias.ravel(), eps=0.01)
    if inner_mean is not None:
        statistics = {"running_mean": np.full(4, inner_mean, "f4"), "running_var": np.ones(4, "f4")}
        module.fields["bn"] = nn("SpatialBatchNormalization", momentum=momentum, **statistics)
    mean, variance = IMAGES.mean((2, 3), keepdims=True), IMAGES.var((2, 3), keepdims=True)
    if not normalizes:
        mean, variance = 0, 1
    notes = export(module).notes
    assert_close(run_model(IMAGES)[0], (IMAGES - mean) / np.sqrt(variance + 0.01) * weight + bias)
    assert any("only scales and shifts" in note.message for note in notes) != normalizes
    assert any("compare the outputs" in note.message for note in notes) == (momentum == 0)


def test_an_instance_normalization_may_have_no_weights():
    module = nn("InstanceNormalization", affine=False, running_mean=np.zeros(4, "f4"), eps=0.01)
    mean, variance = IMAGES.mean((2, 3), keepdims=True), IMAGES.var((2, 3), keepdims=True)
    assert_close(forward(module, IMAGES), (IMAGES - mean) / np.sqrt(variance + 0.01))


def test_a_subsampling_with_whole_kernels_reads_one_number_for_each_plane():
    weight, bias = noise(4, 2, 2), noise(4)
    sizes = {"nInputPlane": 4, "kW": 2, "kH": 2, "dW": 1, "dH": 1}
    sums = sliding_window_view(IMAGES, (2, 2), axis=(2, 3)).sum((-2, -1))
    got = forward(nn("SpatialSubSampling", weight=weight, bias=bias, **sizes), IMAGES)
    assert_close(got, sums * weight[0].reshape(4, 1, 1) + bias.reshape(4, 1, 1))


def test_gpu_wrappers_run_one_replica_or_join_their_parts():
    first, second = linear(3, 2), linear(3, 4)
    on_a_device = Object("nn.GPU", 1, modules=[second])
    replicas = nn("DataParallelTable", first, linear(3, 2))
    got = forward(nn("ModelParallel", replicas, on_a_device, dimension=2), ROWS)
    assert_close(got, np.hstack([affine(first, ROWS), affine(second, ROWS)]))


def test_an_old_decorator_has_its_module_in_a_field():
    inner = linear(3, 2)
    assert_close(forward(nn("Serial", module=inner), ROWS), affine(inner, ROWS))


@pytest.mark.parametrize(
    ("module", "first"),
    [
        (nn("LookupTable", weight=noise(4, 3)), 1),
        (nn("LookupTableMaskZero", weight=noise(4, 3)), 0),
        (nn("OneHot", outputSize=4), 1),
    ],
    ids=["LookupTable", "LookupTableMaskZero", "OneHot"],
)
def test_an_index_out_of_range_is_an_error_when_the_model_runs(module, first):
    forward(module, np.array([[first, first + 3]]))
    for index in (first - 1, first + 4):
        with pytest.raises(Exception, match="out of data bounds"):
            run_model(np.array([[first, index]]))


def test_index_0_of_a_masked_lookup_gives_zeros():
    weight = noise(4, 3)
    got = forward(nn("LookupTableMaskZero", weight=weight), np.array([[0, 3, 1]]))
    assert_close(got, np.stack([0 * weight[0], weight[3], weight[1]])[None])


def test_nnxs_normalization_takes_one_image_and_finds_its_own_threshold():
    kernel = np.full((1, 1, 3, 3), 1 / 9, np.float32)
    sizes = {"nInputPlane": 1, "nOutputPlane": 1, "kH": 3, "kW": 3}
    blur = chain(
        nn("SpatialPadding", pad_l=1, pad_r=1, pad_t=1, pad_b=1),
        nn("SpatialConvolution", weight=kernel, **sizes),
    )
    weight, bias = noise(2, 1), noise(2)
    normalization = nn("SpatialNormalization", nfeatures=1, convo=blur, convostd=blur)
    export(chain(normalization, nn("SpatialLinear", weight=weight, bias=bias)))
    assert declared_inputs() == ["1xHxW"]

    x = IMAGES[:1, :1]
    coverage = correlate(np.ones_like(x), kernel, 1)
    centred = x - correlate(x, kernel, 1) / coverage
    spread = np.sqrt(correlate(centred**2, kernel, 1)) / coverage
    normal = (centred / np.maximum(spread, spread.mean()))[0]
    assert_close(run_model(x[0])[0], normal * weight[:, :, None] + bias[:, None, None])


def test_char_rnns_one_hot_counts_from_one():
    indices = np.array([1, 3])
    network = chain(Object("OneHot", outputSize=3))
    assert_close(forward(network, indices), np.eye(3)[indices - 1])
