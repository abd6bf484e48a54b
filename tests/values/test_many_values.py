"""Many plain values stay rows of a table. They must come out as they do one at a time."""

import io
import math
from argparse import Namespace
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tensorpack._tpk.tree import columns
from tensorpack._values import bulk
from tests.support import python, refused, run
from tests.values.same import assert_same, round_trip, saved
from tests.values.test_generated import LEAVES, containers
from tests.values.test_sources import unpickled, warns_of

W = np.arange(3.0)
MANY = 1100
RECORDS = [{"step": n, "loss": n / 7, "tags": ("a", None, n % 2 == 0)} for n in range(MANY)]


@settings(max_examples=150)
@given(st.recursive(LEAVES, containers, max_leaves=12))
def test_any_tree_comes_back_when_every_container_counts_as_large(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "_FEWEST_VALUES", 1)
        patch.setattr(bulk, "_CHUNK", 3)
        patch.setattr(columns, "_FEWEST_NODES_PACKED", 0)
        file = saved(value)
        copy = io.BytesIO()
        tensorpack.pack(file, copy)
        assert_same(tensorpack.restore(copy), value)
    assert_same(tensorpack.restore(file), value)


@pytest.mark.parametrize(
    "odd",
    [
        *(None, True, -0.0, math.nan, 2**63, -(2**63), 1j, "é", "\udc80", b"x", bytes(1024), W),
        *([], (), {}, [0.5] * 64, {1: 2}, {(1, 2): [W]}, OrderedDict(a=1), np.float32(1), {1, 2}),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_any_value_may_be_among_many(odd):
    value = [*[0.0, 1, "a"] * MANY, odd, *RECORDS, {"deep": [odd]}]
    assert_same(round_trip(value), value)
    assert_same(unpickled([value[-1], RECORDS, value[:MANY]]), [value[-1], RECORDS, value[:MANY]])
    assert_same(unpickled([*RECORDS[:300], odd]), [*RECORDS[:300], odd])


def test_a_tensor_among_many_values_is_named_by_its_path():
    file = saved(
        {"log": [*RECORDS, {"w": W}], "names": {str(n): None for n in range(MANY)} | {7: W + 1}}
    )
    assert list(tensorpack.read(file)) == [f"log.{MANY}.w", "names.7"]


def test_a_container_in_several_places_stays_one(tmp_path):
    shared = [1, "a"]
    state = {"first": shared, "log": [shared, [shared], *RECORDS], "best": RECORDS[5]}
    state |= {"again": RECORDS[::-1], "in": Namespace(record=RECORDS[6])}
    tensorpack.save(tmp_path / "a.tpk", state)
    tensorpack.update(tmp_path / "a.tpk", {"epoch": 1})
    got = tensorpack.restore(tmp_path / "a.tpk", classes=[Namespace])
    assert_same(got, state | {"epoch": 1})
    assert got["first"] is got["log"][0] is got["log"][1][0]
    assert got["best"] is got["log"][7] is got["again"][-6]
    assert got["in"].record is got["log"][8]


@pytest.mark.parametrize("keys", [("best", "log", "again"), ("log", "again", "best")])
def test_a_pickles_container_in_several_places_stays_one(keys):
    parts = {"best": RECORDS[5], "log": RECORDS, "again": RECORDS[::-1]}
    state = {key: parts[key] for key in keys}
    got = unpickled(state)
    assert_same(got, state)
    assert got["best"] is got["log"][5] is got["again"][-6]


def test_a_cycle_among_a_pickles_many_values_is_reported():
    looped = [*RECORDS]
    looped.append([looped])
    with warns_of(f"no cycles: {MANY}.0"):
        assert unpickled(looped) == [*RECORDS, [None]]


def test_nans_stay_different_keys():
    keys = [float("nan") for _ in range(MANY)]
    assert len(round_trip(dict.fromkeys(keys))) == len(round_trip(set(keys))) == MANY


def test_what_is_refused_among_many_values_is_named_by_its_path():
    with refused("cannot_represent", f'state[{MANY}]["f"][0] is of type'):
        saved([*RECORDS, {"f": [print]}])
    looped = {"self": []}
    looped["self"].append(looped)
    with refused("bad_argument", f'state[{MANY}]["self"][0] contains itself'):
        saved([*RECORDS, looped])
    with refused("cannot_represent", f"state[{MANY}] could not be restored"):
        saved([*RECORDS, dict.fromkeys(2 ** (61 * n) for n in range(300))])


def test_depth_is_limited_among_many_values():
    deep = None
    for _ in range(98):
        deep = [deep]
    assert round_trip([deep, *RECORDS])[0] == deep
    with refused("limit", "100 deep"):
        saved([[deep], *RECORDS])


def test_one_record_of_many_can_be_changed_and_listed(tmp_path):
    tensorpack.save(tmp_path / "a.tpk", {"log": RECORDS, "w": W})
    tensorpack.update(tmp_path / "a.tpk", {"log.1.loss": "none"}, remove="w")
    expected = [RECORDS[0], RECORDS[1] | {"loss": "none"}, *RECORDS[2:]]
    assert_same(tensorpack.restore(tmp_path / "a.tpk"), {"log": expected})
    lines = run("info", tmp_path / "a.tpk", "--tree").stdout.splitlines()
    assert (lines[8], lines[-1]) == ("      loss: 'none'", "    and 1,080 more, which --all lists")


@pytest.mark.linux
@pytest.mark.parametrize(
    "value",
    ["[0.5] * 40_000_000 + [None]", "[{'a': 'b' * 100}] * 30_000_000", "[[None] * 9000] * 9000"],
)
def test_a_value_past_the_limit_is_refused_in_little_memory(value):
    done = python(f"""
import io, resource, tensorpack
tensorpack.save(io.BytesIO(), [])
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
try:
    tensorpack.save(io.BytesIO(), {value})
except tensorpack.TensorPackError as error:
    print(error.code)""")
    assert done.stdout.strip() == "limit", done.stderr
