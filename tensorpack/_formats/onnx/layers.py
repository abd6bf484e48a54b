"""Recognise layers in a graph, and say what each stored tensor is to its layer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorpack._formats.onnx.flattening import flattening_before
from tensorpack._formats.onnx.graph import Graph, GraphNode, GraphValue
from tensorpack._formats.onnx.quantization import output_scaling, rounded_bias
from tensorpack._formats.onnx.recurrent import RECURRENT_OPS, pytorch_parameters, recurrent_layer
from tensorpack._formats.onnx.tracing import (
    RESHAPING_OPS,
    input_made_by,
    next_node,
    route_to,
    shape_on_arrival,
    stored_behind,
)
from tensorpack._tensor.core import Attrs, Shape, to_array
from tensorpack._tensor.layer import PYTORCH_GATE_ORDERS, Layer, LayerKind, Role


class _Slots(NamedTuple):
    """Which inputs of an operator are its weight and its bias."""

    weight: int
    bias: int | None = None


_CONVOLUTIONS = {
    "Conv": _Slots(1, 2),
    "ConvTranspose": _Slots(1, 2),
    "FusedConv": _Slots(1, 2),
    "DeformConv": _Slots(1, 3),
    "ConvInteger": _Slots(1),
    "QLinearConv": _Slots(3, 8),
}
_MATRIX_PRODUCTS = {
    "Gemm": _Slots(1, 2),
    "FusedGemm": _Slots(1, 2),
    "MatMul": _Slots(1),
    "FusedMatMul": _Slots(1),
    "MatMulInteger": _Slots(1),
    "QLinearMatMul": _Slots(3),
    "QGemm": _Slots(3, 6),
    "DynamicQuantizeMatMul": _Slots(1, 4),
    "MatMulIntegerToFloat": _Slots(1, 6),
}
_RECURRENT_SLOTS: dict[Role, int] = {"weight": 1, "recurrent_weight": 2, "bias": 3}
# Operators whose inputs, from the second on, have fixed roles.
_FIXED_ROLES: dict[str, tuple[LayerKind, tuple[Role, ...]]] = {
    "BatchNormalization": ("batch_norm", ("weight", "bias", "running_mean", "running_var")),
    "InstanceNormalization": ("instance_norm", ("weight", "bias")),
    "LayerNormalization": ("layer_norm", ("weight", "bias")),
    "GroupNormalization": ("group_norm", ("weight", "bias")),
    "PRelu": ("prelu", ("weight",)),
    "MatMulNBits": ("linear", ("weight",)),
}
_DEFAULT_EPSILON = float(np.float32(1e-5))
_FIRST_OPSET_WITH_GROUP_NORM_BY_CHANNEL = 21

_RETYPING_OPS = ("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear")
_RETYPING_OR_RESHAPING_OPS = (*_RETYPING_OPS, *RESHAPING_OPS)
_NUMBERED_NAME = re.compile(r"(?:onnx::Conv_)?(\d{1,9})")


@dataclass(frozen=True)
class Parameter:
    """A stored value in one of a layer's roles."""

    value: GraphValue
    role: Role
    attrs: Attrs


@dataclass(frozen=True)
class FoundLayer:
    """A layer, and where it is in the graph."""

    layer: Layer
    node: GraphNode
    parameters: tuple[Parameter, ...]  # the weight comes first, if it is stored


class _Use(NamedTuple):
    """What fills one of a layer's roles, and the node that takes it. `value` is None if nothing."""

    value: GraphValue | None
    role: Role
    user: GraphNode


def find_layers(graph: Graph) -> Iterator[FoundLayer]:
    """Each layer that has a stored parameter."""
    for node in graph.nodes:
        found = _layer_at(node, graph)
        if found is not None and found.parameters:
            yield found


def _layer_at(node: GraphNode, graph: Graph) -> FoundLayer | None:
    if node.op in _CONVOLUTIONS:
        return _convolution(node)
    if node.op in _MATRIX_PRODUCTS:
        return _linear(node, graph.is_from_pytorch)
    if node.op == "InstanceNormalization" and is_group_norm(node):
        normalized = next_node(node, "Reshape") or node
        return _scale_and_shift(normalized, Layer("group_norm", epsilon=_epsilon(node)))
    if node.op in RECURRENT_OPS:
        return _recurrent(node)
    if node.op in _FIXED_ROLES:
        return _layer_with_fixed_roles(node, graph.opset)
    if node.op == "Gather":
        return _embedding(node)
    if node.op == "Div":
        return _spelled_out_layer_norm(node)
    return None


