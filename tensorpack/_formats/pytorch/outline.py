"""The modules in a pickle, under the names that `state_dict` gives them.

A module's `forward` is code, which is never read. So only a `Sequential` has any wiring.
"""

from collections.abc import Iterator
from typing import Any

from tensorpack._base.names import dotted
from tensorpack._formats._shared.outline import (
    Held,
    Opened,
    OutlineLayer,
    Setting,
    in_sequence,
    nested_layers,
    plain_setting,
)
from tensorpack._formats._shared.unpickling.objects import object_edges, sequence_edges
from tensorpack._formats._shared.unpickling.records import Global, Record, fields_of
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.pytorch.modules import ClassConstants, class_path_of, module_edges
from tensorpack._formats.pytorch.source import saved_value
from tensorpack._source.graph import Edge
from tensorpack._source.source import Source

_SEQUENTIAL = "torch.nn.modules.container.Sequential"


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    return layers_of_value(source, *saved_value(source))


def layers_of_value(
    source: Source, root: Any, class_constants: ClassConstants | None = None
) -> Iterator[OutlineLayer]:
    add_value(source, "", root, class_constants)  # This checks the pickle, and finds its tensors.
    return nested_layers(source, Held("", root), _Lister(source, class_constants).open_value)


class _Lister:
    def __init__(self, source: Source, class_constants: ClassConstants | None) -> None:
        self._source = source
        self._class_constants = class_constants

    def open_value(self, part: Held) -> Opened:
        value = part.value
        with self._source.parsing("its pickle"):
            edges = module_edges(value, self._class_constants) if type(value) is Record else None
            if edges is None:
                return Opened(_parts(part.name, _container_edges(value)))
            layer = OutlineLayer(part.name, class_path_of(value), 0, self._settings(value))
        inner_parts = []
        for inner in _parts(part.name, edges):
            if inner.name in self._source.tensors:
                layer.tensors[inner.name] = self._source.tensors[inner.name].shape
            else:
                inner_parts.append(inner)
        if layer.kind == _SEQUENTIAL:
            modules = [inner for inner in inner_parts if self._is_module(inner.value)]
            return Opened(in_sequence(modules), layer)
        return Opened(inner_parts, layer)

    def _is_module(self, value: Any) -> bool:
        return type(value) is Record and module_edges(value, self._class_constants) is not None

    def _settings(self, module: Record) -> dict[str, Setting]:
        fields = fields_of(module.state)
        if self._class_constants is not None:
            fields = {**self._class_constants(module.name), **fields}
        settings = {key: _setting(value) for key, value in fields.items() if key[:1] != "_"}
        return {key: setting for key, setting in settings.items() if setting is not None}


def _container_edges(value: Any) -> list[Edge]:
    if type(value) in (list, tuple):
        return sequence_edges(value)
    return object_edges(value) if type(value) is Record else []


def _parts(place: str, edges: list[Edge]) -> list[Held]:
    """The values that may be or hold a module or a tensor. One with no key keeps the name."""
    return [
        Held(place if edge.key is None else dotted(place, edge.key), edge.child)
        for edge in edges
        if type(edge.child) in (Record, list, tuple)
    ]


def _setting(value: Any) -> "Setting | None":
    """A class or a function is shown by its name."""
    if type(value) in (list, tuple):
        return plain_setting([item.name if type(item) is Global else item for item in value])
    return plain_setting(value.name if type(value) is Global else value)
