"""Each type that `save` takes comes back from `restore` as it was, and any other is refused."""

import math
import warnings
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import refused
from tests.values.same import assert_same, round_trip, saved

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
RECORD = np.dtype([("id", "u1"), ("at", "f8", (2,)), ("tag", "U3"), ("when", "M8[D]")], align=True)


def objects(shape, *items):
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array.reshape(shape)


def state_dict():
    state = OrderedDict(w=MATRIX)
    state._metadata = OrderedDict({"": {"version": 1}, "bn": {"version": 2}})
    return state


VALUES = {
    "none": None,
    "scalars": [True, False, 0, 1, -1, 0.0, -0.0, 1.0, math.nan, -math.inf, 1 - 2j, "", b""],
    "integers": [2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, 2**999, -(2**999)],
    "texts": ["a\0b", "naïve 🙂", "\udc80", "\ud83d\ude42", "x" * 70_000],
    "bytes": [b"\0\xff", bytes(range(256)) * 8, bytearray(b"ab"), bytearray(2000)],
    "paths": [Path("runs/a"), PurePosixPath("/a\\b/\udcff"), PureWindowsPath(r"C:\a\b"), Path()],
    "containers": [(), [], {}, set(), frozenset({1}), ((1,), [2]), {"b", "a"}, {(1, 2), None}],
    "keys": {"z": 0, 1: 1, "1": 2, None: 3, (1, "a"): 4, 2.5: 5, b"k": 6, 10**5000: MATRIX},
    "nan keys": {float("nan"): 1, float("nan"): 2},
    "dicts": [OrderedDict(b=1, a=2), Counter("abca"), state_dict()],
    "runs": [[0.1] * 64, tuple(range(700)), [True] * 99, set(range(99)), frozenset(range(99))],
    "not runs": [[1] * 64 + [1.0], [1] * 64 + [True], [2**63] * 64],
    "run as a key": {tuple(range(99)): MATRIX},
    "array": MATRIX,
    "shapes": [np.array(1.5), np.zeros((0, 3)), np.zeros((1,) * 32), MATRIX[:, ::-2]],
    "orders": [MATRIX.T, MATRIX.astype(">f4"), MATRIX.astype(">c16").T],
    "small types": [MATRIX.astype(ml_dtypes.bfloat16), MATRIX.astype(ml_dtypes.int4)],
    "numpy scalars": [
        *(np.dtype(code).type(1) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", *"efdFD")),
        np.int64(-(2**63)),
        np.uint64(2**64 - 1),
        np.float32("nan"),
        np.float32(0.1),
        ml_dtypes.bfloat16(0.1),
        ml_dtypes.int4(-3),
        np.str_("é\udc80"),
        np.str_(""),
        np.bytes_(b"\xff"),
        np.datetime64("2020-02-29T01:02:03.000000004"),
        np.datetime64("NaT", "s"),
        np.timedelta64(5, "25ms"),
        {np.int64(3): "a key"},
    ],
    "dtypes": [np.dtype(code) for code in ("f4", ">i2", "U5", "O", "m8[s]", ml_dtypes.bfloat16)],
    "dates": [np.array(["2020-01-01", "NaT"], "M8[ns]"), np.array([[1, 2]] * 2, ">m8[h]").T],
    "text arrays": [
        np.array(["a", "", "a\0é🙂"], "U9"),
        np.array([b"\xff\0a", b""], "S4"),
        np.array(["\ud800", "b"], ">U2"),
        np.array("\udc80"),
        np.array(["wide"], "U3000"),
        np.array([b"wide"], "S9000"),
        np.zeros((0, 2), "U4"),
        np.array([["a", "\0"], ["é", "\ud800"]]),
        np.array([[b"a", b"\xff"]]),
        np.array([["a", "🙂"]]),
    ],
    "object arrays": [
        objects((2, 2), 1, [2, 3], MATRIX, None),
        objects((2,), MATRIX, MATRIX + 1),
        objects((), (1, 2)),
        objects((2, 1), "a", "b"),
        objects((2,), "a", b"b"),
        objects((2, 3), *range(6)).T,
        np.empty((0, 3), object),
    ],
    "structured": [
        np.array([(1, (2, 3), "abc", "2020-01-01")] * 2, RECORD),
        np.array([(1, (2, 3), "abc", "2020-01-01")], RECORD)[0],
        np.ones((2, 2), [("a", ">i2"), ("inner", [("b", "f4"), ("c", "O")]), ("d", "S1")]),
        np.ones(2, [("id", "u1"), ("b", "f8"), ("c", "i2")])[["c", "id"]],
        np.array([[(1, "a"), (MATRIX, None)]] * 3, [("x", "O"), ("y", "O")]),
        np.zeros((2, 0), [("x", "O")]),
        np.zeros((2, 3), []),
        np.ones(2, [(("A title", "a"), "O"), ("b", "O")]),
        np.rec.fromarrays([[1, 2], [3.0, 4.0]], names="a,b"),
    ],
    "masked": [
        np.ma.array(MATRIX, mask=MATRIX > 2, fill_value=-1, hard_mask=True),
        np.ma.array(MATRIX),
        np.ma.array(["a", "bc"], mask=[True, False]),
        np.ma.array(np.ones(2, "i4,f4"), mask=[(True, False), (False, False)]),
    ],
    "matrix": MATRIX.view(np.matrix),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_as_it_was(name):
    assert_same(round_trip(VALUES[name]), VALUES[name])


@pytest.mark.skipif(np.__version__ < "2", reason="StringDType is new in NumPy 2")
def test_variable_width_text_keeps_its_type():
    array = np.array([["a\0", "é" * 99]], "T")
    assert_same(round_trip(array), array)


def test_a_defaultdict_gives_its_content():
    with pytest.warns(tensorpack.TensorPackWarning, match="without its default: state"):
        assert_same(round_trip(defaultdict(list, a=[1])), {"a": [1]})


def test_a_transposed_array_keeps_its_strides():
    array = np.zeros((2, 3, 4)).transpose(1, 2, 0)
    assert round_trip(array).strides == array.strides


def test_a_mapped_array_comes_back_in_memory(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX)
    assert_same(round_trip(np.load(tmp_path / "a.npy", mmap_mode="r")), MATRIX)


def test_arrays_are_ordinary_tensors_under_their_paths():
    state = {"model": {"fc.w": MATRIX}, "opt": [{0: MATRIX + 1}], "names": np.array(["a", "bc"])}
    tensors = tensorpack.load(saved(state))
    assert list(tensors) == ["model.fc.w", "opt.0.0", "names"]
    assert tensors["opt.0.0"].tolist() == (MATRIX + 1).tolist()
    assert tensors["names"].tolist() == ["a", "bc"]
    assert list(tensorpack.load(saved(MATRIX))) == ["value"]


def test_paths_that_give_one_name_or_no_valid_name_still_come_back_right():
    keys = ["a.b", "", "value", "\0", "_", "\udc80", "é" * 3000, "é" * 3001, 1, "1", (1,)]
    state = {key: np.array(position) for position, key in enumerate(keys)}
    state["a"] = {"b": np.array(-1)}
    assert_same(round_trip(state), state)
    assert tensorpack.load(saved(state))["a.b_2"] == -1


def test_long_runs_of_numbers_stay_out_of_the_index():
    file = saved({"losses": [n / 7 for n in range(100_000)], "blob": bytes(100_000)})
    with tensorpack.read(file, dtype="float16") as reader:
        assert reader.info("losses").offset < 1000
        assert reader["losses"][1] == 1 / 7  # a cast of the weights leaves a run alone


def test_one_value_in_two_places_comes_back_as_one():
    settings = {"lr": [0.1]}
    layer = {"w": MATRIX}
    masked = np.ma.array(MATRIX + 1, mask=True)
    file = saved([settings, settings, layer, layer, MATRIX[...], masked, masked, MATRIX.copy()])
    got = tensorpack.restore(file)
    assert got[0] is got[1]
    assert got[2]["w"] is got[3]["w"] is got[4]
    assert got[5] is got[6]
    assert not np.shares_memory(got[4], got[7])
    with tensorpack.read(file) as reader:
        assert reader.info("2.w").offset == reader.info("3.w").offset == reader.info("4").offset


def test_equal_containers_stay_apart():
    first, second = round_trip([[], []])
    assert first is not second


SCIPY_FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("format", SCIPY_FORMATS)
def test_a_scipy_matrix_keeps_its_class(format, family):
    make = getattr(pytest.importorskip("scipy.sparse"), f"{format}_{family}")
    matrices = [make(MATRIX), make(MATRIX > 2), make(MATRIX * 1j), make((3, 4), dtype=np.int8)]
    assert_same(round_trip(matrices), matrices)


def test_a_sparse_matrix_stays_small():
    matrix = pytest.importorskip("scipy.sparse").eye(8000, format="csc")
    file = saved(matrix)
    assert len(file.getvalue()) < 8000 * (8 + 4 + 4) + 2000
    assert (tensorpack.restore(file) != matrix).nnz == 0


# Classes.

Point = namedtuple("Point", "x y", defaults=[9])


@dataclass(frozen=True, slots=True)
class Config:
    size: int
    origin: Point
    tags: list = field(default_factory=list)


@dataclass
class Scaled:
    value: float

    def __post_init__(self):
        self.value *= 2
        self.derived = "kept"


CLASSES = [Point, Config, Scaled, Namespace, SimpleNamespace]


def test_listed_classes_come_back_without_a_second_init():
    state = [Config(1, Point(MATRIX, 2)), Scaled(1.0), Namespace(a=1), SimpleNamespace(b=[2])]
    state.append({Point(1, 2): "a key"})
    with warnings.catch_warnings(action="error"):
        got = round_trip(state, classes=CLASSES)
    assert_same(got, state)
    assert got[1].derived == "kept"


def test_other_classes_come_back_as_dicts_with_one_warning():
    with pytest.warns(tensorpack.TensorPackWarning, match=r"1 class .*test_types\.Point$") as seen:
        got = round_trip([Config(1, Point(2, 3)), Point(4, 5)], classes=[Config])
    assert got == [Config(1, {"x": 2, "y": 3}), {"x": 4, "y": 5}]
    assert len(seen) == 1


def test_a_class_that_has_moved_and_gained_a_default_still_fits():
    old = namedtuple("Point", "x", module="__main__")
    assert_same(round_trip(old(1), classes=[Point]), Point(1, 9))


@pytest.mark.parametrize(("fields", "words"), [("y", "lacks the field 'x'"), ("x z", "field 'z'")])
def test_a_class_whose_fields_do_not_fit_is_refused(fields, words):
    old = namedtuple("Point", fields)
    with refused("bad_argument", "a saved Point", words):
        round_trip(old(*fields.split()), classes=[Point])


def test_a_key_that_would_be_a_dict_is_refused():
    with refused("cannot_represent", "list its class in classes"):
        round_trip({Point(1, 2): 3})


def test_only_classes_may_be_listed():
    with refused("bad_argument", "function len"):
        round_trip(1, classes=[len])


# Refusals.


class Colour(int):
    pass


class Settings(dict):
    pass


def with_attribute():
    mapping = OrderedDict()
    mapping.extra = 1
    return mapping


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"opt": [{"fn": len}]}, 'state["opt"][0]["fn"] is of type builtin_function_or_method'),
        ({3: Point(1, Colour(1))}, "state[3].y is of type Colour"),
        ([Settings()], "state[0] is of type Settings"),
        ({"a": {len: 1}}, 'state["a"] has a key that is of type'),
        ({"\x1b{}": {len}}, 'state["\\u001b{}"] has an item that is of type'),
        (objects((1, 2), 0, slice(3)), "state[(0, 1)] is of type slice"),
        ({"v": np.zeros(2, "V3")}, 'state["v"] has the NumPy type |V3'),
        (np.zeros(1, [((1, "a"), "f4")]), "state has the NumPy type"),
        ([np.ma.masked], "state[0] is of type MaskedConstant"),
        ([with_attribute()], "state[0] is a dict with the attribute 'extra'"),
    ],
)
def test_another_type_is_refused_with_its_path_and_the_old_file_stays(tmp_path, state, words):
    path = tmp_path / "state.tpk"
    tensorpack.save(path, "old")
    with refused("cannot_represent", f"{path}: {words}"):
        tensorpack.save(path, state)
    assert tensorpack.restore(path) == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_cycle_is_refused_with_its_path():
    state = {"a": []}
    state["a"].append(state)
    with refused("bad_argument", 'state["a"][0] contains itself'):
        saved(state)


