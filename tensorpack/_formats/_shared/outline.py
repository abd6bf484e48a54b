"""The records of an outline. Their fields are those of the JSON that `info --layers` prints."""

from dataclasses import dataclass, field
from typing import TypeAlias

from tensorpack._tensor.core import Shape

Setting: TypeAlias = "bool | int | float | str | list[Setting]"

MOST_ITEMS = 32  # A longer list is data rather than a setting, and only its length is given.


@dataclass(frozen=True)
class OutlineLayer:
    """A module, a node or a graph. The layers that it holds follow it, one `depth` further in."""

    name: str
    kind: str  # its class or its operator
    depth: int
    settings: dict[str, Setting] = field(default_factory=dict)
    tensors: dict[str, Shape] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()  # empty where the file does not say
    outputs: tuple[str, ...] = ()
    same_as: str | None = None  # the earlier layer that is this very module


@dataclass(frozen=True)
class Outline:
    format: str
    layers: tuple[OutlineLayer, ...]


def long_list_text(count: int) -> str:
    """What stands for a list of more than `MOST_ITEMS` items."""
    return f"<{count} items>"
