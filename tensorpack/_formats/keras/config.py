"""A model's JSON, which gives the class and the settings of each layer. It is only looked into."""

import json
from dataclasses import dataclass, field
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._source.source import Source

_UNREADABLE = Topic(
    "left_out",
    "Could not read the model's configuration, so layers may lack names and attributes",
    "Could not read {count} configurations, so layers may lack names and attributes",
    concerns_tensors=False,
)


@dataclass(frozen=True)
class Config:
    """One layer or model. What the JSON does not give, or gives in a strange form, is empty."""

    class_name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        name = self.settings.get("name")
        return name if isinstance(name, str) else ""

    def layers(self) -> list["Config"]:
        layers = self.settings.get("layers")
        return [_config_of(layer) for layer in layers] if isinstance(layers, list) else []

    def inner(self, key: str) -> "Config":
        """The layer that a wrapper such as TimeDistributed has under a key."""
        return _config_of(self.settings.get(key))

    def backward_layer(self) -> "Config":
        """The second half of a Bidirectional. Unless it is given, it mirrors the first half."""
        given = self.inner("backward_layer")
        if given.class_name:
            return given
        forward = self.inner("layer")
        if not forward.class_name:
            return forward
        go_backwards = not forward.settings.get("go_backwards")
        return Config(forward.class_name, {**forward.settings, "go_backwards": go_backwards})


def parse_config(source: Source, text: object) -> Config:
    if text is None:
        return Config()
    try:
        return _config_of(json.loads(str(text)))
    except (ValueError, RecursionError):
        source.report(_UNREADABLE, source.stem)
        return Config()


def _config_of(entry: Any) -> Config:
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        return Config()
    # A class that its author registered is given as "package>Name".
    class_name = entry["class_name"].rpartition(">")[2]
    settings = entry.get("config")
    if isinstance(settings, list):  # Before Keras 2.2.3, a Sequential was only its layers.
        settings = {"layers": settings}
    return Config(class_name, settings if isinstance(settings, dict) else {})
