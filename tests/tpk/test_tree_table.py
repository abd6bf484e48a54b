"""Tables that another writer made: the valid ones give their values, and the others an error."""

import io
import json
import re
import sys
from collections import OrderedDict
from pathlib import PurePosixPath

import numpy as np
import pytest

import tensorpack
from fixtures import tree_cases
from fixtures.tree_cases import DICT, STRUCT, Table, W
from tensorpack._tpk.reading.tpk_file import open_tpk
from tensorpack._tpk.tree.nodes import Kind, Label
from tensorpack._tpk.tree.table import stored_tree
from tests.support import INVALID, ROOT, VALID, refused
from tests.test_spec import rows
from tests.values.same import assert_same, saved

SPEC = (ROOT / "SPEC.md").read_text(encoding="utf-8")


def restored(table, **options):
    return tensorpack.restore(io.BytesIO(table.file()), **options)


def test_the_kinds_and_labels_are_those_of_the_spec():
    kinds = [(int(row[0]), row[1]) for row in rows("| Kind | Name")[0]]
    assert kinds == [(kind.value, kind.name.lower()) for kind in Kind]
    labels = {label for row in rows("| Label | On")[0] for label in row[0].split("`, `")}
    assert labels == set(Label)


def test_save_writes_the_example_in_the_spec():
    dump = SPEC.split("```treedump\n")[1].split("```")[0]
    table = b""
    for offset, digits in re.findall(r"^ *(\d+)(.*?)\|", dump, re.M):
        assert int(offset) == len(table)
        table += bytes.fromhex(digits)
    example = (VALID / "tree_example.tpk").read_bytes()
    assert table == tree_cases.VALID["tree_example"].to_bytes()
    assert saved({"w": W, "betas": (0.5, None)}).getvalue() == example


def test_the_python_fixture_gives_its_values():
    with pytest.warns(tensorpack.TensorPackWarning) as seen:
        got = tensorpack.restore(VALID / "tree_python.tpk", numpy=True)
    want = {
        "scalars": [None, True, -2, 2**64, 0.5, 1 - 2j, "é", b"\xff"],
        "keys": {7: [1], "7": [1], None: {3}},
        "model": OrderedDict(w=W),
        "run": tuple(range(64)),
        "path": PurePosixPath("a/b"),
        "half": np.float16(0.5),
        "times": np.array(["1970-01-01T00:01"], "M8[s]"),
        "point": {"x": 1, "y": 2},
        "later": [1, 2],
    }
    assert_same(got, want)
    assert got["keys"][7] is got["keys"]["7"]
    subjects = [str(warning.message).rpartition(": ")[2] for warning in seen]
    assert subjects == ["shapes.Point", "'a later label'"]


def test_the_matlab_fixture_gives_its_values():
    pytest.importorskip("scipy")
    got = tensorpack.restore(VALID / "tree_matlab.tpk")
    assert got["cell"].tolist() == [[1.0, 2.0], [3.0, "x"]]
    assert (got["empty_cell"].shape, got["empty"].shape) == ((0, 3), (3, 0))
    assert got["people"]["name"].tolist() == [["Ann"], ["Bo"]]
    assert got["letters"].tolist() == [list("abc"), list("def")]
    assert got["strings"].tolist() == [["a", None]]
    assert got["map"] == {2.5: "a"}
    assert got["sparse"].toarray().tolist() == [[1, 0, 0], [0, 1, 0]]


def outline(path):
    """Every node of a file's tree, with the values of its tensors in place of their names."""

    def of(node):
        value = arrays[node.value] if node.kind is Kind.TENSOR else node.value
        return node.kind, node.label, value, [of(part) for part in node.parts()]

    arrays = {name: (array.shape, array.tolist()) for name, array in tensorpack.load(path).items()}
    with open_tpk(path) as tpk:
        return of(stored_tree(tpk.index))


@pytest.mark.filterwarnings("ignore:.*SciPy is missing")
@pytest.mark.parametrize("has_scipy", [True, False])
def test_what_matlab_saved_survives_restore_and_save(has_scipy, monkeypatch):
    if not has_scipy:
        monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    path = VALID / "tree_matlab.tpk"
    assert outline(saved(tensorpack.restore(path))) == outline(path)


