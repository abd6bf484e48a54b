"""The rooms in CONTRIBUTING.md work as they stand, with no more than their rows in the table."""

import re
import sys
from types import ModuleType

import numpy as np
import pytest

import tensorpack
from tensorpack._formats.table import FORMATS, Format, abilities_of
from tests.support import ROOT, all_facts, refused

GUIDE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
FLAT, NESTED, TARGET = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture
def add_room(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def add(code, **row):
        room = ModuleType("tensorpack._formats.toy")
        exec(code, vars(room))
        monkeypatch.setitem(sys.modules, room.__name__, room)
        monkeypatch.setitem(FORMATS, "toy", Format("toy", (".toy",), **row))

    return add


def test_the_flat_source(add_room, tmp_path):
    add_room(FLAT)
    np.array([1.5, 2], "<f4").tofile("w.toy")
    tensorpack.pack("w.toy", "out.tpk", dtype="float16")
    assert all_facts(tensorpack.load("out.tpk")) == all_facts({"w": np.float16([1.5, 2])})

    (tmp_path / "w.toy").write_bytes(b"abcde")
    with refused("bad_source", "w.toy", "middle of a number"):
        tensorpack.load("w.toy")


def test_the_nested_source(add_room, tmp_path):
    add_room(NESTED)
    (tmp_path / "m.toy").write_text('{"fc": {"w": [1, 2], "rate": 0.5}}')
    listing = tensorpack.info("m.toy")
    assert [tensor.name for tensor in listing.tensors] == ["fc.w"]
    assert listing.metadata == {"fc.rate": 0.5}
    layer = tensorpack.restore("m.toy")["fc"]
    assert (layer["w"].tolist(), layer["rate"]) == ([1, 2], 0.5)


def test_the_target(add_room):
    add_room(TARGET, target=".toy")
    half = np.float16([1.5, 2])
    tensorpack.write("m.tpk", {"a": half, "b": half, "n": 1}, metadata={"epoch": 7})
    with refused("cannot_represent", "a file of floats cannot hold tensor 'n'"):
        tensorpack.unpack("m.tpk", "m.toy")

    report = tensorpack.unpack("m.tpk", "m.toy", exclude="n")
    assert np.fromfile("m.toy", "<f4").tolist() == [1.5, 2, 1.5, 2]
    named = [note.names for note in report.notes]
    assert named == [("n",), ("a to float32", "b to float32"), ("b",), ("epoch",)]


@pytest.mark.parametrize("row", FORMATS.values(), ids=list(FORMATS))
def test_a_row_of_the_table_agrees_with_its_room(row):
    can = abilities_of(row.name)
    assert (can.read is None) != (can.open is None)
    assert (row.target is not None) == (can.write is not None)
    assert row.zipped == (can.claims_zip is not None) == (can.read_zip is not None)
