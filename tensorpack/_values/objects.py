"""Named tuples, dataclasses and Namespaces, which are stored as a class's name and their fields.

A class is used only if the caller of `restore` lists it. Even then its `__init__` is not called,
as with pickle, because the fields already hold what `__init__` made of its arguments.
"""

import dataclasses
import sys
from collections.abc import Mapping
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values.classes import NOT_REBUILT, UNLISTED_OBJECTS, full_name, mismatch
from tensorpack._values.context import Details, NodeOf, Restoring, expect

_REPLACED_FIELDS = Topic(
    "converted",
    "Gave defaults for the new fields of 1 class, which lacks fields that were saved",
    "Gave defaults for the new fields of {count} classes, which lack fields that were saved",
)


def has_fields(cls: type) -> bool:
    """Whether a class's instances are no more than their fields."""
    if dataclasses.is_dataclass(cls):
        return cls.__new__ is object.__new__  # a dataclass may also be a dict, for example
    return is_named_tuple(cls) or _is_namespace(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_namespace(cls: type) -> bool:
    argparse = sys.modules.get("argparse")  # a caller who has its Namespace has imported it
    if argparse is not None and issubclass(cls, argparse.Namespace):
        return True
    return issubclass(cls, SimpleNamespace)


def to_node(cls: type, fields: Mapping[Any, Any], node_of: NodeOf) -> TreeNode:
    items = []
    for name, item in fields.items():
        step = f".{name}" if str(name).isidentifier() else ".__dict__[{}]"
        items.append((node_of(name, " has a field whose name"), node_of(item, step, name)))
    return labels.instance(full_name(cls), items)


def fields_of(value: Any) -> dict[str, Any]:
    """The declared fields, and then any other attributes that the object was given."""
    fields = {}
    if is_named_tuple(type(value)):
        fields = dict(zip(value._fields, value, strict=True))
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return fields | slots | getattr(value, "__dict__", {})


def with_fields(value: Any, changed: Mapping[str, Any]) -> Any:
    """A copy of an object, with other values for some of its fields."""
    cls: Any = type(value)
    fields = {**fields_of(value), **changed}
    if is_named_tuple(cls):
        instance = tuple.__new__(cls, [fields.pop(name) for name in cls._fields])
    else:
        instance = _blank(cls)
    for slot in fields.keys() & _slots(cls):
        object.__setattr__(instance, slot, fields.pop(slot))
    if fields:
        vars(instance).update(fields)
    return instance


def _blank(cls: type) -> Any:
    return (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)


def _slots(cls: type) -> list[str]:
    """The slots of a class, with those that it inherits."""
    bases = (base for base in cls.__mro__ if "__slots__" in vars(base))
    members = (member for base in bases for member in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def restore_object(fields: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    name = expect(details["class"], str)
    cls = restoring.classes.get(name)
    if cls is None or (name != full_name(cls) and _is_another_class(cls, fields)):
        restoring.note_class(UNLISTED_OBJECTS, name)
        return fields
    if not has_fields(cls):
        restoring.note_class(NOT_REBUILT, name)
        return fields
    _note_replaced_fields(cls, fields, restoring)
    # The functions below take the declared fields out of `fields`.
    if is_named_tuple(cls):
        instance = _named_tuple(cls, fields, restoring)
    elif dataclasses.is_dataclass(cls):
        instance = _dataclass(cls, fields, restoring)
    else:
        instance = _blank(cls)
    for slot in fields.keys() & _slots(cls):
        object.__setattr__(instance, slot, fields.pop(slot))
    if fields and not hasattr(instance, "__dict__"):
        problem = f"has the field {next(iter(fields))!r:.200}, which the class lacks"
        raise mismatch(cls, problem, restoring)
    if fields:
        vars(instance).update(fields)
    return instance


def _declared_fields(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if is_named_tuple(cls) else []


def _is_another_class(cls: type, fields: dict[str, Any]) -> bool:
    """Whether a saved object and a class have only their name in common."""
    declared = _declared_fields(cls)
    return bool(declared and fields) and fields.keys().isdisjoint(declared)


def _note_replaced_fields(cls: type, fields: dict[str, Any], restoring: Restoring) -> None:
    """A class that has both lost a field and gained one has probably renamed it."""
    declared = _declared_fields(cls)
    gained = [name for name in declared if name not in fields]
    lost = [str(name) for name in fields if name not in declared and name not in _slots(cls)]
    if gained and lost:
        change = f"{cls.__name__} has {', '.join(gained)}, and was saved with {', '.join(lost)}"
        restoring.note_once(_REPLACED_FIELDS, change)


def _named_tuple(cls: Any, fields: dict[str, Any], restoring: Restoring) -> Any:
    items = []
    for name in cls._fields:
        if name in fields:
            items.append(fields.pop(name))
        elif name in cls._field_defaults:
            items.append(cls._field_defaults[name])
        else:
            raise mismatch(cls, f"lacks the field {name!r}", restoring)
    return tuple.__new__(cls, items)


def _dataclass(cls: Any, fields: dict[str, Any], restoring: Restoring) -> Any:
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            item = fields.pop(field.name)
        elif field.default is not dataclasses.MISSING:
            item = field.default
        elif field.default_factory is not dataclasses.MISSING:
            item = field.default_factory()
        elif field.init:
            raise mismatch(cls, f"lacks the field {field.name!r}", restoring)
        else:
            continue
        object.__setattr__(instance, field.name, item)  # the class may be frozen
    return instance
