"""The options of an export, its files, and what it refuses."""

import io
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorpack
from tensorpack._formats.onnx import output
from tensorpack._formats.torch7.export import trace
from tests.formats.torch7.export.support import (
    NETWORKS,
    assert_all_close,
    assert_close,
    chain,
    declared_inputs,
    export,
    forward,
    linear,
    nn,
    noise,
    run_model,
    torch7_run,
    view,
)
from tests.formats.torch7.torch7_writer import Function, Storage, View, dumps
from tests.support import peak_megabytes, refused, run

ALEXNET = NETWORKS / "cudnn_alexnet.t7"
SIAMESE = NETWORKS / "siamese_shared.t7"
DOUBLE = NETWORKS / "double_precision.t7"
ROWS = noise(2, 3)


def messages(report):
    return "\n".join(note.message for note in report.notes)


def initializers():
    stored = onnx.load("model.onnx").graph.initializer
    return {one.name: onnx.numpy_helper.to_array(one) for one in stored}


# Inputs


def test_the_command_takes_a_shape_for_each_input():
    source = NETWORKS / "nngraph_two_in_two_out.t7"
    result = run("unpack", source, "model.onnx", "--input", "batchx5", "--input", "batchx3")
    assert "The model takes batchx5, batchx3 and gives batchx2, batchx6" in result.stdout
    inputs, outputs = torch7_run("nngraph_two_in_two_out")
    assert_all_close(run_model(*inputs), outputs)


@pytest.mark.parametrize("inputs", ["Nx3", ["N×3"], [("N", 3)], [["N", np.int64(3)]]])
def test_a_shape_is_a_text_or_a_tuple(inputs):
    export(linear(3, 2), inputs=inputs)
    assert declared_inputs() == ["Nx3"]


@pytest.mark.parametrize("inputs", [["3x"], ["0x3"], [(2, -1)], [(2.5, 3)], (2, 3), [()], 5])
def test_what_is_no_list_of_shapes_is_refused(inputs):
    with refused("bad_argument", "net.t7", "not a list of shapes", "Nx3x224x224"):
        export(linear(3, 2), inputs=inputs)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("Nx1x85x85", ["conv1 (cudnn.SpatialConvolution)", "takes Nx3xHxW", "gets Nx1x85x85"]),
        ("Nx3x227x227", ["fc6 (nn.Linear)", "takes Nx24", "gets Nx216", "input is Nx3x227x227"]),
        ("3x8x8", ["conv1", "at least 11x11", "3x8x8"]),
    ],
)
def test_an_input_that_does_not_fit_names_the_module_and_both_shapes(shape, words):
    with refused("bad_argument", *words):
        export(ALEXNET, inputs=[shape])
    assert not Path("model.onnx").exists()


def test_too_few_inputs_are_refused():
    with refused("bad_argument", "takes 2 inputs, not 1", "--input"):
        export(SIAMESE, inputs=["Nx6"])


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (NETWORKS / "pooling_edges.t7", "module 7 (nn.SpatialAdaptiveMaxPooling)"),
        (NETWORKS / "inception_depth_concat.t7", "module 4 (nn.DepthConcat)"),
        (nn("Tanh"), "the shape of its input"),
        (nn("CAddTable"), "how many inputs"),
    ],
)
def test_a_module_that_needs_sizes_asks_for_them(network, words):
    with refused("bad_argument", words, "--input"):
        export(network)


def test_a_network_that_can_take_no_batch_takes_one_sample():
    branches = nn("ParallelTable", linear(3, 2), linear(4, 2))
    export(chain(branches, nn("JoinTable", dimension=1), linear(4, 1)))
    assert declared_inputs() == ["3", "4"]


