"""`--into` copies a file, and replaces values where they lie."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorpack
from tests.formats.torch7.torch7_writer import Storage, View, dumps
from tests.layouts.support import messages, noise
from tests.support import SOURCES, all_facts, peak_megabytes, refused, run

FOLDERS = ("caffe", "hdf5", "keras", "mxnet", "pytorch", "safetensors", "torch7")
TEMPLATES = sorted(
    f"{folder}/{path.name.removesuffix('.expected.json')}"
    for folder in FOLDERS
    for path in (SOURCES / folder).glob("*.expected.json")
)
pytestmark = pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")


def put(edits, model, target, **options):
    tensorpack.write("edits.tpk", edits)
    return tensorpack.unpack("edits.tpk", target, into=model, **options)


@pytest.mark.parametrize("template", TEMPLATES)
def test_an_edit_is_made_exactly_or_is_refused_by_name(template):
    if template.startswith(("hdf5", "keras")):
        pytest.importorskip("h5py")
    model, target = SOURCES / template, Path(template).name
    old = tensorpack.load(model)
    if template.endswith(".json"):
        with refused("unsupported", "each of its shards"):
            put({}, model, target)
        return

    floats = [name for name in old if old[name].dtype.kind == "f" and old[name].size]
    for name in floats[:1] + floats[-1:]:
        new_values = np.nan_to_num(old[name]) / 2 + 1
        try:
            put({name: new_values}, model, target)
        except tensorpack.TensorPackError as error:
            assert (error.code, repr(name) in str(error)) == ("cannot_represent", True)
            continue
        new = tensorpack.load(target)
        want = {key: new_values if array is old[name] else array for key, array in old.items()}
        assert all_facts(new) == all_facts(want)
        assert Path(target).stat().st_size == model.stat().st_size
    put(old, model, target)
    assert Path(target).read_bytes() == model.read_bytes()


@pytest.mark.parametrize("encoding", ["<8", ">4"])
def test_views_of_one_flat_storage_are_edited_where_they_lie(encoding):
    flat = Storage(noise(30))
    views = {"a": View(flat, (2, 3), (1, 2)), "b": View(flat, (2, 3, 4), (12, 1, 3), 6)}
    Path("m.t7").write_bytes(dumps(views, encoding))
    edits = {"a": noise(2, 3), "b": noise(2, 3, 4)}
    put(edits, "m.t7", "new.t7")
    flat.values = np.concatenate([edits["a"].T.ravel(), edits["b"].transpose(0, 2, 1).ravel()])
    assert Path("new.t7").read_bytes() == dumps(views, encoding)


def test_overlapping_tensors_must_be_edited_alike():
    flat = Storage(noise(6))
    views = {"all": View(flat, (6,), (1,)), "part": View(flat, (2,), (1,), 2)}
    Path("m.t7").write_bytes(dumps(views | {"odd": View(flat, (2,), (5,))}))
    for edits in ({"part": noise(2)}, {"part": noise(2), "all": noise(6)}):
        with refused("cannot_represent", "'part' was edited", "shares its storage with 'all'"):
            put(edits, "m.t7", "new.t7")
    with refused("cannot_represent", "'odd' was edited", "a view with gaps"):
        put({"odd": noise(2)}, "m.t7", "new.t7")
    assert not Path("new.t7").exists()

    whole = noise(6)
    whole[2:4] = noise(2)
    put({"part": noise(2), "all": whole}, "m.t7", "new.t7")
    assert np.array_equal(tensorpack.load("new.t7")["all"], whole)


def test_what_cannot_be_replaced_matters_only_if_it_is_edited(h5py):
    with h5py.File("m.h5", "w") as file:
        file["plain"] = noise(4).astype(">f4")
        file.create_dataset("packed", data=noise(9), compression="gzip")
        file.attrs["title"] = "kept"
    with refused("cannot_represent", "'packed' was edited", "compressed"):
        put({"packed": noise(9) + 1}, "m.h5", "new.h5")
    report = put({"packed": noise(9), "plain": noise(4) + 1}, "m.h5", "new.h5")
    assert "Changed 1 tensor in the model: plain" in messages(report)
    with h5py.File("new.h5") as file:
        assert (file["plain"][:].tolist(), file.attrs["title"]) == ((noise(4) + 1).tolist(), "kept")


def test_a_zips_crcs_are_renewed_but_never_over_old_damage():
    tensorpack.write("m.tpk", {"a": noise(4), "b": noise(5)})
    tensorpack.unpack("m.tpk", "m.pt")
    put({"a": noise(4) + 1}, "m.pt", "new.pt")
    assert zipfile.ZipFile("new.pt").testzip() is None

    Path("m.pt").write_bytes(Path("m.pt").read_bytes().replace(noise(4).tobytes(), bytes(16)))
    with refused("bad_source", "fails its CRC-32"):
        put({"a": noise(4) + 1}, "m.pt", "new.pt")


@pytest.mark.parametrize(
    ("edits", "target", "code", "words"),
    [
        ({"w": noise(3, 2)}, "new.safetensors", "cannot_represent", "the shape [2, 3]"),
        ({"w": np.zeros((2, 3))}, "new.safetensors", "cannot_represent", "--dtype float32"),
        ({"v": noise(2, 3)}, "new.safetensors", "not_found", "'v'"),
        ({}, "new.pt", "bad_argument", "End it in .safetensors"),
        ({}, "m.safetensors", "would_overwrite", "this is the input"),
    ],
)
def test_an_edit_or_a_target_that_does_not_fit_is_refused(edits, target, code, words):
    tensorpack.write("m.tpk", {"w": noise(2, 3)})
    tensorpack.unpack("m.tpk", "m.safetensors")
    with refused(code, words):
        put(edits, "m.safetensors", target)


def test_force_lets_the_copy_replace_its_model():
    tensorpack.write("m.tpk", {"w": noise(2, 3)})
    tensorpack.unpack("m.tpk", "m.params")
    np.savez("edits.npz", w=noise(2, 3) + 1)
    assert run("unpack", "edits.npz", "m.params", "--into", "m.params", "--force").exit_code == 0
    assert np.array_equal(tensorpack.load("m.params")["w"], noise(2, 3) + 1)


def test_the_model_and_its_copy_may_be_at_urls():
    fsspec = pytest.importorskip("fsspec")
    tensorpack.write("m.tpk", {"w": noise(2, 3)})
    tensorpack.unpack("m.tpk", "memory://into/m.pt")
    put({"w": noise(2, 3) + 1}, "memory://into/m.pt", "memory://into/new.pt")
    new = io.BytesIO(fsspec.filesystem("memory").cat("into/new.pt"))
    assert np.array_equal(tensorpack.load(new)["w"], noise(2, 3) + 1)


@pytest.mark.torch
@pytest.mark.parametrize("as_zip", [False, True])
def test_torch_loads_an_edited_checkpoint_with_its_ties_and_strides(as_zip):
    import torch

    table = torch.tensor(noise(3, 4))
    kernel = torch.tensor(noise(2, 3, 4, 5)).contiguous(memory_format=torch.channels_last)
    state = {"model": {"table": table, "head": table, "turned": table.T, "kernel": kernel}}
    torch.save({**state, "step": 7}, "m.pt", _use_new_zipfile_serialization=as_zip)
    edits = {name: tensor * 2 for name, tensor in state["model"].items()}
    put({"model": edits}, "m.pt", "new.pt")

    new = torch.load("new.pt")
    assert new["step"] == 7
    assert all(torch.equal(new["model"][name], edits[name]) for name in edits)
    assert new["model"]["kernel"].stride() == kernel.stride()
    assert new["model"]["turned"].data_ptr() == new["model"]["head"].data_ptr()
    assert not as_zip or zipfile.ZipFile("new.pt").testzip() is None
    with refused("cannot_represent", "'model.table' and 'model.head' are one tensor"):
        put({"model": {**edits, "head": table}}, "m.pt", "new.pt")


@pytest.mark.large
@pytest.mark.linux
def test_a_large_model_is_edited_in_little_memory():
    tensorpack.write("m.tpk", {"w": np.broadcast_to(np.float32(1), (2**14, 2**13))})
    tensorpack.write("edits.tpk", {"w": np.broadcast_to(np.float32(2), (2**14, 2**13))})
    tensorpack.unpack("m.tpk", "m.pt")
    assert peak_megabytes("unpack", "edits.tpk", "new.pt", "--into", "m.pt") < 150
    assert (tensorpack.load("new.pt")["w"] == 2).all()
