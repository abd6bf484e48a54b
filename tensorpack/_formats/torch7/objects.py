"""The Lua values that a Torch7 file holds."""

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
