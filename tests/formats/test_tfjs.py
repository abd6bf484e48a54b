"""TensorFlow.js's models. test_sources.py compares the samples' values."""

import json

import numpy as np

import tensorpack
from tests.support import SOURCES, all_facts, refused

PAIR = {"name": "w", "shape": [2], "dtype": "float32"}


def model(folder, entry, shard):
    manifest = [{"paths": ["shard.bin"], "weights": [entry]}]
    (folder / "model.json").write_text(json.dumps({"weightsManifest": manifest}))
    (folder / "shard.bin").write_bytes(shard)
    return folder


def test_a_folder_stands_for_its_model_json():
    folder = SOURCES / "tfjs/tfjs_layers"
    assert all_facts(tensorpack.load(folder)) == all_facts(tensorpack.load(folder / "model.json"))


def test_quantized_weights_stay_integers_until_they_are_dequantized(tmp_path):
    entry = {**PAIR, "quantization": {"dtype": "uint8", "scale": 0.5, "min": -1}}
    source = model(tmp_path, entry, bytes([0, 5]))
    assert tensorpack.load(source)["w"].dtype == np.uint8
    tensorpack.pack(source, tmp_path / "a.tpk", dequantize=True)
    assert tensorpack.load(tmp_path / "a.tpk")["w"].tolist() == [-1, 1.5]


def test_strings_are_read(tmp_path):
    source = model(tmp_path, {**PAIR, "dtype": "string"}, b"\2\0\0\0hi\0\0\0\0")
    assert tensorpack.load(source)["w"].tolist() == ["hi", ""]


def test_a_short_shard_is_refused(tmp_path):
    with refused("truncated", "take 8 bytes"):
        tensorpack.load(model(tmp_path, PAIR, bytes(7)))
