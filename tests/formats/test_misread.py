"""Intact files that are easy to misread, or to call damaged."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, refused, run

MEAN = np.arange(12, dtype="<f4").reshape(1, 3, 2, 2)


def field(number, body):
    """A short field of a protobuf message. Caffe's layers are its field 100."""
    tag = b"\xa2\x06" if number == 100 else bytes([number << 3 | 2])
    return tag + bytes([len(body)]) + body


def blob(array):
    return field(7, field(1, bytes(array.shape))) + field(5, array.astype("<f4").tobytes())


def caffe_layer(*arrays):
    blobs = b"".join(field(7, blob(array)) for array in arrays)
    return field(100, field(1, b"fc") + field(2, b"InnerProduct") + blobs)


def gguf_row(type_code, count, blocks):
    head = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, 1) + b"w"
    head += struct.pack("<IQIQ", 1, count, type_code, 0)
    return head + bytes(-len(head) % 32) + blocks + bytes(-len(blocks) % 32)


def test_caffes_mean_is_one_tensor(tmp_path):
    sizes = b"\x08\x01\x10\x03\x18\x02\x20\x02"
    (tmp_path / "mean.binaryproto").write_bytes(sizes + field(5, MEAN.tobytes()))
    (got,) = tensorpack.load(tmp_path / "mean.binaryproto").values()
    np.testing.assert_array_equal(got, MEAN, strict=True)


def test_caffes_solver_state_gives_its_history(tmp_path):
    state = b"\x08\x07" + field(2, b"a.caffemodel") + field(3, blob(MEAN)) + field(3, blob(-MEAN))
    (tmp_path / "a.solverstate").write_bytes(state)
    got = tensorpack.load(tmp_path / "a.solverstate")
    np.testing.assert_array_equal(list(got.values()), [MEAN, -MEAN])


def test_two_caffe_layers_of_one_name_are_kept_apart(tmp_path):
    second = caffe_layer(np.full((2, 2), 2), np.full(2, 2))
    (tmp_path / "a.caffemodel").write_bytes(caffe_layer(np.ones((2, 2))) + second)
    with pytest.warns(tensorpack.TensorPackWarning, match="fc_2"):
        got = tensorpack.load(tmp_path / "a.caffemodel")
    firsts = {name: array.flat[0] for name, array in got.items()}
    assert firsts == {"fc.weight": 1, "fc_2.weight": 2, "fc_2.bias": 2}


@pytest.mark.parametrize(("type_code", "count", "size"), [(42, 64, 18), (9, 32, 36)])
def test_gguf_blocks_have_ggmls_sizes_and_count_as_their_values(type_code, count, size, tmp_path):
    blocks = bytes(range(2 * size))
    (tmp_path / "a.gguf").write_bytes(gguf_row(type_code, 2 * count, blocks))
    assert tensorpack.load(tmp_path / "a.gguf")["w"].tobytes() == blocks
    assert tensorpack.pack(tmp_path / "a.gguf", tmp_path / "a.tpk").parameters == 2 * count


def test_a_dataset_with_a_missing_filter_does_not_block_the_others(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["plain"] = np.ones(2)
        unknown = {"chunks": (4,), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("z", (4,), "f8", **unknown).id.write_direct_chunk((0,), bytes(32))
    assert tensorpack.load(tmp_path / "a.h5", names=["plain"])["plain"].tolist() == [1, 1]
    with refused("unsupported", "filter"):
        tensorpack.load(tmp_path / "a.h5")


def test_keras_bfloat16_is_not_taken_for_bytes():
    pytest.importorskip("h5py")
    kernel = tensorpack.load(SOURCES / "keras/bfloat16_untyped.h5")["fc.kernel"]
    assert (kernel.dtype.name, kernel.shape) == ("bfloat16", (4, 3))


def test_a_pickled_keras_model_gives_its_weights():
    pytest.importorskip("h5py")
    assert tensorpack.load(SOURCES / "keras/pickled.pkl")["a.kernel"].shape == (4, 4)


def test_a_pickle_whose_line_ends_were_changed_is_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"w": MEAN}, 0).replace(b"\n", b"\r\n"))
    with refused("text_mode", "a.pkl"):
        tensorpack.load(tmp_path / "a.pkl")


def test_a_saved_model_gives_the_constants_of_its_graph():
    pytest.importorskip("google_crc32c")
    got = tensorpack.load(SOURCES / "tensorflow/saved_model_constants")
    (weight,) = (array for array in got.values() if array.ndim == 2)
    np.testing.assert_array_equal(weight, np.arange(2000).reshape(2, 1000))


def test_a_graph_that_is_not_frozen_says_so():
    with pytest.warns(tensorpack.TensorPackWarning, match="not frozen"):
        tensorpack.load(SOURCES / "tensorflow/unfrozen.pb")


def test_an_older_checkpoint_does_not_pass_for_the_latest(tmp_path):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-9"\n')
    (tmp_path / "model.ckpt-8.index").touch()
    with refused("io", "model.ckpt-9.index"):
        tensorpack.load(tmp_path)


def test_a_bin_target_is_a_pytorch_file(tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"w": MEAN})
    tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "pytorch_model.bin")
    assert tensorpack.info(tmp_path / "pytorch_model.bin").format == "pytorch"


def test_stats_sees_a_nan_inside_a_gguf_block(tmp_path):
    pytest.importorskip("gguf")
    q4_0 = 2
    block = np.float16("nan").tobytes() + bytes(16)
    (tmp_path / "a.gguf").write_bytes(gguf_row(q4_0, 32, block))
    assert run("stats", tmp_path / "a.gguf", "--check").exit_code == 1


def test_a_tensor_that_comfyui_reshaped_gets_its_shape_back(tmp_path):
    gguf = pytest.importorskip("gguf")
    values = np.arange(512, dtype="float32")
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "flux")
    writer.add_array("comfy.gguf.orig_shape.w", [8, 64])
    writer.add_tensor("w", values.reshape(2, 256))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    np.testing.assert_array_equal(tensorpack.load(tmp_path / "a.gguf")["w"], values.reshape(8, 64))


def test_a_safetensors_tensor_of_an_unknown_type_does_not_block_the_others(tmp_path):
    entries = {
        "odd": {"dtype": "F3", "shape": [2], "data_offsets": [0, 1]},
        "w": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]},
    }
    header = json.dumps(entries).encode()
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\0\7")
    assert tensorpack.load(tmp_path / "a.safetensors", names=["w"])["w"].tolist() == [7]


def test_a_shared_keras_layer_does_not_shift_its_neighbours_names(tmp_path):
    h5py = pytest.importorskip("h5py")

    def layer(class_name, name, **settings):
        return {"class_name": class_name, "config": {"name": name, **settings}}

    first, shared, last = (layer("Dense", name) for name in ("dense", "dense_1", "dense_2"))
    inner = layer("Functional", "inner", layers=[shared])
    config = layer("Functional", "top", layers=[first, inner, shared, last])
    places = ["layers/dense", "layers/functional/layers/dense", "layers/dense_1"]
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        file.create_group("vars")
        file.create_group("layers/functional/vars")
        for number, place in enumerate(places):
            file[f"{place}/vars/0"] = np.full((2, 2), number, "f4")
    with zipfile.ZipFile(tmp_path / "a.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("model.weights.h5", weights.getvalue())

    got = {name: array[0, 0] for name, array in tensorpack.load(tmp_path / "a.keras").items()}
    assert got == {"dense.kernel": 0, "inner.dense_1.kernel": 1, "dense_2.kernel": 2}
