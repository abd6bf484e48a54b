import gc
import io
import os
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorpack
from fixtures.assemble import UINT8, Item, assemble
from tensorpack._tpk.layout.index import WINDOW
from tests.support import SOURCES, VALID, all_facts, facts, python, refused

BLOCK = 256 << 10


@pytest.fixture
def model(tmp_path):
    rng = np.random.default_rng(0)
    tensors = {
        "conv2.weight": rng.random((6, 2, 3, 3), np.float32),
        "conv2.bias": rng.random(6, np.float32),
        "wte": rng.random((5000, 1001), np.float32),  # several jobs, and a short last block
        "step": np.array(3),
    }
    tensorpack.write(tmp_path / "model.tpk", tensors)
    return tmp_path / "model.tpk", tensors


def damage(path, name, at=0):
    offset = tensorpack.read(path).info(name).offset + at
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def test_every_way_of_reading_gives_the_values(model):
    path, tensors = model
    for found in (
        tensorpack.read(path),
        tensorpack.read(str(path), mmap=True),
        tensorpack.load(path),
    ):
        assert all_facts(found) == all_facts(tensors)


def test_arrays_are_independent_of_each_other_and_of_the_file(model):
    path, tensors = model
    with tensorpack.read(path) as file:
        first = file["conv2.bias"]
        first[:] = 0
        assert facts(file["conv2.bias"]) == facts(tensors["conv2.bias"])
    loaded = tensorpack.load(path)
    os.truncate(path, 0)
    assert all_facts(loaded) == all_facts(tensors)


@pytest.mark.linux
def test_a_large_array_starts_on_a_huge_page_and_is_an_ordinary_one(model):
    path, tensors = model
    for array in tensorpack.read(path)["wte"], tensorpack.load(path)["wte"]:
        assert array.ctypes.data % (2 << 20) == 0
        assert array.flags.c_contiguous and array.flags.writeable
        assert facts(pickle.loads(pickle.dumps(array))) == facts(tensors["wte"])


def test_the_one_line_form_warns_of_nothing(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert tensorpack.read(model[0])["step"] == 3
        gc.collect()
    assert not caught


def test_a_missing_name_is_a_key_error_that_suggests_others(model):
    file = tensorpack.read(model[0])
    with refused("not_found", "model.tpk", "Did you mean 'conv2.weight'") as caught:
        file["conv2.wieght"]
    assert isinstance(caught.value, KeyError)
    assert file.get("absent") is None
    for odd in 3, None, "", "conv2", "conv2.weight\0conv2.bias", "\udcff":
        assert odd not in file


def test_errors_survive_pickling(tmp_path):
    with refused("io", "absent.tpk") as caught:
        tensorpack.read(tmp_path / "absent.tpk")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, FileNotFoundError)
    assert isinstance(copy, ValueError)
    assert (copy.code, str(copy)) == ("io", str(caught.value))


@pytest.mark.parametrize(
    ("source", "title"),
    [("onnx/constant_nodes.onnx", "ONNX"), ("pytorch/state_dict_zip.pt", "PyTorch")],
)
def test_reading_another_format_says_which_and_what_to_use(source, title):
    with refused("wrong_format", title, "tensorpack.load", "tensorpack pack"):
        tensorpack.read(SOURCES / source)


def test_a_folder_and_a_closed_file_are_named_as_such(model, tmp_path):
    with refused("io", "folder"):
        tensorpack.read(tmp_path)
    with tensorpack.read(model[0]) as file:
        pass
    with refused("bad_argument", "closed"):
        file["step"]


def test_one_damaged_tensor_leaves_the_index_and_the_others_readable(model):
    path, tensors = model
    damage(path, "wte", 2 * BLOCK)
    for mmap in False, True:
        file = tensorpack.read(path, mmap=mmap)
        assert list(file) == list(tensors)
        assert file.info("wte").shape == (5000, 1001)
        assert facts(file["conv2.weight"]) == facts(tensors["conv2.weight"])
        for _ in range(2):
            with refused("damaged_tensor", "'wte'", "block 3 of 77", "tensorpack doctor"):
                file["wte"]
    assert list(tensorpack.load(path, names=["step", "conv2.bias"])) == ["step", "conv2.bias"]
    assert (tensorpack.read(path, verify=False)["wte"] != tensors["wte"]).sum() == 1


