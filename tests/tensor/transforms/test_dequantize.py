"""`--dequantize`, against onnx's reference implementation and onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import tensorpack
from tests.formats.onnx.test_onnx import attrs_of, floats, model_of, packed, require_onnx_arrays_of
from tests.formats.onnx.test_onnx_layers import minilm
from tests.support import facts, refused


def integers(dtype, shape, seed=0):
    low = 0 if np.dtype(dtype).name.startswith("u") else -6
    return np.random.default_rng(seed).integers(low, 7, shape).astype(np.float32).astype(dtype)


def reference(model):
    return ReferenceEvaluator(model).run(None, {})[0]


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint8, np.int16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize(
    ("scales", "settings"),
    [
        ((), {}),
        ((3,), {"axis": 0}),
        ((7,), {}),
        ((7,), {"axis": -1}),
        ((3, 2, 7), {"axis": 1, "block_size": 4}),
        ((3, 7, 4), {"axis": 2, "block_size": 2}),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_qdq_is_what_the_reference_gives(tmp_path, dtype, scales, settings, order):
    require_onnx_arrays_of(np.dtype(dtype).name)
    weights = {"w_quantized": integers(dtype, (3, 7, 7)), "s": floats(*scales)}
    if "float" not in np.dtype(dtype).name:
        weights["z"] = integers(dtype, scales, 1)
    node = make_node("DequantizeLinear", list(weights), ["y"], **settings)
    model = model_of([node], weights, outputs=["y"])
    onnx.save(model, tmp_path / "m.onnx")
    tensorpack.pack(tmp_path / "m.onnx", tmp_path / "q.tpk", order=order)
    tensorpack.pack(tmp_path / "q.tpk", tmp_path / "f.tpk", dequantize=True)
    file = tensorpack.read(tmp_path / "f.tpk")
    assert list(file) == ["w"]
    assert facts(file["w"]) == facts(reference(model))
    assert not [key for key in file.info("w").attrs if key.startswith("quant_")]


@pytest.mark.parametrize(("scales", "block"), [((1001,), 0), ((1100, 32), 32)])
@pytest.mark.parametrize("real", [np.float32, np.float16])
def test_a_tensor_of_several_chunks_matches_onnxruntime(scales, block, real):
    onnxruntime = pytest.importorskip("onnxruntime", minversion="1.20" if block else None)
    weights = {
        "w": integers(np.int8, (1100, 1001)),
        "s": floats(*scales).astype(real),
        "z": integers(np.int8, scales, 1),
    }
    node = make_node("DequantizeLinear", list(weights), ["y"], axis=1, block_size=block)
    model = model_of([node], weights)
    model.graph.output.add(name="y")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]
    assert facts(packed(model, dequantize=True)[0]["w"]) == facts(expected)


@pytest.mark.parametrize("op", ["Transpose", "Identity"])
def test_the_axis_is_followed_back_to_the_stored_tensor(op):
    nodes = [
        make_node(op, ["w"], ["t"]),
        make_node("DequantizeLinear", ["t", "s"], ["y"], axis=0),
    ]
    model = model_of(nodes, {"w": integers(np.int8, (4, 4)), "s": floats(4)}, outputs=["y"])
    found = packed(model, dequantize=True)[0]["w"]
    assert facts(found.T if op == "Transpose" else found) == facts(reference(model))


def test_a_float_weight_that_the_graph_quantizes_is_not_marked():
    nodes = [
        make_node("QuantizeLinear", ["w", "s"], ["q"]),
        make_node("DequantizeLinear", ["q", "s"], ["d"]),
        make_node("MatMul", ["x", "d"], ["y"]),
    ]
    attrs = attrs_of(model_of(nodes, {"w": floats(2, 2), "s": floats()}))
    assert (attrs["w"]["layer"], attrs["s"]["role"]) == ("linear", "scale")
    assert "quant_scale" not in attrs["w"]


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_onnxruntimes_quantizer_is_undone_under_the_natural_names(tmp_path, form, per_channel):
    quantization = pytest.importorskip("onnxruntime.quantization")
    weights = {
        "onnx::Conv_1": ("conv.weight", floats(4, 4, 1, 1)),
        "onnx::Conv_2": ("conv.bias", floats(4)),
        "onnx::MatMul_3": ("fc.weight", floats(4, 4)),
        "fc.bias": ("fc.bias", floats(4, seed=1)),
        "head.weight": ("head.weight", floats(4, 4, seed=1)),
        "head.bias": ("head.bias", floats(4, seed=2)),
    }
    nodes = [
        make_node("Conv", ["x", "onnx::Conv_1", "onnx::Conv_2"], ["a"], "/conv/Conv"),
        make_node("Flatten", ["a"], ["b"], "/Flatten"),
        make_node("MatMul", ["b", "onnx::MatMul_3"], ["c"], "/fc/MatMul"),
        make_node("Add", ["fc.bias", "c"], ["d"], "/fc/Add"),
        make_node("Gemm", ["d", "head.weight", "head.bias"], ["y"], "/head/Gemm", transB=1),
    ]
    model = model_of(nodes, {name: pair[1] for name, pair in weights.items()}, ["x"], ["y"])
    paths = tmp_path / "float.onnx", tmp_path / "small.onnx"
    onnx.save(model, paths[0])
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, per_channel=per_channel)
    else:

        class Samples(quantization.CalibrationDataReader):
            left = iter([{"x": floats(8, 4, 1, 1)}])

            def get_next(self):
                return next(self.left, None)

        chosen = quantization.QuantFormat[form]
        quantization.quantize_static(*paths, Samples(), chosen, per_channel=per_channel)
    file, _ = packed(paths[1].read_bytes(), dequantize=True)
    for name, expected in weights.values():
        attrs = file.info(name).attrs
        turned = name == "head.weight" and attrs["in_out"]  # the dynamic form turns a Gemm's
        half_a_step = np.abs(expected).max() / 254 * 1.01
        assert np.abs((file[name].T if turned else file[name]) - expected).max() <= half_a_step
        assert (file[name].dtype, attrs["role"]) == (np.float32, name.split(".")[1])


def test_a_convolution_whose_bias_is_added_to_the_integers_is_undone():
    stored = {
        "w_quantized": integers(np.uint8, (3, 2, 1)),
        "w_scale": np.array(0.25, np.float32),
        "w_zero": np.array(3, np.uint8),
        "conv.bias": floats(3),
        "shape": np.array([1, -1, 1]),
    }
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "x_scale", "x_zero"]),
        make_node("Mul", ["x_scale", "w_scale"], ["scale"]),
        make_node("Div", ["conv.bias", "scale"], ["steps"]),
        make_node("Floor", ["steps"], ["whole"]),
        make_node("Cast", ["whole"], ["bias"], to=onnx.TensorProto.INT32),
        make_node("Reshape", ["bias", "shape"], ["column"]),
        make_node("ConvInteger", ["q", "w_quantized", "x_zero", "w_zero"], ["c"]),
        make_node("Add", ["c", "column"], ["sum"]),
        make_node("Cast", ["sum"], ["real"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", ["real", "scale"], ["y"]),
    ]
    model = model_of(nodes, stored, ["x"], ["y"])
    file, _ = packed(model, dequantize=True)
    assert facts(file["w"]) == facts((stored["w_quantized"] - np.float32(3)) / 4)
    assert facts(file["conv.bias"]) == facts(stored["conv.bias"])
    attrs = file.info("conv.bias").attrs
    assert (attrs["layer"], attrs["role"], attrs["spatial_axes"]) == ("conv", "bias", 1)


def quantized_lstm(folder, directions, per_channel):
    quantization = pytest.importorskip("onnxruntime.quantization")
    weights = {"onnx::LSTM_1": floats(directions, 8, 3), "onnx::LSTM_2": floats(directions, 8, 2)}
    way = "bidirectional" if directions == 2 else "forward"
    node = make_node("LSTM", ["x", *weights], ["y"], "/rnn/LSTM", hidden_size=2, direction=way)
    paths = folder / "float.onnx", folder / "small.onnx"
    onnx.save(model_of([node], weights, ["x"], ["y"]), paths[0])
    quantization.quantize_dynamic(*paths, per_channel=per_channel)
    return paths[1].read_bytes(), weights.values()


@pytest.mark.parametrize(("directions", "per_channel"), [(1, False), (1, True), (2, False)])
def test_a_quantized_lstm_is_named_and_said_to_be_turned(tmp_path, directions, per_channel):
    model, weights = quantized_lstm(tmp_path, directions, per_channel)
    file, _ = packed(model, dequantize=True)
    for name, expected in zip(("rnn.weight", "rnn.recurrent_weight"), weights, strict=True):
        attrs = file.info(name).attrs
        assert (attrs["layer"], attrs["gate_order"], attrs["in_out"]) == ("lstm", "iofc", True)
        half_a_step = np.abs(expected).max() / 254 * 1.01
        assert np.abs(file[name].swapaxes(1, 2) - expected).max() <= half_a_step


def test_an_lstm_with_scales_along_two_axes_is_refused(tmp_path):
    with refused("unsupported", "DynamicQuantizeLSTM"):
        packed(quantized_lstm(tmp_path, 2, True)[0], dequantize=True)


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"quant_scale": "gone"}, "lacks 'gone'"),
        ({"quant_scale": "s"}, "no valid axis"),
        ({"quant_scale": "s", "quant_axis": 0}, "does not fit"),
        ({"quant_scale": "s", "quant_axis": 1, "quant_block_size": 2}, "does not fit"),
        ({"quant_scale": "text"}, "real numbers"),
        ({"quant_scale": "s", "quant_axis": 1, "quant_dtype": "int8"}, "not a floating type"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(tmp_path, attrs, words):
    tensors = {"w": integers(np.int8, (2, 3)), "s": floats(3), "text": ["a"]}
    tensorpack.write(tmp_path / "q.tpk", tensors, attrs={"w": attrs})
    with refused("bad_source", "'w'", words):
        tensorpack.pack(tmp_path / "q.tpk", tmp_path / "f.tpk", dequantize=True)


def test_a_weight_in_a_form_that_cannot_be_undone_is_not_passed_off_as_floats():
    node = make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft")
    model = model_of([node], {"w": integers(np.uint8, (2, 1, 16)), "s": floats(2)})
    with refused("unsupported", "'w'", "MatMulNBits"):
        packed(model, dequantize=True)


def microsoft_node(op, inputs, **settings):
    return make_node(op, inputs, ["y"], domain="com.microsoft", **settings)


@pytest.mark.parametrize(
    ("scale_type", "result_type"), [(np.float16, np.float32), (np.float32, np.float16)]
)
def test_the_result_has_the_type_that_the_node_names(tmp_path, scale_type, result_type):
    stored = {"w": np.array([127, 101], np.int8), "s": np.array(0.1, scale_type)}
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(result_type))
    node = make_node("DequantizeLinear", list(stored), ["y"], output_dtype=code)
    onnx.save(model_of([node], stored, opset=23), tmp_path / "m.onnx")
    tensorpack.pack(tmp_path / "m.onnx", tmp_path / "q.tpk")
    tensorpack.pack(tmp_path / "q.tpk", tmp_path / "f.tpk", dequantize=True)
    expected = stored["w"].astype(np.float32) * stored["s"].astype(np.float32)
    assert facts(tensorpack.load(tmp_path / "f.tpk")["w"]) == facts(expected.astype(result_type))


@pytest.mark.parametrize(
    ("dtype", "has_zero_point", "settings"),
    [
        (ml_dtypes.int4, False, {}),
        (ml_dtypes.int4, True, {"quantize_axis": 0}),
        (ml_dtypes.uint4, False, {"quantize_axis": -1}),
        (ml_dtypes.uint4, True, {}),
        (np.uint8, True, {"bits": 8}),
    ],
)
def test_a_block_quantized_table_is_what_onnxruntime_gathers(dtype, has_zero_point, settings):
    onnxruntime = pytest.importorskip("onnxruntime", minversion="1.23")
    require_onnx_arrays_of(np.dtype(dtype).name)
    blocks = (2, 48) if settings.get("quantize_axis") == 0 else (20, 3)
    stored = {"w": integers(dtype, (20, 48)), "rows": np.arange(20), "s": floats(*blocks)}
    if has_zero_point:
        stored["z"] = integers(dtype, blocks, seed=1)
    node = microsoft_node("GatherBlockQuantized", list(stored), block_size=16, **settings)
    model = model_of([node], stored, outputs=["y"])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    assert facts(packed(model, dequantize=True)[0]["w"]) == facts(expected)


OTHER_SCHEMES = {
    "MatMulNBits": [microsoft_node("MatMulNBits", ["x", "w", "s"])],
    "MatMulBnb4": [microsoft_node("MatMulBnb4", ["x", "w", "s"])],
    "QMoE": [microsoft_node("QMoE", ["x", "x", "w", "s"])],
    "GatherBlockQuantized": [microsoft_node("GatherBlockQuantized", ["w", "x", "s"], bits=4)],
    "DequantizeLinear": [
        make_node("Reshape", ["s", "x"], ["reshaped"]),
        make_node("DequantizeLinear", ["w", "reshaped"], ["y"]),
    ],
    "Cast and Mul": [
        make_node("Cast", ["w"], ["real"], to=onnx.TensorProto.FLOAT),
        make_node("Mul", ["real", "s"], ["y"]),
    ],
}


def model_with_scheme(scheme):
    stored = {"w": integers(np.uint8, (2, 16)), "s": floats(2, 1), "other": floats(3)}
    return model_of(OTHER_SCHEMES[scheme], stored, ["x"])


@pytest.mark.parametrize("scheme", OTHER_SCHEMES)
def test_a_scheme_that_cannot_be_undone_is_named_even_after_packing(tmp_path, scheme):
    onnx.save(model_with_scheme(scheme), tmp_path / "m.onnx")
    tensorpack.pack(tmp_path / "m.onnx", tmp_path / "q.tpk", dtype="float16")
    file = tensorpack.read(tmp_path / "q.tpk")
    assert (file["s"].dtype, file["other"].dtype) == (np.float32, np.float16)
    with refused("unsupported", "'w'", scheme, "--exclude"):
        tensorpack.pack(tmp_path / "q.tpk", tmp_path / "f.tpk", dequantize=True)


@pytest.mark.parametrize("choice", [{"exclude": "w"}, {"include": ["s", "other"]}])
def test_a_weight_that_is_left_out_need_not_be_undone(choice):
    file, report = packed(model_with_scheme("MatMulNBits"), dequantize=True, **choice)
    assert list(file) == ["s", "other"]
    assert not [note for note in report.notes if "No tensor" in note.message]


def test_tensors_are_chosen_by_the_names_that_they_have_as_floats():
    stored = {"w_quantized": integers(np.int8, (2,)), "s": floats(), "other": floats(3)}
    model = model_of([make_node("DequantizeLinear", ["w_quantized", "s"], ["y"])], stored)
    assert list(packed(model, dequantize=True, include="w")[0]) == ["w"]


@pytest.mark.network
def test_quantized_minilm_comes_within_half_a_step_of_the_float_model(tmp_path):
    tensorpack.pack(minilm("model_quantized"), tmp_path / "q.tpk")
    tensorpack.pack(tmp_path / "q.tpk", tmp_path / "f.tpk", dequantize=True)
    small, found = tensorpack.read(tmp_path / "q.tpk"), tensorpack.load(tmp_path / "f.tpk")
    expected = tensorpack.load(minilm("model"))
    assert set(found) == set(expected)
    names = [name for name in expected if f"{name}_quantized" in small and "::" not in name]
    assert len(names) == 39
    for name in names:
        step = small[small.info(f"{name}_quantized").attrs["quant_scale"]]
        error = np.abs(found[name] - expected[name])
        assert (error <= step * 0.501).all()
        assert error.mean() < 0.01