def _found(layer: Layer, node: GraphNode, *uses: _Use) -> FoundLayer:
    parameters = []
    for value, role, user in uses:
        if value is not None:
            attrs = replace(layer, op=user.shown_op, node=user.shown_name).to_attrs(role)
            parameters.append(Parameter(value, role, attrs))
    return FoundLayer(layer, node, tuple(parameters))


def _convolution(node: GraphNode) -> FoundLayer | None:
    slots = _CONVOLUTIONS[node.op]
    weight = stored_behind(node.input(slots.weight), _RETYPING_OPS)
    if weight is not None and len(weight.shape) < 3:
        return None
    is_transposed = node.op == "ConvTranspose"
    groups = node.integer("group", 1)
    kernel_shape = list(weight.shape[2:]) if weight else node.integers("kernel_shape", [])
    axes = len(kernel_shape or ())

    bias = _Use(stored_behind(node.input(slots.bias), _RETYPING_OPS), "bias", node)
    if weight and groups and node.input(slots.bias) is None:
        channels = weight.shape[1] * groups if is_transposed else weight.shape[0]
        channels_last = node.integer("channels_last", 0) != 0
        bias = _added_bias(node, (channels,) if channels_last else (channels,) + (1,) * axes)

    is_folded = _records_folding(node) or _looks_folded(node, weight, bias.value)
    layer = Layer(
        "conv_transpose" if is_transposed else "conv",
        groups=groups,
        spatial_axes=axes or None,
        kernel_shape=kernel_shape or None,
        strides=_setting_of_length(node, "strides", axes, default=1),
        dilations=_setting_of_length(node, "dilations", axes, default=1),
        pads=_fixed_pads(node, axes),
        folded_batch_norm=is_folded or None,
    )
    return _found(layer, node, _Use(weight, "weight", node), bias)


def _setting_of_length(node: GraphNode, name: str, length: int, default: int) -> list[int] | None:
    numbers = node.integers(name, [default] * length)
    return numbers if numbers and len(numbers) == length else None


def _fixed_pads(node: GraphNode, axes: int) -> list[int] | None:
    """A convolution's padding, unless the padding depends on the size of the input."""
    if node.attribute("output_shape") is not None:
        return None
    auto_pad = node.attribute("auto_pad")
    if auto_pad and (auto_pad.ref_attr_name or auto_pad.s not in (b"", b"NOTSET", b"VALID")):
        return None
    return _setting_of_length(node, "pads", 2 * axes, default=0)


def _linear(node: GraphNode, is_from_pytorch: bool) -> FoundLayer | None:
    """`x @ W` or `W @ x`, where W may be transposed by the node or on the way to it."""
    slots = _MATRIX_PRODUCTS[node.op]
    through = (*_RETYPING_OPS, "Transpose")
    weight, steps = route_to(node.input(slots.weight), through)
    is_on_left = weight is None
    if is_on_left:
        weight, steps = route_to(node.input(0), through)
    node_transposes = node.integer("transA" if is_on_left else "transB", 0)
    orders = [step.integers("perm", [1, 0]) for step in steps if step.op == "Transpose"]
    if weight is None or len(weight.shape) != 2 or node_transposes is None or None in orders:
        return None

    in_out = not is_on_left
    if node_transposes:
        in_out = not in_out
    if orders.count([1, 0]) % 2 == 1:
        in_out = not in_out
    outputs = weight.shape[1] if in_out else weight.shape[0]
    bias_shape = (outputs, 1) if is_on_left else (outputs,)

    # A plain linear layer is the product, unscaled, plus at most one number for each output.
    is_plain = node.real("alpha", 1.0) == 1.0
    if node.input(slots.bias) is None:
        bias = _added_bias(node, bias_shape)
    else:
        addend = stored_behind(node.input(slots.bias), _RETYPING_OPS)
        if addend is not None and not _broadcasts_as(addend.shape, bias_shape):
            addend = None
            is_plain = False
        if node.real("beta", 1.0) != 1.0:
            is_plain = False
        bias = _Use(addend, "bias", node)

    layer = Layer(folded_batch_norm=_records_folding(node) or None)
    if is_plain:
        inputs = weight.shape[0] if in_out else weight.shape[1]
        flattening = None if is_on_left else flattening_before(node, inputs, is_from_pytorch)
        layer = replace(layer, kind="linear", in_out=in_out, flattening=flattening)
    return _found(layer, node, _Use(weight, "weight", node), bias)


