"""What a layer's arrays are called, and what kind of layer they belong to.

A file lists a layer's arrays by position only. Their meaning is in the layer's source code.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tensorpack._formats.caffe.records import Convolution, Record
from tensorpack._source.names import valid_text
from tensorpack._tensor.core import Attrs, Shape
from tensorpack._tensor.layer import Axes, Flattening, Layer, LayerKind, Part, Role, flattening_of


class _BlobRole(NamedTuple):
    """One of a layer's arrays."""

    name: str
    role: Role | None = None
    part: Part | None = None


_WEIGHT = _BlobRole("weight", "weight")
_BIAS = _BlobRole("bias", "bias")
_RECURRENT_WEIGHT = _BlobRole("recurrent_weight", "recurrent_weight")
_STATIC_WEIGHT = _BlobRole("static_weight")  # for an input that is the same at every step
_OUTPUT = (_BlobRole("output_weight"), _BlobRole("output_bias"))
_PLAIN_LSTM = (_WEIGHT, _BIAS, _RECURRENT_WEIGHT)
_WEIGHT_AND_BIAS: list[tuple[_BlobRole, ...]] = [(_WEIGHT,), (_WEIGHT, _BIAS)]

# For each type of layer, the lists of arrays that it can have. No two have the same length.
_PARTS: dict[str, list[tuple[_BlobRole, ...]]] = {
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
            _BlobRole("mean_sum", "state", "mean_sum"),
            _BlobRole("variance_sum", "state", "variance_sum"),
            _BlobRole("count", "state", "count"),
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
_OLD_RANK = 4  # Old files give every array four axes.
_CHANNEL_AXES = 2  # of a convolution's weight, before the kernel's axes


# These give a feature map as many channels and axes as they are given.
_KEEPING_THE_CHANNELS = (
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Dropout", "Eltwise", "ELU", "Flatten", "LRN"),
    *("Pooling", "Power", "PReLU", "ReLU", "Scale", "Sigmoid", "Split", "TanH"),
)


class Maps:
    """The feature maps among the results of the layers so far."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, int]] = {}  # channels, and the number of spatial axes

    def follow(self, record: Record, shapes: list[Shape]) -> None:
        """Take note of the next layer."""
        found = self._input_of(record) if record.type in _KEEPING_THE_CHANNELS else None
        if record.type == "Convolution" and shapes and len(shapes[0]) > _CHANNEL_AXES:
            found = (shapes[0][0], len(shapes[0]) - _CHANNEL_AXES)
        for name in record.outputs:
            self._known.pop(name, None)
            if found is not None:
                self._known[name] = found

    def flattening(self, record: Record, inputs: int) -> Flattening | None:
        """An InnerProduct flattens whatever it is given."""
        found = self._input_of(record)
        if found is None or record.first_flattened_axis != 1:
            return None
        return flattening_of("channels_first", inputs, *found)

    def _input_of(self, record: Record) -> tuple[int, int] | None:
        return self._known.get(record.inputs[0]) if record.inputs else None


def describe_blobs(record: Record, shapes: list[Shape], maps: Maps) -> dict[str, Attrs]:
    """Each array's name and attributes. Arrays of unknown meaning are numbered."""
    layer = Layer(op=valid_text(record.type) or None, node=valid_text(record.name) or None)
    parts = next((parts for parts in _possible_parts(record) if len(parts) == len(shapes)), None)
    if parts is None:
        return {str(position): layer.to_attrs(None) for position in range(len(shapes))}

    layer = _with_kind(layer, record, shapes)
    if layer.kind == "linear":
        inputs = shapes[0][-2 if record.is_transposed else -1]
        layer = replace(layer, flattening=maps.flattening(record, inputs))
    return {
        blob.name: layer.to_attrs(blob.role, _old_axes(layer, blob, shapes, shape), blob.part)
        for blob, shape in zip(parts, shapes, strict=True)
    }


def _old_axes(layer: Layer, blob: _BlobRole, shapes: list[Shape], shape: Shape) -> Axes | None:
    """An old InnerProduct's weight is 1×1×Out×In, which no reader expects of a `linear` layer."""
    if layer.kind != "linear" or len(shapes[0]) != _OLD_RANK:
        return None
    if blob is _BIAS:
        return {"o": math.prod(shape)}
    return dict(zip("io" if layer.in_out else "oi", shape[-2:], strict=True))


def _possible_parts(record: Record) -> list[tuple[_BlobRole, ...]]:
    if record.type == "Scale" and len(record.inputs) > 1:  # Its second input is the scale.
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
            is_matrix = rank == 2 or (rank == _OLD_RANK and first_shape[:2] == (1, 1))
            return replace(layer, kind="linear" if is_matrix else None, in_out=record.is_transposed)
        case "Scale" | "Bias":
            return replace(layer, kind="scale")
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
