"""The layers in a -symbol.json, which is the only place that gives a weight's kind and groups."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._source.names import valid_text
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, Shape
from tensorpack._tensor.layer import Axes, Layer, LayerKind, Role, flattening_of, spatial

_Node: TypeAlias = dict[str, Any]
_Settings: TypeAlias = dict[str, Any]

_UNREADABLE_GRAPH = Topic(
    "left_out",
    "Left out layer kinds and groups, because the graph's file cannot be read",
    "Left out layer kinds and groups, because {count} graph files cannot be read",
)


@dataclass(frozen=True)
class _Operator:
    kind: LayerKind
    roles: tuple[Role, ...]  # The roles of the inputs after the first, which is the data.
    default_epsilon: float | None = None


_OPERATORS = {
    "Convolution": _Operator("conv", ("weight", "bias")),
    "Deconvolution": _Operator("conv_transpose", ("weight", "bias")),
    "FullyConnected": _Operator("linear", ("weight", "bias")),
    "Embedding": _Operator("embedding", ("weight",)),
    "BatchNorm": _Operator("batch_norm", ("weight", "bias", "running_mean", "running_var"), 1e-3),
    "InstanceNorm": _Operator("instance_norm", ("weight", "bias"), 1e-3),
    "LayerNorm": _Operator("layer_norm", ("weight", "bias"), 1e-5),
    "GroupNorm": _Operator("group_norm", ("weight", "bias"), 1e-5),
    "LeakyReLU": _Operator("prelu", ("weight",)),  # Only its prelu form has a second input.
}


_KEEPING_THE_CHANNELS = (
    *("Activation", "BatchNorm", "Dropout", "elemwise_add", "Flatten", "LeakyReLU", "LRN"),
    "Pooling",
)
_MOST_STEPS = 64
_ENDING = re.compile(r"_(weight|bias|gamma|beta|alpha|(moving|running)_(mean|var))\Z")


@dataclass(frozen=True)
class Use:
    """How the graph uses a variable. A variable that is no parameter of a layer has no role."""

    layer: Layer
    role: Role | None = None
    filters: int | None = None  # How many filters a convolution has.
    has_channels_last: bool = False
    feature_map: tuple[int, int] | None = None  # what is flattened: its channels, and other axes
    is_fixed: bool = False  # Whether MXNet takes 1 for each value, whatever is stored.


def symbol_file_name(source: Source) -> str:
    """PREFIX-symbol.json, for PREFIX-0003.params."""
    prefix = re.sub(r"-\d+$", "", source.stem)
    return f"{prefix}-symbol.json"


def settings_of(node: _Node) -> _Settings:
    """A node's settings, whose key depends on the version of MXNet."""
    return {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}


def uses_beside(source: Source) -> dict[str, Use]:
    """How PREFIX-symbol.json, if it lies beside PREFIX-0003.params, uses each variable."""
    if source.file.location is None:
        return {}
    file_name = symbol_file_name(source)
    try:
        file = source.open_beside(file_name)
        with source.parsing(file_name):
            return _uses(json.loads(file.read(0, file.size))["nodes"])
    except FileNotFoundError:
        return {}
    except TensorPackError:  # The weights are whole without the graph.
        source.report(_UNREADABLE_GRAPH, file_name)
        return {}


def attributes(name: str, use: Use, shape: Shape) -> Attrs:
    """A variable's attributes. They name no layer if its shape is not the one in the graph."""
    is_kernel = use.has_channels_last and use.role == "weight" and len(shape) > 2
    if not _fits_graph(use, (shape[0], shape[-1], *shape[1:-1]) if is_kernel else shape):
        return Layer(op=use.layer.op, node=use.layer.node).to_attrs(None)

    layer = use.layer
    stem = _ENDING.sub("", name)
    if layer.kind is not None and (stem != name or "." not in name):
        layer = replace(layer, name=layer.node if stem == name else valid_text(stem))
    if use.feature_map is not None and len(shape) == 2:
        flattening = flattening_of("channels_first", shape[1], *use.feature_map)
        layer = replace(layer, flattening=flattening)
    return layer.to_attrs(use.role, _channels_last_axes(use, shape))