def test_an_input_of_indices_is_int64():
    export(NETWORKS / "text_cnn.t7")
    assert (
        onnx.load("model.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT64
    )


# Choosing the network


def test_a_checkpoint_with_one_network_needs_no_key():
    report = export({"protos": {"net": linear(3, 2), "loss": nn("MSECriterion")}, "m": noise(8)})
    assert list(initializers()) == ["protos.net.weight", "protos.net.bias"]
    assert "does not read: m" in messages(report)


@pytest.mark.parametrize(
    ("key", "weight"), [("D", "D.weight"), ("G.2", "head.weight"), ("head", "head.weight")]
)
def test_a_key_chooses_a_network_or_a_part_of_one(key, weight):
    export({"G": chain(linear(3, 2), linear(2, 4, name="head")), "D": linear(4, 1)}, network=key)
    assert list(initializers()) == [weight, weight.replace("weight", "bias")]


@pytest.mark.parametrize("key", [None, "E"])
def test_without_a_good_key_the_networks_are_listed(key):
    with refused("bad_argument", "'D', 'G'"):
        export({"G": linear(3, 2), "D": linear(4, 1)}, network=key)


def test_a_file_with_no_network_is_refused():
    with refused("bad_argument", "holds no network"):
        export({"mean": noise(3)})


# What cannot be exported


def test_every_unknown_class_is_listed_with_its_places():
    with refused("unsupported", "'nn.HouseSpecial' at 2.2"):
        export(NETWORKS / "refuse_unknown_class.t7")
    network = chain(nn("Odd"), nn("Sequencer", nn("my.Tanh")), linear(3, 2), nn("Odd"))
    with refused("unsupported", "'nn.Odd' at 1, 4; 'nn.Sequencer' at 2; 'my.Tanh' at 2.1"):
        export(network)


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (nn("Dropout", p=0.5, v2=True, stochastic_inference=True), "at random"),
        (nn("Tanh", updateOutput=Function()), "Lua function"),
        (nn("SpatialMaxPooling", kW=1, kH=1, dW=2, dH=2, ceil_mode=True), "wholly outside"),
        (nn("ConcatTable", chain(view(16), nn("ReLU", inplace=True)), nn("Tanh")), "in place"),
        (nn("ConcatTable", nn("Identity"), chain(view(16), nn("ReLU", inplace=True))), "in place"),
    ],
)
def test_what_has_no_exact_form_is_refused(module, words):
    with refused("unsupported", words):
        export(module, inputs=["2x1x4x4"])


@pytest.mark.parametrize(
    ("module", "words"),
    [
        (nn("Linear"), "no tensor in its field 'weight'"),
        (
            nn("Linear", weight=noise(2, 3), bias=noise(3)),
            "bias of 3, where its settings call for 2",
        ),
        (nn("TemporalMaxPooling", kW=0), "0 in its field 'kW'"),
        (nn("Power", pow="two"), "no number in its field 'pow'"),
        (view(-1, -1), "no shape"),
        (nn("gModule"), "not a sound graph"),
        (chain(5), "no module under '1'"),
    ],
)
def test_fields_that_make_no_sense_are_named(module, words):
    with refused("bad_source", f"module 1 ({module.kind})", words):
        export(chain(module), inputs=["2x3"])


@pytest.mark.parametrize("container", ["Sequential", "DepthConcat", "Inception"])
def test_a_network_that_contains_itself_is_refused(container):
    network = nn(container, modules=[], dimension=1)
    network.fields["modules"].append(network)
    with refused("limit", "80 containers deep"):
        export(network, inputs=["1x2x3x4"])


@pytest.mark.parametrize("doubles", ["modules", "outputs"])
def test_a_small_network_that_would_explode_is_refused(doubles, monkeypatch):
    monkeypatch.setattr(trace, "MAX_STEPS", 1000)
    network = nn("Tanh")
    for _ in range(11):
        twice = nn("ConcatTable", nn("Identity"), nn("Identity"))
        network = chain(network, network if doubles == "modules" else twice)
    with refused("limit", "1,000 steps"):
        export(network, inputs=["3"])


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("out.onnx", {"include": "conv*"}, "needs all its tensors"),
        ("out.onnx", {"dtype": "bfloat16"}, "float16, float32, float64"),
        ("out.npz", {"inputs": ["Nx3"]}, "--input and --network apply only"),
        ("out.t7", {"into": ALEXNET, "network": "1"}, "--input and --network apply only"),
    ],
)
def test_options_that_make_no_sense_for_a_network_are_refused(target, options, words):
    with refused("bad_argument", words):
        tensorpack.unpack(ALEXNET, target, **options)


# Types


def test_a_double_network_stays_double_with_a_note():
    weight = noise(2, 3).astype(np.float64) / 3
    network = chain(nn("Linear", weight=weight), nn("LeakyReLU", negval=0.1))
    assert "--dtype float32" in messages(export(network))
    sums = ROWS @ weight.T
    assert_close(run_model(ROWS)[0], np.maximum(sums, 0.1 * sums), tolerance=1e-14)


