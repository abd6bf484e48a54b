"""Generated trees go through chains of tools. Each value stays exact, or a note names it."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tensorpack
from tests.support import facts
from tests.values.same import described
from tests.values.test_generated import RUNS, SCALARS, SHAPES

# No key has a dot or looks like an integer, so that a name stands for one path.
KEYS = st.one_of(st.text("abé", min_size=1, max_size=2), st.integers(0, 3))
ARRAYS = npst.arrays(st.sampled_from(["f4", "f8", "i2", "u1", "?", "c8"]), SHAPES)
LEAVES = st.one_of(SCALARS, ARRAYS, ARRAYS, RUNS, st.sets(st.integers(), max_size=2))


def containers(children):
    lists = st.lists(children, min_size=1, max_size=3)
    dicts = st.dictionaries(KEYS, children, min_size=1, max_size=3)
    return st.one_of(lists, lists.map(tuple), dicts, dicts.map(OrderedDict))


VALUES = st.recursive(LEAVES, containers, max_leaves=6)
STATES = st.dictionaries(KEYS, VALUES, min_size=2, max_size=4)


def leaves(value, path=""):
    """Each value that is no container, by its dotted path."""
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    else:
        return {path: value}
    inner = (leaves(item, f"{path}.{key}".removeprefix(".")) for key, item in items)
    return {path: leaf for found in inner for path, leaf in found.items()}


def exactly(leaf):
    """An array may get another memory order, and comes from a .pt in native byte order."""
    if isinstance(leaf, np.ndarray):
        return facts(leaf.astype(leaf.dtype.newbyteorder("=")))
    return described(leaf)


def is_under(path, names):
    return any(f"{path}.".startswith(f"{name}.") for name in names)


def noted(report):
    return [name for note in report.notes for name in note.names]


def array_paths(values):
    return [path for path, leaf in values.items() if isinstance(leaf, np.ndarray)]


# Each step changes "run.tpk". It edits `expected` to what it was asked for, and returns the names
# in its notes.


def repack(**options):
    report = tensorpack.pack("run.tpk", "next.tpk", force=True, **options)
    Path("next.tpk").replace("run.tpk")
    return report


def store_another_way(draw, expected):
    choices = {
        "compress": st.booleans(),
        "tree": st.booleans(),
        "no_constants": st.booleans(),
        "order": st.sampled_from("CF"),
        "byteorder": st.sampled_from(["little", "big"]),
    }
    repack(**draw(st.fixed_dictionaries({}, optional=choices)))
    return []


def exclude(draw, expected):
    if len(array_paths(expected)) < 2:
        return []
    path = draw(st.sampled_from(array_paths(expected)))
    repack(exclude=path)
    return [path]


def rename(draw, expected):
    state = tensorpack.restore("run.tpk", numpy=True)
    paths = [str(key) for key, value in state.items() if isinstance(value, np.ndarray)]
    if paths:
        path = draw(st.sampled_from(paths))
        repack(rename={path: f"new{path}"})
        expected[f"new{path}"] = expected.pop(path)
    return []


def cast(draw, expected):
    report = repack(dtype="float64")
    for path in array_paths(expected):
        if expected[path].dtype.name == "float32":
            assert path in noted(report)
            with np.errstate(invalid="ignore"):
                expected[path] = expected[path].astype("f8")
    return []


def update(draw, expected):
    # An item of a long list has no node of its own.
    paths = [path for path in expected if f"{path.rpartition('.')[0]}.63" not in expected]
    path = draw(st.sampled_from([*paths, "added"]))
    value = draw(VALUES.filter(lambda value: not isinstance(value, Mapping)))
    tensorpack.update("run.tpk", {path: value})
    for old in [old for old in expected if is_under(old, [path])]:
        del expected[old]
    expected.update(leaves(value, path))
    return []


def through_a_pt(draw, expected):
    there = tensorpack.unpack("run.tpk", "run.pt", tree=True, force=True)
    back = tensorpack.pack("run.pt", "run.tpk", tree=True, force=True)
    return noted(there) + noted(back)


def salvage(draw, expected):
    with tensorpack.read("run.tpk") as file:
        stored = [file.info(name) for name in file if file.info(name).nbytes]
    if not stored:
        return []
    data = bytearray(Path("run.tpk").read_bytes())
    data[draw(st.sampled_from([tensor.offset for tensor in stored]))] ^= 1
    Path("damaged.tpk").write_bytes(data)
    Path("run.tpk").unlink()
    diagnosis = tensorpack.doctor("damaged.tpk", salvage="run.tpk")
    assert len(diagnosis.damaged) >= 1
    return list(diagnosis.damaged)


STEPS = [store_another_way, exclude, rename, cast, update, update, through_a_pt, salvage]


@settings(max_examples=60)
@given(state=STATES, data=st.data())
def test_each_value_stays_exact_or_is_named_in_a_note(tmp_path_factory, state, data):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("error", tensorpack.TensorPackWarning)
        patch.chdir(tmp_path_factory.mktemp("chain"))
        tensorpack.save("run.tpk", state)
        expected = leaves(state)
        for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5)):
            names = step(data.draw, expected)
            found = leaves(tensorpack.restore("run.tpk", numpy=True))
            for path in expected.keys() | found.keys():
                if not is_under(path, names):
                    assert exactly(found[path]) == exactly(expected[path]), (step, path)
            expected = found
