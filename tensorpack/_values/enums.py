"""Objects that one value stands for: an enum's members, and a pickle's named tuples."""

from enum import Enum
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import SCALAR_KINDS, TreeNode, scalar_node
from tensorpack._values.classes import NOT_REBUILT, UNLISTED_VALUES, full_name, mismatch
from tensorpack._values.context import Details, NodeOf, Restoring, expect
from tensorpack._values.objects import is_named_tuple

_CHANGED = Topic(
    "converted",
    "Gave 1 member of an enum whose name or value has changed since it was saved",
    "Gave {count} members of enums whose names or values have changed since they were saved",
)


def to_node(member: Enum, node_of: NodeOf) -> TreeNode:
    """A member is stored as its value. Where that is not plain, its name stands for it."""
    value = node_of(_stand_in(member), ".value")
    if not labels.can_stand_for_object(value):
        value = scalar_node(member.name)
    return labels.made_from(full_name(type(member)), value, member.name)


def _stand_in(member: Enum) -> Any:
    parts = member.value if type(member.value) is tuple else [member.value]
    is_plain = all(type(part) in SCALAR_KINDS for part in parts)
    return member.value if is_plain else member.name


def restore_instance(plain: Any, details: Details, restoring: Restoring) -> Any:
    value = tuple(plain) if isinstance(plain, list) else plain
    name = expect(details["class"], str)
    cls = restoring.classes.get(name)
    if cls is not None and issubclass(cls, Enum):
        return _member(cls, value, details.get("name"), restoring)
    if cls is not None and is_named_tuple(cls):
        return _named_tuple(cls, value, restoring)
    restoring.note_class(UNLISTED_VALUES if cls is None else NOT_REBUILT, name)
    return value


def _member(cls: type[Enum], value: Any, name: Any, restoring: Restoring) -> Enum:
    """The name comes first, since `auto()` renumbers the members when one is added."""
    if name in cls.__members__:
        member = cls[name]
        is_nan = value != value
        if value not in (_stand_in(member), name) and not is_nan:
            restoring.note_once(_CHANGED, f"{cls.__name__}.{name}")
        return member
    try:
        member = cls(value)
    except ValueError:
        problem = f"is {name or value!r:.200}, which the class lacks"
        raise mismatch(cls, problem, restoring) from None
    if name is not None and name != member.name:
        restoring.note_once(_CHANGED, f"{cls.__name__}.{name!s:.200} is now {member.name}")
    return member


def _named_tuple(cls: Any, value: Any, restoring: Restoring) -> Any:
    items = (value,) if len(cls._fields) == 1 else value
    if type(items) is not tuple or len(items) != len(cls._fields):
        raise mismatch(cls, "has another number of fields than the class", restoring)
    return tuple.__new__(cls, items)
