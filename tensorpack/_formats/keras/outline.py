"""The layers in a model's JSON, under the names that `pack` gives their weights."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensorpack._base.names import dotted
from tensorpack._formats._shared.outline import (
    CONTAINER_INPUT,
    Held,
    Opened,
    OutlineLayer,
    Setting,
    nested_layers,
    plain_settings,
)
from tensorpack._formats.keras.config import CONFIG_KEY, Config, parse_config
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape

_WRAPPED = ("layer", "cell")
_NOT_SETTINGS = ("name", "layers", "input_layers", "output_layers")


def layers_of(source: Source) -> Iterator[OutlineLayer]:
    """The layers of a source that has been read. A file of weights alone has none."""
    model = parse_config(source, source.metadata.get(CONFIG_KEY))
    if not model.class_name:
        return iter(())

    tensors_of: defaultdict[str, dict[str, Shape]] = defaultdict(dict)
    for name, tensor in source.tensors.items():
        layer_name = str(tensor.attrs.get("node"))
        tensors_of[layer_name][name] = tensor.shape
        tensors_of[layer_name.rpartition(".")[0] + "."][name] = tensor.shape

    def open_layer(held: Held) -> Opened:
        config: Config = held.value
        tensors = tensors_of.get(held.name, {})
        if not config.layers:  # A wrapper shows the weights of the layers that it wraps.
            tensors = tensors | tensors_of.get(f"{held.name}.", {})
        outputs = tuple(dotted(held.name, layer.name) for layer in config.outputs)
        layer = OutlineLayer(
            held.name, config.class_name, 0, _settings(config), tensors, (), outputs
        )
        return Opened([_held(held.name, config, inner) for inner in config.layers], layer)

    return nested_layers(source, Held("", model), open_layer)


def _held(place: str, model: Config, layer: Config) -> Held:
    inputs = tuple(dotted(place, name) for name in layer.inputs)
    if layer.before is model.before and (not layer.inputs or layer.inputs == model.inputs):
        inputs = () if layer.class_name == "InputLayer" else (CONTAINER_INPUT,)
    return Held(dotted(place, layer.name), layer, inputs)


def _settings(config: Config) -> dict[str, Setting]:
    """The plain settings. Those of a wrapped layer follow its class, as in `layer.units`."""
    given: dict[str, Any] = {}
    for key in _WRAPPED:
        inner = config.inner(key)
        if inner.class_name:
            given[key] = inner.class_name
            given |= {f"{key}.{name}": value for name, value in _own_settings(inner).items()}
    return plain_settings(_own_settings(config) | given)


def _own_settings(config: Config) -> dict[str, Any]:
    """Keras writes null for a size that is free, as that of the batch is."""
    settings = {key: value for key, value in config.settings.items() if key not in _NOT_SETTINGS}
    for key, value in settings.items():
        if isinstance(value, list):
            settings[key] = ["?" if item is None else item for item in value]
    return settings
