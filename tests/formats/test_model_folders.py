"""Folders that stand for a model, and models that are written in shards."""

import json
import os
import shutil
import time
from functools import partial

import numpy as np
import pytest

import tensorpack
from tensorpack._source.source import Source
from tests.support import SOURCES, all_facts, refused, run

TENSORS = {f"w{n}": np.full(size, n, np.float32) for n, size in enumerate([100, 100, 900, 50, 50])}
STATE_DICT = SOURCES / "pytorch/state_dict_zip.pt"


@pytest.fixture
def model(tmp_path):
    tensorpack.write(tmp_path / "model.tpk", TENSORS)
    return tmp_path / "model.tpk"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_shards_hold_what_their_index_says(model, folder):
    library = pytest.importorskip("safetensors")
    result = run("unpack", model, folder / "model.safetensors", "--shard-size", "1kB", "--json")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 1, 2, 3, 3)]
    assert index == {
        "metadata": {"total_size": 4 * 1200},
        "weight_map": dict(zip(TENSORS, shards, strict=True)),
    }
    for name, shard in index["weight_map"].items():
        with library.safe_open(folder / shard, "np") as file:
            assert file.metadata() == {"format": "pt"}
            assert np.array_equal(file.get_tensor(name), TENSORS[name])
    assert json.loads(result.stdout)["bytes_out"] == sum(map(len, contents(folder).values()))


def test_a_sharded_model_can_be_sharded_again(model, folder, tmp_path):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)
    with refused("would_overwrite", "the input"):
        tensorpack.unpack(folder, folder / "model.safetensors", shard_size=1000)
    tensorpack.unpack(folder, folder / "model.safetensors", shard_size="1MiB", force=True)
    assert all_facts(tensorpack.load(folder)) == all_facts(TENSORS)


def test_an_older_whole_model_does_not_hide_the_shards(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors")
    report = tensorpack.unpack(model, folder / "model.safetensors", shard_size="5GB")
    assert not (folder / "model.safetensors").exists()
    assert any("Removed" in note.message for note in report.notes)


def test_a_failure_in_the_last_shard_leaves_the_older_model(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)
    before = contents(folder)
    tensorpack.write(model, {name: array + 1 for name, array in TENSORS.items()})
    model.write_bytes(model.read_bytes()[:-1] + b"?")
    with refused("damaged_tensor", "w4"):
        tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)
    assert contents(folder) == before


@pytest.mark.parametrize("size", ["0", "-5GB", "big", "5 GBs", True])
def test_a_bad_shard_size_is_refused(model, folder, size):
    with refused("bad_argument", "not a shard size"):
        tensorpack.unpack(model, folder / "model.safetensors", shard_size=size)


def test_only_safetensors_is_sharded(model, folder):
    with refused("bad_argument", "only to safetensors"):
        tensorpack.unpack(model, folder / "model.npz", shard_size="1GB")


def test_a_missing_shard_or_index_is_named(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=3000)
    (folder / "model-00002-of-00003.safetensors").unlink()
    with refused("io", "model-00002-of-00003.safetensors", "missing"):
        tensorpack.load(folder)
    (folder / "model.safetensors.index.json").unlink()
    with refused("bad_argument", "model.safetensors.index.json", "missing"):
        tensorpack.load(folder)


def test_a_folder_with_a_pytorch_bin_stands_for_it(folder):
    shutil.copy(STATE_DICT, folder / "pytorch_model.bin")
    (folder / "training_args.bin").write_bytes(b"other")
    assert all_facts(tensorpack.load(folder)) == all_facts(tensorpack.load(STATE_DICT))


