"""List modules that hold one another, each once and with no recursion."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tensorpack._formats._shared.outline import OutlineLayer
from tensorpack._source.source import Source

# In a layer's `inputs`, this stands for whatever its container is given.
CONTAINER_INPUT = "input"


class Held(NamedTuple):
    """A value under its full name, and the names of what it reads if it is a module."""

    name: str
    value: Any
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Opened:
    """What a value holds. It has a `layer` if it is a module, whose depth the walk fills in."""

    parts: Sequence[Held]
    layer: OutlineLayer | None = None


def in_sequence(parts: Sequence[Held]) -> list[Held]:
    """The parts of a sequential container, where each reads the one before it."""
    sources = [CONTAINER_INPUT, *(part.name for part in parts)]
    return [part._replace(inputs=(source,)) for part, source in zip(parts, sources, strict=False)]


def nested_layers(
    source: Source, root: Held, content_of: Callable[[Held], Opened]
) -> Iterator[OutlineLayer]:
    """Each module below `root`, depth first. One that is met again is not entered again."""
    # Each value is kept beside its layer, so that its `id` cannot be used again.
    seen: dict[int, tuple[Any, OutlineLayer | None]] = {}
    pending = [(root, 0)]
    while pending:
        part, depth = pending.pop()
        if id(part.value) in seen:
            _, first = seen[id(part.value)]
            if first is not None:
                name = part.name
                yield OutlineLayer(name, first.kind, depth, inputs=part.inputs, same_as=first.name)
            continue
        content = content_of(part)
        seen[id(part.value)] = (part.value, content.layer)
        if content.layer is not None:
            yield replace(content.layer, depth=depth, inputs=part.inputs)
            depth += 1
        # Names repeat their holders' names, so they can outgrow the file.
        source.count_output(sum(len(inner.name) for inner in content.parts))
        pending += [(inner, depth) for inner in reversed(content.parts)]
