"""`restore` gives the nesting of a file of any format, and `pack --tree` keeps it."""

import enum
import io
import os
import pickle
import warnings
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, namedtuple
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

import tensorpack
from tensorpack import TensorPackWarning
from tests.formats.torch7.torch7_writer import Function, Object, dumps
from tests.support import SOURCES, all_facts, python, refused
from tests.values.same import assert_same

W = np.arange(6, dtype=np.float32).reshape(2, 3)
Point = namedtuple("Point", "x y")
Colour = enum.Enum("Colour", {"RED": 1})


def restored(data, name="file", **options):
    file = io.BytesIO(data)
    file.name = name
    return tensorpack.restore(file, **options)


def unpickled(value, protocol=4, **options):
    return restored(pickle.dumps(value, protocol), "file.pkl", **options)


@contextmanager
def warns_of(*patterns):
    with pytest.warns(TensorPackWarning) as caught:
        yield
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == len(patterns), messages
    for pattern in patterns:
        assert any(pattern in message for message in messages), messages


def cell(rows):
    array = np.empty((len(rows), len(rows[0])), object)
    for index in np.ndindex(array.shape):
        array[index] = rows[index[0]][index[1]]
    return array


# Pickles.


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_gives_pythons_and_numpys_own_types(protocol):
    versioned = OrderedDict(w=W)
    versioned._metadata = OrderedDict({"": {"version": 1}})
    state = {
        "keys": {1: None, "1": (), 2.5: [], (1, ("a", None)): {}, b"x": 1, np.int8(3): 2},
        "numbers": [True, 2**80, -0.0, 1 - 2j, np.float32(0.1), np.datetime64("2020-01-02")],
        "runs": [list(range(100)), tuple([0.5] * 70), b"\x80\x04K\x01.", bytes(2000)],
        "sets": [{1, "a"}, frozenset({2}), {frozenset({3}): 4}, Counter({2: 1}), versioned],
        "paths": [Path("a/b"), PureWindowsPath("c:/d")],
        "arrays": [W.T, np.array(["ab", "é"]), np.array([(1, 2)], "i2, f4"), np.dtype("f2")],
        "objects": [cell([[1, "a", W], [None, (2,), 3.5]]), np.ma.masked_less(W, 2)],
    }
    assert_same(unpickled(state, protocol), state)


def test_a_shared_value_comes_back_as_one():
    history = [1, W]
    got = unpickled({"a": history, "b": history, "w": W})
    assert got["a"] is got["b"]
    assert got["a"][1] is got["w"]


def test_scipys_sparse_arrays_stay_sparse():
    sparse = pytest.importorskip("scipy.sparse")
    classes = "csr_matrix csc_array coo_matrix bsr_array dia_matrix"
    state = [getattr(sparse, name)(W) for name in classes.split()]
    assert_same(unpickled(state), state)


def test_an_object_is_a_dict_unless_its_class_is_listed():
    state = {"args": Namespace(lr=0.1, betas=(1, 2))}
    assert_same(unpickled(state, classes=[Namespace]), state)
    with warns_of("not listed in classes: argparse.Namespace"):
        assert unpickled(state) == {"args": {"lr": 0.1, "betas": (1, 2)}}


