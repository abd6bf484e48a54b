"""What checkpoints hold beside tensors, as Python's own pickle writes it under every protocol."""

import collections
import dataclasses
import enum
import io
import pickle

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import all_facts, nested_type

W = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
Pair = collections.namedtuple("Pair", "first second")


class Split(enum.Enum):
    TRAIN = "train"


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: np.ndarray
    rate: float


class AttributeDict(dict):
    """Like EasyDict, which pickles each item both as an item and as an attribute."""

    def __init__(self, **items):
        super().__init__(items)
        self.__dict__.update(items)


@pytest.fixture(params=range(6), ids="protocol {}".format)
def packed(request):
    def pack(value, least_protocol=0):
        source = io.BytesIO(pickle.dumps(value, max(request.param, least_protocol)))
        report = tensorpack.pack(source, target := io.BytesIO(), format="pytorch")
        return tensorpack.read(target), report

    return pack


def test_arrays_keep_their_values_in_any_layout(packed):
    arrays = {
        "c": W,
        "f": np.asfortranarray(W),
        "turned": W.transpose(1, 0, 2),
        "strided": W[:, ::2, ::-1],
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3), np.int16),
        "bool": W > 5,
        "complex": W * (1 + 2j),
        "bfloat16": W.astype(ml_dtypes.bfloat16),
    }
    file, report = packed({**arrays, "big": W.astype(">f8")})
    assert all_facts(file) == all_facts({**arrays, "big": W.astype(np.float64)})
    assert not report.notes


def test_numpy_scalars_and_types_become_metadata(packed):
    values = {
        "loss": np.float32(0.1),
        "step": np.int64(2**53 + 1),
        "best": np.True_,
        "name": np.str_("naïve"),
        "history": [np.float64(0.5), np.float64(0.25)],
        "type": np.dtype("float16"),
    }
    file, _ = packed({**values, "z": np.complex64(1 + 2j)})
    assert file.metadata == {**values, "loss": float(np.float32(0.1)), "type": "float16"}
    assert all_facts(file) == all_facts({"z": np.complex64(1 + 2j)})


def test_masks_fields_and_dates_are_kept(packed):
    table = np.array([(1, 0.5), (2, 1.5)], np.dtype([("id", "i2"), ("x", "f8")], align=True))
    days = np.array(["1970-01-03", "1969-12-31"], "M8[D]")
    masked = np.ma.masked_greater(W.T, 5)
    file, report = packed({"masked": masked, "table": table, "days": days})
    expected = {"masked": W.T, "masked.mask": W.T > 5, "days": np.array([2, -1], np.int64)}
    assert all_facts(file) == all_facts(expected | {"table.id": table["id"], "table.x": table["x"]})
    assert [note.names for note in report.notes] == [("days",)]


def test_object_arrays_of_one_kind_are_tensors(packed):
    words, counts = np.array([["a", "ü"]], object), np.array([1, 2**40], object)
    ragged = np.empty(2, object)
    ragged[:] = [W, W[0]]
    file, _ = packed({"words": words, "counts": counts, "ragged": ragged})
    expected = {"words": words, "counts": counts.astype(np.int64), "ragged.0": W, "ragged.1": W[0]}
    assert all_facts(file) == all_facts(expected)


def test_an_array_of_a_nested_type_gives_its_innermost_fields(packed):
    file, report = packed({"r": np.array([((1, (2, 3)),)], [("a", [("b", "f4"), ("c", "i1", 2)])])})
    assert all_facts(file) == all_facts({"r.a.b": np.float32([1]), "r.a.c": np.int8([[2, 3]])})
    assert report.notes == ()


def test_an_array_of_too_deep_a_type_is_reported(packed):
    file, report = packed({"w": W, "nested": np.zeros(2, nested_type(17))})
    assert list(file) == ["w"]
    assert [(note.kind, note.names) for note in report.notes] == [("left_out", ("nested",))]


def test_containers_of_other_classes_are_walked(packed):
    value = {
        "slotted": Slotted(W, 0.5),
        "easy": AttributeDict(w=W, rate=0.25),
        "pair": Pair(W, W + 1),
        "queue": collections.deque([W]),
        "table": collections.defaultdict(list, w=[W]),
    }
    file, report = packed(value, least_protocol=2)
    names = ["slotted.weight", "easy.w", "pair.0", "queue.0", "table.w.0"]
    assert all_facts(file) == all_facts({**dict.fromkeys(names, W), "pair.1": W + 1})
    assert file.metadata == {"slotted.rate": 0.5, "easy.rate": 0.25}
    assert not report.notes


def test_keys_of_any_kind_become_names(packed):
    keys = [Split.TRAIN, ("layer", 2), np.int64(7), b"raw", None, 0.5, frozenset([1, 2])]
    file, _ = packed({key: W + n for n, key in enumerate(keys)})
    names = ["train", "layer.2", "7", "raw", "None", "0.5", "6"]
    assert all_facts(file) == all_facts({name: W + n for n, name in enumerate(names)})
