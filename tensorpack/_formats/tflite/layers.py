"""What a constant is to the operator that uses it. Names can mislead, so they play no part."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tensorpack._formats.tflite.graph import Operator, Subgraph, Variable
from tensorpack._source.names import valid_text
from tensorpack._tensor.core import Attrs, Shape
from tensorpack._tensor.layer import NOT_FLATTENED, Axes, Flattening, Layer, spatial


class _Inputs(NamedTuple):
    """The positions of an operator's inputs, and the rank of its weight."""

    data: int
    weight: int
    bias: int | None
    rank: int


_INPUTS = {
    "CONV_2D": _Inputs(0, 1, 2, rank=4),
    "DEPTHWISE_CONV_2D": _Inputs(0, 1, 2, rank=4),
    "CONV_3D": _Inputs(0, 1, 2, rank=5),
    "TRANSPOSE_CONV": _Inputs(2, 1, 3, rank=4),
    "FULLY_CONNECTED": _Inputs(0, 1, 2, rank=2),
    "EMBEDDING_LOOKUP": _Inputs(0, 1, None, rank=2),
}
# The fields of a convolution's options that have its strides and its dilations, from the slowest
# axis to the fastest. The padding is always in the first field.
_GEOMETRY = {
    "CONV_2D": ((2, 1), (5, 4)),
    "DEPTHWISE_CONV_2D": ((2, 1), (6, 5)),
    "CONV_3D": ((1, 3, 2), (5, 7, 6)),
    "TRANSPOSE_CONV": ((2, 1), ()),
}
_SAME_PADDING = 0
_WEIGHTS_FORMAT = 1  # a field of the options of FULLY_CONNECTED
_KEEPING_THE_ORDER = ("DEQUANTIZE", "QUANTIZE", "DENSIFY")
_MOST_STEPS = 8


def uses_of_constants(graph: Subgraph) -> Iterator[list[tuple[Variable, Attrs]]]:
    """For each layer, its weight and then any bias, with their attributes."""
    constants = set(graph.constants())
    for operator in graph.operators:
        inputs = _INPUTS.get(operator.name)
        if inputs is None:
            continue
        data = graph.input_of(operator, inputs.data)
        weight = _origin(graph, graph.input_of(operator, inputs.weight))
        if data is None or weight is None or weight not in constants:
            continue
        if len(weight.shape) != inputs.rank or min(weight.shape) < 1:
            continue
        layer, axes = _layer(graph, operator, data, weight.shape)
        attrs = layer.to_attrs("weight", axes)
        if layer.kind is None:
            attrs["quant_scheme"] = "SHUFFLED4x16INT8"
        uses: list[tuple[Variable, Attrs]] = [(weight, attrs)]

        bias = None if inputs.bias is None else graph.input_of(operator, inputs.bias)
        bias = _origin(graph, bias)
        if bias is not None and bias in constants:
            outputs = axes and {letter: axes[letter] for letter in "go" if letter in axes}
            uses.append((bias, layer.to_attrs("bias", outputs)))
        yield uses


def _origin(
    graph: Subgraph, variable: Variable | None, steps: tuple[str, ...] = _KEEPING_THE_ORDER
) -> Variable | None:
    """What a variable was before the operators that only change how its values are stored."""
    for _ in range(_MOST_STEPS):
        maker = graph.makers.get(variable)
        if maker is None or maker.name not in steps:
            break
        variable = graph.input_of(maker, 0)
    return variable


def _layer(
    graph: Subgraph, operator: Operator, data: Variable, shape: Shape
) -> tuple[Layer, Axes | None]:
    """The layer, and the axes of its weight unless those are the standard ones."""
    result = graph.at(operator.outputs[0]) if operator.outputs else None
    layer = Layer(op=operator.name, node=None if result is None else valid_text(result.name))
    if operator.name == "EMBEDDING_LOOKUP":
        return replace(layer, kind="embedding"), None
    if operator.name != "FULLY_CONNECTED":
        axes = _kernel_axes(operator.name, shape, channels=data.shape[-1] if data.shape else 0)
        kernel = tuple(size for letter, size in axes.items() if letter.isdigit())
        return _with_geometry(layer, operator, kernel), axes
    if operator.options.number(_WEIGHTS_FORMAT, "b"):  # The weight is shuffled for one processor.
        return layer, None
    flattening = _flattening(graph, data, inputs=shape[1])
    return replace(layer, kind="linear", in_out=False, flattening=flattening), None


def _kernel_axes(operator: str, shape: Shape, channels: int) -> Axes:
    """Only the number of the input's `channels` shows how many groups there are."""
    if operator == "DEPTHWISE_CONV_2D":
        groups = channels if channels > 0 and shape[-1] % channels == 0 else shape[-1]
        return {**spatial(shape[1:-1]), "g": groups, "o": shape[-1] // groups}
    if operator == "CONV_3D":
        return {**spatial(shape[:-2]), "i": shape[-2], "g": 1, "o": shape[-1]}
    outputs, *kernel, inputs = shape
    groups = 1 if operator == "TRANSPOSE_CONV" else channels // inputs
    if groups < 1 or outputs % groups:
        return {"o": outputs, **spatial(kernel), "i": inputs}
    return {"g": groups, "o": outputs // groups, **spatial(kernel), "i": inputs}


def _with_geometry(layer: Layer, operator: Operator, kernel: Shape) -> Layer:
    stride_fields, dilation_fields = _GEOMETRY[operator.name]
    options = operator.options
    is_same = options.number(0, "b") == _SAME_PADDING
    return replace(
        layer,
        kind="conv_transpose" if operator.name == "TRANSPOSE_CONV" else "conv",
        spatial_axes=len(kernel),
        kernel_shape=kernel,
        strides=[options.number(field, "i") for field in stride_fields],
        dilations=[options.number(field, "i", default=1) for field in dilation_fields] or None,
        padding="same" if is_same else None,
        pads=None if is_same else [0] * (2 * len(kernel)),
    )


def _flattening(graph: Subgraph, data: Variable, inputs: int) -> Flattening:
    """FULLY_CONNECTED flattens what it is given, and a RESHAPE may have done so before it."""
    origin = _origin(graph, data, (*_KEEPING_THE_ORDER, "RESHAPE"))
    sample = origin.shape[1:] if origin is not None else ()
    if len(sample) < 2 or math.prod(sample) != inputs or sample[-1] == inputs:
        return NOT_FLATTENED
    maker = graph.makers.get(origin)
    if maker is not None and maker.name == "TRANSPOSE":  # as in a model that came from PyTorch
        return NOT_FLATTENED
    if maker is None or min(sample) < 1:  # An input need not be a feature map.
        return Flattening("channels_last")
    return Flattening("channels_last", (sample[-1], *sample[:-1]))