def test_a_half_precision_copy_gives_way_and_another_model_is_not_guessed_at(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors")
    tensorpack.unpack(model, folder / "model.fp16.safetensors", dtype="float16")
    (folder / "._model.safetensors").write_bytes(b"macOS")
    assert all_facts(tensorpack.load(folder)) == all_facts(TENSORS)
    tensorpack.unpack(model, folder / "vae.safetensors")
    with refused("bad_argument", "vae.safetensors"):
        tensorpack.load(folder)


def test_a_remote_folder_stands_for_its_model(model, folder):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    tensorpack.unpack(model, folder / "arrays")
    memory.put(str(folder / "arrays"), "/arrays", recursive=True)
    try:
        assert all_facts(tensorpack.load("memory://arrays")) == all_facts(TENSORS)
    finally:
        memory.rm("/arrays", recursive=True)


@pytest.mark.network
def test_distilgpt2_goes_from_the_hub_to_shards(folder, tmp_path):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensorpack.pack("hf://distilbert/distilgpt2", tmp_path / "m.tpk", include="*.h.0.*")
    tensorpack.unpack(tmp_path / "m.tpk", folder / "model.safetensors", shard_size="10MB")
    original = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert set(weight_map) == {name for name in original if ".h.0." in name}
    for name, shard in weight_map.items():
        assert np.array_equal(load_file(folder / shard)[name], original[name])


def test_a_whole_model_removes_the_shards_unless_they_are_its_source(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)
    with refused("would_overwrite", "the input"):
        tensorpack.unpack(folder, folder / "model.safetensors")
    report = tensorpack.unpack(model, folder / "model.safetensors")
    assert list(contents(folder)) == ["model.safetensors"]
    assert [len(note.names) for note in report.notes] == [4]


@pytest.mark.parametrize("name", ["out/", "out", "."])
def test_shards_need_a_files_name(model, folder, name, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with refused("io", "this is a folder"):
        tensorpack.unpack(model, name, format="safetensors", shard_size=1000)


def test_two_forms_are_read_as_from_pretrained_does_unless_that_may_be_stale(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)

    def add_whole(dtype, modified):
        tensorpack.unpack(model, folder / "other.safetensors", dtype=dtype)
        whole = (folder / "other.safetensors").replace(folder / "model.safetensors")
        os.utime(whole, (modified, modified))

    add_whole("float16", time.time() + 60)
    assert tensorpack.load(folder)["w1"].dtype == np.float16
    add_whole("float32", 1e9)
    assert all_facts(tensorpack.load(folder)) == all_facts(TENSORS)
    add_whole("float16", 1e9)
    with refused("bad_argument", "different weights"):
        tensorpack.load(folder)
    (folder / "model-00001-of-00003.safetensors").unlink()
    assert tensorpack.load(folder)["w1"].dtype == np.float16


@pytest.mark.linux
@pytest.mark.parametrize("shard_size", [1000, 3000])
def test_shards_that_are_replaced_as_they_are_opened_are_not_mixed(
    model, folder, shard_size, monkeypatch
):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size=1000)
    open_beside = Source.open_beside

    def replacing(source, name):
        if "00002" in name:
            tensorpack.unpack(model, folder / "model.safetensors", shard_size=shard_size)
        return open_beside(source, name)

    monkeypatch.setattr(Source, "open_beside", replacing)
    with refused("file_changed"):
        tensorpack.load(folder)


def test_one_shard_says_that_it_is_a_part(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors", shard_size="1kB")
    shard = folder / "model-00002-of-00003.safetensors"
    chosen = [partial(tensorpack.load, names="w2"), partial(tensorpack.restore, only="w2")]
    for read in (tensorpack.load, *chosen):
        with pytest.warns(tensorpack.TensorPackWarning, match="Left out the other shards"):
            assert list(read(shard)) == ["w2"]
    with refused("not_found", "Left out the other shards"):
        tensorpack.load(shard, names="w0")


def test_a_trainers_folder_names_the_state_that_is_not_read(model, folder):
    tensorpack.unpack(model, folder / "model.safetensors")
    for name in ("optimizer.pt", "rng_state.pth", "training_args.bin", "config.json"):
        shutil.copy(STATE_DICT, folder / name)
    (note,) = tensorpack.pack(folder, model).notes
    assert (note.kind, sorted(note.names)) == ("left_out", ["optimizer.pt", "rng_state.pth"])


def test_a_folder_stands_for_its_model_tpk_unless_another_form_differs(model, folder):
    shutil.copy(model, folder)
    assert all_facts(tensorpack.load(folder)) == all_facts(TENSORS)
    tensorpack.unpack(model, folder / "model.safetensors")
    os.utime(folder / "model.safetensors", (0, 0))
    assert tensorpack.pack(folder, folder / "model.tpk").format == "safetensors"
    tensorpack.update(folder / "model.tpk", {"w0": np.ones(2)})
    with refused("bad_argument", "model.safetensors and model.tpk", "path of one"):
        tensorpack.load(folder)
