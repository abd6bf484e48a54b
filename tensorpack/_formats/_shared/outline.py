"""The outline of a network, which `info --layers` prints. Its records' fields are the JSON's."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape

Setting: TypeAlias = "bool | int | float | str | list[Setting]"

_LARGEST_INTEGER = 1 << 64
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


def plain_setting(value: Any) -> "Setting | None":
    """A number, a text or a list of them, and None for anything else."""
    if type(value) not in (list, tuple):
        return _plain(value)
    if len(value) > MOST_ITEMS:
        return long_list_text(len(value))
    items = [_plain(item) for item in value]
    settings: list[Setting] = [item for item in items if item is not None]
    return settings if len(settings) == len(items) else None


def plain_settings(given: Mapping[str, Any]) -> "dict[str, Setting]":
    """Those of some values that `plain_setting` takes."""
    settings = {key: plain_setting(value) for key, value in given.items()}
    return {key: setting for key, setting in settings.items() if setting is not None}


def _plain(value: Any) -> bool | int | float | str | None:
    if type(value) is int:
        return value if abs(value) <= _LARGEST_INTEGER else None
    return value if type(value) in (bool, float, str) else None


# Go through modules that hold one another, each once and with no recursion.

# In a layer's `inputs`, this stands for whatever its container is given.
CONTAINER_INPUT = "input"


class Held(NamedTuple):
    """A value under its full name, and the names of what it reads if it is a module."""

    name: str
    value: Any
    inputs: tuple[str, ...] = ()
    depth: int = 0  # how many modules hold it


@dataclass(frozen=True)
class Opened:
    """What a value holds. It has a `layer` if it is a module, whose depth is filled in later."""

    parts: Sequence[Held]
    layer: OutlineLayer | None = None


def in_sequence(parts: Sequence[Held]) -> list[Held]:
    """The parts of a sequential container, where each reads the one before it."""
    sources = [CONTAINER_INPUT, *(part.name for part in parts)]
    return [part._replace(inputs=(source,)) for part, source in zip(parts, sources, strict=False)]


def each_once(
    root: Held, parts_of: Callable[[Held], Sequence[Held]], nearest_first: bool = False
) -> Iterator[tuple[Held, bool]]:
    """Each value below `root`, and whether it is new. One that is met again is not entered again.

    The order is depth first, or with `nearest_first`, that of the shortest paths.
    """
    seen: dict[int, Any] = {}  # Each value is kept, so that its `id` cannot be used again.
    pending = deque([root])
    while pending:
        held = pending.popleft() if nearest_first else pending.pop()
        is_new = id(held.value) not in seen
        if is_new:
            seen[id(held.value)] = held.value
            parts = parts_of(held)
            pending += parts if nearest_first else reversed(parts)
        yield held, is_new


def nested_layers(
    source: Source, root: Held, open_value: Callable[[Held], Opened]
) -> Iterator[OutlineLayer]:
    """The layer of each module below `root`. One that is met again refers to its first place."""
    layers: dict[int, OutlineLayer] = {}

    def parts_of(held: Held) -> list[Held]:
        opened = open_value(held)
        # Names repeat their holders' names, so they can outgrow the file.
        source.count_output(sum(len(part.name) for part in opened.parts))
        if opened.layer is not None:
            layers[id(held.value)] = opened.layer
        depth = held.depth + (opened.layer is not None)
        return [part._replace(depth=depth) for part in opened.parts]

    for held, is_new in each_once(root, parts_of):
        layer = layers.get(id(held.value))
        if layer is None:
            continue
        if not is_new:
            layer = OutlineLayer(held.name, layer.kind, 0, same_as=layer.name)
        yield replace(layer, depth=held.depth, inputs=held.inputs)
