"""Enums, dates, generators and the other values of a training run, saved or from a pickle."""

import datetime as dt
import enum
import io
import pickle
import random
import zoneinfo
from collections import deque
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import tensorpack
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import record_node
from tensorpack._tpk.tree.table import with_tree
from tensorpack._tpk.writing.assemble import write_tensors
from tests.support import refused
from tests.values.same import assert_same, round_trip, saved
from tests.values.test_sources import unpickled, warns_of

pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")


class Task(enum.StrEnum):
    CAUSAL = "causal"
    MASKED = "masked"


class Level(enum.IntEnum):
    LOW = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Outer:
    class Size(enum.Enum):
        SMALL = (2, "s")
        NONE = None


class Rounding(enum.Enum):
    HALF = partial(round, ndigits=1)


@dataclass
class Settings:
    task: Task
    kind: type


def used(generator):
    """A generator that is in the middle of its state, with a spare normal value if it keeps one."""
    if isinstance(generator, random.Random):
        generator.gauss()
    else:
        generator.standard_normal(3)
    return generator


def read_from(stream):
    stream.read(2)
    return stream


CLASSES = [Task, Level, Access, Outer.Size, Settings, int, np.float32]
BITS = ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"]
VALUES = {
    "enums": [Task.MASKED, Level.LOW, Access.READ | Access.WRITE, Access(0), *Outer.Size],
    "enums as keys": [{Task.CAUSAL: 1, Level.LOW: 2}, {Task.MASKED}],
    "classes": [int, np.float32, Outer.Size, Settings(Task.CAUSAL, int)],
    "dates": [dt.date(2020, 2, 29), dt.time(1, 2, 3, 4), dt.datetime.min, dt.datetime.max],
    "offsets": [
        dt.datetime(2020, 1, 2, tzinfo=dt.UTC),
        dt.time(5, tzinfo=dt.timezone(dt.timedelta(hours=-3, microseconds=1), "Local")),
    ],
    "durations": [dt.timedelta(0), dt.timedelta.min, dt.timedelta.max, dt.timedelta(-1, 2, 3)],
    "dates as keys": {dt.date(2020, 1, 2): 1, dt.timedelta(3): 2},
    "deques": [deque(), deque([1, "a"], 0), deque([np.ones(2)], 3), deque([0.5] * 2000, 5000)],
    "ranges": [range(0), range(3, -(2**70), -2)],
    "streams": [io.BytesIO(), read_from(io.BytesIO(b"abc")), io.BytesIO(bytes(range(256)) * 9)],
    "generators": [
        used(random.Random(1)),
        used(np.random.RandomState(2)),
        np.random.PCG64(3),
        *(used(np.random.Generator(getattr(np.random, name)([4, 5]))) for name in BITS),
    ],
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_as_it_was(name):
    assert_same(round_trip(VALUES[name], classes=CLASSES), VALUES[name])


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("name", VALUES)
def test_it_comes_back_the_same_way_from_a_pickle(name, protocol):
    assert_same(unpickled(VALUES[name], protocol, classes=CLASSES), VALUES[name])
    packed = io.BytesIO()
    tensorpack.pack(io.BytesIO(pickle.dumps(VALUES[name], protocol)), packed, tree=True)
    assert_same(tensorpack.restore(packed, classes=CLASSES), VALUES[name])


@pytest.mark.parametrize("name", ["dates", "offsets", "durations", "deques", "ranges", "streams"])
def test_a_value_of_the_standard_library_survives_a_pt(name, tmp_path):
    pt = tmp_path / "state.pt"
    tensorpack.unpack(saved(VALUES[name]), pt, tree=True)
    assert_same(tensorpack.restore(pt, numpy=True), VALUES[name])


@pytest.mark.parametrize("read", [round_trip, unpickled])
def test_a_class_that_is_not_listed_gives_plain_data_and_a_warning(read):
    state = [Task.CAUSAL, Level.LOW, Outer.Size.SMALL, int]
    with warns_of("objects of 3 classes that are not listed", "name of 1 class or function"):
        assert_same(read(state), ["causal", 1, (2, "s"), "builtins.int"])


def test_a_member_whose_value_is_code_is_known_by_its_name():
    assert round_trip(Rounding.HALF, classes=[Rounding]) is Rounding.HALF
    with warns_of("not listed in classes"):
        assert round_trip(Rounding.HALF) == "HALF"


def test_an_enum_that_has_changed_is_matched_by_name_and_reported():
    old = enum.Enum("Act", "RELU GELU")
    renumbered = enum.Enum("Act", "TANH RELU GELU")
    with warns_of("has changed since it was saved: Act.RELU"):
        assert round_trip(old.RELU, classes=[renumbered]) is renumbered.RELU
    with refused("bad_argument", "a saved Act is 'GELU', which the class lacks"):
        round_trip(old.GELU, classes=[enum.Enum("Act", "RELU")])


def test_members_of_one_value_are_not_merged_as_keys():
    state = {Access.READ: "a", enum.Enum("Other", "ONE").ONE: "b"}
    with refused("cannot_represent", "List their classes"):
        round_trip(state)


def test_listing_a_class_never_calls_it():
    with warns_of("only its own code could rebuild: fractions.Fraction"):
        assert unpickled(Fraction(1, 3), classes=[Fraction]) in ((1, 3), "1/3")


@pytest.mark.parametrize("read", [round_trip, unpickled])
def test_a_time_keeps_its_zone_and_its_side_of_a_change_of_clocks(read):
    if "Europe/Paris" not in zoneinfo.available_timezones():
        pytest.skip("no database of time zones")
    twice = dt.datetime(2020, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    times = [twice, twice.replace(fold=1)]
    assert_same(read(times), times)


def test_a_zone_of_another_library_becomes_its_offset_with_a_warning():
    class Zone(dt.tzinfo):
        def utcoffset(self, _):
            return dt.timedelta(hours=2)

    with warns_of('fixed offset in place of its time zone: state["at"]'):
        got = round_trip({"at": dt.datetime(2020, 1, 2, tzinfo=Zone())})
    assert got["at"].isoformat() == "2020-01-02T00:00:00+02:00"


def test_a_generator_spawns_the_same_children_and_stays_shared():
    generator = np.random.default_rng(7)
    generator.spawn(2)
    first, second = round_trip([generator, generator])
    assert first is second
    assert first.spawn(1)[0].random() == generator.spawn(1)[0].random()


def test_a_filter_or_a_cast_leaves_these_values_whole():
    state = {"w": np.ones(2), "rest": VALUES["generators"] + VALUES["streams"]}
    packed = io.BytesIO()
    tensorpack.pack(saved(state), packed, include=["w"], dtype="float16", tree=True)
    assert_same(tensorpack.restore(packed)["rest"], state["rest"])


def test_a_pickled_date_is_metadata_as_text():
    packed = io.BytesIO()
    tensorpack.pack(io.BytesIO(pickle.dumps({"day": dt.date(2020, 1, 2)})), packed)
    assert tensorpack.read(packed).metadata["day"] == "2020-01-02"


MT19937 = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**6}}
PCG64 = np.random.PCG64(0).state
HUGE_SEED = {"entropy": 1, "spawn_key": [], "pool_size": 10**9}


