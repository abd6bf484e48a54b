"""Both kinds of checkpoint folder as sources, with no torch."""

import os
import pickle
import random
import shutil
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tensorpack._formats.opening import open_source
from tensorpack._tensor.core import read_elements
from tests.distributed.samples import FOLDER, TENSORS
from tests.support import all_facts, peak_megabytes, python, refused, run

MANIFEST = "dcp-manifest.tpk"
each_kind = pytest.mark.parametrize("kind", ["checked", "stock"])


@pytest.fixture
def copy(kind, tmp_path):
    return shutil.copytree(FOLDER / kind, tmp_path / kind)


def rank_files(folder):
    return sorted([*folder.glob("rank-*"), *folder.glob("*.distcp")])


@each_kind
def test_restore_gives_the_nested_state(kind, tmp_path):
    tensorpack.pack(FOLDER / kind, tmp_path / "one.tpk", tree=True)
    for path in (FOLDER / kind, tmp_path / "one.tpk"):
        state = tensorpack.restore(path, numpy=True)
        assert list(state) == ["model", "groups", "step"]
        model = {f"model.{name}": array for name, array in state.pop("model").items()}
        assert all_facts(model) == all_facts(TENSORS)
        assert state == {"groups": [{"lr": 0.5, "betas": (0.9, 0.99)}], "step": 7}


@each_kind
def test_each_command_takes_the_folder(kind, tmp_path):
    tensorpack.write(tmp_path / "whole.tpk", TENSORS)
    assert run("diff", FOLDER / kind, tmp_path / "whole.tpk").exit_code == 0
    assert run("verify", FOLDER / kind).exit_code == 0
    assert run("doctor", FOLDER / kind).exit_code == 0
    assert "model.tiles" in run("info", FOLDER / kind).stdout
    assert "1059" in run("stats", FOLDER / kind).stdout
    assert run("unpack", FOLDER / kind, tmp_path / "out.npz").exit_code == 0
    with np.load(tmp_path / "out.npz") as unpacked:
        np.testing.assert_array_equal(unpacked["model.tiles"], TENSORS["model.tiles"])


def test_reading_imports_no_torch():
    code = (
        "import sys, tensorpack\n"
        "for path in sys.argv[1:]: tensorpack.restore(path, numpy=True); tensorpack.verify(path)\n"
        "assert 'torch' not in sys.modules"
    )
    done = python(code, FOLDER / "checked", FOLDER / "stock")
    assert done.returncode == 0, done.stderr


@each_kind
def test_a_flipped_bit_names_its_file_and_its_tensor(copy):
    value = np.int64(1059).tobytes()
    [victim] = [path for path in rank_files(copy) if value in path.read_bytes()]
    victim.write_bytes(victim.read_bytes().replace(value, np.int64(1058).tobytes()))
    for call in (tensorpack.load, tensorpack.verify):
        with refused("damaged_tensor", victim.name, "model.tiles"):
            call(copy)
    for command in ("verify", "doctor"):
        assert run(command, copy).exit_code == 1
    assert tensorpack.load(copy, names=["model.rows"])["model.rows"].sum() == 105


@each_kind
def test_a_missing_or_cut_file_is_named(copy):
    victim = rank_files(copy)[2]
    victim.write_bytes(victim.read_bytes()[:-1])
    with refused("truncated", victim.name):
        tensorpack.info(copy)
    victim.unlink()
    with refused("io", victim.name, "missing"):
        tensorpack.info(copy)


@pytest.mark.parametrize("kind", ["checked"])
def test_a_file_of_another_save_with_the_same_layout_is_named(copy):
    victim = rank_files(copy)[3]
    size = victim.stat().st_size
    name, piece = next(iter(tensorpack.load(victim).items()))
    tensorpack.update(victim, {name: piece + 1})
    assert victim.stat().st_size == size
    for call in (tensorpack.load, tensorpack.verify):
        with refused("damaged_header", victim.name, "not the file that the manifest lists"):
            call(copy)


@each_kind
def test_an_unfinished_save_is_explained(copy):
    for name in (MANIFEST, ".metadata"):
        (copy / name).unlink(missing_ok=True)
    for call in (tensorpack.load, tensorpack.verify):
        with refused("io", "did not finish"):
            call(copy)


@pytest.mark.parametrize("kind", ["checked"])
def test_a_folder_with_both_kinds_is_not_guessed_at(copy):
    shutil.copytree(FOLDER / "stock", copy, dirs_exist_ok=True)
    with refused("bad_argument", "two distributed checkpoints"):
        tensorpack.load(copy)
    assert tensorpack.diff(copy / MANIFEST, copy / ".metadata").equal