def test_a_column_of_texts_stays_a_cell():
    table = Table()
    table.shaped(tree_cases.CELL, (2, 1), [table.plain("a"), table.plain("b")])
    assert outline(saved(restored(table))) == outline(io.BytesIO(table.file()))


@pytest.mark.parametrize("path", sorted(INVALID.glob("4[0-4]-*.tpk")), ids=lambda path: path.stem)
def test_an_invalid_tree_gives_its_code_and_leaves_the_tensors_readable(path):
    with refused(json.loads(path.with_suffix(".json").read_text())["code"], path.name, "tree"):
        tensorpack.restore(path)
    assert_same(tensorpack.load(path), {"a": W})


def test_a_file_with_no_tree_gives_a_flat_dict():
    assert_same(tensorpack.restore(VALID / "example.tpk"), {"fc.weight": W})


def test_a_tensor_outside_the_tree_is_not_left_out_in_silence():
    table = Table()
    table.tensors["extra"] = W
    table.plain(1)
    with pytest.warns(tensorpack.TensorPackWarning, match="not a part of the file's tree.*extra"):
        assert restored(table) == 1


def test_a_damaged_tensor_is_named():
    data = bytearray(saved({"model": {"w": W}}).getvalue())
    data[-1] ^= 1
    with refused("damaged_tensor", "model.w"):
        tensorpack.restore(io.BytesIO(data))


def test_a_class_named_in_a_file_is_never_imported():
    table = Table()
    table.dict({}, label="object", details={"class": "tabnanny.NannyNag"})
    with pytest.warns(tensorpack.TensorPackWarning, match="tabnanny.NannyNag"):
        assert restored(table) == {}
    assert "tabnanny" not in sys.modules


def sparse(table, pointers, indices):
    parts = {
        "format": table.plain("csr"),
        "shape": table.plain([2, 2]),
        "pointers": table.tensor("p", np.array(pointers)),
        "indices": table.tensor("i", np.array(indices)),
        "values": table.tensor("v", np.ones(len(indices))),
    }
    table.dict(parts, label="sparse")


MISFITS = {
    "one key twice": lambda t: t.node(DICT, b"", [t.plain(1), t.plain(1.0), 1, 1]),
    "stored as a float": lambda t: t.plain(1.0, label="tuple"),
    "not a vector": lambda t: t.tensor("w", W, label="list"),
    "lacks 'class'": lambda t: t.dict({}, label="object"),
    "not a NumPy type": lambda t: t.plain("(9,9)f8,O", label="numpy.dtype"),
    "cannot hold its value": lambda t: t.plain(300, label="numpy", details={"dtype": "uint8"}),
    "cannot hold datetime64": lambda t: t.tensor(
        "w", W, label="numpy", details={"dtype": "<M8[s]"}
    ),
    "used as a name": lambda t: t.shaped(STRUCT, (0,), [t.plain(["a", "a"])]),
}


@pytest.mark.parametrize("words", MISFITS)
def test_a_node_that_does_not_fit_its_label_is_refused(words):
    table = Table()
    MISFITS[words](table)
    with refused("bad_tree", words, "tensorpack.load"):
        restored(table)


@pytest.mark.parametrize(("pointers", "indices"), [([0, 1, 1], [2]), ([0, 5, 0], [0])])
def test_a_sparse_index_outside_its_matrix_is_refused(pointers, indices):
    pytest.importorskip("scipy")
    table = Table()
    sparse(table, pointers, indices)
    with refused("bad_tree", "'sparse'"):
        restored(table)


def test_a_small_file_cannot_ask_for_gigabytes():
    table = Table()
    cell = [table.plain("")] * 100
    table.shaped(tree_cases.CELL, (100,), cell, label="numpy", details={"dtype": "<U99999999"})
    with refused("limit", "would expand"):
        restored(table)


def test_keys_that_would_take_quadratic_time_are_refused():
    table = Table()
    table.plain([n * sys.hash_info.modulus for n in range(300)], label="set")
    with refused("limit", "the same hash"):
        restored(table)
