"""What the arrays of Deep Learning Toolbox's layers mean."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tensorpack._tensor.core import Attrs, Shape
from tensorpack._tensor.layer import (
    Axes,
    Flattening,
    Layer,
    LayerKind,
    Role,
    spatial,
)

ROLES: dict[str, Role] = {
    "Weights": "weight",
    "InputWeights": "weight",
    "RecurrentWeights": "recurrent_weight",
    "Bias": "bias",
    "Scale": "weight",
    "Offset": "bias",
    "TrainedMean": "running_mean",
    "TrainedVariance": "running_var",
    "CellState": "state",
    "HiddenState": "state",
    "InitialCellState": "state",
    "InitialHiddenState": "state",
}
_CONVOLUTION = re.compile(r"(Grouped|Transposed)?Convolution([123])DLayer")
_NORMALIZATIONS: dict[str, LayerKind] = {
    "BatchNormalizationLayer": "batch_norm",
    "InstanceNormalizationLayer": "instance_norm",
    "LayerNormalizationLayer": "layer_norm",
    "GroupNormalizationLayer": "group_norm",
}
_RECURRENT: dict[str, LayerKind] = {"LSTMLayer": "lstm", "BiLSTMLayer": "lstm", "GRULayer": "gru"}
_EMBEDDINGS = ("WordEmbeddingLayer", "EmbeddingLayer")
_GATE_ORDERS = {"lstm": "ifco", "gru": "rzh"}
_RESETS_AFTER_THE_PRODUCT = {
    "after-multiplication": True,
    "recurrent-bias-after-multiplication": True,
    "before-multiplication": False,
}
_LARGEST_SETTING = 1 << 31


@dataclass(frozen=True)
class ToolboxLayer:
    """A layer as it was saved. `shapes` has those of its parameters that are not empty."""

    class_name: str
    name: str
    settings: Mapping[str, Any]
    shapes: Mapping[str, Shape]

    def counts(self, key: str) -> list[int]:
        """A setting of whole numbers, or none if it is anything else."""
        given = self.settings.get(key, [])
        numbers = given if isinstance(given, list) else [given]
        if all(type(n) is float and 0 <= n < _LARGEST_SETTING and n.is_integer() for n in numbers):
            return [int(number) for number in numbers]
        return []


# A layer, and the axes of those of its arrays that lack the standard ones.
_Described: TypeAlias = tuple[Layer, Mapping[str, Axes]]


def describer(saved: ToolboxLayer) -> Callable[[str], Attrs]:
    """What gives the attributes of each of a layer's arrays, from the array's name."""
    bare = Layer(op=saved.class_name, node=saved.name or None)
    layer, axes = _described(bare, saved) or (bare, {})

    def attrs_of(name: str) -> Attrs:
        # A reader takes a tensor with a kind and no role for the layer's weight.
        return layer.to_attrs(ROLES[name], axes.get(name)) if name in ROLES else bare.to_attrs(None)

    return attrs_of


def _described(bare: Layer, saved: ToolboxLayer) -> _Described | None:
    weights = saved.shapes.get("Weights", ())
    if saved.class_name in _NORMALIZATIONS:
        return _normalization(bare, saved)
    if saved.class_name in _RECURRENT:
        return _recurrent(bare, saved)
    if saved.class_name in _EMBEDDINGS and len(weights) == 2:
        return replace(bare, kind="embedding"), {"Weights": {"o": weights[0], "i": weights[1]}}
    if saved.class_name == "FullyConnectedLayer" and weights:
        return _fully_connected(bare, saved, weights)
    match = _CONVOLUTION.fullmatch(saved.class_name)
    if match and weights:
        return _convolution(bare, saved, match[1], int(match[2]))
    return None


def _normalization(bare: Layer, saved: ToolboxLayer) -> _Described:
    epsilon = saved.settings.get("Epsilon")
    kind = _NORMALIZATIONS[saved.class_name]
    layer = replace(bare, kind=kind, epsilon=epsilon if type(epsilon) is float else None)
    return layer, {name: {"o": math.prod(shape)} for name, shape in saved.shapes.items()}


def _convolution(
    bare: Layer, saved: ToolboxLayer, form: str | None, rank: int
) -> _Described | None:
    shape = saved.shapes["Weights"]
    if len(shape) > rank + (3 if form == "Grouped" else 2):
        return None
    dropped_ones = (1,) * (rank + 3 - len(shape))  # MATLAB saves no sizes of 1 at the end.
    *kernel, first, second, groups = (*shape, *dropped_ones)
    if form == "Transposed":
        channels = {"g": 1, "o": first, "i": second}
        outputs = {"g": 1, "o": first}
    elif groups > 1:
        channels = {"i": first, "o": second, "g": groups}
        is_split = saved.shapes.get("Bias", ())[-2:] == (second, groups)
        outputs = {"o": second, "g": groups} if is_split else {"g": groups, "o": second}
    else:
        # AlexNet's layers have a number of filters for each of their two groups.
        groups = max([*saved.counts("NumGroups"), len(saved.counts("NumFilters")), 1])
        if second % groups:
            return None
        outputs = {"g": groups, "o": second // groups}
        channels = {"i": first, **outputs}

    sides = saved.counts("CroppingSize" if form == "Transposed" else "PaddingSize")
    is_same = "same" in (saved.settings.get("PaddingMode"), saved.settings.get("CroppingMode"))
    layer = replace(
        bare,
        kind="conv_transpose" if form == "Transposed" else "conv",
        spatial_axes=rank,
        kernel_shape=kernel,
        strides=_of_length(saved.counts("Stride"), rank),
        dilations=_of_length(saved.counts("DilationFactor"), rank),
        # MATLAB has the two sides of each axis together.
        pads=sides[::2] + sides[1::2] if len(sides) == 2 * rank and rank < 3 else None,
        padding="same" if is_same else None,
    )
    return layer, {"Weights": spatial(kernel) | channels, "Bias": outputs}


def _of_length(numbers: list[int], length: int) -> list[int] | None:
    return numbers if len(numbers) == length else None


def _fully_connected(bare: Layer, saved: ToolboxLayer, shape: Shape) -> _Described | None:
    outputs = saved.counts("OutputSize")
    input_size = saved.counts("InputSize")
    if len(shape) == 2 and [shape[0]] == outputs:
        flattening = Flattening("column_major")
        if len(input_size) > 1 and math.prod(input_size) == shape[1]:
            flattening = Flattening("column_major", (input_size[-1], *input_size[:-1]))
        return replace(bare, kind="linear", in_out=False, flattening=flattening), {}

    # After an image, the weights are saved as H×W×C×Out.
    if outputs == [1] and len(shape) < 4:
        shape = (*shape, 1, 1)[:4]
    *positions, channels, last = shape
    if [last] != outputs or not 1 <= len(positions) <= 3:
        return None
    weight_axes = spatial(positions) | {"i": channels, "o": last}
    return replace(bare, kind="linear"), {"Weights": weight_axes, "Bias": {"o": last}}


def _recurrent(bare: Layer, saved: ToolboxLayer) -> _Described | None:
    kind = _RECURRENT[saved.class_name]
    directions = 2 if saved.class_name == "BiLSTMLayer" else 1
    matrices = {name: saved.shapes.get(name, ()) for name in ("InputWeights", "RecurrentWeights")}
    if any(len(shape) != 2 or shape[0] % directions for shape in matrices.values()):
        return None

    has_tanh = saved.settings.get("StateActivationFunction", "tanh") == "tanh"
    has_sigmoid = saved.settings.get("GateActivationFunction", "sigmoid") == "sigmoid"
    layer = replace(
        bare,
        kind=kind,
        gate_order=_GATE_ORDERS[kind],
        direction="bidirectional" if directions == 2 else "forward",
        hidden_size=matrices["RecurrentWeights"][1],
        linear_before_reset=_RESETS_AFTER_THE_PRODUCT.get(str(saved.settings.get("ResetGateMode"))),
        extras=() if has_tanh and has_sigmoid else ("activations",),
    )
    axes = {
        name: {"d": directions, "o": rows // directions, "i": columns}
        for name, (rows, columns) in matrices.items()
    }
    return layer, axes | {"Bias": {"o": math.prod(saved.shapes.get("Bias", ()))}}