@pytest.mark.parametrize("kind", ["stock"])
def test_nothing_in_the_metadata_is_run(copy, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (copy / ".metadata").write_bytes(pickle.dumps(Payload()))
    with refused("wrong_format", ".metadata"):
        tensorpack.load(copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["stock"])
def test_changed_metadata_is_read_or_refused(copy):
    """Stock metadata has no checksum, so any change to it reaches the parser."""
    original = (copy / ".metadata").read_bytes()
    generator = random.Random(0)
    accepted = 0
    for _ in range(60):
        changed = bytearray(original)
        changed[generator.randrange(len(changed))] ^= 1 << generator.randrange(8)
        (copy / ".metadata").write_bytes(changed)
        with suppress(tensorpack.TensorPackError), warnings.catch_warnings(action="ignore"):
            tensorpack.load(copy)
            accepted += 1
    assert 0 < accepted < 60


def write_folder(folder, array, boxes, version=1, file_name="only.tpk", **changed_attrs):
    """A checkpoint of one tensor, made as docs/distributed.md says. A box is a tuple of slices."""
    pieces = {}
    rows = []
    for box in boxes:
        pieces[f"w[{','.join(f'{cut.start}:{cut.stop}' for cut in box)}]"] = array[box]
        rows.append([0, *(cut.start for cut in box), *(cut.stop - cut.start for cut in box)])
    tensorpack.write(folder / "only.tpk", pieces)
    with open(folder / "only.tpk", "rb") as file:
        checksum = np.frombuffer(file.read(64)[60:], "<u4")
    manifest = {
        "files.name": np.array([file_name]),
        "files.size": np.array([(folder / "only.tpk").stat().st_size], np.int64),
        "files.checksum": checksum,
        "item:w": np.array(rows, np.int64),
    }
    attrs = {"item:w": {"torch_type": array.dtype.name, "shape": list(array.shape)} | changed_attrs}
    tensorpack.write(
        folder / MANIFEST, manifest, metadata={"manifest_version": version}, attrs=attrs
    )


@st.composite
def tilings(draw, box, depth=3):
    """Boxes that fill a box, and that need not form a grid."""
    axis = draw(st.integers(0, len(box) - 1))
    cut = box[axis]
    if depth == 0 or cut.stop - cut.start < 2:
        return [box]
    middle = draw(st.integers(cut.start + 1, cut.stop - 1))
    boxes = []
    for half in (slice(cut.start, middle), slice(middle, cut.stop)):
        boxes += draw(tilings((*box[:axis], half, *box[axis + 1 :]), depth - 1))
    return boxes


@settings(max_examples=30)
@given(tilings(np.s_[0:5, 0:4, 0:6]), st.integers(0, 119), st.integers(1, 120))
def test_any_range_of_any_tiling_is_joined(tmp_path_factory, boxes, start, count):
    array = np.arange(120, dtype=np.int16).reshape(5, 4, 6)
    folder = tmp_path_factory.mktemp("tiling")
    write_folder(folder, array, boxes)
    tensorpack.verify(folder)
    stop = min(start + count, array.size)
    with open_source(folder) as source:
        values = read_elements(source.tensors["w"], start, stop)
    assert values.tolist() == list(range(start, stop))


WHOLE = [np.s_[0:4,]]


@pytest.mark.parametrize(
    ("boxes", "changes", "code", "words"),
    [
        ([np.s_[0:3,]], {}, "bad_layout", "do not add up"),
        ([np.s_[0:2,], np.s_[3:5,]], {}, "bad_layout", "outside its shape"),
        ([np.s_[0:2,], np.s_[1:3,]], {}, "bad_source", "overlap"),
        (WHOLE, {"torch_type": "int32"}, "bad_layout", "does not hold 'w[0:4]'"),
        (WHOLE, {"shape": [2, 2]}, "bad_layout", "does not suit its shape"),
        (WHOLE, {"path": ["w"]}, "bad_layout", "in_list"),
        (WHOLE, {"version": 2}, "newer_version", "Upgrade"),
        (WHOLE, {"file_name": "../only.tpk"}, "bad_source", "outside its folder"),
    ],
)
def test_a_manifest_that_breaks_a_rule_is_refused(boxes, changes, code, words, tmp_path):
    write_folder(tmp_path, np.arange(4, dtype=np.float32), boxes, **changes)
    for call in (tensorpack.load, tensorpack.verify):
        with refused(code, words):
            call(tmp_path)


@pytest.mark.large
@pytest.mark.linux
def test_packing_holds_neither_a_tensor_nor_a_piece(tmp_path):
    array = np.broadcast_to(np.arange(1 << 14, dtype=np.float32), (1 << 13, 1 << 14))  # 512 MiB
    write_folder(tmp_path, array, [np.s_[0:8192, 0:8192], np.s_[0:8192, 8192:16384]])
    assert peak_megabytes("pack", tmp_path, tmp_path / "whole.tpk") < 150
    assert np.array_equal(tensorpack.read(tmp_path / "whole.tpk").slice("w")[-1], array[-1])