@pytest.mark.parametrize(
    "node",
    [
        labels.numpy_generator("Generator", MT19937, None),
        labels.numpy_generator("Generator", {"bit_generator": "seed"}, None),
        labels.numpy_generator("Generator", PCG64, HUGE_SEED),
        labels.python_generator(3, [1, 2], None),
        labels.integer_range(0, 1, 0),
        labels.bytes_io(b"", -1),
        labels.duration(10**10, 0, 0),
        labels.deque([record_node({})] * 2, 1),
        replace(labels.date_or_time(dt.date.min, None, None), value="yesterday"),
    ],
)
def test_parts_that_make_no_such_value_are_refused(node):
    file = io.BytesIO()
    with Output(Target(file)) as output:
        write_tensors(output, {}, with_tree("file", {}, node))
    with refused("bad_tree", "cannot be built"):
        tensorpack.restore(file)


# default=


def test_default_is_asked_for_each_value_that_would_be_refused_and_no_other():
    class Items(dict):
        pass

    asked = []

    def default(value):
        asked.append(type(value))
        return dict(value) if isinstance(value, dict) else str(value)

    third = Fraction(1, 3)
    state = {"a": Items(b=third), "c": [third, np.zeros(1, "V3")], "d": 1}
    got = tensorpack.restore(saved(state, default=default))
    assert got == {"a": {"b": "1/3"}, "c": ["1/3", "[b'\\x00\\x00\\x00']"], "d": 1}
    assert asked == [Items, Fraction, np.ndarray]


def decline(value):
    raise TypeError("not mine")


@pytest.mark.parametrize("default", [decline, lambda value: value])
def test_a_value_that_default_declines_is_refused_with_its_path(default):
    with refused("cannot_represent", 'state["a"][0] is of type Fraction'):
        saved({"a": [Fraction(1, 3)]}, default=default)


def test_a_default_that_never_ends_is_refused():
    with refused("limit", "100"):
        saved(object(), default=lambda value: object())