@pytest.mark.parametrize("at", [0, BLOCK - 1, 8 << 20, 5000 * 1001 * 4 - 1])
def test_damage_anywhere_in_a_large_tensor_is_found(model, at):
    damage(model[0], "wte", at)
    for check in tensorpack.verify, tensorpack.load:
        with refused("damaged_tensor", f"block {at // BLOCK + 1} of"):
            check(model[0])


@pytest.mark.parametrize("fault", ["swapped", "flipped alike"])
def test_two_damaged_blocks_do_not_hide_each_other(model, fault):
    path = model[0]
    at = tensorpack.read(path).info("wte").offset + 2 * BLOCK
    data = np.fromfile(path, np.uint8)
    blocks = data[at : at + 2 * BLOCK].reshape(2, BLOCK)
    blocks[:] = blocks[::-1] if fault == "swapped" else blocks ^ (np.arange(BLOCK) == 5)
    data.tofile(path)
    for mmap in False, True:
        with refused("damaged_tensor", "block 3 of"):
            tensorpack.read(path, mmap=mmap)["wte"]


def test_verify_checks_wide_padding(tmp_path):
    path = tmp_path / "wide.tpk"
    tensorpack.write(path, {"a": np.ones(3), "b": np.ones(3)}, align=1 << 24)
    tensorpack.verify(path)
    damage(path, "b", -1)
    with refused("bad_padding", f"{(2 << 24) - 1:,}"):
        tensorpack.verify(path)


def test_load_gives_one_array_for_tied_names():
    for dtype in None, "float64":
        loaded = tensorpack.load(VALID / "ties.tpk", dtype=dtype)
        assert loaded["head"] is loaded["wte"]
        assert loaded["equal"] is not loaded["wte"]


def test_mapped_views_keep_the_stored_order_and_outlive_close():
    with tensorpack.read(VALID / "every_feature.tpk", mmap=True) as file:
        column, copy = file["column"], tensorpack.read(VALID / "every_feature.tpk")["column"]
        assert np.shares_memory(column, file["column"])
    del file
    gc.collect()
    assert column.flags.f_contiguous
    assert facts(column) == facts(copy)


def test_threads_share_a_reader(model):
    path, tensors = model
    file, names = tensorpack.read(path), list(tensors) * 6
    with ThreadPoolExecutor(6) as pool:
        for name, array in zip(names, pool.map(file.__getitem__, names), strict=True):
            assert np.array_equal(array, tensors[name])


@pytest.mark.linux
def test_forked_processes_share_a_reader(model):
    code = """if True:
        import os, sys, tensorpack
        file = tensorpack.read(sys.argv[1]); total = file["wte"].sum()
        child = os.fork()
        same = all(file["wte"].sum() == total for _ in range(5))
        sys.exit(not same or (child and os.waitpid(child, 0)[1]))"""
    done = python(code, model[0])
    assert (done.returncode, done.stderr) == (0, "")


def test_a_pickled_reader_keeps_its_options_and_finds_its_file(model, monkeypatch):
    path, tensors = model
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(tensorpack.read(path.name, dtype="float64"))
    monkeypatch.chdir(VALID)
    assert facts(pickle.loads(pickled)["conv2.bias"]) == facts(tensors["conv2.bias"].astype(float))
    with refused("bad_argument", "pickled"):
        pickle.dumps(tensorpack.read(io.BytesIO(path.read_bytes())))