def _channels_last_axes(use: Use, shape: Shape) -> Axes | None:
    if not use.has_channels_last:
        return None
    groups = use.layer.groups or 1
    if use.role == "bias":
        return {"g": groups, "o": shape[0] // groups}
    first, last = "oi" if use.layer.kind == "conv" else "io"
    return {"g": groups, first: shape[0] // groups, **spatial(shape[1:-1]), last: shape[-1]}


def _fits_graph(use: Use, shape: Shape) -> bool:
    """Whether a convolution's weight or bias has the shape that the convolution's settings give."""
    if use.filters is None:
        return True
    if use.role == "bias":
        return shape == (use.filters,)
    layer = use.layer
    if len(shape) <= 2 or shape[2:] != layer.kernel_shape or not layer.groups:
        return False
    if layer.kind == "conv_transpose":
        return shape[1] * layer.groups == use.filters
    return shape[0] == use.filters


def _uses(nodes: list[_Node]) -> dict[str, Use]:
    """Each variable's first use as a layer's parameter or, failing that, its last use."""
    uses: dict[str, Use] = {}
    for node in nodes:
        for position, name in enumerate(_input_variables(node, nodes)):
            has_role = name in uses and uses[name].role is not None
            if name is not None and not has_role:
                uses[name] = _use(node, position, nodes)
    return uses


def _input_variables(node: _Node, nodes: list[_Node]) -> list[str | None]:
    """The name of each input that is a variable, and None for each that another node computes."""
    inputs = [nodes[entry[0]] for entry in node["inputs"]]
    names = [given["name"] if given["op"] == "null" else None for given in inputs]
    if node["op"] == "BatchNorm" and len(names) == 3:
        # Early versions list only the data, the weight and the bias.
        names += [f"{node['name']}_moving_mean", f"{node['name']}_moving_var"]
    return names


def _use(node: _Node, position: int, nodes: list[_Node]) -> Use:
    """How a node uses its input at `position`."""
    bare_layer = Layer(op=valid_text(str(node["op"])), node=valid_text(str(node["name"])))
    operator = _OPERATORS.get(node["op"].removesuffix("_v1"))
    if operator is None or not 1 <= position <= len(operator.roles):
        return Use(bare_layer)
    role = operator.roles[position - 1]
    settings = settings_of(node)
    layer = replace(bare_layer, kind=operator.kind)
    if operator.kind in ("conv", "conv_transpose"):
        filters = _numbers(settings, "num_filter")[0]
        return Use(_with_geometry(layer, settings), role, filters, _has_channels_last(settings))
    if operator.kind == "linear":
        return Use(replace(layer, in_out=False), role, feature_map=_map_before(node, nodes))
    if operator.default_epsilon is not None:
        layer = replace(layer, epsilon=float(settings.get("eps", operator.default_epsilon)))
    fixes_gamma = str(settings.get("fix_gamma", "True")).lower() in ("true", "1")
    return Use(
        layer, role, is_fixed=fixes_gamma and (operator.kind, role) == ("batch_norm", "weight")
    )


def _has_channels_last(settings: _Settings) -> bool:
    return str(settings.get("layout")).endswith("C")


def _map_before(node: _Node, nodes: list[_Node]) -> tuple[int, int] | None:
    """The convolution's result that a FullyConnected flattens, if its first inputs lead to one."""
    if str(settings_of(node).get("flatten")).lower() in ("false", "0"):
        return None
    for _ in range(_MOST_STEPS):
        node = nodes[node["inputs"][0][0]]
        if node["op"] not in _KEEPING_THE_CHANNELS:
            break
    settings = settings_of(node)
    filters = _numbers(settings, "num_filter")
    if node["op"] != "Convolution" or _has_channels_last(settings) or not filters:
        return None
    return filters[0], len(_numbers(settings, "kernel"))


def _with_geometry(layer: Layer, settings: _Settings) -> Layer:
    """A convolution with its groups, kernel, strides, dilations and padding."""
    kernel = _numbers(settings, "kernel")
    axes = len(kernel)
    groups = _numbers(settings, "num_group") or (1,)
    padding = _numbers(settings, "pad") or (0,) * axes
    padding_is_overridden = any(_numbers(settings, "target_shape"))
    return replace(
        layer,
        groups=groups[0],
        spatial_axes=axes,
        kernel_shape=kernel,
        strides=_numbers(settings, "stride") or (1,) * axes,
        dilations=_numbers(settings, "dilate") or (1,) * axes,
        pads=None if padding_is_overridden else padding + padding,  # Before, then after each axis.
    )


def _numbers(settings: _Settings, key: str) -> tuple[int, ...]:
    """The numbers in a setting such as "3", "(3, 3)" or "[3L, 3L]". An absent setting has none."""
    return tuple(int(digits) for digits in re.findall(r"\d{1,9}", str(settings.get(key))))