def test_what_needs_code_comes_as_plain_values_with_a_warning(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    looped = [1]
    looped.append(looped)
    state = [Point(1, 2), Colour.RED, [3], Runs(), len, defaultdict(list, a=1), looped]
    objects = ("plain values for the objects of 3 classes", "name of 1 class or function")
    with warns_of(*objects, "without its default: 5", "cycles: 6.1"):
        got = unpickled(state)
    assert got == [(1, 2), 1, [3], str(tmp_path / "made"), "builtins.len", {"a": 1}, [1, None]]
    assert os.listdir(tmp_path) == []


def test_keys_that_are_objects_become_text_with_a_warning():
    with warns_of("keys of 1 dict as text", "not listed in classes"):
        assert unpickled({Point(1, 2): "near"}) == {"0.key": (1, 2), "0": "near"}


def test_content_that_is_too_deep_for_a_tree_is_refused():
    for depth in (102, 300):
        value = [W]
        for _ in range(depth):
            value = [value, None]
        with refused("limit", "100"):
            tensorpack.pack(io.BytesIO(pickle.dumps(value)), io.BytesIO(), tree=True)


@pytest.mark.parametrize("leaf", [[0.5] * 64, "x" * 10_000], ids=["run", "text"])
def test_a_few_bytes_of_shared_parts_cannot_make_a_huge_tree(leaf):
    value = leaf
    for _ in range(22):
        value = [value, value, None]
    with refused("limit"):
        unpickled(value)


def test_a_pytorch_file_gives_arrays_without_torch():
    code = (
        "import sys, tensorpack; state = tensorpack.restore(sys.argv[1], numpy=True)\n"
        "print(type(state).__name__, {type(w).__name__ for w in state.values()},"
        " 'torch' in sys.modules)"
    )
    done = python(code, SOURCES / "pytorch/state_dict_zip.pt")
    assert done.stdout.strip() == "OrderedDict {'ndarray'} False", done.stderr


# Other formats.


def test_an_npz_keeps_its_keys_and_numpys_types():
    arrays = {
        "a.b/c": W.T,
        "text": np.array([["ab", "c"]]),
        "dates": np.array(["2020-01-02"], "M8[D]"),
        "records": np.array([(1, ([2, 3], b"x"))], [("n", "i2"), ("inner", "2f4, S2")]),
        "config": np.array({"lr": 0.1, "w": W}),
    }
    np.savez(file := io.BytesIO(), **arrays)
    assert_same(restored(file.getvalue()), arrays)


def test_an_npy_gives_its_array():
    np.save(file := io.BytesIO(), W)
    assert_same(restored(file.getvalue()), W)


def test_a_format_with_only_names_gives_a_flat_dict():
    path = SOURCES / "onnx/constant_nodes.onnx"
    assert all_facts(tensorpack.restore(path)) == all_facts(tensorpack.load(path))


def test_a_torch7_table_gives_lists_dicts_and_objects():
    linear = Object("nn.Linear", weight=W, gradWeight=W + 1, train=False)
    net = Object("nn.Sequential", modules={1: linear}, output=W + 2)
    table = {"net": net, "list": {2: "b", 1: 0.5}, "sparse": {1: 1, 3: True}, "f": Function()}
    with warns_of("1 function: f", "nn.Linear, nn.Sequential"):
        got = restored(dumps(table), "file.t7")
    expected_net = {"modules": [{"train": False, "weight": W}]}
    assert_same(got, {"list": [0.5, "b"], "net": expected_net, "sparse": {1: 1, 3: True}})


def matlab_values():
    """What SciPy is to write, and what that is in Python."""
    sparse = pytest.importorskip("scipy.sparse")
    structs = np.empty((2, 1), [("w", object)])
    structs["w"] = cell([[W], ["x"]])
    same = {"w": W, "cell": cell([[1.0, W], ["a", 2.0]]), "structs": structs, "text": "fc"}
    same["options"] = {"lr": 0.5, "on": True, "n": 3, "z": 1j, "k": np.int8(2)}
    same["sparse"] = sparse.csc_array(W.astype(float))
    written = same | {"row": cell([[W, "b"]]), "chars": ["ab", "cd"]}
    return written, same | {"row": [W, "b"], "chars": np.array([["a", "b"], ["c", "d"]])}


def test_a_mat_file_gives_what_tpk_save_would():
    written, expected = matlab_values()
    pytest.importorskip("scipy.io").savemat(file := io.BytesIO(), written)
    assert_same(restored(file.getvalue()), expected)


def test_a_sparse_matrix_of_version_4_stays_sparse():
    matrix = matlab_values()[0]["sparse"]
    pytest.importorskip("scipy.io").savemat(file := io.BytesIO(), {"s": matrix}, format="4")
    assert_same(restored(file.getvalue(), "file.mat"), {"s": matrix.tocoo()})


@pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")
def test_versions_7_and_7_3_of_a_mat_file_give_the_same():
    pytest.importorskip("h5py")
    old = tensorpack.restore(SOURCES / "mat/matio_objects.mat")
    new = tensorpack.restore(SOURCES / "mat/matio_objects_v73.mat")
    assert old["words"].tolist() == [["a", "é😀", ""], ["dd", "e", "f"]]
    assert (old["m"].label, old["m"].details["KeyType"]) == ("matlab.Map", "char")
    assert_same(new, dict(sorted(old.items())))


NESTED = [
    *sorted(SOURCES.glob("pytorch/*.p*")),
    *sorted(SOURCES.glob("torch7/*.t7")),
    *sorted(SOURCES.glob("mat/octave*.mat")),
    *sorted(SOURCES.glob("numpy/*.np?")),
]
NESTED = [path for path in NESTED if path.suffix != ".json" and "deep_chain" not in path.name]


@pytest.mark.parametrize("path", NESTED, ids=lambda path: path.name)
def test_a_packed_tree_restores_as_its_source_does_and_keeps_the_names(path):
    flat = io.BytesIO()
    nested = io.BytesIO()
    flat_notes = tensorpack.pack(path, flat).notes
    tensorpack.pack(path, nested, tree=True)
    tensorpack.verify(nested)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TensorPackWarning)
        assert_same(tensorpack.restore(nested, numpy=True), tensorpack.restore(path, numpy=True))

    # A tree keeps sparse tensors, bytes and MATLAB's numbers in other ways.
    converted = {name for note in flat_notes if note.kind == "converted" for name in note.names}
    flat_file = tensorpack.read(flat)
    names = [name for name in flat_file if name not in converted and flat_file[name].size != 1]
    assert all_facts(tensorpack.load(nested, names=names)) == all_facts(
        tensorpack.load(flat, names=names)
    )