def test_a_pickled_reader_refuses_a_replaced_file(model):
    path, tensors = model
    pickled = pickle.dumps(tensorpack.read(path))
    tensorpack.write(path, {**tensors, "step": np.array(4)})
    with refused("file_changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("change", ["cut", "copy", "rename"])
def test_a_file_changed_under_a_reader_gives_an_error_or_the_old_values(model, change, verify):
    path, tensors = model
    other = path.with_name("other.tpk")
    tensorpack.write(other, {name: array + 1 for name, array in tensors.items()})
    os.utime(path, (0, 0))
    file = tensorpack.read(path, verify=verify)
    if change == "cut":
        os.truncate(path, 4096)
    else:
        (shutil.copyfile if change == "copy" else os.replace)(other, path)
    if change == "rename" and os.name == "posix":
        assert all_facts(file) == all_facts(tensors)
    else:
        with refused("file_changed"):
            file["wte"]


def test_a_duplicate_name_is_refused_however_it_is_looked_up():
    from fixtures.assemble import UINT8, Item, assemble

    items = [Item(name, UINT8, (1,), b"\7") for name in (b"a", b"b", b"a")]
    file = tensorpack.read(io.BytesIO(assemble(items)))
    for _ in range(20):  # by byte search at first, and later by dictionary
        assert file["b"] == 7
        with refused("duplicate_name", "'a'"):
            file["a"]


def test_importing_and_reading_load_no_heavy_package():
    code = """if True:
        import sys, tensorpack
        tensorpack.load(sys.argv[1]), tensorpack.Dataset, tensorpack.numpy_collate, tensorpack.write
        heavy = {"onnx", "ml_dtypes", "torch", "rich", "matplotlib", "fsspec"}
        print(sorted(heavy & {*sys.modules}))"""
    assert python(code, VALID / "example.tpk").stdout.strip() == "[]"


def test_mapped_tensors_read_in_order_are_each_verified(tmp_path):
    tensors = {f"t{i}": np.full(1000, i) for i in range(40)}
    tensorpack.write(path := tmp_path / "x.tpk", tensors)
    for name in "t9", "t30":
        damage(path, name)
    file = tensorpack.read(path, mmap=True)
    for name in tensors:
        if name in ("t9", "t30"):
            with refused("damaged_tensor", repr(name)):
                file[name]
        else:
            assert facts(file[name]) == facts(tensors[name])


def test_a_name_is_found_by_search_wherever_it_lies(tmp_path):
    names = [f"{i}.é" for i in range(30_000)]
    tensorpack.write(tmp_path / "x.tpk", {name: np.array(i) for i, name in enumerate(names)})
    for i in 0, 1, 2047, 2048, 4096, 29_999:
        assert tensorpack.read(tmp_path / "x.tpk")[names[i]] == i


def file_of(names):
    return io.BytesIO(assemble([Item(n, UINT8, (1,), bytes([i])) for i, n in enumerate(names)]))


@pytest.mark.parametrize("shift", range(-6, 3))
def test_names_across_the_edge_of_a_search_window_are_found_and_checked(shift):
    filler = [b"%02d" % n + b"x" * 2045 for n in range(WINDOW // 2048)]
    filler[0] = filler[0][:100] + b"y" * (1947 + shift)  # the next starts at WINDOW + shift
    assert tensorpack.read(file_of([*filler, b"abcd", b"bcd"]))["abcd"] == len(filler)
    assert tensorpack.read(file_of([*filler, b"abcd", b"bcd"]))["bcd"] == len(filler) + 1
    assert "abc" not in tensorpack.read(file_of([*filler, b"abcd"]))
    with refused("bad_name"):
        tensorpack.read(file_of([*filler, b"", b"abcd"]))


@pytest.mark.parametrize("before", [1, 2046, 2047, 2048])
def test_the_longest_name_opens_and_a_longer_one_does_not_wherever_it_lies(before):
    assert tensorpack.read(file_of([b"a" * before, b"b" * 4096]))["b" * 4096] == 1
    with refused("limit", "4,096"):
        tensorpack.read(file_of([b"a" * before, b"b" * 4097]))


@pytest.mark.parametrize("path", sorted(VALID.glob("*.tpk")), ids=lambda path: path.stem)
def test_a_listing_counts_as_pack_does(path):
    listing = tensorpack.info(path)
    report = tensorpack.pack(path, io.BytesIO())
    assert (len(listing.tensors), listing.parameters) == (report.tensors, report.parameters)


def test_loading_by_name_says_why_a_source_lacks_the_name(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, x=np.ones(2), nothing=np.array([None], object))
    with pytest.warns(tensorpack.TensorPackWarning, match="nothing"):
        tensorpack.load(path)
    with refused("not_found", "object array"):
        tensorpack.load(path, names=["nothing"])
    with warnings.catch_warnings(action="error"):
        assert list(tensorpack.load(path, names=["x"])) == ["x"]


def test_small_tensors_in_order_share_reads_and_damage_stays_with_its_tensor():
    class Counting(io.BytesIO):
        reads = 0

        def read(self, size=-1):
            self.reads += 1
            return super().read(size)

    tensors = {f"w{n}": np.full(5, n) for n in range(2000)}
    file = Counting()
    tensorpack.write(file, tensors)
    file.getbuffer()[tensorpack.read(file).info("w1000").offset] ^= 1
    reader = tensorpack.read(file)
    for name, array in tensors.items():
        if name == "w1000":
            with refused("damaged_tensor", name):
                reader[name]
        else:
            reader[name][:] = -1  # This must not reach the next read.
            assert np.array_equal(reader[name], array)
    assert file.reads < 100
    reader.close()
    with refused("bad_argument", "closed"):
        reader["w1999"]
