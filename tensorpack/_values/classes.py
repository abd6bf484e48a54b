"""The caller's classes, and the saved names that they answer to.

A file holds only a class's name. Nothing is looked up by it but the list that the caller gives.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from enum import EnumType
from typing import Any

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Topic
from tensorpack._values.context import Details, Restoring, expect

UNLISTED_OBJECTS = Topic(
    "converted",
    "Gave dicts for the objects of 1 class that is not listed in classes",
    "Gave dicts for the objects of {count} classes that are not listed in classes",
)
UNLISTED_VALUES = Topic(
    "converted",
    "Gave plain values for the objects of 1 class that is not listed in classes",
    "Gave plain values for the objects of {count} classes that are not listed in classes",
)
NOT_REBUILT = Topic(
    "converted",
    "Gave plain values for the objects of 1 listed class, which only its own code could rebuild",
    "Gave plain values for the objects of {count} listed classes, which only their own code could "
    "rebuild",
)
_UNLISTED_NAMES = Topic(
    "converted",
    "Gave the name of 1 class or function that is not listed in classes",
    "Gave the names of {count} classes and functions that are not listed in classes",
)


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def checked_classes(file: str, classes: Iterable[type]) -> tuple[type, ...]:
    """The caller's `classes`, which may also be one class."""
    listed = [classes] if isinstance(classes, type | str) else list(classes)
    for cls in listed:
        if not isinstance(cls, type):
            cause = f"classes holds {cls!r:.200}"
            raise refusal("bad_argument", file, cause, "List only classes.")
    return tuple(listed)


def by_name(classes: Iterable[type], saved_names: Set[Any]) -> dict[str, type]:
    """The class for each saved name that has one.

    A class may have moved, as when a script's `__main__.Config` is imported. So its module need
    not match, if neither the file nor the caller has another class of that name.
    """
    listed = {full_name(cls): cls for cls in classes}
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


def _without_module(dotted_name: str) -> str:
    """A class's name after those of any classes around it, which are known by their capitals."""
    *outer, name = dotted_name.split(".")
    while outer and outer[-1].lstrip("_")[:1].isupper():
        name = f"{outer.pop()}.{name}"
    return name


def restore_class(text: str, details: Details, restoring: Restoring) -> Any:
    name = expect(details["class"], str)
    if name in restoring.classes:
        return restoring.classes[name]
    # Some releases of Python pickle an enum's member as an attribute of its class.
    outer_name, _, member_name = name.rpartition(".")
    outer = restoring.classes.get(outer_name)
    if isinstance(outer, EnumType) and member_name in outer.__members__:
        return outer[member_name]
    restoring.note_class(_UNLISTED_NAMES, name)
    return text


def mismatch(cls: type, problem: str, restoring: Restoring) -> TensorPackError:
    """The error for a saved object that its listed class cannot be made of."""
    advice = "Leave the class out of classes to get plain values, and build the object from those."
    return refusal("bad_argument", restoring.file, f"a saved {cls.__name__} {problem}", advice)
