"""The Lua values that a Torch7 file holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from tensorpack._base.dtypes import DType
from tensorpack._tensor.core import Shape, Tensor


@dataclass(eq=False)
class Table:
    """A table or, with a `kind`, an object of that class. `true` and `1` are different keys."""

    kind: str | None = None
    pairs: list[tuple["Lua", "Lua"]] = field(default_factory=list, repr=False)

    @cached_property
    def fields(self) -> dict[str, "Lua"]:
        """The values whose keys are text."""
        return {key: value for key, value in self.pairs if isinstance(key, str)}


@dataclass(eq=False, slots=True)
class Function:
    """A Lua function. Its bytecode is skipped, and only the values that it captured are kept."""

    upvalues: "Lua" = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, slots=True)
class View:
    """A tensor as the file describes it, not yet checked, or a whole storage."""

    dtype: DType
    shape: Shape
    strides: Shape
    offset: int  # counted from 0, where the file counts from 1
    storage: Tensor | None
    is_storage: bool = False
    is_on_gpu: bool = False


Lua: TypeAlias = Table | Function | View | str | float | bool | None


def field_of(value: Lua, name: str) -> Lua:
    """A table's field, or nil if there is no such field or no table."""
    return value.fields.get(name) if isinstance(value, Table) else None


def positions(value: Lua) -> list[Lua]:
    """The values that a table has under numbers, in the order of those numbers."""
    if not isinstance(value, Table):
        return []
    by_position = {key: item for key, item in value.pairs if isinstance(key, float)}
    return [by_position[key] for key in sorted(by_position)]


_LARGEST_EXACT_INTEGER = 2**53


def in_order(pairs: list[tuple[Lua, Lua]]) -> Iterator[tuple[str, Lua]]:
    """A table's values under their keys as text: positions, then names, then any other keys.

    The file has them in the order of Lua's hash table, which means nothing.
    """
    numbered = [(key, value) for key, value in pairs if isinstance(key, float)]
    for number, value in sorted(numbered, key=lambda pair: pair[0]):
        yield str(int(number) if _is_whole(number) else number), value
    named = [(key, value) for key, value in pairs if isinstance(key, str)]
    yield from sorted(named, key=lambda pair: pair[0])
    yield from (("false", value) for key, value in pairs if key is False)
    yield from (("true", value) for key, value in pairs if key is True)
    others = [(key, value) for key, value in pairs if not isinstance(key, float | str | bool)]
    for position, (key, value) in enumerate(others, 1):
        yield f"<value {position}>", value
        yield f"<key {position}>", key


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) <= _LARGEST_EXACT_INTEGER


def as_printed(number: float) -> int | float:
    """Lua has only doubles, and prints an epoch as 12. No integer holds a negative zero."""
    if _is_whole(number) and str(number) != "-0.0":
        return int(number)
    return number
