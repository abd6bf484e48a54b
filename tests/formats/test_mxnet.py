"""MXNet files in the layouts that the samples lack, and the graph beside a checkpoint."""

import io
import json
import shutil
import struct

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, facts, peak_megabytes, refused

SAMPLES = SOURCES / "mxnet"
V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + n) for n in range(3))
DENSE = struct.pack("<i", 0)
W = np.float32([[1, 2, 3], [4, 5, 6]])


def shape(*sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def on_gpu(flag=0):
    return struct.pack("<3i", 2, 1, flag)


def dense(array, flag=0):
    return V2 + DENSE + shape(*array.shape) + on_gpu(flag) + array.tobytes()


def params(arrays):
    names = b"".join(struct.pack("<Q", len(name)) + name.encode() for name in arrays)
    count = struct.pack("<Q", len(arrays))
    return struct.pack("<2Q", 0x112, 0) + count + b"".join(arrays.values()) + count + names


def load(data):
    return tensorpack.load(io.BytesIO(data))


def pack(source):
    report = tensorpack.pack(source, target := io.BytesIO())
    return tensorpack.read(target), {note.kind: note.names for note in report.notes}


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<3I", 2, 2, 3),
        V1 + shape(2, 3),
        V2 + DENSE + shape(2, 3),
        V3 + DENSE + shape(2, 3),
    ],
    ids=["oldest", "V1", "V2", "V3"],
)
def test_every_version_of_an_array_is_read(start):
    assert all_facts(load(params({"w": start + on_gpu() + W.tobytes()}))) == {"w": facts(W)}


@pytest.mark.parametrize(
    ("flag", "dtype"), list(enumerate(["i2", "u2", "u4", "u8", ml_dtypes.bfloat16], 8))
)
def test_the_later_types_are_read(flag, dtype):
    assert facts(load(params({"w": dense(W.astype(dtype), flag)}))["w"]) == facts(W.astype(dtype))


@pytest.mark.parametrize(
    "none", [bytes(4), V1 + shape(), V2 + DENSE + shape(), V3 + DENSE + struct.pack("<i", -1)]
)
def test_a_name_with_no_array_is_reported(none):
    file, notes = pack(io.BytesIO(params({"none": none, "w": dense(W)})))
    assert (all_facts(file), notes) == ({"w": facts(W)}, {"left_out": ("none",)})


def test_an_argument_and_an_auxiliary_of_one_name_are_both_kept():
    file, notes = pack(io.BytesIO(params({"arg:x": dense(W), "aux:x": dense(W + 1)})))
    assert all_facts(file) == all_facts({"x": W, "x_2": W + 1})
    assert notes == {"renamed": ("'x' to 'x_2'",)}


def test_a_sparse_row_outside_the_shape_is_refused():
    start = V2 + struct.pack("<i", 1) + shape(2, 3) + shape(4, 3) + on_gpu()
    array = start + struct.pack("<i", 6) + shape(2) + W.tobytes()
    assert load(params({"w": array + struct.pack("<2q", 0, 3)}))["w"][3].tolist() == [4, 5, 6]
    with refused("bad_source", "'w'", "outside its shape"):
        load(params({"w": array + struct.pack("<2q", 0, 4)}))


def test_a_file_cut_anywhere_is_called_cut():
    data = (SAMPLES / "sparse_row_and_csr.params").read_bytes()
    for size in range(16, len(data)):
        with refused("truncated"):
            load(data[:size])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (params({"w": dense(W)}) + b"x", "after its last name"),
        (params({"w": dense(W, 13)}), "no type 13"),
        (params({"w": V2 + DENSE + shape(-2, -3) + on_gpu() + W.tobytes()}), "negative size"),
        (params({"w": struct.pack("<I", 10**9)}), "dimensions"),
    ],
    ids=["appended", "type", "shape", "rank"],
)
def test_damage_is_named(data, words):
    with refused("bad_source", words):
        load(data)


def test_the_graph_beside_a_checkpoint_gives_layers_and_groups():
    file, _ = pack(SAMPLES / "module_checkpoint-0003.params")
    conv = {"node": "conv2", "op": "Convolution", "layer": "conv", "groups": 2, "spatial_axes": 2}
    conv["layer_name"] = "conv2"
    assert file.info("conv2_bias").attrs == {**conv, "role": "bias"}
    assert file.info("conv2_weight").attrs == {
        **conv,
        "role": "weight",
        "kernel_shape": [3, 3],
        "strides": [1, 1],
        "pads": [0, 0, 0, 0],
        "dilations": [1, 1],
    }
    assert file.info("fc1_weight").attrs["in_out"] is False
    norm = {"node": "bn1", "op": "BatchNorm", "layer": "batch_norm", "epsilon": 0.001}
    norm["layer_name"] = "bn1"
    assert file.info("bn1_moving_var").attrs == {**norm, "role": "running_var"}


