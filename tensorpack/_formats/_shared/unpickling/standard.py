"""Python's dates, ranges and streams, and Python's and NumPy's random generators."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import partial
from typing import Any

from tensorpack._formats._shared.unpickling.numpy_records import python_scalar
from tensorpack._formats._shared.unpickling.records import Record, as_bytes, fields_of, pairs_of
from tensorpack._source.graph import Branch, Plain, Vertex
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import to_array
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values import dates

# Each of these classes takes its own pickled bytes, and checks them.
_DATE_CLASSES: dict[str, Any] = {
    "datetime.date": date,
    "datetime.time": time,
    "datetime.datetime": datetime,
}
_NUMPY_GENERATORS = {
    "numpy.random._pickle.__generator_ctor": "Generator",
    "numpy.random._pickle.__bit_generator_ctor": "BitGenerator",
    "numpy.random._pickle.__randomstate_ctor": "RandomState",
    "numpy.random.__RandomState_ctor": "RandomState",  # before NumPy 1.17
}
_MOST_NUMBERS_IN_A_STATE = 2048
_DEEPEST_STATE = 3
_BYTES_FOR_A_STATE = 20_000  # roughly, in a tree


def describe_standard(source: Source, record: Record) -> Vertex | None:
    """The vertex of one of these values, or None for any other record."""
    value = date_of(record)
    if value is not None:
        return Plain(date_text(value), lambda _: dates.to_node(value))
    if not source.options.tree:  # The parts of the rest are taken as those of any object are.
        return None
    match record.name, record.args, record.state:
        case "builtins.range", (int(start), int(stop), int(step)), None:
            return _built(labels.integer_range(start, stop, step))
        case "_io.BytesIO", (), (content, int(position), attributes) if not pairs_of(attributes):
            return _built(labels.bytes_io(as_bytes(content), position))
        case "random.Random", (), (int(), tuple(), _):
            return Branch([], form=partial(_python_generator, record))
        case name, _, _ if name in _NUMPY_GENERATORS:
            source.count_output(_BYTES_FOR_A_STATE)  # Many may share one state.
            return Branch([], form=partial(_numpy_generator, record))
    return None


def _built(node: TreeNode) -> Vertex:
    return Plain(None, lambda _: node)


# Dates.


def date_of(record: Record) -> Any:
    """The date, time or duration that a record stands for, or else None."""
    with suppress(ValueError, TypeError, OverflowError):
        if record.name == "datetime.timedelta":
            return _duration(record)
        if record.name in _DATE_CLASSES and record.args and record.state is None:
            data, *zones = record.args
            value = _DATE_CLASSES[record.name](as_bytes(data), *map(_zone, zones[:1]))
            return value.replace()  # Unlike the bytes' own check, this one covers each field.
    return None


def date_text(value: Any) -> str:
    return str(value) if type(value) is timedelta else str(value.isoformat())


def _duration(record: Any) -> timedelta:
    match record:
        case Record(name="datetime.timedelta", args=(int(days), int(seconds), int(micro))):
            return timedelta(days, seconds, micro)
    raise ValueError("this is no duration")


def _zone(record: Any) -> tzinfo:
    match record:
        case Record(name="datetime.timezone", args=(offset, *name)):
            return timezone(_duration(offset), *name)
        case Record(name="pytz._UTC"):
            return UTC
        case Record(name="zoneinfo.ZoneInfo._unpickle", args=(str(key), _)):
            zone = dates.zone_of(key)
            if zone is not None:
                return zone
    raise ValueError("only a time zone's own code knows its offsets")


# Random generators.


def _python_generator(record: Record, builder: TreeBuilder) -> TreeNode:
    return labels.python_generator(*_plain(record.state, builder))


def _numpy_generator(record: Record, builder: TreeBuilder) -> TreeNode:
    # Since NumPy 2, a Generator has no state of its own, but a bit generator as its argument.
    state = record.args[0].state if record.state is None else record.state
    seed = None
    match state:
        case (Record() as bits, seed_sequence):
            state = bits
            seed = _seed(seed_sequence, builder)
        case ("MT19937", key, position, has_gauss, gauss):
            words = {"key": _plain(key, builder), "pos": _plain(position, builder)}
            cached = {"has_gauss": _plain(has_gauss, builder), "gauss": _plain(gauss, builder)}
            parts = {"bit_generator": "MT19937", "state": words, **cached}
            return labels.numpy_generator("RandomState", parts, None)
    return labels.numpy_generator(_NUMPY_GENERATORS[record.name], _plain(state, builder), seed)


def _seed(record: Any, builder: TreeBuilder) -> dict[str, Any] | None:
    """The state of a SeedSequence, whose pickle has its attributes in the order of their names."""
    if type(record) is not Record or not record.name.endswith("unpickle_SeedSequence"):
        return None
    entropy, spawned, _pool, pool_size, spawn_key = (record.state or record.args[2])[:5]
    seed = {
        "entropy": entropy,
        "spawn_key": spawn_key,
        "pool_size": pool_size,
        "n_children_spawned": spawned,
    }
    return {name: _plain(part, builder) for name, part in seed.items()}


def _plain(state: Any, builder: TreeBuilder) -> Any:
    """A generator's state as scalars, lists and dicts. Shared parts could make it any size."""
    room = _MOST_NUMBERS_IN_A_STATE

    def convert(part: Any, depth: int, count: int = 1) -> Any:
        nonlocal room
        room -= count
        if room < 0 or depth > _DEEPEST_STATE:
            raise ValueError("a random generator's state is impossibly large")
        part = python_scalar(part)
        if part is None or type(part) in (int, float, str):
            return part
        if type(part) in (list, tuple):
            return [convert(item, depth + 1) for item in part]
        if pairs_of(part) is not None:
            return {key: convert(item, depth + 1) for key, item in fields_of(part).items()}
        tensor = builder.tensor(part)
        convert(None, depth, max(tensor.size, *tensor.shape, 0))
        return to_array(tensor).ravel().tolist()

    return convert(state, 0)