def test_a_cast_is_reported_with_its_error():
    report = export(nn("Linear", weight=np.full((2, 3), 1 / 3)), dtype="float32")
    assert "Cast 1 tensor to float32, with a largest error of 9.93e-09" in messages(report)
    assert "--dtype float32" not in messages(report)


def test_weights_of_several_types_get_the_widest():
    half = noise(2, 3).astype(np.float16)
    last = linear(2, 2)
    want = ROWS @ half.T @ last.fields["weight"].T + last.fields["bias"]
    assert_close(forward(chain(nn("Linear", weight=half), last), ROWS), want)


def test_a_shared_tensor_is_one_initializer():
    export(SIAMESE)
    assert sorted(initializers()) == ["1.1.1.bias", "1.1.1.weight", "1.1.3.bias", "1.1.3.weight"]


# Edited weights


def test_edited_weights_go_into_the_network():
    layer = linear(3, 2, name="fc")
    Path("net.t7").write_bytes(dumps(chain(layer)))
    tensorpack.write("edited.tpk", {"fc.bias": np.float32([[1], [2]])})
    report = export("edited.tpk", into="net.t7")
    assert_close(run_model(ROWS)[0], ROWS @ layer.fields["weight"].T + [1, 2])
    for words in ("Changed 1 tensor in the model: fc.bias", "not given: fc.weight", "Restored"):
        assert words in messages(report)


@pytest.mark.parametrize("packed_as", [None, "float32"])
def test_a_double_networks_edits_come_in_its_own_type_or_in_the_models(packed_as):
    tensorpack.pack(DOUBLE, "packed.tpk", dtype=packed_as)
    tensors = tensorpack.load("packed.tpk")
    tensorpack.write("edited.tpk", {**tensors, "5.bias": tensors["5.bias"] + 1})
    report = export("edited.tpk", into=DOUBLE, dtype="float32")
    assert "Changed 1 tensor in the model: 5.bias" in messages(report)
    [x], [y] = torch7_run("double_precision")
    assert_close(run_model(x)[0], y + 1)


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        ({"1.1.1.weight": noise(6, 5)}, "cannot_represent", "Transpose it back"),
        ({"1.1.1.bias": np.zeros(5)}, "cannot_represent", "float64 was given"),
        ({"1.1.1.bias": noise(5)}, "cannot_represent", "are one tensor"),
        ({"1.1.1.bais": noise(5)}, "not_found", "Did you mean '1.1.1.bias'"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused(edit, code, words):
    tensorpack.write("edited.tpk", {**tensorpack.load(SIAMESE), **edit})
    with refused(code, words):
        export("edited.tpk", into=SIAMESE)


# Files


def test_a_file_of_another_kind_is_not_replaced():
    Path("model.onnx").write_text("notes")
    with refused("would_overwrite", "--force"):
        export(ALEXNET)
    export(ALEXNET, force=True)
    export(ALEXNET)


def test_a_model_past_protobufs_limit_gets_a_data_file(monkeypatch):
    monkeypatch.setattr(output, "MAX_MODEL", 1000)
    report = export(ALEXNET)
    assert "model.onnx.data" in messages(report)
    assert report.bytes_out == sum(path.stat().st_size for path in Path().iterdir())
    inputs, outputs = torch7_run("cudnn_alexnet")
    assert_all_close(run_model(*inputs), outputs)


@pytest.mark.large
@pytest.mark.linux
def test_a_network_of_two_gigabytes_is_exported_in_little_memory():
    rows, columns = 2**15, 2**14
    weight = View(Storage(np.float32([1.5])), (rows, columns), (columns, 1))
    before, after = dumps(nn("LookupTable", weight=weight)).split(struct.pack("<qf", 1, 1.5))
    with open("big.t7", "wb") as file:
        file.write(before + struct.pack("<q", rows * columns))
        file.seek(4 * (rows * columns - 1), io.SEEK_CUR)
        file.write(struct.pack("<f", 1.5) + after)
    assert peak_megabytes("unpack", "big.t7", "model.onnx") < 200
    assert run_model(np.array([[rows]]))[0][0, 0, -2:].tolist() == [0, 1.5]
    Path("model.onnx.data").unlink()
