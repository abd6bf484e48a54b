"""Keras's files. test_sources.py checks the values and names of the samples that Keras wrote."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, refused

pytestmark = pytest.mark.usefixtures("h5py")

KERAS = SOURCES / "keras"
WITH_CONFIG = ["keras2.keras", "keras3.keras", "keras3.h5"]
MATRIX = np.ones((2, 3), np.float32)
VECTOR = np.ones(3, np.float32)


def attrs_of(path):
    return {tensor.name: tensor.attrs for tensor in tensorpack.info(path).tensors}


def rezipped(sample, target, method=zipfile.ZIP_STORED, **changes):
    """A copy of a .keras, with members added or replaced."""
    with zipfile.ZipFile(KERAS / sample) as old, zipfile.ZipFile(target, "w", method) as new:
        members = {name: old.read(name) for name in old.namelist()}
        for name, content in {**members, **changes}.items():
            new.writestr(name, content)
    return target


def write_named(h5py, path, layers):
    """A file of weights as Keras 1 and 2 lay it out, from each layer's weights by path."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = [name.encode() for name in layers]
        for name, weights in layers.items():
            group = file.create_group(name)
            group.attrs["weight_names"] = [weight.encode() for weight in weights]
            group.update(weights)
    return path


def write_datasets(h5py, path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


@pytest.mark.parametrize("sample", [*WITH_CONFIG, "keras2_weights_only.h5", "small.weights.h5"])
def test_a_kernel_is_not_described_as_one_with_its_channels_first(sample):
    listing = tensorpack.info(KERAS / sample)
    assert (listing.format, listing.notes) == ("keras", ())
    attrs = attrs_of(KERAS / sample)
    assert not {"layer", "groups"} & {*attrs["conv1.kernel"], *attrs["conv1.bias"]}
    assert attrs["conv1.kernel"].get("axes", "12io").replace("g", "") == "12io"


@pytest.mark.parametrize("sample", WITH_CONFIG)
def test_layers_with_the_axes_of_the_spec_are_described(sample):
    attrs = attrs_of(KERAS / sample)
    dense = {"layer": "linear", "role": "weight", "op": "Dense", "node": "fc", "in_out": True}
    assert dense.items() <= attrs["fc.kernel"].items()
    norm = {"layer": "batch_norm", "role": "running_var", "epsilon": 0.001}
    assert norm.items() <= attrs["bn1.moving_variance"].items()
    lstm = {"layer": "lstm", "gate_order": "ifco", "hidden_size": 2, "direction": "forward"}
    assert lstm.items() <= attrs["rnn.recurrent_kernel"].items()
    assert json.loads(tensorpack.info(KERAS / sample).metadata["model_config"])["config"]["layers"]


@pytest.mark.parametrize("sample", ["keras2_nested.h5", "keras3_nested.keras"])
def test_each_half_of_a_bidirectional_layer_has_its_direction(sample):
    attrs = attrs_of(KERAS / sample)
    assert attrs["bi.forward_gru.kernel"]["direction"] == "forward"
    assert attrs["bi.backward_gru.kernel"]["direction"] == "reverse"
    assert attrs["bi.backward_gru.bias"]["linear_before_reset"] is True


def test_a_recurrent_layer_has_no_kind_unless_its_settings_are_known():
    assert "layer" not in attrs_of(KERAS / "small.weights.h5")["rnn.kernel"]


@pytest.mark.parametrize(
    ("layer", "paths", "names"),
    [
        ("dense_1", ["dense_1_W", "dense_1_b:0"], ["dense_1.W", "dense_1.b"]),
        ("fc", ["fc_3/kernel:0", "fc_3/bias_1:0"], ["fc.kernel", "fc.bias"]),
        ("conv1/conv", ["conv1/conv/kernel:0"], ["conv1/conv.kernel"]),
        ("mine", ["mine/w_1:0", "mine/w_2:0"], ["mine.w_1", "mine.w_2"]),
        ("r", ["r/a_cell/bias:0", "r/b_cell/bias:0"], ["r.a_cell.bias", "r.b_cell.bias"]),
    ],
)
def test_the_paths_of_older_versions_become_names(h5py, tmp_path, layer, paths, names):
    path = write_named(h5py, tmp_path / "a.h5", {layer: dict.fromkeys(paths, VECTOR)})
    assert list(tensorpack.load(path)) == names


def test_what_the_lists_forget_is_kept_and_what_they_invent_is_reported(h5py, tmp_path):
    path = write_named(h5py, tmp_path / "a.h5", {"a": {"w:0": VECTOR}, "b": {"w:0": VECTOR}})
    with h5py.File(path, "a") as file:
        del file.attrs["layer_names"]
        file.attrs.update(layer_names0=[b"b"], layer_names1=[b"a", b"absent"])
        file["a/extra"] = MATRIX
    listing = tensorpack.info(path)
    assert [tensor.name for tensor in listing.tensors] == ["b.w", "a.w", "a.extra"]
    assert [note.names for note in listing.notes] == [("absent",)]


@pytest.mark.parametrize(
    "folder", ["layers/dense", "layers\\dense", "_layer_checkpoint_dependencies/dense"]
)
def test_a_layer_with_no_name_is_called_after_its_class(h5py, tmp_path, folder):
    datasets = {f"{folder}/vars/0": MATRIX, f"{folder}/vars/1": VECTOR}
    path = write_datasets(h5py, tmp_path / "a.weights.h5", datasets)
    assert list(tensorpack.load(path)) == ["dense.kernel", "dense.bias"]


def test_weights_that_cannot_be_told_keep_their_numbers(h5py, tmp_path):
    datasets = {
        "layers/dense/vars/0": MATRIX.astype(np.int8),  # quantized, so the next one is a scale
        "layers/dense/vars/1": VECTOR,
        **{f"layers/batch_normalization/vars/{number}": VECTOR for number in range(3)},
        "layers/mine/vars/0": MATRIX,
    }
    attrs = attrs_of(write_datasets(h5py, tmp_path / "a.weights.h5", datasets))
    norm = [f"batch_normalization.{name}" for name in ("0", "moving_mean", "moving_variance")]
    assert list(attrs) == [*norm, "dense.0", "dense.1", "mine.0"]
    assert not any("layer" in tensor_attrs for tensor_attrs in attrs.values())


def test_a_layer_is_not_given_its_neighbours_name(tmp_path):
    with zipfile.ZipFile(KERAS / "keras2.keras") as archive:
        config = json.loads(archive.read("config.json"))
    config["config"]["layers"].insert(1, {"class_name": "Dense", "config": {"name": "shared"}})
    path = rezipped("keras2.keras", tmp_path / "a.keras", **{"config.json": json.dumps(config)})
    assert {"conv1.kernel", "layers/dense.kernel"} <= attrs_of(path).keys()
    assert any("layers/dense" in note.message for note in tensorpack.info(path).notes)


def test_another_file_with_a_group_called_vars_is_plain_hdf5(h5py, tmp_path):
    path = write_datasets(h5py, tmp_path / "a.h5", {"vars/x": VECTOR, "layers/0": MATRIX})
    assert tensorpack.info(path).format == "hdf5"
    with refused("wrong_format", "no layers of Keras's"):
        tensorpack.pack(path, tmp_path / "out.tpk", format="keras")


def test_a_deflated_archive_with_an_asset_and_a_broken_config_loses_no_array(tmp_path):
    changes = {"config.json": "{", "assets/vocabulary.txt": "a"}
    path = rezipped("keras3_nested.keras", tmp_path / "a.keras", zipfile.ZIP_DEFLATED, **changes)
    got = tensorpack.load(path)
    assert got.pop("assets/vocabulary.txt").tobytes() == b"a"
    assert all_facts(got) == all_facts(tensorpack.load(KERAS / "keras3_nested.keras"))
    assert "configuration" in tensorpack.info(path).notes[0].message


def test_a_damaged_weight_fails_the_archives_checksum(tmp_path):
    data = (KERAS / "keras3.keras").read_bytes()
    kernel = tensorpack.load(KERAS / "keras3.keras")["fc.kernel"].tobytes()
    (tmp_path / "a.keras").write_bytes(data.replace(kernel, kernel[::-1]))
    with refused("bad_source", "CRC-32"):
        tensorpack.load(tmp_path / "a.keras")


def test_a_model_that_was_saved_as_a_folder_is_read_with_its_config(tmp_path):
    shutil.unpack_archive(KERAS / "keras2.keras", tmp_path, "zip")
    assert attrs_of(tmp_path) == attrs_of(KERAS / "keras2.keras")


def test_a_missing_shard_is_named(tmp_path):
    shutil.copytree(KERAS / "sharded", tmp_path / "model")
    (tmp_path / "model/model_00001.weights.h5").unlink()
    with refused("io", "model_00001.weights.h5"):
        tensorpack.load(tmp_path / "model")


def test_a_model_is_a_flat_list_of_weights_with_no_tree_to_lose(tmp_path):
    assert not tensorpack.pack(KERAS / "keras3.h5", tmp_path / "out.tpk").flattened
    assert "fc.kernel" in tensorpack.restore(KERAS / "keras3.h5")
