import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorpack
from tensorpack._analysis.doctor.report import SAMPLE_LENGTH
from tests.formats.onnx.test_onnx import floats, model_of
from tests.support import SOURCES, all_facts, facts, fingerprint, run, run_json

TRUTH = json.loads((SOURCES / "raw/truth.json").read_text())["files"]
WEIGHTS = np.random.default_rng(1).normal(0, 0.03, 2048).astype("<f4")
MODEL = {
    "conv.weight": WEIGHTS[:1200].reshape(16, 3, 5, 5),
    "conv.bias": np.zeros(16, np.float32),
    "fc.weight": WEIGHTS[1200:2040].reshape(10, 84),
    "gain": WEIGHTS[2040:2041],
}


def examined(data, name="dump.bin", **options):
    Path(name).write_bytes(data)
    return tensorpack.doctor(name, **options)


@pytest.mark.parametrize("name", TRUTH)
def test_its_command_recovers_each_torch7_dump(name, recover):
    truth, found = TRUTH[name], tensorpack.doctor(SOURCES / "raw" / name)
    best = found.candidates[0]
    assert (best.dtype, best.offset) == (truth["dtype"], truth["byte_offset"])
    assert ("text" if best.encoding == "ascii" else best.byteorder) == truth["byte_order"]
    assert found.repeats == truth.get("repeats", 1) == best.count / truth["count"]
    assert (found.verdict, found.ok) == ("dump", "repair" not in truth)
    assert fingerprint(recover(found)["weights"])["sha256"] == truth["sha256"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("byteorder", "header"), [("little", b"model v1\xff\x7f\x7f"), ("big", b"")]
)
def test_each_type_and_order_is_told_apart(dtype, byteorder, header):
    values = WEIGHTS.astype(dtype)
    Path("d").write_bytes(header + (values.byteswap() if byteorder == "big" else values).tobytes())
    best = run_json("doctor", "d")["candidates"][0]
    found = best["dtype"], best["byteorder"], best["offset"], best["count"], best["encoding"]
    assert found == (values.dtype.name, byteorder, len(header), 2048, "binary")


@pytest.mark.parametrize(
    ("header", "values"),
    [
        (b"", np.append(np.zeros(300, "<f4"), WEIGHTS)),
        (b"", np.append(np.full(7, 30, "<f4"), WEIGHTS)),
        (b"", np.append(np.frombuffer(b"\x08\x07\x12\x3c", "<f4"), WEIGHTS)),  # starts as ONNX does
        (b"", WEIGHTS.astype(ml_dtypes.bfloat16).astype("<f4")),
        (b"", np.arange(24, dtype="<f4")),
        (b"", WEIGHTS * (WEIGHTS > 0.03)),
        (b"", np.round(WEIGHTS * 900).astype(np.int8)),
        (struct.pack("<2q", 7, 11), WEIGHTS[:77]),
        (b"a long note. " * 100, WEIGHTS),
    ],
    ids=["zeros", "large", "signature", "widened", "whole", "pruned", "int8", "dimensions", "note"],
)
def test_unusual_values_are_kept_and_headers_are_not(header, values, recover):
    found = examined(header + values.tobytes(), "weights.t7")
    assert facts(recover(found)["weights"]) == facts(values)


def test_text_after_a_title_keeps_its_precision(recover, random):
    values = random.normal(size=50)
    found = examined(("layer,1\n" + "\n".join(map(str, values))).encode())
    assert facts(recover(found)["weights"]) == facts(values)


def test_it_says_when_it_cannot_tell(random):
    for size in 1, 40, 1000, 100_001:
        assert examined(random.bytes(size)).verdict == "noise"
    assert run("doctor", "dump.bin").exit_code == 1
    assert examined(b"Nothing but words.\n" * 50).verdict == "noise"
    assert examined(bytes(5000)).code == "zero_filled"
    assert examined(WEIGHTS.tobytes() + b"x" + WEIGHTS.tobytes()[:-1]).verdict == "mixed"
    # The low bytes of float16 are all but random: cut by one, it is also big-endian from byte 1.
    cut = examined((WEIGHTS[:1001] / 8).astype("<f2").tobytes()[:-1])
    assert cut.verdict == "ambiguous"
    assert {(c.byteorder, c.offset) for c in cut.candidates[:2]} == {("little", 0), ("big", 1)}


def test_an_alias_and_its_original_count_as_one():
    node = onnx.helper.make_node("MatMul", ["x", "val_1"], ["y"], "/fc/MatMul")
    onnx.save(model_of([node], {"val_1": floats(2, 2)}), "m.onnx")
    assert list(tensorpack.load("m.onnx")) == ["val_1", "fc.weight"]
    assert "its 1 tensor reads" in tensorpack.doctor("m.onnx").explanation[0]


def test_a_file_with_a_header_is_not_taken_for_a_dump():
    path = SOURCES / "torch7/cudnn_alexnet_groups.t7"
    assert tensorpack.doctor(path).verdict == "sound"
    assert "--raw" not in tensorpack.doctor(SOURCES / "torch7/bare_tensor.t7").command
    cut = examined(path.read_bytes()[:-999])
    assert (cut.verdict, cut.candidates) == ("damaged", ())


@pytest.mark.parametrize(
    ("dtype", "order", "header"), [("<f4", "C", b""), (">f8", "F", b"abc"), ("<f2", "C", b"\1\2")]
)
def test_against_finds_every_tensor_among_other_bytes(dtype, order, header, recover):
    tensorpack.write("model.tpk", {**MODEL, "absent": -WEIGHTS})
    data, offsets = b"", {}
    for name in reversed(MODEL):
        data += header * name.endswith("weight")
        offsets[name] = (len(data),)
        data += MODEL[name].astype(dtype).tobytes(order)
    found = examined(data, against="model.tpk")
    assert {p.name: p.offsets for p in found.placements} == offsets
    assert found.missing == ("absent",)
    wanted = {name: w.astype(dtype[1:]) for name, w in MODEL.items()}
    assert all_facts(recover(found)) == all_facts(wanted)


@pytest.mark.parametrize("how", ["binary", "crlf", "ascii"])
def test_against_explains_a_storage_written_once_for_each_layer(how, recover):
    tensorpack.write("model.tpk", MODEL)
    flat = np.tile(np.concatenate([w.ravel() for w in MODEL.values()]), 3)
    data = {
        "binary": flat.tobytes(),
        "crlf": flat.tobytes().replace(b"\n", b"\r\n"),
        "ascii": " ".join(f"{x:.9g}" for x in flat).encode(),
    }
    found = examined(data[how], against="model.tpk")
    assert found.repeats == 3 and "once for each layer" in found.explanation[1]
    assert all_facts(recover(found)) == all_facts(MODEL)


def test_against_another_model_finds_nothing():
    tensorpack.write("model.tpk", MODEL)
    found = examined((WEIGHTS * 2).tobytes(), against="model.tpk")
    assert (found.ok, found.placements, found.missing) == (False, (), tuple(MODEL))


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        (f"1 {2**63 - 1}", "int64"),
        (f"1 {2**64 - 1}", "uint64"),
        (f"-1 {2**64 - 1}", "float64"),
        ("0.5 " * SAMPLE_LENGTH + "1e39", "float64"),
    ],
    ids=["int64", "uint64", "no integer type", "past the sample"],
)
def test_text_gets_a_type_whose_range_holds_every_number(text, dtype, recover):
    (weights,) = recover(examined(text.encode())).values()
    assert facts(weights) == facts(np.array(text.split(), dtype))
