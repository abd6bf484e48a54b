"""Caffe's trained networks (.caffemodel), which are one protobuf message, `NetParameter`.

Field numbers are those of Caffe's caffe.proto.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import shape_text
from tensorpack._formats._shared.protobuf.framing import FIXED32, FIXED64, WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats._shared.protobuf.repeated import count_items, fixed_bytes
from tensorpack._formats.table import Abilities
from tensorpack._source.names import valid_text
from tensorpack._source.source import Source
from tensorpack._source.walk import SCRATCH
from tensorpack._tensor.core import Shape, Tensor, stored
from tensorpack._tensor.layer import Layer, LayerKind, Role
from tensorpack._tpk.layout.header import MAX_RANK

# The layers of a network, in one form whichever of Caffe's three kinds of record holds them.
#
# Today's record is `LayerParameter`. Before 2015 it was `V1LayerParameter`, which gives its type as
# a number. The first record, `V0LayerParameter`, lies inside one of those.

# The fields of NetParameter that hold layers.
_V1_LAYERS = 2
_LAYERS = 100
# The field of V1LayerParameter that holds the first kind of record.
_V0_RECORD = 1

# Only these types had weights at the time.
_V1_TYPES = {4: "Convolution", 14: "InnerProduct", 39: "Deconvolution"}
_V0_TYPES = {"conv": "Convolution", "innerproduct": "InnerProduct"}


@dataclass(frozen=True)
class _Convolution:
    """A convolution's settings. A list has one value for all axes, one for each, or none."""

    groups: int
    strides: list[int]
    pads: list[int]
    dilations: list[int]


@dataclass(frozen=True)
class _Record:
    """One layer. Some tools save weights with no settings, and then `convolution` is None."""

    name: str
    type: str  # as today's Caffe spells it
    message: Message
    blobs_field: int
    convolution: _Convolution | None = None
    is_transposed: bool = False  # of an InnerProduct: its weight is In×Out
    epsilon: float | None = None  # of a BatchNorm
    input_count: int = 1


def _layer_records(network: Message) -> Iterator[_Record]:
    for layer in network.messages(_V1_LAYERS):
        if _V0_RECORD in layer:
            yield _v0_record(layer.message(_V0_RECORD))
        else:
            yield _v1_record(layer)
    for layer in network.messages(_LAYERS):
        yield _current_record(layer)


def _current_record(layer: Message) -> _Record:
    layer_type = layer.text(2)
    epsilon = None
    if layer_type == "BatchNorm":
        batch_norm_param = layer.message(139)
        epsilon = batch_norm_param.float32(3, default=1e-5)
    inner_product_param = layer.message(117)
    return _Record(
        name=layer.text(1),
        type=layer_type,
        message=layer,
        blobs_field=7,
        convolution=_convolution(layer, convolution_field=106),
        is_transposed=bool(inner_product_param.integer(6)),
        epsilon=epsilon,
        input_count=layer.count(3),
    )


def _v1_record(layer: Message) -> _Record:
    inner_product_param = layer.message(17)
    return _Record(
        name=layer.text(4),
        type=_V1_TYPES.get(layer.integer(5), ""),
        message=layer,
        blobs_field=6,
        convolution=_convolution(layer, convolution_field=10),
        is_transposed=bool(inner_product_param.integer(6)),
    )


def _v0_record(layer: Message) -> _Record:
    old_type = layer.text(2)
    convolution = _Convolution(
        groups=layer.integer(9, default=1),
        strides=[layer.integer(10, default=1)],
        # The oldest networks pad in a layer of its own, so no field here does not mean no padding.
        pads=[layer.integer(7)] if 7 in layer else [],
        dilations=[1],
    )
    return _Record(
        name=layer.text(1),
        type=_V0_TYPES.get(old_type, old_type),
        message=layer,
        blobs_field=50,
        convolution=convolution,
    )


def _convolution(layer: Message, convolution_field: int) -> _Convolution | None:
    if convolution_field not in layer:
        return None
    settings = layer.message(convolution_field)
    return _Convolution(
        groups=settings.integer(5, default=1),
        strides=_by_axis(settings, list_field=6, height_field=13, width_field=14) or [1],
        pads=_by_axis(settings, list_field=3, height_field=9, width_field=10) or [0],
        dilations=list(settings.integers(18)) or [1],
    )


def _by_axis(settings: Message, list_field: int, height_field: int, width_field: int) -> list[int]:
    """A setting that is given either as a list, or as a height and a width."""
    if height_field in settings or width_field in settings:
        return [settings.integer(height_field), settings.integer(width_field)]
    return list(settings.integers(list_field))


# Add the layers to a source.

_NETWORK_NAME = 1


def read(source: Source) -> None:
    network = Message(WireReader(source.file), 0, source.file.size)
    has_layers = False
    for record in _layer_records(network):
        has_layers = True
        _add_layer(source, record)
    if not has_layers:
        cause = "this is not a Caffe model (it has no layers)"
        raise source.error(cause, "wrong_format", "Give the .caffemodel that training wrote.")
    if network.text(_NETWORK_NAME):
        source.add_metadata("name", network.text(_NETWORK_NAME))