def _broadcasts_as(shape: Shape, other: Shape) -> bool:
    """Whether two shapes differ only in leading 1s."""
    rank = max(len(shape), len(other))
    return (1,) * (rank - len(shape)) + shape == (1,) * (rank - len(other)) + other


def _added_bias(node: GraphNode, bias_shape: Shape) -> _Use:
    """The stored tensor that a later node adds to a node's output, if it has a bias's shape."""
    no_bias = _Use(None, "bias", node)
    if node.attribute("activation") is not None:  # what is added after an activation is no bias
        return no_bias
    last: GraphNode | None = node
    if node.op.endswith("Integer"):
        last = output_scaling(node)
        early_adder = next_node(node, "Add")
        if early_adder and last:
            bias = rounded_bias(early_adder, last)
            if bias and bias.size == bias_shape[0]:
                return _Use(bias, "bias", early_adder)

    adder = next_node(last, "Add", "QLinearAdd", past=_RETYPING_OPS)
    if adder is None:
        return no_bias
    operand_slots = (0, 1) if adder.op == "Add" else (0, 3)
    for slot in operand_slots:
        route = route_to(adder.input(slot), _RETYPING_OR_RESHAPING_OPS)
        shape = shape_on_arrival(route)
        if shape and _broadcasts_as(shape, bias_shape):
            return _Use(route.value, "bias", adder)
    return no_bias


def _records_folding(node: GraphNode) -> bool:
    """Whether the dynamo exporter says that it folded a BatchNorm into this node."""
    return "FuseBatchNormInto" in node.metadata("pkg.onnxscript.rewriter.rule_name")


def _looks_folded(node: GraphNode, weight: GraphValue | None, bias: GraphValue | None) -> bool:
    """Whether a convolution has the trace that the older exporter leaves on folding a BatchNorm.

    That exporter makes a new weight and a new bias, and numbers them one after the other. It does
    the same for a convolution that computes both, so this is only a guess.
    """
    if weight is None or bias is None:
        return False
    # Before the exporter named scopes, it gave values bare numbers, and called nodes "Conv_0".
    if not weight.name.startswith("onnx::") and not re.fullmatch(r"Conv_\d+(_quant)?", node.name):
        return False
    weight_number = _NUMBERED_NAME.fullmatch(weight.unquantized_name)
    bias_number = _NUMBERED_NAME.fullmatch(bias.unquantized_name)
    if weight_number is None or bias_number is None:
        return False
    return int(bias_number[1]) == int(weight_number[1]) + 1


def folding_is_a_guess(found: FoundLayer) -> bool:
    return bool(found.layer.folded_batch_norm) and not _records_folding(found.node)


def _epsilon(node: GraphNode) -> float | None:
    return node.real("epsilon", _DEFAULT_EPSILON)


def _layer_with_fixed_roles(node: GraphNode, opset: int) -> FoundLayer:
    kind, roles = _FIXED_ROLES[node.op]
    layer = Layer(kind)
    if kind.endswith("_norm"):
        layer = replace(layer, epsilon=_epsilon(node))

    # Older forms of two operators have parameters for each group or position, not each channel.
    if node.op == "GroupNormalization" and opset < _FIRST_OPSET_WITH_GROUP_NORM_BY_CHANNEL:
        layer = replace(layer, kind=None)
    if node.op == "BatchNormalization" and node.integer("spatial", 1) != 1:
        layer = replace(layer, kind=None)

    uses = [
        _Use(stored_behind(node.input(slot), _RETYPING_OR_RESHAPING_OPS), role, node)
        for slot, role in enumerate(roles, start=1)
    ]
    return _found(layer, node, *uses)


