"""Python's own containers, and objects of unknown classes: an edge leads to each of their parts."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from tensorpack._base.names import key_text
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.numpy_records import SCALAR_MAKER, python_scalar
from tensorpack._formats._shared.unpickling.records import (
    TUPLE,
    Global,
    Record,
    fields_of,
    name_of,
    pairs_of,
)
from tensorpack._formats._shared.unpickling.standard import date_of, date_text
from tensorpack._source.graph import Edge, Mode, Omitted, Plain
from tensorpack._source.tree_builder import ABSENT, OWN_ATTRIBUTES, TreeBuilder, present
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, record_items, scalar_node

_SCALAR_TYPES = (bool, int, float, str, bytes)
_LARGEST_EXACT_FLOAT = 2**53  # float64 holds every integer up to here
# TorchScript tags a value with its type by passing it through one of these functions.
TYPE_TAG_PREFIX = "torch.jit._pickle."
_CODE_MAKERS = ("dill._dill._create_code", "builtins.CodeType")

_CODE = Topic(
    "left_out",
    "Left out the code of 1 pickled function",
    "Left out the code of {count} pickled functions",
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
    if _is_code(record):
        return [Edge(None, Omitted(_CODE, holds_arrays=False))]

    edges = _mapping_edges(pairs_of(record) or [])
    if record.name == "collections.OrderedDict":
        # A state dict's own attribute holds its modules' versions, which are of no use as metadata.
        return [*edges, Edge(None, record.state, ATTRIBUTE)]
    if record.name == "collections.deque":
        return sequence_edges(_members(record))
    edges += _argument_edges(record.args)
    if record.items:
        edges += sequence_edges(record.items)
    edges += _state_edges(record)
    if type(record.maker) is not Global:
        # dill and cloudpickle write out a whole class, whose attributes may be tensors.
        edges.append(Edge(None, record.maker, ATTRIBUTE))
    return edges


def _is_code(record: Record) -> bool:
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
    for part in _state_parts(record.state):
        attributes = pairs_of(part)
        if attributes and record.pairs:
            # A dict with attribute access, such as EasyDict, pickles each item in both places.
            items = fields_of(record)
            edges += _mapping_edges([pair for pair in attributes if not _is_among(*pair, items)])
        elif part is not None:
            edges.append(Edge(None, part))
    return edges


def _state_parts(state: Any) -> list[Any]:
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
        text = _step_of(key)
        if text is None:
            # A key with no text may hold tensors. An optimizer's state has parameters as its keys.
            text = str(position)
            edges.append(Edge(f"{text}.key", key, ATTRIBUTE))
        elif type(key) is Record and key.state is not None:
            edges.append(Edge(f"{text}.key", key.state, ATTRIBUTE))
        edges.append(Edge(text, value))
    return edges


def _step_of(key: Any) -> str | None:
    """The `key_text` of a pickled key. An enum's member stands for its value."""
    key = python_scalar(key)
    if type(key) is Global:
        return key.name
    if type(key) is Record and date_of(key) is not None:
        return date_text(date_of(key))
    if type(key) is Record:
        is_enum_member = len(key.args) == 1 and not key.items and not key.pairs
        if not is_enum_member or type(key.args[0]) not in _SCALAR_TYPES:
            return None
        key = key.args[0]
    return key_text(key)


# How much is wanted of each kind of an object's parts.

# What a `state_dict` would hold. Its tensors get every name that leads to them.
STATE = Mode.TENSORS_ONLY
# Other attributes. They often lead back to the whole model, so one name for each is enough.
ATTRIBUTE = STATE | Mode.FIRST_PATH_ONLY
# Gradients and caches, which are kept only with --all.
SCRATCH = ATTRIBUTE | Mode.SCRATCH


# The forms of these values in a tree. What cannot be kept as it was is reported.

_SIMPLE_KEY_TYPES = (type(None), bool, int, float, str, bytes, Global)
_HASHABLE_MAKERS = ("builtins.complex", SCALAR_MAKER, "torch.device")
# Shared tuples could make a key of any size from a few bytes.
_MOST_PARTS_IN_A_KEY = 1024
_MAPPINGS = {f"{cls.__module__}.{cls.__name__}": cls for cls in labels.MAPPING_LABELS}
_SETS = {"builtins.set": set, "builtins.frozenset": frozenset}

# For each class of pathlib: how it joins its parts, and the class that it comes back as.
_PATHS: dict[str, tuple[type[PurePosixPath | PureWindowsPath], str]] = {
    "PosixPath": (PurePosixPath, "Path"),
    "WindowsPath": (PureWindowsPath, "Path"),
    "PurePosixPath": (PurePosixPath, "PurePosixPath"),
    "PureWindowsPath": (PureWindowsPath, "PureWindowsPath"),
}

_ARGUMENTS = Topic(
    "converted",
    "Kept 1 object as what it was made from",
    "Kept {count} objects as what they were made from",
)
_KEYS = Topic(
    "renamed",
    "Kept the keys of 1 dict as text, since they could not all come back as they were",
    "Kept the keys of {count} dicts as text, since they could not all come back as they were",
)


def global_form(value: Global, builder: TreeBuilder) -> TreeNode:
    return labels.class_itself(value.name)


def sequence_form(items: Sequence[Any], builder: TreeBuilder) -> TreeNode:
    return builder.sequence(items, type(items))