def _add_layer(source: Source, record: _Record) -> None:
    blobs = _read_blobs(source, record)
    if not blobs:
        return
    layer, parts = _describe_layer(record, [blob.values.shape for blob in blobs])
    for blob, part in zip(blobs, parts, strict=True):
        name = f"{record.name or source.stem}.{part.name}"
        source.add(name, blob.values.with_attrs(**layer.to_attrs(part.role)))
        if blob.gradient is None:
            continue
        if source.options.all:
            source.add(f"{name}_diff", blob.gradient)
        else:
            source.report(SCRATCH, f"{name}_diff")


ABILITIES = Abilities(read=read)


# A layer's arrays, which Caffe calls blobs, as tensors whose values stay in the file.

# The fields of BlobProto.
_OLD_SHAPE = (1, 2, 3, 4)  # num, channels, height and width
_DATA = 5
_DIFF = 6
_SHAPE = 7
_DOUBLE_DATA = 8
_DOUBLE_DIFF = 9
_ARRAYS = {_DATA: FIXED32, _DIFF: FIXED32, _DOUBLE_DATA: FIXED64, _DOUBLE_DIFF: FIXED64}
# The one field of BlobShape.
_DIMENSIONS = 1


@dataclass(frozen=True)
class _Blob:
    values: Tensor
    gradient: Tensor | None


def _read_blobs(source: Source, record: _Record) -> list[_Blob]:
    blobs = []
    for blob in record.message.messages(record.blobs_field, _ARRAYS):
        shape = _shape(blob)
        source.check_shape(record.name, shape)
        values = _array(source, record, blob, shape, _DATA, _DOUBLE_DATA)
        gradient = None
        if count_items(blob.runs[_DIFF]) or count_items(blob.runs[_DOUBLE_DIFF]):
            gradient = _array(source, record, blob, shape, _DIFF, _DOUBLE_DIFF)
        blobs.append(_Blob(values, gradient))
    return blobs


def _shape(blob: Message) -> Shape:
    """As in Caffe, the four old fields win over the new one."""
    if any(number in blob for number in _OLD_SHAPE):
        return tuple(blob.integer(number) for number in _OLD_SHAPE)
    dimensions = blob.message(_SHAPE).integers(_DIMENSIONS)
    return tuple(islice(dimensions, MAX_RANK + 1))  # One more is enough to be refused.


def _array(
    source: Source, record: _Record, blob: Message, shape: Shape, floats: int, doubles: int
) -> Tensor:
    """The tensor that is in one of two fields. As in Caffe, doubles win over floats."""
    runs = blob.runs[doubles]
    dtype = BY_NAME["float64"]
    if count_items(runs) == 0:
        runs = blob.runs[floats]
        dtype = BY_NAME["float32"]
    if count_items(runs) != math.prod(shape):
        raise source.error(
            f"layer {record.name!r:.200} has {count_items(runs):,} values "
            f"for an array of shape {shape_text(shape)}",
            advice="Copy the file again. If a fork of Caffe wrote it, save it in BVLC's format.",
        )
    content = fixed_bytes(source.file, runs, dtype.nbytes(1))
    return stored(content.read_into, 0, dtype, shape)


# What a layer's arrays are called, and what kind of layer they belong to.
#
# A file lists a layer's arrays by position only. Their meaning is in the layer's source code.


class _BlobRole(NamedTuple):
    """One of a layer's arrays."""

    name: str
    role: Role | None = None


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
            _BlobRole("mean_sum", "state"),
            _BlobRole("variance_sum", "state"),
            _BlobRole("count", "state"),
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


def _describe_layer(record: _Record, shapes: list[Shape]) -> tuple[Layer, tuple[_BlobRole, ...]]:
    """The layer, and a part for each of its arrays. Arrays of unknown meaning are numbered."""
    layer = Layer(op=valid_text(record.type) or None, node=valid_text(record.name) or None)
    for parts in _possible_parts(record):
        if len(parts) == len(shapes):
            return _with_kind(layer, record, shapes), parts
    return layer, tuple(_BlobRole(str(position)) for position in range(len(shapes)))


def _possible_parts(record: _Record) -> list[tuple[_BlobRole, ...]]:
    if record.type == "Scale" and record.input_count > 1:  # Its second input is the scale.
        return _PARTS["Bias"]
    if record.type not in _PARTS and record.convolution is not None:
        return _PARTS["Convolution"]  # Forks have many, such as ConvolutionDepthwise.
    return _PARTS.get(record.type, [])


def _with_kind(layer: Layer, record: _Record, shapes: list[Shape]) -> Layer:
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


def _with_geometry(layer: Layer, settings: _Convolution | None, kernel: Shape) -> Layer:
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
