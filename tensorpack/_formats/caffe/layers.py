"""What a layer's arrays are called, and what kind of layer they belong to.

A file lists a layer's arrays by position only. Their meaning is in the layer's source code.
"""

from dataclasses import replace
from typing import NamedTuple

from tensorpack._formats.caffe.records import Convolution, Record
from tensorpack._source.names import valid_text
from tensorpack._tensor.core import Shape
from tensorpack._tensor.layer import Layer, LayerKind, Role


class BlobRole(NamedTuple):
    """One of a layer's arrays."""

    name: str
    role: Role | None = None


_WEIGHT = BlobRole("weight", "weight")
_BIAS = BlobRole("bias", "bias")
_RECURRENT_WEIGHT = BlobRole("recurrent_weight", "recurrent_weight")
_STATIC_WEIGHT = BlobRole("static_weight")  # for an input that is the same at every step
_OUTPUT = (BlobRole("output_weight"), BlobRole("output_bias"))
_PLAIN_LSTM = (_WEIGHT, _BIAS, _RECURRENT_WEIGHT)
_WEIGHT_AND_BIAS: list[tuple[BlobRole, ...]] = [(_WEIGHT,), (_WEIGHT, _BIAS)]

# For each type of layer, the lists of arrays that it can have. No two have the same length.
_PARTS: dict[str, list[tuple[BlobRole, ...]]] = {
    "Convolution": _WEIGHT_AND_BIAS,
    "Deconvolution": _WEIGHT_AND_BIAS,
    "InnerProduct": _WEIGHT_AND_BIAS,
    "Embed": _WEIGHT_AND_BIAS,
    "Scale": _WEIGHT_AND_BIAS,
    "Bias": [(_BIAS,)],
    "PReLU": [(_WEIGHT,)],
    # The mean and the variance are these sums divided by the third array, so they are not the
    # `running_mean` and the `running_var` that a reader could use as they are.
    "BatchNorm": [
        (
            BlobRole("mean_sum", "state"),
            BlobRole("variance_sum", "state"),
            BlobRole("count", "state"),
        )
    ],
    "LSTM": [
        _PLAIN_LSTM,
        (_WEIGHT, _BIAS, _STATIC_WEIGHT, _RECURRENT_WEIGHT),
    ],
    "RNN": [
        (_WEIGHT, _BIAS, _RECURRENT_WEIGHT, *_OUTPUT),
        (_WEIGHT, _BIAS, _STATIC_WEIGHT, _RECURRENT_WEIGHT, *_OUTPUT),
    ],
}
_CONVOLUTIONS: dict[str, LayerKind] = {"Convolution": "conv", "Deconvolution": "conv_transpose"}
_GATES = "ifoc"
_CHANNEL_AXES = 2  # of a convolution's weight, before the kernel's axes


def describe(record: Record, shapes: list[Shape]) -> tuple[Layer, tuple[BlobRole, ...]]:
    """The layer, and a part for each of its arrays. Arrays of unknown meaning are numbered."""
    layer = Layer(op=valid_text(record.type) or None, node=valid_text(record.name) or None)
    for parts in _possible_parts(record):
        if len(parts) == len(shapes):
            return _with_kind(layer, record, shapes), parts
    return layer, tuple(BlobRole(str(position)) for position in range(len(shapes)))


def _possible_parts(record: Record) -> list[tuple[BlobRole, ...]]:
    if record.type == "Scale" and record.input_count > 1:  # Its second input is the scale.
        return _PARTS["Bias"]
    if record.type not in _PARTS and record.convolution is not None:
        return _PARTS["Convolution"]  # Forks have many, such as ConvolutionDepthwise.
    return _PARTS.get(record.type, [])


def _with_kind(layer: Layer, record: Record, shapes: list[Shape]) -> Layer:
    first_shape = shapes[0]
    rank = len(first_shape)
    if record.type in _CONVOLUTIONS and rank > _CHANNEL_AXES:
        layer = replace(layer, kind=_CONVOLUTIONS[record.type])
        return _with_geometry(layer, record.convolution, first_shape[_CHANNEL_AXES:])
    match record.type:
        case "InnerProduct":
            # Old files store the matrix as 1×1×Out×In, which no reader expects of `linear`.
            kind: LayerKind | None = "linear" if rank == 2 else None
            return replace(layer, kind=kind, in_out=record.is_transposed)
        case "Embed" if rank == 2:
            return replace(layer, kind="embedding")
        case "PReLU":
            return replace(layer, kind="prelu")
        case "BatchNorm":
            return replace(layer, kind="batch_norm", epsilon=record.epsilon)
        case "LSTM" if rank == 2 and len(shapes) == len(_PLAIN_LSTM):
            layer = replace(layer, kind="lstm", direction="forward", in_out=False)
            return replace(layer, gate_order=_GATES, hidden_size=first_shape[0] // len(_GATES))
    return layer


def _with_geometry(layer: Layer, settings: Convolution | None, kernel: Shape) -> Layer:
    layer = replace(layer, spatial_axes=len(kernel), kernel_shape=kernel)
    if settings is None:
        return layer
    pads = _for_each_axis(settings.pads, len(kernel))
    return replace(
        layer,
        groups=settings.groups,
        strides=_for_each_axis(settings.strides, len(kernel)),
        pads=None if pads is None else pads + pads,
        dilations=_for_each_axis(settings.dilations, len(kernel)),
    )


def _for_each_axis(values: list[int], axis_count: int) -> list[int] | None:
    if len(values) == 1:
        return values * axis_count
    return values if len(values) == axis_count else None
