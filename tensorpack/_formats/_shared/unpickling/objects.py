"""Python's own containers, and objects of unknown classes: an edge leads to each of their parts."""

from collections.abc import Sequence
from typing import Any

from tensorpack._base.names import key_text
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.modes import ATTRIBUTE
from tensorpack._formats._shared.unpickling.numpy_records import python_scalar
from tensorpack._formats._shared.unpickling.records import (
    Global,
    Record,
    fields_of,
    name_of,
    pairs_of,
)
from tensorpack._source.graph import Edge, Omitted, Plain

_SCALAR_TYPES = (bool, int, float, str, bytes)
_LARGEST_EXACT_FLOAT = 2**53  # float64 holds every integer up to here
# TorchScript tags a value with its type by passing it through one of these functions.
TYPE_TAG_PREFIX = "torch.jit._pickle."
_CODE_MAKERS = ("dill._dill._create_code", "builtins.CodeType")

_CODE = Topic(
    "left_out",
    "Left out the code of 1 pickled function",
    "Left out the code of {count} pickled functions",
    concerns_tensors=False,
)


def sequence_edges(items: Sequence[Any]) -> list[Edge]:
    """One value of metadata if the items are scalars of one kind, or else an edge for each."""
    values = [python_scalar(item) for item in items]
    if _fit_in_one_list(values):
        return [Edge(None, Plain(values))]
    return [Edge(str(position), item) for position, item in enumerate(items)]


def _fit_in_one_list(values: list[Any]) -> bool:
    types = set(map(type, values))
    if types == {int, float}:
        return all(type(value) is float or abs(value) <= _LARGEST_EXACT_FLOAT for value in values)
    return len(types) <= 1 and types <= {bool, int, float, str}


def object_edges(record: Record) -> list[Edge]:
    """The edges of a dict, a set, or an object of a class that no other module knows."""
    if record.name.startswith(TYPE_TAG_PREFIX):
        return [Edge(None, record.args[0])]
    if record.name == "_io.BytesIO" and type(record.state) is tuple:
        content, _position, attributes = record.state
        return [Edge(None, content), Edge(None, attributes, ATTRIBUTE)]
    if is_code(record):
        return [Edge(None, Omitted(_CODE, holds_arrays=False))]

    edges = _mapping_edges(pairs_of(record) or [])
    if record.name == "collections.OrderedDict":
        # A state dict's own attribute holds its modules' versions, which are of no use as metadata.
        return [*edges, Edge(None, record.state, ATTRIBUTE)]
    edges += _argument_edges(record.args)
    if record.items:
        edges += sequence_edges(record.items)
    edges += _state_edges(record)
    if type(record.maker) is not Global:
        # dill and cloudpickle write out a whole class, whose attributes may be tensors.
        edges.append(Edge(None, record.maker, ATTRIBUTE))
    return edges


def is_code(record: Record) -> bool:
    """Whether a record is a function's bytecode, as dill or cloudpickle writes it."""
    match record.maker:
        case Record(maker=type_getter, args=("CodeType",)):
            return name_of(type_getter).endswith("._builtin_type")
    return record.name in _CODE_MAKERS


def _argument_edges(args: tuple[Any, ...]) -> list[Edge]:
    # A class among the arguments, such as a defaultdict's factory, is no content.
    values = [arg for arg in args if type(arg) is not Global]
    if not values:
        return []
    if len(values) == 1:
        return [Edge(None, values[0])]
    return sequence_edges(values)


def _state_edges(record: Record) -> list[Edge]:
    edges = []
    for part in state_parts(record.state):
        attributes = pairs_of(part)
        if attributes and record.pairs:
            # A dict with attribute access, such as EasyDict, pickles each item in both places.
            items = fields_of(record)
            edges += _mapping_edges([pair for pair in attributes if not _is_among(*pair, items)])
        elif part is not None:
            edges.append(Edge(None, part))
    return edges


def state_parts(state: Any) -> list[Any]:
    """The state of an object with `__slots__` is a pair: its attributes or None, and its slots."""
    if type(state) is tuple and len(state) == 2:
        attributes, slots = state
        has_attributes_or_none = attributes is None or pairs_of(attributes) is not None
        if has_attributes_or_none and pairs_of(slots) is not None:
            return [attributes, slots]
    return [state]


def _is_among(key: Any, value: Any, items: dict[str, Any]) -> bool:
    if type(key) is not str or key not in items:
        return False
    return items[key] is value or (type(value) in _SCALAR_TYPES and items[key] == value)


def _mapping_edges(pairs: list[tuple[Any, Any]]) -> list[Edge]:
    edges = []
    for position, (key, value) in enumerate(pairs):
        text = step_of(key)
        if text is None:
            # A key with no text may hold tensors. An optimizer's state has parameters as its keys.
            text = str(position)
            edges.append(Edge(f"{text}.key", key, ATTRIBUTE))
        elif type(key) is Record and key.state is not None:
            edges.append(Edge(f"{text}.key", key.state, ATTRIBUTE))
        edges.append(Edge(text, value))
    return edges


def step_of(key: Any) -> str | None:
    """The `key_text` of a pickled key. An enum's member stands for its value."""
    key = python_scalar(key)
    if type(key) is Global:
        return key.name
    if type(key) is Record:
        is_enum_member = len(key.args) == 1 and not key.items and not key.pairs
        if not is_enum_member or type(key.args[0]) not in _SCALAR_TYPES:
            return None
        key = key.args[0]
    return key_text(key)