def attrs_under(folder, op, settings, weight, key="attrs"):
    variables = [{"op": "null", "name": name, "inputs": []} for name in ("data", "w")]
    node = {"op": op, "name": "layer", key: settings, "inputs": [[0, 0], [1, 0]]}
    (folder / "net-symbol.json").write_text(json.dumps({"nodes": [*variables, node]}))
    (folder / "net-0000.params").write_bytes(params({"arg:w": dense(np.zeros(weight, "f4"))}))
    return pack(folder / "net-0000.params")[0].info("w").attrs


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_graphs_of_every_age_are_understood(key, tmp_path):
    settings = {"kernel": "(3L, 1L)", "num_filter": "6", "num_group": "3", "pad": "[1, 0]"}
    attrs = attrs_under(tmp_path, "Deconvolution", settings, (9, 2, 3, 1), key)
    assert (attrs["layer"], attrs["groups"], attrs["pads"]) == ("conv_transpose", 3, [1, 0, 1, 0])


@pytest.mark.parametrize("odd", [{"num_filter": "5"}, {"kernel": "(1, 1)"}, {"layout": "NHWC"}])
def test_a_weight_of_another_shape_or_layout_claims_no_layer(odd, tmp_path):
    settings = {"kernel": "(3, 3)", "num_filter": "4", **odd}
    assert "layer" not in attrs_under(tmp_path, "Convolution", settings, (4, 3, 3, 3))


@pytest.mark.parametrize(
    ("settings", "role"), [({}, "state"), ({"fix_gamma": "False"}, "weight")], ids=str
)
def test_a_gamma_that_mxnet_passes_over_is_not_marked_as_a_weight(settings, role, tmp_path):
    assert attrs_under(tmp_path, "BatchNorm", settings, (3,))["role"] == role


def test_a_missing_graph_is_no_fault_and_a_damaged_one_is_reported(tmp_path):
    source = shutil.copy(SAMPLES / "module_checkpoint-0003.params", tmp_path / "net-0003.params")
    alone, notes = pack(source)
    assert (notes, alone.info("conv2_weight").attrs) == ({}, {})
    (tmp_path / "net-symbol.json").write_text('{"nodes": [{"op"')
    file, notes = pack(source)
    assert (notes, all_facts(file)) == ({"left_out": ("net-symbol.json",)}, all_facts(alone))


@pytest.mark.large
@pytest.mark.linux
def test_one_tensor_of_two_gigabytes_packs_in_little_memory(tmp_path):
    source, last = tmp_path / "big.params", struct.pack("<f", 1.5)
    before, after = params({"w": V2 + DENSE + shape(2**15, 2**14) + on_gpu() + last}).split(last)
    with source.open("wb") as file:
        file.write(before)
        file.seek(2**31 - 4, io.SEEK_CUR)
        file.write(last + after)
    assert peak_megabytes("pack", source, tmp_path / "big.tpk") < 200
    assert tensorpack.read(tmp_path / "big.tpk").slice("w")[-1, -2:].tolist() == [0, 1.5]
    (tmp_path / "big.tpk").unlink()


@pytest.mark.parametrize("name", ["all_dtypes", "gluon_save_parameters", "module_checkpoint-0003"])
def test_unpack_writes_the_bytes_that_mxnet_wrote(name, tmp_path):
    tensorpack.pack(SAMPLES / f"{name}.params", tmp_path / "a.tpk")
    tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.params")
    assert (tmp_path / "a.params").read_bytes() == (SAMPLES / f"{name}.params").read_bytes()


def test_every_parameter_can_be_made_a_double(tmp_path):
    source = SAMPLES / "module_checkpoint-0003.params"
    tensorpack.unpack(source, tmp_path / "a.params", dtype="float64")
    want = {name: array.astype("f8") for name, array in tensorpack.load(source).items()}
    assert want["conv2_weight"].ndim == 4
    assert all_facts(tensorpack.load(tmp_path / "a.params")) == all_facts(want)


def test_a_renamed_running_mean_is_still_an_auxiliary_state(tmp_path):
    source = SAMPLES / "module_checkpoint-0003.params"
    tensorpack.unpack(source, tmp_path / "a.params", rename={"bn1_moving_mean": "mean"})
    assert b"aux:mean" in (tmp_path / "a.params").read_bytes()


def test_what_mxnet_lacks_is_mapped_exactly_and_reported(tmp_path):
    tensors = {"w": W, "tied": W, "step": np.int64(3), "small": W.astype(ml_dtypes.float8_e4m3fn)}
    tensorpack.write(tmp_path / "a.tpk", tensors, metadata={"epoch": 1}, order="F", byteorder="big")
    report = tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.params")
    want = {"w": W, "tied": W, "step": np.int64([3]), "small": W}
    assert all_facts(tensorpack.load(tmp_path / "a.params")) == all_facts(want)
    named = [note.names for note in report.notes]
    assert named == [("small to float32",), ("step",), ("tied",), ("epoch",)]


@pytest.mark.parametrize(("dtype", "wider"), [("i2", "i4"), ("u2", "i4"), ("u4", "i8")])
def test_integers_that_mxnet_cannot_load_are_widened(dtype, wider, tmp_path):
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    tensorpack.write(tmp_path / "a.tpk", {"x": extremes})
    tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.params")
    assert facts(tensorpack.load(tmp_path / "a.params")["x"]) == facts(extremes.astype(wider))


@pytest.mark.parametrize("array", [np.array(["a"]), np.complex64([1j]), np.uint64([1])])
def test_a_type_with_no_exact_form_is_refused_before_anything_is_written(array, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"x": array})
    with refused("cannot_represent", "'x'", "--exclude"):
        tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.params")
    assert not (tmp_path / "a.params").exists()
