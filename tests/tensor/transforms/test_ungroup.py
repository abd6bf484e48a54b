import io

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorpack
from tests.support import SOURCES, facts, refused, run


def convolution(operator, weight, groups):
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w"], ["y"], group=groups)],
        "one",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(4, 6, 2), (3, 3, 3), (3, 6, 3)])
def test_dense_and_grouped_outputs_agree(operator, axes, inputs, outputs, groups):
    runtime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    first, second = (outputs, inputs) if operator == "Conv" else (inputs, outputs)
    weight = rng.standard_normal((first, second // groups, *(3, 2, 2)[:axes]), np.float32)
    x = {"x": rng.standard_normal((2, inputs, *(5,) * axes), np.float32)}
    grouped = convolution(operator, weight, groups)
    tensorpack.pack(io.BytesIO(grouped), out := io.BytesIO(), ungroup=True)
    file = tensorpack.read(out)
    assert (file["w"].shape[:2], file.info("w").attrs["groups"]) == ((first, second), 1)
    found = runtime.InferenceSession(convolution(operator, file["w"], 1)).run(None, x)[0]
    assert np.allclose(found, runtime.InferenceSession(grouped).run(None, x)[0], atol=1e-5)


def test_groups_can_be_given_where_the_source_has_none(tmp_path):
    weight = np.arange(600 * 300 * 9, dtype=np.float32).reshape(600, 300, 3, 3)  # several chunks
    tensors = {"c.weight": weight, "c.bias": np.ones(600)}
    tensorpack.write(source := tmp_path / "x.tpk", tensors, order="F")
    assert "--groups" in run("pack", source, tmp_path / "y.tpk", "--ungroup").stdout
    assert (
        run("pack", source, tmp_path / "y.tpk", "--ungroup", "--groups", "c.weight=2").exit_code
        == 0
    )
    dense = np.zeros((600, 600, 3, 3), np.float32)
    dense[:300, :300], dense[300:, 300:] = weight[:300], weight[300:]
    assert facts(tensorpack.read(tmp_path / "y.tpk")["c.weight"]) == facts(dense)
    with refused("bad_argument", "7 groups"):
        tensorpack.pack(source, tmp_path / "y.tpk", groups={"c.weight": 7})


def test_groups_that_contradict_the_source_are_refused():
    source = SOURCES / "onnx/torch_export_legacy_grouped_conv.onnx"
    with refused("bad_argument", "has 2 groups, not 3"):
        tensorpack.pack(source, io.BytesIO(), groups={"conv2.weight": 3})


@pytest.mark.parametrize("mark", [{"quant_scale": "scale"}, {"quant_scheme": "a table of codes"}])
def test_a_quantized_weight_is_refused_since_its_zero_is_not_the_stored_zero(mark):
    tensors = {"w": np.ones((4, 1, 3, 3), np.uint8), "scale": np.float32(0.5)}
    attrs = {"w": {"layer": "conv", "role": "weight", "groups": 4, **mark}}
    tensorpack.write(source := io.BytesIO(), tensors, attrs=attrs)
    with refused("unsupported", "'w'", "quantized"):
        tensorpack.pack(source, io.BytesIO(), ungroup=True)
