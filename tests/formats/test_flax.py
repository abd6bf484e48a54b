"""Flax's checkpoints, encoded here by hand. test_sources.py compares the samples' values."""

import json
import struct

import numpy as np
import pytest

import tensorpack
from tests.support import refused


def encoded(value):
    """MessagePack for small dicts, texts, numbers and vectors of float32."""
    if value is True:
        return b"\xc3"
    if isinstance(value, int):
        return bytes([value])
    if isinstance(value, str):
        return bytes([0xA0 + len(value)]) + value.encode()
    if isinstance(value, dict):
        pairs = b"".join(encoded(key) + encoded(item) for key, item in value.items())
        return bytes([0x80 + len(value)]) + pairs
    data = struct.pack(f"<{len(value)}f", *value)
    array = bytes([0x93, 0x91, len(value)]) + encoded("float32") + bytes([0xC4, len(data)]) + data
    return bytes([0xC7, len(array), 1]) + array


def saved(folder, value):
    (folder / "a.msgpack").write_bytes(encoded(value))
    return folder / "a.msgpack"


def test_restore_gives_the_nesting(tmp_path):
    state = tensorpack.restore(saved(tmp_path, {"params": {"bias": [1, 2]}, "step": 3}))
    assert state["step"] == 3
    np.testing.assert_array_equal(state["params"]["bias"], np.float32([1, 2]), strict=True)


def test_the_chunks_of_a_large_array_are_joined(tmp_path):
    chunked = {
        "__msgpack_chunked_array__": True,
        "shape": {"0": 2, "1": 2},
        "chunks": {"0": [1, 2, 3], "1": [4]},
    }
    got = tensorpack.load(saved(tmp_path, {"w": chunked, "b": [0]}))
    assert got["w"].tolist() == [[1, 2], [3, 4]]


def test_an_array_that_orbax_keeps_elsewhere_is_reported(tmp_path):
    with pytest.warns(tensorpack.TensorPackWarning, match="Orbax"):
        tensorpack.load(saved(tmp_path, {"b": [0], "w": "PLACEHOLDER://w"}))


def test_a_cut_file_is_refused(tmp_path):
    (tmp_path / "a.msgpack").write_bytes(encoded({"w": [1, 2]})[:-1])
    with refused("truncated", "a.msgpack"):
        tensorpack.load(tmp_path / "a.msgpack")


def test_a_folder_of_shards_is_read_through_its_index(tmp_path):
    shards = {"a": "flax_model-00001-of-00002.msgpack", "b": "flax_model-00002-of-00002.msgpack"}
    for number, (layer, shard) in enumerate(shards.items()):
        (tmp_path / shard).write_bytes(encoded({layer: {"bias": [number]}}))
    index = {"weight_map": {f"{layer}/bias": shard for layer, shard in shards.items()}}
    (tmp_path / "flax_model.msgpack.index.json").write_text(json.dumps(index))
    got = tensorpack.load(tmp_path)
    assert {name: array.tolist() for name, array in got.items()} == {"a.bias": [0], "b.bias": [1]}
