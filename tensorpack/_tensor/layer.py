"""What a layer is, and the attributes that its tensors get (SPEC.md, section 6)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorpack._tensor.core import Attrs, AttrValue, Shape

LayerKind: TypeAlias = Literal[
    "conv",
    "conv_transpose",
    "linear",
    "embedding",
    "batch_norm",
    "instance_norm",
    "layer_norm",
    "group_norm",
    "rms_norm",
    "scale",
    "prelu",
    "lstm",
    "gru",
    "rnn",
]
Role: TypeAlias = Literal[
    "weight",
    "bias",
    "recurrent_weight",
    "running_mean",
    "running_var",
    "running_inv_std",
    "scale",
    "zero_point",
    "state",
    "training",
    "constant",
]
Part: TypeAlias = Literal[
    "depthwise",
    "pointwise",
    "forward",
    "backward",
    "mean_sum",
    "variance_sum",
    "count",
    "filler",
]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
FlattenOrder: TypeAlias = Literal["channels_first", "channels_last", "column_major", "none"]
# The size of each axis of a tensor, under SPEC.md's letters, from the slowest axis to the fastest.
Axes: TypeAlias = Mapping[str, int]

CONVOLUTIONS = ("conv", "conv_transpose")
RECURRENT = ("lstm", "gru", "rnn")
SPATIAL_LETTERS = "123456789"
UNKNOWN_SIZE = 0  # in a `feature_map`
# In ONNX's letters: PyTorch's g is c, and its n is h.
PYTORCH_GATE_ORDERS = {"lstm": "ifco", "gru": "rzh"}
# Readers refuse a value of `layer` that they do not know, so these go under `layer_kind`.
_LATER_KINDS = ("rms_norm", "scale")


@dataclass(frozen=True)
class Flattening:
    """How a layer's inputs were flattened. Without a `feature_map`, that is if they were at all."""

    order: FlattenOrder
    feature_map: Shape | None = None


NOT_FLATTENED = Flattening("none")


def flattening_of(order: FlattenOrder, inputs: int, channels: int, spatial_axes: int) -> Flattening:
    """The flattening of a map whose height and width a file does not record.

    >>> flattening_of("channels_last", 120, 4, 2).feature_map
    (4, 0, 0)
    """
    if channels and inputs % channels:  # Something else has changed the map on its way.
        return Flattening(order)
    size = 1 if channels == inputs else UNKNOWN_SIZE
    return Flattening(order, (channels, *[size] * spatial_axes))


@dataclass(frozen=True)
class Layer:
    """What a source says of one layer. None means "not known", and gives no attribute.

    >>> layer = Layer("conv", groups=2, strides=(1, 1))
    >>> layer.to_attrs("bias")
    {'layer': 'conv', 'role': 'bias', 'groups': 2}
    >>> layer.to_attrs("bias", {"g": 2, "o": 3})
    {'layer_kind': 'conv', 'axes': 'go', 'axis_sizes': [2, 3], 'role': 'bias'}
    """

    kind: LayerKind | None = None
    op: str | None = None
    node: str | None = None
    name: str | None = None  # only where the names of its tensors do not show it
    groups: int | None = None
    spatial_axes: int | None = None
    kernel_shape: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    pads: Sequence[int] | None = None
    padding: Literal["same"] | None = None
    dilations: Sequence[int] | None = None
    epsilon: float | None = None
    in_out: bool | None = None
    flattening: Flattening | None = None
    gate_order: str | None = None
    direction: Direction | None = None
    hidden_size: int | None = None
    linear_before_reset: bool | None = None
    extras: Sequence[str] = ()
    activation: Literal["relu"] | None = None
    folded_batch_norm: bool | None = None

    def to_attrs(
        self, role: Role | None, axes: Axes | None = None, part: Part | None = None
    ) -> dict[str, AttrValue]:
        """The attributes of the tensor that has this role in the layer.

        Without `axes`, the tensor must have the standard axes of SPEC.md for its kind.
        """
        attrs: dict[str, Any] = {
            **self._kind_attrs(axes),
            "role": role,
            "part": part,
            "op": self.op,
            "node": self.node,
            "layer_name": self.name,
            # Readers apply `groups` to the first axis, so other axes have the groups among them.
            "groups": self.groups if axes is None else None,
            "spatial_axes": self.spatial_axes,
            "epsilon": self.epsilon,
            "gate_order": self.gate_order,
            "direction": self.direction,
            "hidden_size": self.hidden_size,
            "linear_before_reset": self.linear_before_reset,
            "extras": list(self.extras) or None,
            "activation": self.activation,
            "folded_batch_norm": self.folded_batch_norm,
        }
        if role in ("weight", "recurrent_weight"):
            attrs["in_out"] = self.in_out
        if role == "weight":
            attrs["kernel_shape"] = _as_list(self.kernel_shape)
            attrs["strides"] = _as_list(self.strides)
            attrs["pads"] = _as_list(self.pads)
            attrs["padding"] = self.padding
            attrs["dilations"] = _as_list(self.dilations)
        is_for_inputs = role == "weight" or self.kind not in ("linear", *RECURRENT)
        if self.flattening is not None and is_for_inputs:
            attrs["flatten_order"] = self.flattening.order
            attrs["feature_map"] = _as_list(self.flattening.feature_map)
        return {key: value for key, value in attrs.items() if value is not None}

    def _kind_attrs(self, axes: Axes | None) -> dict[str, Any]:
        if axes is not None:
            return {"layer_kind": self.kind, **axes_attrs(axes)}
        return {standard_key(self.kind): self.kind}


def standard_key(kind: str | None) -> str:
    """The attribute that gives the kind of a tensor with standard axes."""
    return "layer_kind" if kind in _LATER_KINDS else "layer"


def axes_attrs(axes: Axes) -> dict[str, AttrValue]:
    return {"axes": "".join(axes), "axis_sizes": list(axes.values())}


def spatial(sizes: Sequence[int]) -> dict[str, int]:
    """The axes of a kernel or of a feature map.

    >>> spatial((3, 5))
    {'1': 3, '2': 5}
    """
    return dict(zip(SPATIAL_LETTERS, sizes, strict=False))


def kind_of(attrs: Attrs) -> str | None:
    """The kind of a tensor's layer, whatever the tensor's axes are."""
    kind = attrs.get("layer_kind", attrs.get("layer"))
    return kind if isinstance(kind, str) else None


def role_of(attrs: Attrs) -> str:
    return str(attrs.get("role", "weight"))


def _as_list(numbers: Sequence[int] | None) -> list[int] | None:
    return None if numbers is None else list(numbers)
