"""The stored nodes of Python's own values, and of objects of unknown classes.

These are the *forms* of `_source.tree_builder`. What cannot be kept as it was is reported.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.numpy_records import SCALAR_MAKER
from tensorpack._formats._shared.unpickling.objects import (
    TYPE_TAG_PREFIX,
    is_code,
    state_parts,
    step_of,
)
from tensorpack._formats._shared.unpickling.records import (
    Global,
    Record,
    fields_of,
    pairs_of,
)
from tensorpack._source.graph import Edge
from tensorpack._source.tree_builder import OWN_ATTRIBUTES, TreeBuilder, present
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, record_items, scalar_node

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes, Global)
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

_NAMES = Topic(
    "converted",
    "Kept 1 class or function as its name",
    "Kept {count} classes and functions as their names",
)
_ARGUMENTS = Topic(
    "converted",
    "Kept 1 object, such as a named tuple or an enum, as what it was made from",
    "Kept {count} objects, such as named tuples and enums, as what they were made from",
)
_KEYS = Topic(
    "renamed",
    "Kept the keys of 1 dict as text, since they could not all come back as they were",
    "Kept the keys of {count} dicts as text, since they could not all come back as they were",
)


def global_form(value: Global, builder: TreeBuilder) -> TreeNode:
    builder.report(_NAMES)
    return scalar_node(value.name)


def sequence_form(items: Sequence[Any], builder: TreeBuilder) -> TreeNode:
    return builder.sequence(items, type(items))


def object_form(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """The form of the record whose edges `objects.object_edges` gave."""
    if record.name.startswith(TYPE_TAG_PREFIX) or is_code(record):
        return builder.node(edges[0].child)
    if record.name in _MAPPINGS:
        return _dict(record, edges, builder)
    if record.name in _SETS:
        return _set(record, builder)
    return _small_value(record, builder) or _object(record, edges, builder)


def _dict(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    cls = _MAPPINGS[record.name]
    pairs = pairs_of(record) or []
    if cls is Counter and record.args:
        pairs = [*(pairs_of(record.args[0]) or []), *pairs]
    if not all(_is_simple_key(key) for key, _ in pairs):
        builder.report(_KEYS)
        return labels.mapping(cls, record_items(builder.fields(edges)))

    attributes = fields_of(record.state)
    versions = None
    if cls is OrderedDict and "_metadata" in attributes:
        versions = builder.node(attributes.pop("_metadata"), "_metadata")
    if attributes:
        builder.report(OWN_ATTRIBUTES)
    return labels.mapping(cls, present(_items(pairs, builder)), versions)


def _items(pairs: list[tuple[Any, Any]], builder: TreeBuilder) -> list[tuple[TreeNode, TreeNode]]:
    return [(builder.node(key), builder.node(value, step_of(key))) for key, value in pairs]


def _is_simple_key(key: Any) -> bool:
    """Whether a key comes back as a value that Python can hash, and that differs from others."""
    parts = [key]
    for part in parts:  # The list grows as tuples and frozensets are taken apart.
        if type(part) is tuple:
            parts += part[:_MOST_PARTS_IN_A_KEY]
        elif type(part) is not Record:
            if type(part) not in _SCALAR_TYPES:
                return False
        elif part.name == "builtins.frozenset":
            parts += _members(part)
        elif part.name not in _HASHABLE_MAKERS and not _is_path(part):
            return False
        if len(parts) > _MOST_PARTS_IN_A_KEY:
            return False
    return True


def _members(record: Record) -> list[Any]:
    """A set's members. Protocols before 4 pass them as one argument."""
    given = record.args[0] if record.args else []
    return [*given, *record.items]


def _set(record: Record, builder: TreeBuilder) -> TreeNode:
    members = _members(record)
    if all(map(_is_simple_key, members)):
        return builder.sequence(members, _SETS[record.name])
    builder.report(_ARGUMENTS)  # an object comes back as a dict, which a set cannot hold
    return builder.sequence(members)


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
    states = [part for part in state_parts(record.state) if part is not None]
    has_only_fields = not record.args and not record.items
    if has_only_fields and record.pairs and not states:  # a subclass of dict
        if all(_is_simple_key(key) for key, _ in record.pairs):
            return labels.instance(class_name, present(_items(record.pairs, builder)))
    elif not states and not record.pairs and not has_only_fields:
        builder.report(_ARGUMENTS)
        if record.items:  # a deque, or a subclass of list
            return builder.sequence(record.items)
        return builder.node(record.args[0] if len(record.args) == 1 else record.args)
    if any(type(key) is not str for key, _ in record.pairs):
        builder.report(_KEYS)
    return labels.instance(class_name, record_items(builder.fields(edges)))
