"""Named tuples, dataclasses and Namespaces, which are stored as a class's name and their fields.

A class is used only if the caller of `restore` lists it. Even then its `__init__` is not called,
as with pickle, because the fields already hold what `__init__` made of its arguments.
"""

import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterable, Set
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Topic
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values.context import Details, NodeOf, Restoring, expect

_UNLISTED = Topic(
    "converted",
    "Gave dicts for the objects of 1 class that is not listed in classes",
    "Gave dicts for the objects of {count} classes that are not listed in classes",
)
_REPLACED_FIELDS = Topic(
    "converted",
    "Gave defaults for the new fields of 1 class, which lacks fields that were saved",
    "Gave defaults for the new fields of {count} classes, which lack fields that were saved",
)


def has_fields(cls: type) -> bool:
    """Whether a class's instances are no more than their fields."""
    if dataclasses.is_dataclass(cls):
        return cls.__new__ is object.__new__  # a dataclass may also be a dict, for example
    return _is_named_tuple(cls) or _is_namespace(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_namespace(cls: type) -> bool:
    argparse = sys.modules.get("argparse")  # a caller who has its Namespace has imported it
    if argparse is not None and issubclass(cls, argparse.Namespace):
        return True
    return issubclass(cls, SimpleNamespace)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def to_node(value: Any, node_of: NodeOf) -> TreeNode:
    items = []
    for name, item in fields_of(value).items():
        step = f".{name}" if str(name).isidentifier() else ".__dict__[{}]"
        items.append((node_of(name, " has a field whose name"), node_of(item, step, name)))
    return labels.instance(_full_name(type(value)), items)


def fields_of(value: Any) -> dict[str, Any]:
    """The declared fields, and then any other attributes that the object was given."""
    fields = {}
    if _is_named_tuple(type(value)):
        fields = dict(zip(value._fields, value, strict=True))
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return fields | slots | getattr(value, "__dict__", {})


def _slots(cls: type) -> list[str]:
    """The slots of a class, with those that it inherits."""
    bases = (base for base in cls.__mro__ if "__slots__" in vars(base))
    members = (member for base in bases for member in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def checked_classes(file: str, classes: Iterable[type]) -> tuple[type, ...]:
    """The caller's `classes`, each of which must be one that can be rebuilt."""
    listed = [classes] if isinstance(classes, type | str) else list(classes)
    for cls in listed:
        if not isinstance(cls, type) or not has_fields(cls):
            cause = f"classes holds {cls!r:.200}"
            advice = "List only the classes of named tuples, dataclasses and Namespaces."
            raise refusal("bad_argument", file, cause, advice)
    return tuple(listed)


def by_name(classes: Iterable[type], saved_names: Set[Any]) -> dict[str, type]:
    """The class for each saved name that has one.

    A class may have moved, as when a script's `__main__.Config` is imported. So its module need
    not match, if neither the file nor the caller has another class of that name.
    """
    listed = {_full_name(cls): cls for cls in classes}
    saved = {name for name in saved_names if isinstance(name, str)}
    namesakes: defaultdict[str, list[str]] = defaultdict(list)
    for name in saved | listed.keys():
        namesakes[_without_module(name)].append(name)
    found = dict(listed)
    for names in namesakes.values():
        match sorted(names, key=listed.__contains__):
            case [old, new] if old not in listed and new not in saved:
                found[old] = listed[new]
    return found


def _without_module(full_name: str) -> str:
    """A class's name after those of any classes around it, which are known by their capitals."""
    *outer, name = full_name.split(".")
    while outer and outer[-1].lstrip("_")[:1].isupper():
        name = f"{outer.pop()}.{name}"
    return name


def restore_object(fields: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    name = expect(details["class"], str)
    cls = restoring.classes.get(name)
    if cls is None or (name != _full_name(cls) and _is_another_class(cls, fields)):
        restoring.note_once(_UNLISTED, name if name.isprintable() else repr(name))
        return fields
    _note_replaced_fields(cls, fields, restoring)
    # The functions below take the declared fields out of `fields`.
    if _is_named_tuple(cls):
        instance = _named_tuple(cls, fields, restoring)
    elif dataclasses.is_dataclass(cls):
        instance = _dataclass(cls, fields, restoring)
    else:
        instance = (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)
    for slot in fields.keys() & _slots(cls):
        object.__setattr__(instance, slot, fields.pop(slot))
    if fields and not hasattr(instance, "__dict__"):
        problem = f"has the field {next(iter(fields))!r:.200}, which the class lacks"
        raise _mismatch(cls, problem, restoring)
    if fields:
        vars(instance).update(fields)
    return instance


def _declared_fields(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if _is_named_tuple(cls) else []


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
            raise _mismatch(cls, f"lacks the field {name!r}", restoring)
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
            raise _mismatch(cls, f"lacks the field {field.name!r}", restoring)
        else:
            continue
        object.__setattr__(instance, field.name, item)  # the class may be frozen
    return instance


def _mismatch(cls: type, problem: str, restoring: Restoring) -> TensorPackError:
    advice = "Leave the class out of classes to get a dict, and build the object from that."
    return refusal("bad_argument", restoring.file, f"a saved {cls.__name__} {problem}", advice)