def _recurrent(node: GraphNode) -> FoundLayer:
    """An LSTM, a GRU or an RNN. Each of its inputs may be stored in ONNX's form or in PyTorch's."""
    recurrent_weight = stored_behind(node.input(_RECURRENT_SLOTS["recurrent_weight"]))
    # Whichever way a recurrent weight is turned, the shorter of its last two axes has H elements.
    hidden_size = min(recurrent_weight.shape[-2:], default=None) if recurrent_weight else None
    layer = recurrent_layer(node, hidden_size)
    as_in_pytorch = replace(layer, gate_order=PYTORCH_GATE_ORDERS.get(layer.kind or ""))

    parameters: list[Parameter] = []
    for role, slot in _RECURRENT_SLOTS.items():
        stored = stored_behind(node.input(slot), _RETYPING_OPS)
        if stored is not None:
            found = _found(layer, node, _Use(stored, role, node))
        else:
            pieces = pytorch_parameters(node.input(slot), role)
            found = _found(as_in_pytorch, node, *(_Use(piece, role, node) for piece in pieces))
        parameters += found.parameters
    return FoundLayer(layer, node, tuple(parameters))


def _embedding(node: GraphNode) -> FoundLayer | None:
    """A Gather of rows from a matrix of real numbers, which may be quantized."""
    table = stored_behind(node.input(0), _RETYPING_OPS)
    if table is None or len(table.shape) != 2 or node.integer("axis", 0) != 0:
        return None
    is_retyped_before = stored_behind(node.input(0)) is None
    is_dequantized_after = next_node(node, "DequantizeLinear") is not None
    if not (table.dtype.kind == "float" or is_retyped_before or is_dequantized_after):
        return None
    rows = stored_behind(node.input(1))
    if rows is not None and rows.shape == ():  # the graph picks one fixed row of a matrix
        return None
    return _found(Layer("embedding"), node, _Use(table, "weight", node))


def is_group_norm(node: GraphNode) -> bool:
    """Whether this is the InstanceNormalization by which torch's exporters normalize groups."""
    if "'aten.group_norm." in node.metadata("pkg.torch.onnx.class_hierarchy"):
        return True  # the dynamo exporter drops a Reshape that changes nothing
    if not input_made_by(node, 0, "Reshape") or not next_node(node, "Reshape"):
        return False
    scale = stored_behind(node.input(1), _RETYPING_OPS)
    return scale is None or scale.has_generated_name


def _spelled_out_layer_norm(division: GraphNode) -> FoundLayer | None:
    """(x - mean(x)) / sqrt(mean(...) + epsilon) over the last axes, as written before opset 17."""
    mean = input_made_by(input_made_by(division, 0, "Sub"), 1, "ReduceMean")
    plus_epsilon = input_made_by(input_made_by(division, 1, "Sqrt"), 0, "Add")
    if not mean or not plus_epsilon or not input_made_by(plus_epsilon, 0, "ReduceMean"):
        return None
    if -1 not in (mean.integers("axes", []) or []):
        return None
    addend = stored_behind(plus_epsilon.input(1))
    epsilon = None
    if addend and addend.tensor and addend.size == 1 and addend.dtype.kind == "float":
        epsilon = float(to_array(addend.tensor).item())
    return _scale_and_shift(division, Layer("layer_norm", epsilon=epsilon))


def _scale_and_shift(normalized: GraphNode, layer: Layer) -> FoundLayer | None:
    """The Mul and the Add that end a normalization which has no operator of its own."""
    multiplier = next_node(normalized, "Mul", past=("Cast",))
    weight = _stored_operand(multiplier) if multiplier else None
    if multiplier is None or weight is None:
        return None
    uses = [_Use(weight, "weight", multiplier)]
    adder = next_node(multiplier, "Add")
    bias = _stored_operand(adder) if adder else None
    if adder and bias and bias.size == weight.size:
        uses.append(_Use(bias, "bias", adder))
    return _found(layer, multiplier, *uses)


def _stored_operand(node: GraphNode) -> GraphValue | None:
    """The first of a node's two operands that is stored and is not a scalar."""
    for operand in node.inputs[:2]:
        value = stored_behind(operand, _RETYPING_OR_RESHAPING_OPS)
        if value and value.shape:
            return value
    return None
