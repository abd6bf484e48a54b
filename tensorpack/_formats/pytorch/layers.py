"""What a module's class and settings say about its tensors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorpack._source.graph import Edge
from tensorpack._tensor.layer import PYTORCH_GATE_ORDERS, Layer, LayerKind, Role

# Patterns for the names of classes.
_KINDS: dict[str, LayerKind] = {
    r"ConvTranspose[123]d": "conv_transpose",
    r"Conv(Bn|Add)?(ReLU)?[123]d": "conv",
    r"Linear|NonDynamicallyQuantizableLinear|_LinearWithBias|LinearReLU": "linear",
    r"LinearPackedParams": "linear",
    r"Embedding(Bag|PackedParams)?": "embedding",
    r"BatchNorm[123]d|SyncBatchNorm": "batch_norm",
    r"InstanceNorm[123]d": "instance_norm",
    r"LayerNorm": "layer_norm",
    r"GroupNorm": "group_norm",
    r"PReLU": "prelu",
    r"LSTM(Cell)?": "lstm",
    r"GRU(Cell)?": "gru",
    r"RNN(Cell)?": "rnn",
}
# Patterns for the names of a module's tensors.
_ROLES: dict[str, Role] = {
    r"weight|_packed_weight|_packed_params\.0|weight_ih(_l\d+)?(_reverse)?": "weight",
    r"bias|_packed_params\.1|bias_[ih]h(_l\d+)?(_reverse)?": "bias",
    r"weight_hh(_l\d+)?(_reverse)?": "recurrent_weight",
    r"running_mean": "running_mean",
    r"running_var": "running_var",
    r"num_batches_tracked": "state",
}
# Despite its name, this class is a linear layer, whose weight is In x Out.
_IN_OUT_CLASSES = ("transformers.pytorch_utils.Conv1D", "transformers.modeling_utils.Conv1D")
_SETTING_LIMIT = 1 << 53  # MATLAB reads attributes as doubles.


def is_known(class_path: str) -> bool:
    return _kind_of(class_path) is not None


def describe_edges(edges: list[Edge], class_path: str, settings: Mapping[str, Any]) -> None:
    """Put the layer's attributes on each edge whose key names a role in the layer."""
    layer = _layer_of(class_path, settings, [edge.key or "" for edge in edges])
    for edge in edges:
        role = _role_of(edge.key or "")
        if role is not None:
            edge.attrs = layer.to_attrs(role)


def _kind_of(class_path: str) -> LayerKind | None:
    if class_path in _IN_OUT_CLASSES:
        return "linear"
    # Only torch's own classes count: anyone else's `Conv2d` may lay out its weight in another way.
    if not class_path.startswith(("torch.nn.", "torch.ao.nn.")):
        return None
    class_name = class_path.rpartition(".")[2]
    for pattern, kind in _KINDS.items():
        if re.fullmatch(pattern, class_name):
            return kind
    return None


def _role_of(key: str) -> Role | None:
    for pattern, role in _ROLES.items():
        if re.fullmatch(pattern, key):
            return role
    return None


def _layer_of(class_path: str, settings: Mapping[str, Any], keys: Sequence[str]) -> Layer:
    kind = _kind_of(class_path)
    assert kind is not None
    op = class_path.rpartition(".")[2].removesuffix("PackedParams")
    layer = Layer(kind, op)
    if kind in ("conv", "conv_transpose"):
        spatial_axes = int(op.removesuffix("d")[-1])  # as in "Conv2d"
        return _with_geometry(layer, spatial_axes, settings)
    if kind == "linear":
        return replace(layer, in_out=class_path in _IN_OUT_CLASSES)
    if kind.endswith("norm") and type(settings.get("eps")) is float:
        return replace(layer, epsilon=settings["eps"])
    if kind in ("lstm", "gru", "rnn"):
        return _with_recurrence(layer, settings, keys)
    return layer


def _with_recurrence(layer: Layer, settings: Mapping[str, Any], keys: Sequence[str]) -> Layer:
    """A traced module has lost its settings, so the names of its tensors are used where they do."""
    is_bidirectional = any(key.endswith("_reverse") for key in keys)
    hidden_size = settings.get("hidden_size")
    extras = []
    if settings.get("nonlinearity") == "relu" or settings.get("mode") == "RNN_RELU":
        extras.append("activations")
    if any(key.startswith("weight_hr_") for key in keys):
        extras.append("projection")
    return replace(
        layer,
        gate_order=PYTORCH_GATE_ORDERS.get(layer.kind or ""),
        direction="bidirectional" if is_bidirectional else "forward",
        hidden_size=hidden_size if _is_count(hidden_size) else None,
        linear_before_reset=True if layer.kind == "gru" else None,
        extras=extras,
    )


def _with_geometry(layer: Layer, axes: int, settings: Mapping[str, Any]) -> Layer:
    groups = settings.get("groups")
    kernel_shape = _one_for_each_axis(settings.get("kernel_size"), axes)
    dilations = _one_for_each_axis(settings.get("dilation"), axes)
    return replace(
        layer,
        spatial_axes=axes,
        groups=groups if _is_count(groups) else None,
        kernel_shape=kernel_shape,
        strides=_one_for_each_axis(settings.get("stride"), axes),
        pads=_pads(settings.get("padding"), axes, kernel_shape, dilations),
        dilations=dilations,
    )


def _pads(
    padding: Any, axes: int, kernel_shape: list[int] | None, dilations: list[int] | None
) -> list[int] | None:
    """The padding before each axis and then after each, if the settings show it."""
    if padding == "valid":
        return [0] * (2 * axes)
    if padding == "same" and kernel_shape and dilations:
        totals = [step * (size - 1) for size, step in zip(kernel_shape, dilations, strict=True)]
        before = [total // 2 for total in totals]
        after = [total - total // 2 for total in totals]
        return _one_for_each_axis(before + after, 2 * axes)
    each_side = _one_for_each_axis(padding, axes)
    return None if each_side is None else each_side + each_side


def _one_for_each_axis(setting: Any, axes: int) -> list[int] | None:
    if type(setting) in (tuple, list) and len(setting) == axes and all(map(_is_count, setting)):
        return list(setting)
    return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _SETTING_LIMIT
