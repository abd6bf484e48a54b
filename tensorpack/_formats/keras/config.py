"""A model's JSON, which gives each layer's class, settings and inputs. It is only looked into."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._source.source import Source

CONFIG_KEY = "model_config"  # the attribute of an .h5, and the metadata of any model
_REPEATED = {"TimeDistributed": "layer", "RNN": "cell"}
_LARGEST_SETTING = 1 << 31

_UNREADABLE = Topic(
    "left_out",
    "Could not read the model's configuration, so layers may lack names and attributes",
    "Could not read {count} configurations, so layers may lack names and attributes",
)


@dataclass(frozen=True, eq=False, repr=False)
class Config:
    """One layer or model. What the JSON does not give, or gives in a strange form, is empty."""

    class_name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()  # the names of the layers that it reads, in all of its calls
    before: "Config | None" = None  # the first of those layers
    input_shape: tuple[int, ...] = ()  # with no batch axis, and with 0 for an unknown size

    @property
    def name(self) -> str:
        name = self.settings.get("name")
        return name if isinstance(name, str) else ""

    @property
    def has_channels_first(self) -> bool:
        return self.settings.get("data_format") == "channels_first"

    def count(self, key: str) -> int:
        """A setting that should be a positive integer, or else 0."""
        return _size(self.settings.get(key))

    def counts(self, key: str, length: int) -> list[int] | None:
        """A setting that has a positive integer for each of `length` axes, or one for all."""
        given = self.settings.get(key)
        numbers = [_size(item) for item in (given if isinstance(given, list) else [given] * length)]
        return numbers if len(numbers) == length and all(numbers) else None

    @cached_property
    def layers(self) -> list["Config"]:
        """A model's layers, each linked to the one before it."""
        entries = self.settings.get("layers")
        layers: list[Config] = []
        by_name: dict[str, Config] = {}
        for entry in entries if isinstance(entries, list) else []:
            layer = config_of(entry)
            if self.class_name == "Sequential" and layers:
                layer = replace(layer, inputs=(layers[-1].name,), before=layers[-1])
            elif layer.inputs:
                layer = replace(layer, before=by_name.get(layer.inputs[0]))
            elif len(self.inputs) == 1:  # This layer reads the model's own input.
                layer = replace(layer, inputs=self.inputs, before=self.before)
            layers.append(layer)
            by_name[layer.name] = layer
        return layers

    @cached_property
    def outputs(self) -> list["Config"]:
        """The layers whose results a model gives."""
        if self.class_name == "Sequential":
            return self.layers[-1:]
        names = set(_layer_names_in(self.settings.get("output_layers")))
        return [layer for layer in self.layers if layer.name in names]

    @cached_property
    def parts(self) -> dict[str, "Config"]:
        """The layers directly inside a model or a wrapper, by the names that an .h5 gives them."""
        parts = {layer.name: layer for layer in self.layers}
        wrapped = self.inner("layer")
        parts[wrapped.name] = wrapped
        if self.class_name == "Bidirectional":
            backward = self.backward_layer()
            parts[f"forward_{wrapped.name}"] = wrapped
            parts[f"backward_{backward.name.removeprefix('backward_')}"] = backward
        return parts

    def inner(self, key: str) -> "Config":
        """The layer that a wrapper such as TimeDistributed has under a key."""
        inner = config_of(self.settings.get(key))
        if key == "cell" and inner.class_name and "go_backwards" in self.settings:
            inner = inner._going(backwards=self.settings["go_backwards"])
        return replace(inner, inputs=self.inputs, before=self.before)

    def unwrapped(self) -> "Config":
        """The layer that a TimeDistributed or an RNN only repeats, or else this layer."""
        key = _REPEATED.get(self.class_name)
        return self if key is None else self.inner(key)

    def backward_layer(self) -> "Config":
        """The second half of a Bidirectional. Unless it is given, it mirrors the first half."""
        given = self.inner("backward_layer")
        if given.class_name:
            return given
        forward = self.inner("layer")
        if not forward.class_name:
            return forward
        return forward._going(backwards=not forward.settings.get("go_backwards"))

    def _going(self, backwards: object) -> "Config":
        return replace(self, settings={**self.settings, "go_backwards": backwards})


def repeated_layers(model: Config) -> set[Config]:
    """The layers whose names an earlier layer has, in the model or in one inside it."""
    names = set()
    repeated = set()
    pending = [model]
    while pending:
        layer = pending.pop()
        if layer.name in names:
            repeated.add(layer)
        names.add(layer.name)
        pending += reversed(layer.layers)
    return repeated


def parse_config(source: Source, text: object) -> Config:
    if text is None:
        return Config()
    try:
        return config_of(json.loads(str(text)))
    except (ValueError, RecursionError):
        source.report(_UNREADABLE, source.stem)
        return Config()


def config_of(entry: Any) -> Config:
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        return Config()
    # A class that its author registered is given as "package>Name".
    class_name = entry["class_name"].rpartition(">")[2]
    settings = entry.get("config")
    if isinstance(settings, list):  # Before Keras 2.2.3, a Sequential was only its layers.
        settings = {"layers": settings}
    if not isinstance(settings, dict):
        settings = {}
    inputs = tuple(_layer_names_in(entry.get("inbound_nodes")))
    return Config(class_name, settings, inputs, input_shape=_input_shape(entry, settings))


def _layer_names_in(links: Any) -> Iterator[str]:
    """However a version of Keras nests them, a link is a layer's name and then two numbers."""
    pending = [links]
    while pending:
        match pending.pop():
            case [str(name), int(), int(), *rest]:
                yield name
                pending += rest
            case {"keras_history": link}:
                pending.append(link)
            case dict(arguments):
                pending += reversed(arguments.values())
            case list(items):
                pending += reversed(items)


def _input_shape(entry: dict[str, Any], settings: dict[str, Any]) -> tuple[int, ...]:
    match entry, settings:
        case (
            ({"build_config": {"input_shape": [_, *sizes]}}, _)
            | ({"inbound_nodes": [{"args": [{"config": {"shape": [_, *sizes]}}]}]}, _)
            | (_, {"batch_shape": [_, *sizes]} | {"batch_input_shape": [_, *sizes]})
        ) if not any(isinstance(size, list) for size in sizes):
            return tuple(map(_size, sizes))
    return ()


def _size(value: Any) -> int:
    return value if type(value) is int and 0 < value < _LARGEST_SETTING else 0
