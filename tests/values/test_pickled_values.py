"""Every value that `save` takes comes back from a pickle as `pickle.loads` gives it.

docs/checkpoints.md names the two differences: a bytearray comes as bytes, and an array comes in
native byte order.
"""

import datetime
import io
import pickle
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tests.support import refused
from tests.values import test_with_torch
from tests.values.same import assert_same
from tests.values.test_generated import LEAVES, containers
from tests.values.test_sources import restored, unpickled, warns_of
from tests.values.test_types import CLASSES, MATRIX, SCIPY_FORMATS, VALUES, Point, Scaled

pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")

PROTOCOLS = [2, 3, 4, 5]


class Tagged(np.ndarray):
    pass


def as_documented(value, protocol):
    """What pickle itself makes of a value, with the two differences applied."""
    changed = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            if type(part) is bytearray:
                changed.append(bytes(part))
            elif type(part) is np.ndarray and not is_native(part.dtype):
                changed.append(part.astype(part.dtype.newbyteorder("=")))
            else:
                return None
            return len(changed) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position):
            return changed[position]

    file = io.BytesIO()
    Pickler(file, protocol).dump(value)
    return Unpickler(io.BytesIO(file.getvalue())).load()


def is_native(dtype):
    """NumPy's own `isnative` does not look into a field that is an array."""
    if dtype.base.names is None:
        return dtype.base.isnative
    return all(is_native(dtype.base[name]) for name in dtype.base.names)


def assert_survives_a_pickle(value, protocol=4, **options):
    assert_same(unpickled(value, protocol, **options), as_documented(value, protocol))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", VALUES)
def test_each_value_that_save_takes(name, protocol):
    assert_survives_a_pickle(VALUES[name], protocol)


@settings(max_examples=100)
@given(st.recursive(LEAVES, containers, max_leaves=12), st.sampled_from(PROTOCOLS))
def test_each_generated_value_that_save_takes(value, protocol):
    assert_survives_a_pickle([value], protocol)


@pytest.mark.parametrize("name", VALUES)
def test_each_value_survives_pack_with_its_tree(name):
    packed = io.BytesIO()
    tensorpack.pack(io.BytesIO(pickle.dumps(VALUES[name], 4)), packed, format="pickle", tree=True)
    assert_same(tensorpack.restore(packed), as_documented(VALUES[name], 4))


@pytest.mark.skipif(np.__version__ < "2", reason="StringDType is new in NumPy 2")
def test_variable_width_text():
    assert_survives_a_pickle([np.array([["a\0", "é" * 99]], "T"), np.dtype("T")])
    with_gaps = np.array(["a", None], np.dtypes.StringDType(na_object=None))
    with warns_of("1 array of an unknown type as an array of objects"):
        assert unpickled(with_gaps).tolist() == ["a", None]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_records_that_hold_objects_beside_other_fields(protocol):
    fields = [("o", "O"), ("day", "M8[D]"), ("at", "M8[s]"), ("span", "m8[s]"), ("z", "c8")]
    fields += [("pair", "f4", (2,)), ("more", "O", (2,)), (("A title", "tag"), "S2")]
    when = datetime.datetime(2020, 2, 29, 1, 2, 3)
    row = (MATRIX, when.date(), when, 5, 1j, (1, 2), (None, [3]), b"\xff")
    records = np.array([row, (None, "NaT", "NaT", 0, 0, 0, 0, b"")], fields)
    assert_survives_a_pickle([records, records[0], records.view(np.recarray)], protocol)


def doubled(depth, innermost):
    """A type of 2**depth fields, whose pickle is small."""
    dtype = np.dtype(innermost)
    for _ in range(depth):
        dtype = np.dtype([("a", dtype), ("b", dtype)])
    return dtype


def test_a_type_that_doubles_past_the_limit_is_left_out_with_a_warning():
    with warns_of("1 pickled NumPy array of an unknown type: w"):
        assert unpickled({"w": np.zeros(0, doubled(14, "u1"))}) == {}


@pytest.mark.parametrize("innermost", ["u1", "O"])
def test_many_arrays_of_one_vast_type_are_refused(innermost, monkeypatch):
    monkeypatch.setattr("tensorpack._source.source._FREE_OUTPUT", 0)  # to be refused sooner
    dtype = doubled(12, innermost)
    with refused("limit", "--no-limit"):
        unpickled([np.zeros(0, dtype) for _ in range(1000)])


def test_a_masked_matrix():
    assert_survives_a_pickle(np.ma.array(MATRIX.view(np.matrix), mask=MATRIX > 2))


def test_an_array_of_another_subclass_comes_plain_with_a_warning():
    with warns_of("1 array of a subclass as a plain array: w"):
        assert_same(unpickled({"w": MATRIX.view(Tagged)}), {"w": MATRIX})


def test_joblib_keeps_a_matrix():
    file = io.BytesIO()
    pytest.importorskip("joblib").dump({"m": MATRIX.view(np.matrix)}, file)
    assert_same(restored(file.getvalue(), "file.joblib"), {"m": MATRIX.view(np.matrix)})


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("format", SCIPY_FORMATS)
def test_each_of_scipys_classes(format, family):
    make = getattr(pytest.importorskip("scipy.sparse"), f"{format}_{family}")
    matrices = [make(MATRIX), make(MATRIX > 2), make(MATRIX * 1j), make((3, 4), dtype=np.int8)]
    assert_survives_a_pickle(matrices)


def test_objects_of_listed_classes():
    state = [Scaled(1.0), Namespace(a=1), SimpleNamespace(b=[2])]
    assert_survives_a_pickle(state, classes=CLASSES)


def test_a_named_tuple_comes_as_its_class_or_as_a_tuple_since_its_pickle_names_no_fields():
    assert_survives_a_pickle({"p": Point(1, 2)}, classes=CLASSES)
    with warns_of("plain values for the objects of 1 class"):
        assert_same(unpickled({"p": Point(1, 2)}), {"p": (1, 2)})


def test_an_npy_gives_what_numpy_gives():
    titled = np.ones(2, np.dtype([(("A title", "a"), "u1"), ("b", "f8")]))
    for array in (*VALUES["orders"], *VALUES["dates"], *VALUES["text arrays"], titled):
        file = io.BytesIO()
        np.save(file, array)
        assert_same(restored(file.getvalue(), "file.npy"), array)


def through_a_pt(value):
    file = io.BytesIO()
    pytest.importorskip("torch").save(value, file)
    return restored(file.getvalue(), "file.pt")


@pytest.mark.torch
def test_each_of_torchs_dense_values():
    values = test_with_torch.dense_values(pytest.importorskip("torch"))
    with warns_of("Split the float4 pairs", "overlaps another"):  # as the file's tensors are
        assert_same(through_a_pt(values), values)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Sparse")
def test_each_of_torchs_sparse_values():
    values = test_with_torch.sparse_values(pytest.importorskip("torch"))
    assert_same(through_a_pt(values), values)
