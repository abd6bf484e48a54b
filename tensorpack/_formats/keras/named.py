"""The layout of Keras 1 and 2, which Keras 3 still writes to an .h5.

The attribute `layer_names` lists a group for each layer, and that group's `weight_names` lists the
paths of its datasets. A path is TensorFlow's name for the variable, such as "conv1/kernel:0".
"""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from itertools import count

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.hdf5.objects import Group
from tensorpack._formats.keras.classes import (
    ROLES,
    Half,
    class_by_default_name,
    is_known,
    without_number,
)
from tensorpack._formats.keras.config import Config
from tensorpack._formats.keras.weights import LayerWeights, take_tensor
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_OUTPUT_NUMBER = re.compile(r":\d+\Z")

_NOT_HELD = Topic(
    "left_out",
    "Left out 1 layer or weight that the file lists, but does not hold",
    "Left out {count} layers and weights that the file lists, but does not hold",
)


def claims(root: Group) -> bool:
    return not {"layer_names", "layer_names0"}.isdisjoint(_model_group(root).attributes)


def _model_group(root: Group) -> Group:
    """A whole model has a group for its weights. A file of weights alone has them at the top."""
    return root.subgroup("model_weights") or root


def take_weights(source: Source, root: Group, model: Config) -> list[LayerWeights]:
    """The layers in the model's order. Their datasets are taken out of `root`."""
    model_group = _model_group(root)
    configs = {layer.name: layer for layer in model.layers}
    layers = []
    for name in _take_list(model_group, "layer_names"):
        group = _group_at(model_group, name.split("/"))
        if group is None:
            source.report(_NOT_HELD, name)
        else:
            layers += layers_in(name, configs.get(name, Config()), _take_tensors(source, group))
    for holder, key, name in (
        (model_group, "top_level_model_weights", ""),
        (root, "optimizer_weights", "optimizer"),
    ):
        group = holder.subgroup(key)
        if group is not None:
            layers += _whole_paths(name, _take_tensors(source, group))
    if root.attributes.get("backend") == "theano":
        return [_unless_convolution(layer) for layer in layers]
    return layers


def _unless_convolution(layer: LayerWeights) -> LayerWeights:
    """Theano flips a kernel as it convolves, which no attribute says, so its class is unknown."""
    return replace(layer, config=Config()) if "Conv" in layer.config.class_name else layer


def _take_list(group: Group, key: str) -> list[str]:
    """A list of names. One that is too long for an attribute is split over KEY0, KEY1 and so on."""
    part_keys = [key] if key in group.attributes else (f"{key}{number}" for number in count())
    names = []
    for part_key in part_keys:
        part = group.attributes.get(part_key)
        if not isinstance(part, list) or not all(isinstance(name, str) for name in part):
            break
        names += group.attributes.pop(part_key)
    return list(dict.fromkeys(names))


def _group_at(group: Group, steps: list[str]) -> Group | None:
    for step in filter(None, steps):
        inner = group.subgroup(step)
        if inner is None:
            return None
        group = inner
    return group


def _take_tensors(source: Source, layer_group: Group) -> dict[str, Tensor]:
    tensors = {}
    for path in _take_list(layer_group, "weight_names"):
        *steps, last_step = path.split("/")
        group = _group_at(layer_group, steps)
        if group is None or last_step not in group.members:
            source.report(_NOT_HELD, path)
            continue
        tensor = take_tensor(group, last_step)
        if tensor is not None:
            tensors[path] = tensor
    return tensors


def _whole_paths(prefix: str, tensors: dict[str, Tensor]) -> list[LayerWeights]:
    """Weights that are named by every step of their paths, after a prefix."""
    layers = []
    for path, tensor in tensors.items():
        name = _OUTPUT_NUMBER.sub("", _path_inside(prefix, path)).replace("/", ".")
        layers.append(LayerWeights(prefix, Config(), {name: tensor}))
    return layers


def layers_in(name: str, config: Config, tensors: dict[str, Tensor]) -> list[LayerWeights]:
    """A layer's weights. A nested model or a wrapper gives each of its inner layers."""
    inner_configs = config.parts
    by_scope: defaultdict[tuple[str, ...], dict[str, Tensor]] = defaultdict(dict)
    for path, tensor in tensors.items():
        *steps, last_step = path.split("/")
        weights = by_scope[_inner_steps(name, steps, inner_configs)]
        own_name = _own_name(name, last_step)
        if own_name in weights:  # Shortening the paths would make two of them equal.
            return _whole_paths(name, tensors)
        weights[own_name] = tensor

    if len(by_scope) == 1 and is_known(config.class_name):
        (weights,) = by_scope.values()
        return [LayerWeights(name, config, weights)]
    layers = []
    for scope, weights in by_scope.items():
        own_config = _config_at(config, scope)
        if not own_config.class_name:
            own_config = Config(class_by_default_name(scope[-1] if scope else name))
        half = _half(config, scope)
        layers.append(LayerWeights(".".join([name, *scope]), own_config, weights, half))
    return layers


def _half(config: Config, scope: tuple[str, ...]) -> Half | None:
    """Which half of a Bidirectional a weight's path leads to, if it does."""
    if not scope or _config_at(config, scope[:-1]).class_name != "Bidirectional":
        return None
    return "backward" if scope[-1].startswith("backward_") else "forward"


def _config_at(config: Config, scope: tuple[str, ...]) -> Config:
    """The layer at the end of a path through nested models. A path may leave out some of them."""
    if not scope:
        return config
    for step in scope[:-1]:
        config = config.parts.get(step, config)
    return config.parts.get(scope[-1], Config())


def _inner_steps(layer_name: str, steps: list[str], inner_names: Container[str]) -> tuple[str, ...]:
    """The steps of a weight's path that lie inside its layer, but for a recurrent layer's cell."""
    own_step = layer_name.rpartition("/")[2]
    for position, step in enumerate(steps):
        is_numbered_own_step = without_number(step) == own_step and step not in inner_names
        if step == own_step or is_numbered_own_step:
            steps = steps[position + 1 :]
            break
    if steps and without_number(steps[-1]).endswith("_cell"):
        steps = steps[:-1]
    return tuple(steps)


def _path_inside(layer_name: str, path: str) -> str:
    """A path without the layer's own name and whatever comes before that, if it has the name."""
    _, own_step, rest = f"/{path}".partition(f"/{layer_name}/")
    return rest if own_step else path


def _own_name(layer_name: str, last_step: str) -> str:
    """The weight's name alone: "kernel" for "kernel_1:0", and "W" for Keras 1's "dense_1_W"."""
    name = _OUTPUT_NUMBER.sub("", last_step).removeprefix(f"{layer_name}_")
    return without_number(name) if without_number(name) in ROLES else name