def object_form(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """The form of the record whose edges `object_edges` gave."""
    if record.name.startswith(TYPE_TAG_PREFIX) or _is_code(record):
        return builder.node(edges[0].child)
    if record.name in _MAPPINGS:
        return _dict(record, edges, builder)
    if record.name in _SETS:
        return _set(record, builder)
    if record.name == "collections.deque":
        return _deque(record, builder)
    if record.maker is TUPLE:
        return builder.sequence(record.items, tuple)
    return _small_value(record, builder) or _object(record, edges, builder)


def _dict(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    cls = _MAPPINGS[record.name]
    pairs = pairs_of(record) or []
    if cls is Counter and record.args:
        pairs = [*(pairs_of(record.args[0]) or []), *pairs]
    if not _are_simple_keys([key for key, _ in pairs]):
        builder.report(_KEYS)
        return labels.mapping(cls, record_items(builder.fields(edges)))

    if cls is defaultdict:
        builder.report(labels.PLAIN_DICT)
    attributes = fields_of(record.state)
    versions = None
    if cls is OrderedDict and "_metadata" in attributes:
        versions = builder.node(attributes.pop("_metadata"), "_metadata")
    if attributes:
        builder.report(OWN_ATTRIBUTES)
    return labels.mapping(cls, present(_items(pairs, builder)), versions)


def _items(pairs: list[tuple[Any, Any]], builder: TreeBuilder) -> list[tuple[TreeNode, TreeNode]]:
    return [(builder.node(key), builder.node(value, _step_of(key))) for key, value in pairs]


def _are_simple_keys(keys: list[Any]) -> bool:
    """The members of two enums may have one value, which would be one key without their classes."""
    if not all(map(_is_simple_key, keys)):
        return False
    has_members = any(type(key) is Record and _is_member(key) for key in keys)
    steps = [step for step in map(_step_of, keys) if step is not None] if has_members else []
    return len(set(steps)) == len(steps)


def _is_member(record: Record) -> bool:
    """Whether a record is a class and one scalar, as an enum's member is."""
    has_more = record.items or record.pairs or record.state is not None or not record.name
    return len(record.args) == 1 and type(record.args[0]) in _SCALAR_TYPES and not has_more


def _is_simple_key(key: Any) -> bool:
    """Whether a key comes back as a value that Python can hash, and that differs from others."""
    parts = [key]
    for part in parts:  # The list grows as tuples and frozensets are taken apart.
        if type(part) is tuple:
            parts += part[:_MOST_PARTS_IN_A_KEY]
        elif type(part) is not Record:
            if type(part) not in _SIMPLE_KEY_TYPES:
                return False
        elif date_of(part) is not None:
            continue
        elif part.name == "builtins.frozenset":
            parts += _members(part)
        elif not (part.name in _HASHABLE_MAKERS or _is_path(part) or _is_member(part)):
            return False
        if len(parts) > _MOST_PARTS_IN_A_KEY:
            return False
    return True


def _members(record: Record) -> list[Any]:
    """A set's or a deque's members. Old protocols pass them as the first argument."""
    given = record.args[0] if record.args else []
    return [*given, *record.items]


def _set(record: Record, builder: TreeBuilder) -> TreeNode:
    members = _members(record)
    if _are_simple_keys(members):
        return builder.sequence(members, _SETS[record.name])
    builder.report(_ARGUMENTS)  # an object comes back as a dict, which a set cannot hold
    return builder.sequence(members)


def _deque(record: Record, builder: TreeBuilder) -> TreeNode:
    maxlen = record.args[1] if len(record.args) > 1 else None
    if maxlen is not None and type(maxlen) is not int:
        raise ValueError("a deque's maxlen is not an integer")
    return labels.deque(builder.nodes(_members(record)), maxlen)


def _is_path(record: Record) -> bool:
    return record.name.startswith("pathlib.") and record.name.rpartition(".")[2] in _PATHS


def _small_value(record: Record, builder: TreeBuilder) -> TreeNode | None:
    """The node of a complex number or a path, or else None."""
    match record.name, record.args:
        case "builtins.complex", (float(real), float(imaginary)):
            return scalar_node(complex(real, imaginary))
        case name, parts if _is_path(record):
            flavour, class_name = _PATHS[name.rpartition(".")[2]]
            return labels.path(class_name, flavour(*parts).as_posix())
    return None


def _object(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """An object of a class that only its own code could make."""
    class_name = record.name or "builtins.object"
    states = [part for part in _state_parts(record.state) if part is not None]
    has_only_fields = not record.args and not record.items
    if has_only_fields and record.pairs and not states:  # a subclass of dict
        if _are_simple_keys([key for key, _ in record.pairs]):
            return labels.instance(class_name, present(_items(record.pairs, builder)))
    elif not states and not record.pairs and not has_only_fields:
        return _made_from_arguments(record, builder)
    if any(type(key) is not str for key, _ in record.pairs):
        builder.report(_KEYS)
    return labels.instance(class_name, record_items(builder.fields(edges)))


def _made_from_arguments(record: Record, builder: TreeBuilder) -> TreeNode:
    """A pickle does not say if such an object is an enum's member, a named tuple or neither."""
    if record.items:  # a subclass of list
        builder.report(_ARGUMENTS)
        return builder.sequence(record.items)
    value = builder.node(record.args[0] if len(record.args) == 1 else record.args)
    if record.name and value is not ABSENT and labels.can_stand_for_object(value):
        return labels.made_from(record.name, value)
    builder.report(_ARGUMENTS)
    return value
