"""The layout of a .weights.h5 and of a .keras, which mirrors the model's Python objects.

An object's group has a group `vars`, with its weights numbered from 0, and a group for each of its
attributes that holds other objects. The items of a list are called after their classes: `dense`,
`dense_1` and so on. A layer's own name is an attribute of `vars` in newer files, and is otherwise
only in the model's JSON.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.hdf5.objects import Group
from tensorpack._formats.keras.classes import (
    Half,
    class_by_default_name,
    snake_case,
    weight_names,
    without_number,
)
from tensorpack._formats.keras.config import Config, repeated_layers
from tensorpack._formats.keras.weights import LayerWeights, take_tensor
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_VARIABLES = "vars"
# What the versions of Keras have called a model's list of layers.
_LAYER_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies")
# Attributes whose objects are no layer to a user, and so have no part in a name.
_UNNAMED = (*_LAYER_LISTS, "cell", "_functional")
_HALVES: dict[str, Half] = {"forward_layer": "forward", "backward_layer": "backward"}
_DEEPEST = 100  # Anything deeper is left to be read as in any HDF5 file.

_UNNAMED_LAYERS = Topic(
    "renamed",
    "Named 1 layer after its place in the file, since nothing shows which it is",
    "Named {count} layers after their places in the file, since nothing shows which they are",
)


@dataclass
class _Saved:
    """An object or a list, put together from every shard that has a part of it."""

    name: str = ""
    is_object: bool = False
    tensors: dict[str, Tensor] = field(default_factory=dict)
    children: dict[str, "_Saved"] = field(default_factory=dict)


def claims(root: Group) -> bool:
    """Whether the file has a list of layers, or an object, that is laid out in this way."""
    has_model = _has_variables(root)
    for key, member in root.members.items():
        is_layer_list = key.partition("\\")[0] in _LAYER_LISTS
        if not isinstance(member, Group) or not (has_model or is_layer_list):
            continue
        if any(map(_has_variables, [member, *member.members.values()])):
            return True
    return False


def _has_variables(member: object) -> bool:
    variables = member.subgroup(_VARIABLES) if isinstance(member, Group) else None
    return variables is not None and all(name.isdecimal() for name in variables.members)


def take_weights(source: Source, roots: list[Group], model: Config) -> list[LayerWeights]:
    """Each layer that has weights. Their datasets are taken out of `roots`."""
    saved = _Saved()
    for root in roots:
        _gather(root, saved, set(), depth=0)
    return list(_Namer(source, model).layers(saved, (), model))


def _gather(group: Group, saved: _Saved, seen: set[Group], depth: int) -> None:
    seen.add(group)
    for key, member in group.members.items():
        if not isinstance(member, Group) or member in seen:
            continue
        if key == _VARIABLES:
            _take_variables(member, saved)
            continue
        steps = key.split("\\")  # On Windows, some versions joined a path with backslashes.
        if depth + len(steps) <= _DEEPEST:
            child = saved
            for step in steps:
                child = child.children.setdefault(step, _Saved())
            _gather(member, child, seen, depth + len(steps))


def _take_variables(variables: Group, saved: _Saved) -> None:
    saved.is_object = True
    if isinstance(variables.attributes.get("name"), str):
        saved.name = variables.attributes.pop("name")
    for key in list(variables.members):
        tensor = None if key in saved.tensors else take_tensor(variables, key)
        if tensor is not None:
            saved.tensors[key] = tensor


class _Namer:
    def __init__(self, source: Source, model: Config) -> None:
        self._source = source
        self._repeated = repeated_layers(model)

    def layers(
        self, saved: _Saved, path: tuple[str, ...], config: Config, half: Half | None = None
    ) -> Iterator[LayerWeights]:
        """The weights of an object whose name is `path`, and of all the objects inside it."""
        if saved.tensors:
            # The weights of a recurrent layer are in its cell. Its own variables are its states.
            own_config = Config() if "cell" in saved.children else config
            yield LayerWeights(".".join(path), own_config, _named_tensors(saved, own_config), half)
        for key in sorted(saved.children, key=lambda key: key == "optimizer"):
            child = saved.children[key]
            child_path = path if key in _UNNAMED else (*path, key)
            if not child.is_object:
                listed = config.layers if key in _LAYER_LISTS else []
                yield from self._layers_of_list(child, child_path, listed)
                continue
            child_config = _config_of_attribute(config, key, child)
            if key not in (*_UNNAMED, "optimizer"):
                child_path = (*path, child.name or key.lstrip("_"))
            yield from self.layers(child, child_path, child_config, _HALVES.get(key, half))

    def _layers_of_list(
        self, saved: _Saved, path: tuple[str, ...], listed: list[Config]
    ) -> Iterator[LayerWeights]:
        """A list's items: in the model's order where the JSON gives that, and then the rest."""
        configs = _configs_by_key(saved, listed, self._repeated)
        for key in dict.fromkeys([*configs, *sorted(saved.children, key=_class_and_number)]):
            item = saved.children[key]
            config = configs.get(key) or Config(class_by_default_name(key))
            name = item.name or config.name or key
            if listed and not item.name and key not in configs:
                name = f"layers/{key}"  # The key alone could be the name of another layer.
                if item.tensors:
                    self._source.report(_UNNAMED_LAYERS, ".".join((*path, name)))
            yield from self.layers(item, (*path, name), config)


def _class_and_number(key: str) -> tuple[str, int, str]:
    """Sorts dense_2 before dense_10."""
    return without_number(key), len(key), key


def _configs_by_key(
    saved: _Saved, listed: list[Config], repeated: set[Config]
) -> dict[str, Config]:
    """Pair the items of a list with the layers of the JSON: by name, or else by counting."""
    key_of_name = {item.name: key for key, item in saved.children.items() if item.name}
    if key_of_name:
        return {key_of_name[layer.name]: layer for layer in listed if layer.name in key_of_name}

    layers_by_class: defaultdict[str, list[Config]] = defaultdict(list)
    for layer in listed:
        layers_by_class[snake_case(layer.class_name)].append(layer)
    keys_by_class: defaultdict[str, set[str]] = defaultdict(set)
    for key in saved.children:
        keys_by_class[key if key in layers_by_class else without_number(key)].add(key)

    keys: dict[Config, str] = {}
    for first_key, layers in layers_by_class.items():
        # A shared layer is saved only in its first place. Versions differ in whether they count it
        # in its later places.
        counted = _counted(first_key, layers)
        with_gaps = {layer: key for layer, key in counted.items() if layer not in repeated}
        for pairs in (counted, with_gaps, _counted(first_key, list(with_gaps))):
            if set(pairs.values()) == keys_by_class[first_key]:
                keys |= pairs
                break
    return {keys[layer]: layer for layer in listed if layer in keys}


def _counted(first_key: str, layers: list[Config]) -> dict[Config, str]:
    return {layer: f"{first_key}_{at}" if at else first_key for at, layer in enumerate(layers)}


def _config_of_attribute(holder: Config, key: str, child: _Saved) -> Config:
    """What is known of the layer that another layer keeps in an attribute."""
    if key == "backward_layer":
        config = holder.backward_layer()
    else:
        config = holder.inner("layer" if key == "forward_layer" else key)
    if config.class_name:
        return config
    if key == "_functional" or (key == "cell" and holder.class_name not in ("", "RNN")):
        return holder
    if key.endswith("_dense") and key.lstrip("_").startswith(("query", "key", "value", "output")):
        return Config("EinsumDense")  # the parts of an attention layer
    return Config(class_by_default_name(child.name))


def _named_tensors(saved: _Saved, config: Config) -> dict[str, Tensor]:
    numbers = [str(position) for position in range(len(saved.tensors))]
    if saved.tensors.keys() != set(numbers):  # The layer chose its own keys.
        return saved.tensors
    tensors = [saved.tensors[number] for number in numbers]
    return dict(zip(weight_names(config, tensors), tensors, strict=True))
