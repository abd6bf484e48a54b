"""Scales are known in every format: `--dtype` leaves them, and `--dequantize` notices them."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import tensorpack
from tests.formats.onnx.test_onnx import model_of, packed
from tests.support import facts, refused

TINY = np.float32([2e-8])  # 0 as float16
BIAS = np.float32([0.5, -1])
# As checkpoints on the Hugging Face hub name them: the data, its type, and its scales.
CHECKPOINTS = {
    "fp8": ("fc.weight", ml_dtypes.float8_e4m3fn, ["fc.weight_scale_inv", "fc.input_scale"]),
    "int8": ("fc.weight", np.int8, ["fc.weight_scale"]),
    "packed": ("fc.weight_packed", np.int32, ["fc.weight_scale"]),
    "gptq": ("fc.qweight", np.int32, ["fc.scales"]),
    "mlx": ("fc.weight", np.uint32, ["fc.scales", "fc.biases"]),
    "bitsandbytes": ("fc.weight", np.uint8, ["fc.weight.absmax", "fc.weight.nested_quant_map"]),
    "onnxruntime": ("w_quantized", np.uint8, ["w_scale"]),
}


def safetensors_file(folder, tensors):
    tensorpack.write(folder / "made.tpk", tensors)
    tensorpack.unpack(folder / "made.tpk", folder / "m.safetensors")
    return folder / "m.safetensors"


def checkpoint(folder, kind):
    data, dtype, scales = CHECKPOINTS[kind]
    tensors = {data: np.ones((2, 2), dtype), "fc.bias": BIAS, **dict.fromkeys(scales, TINY)}
    return safetensors_file(folder, tensors), data, scales


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_cast_leaves_scales_that_only_their_names_show(tmp_path, kind):
    source, _, scales = checkpoint(tmp_path, kind)
    report = tensorpack.pack(source, tmp_path / "half.tpk", dtype="float16")
    for found in tensorpack.load(tmp_path / "half.tpk"), tensorpack.load(source, dtype="float16"):
        assert [facts(found[name]) for name in scales] == [facts(TINY)] * len(scales)
        assert found["fc.bias"].dtype == np.float16
    (kept,) = (note for note in report.notes if "Did not cast" in note.message)
    assert set(kept.names) == set(scales)


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_scale_that_is_read_alone_keeps_its_type(tmp_path, kind):
    source, _, (scale, *_) = checkpoint(tmp_path, kind)
    assert facts(tensorpack.load(source, names=[scale], dtype="float16")[scale]) == facts(TINY)
    with tensorpack.read(tmp_path / "made.tpk", dtype="float16") as file:
        assert facts(file[scale]) == facts(file.slice(scale)[...]) == facts(TINY)
        assert file["fc.bias"].dtype == np.float16


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_dequantize_names_data_that_only_its_name_shows(tmp_path, kind):
    source, data, _ = checkpoint(tmp_path, kind)
    with refused("unsupported", repr(data), "seems to be quantized"):
        tensorpack.pack(source, tmp_path / "f.tpk", dequantize=True)


def test_a_scale_keeps_its_type_when_it_is_renamed_and_its_data_is_left_out(tmp_path):
    source, data, (scale,) = checkpoint(tmp_path, "int8")
    options = {"exclude": data, "rename": {scale: "s"}, "dtype": "float16"}
    tensorpack.pack(source, tmp_path / "half.tpk", **options)
    assert facts(tensorpack.load(tmp_path / "half.tpk")["s"]) == facts(TINY)


def test_a_parameter_that_is_merely_called_scale_is_cast(tmp_path):
    tensors = {"norm.weight": BIAS, "norm.scale": BIAS, "logit_scale": BIAS}
    source = safetensors_file(tmp_path, {**tensors, "mask": np.ones(2, np.uint8)})
    tensorpack.pack(source, tmp_path / "half.tpk", dtype="float16", dequantize=True)
    found = tensorpack.load(tmp_path / "half.tpk")
    assert {found[name].dtype.name for name in tensors} == {"float16"}


@pytest.mark.parametrize(
    "attrs",
    [
        {"s": {"role": "scale"}},
        {"s": {"role": "zero_point"}},
        {"s": {"quant_scheme": "Int4Tensor"}},
        {"w": {"quant_scale": "s"}},
    ],
)
def test_a_cast_leaves_scales_that_attributes_show(tmp_path, attrs):
    tensorpack.write(tmp_path / "q.tpk", {"w": np.ones(2, np.int8), "s": TINY}, attrs=attrs)
    tensorpack.pack(tmp_path / "q.tpk", tmp_path / "half.tpk", dtype="float16")
    assert facts(tensorpack.load(tmp_path / "half.tpk")["s"]) == facts(TINY)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("DequantizeLinear", ["x", "s"]),
        ("QLinearSigmoid", ["x", "x", "", "s"]),
        ("QLinearConcat", ["x", "x", "x", "x", "x", "x", "s", "x"]),
        ("QAttention", ["x", "x", "x", "s"]),
    ],
)
def test_a_cast_leaves_the_scale_of_an_onnx_activation(op, inputs):
    model = model_of([make_node(op, inputs, ["y"], domain="com.microsoft")], {"s": TINY}, ["x"])
    assert facts(packed(model, dtype="float16")[0]["s"]) == facts(TINY)
