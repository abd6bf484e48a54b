"""`update` changes what it is told to, and keeps all else as it is stored."""

import errno
import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorpack
from tensorpack import TensorPackWarning, update
from tensorpack._tpk.reading.tpk_file import open_tpk
from tests.support import VALID, all_facts, facts, refused

W = np.arange(6, dtype=np.float32).reshape(2, 3)
VALID_FILES = sorted(path.name for path in VALID.glob("*.tpk"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tpk"


def as_stored(path):
    """The file's settings, and each tensor's record, attribute entries and stored bytes."""
    data = path.read_bytes()
    with open_tpk(path) as tpk:
        index = tpk.index
        found = {None: (index.header.alignment, index.header.block_size)}
        found["metadata", None] = index.stored_attributes(None)
        first_names = {}
        for name, entry in tpk.named_entries():
            found[name] = (
                entry._replace(position=0, offset=0, first_checksum=0),
                first_names.setdefault(entry.offset, name) if entry.offset else None,
                index.stored_attributes(entry.position),
                data[entry.offset : entry.offset + entry.stored_length],
            )
    return found


def write_with_alias(path):
    tensors = {"onnx::MatMul_5": W, "bias": np.ones(3), "fc.weight": W}
    attrs = {"fc.weight": {"alias_of": "onnx::MatMul_5", "layer": "linear"}}
    tensorpack.write(path, tensors, attrs=attrs)


@pytest.mark.filterwarnings("ignore:.*later version")
@pytest.mark.parametrize("name", VALID_FILES)
def test_adding_a_tensor_keeps_everything_in_every_valid_file(name, path):
    shutil.copyfile(VALID / name, path)
    update(path, {"one more": W})
    tensorpack.verify(path)
    after = as_stored(path)
    assert list(after)[-1] == "one more"
    del after["one more"]
    before = as_stored(VALID / name)
    for found in (before, after):
        found["metadata", None].pop("tpk.tree", None)  # it gains the new tensor
    assert list(after.items()) == list(before.items())
    assert facts(tensorpack.read(path)["one more"]) == facts(W)


def test_the_longer_records_of_a_later_writer_are_not_cut_in_silence(path):
    shutil.copyfile(VALID / "later_writer.tpk", path)
    with pytest.warns(TensorPackWarning, match="record fields"):
        update(path, metadata={"seen": True})


@pytest.mark.parametrize("kernel_copies", [True, False])
@pytest.mark.parametrize("align", [1, 64, 4096])
def test_random_changes_give_the_bytes_that_write_gives(align, kernel_copies, path, monkeypatch):
    def cannot_copy(*arguments):
        raise OSError(errno.EXDEV, "another file system")

    if not kernel_copies:
        monkeypatch.setattr(os, "copy_file_range", cannot_copy, raising=False)
    rng = np.random.default_rng(align)

    def random_tensors(count):
        sizes = rng.choice([0, 1, 63, 64, 65, 5000, 300_000], count)
        return {f"t{rng.integers(12)}": rng.integers(1, 256, size, np.uint8) for size in sizes}

    expected = random_tensors(10)
    tensorpack.write(path, expected, align=align)
    for _ in range(10):
        removed = [name for name in expected if rng.random() < 0.15]
        given = random_tensors(2)
        update(path, given, remove=removed)
        expected = {name: expected[name] for name in expected if name not in removed} | given
        tensorpack.write(path.with_stem("expected"), expected, align=align)
        assert path.read_bytes() == path.with_stem("expected").read_bytes()


def test_a_tensor_of_several_copying_steps_is_carried_whole(path):
    large = np.arange(5_000_000, dtype=np.uint32)
    tensorpack.write(path, {"small": W, "large": large})
    update(path, remove="small")
    assert np.array_equal(tensorpack.read(path)["large"], large)


def test_a_replaced_tensor_keeps_its_place_attributes_and_orders(path):
    tensors = {"fc": {"w": W}, "b": np.ones(3)}
    tensorpack.write(path, tensors, attrs={"fc.w": {"layer": "linear"}}, order="F", byteorder="big")
    update(path, {"fc": {"w": W.T.astype(np.int16)}})
    file = tensorpack.read(path)
    info = file.info("fc.w")
    assert list(file) == ["fc.w", "b"]
    assert (info.attrs, info.order, info.byteorder) == ({"layer": "linear"}, "F", "big")
    assert facts(file["fc.w"]) == facts(W.T.astype(np.int16))


def test_metadata_and_attributes_are_set_and_removed_key_by_key(path):
    tensorpack.write(path, {"w": W}, metadata={"a": 1, "b": 2}, attrs={"w": {"x": 1, "y": 2}})
    update(path, metadata={"a": None, "c": [3.5], "absent": None}, attrs={"w": {"x": None, "z": 3}})
    file = tensorpack.read(path)
    assert file.metadata == {"b": 2, "c": [3.5]}
    assert file.info("w").attrs == {"y": 2, "z": 3}


@pytest.mark.parametrize(
    "names", [["fc.weight"], ["onnx::MatMul_5"], ["fc.weight", "onnx::MatMul_5"]]
)
def test_changing_a_weight_changes_its_alias_too(names, path):
    write_with_alias(path)
    update(path, dict.fromkeys(names, 2 * W))
    file = tensorpack.read(path)
    assert facts(file["fc.weight"]) == facts(file["onnx::MatMul_5"]) == facts(2 * W)
    assert file.info("fc.weight").offset == file.info("onnx::MatMul_5").offset
    assert file.info("fc.weight").attrs == {"alias_of": "onnx::MatMul_5", "layer": "linear"}
    assert file.info("onnx::MatMul_5").attrs == {}


def test_a_weight_and_its_alias_cannot_get_different_values(path):
    write_with_alias(path)
    with refused("bad_argument", "fc.weight", "two values"):
        update(path, {"fc.weight": 2 * W, "onnx::MatMul_5": 3 * W})


def test_removing_an_alias_removes_its_original_and_not_the_other_way(path):
    write_with_alias(path)
    update(path, remove="fc.weight")
    assert list(tensorpack.read(path)) == ["bias"]
    write_with_alias(path)
    update(path, remove="onnx::MatMul_5")
    file = tensorpack.read(path)
    assert file.info("fc.weight").attrs == {"layer": "linear"}
    assert facts(file["fc.weight"]) == facts(W)


def test_replacing_one_of_two_tied_tensors_warns_and_keeps_the_other(path):
    tensorpack.write(path, {"wte": W, "lm_head": W})
    with pytest.warns(TensorPackWarning, match="no longer tied.*lm_head"):
        update(path, {"wte": 2 * W})
    assert all_facts(tensorpack.load(path)) == all_facts({"wte": 2 * W, "lm_head": W})


def test_tied_tensors_stay_tied_if_their_replacements_are_equal(path):
    tensorpack.write(path, {"a": W, "b": W, "c": W}, order="F")
    update(path, {"a": 2 * W, "b": 2 * W, "c": 3 * W})
    file = tensorpack.read(path)
    assert file.info("a").offset == file.info("b").offset != file.info("c").offset
    assert all_facts(file) == all_facts({"a": 2 * W, "b": 2 * W, "c": 3 * W})


def test_a_reader_brings_its_ties_and_attributes(path):
    other = path.with_stem("other")
    write_with_alias(other)
    tensorpack.write(path, {"first": W + 1})
    update(path, tensorpack.read(other))
    assert list(as_stored(path).items())[3:] == list(as_stored(other).items())[2:]


def test_a_float_that_replaces_a_quantized_tensor_loses_the_scale(path):
    attrs = {"w": {"layer": "linear", "quant_scale": "s"}}
    tensorpack.write(path, {"w": W.astype(np.int8), "s": 0.5}, attrs=attrs)
    with refused("bad_argument", "'s' cannot be removed", "quant_scale of 'w'"):
        update(path, remove="s")
    update(path, {"w": -W.astype(np.int8)})
    assert tensorpack.read(path).info("w").attrs == attrs["w"]
    with pytest.warns(TensorPackWarning, match="quant_scale of w"):
        update(path, {"w": W / 2}, remove="s")
    assert tensorpack.read(path).info("w").attrs == {"layer": "linear"}


def test_damage_stays_visible_until_the_damaged_tensor_is_replaced(path):
    tensorpack.write(path, {"good": W + 1, "bad": W})
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    update(path, remove="good")
    with refused("damaged_tensor", "bad"):
        tensorpack.verify(path)
    update(path, {"bad": W})
    tensorpack.verify(path)


@pytest.mark.parametrize(
    ("code", "words", "arguments"),
    [
        ("not_found", "Did you mean 'weight'", {"remove": ["wieght"]}),
        ("not_found", "'other'", {"attrs": {"other": {"a": 1}}}),
        ("cannot_represent", "tensor 'x'", {"tensors": {"x": object()}}),
        ("cannot_represent", "reserved", {"metadata": {"tpk.mine": 1}}),
        ("cannot_represent", "reserved", {"attrs": {"weight": {"tpk.mine": None}}}),
        ("bad_argument", "not a mapping", {"metadata": [1]}),
        ("bad_argument", "not a mapping", {"attrs": [1]}),
        ("bad_name", "NUL", {"tensors": {"": W}}),
    ],
)
def test_a_refusal_leaves_the_old_file_and_no_other(code, words, arguments, path):
    tensorpack.write(path, {"weight": W})
    before = path.read_bytes()
    with refused(code, path.name, words):
        update(path, **arguments)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_warning_that_is_made_an_error_leaves_the_old_file(path):
    tensorpack.write(path, {"a": W, "b": W})
    before = path.read_bytes()
    with warnings.catch_warnings(), pytest.raises(TensorPackWarning):
        warnings.simplefilter("error")
        update(path, {"a": 2 * W})
    assert path.read_bytes() == before


def test_only_a_local_tpk_can_be_updated(path):
    with refused("io", "Check the path"):
        update(path, {"w": W})
    with refused("io", "folder"):
        update(path.parent, {"w": W})
    with refused("bad_argument", "local file"):
        update("memory://model.tpk", {"w": W})
    np.save(path.with_suffix(".npy"), W)
    with refused("wrong_format"):
        update(path.with_suffix(".npy"), {"w": W})


def test_a_file_that_is_replaced_meanwhile_is_left_to_its_writer(path):
    class ReplacesTheFile:
        def __array__(self, dtype=None, copy=None):
            tensorpack.write(path, {"theirs": W})
            return W

    tensorpack.write(path, {"old": np.zeros(0)})
    with refused("file_changed"):
        update(path, {"ours": ReplacesTheFile()})
    assert list(tensorpack.read(path)) == ["theirs"]


@pytest.mark.linux
def test_updates_at_the_same_time_all_land(path):
    tensorpack.write(path, {"w": W})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: update(path, {f"t{number}": number}), range(12)))
    assert set(tensorpack.read(path)) == {"w", *(f"t{number}" for number in range(12))}


def test_a_compressed_file_stays_compressed(path):
    steps = np.arange(100_000, dtype=np.float32)
    tensors = {"owner": steps, "tied": steps, "replaced": steps + 1}
    tensorpack.write(path, tensors, compress=True)
    before = as_stored(path)
    added = steps + 3
    update(path, {"replaced": steps + 2, "a": added, "b": added}, remove="owner")
    tensorpack.verify(path)
    file = tensorpack.read(path)
    expected = {"tied": steps, "replaced": steps + 2, "a": added, "b": added}
    assert all_facts(file) == all_facts(expected)
    assert [file.info(name).encoding for name in file] == [1, 1, 1, 1]
    assert file.info("a").offset == file.info("b").offset
    assert as_stored(path)["tied"][2:] == before["tied"][2:]