def nested(depth, leaf, copies=1):
    for _ in range(depth - 1):
        leaf = [leaf] * copies
    return leaf


@pytest.mark.parametrize("leaf", [1, MATRIX], ids=["number", "array"])
def test_depth_and_size_are_limited(leaf):
    assert_same(round_trip(nested(100, leaf)), nested(100, leaf))
    for depth in (101, 5000):
        with refused("limit", "100 deep"):
            saved(nested(depth, leaf))
    with refused("limit", "1 GiB"):
        saved(nested(60, leaf, copies=2))


def test_a_tie_survives_many_other_kinds_of_array_between_its_two_places(tmp_path):
    weight = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    between = [np.zeros(length, [("x", "u1")]) for length in range(1, 2000)]
    state = {"first": weight, "between": between, "second": weight[...]}
    tensorpack.save(tmp_path / "out.tpk", state)

    restored = tensorpack.restore(tmp_path / "out.tpk")

    assert restored["first"] is restored["second"]
    assert restored["first"].flags.f_contiguous


def test_tied_arrays_keep_their_own_types(tmp_path):
    counts = np.arange(3)
    tensorpack.save(tmp_path / "out.tpk", [counts.view("M8[s]"), counts.view("M8[D]")])

    seconds, days = tensorpack.restore(tmp_path / "out.tpk")

    assert (seconds.dtype, days.dtype) == (np.dtype("M8[s]"), np.dtype("M8[D]"))
