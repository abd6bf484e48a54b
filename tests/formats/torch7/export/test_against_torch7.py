"""Models give what real Torch7 computed. fixtures/README.md says how that was recorded."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorpack
from tests.formats.torch7.export.support import (
    NETWORKS,
    assert_all_close,
    assert_close,
    declared_inputs,
    export,
    run_model,
    torch7_run,
)
from tests.support import all_facts

WHOLE_NETWORKS = sorted(path.name.partition(".")[0] for path in NETWORKS.glob("*.io.npz"))
with zipfile.ZipFile(NETWORKS / "modules.zip") as archive:
    CASES = {Path(name).stem: archive.read(name) for name in archive.namelist()}


def case(name):
    """Write a case of modules.lua as case.t7, and return its inputs and outputs."""
    Path("case.t7").write_bytes(CASES[name])
    tensors = tensorpack.load("case.t7")
    return [
        [values for key, values in tensors.items() if key.startswith(prefix)]
        for prefix in ("input", "output")
    ]


@pytest.mark.parametrize("name", WHOLE_NETWORKS)
def test_a_network_gives_torch7s_outputs_from_the_tensors_that_pack_gives(name):
    inputs, outputs = torch7_run(name)
    source = NETWORKS / f"{name}.t7"
    export(source, inputs=[x.shape for x in inputs], dtype="float32")
    assert_all_close(run_model(*inputs), outputs)

    graph = onnx.load("model.onnx").graph
    assert not any(node.domain for node in graph.node)
    initializers = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
    packed = tensorpack.load(source)
    assert all_facts(initializers) == all_facts({n: packed[n].astype("f4") for n in initializers})


@pytest.mark.parametrize("name", CASES)
def test_modules_give_torch7s_outputs(name):
    inputs, outputs = case(name)
    export("case.t7", inputs=[x.shape for x in inputs])
    assert_all_close(run_model(*inputs), outputs)


@pytest.mark.parametrize(
    ("name", "assumed"),
    [
        ("cudnn_alexnet", ["Nx3xHxW"]),
        ("nngraph_lstm_step", ["N", "Nx5", "Nx5"]),
        ("resnet_zero_shortcuts", ["Nx3xHxW"]),
        ("segmentation", ["Nx3xHxW"]),
        ("siamese_shared", ["Nx6", "Nx6"]),
        ("style_transfer", ["Nx3xHxW"]),
        ("text_cnn", ["NxL"]),
        ("vgg_saved_while_training", ["Nx3xHxW"]),
        ("volumetric", ["Nx2xTxHxW"]),
    ],
)
def test_with_no_shapes_the_sizes_that_the_file_does_not_fix_are_free(name, assumed):
    inputs, outputs = torch7_run(name)
    export(NETWORKS / f"{name}.t7")
    assert declared_inputs() == assumed
    assert_all_close(run_model(*inputs), outputs)
    assert_all_close(run_model(*[x[:1] for x in inputs]), [y[:1] for y in outputs])


@pytest.mark.parametrize(
    "name",
    [
        *("ceil_pooling_of_6", "ceil_pooling_of_7", "ceil_pooling_of_8", "unpooling_of_ties"),
        *("depth_concat_of_strides", "contrast_of_a_batch", "gram_matrices", "inception"),
        *("graph_of_nested_tables", "layer_normalization"),
    ],
)
def test_modules_that_depend_on_sizes_work_with_free_ones(name):
    inputs, outputs = case(name)
    export("case.t7")
    assert_all_close(run_model(*inputs), outputs)


def test_a_network_that_was_run_on_one_sample_takes_a_batch():
    [x], [y] = torch7_run("lenet_unbatched")
    export(NETWORKS / "lenet_unbatched.t7")
    assert_close(run_model(np.stack([x, x]))[0], np.stack([y, y]))
