"""Find which stored tensors are quantized, and by which scales and zero points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_CODE, BY_NAME, Array, DType
from tensorpack._formats.onnx.graph import Graph, GraphNode, GraphValue
from tensorpack._formats.onnx.tracing import (
    RESHAPING_OPS,
    Route,
    input_made_by,
    made_by,
    next_node,
    route_to,
    stored_behind,
)
from tensorpack._tensor.core import computed, to_array
from tensorpack._tensor.layer import Role

# The operators that take quantized inputs, and which of their inputs are which.
#
# Most are onnxruntime's own, from the domain com.microsoft.


class _Operand(NamedTuple):
    """The input slots of something quantized, and of its scale and zero point."""

    data: int | None  # None for the node's output
    scale: int | None  # None where later nodes apply the scale to the node's output
    zero_point: int | None = None
    axis: int = 0  # along which there may be several scales, unless the node says otherwise


_UNARY = [_Operand(0, 1, 2), _Operand(None, 3, 4)]
_BINARY = [_Operand(0, 1, 2), _Operand(3, 4, 5), _Operand(None, 6, 7)]

# An operand's real value is (data - zero point) * scale, which SPEC.md's attributes can say.
_LINEAR = {
    "QuantizeLinear": [_Operand(None, 1, 2)],
    "DequantizeLinear": [_Operand(0, 1, 2, axis=1)],
    "GatherBlockQuantized": [_Operand(0, 2, 3, axis=1)],
    "QLinearConv": _BINARY,
    "QLinearAdd": _BINARY,
    "QLinearMul": _BINARY,
    "QLinearAveragePool": _UNARY,
    "QLinearGlobalAveragePool": _UNARY,
    "QLinearLeakyRelu": _UNARY,
    "QLinearReduceMean": _UNARY,
    "QLinearSigmoid": _UNARY,
    "QLinearSoftmax": _UNARY,
    "QLinearWhere": [_Operand(1, 2, 3), _Operand(4, 5, 6), _Operand(None, 7, 8)],
    "QLinearMatMul": [_Operand(0, 1, 2, axis=-2), _Operand(3, 4, 5, axis=-1), _Operand(None, 6, 7)],
    "QGemm": [_Operand(0, 1, 2), _Operand(3, 4, 5, axis=1), _Operand(None, 7, 8)],
    "ConvInteger": [_Operand(1, None, 3)],
    "MatMulInteger": [_Operand(0, None, 2, axis=-2), _Operand(1, None, 3, axis=-1)],
    "DynamicQuantizeMatMul": [_Operand(1, 2, 3, axis=-1)],
    "MatMulIntegerToFloat": [_Operand(0, 2, 4, axis=-2), _Operand(1, 3, 5, axis=-1)],
    "QAttention": [_Operand(0, 3, 6), _Operand(1, 4, 7, axis=-1)],
    "DynamicQuantizeLSTM": [_Operand(1, 8, 9, axis=-1), _Operand(2, 10, 11, axis=-1)],
}

# The bias of these operators is int32, in units of the product of two scales.
_BIAS_SLOTS = {"QLinearConv": 8, "QGemm": 6}
_BIAS_FACTOR_SLOTS = (1, 4)


class _OpaqueInputs(NamedTuple):
    """The input slots of an operator that packs, reorders or looks up its quantized data."""

    data: Sequence[int]
    scales: Sequence[int]
    zero_points: Sequence[int] = ()


_OPAQUE = {
    "MatMulNBits": _OpaqueInputs(data=[1], scales=[2], zero_points=[3]),
    "MatMulNBitsMlp": _OpaqueInputs(data=[3, 6], scales=[4, 7]),
    "MatMulNBitsQkv": _OpaqueInputs(data=[3, 6, 9], scales=[4, 7, 10]),
    "MatMulNBitsQLoRA": _OpaqueInputs(data=[1, 3, 5], scales=[2, 4, 6]),
    "MatMulBnb4": _OpaqueInputs(data=[1], scales=[2]),
    "MatMulFpQ4": _OpaqueInputs(data=[1], scales=[]),
    "MatMulPacked": _OpaqueInputs(data=[1], scales=[2]),
    "MatMulBlockQuantizedFp4Weight": _OpaqueInputs(data=[1], scales=[2, 3, 4]),
    "MatMulBlockQuantizedFp8Weight": _OpaqueInputs(data=[1], scales=[2, 3]),
    "GemmFloat8": _OpaqueInputs(data=[0, 1], scales=[3, 4, 5]),
    "QMoE": _OpaqueInputs(
        data=[2, 5, 8], scales=[3, 6, 9, *range(15, 21)], zero_points=[11, 12, 13]
    ),
    "QuantizeWithOrder": _OpaqueInputs(data=[], scales=[1]),
    "DequantizeWithOrder": _OpaqueInputs(data=[0], scales=[1]),
    "QOrderedGelu": _OpaqueInputs(data=[0], scales=[1, 2]),
    "QOrderedMatMul": _OpaqueInputs(data=[0, 2, 6], scales=[1, 3, 4, 7]),
    "QOrderedAttention": _OpaqueInputs(data=[5, 6, 7], scales=[1, 2, 3, 4, 8, 9, 10, 14, 15, 16]),
    "QOrderedLongformerAttention": _OpaqueInputs(data=[2, 8], scales=[1, 3, 5, 6, 9, 11, 13]),
    # These two quantize only their cache of keys and values.
    "GroupQueryAttention": _OpaqueInputs(data=[], scales=[12, 13]),
    "PagedAttention": _OpaqueInputs(data=[], scales=[14, 15]),
}


def _linear_operands(node: GraphNode) -> Sequence[_Operand]:
    """The node's linearly quantized operands, which for most operators are none."""
    if node.op == "QLinearConcat":  # the output's scale and zero point, then three for each input
        inputs = [_Operand(slot, slot + 1, slot + 2) for slot in range(2, len(node.inputs), 3)]
        return [_Operand(None, 0, 1), *inputs]
    return _LINEAR.get(node.op, ())


# Find the quantized tensors.

_REARRANGING_OPS = ("Transpose", "Gather", *RESHAPING_OPS)
_REARRANGING_OR_CAST = (*_REARRANGING_OPS, "Cast")
# The defaults of GatherBlockQuantized's attributes.
_GATHER_BLOCK_SIZE = 128
_GATHER_BITS = 4


@dataclass(frozen=True)
class Quantizer:
    """How a tensor's real values follow from its stored ones: (stored - zero point) * scale."""

    scale: GraphValue
    zero_point: GraphValue | None = None
    axis: int | None = None
    block_size: int = 0
    real_type: DType | None = None  # where the node names one


@dataclass(frozen=True)
class Quantization:
    """Everything that is known of a model's quantization."""

    quantizers: dict[GraphValue, Quantizer] = field(default_factory=dict)
    # The tensors that are quantized in a way that no Quantizer describes, each with its operator.
    schemes: dict[GraphValue, str] = field(default_factory=dict)
    # "scale" or "zero_point". Those of activations are included.
    roles: dict[GraphValue, Role] = field(default_factory=dict)
    # For a bias, the scale that its operator implies and that the model does not store.
    implied_scales: dict[GraphValue, GraphValue] = field(default_factory=dict)


def find_quantization(graph: Graph) -> Quantization:
    found = Quantization()
    for node in graph.nodes:
        for operand in _linear_operands(node):
            _add_linear_operand(found, node, operand)
        if node.op in _BIAS_SLOTS:
            _add_integer_bias(found, node)
        elif node.op in _OPAQUE:
            _add_opaque_inputs(found, node)
        elif node.op == "Cast":
            _add_spelled_out_dequantization(found, node)

    # An Identity's input is quantized as its output is, unless the input has users of its own.
    for copy in reversed(graph.stored):
        original = copy.copy_of
        if original is not None and not original.used_directly:
            if copy in found.quantizers:
                found.quantizers.setdefault(original, found.quantizers[copy])
            elif copy in found.schemes:
                found.schemes.setdefault(original, found.schemes[copy])
    return found


def _add_quantizer(
    found: Quantization, value: GraphValue, quantizer: Quantizer | None, op: str
) -> None:
    """Record how one node reads a value. None is a way that a Quantizer cannot describe."""
    if value in found.schemes:
        return
    if quantizer is not None and found.quantizers.setdefault(value, quantizer) == quantizer:
        return
    # Where two nodes read a value in different ways, neither way describes it.
    found.quantizers.pop(value, None)
    found.implied_scales.pop(value, None)
    is_already_real = value.dtype.kind == "float" and value.dtype.bits > 8
    if not is_already_real:
        found.schemes[value] = op


def _add_role(found: Quantization, value: GraphValue | None, role: Role) -> None:
    stored = stored_behind(value, _REARRANGING_OR_CAST)
    if stored is not None:
        found.roles[stored] = role


def _add_linear_operand(found: Quantization, node: GraphNode, operand: _Operand) -> None:
    route = route_to(node.input(operand.data), _REARRANGING_OR_CAST)
    scale = node.input(operand.scale)
    if operand.scale is None and route.value is not None:
        scale = _scale_after(node)
    _add_role(found, scale, "scale")
    _add_role(found, node.input(operand.zero_point), "zero_point")
    if route.value is not None:
        _add_quantizer(found, route.value, _quantizer(node, operand, route, scale), node.op)


def _quantizer(
    node: GraphNode, operand: _Operand, route: Route, given_scale: GraphValue | None
) -> Quantizer | None:
    """How a node reads the stored value of `route`, if a Quantizer can say so."""
    value = route.value
    scale = _stored_unchanged(given_scale)
    zero_point = _stored_unchanged(node.input(operand.zero_point))
    if value is None or scale is None or _is_retyped(route):
        return None
    if zero_point is None and node.input(operand.zero_point) is not None:
        return None
    if node.op == "GatherBlockQuantized":
        return None if route.steps else _gather_quantizer(node, value, scale, zero_point)

    type_code = node.integer("output_dtype", 0)  # 0 stands for the scale's type
    if type_code is None:
        return None
    real_type = BY_CODE.get(type_code)
    if scale.size == 1 and (zero_point is None or zero_point.size == 1):
        return Quantizer(scale, zero_point, real_type=real_type)

    axis = _axis_of_scales(node, operand, scale)
    block_size = node.integer("block_size", 0)
    if axis is None or block_size is None:
        return None
    axis = _stored_axis(axis, len(value.shape), route.steps, is_blocked=block_size != 0)
    if axis is None:
        return None
    return Quantizer(scale, zero_point, axis, block_size, real_type)


def _gather_quantizer(
    node: GraphNode, table: GraphValue, scale: GraphValue, zero_point: GraphValue | None
) -> Quantizer | None:
    # A uint8 table may hold several elements in a byte, and has a zero point even if none is given.
    if table.dtype.name == "uint8":
        bits = node.integer("bits", _GATHER_BITS)
        if bits != 8 or zero_point is None:
            return None
    rank = len(table.shape)
    axis = node.integer("quantize_axis", 1)
    block_size = node.integer("block_size", _GATHER_BLOCK_SIZE)
    if axis is None or block_size is None or block_size < 0 or not -rank <= axis < rank:
        return None
    if scale.size == 1 and (zero_point is None or zero_point.size == 1):
        return Quantizer(scale, zero_point)

    axis %= rank
    block_size = block_size or max(table.shape[axis], 1)  # 0 makes the whole axis one block
    blocks_shape = list(table.shape)
    blocks_shape[axis] = ceil_div(table.shape[axis], block_size)
    if list(scale.shape) != blocks_shape:  # the operator also takes scales that broadcast
        return None
    return Quantizer(scale, zero_point, axis, block_size)


def _is_retyped(route: Route) -> bool:
    """Whether a Cast changes the value's type. Torch's exporter adds Casts that do not."""
    own_type = route.value.dtype.code if route.value else None
    return any(step.integer("to", 0) != own_type for step in route.steps if step.op == "Cast")


def _stored_unchanged(value: GraphValue | None) -> GraphValue | None:
    route = route_to(value, ("Cast",))
    return None if _is_retyped(route) else route.value


def _axis_of_scales(node: GraphNode, operand: _Operand, scale: GraphValue) -> int | None:
    if node.op == "DequantizeLinear":
        return node.integer("axis", operand.axis)
    if node.op == "QGemm":
        is_transposed = node.integer("transB", 0)
        if is_transposed is None:
            return None
        return 0 if is_transposed else operand.axis
    if node.op == "DynamicQuantizeLSTM":
        if len(scale.shape) == 1:  # a scale for each direction
            return 0
        has_one_direction = scale.shape[:1] == (1,)
        return operand.axis if has_one_direction else None
    return operand.axis


def _stored_axis(axis: int, rank: int, steps: Sequence[GraphNode], is_blocked: bool) -> int | None:
    """Follow an axis of a node's input back through `steps` to the stored tensor."""
    if not -rank <= axis < rank:
        return None
    axis %= rank
    all_axes = list(range(rank))
    for step in steps:
        if step.op == "Transpose" and not is_blocked:
            order = step.integers("perm", all_axes[::-1])
            if order is None or sorted(order) != all_axes:
                return None
            axis = order[axis]
        elif step.op in _REARRANGING_OPS:
            return None
    return axis


def output_scaling(node: GraphNode) -> GraphNode | None:
    """The Mul that turns the result of a ConvInteger or a MatMulInteger into real values."""
    cast = next_node(node, "Cast", past=("Add",))
    return next_node(cast, "Mul")


def _scale_after(node: GraphNode) -> GraphValue | None:
    """Dynamic quantization multiplies a node's output by (the input's scale * a stored scale)."""
    scaling = output_scaling(node)
    if scaling is None:
        return None
    for factor in scaling.inputs[:2]:
        product = made_by(factor, "Mul")
        if product is not None:
            stored = [value for value in map(_stored_unchanged, product.inputs[:2]) if value]
            if len(stored) == 1:
                return stored[0]
    return None


def rounded_bias(adder: GraphNode, scaling: GraphNode) -> GraphValue | None:
    """A real bias that the graph divides by the output's scale, so as to add it to the integers."""
    for addend in adder.inputs[:2]:
        cast = input_made_by(made_by(addend, "Reshape"), 0, "Cast")
        division = input_made_by(input_made_by(cast, 0, "Floor"), 0, "Div")
        if division and division.input(1) in scaling.inputs:
            return _stored_unchanged(division.input(0))
    return None


def _add_integer_bias(found: Quantization, node: GraphNode) -> None:
    bias = _stored_unchanged(node.input(_BIAS_SLOTS[node.op]))
    if bias is None or bias in found.schemes:
        return
    scale = found.implied_scales.get(bias) or _implied_scale(node, bias)
    if scale is None:
        _add_quantizer(found, bias, None, node.op)
        return
    found.implied_scales[bias] = scale
    found.roles[scale] = "scale"
    axis = None if scale.size == 1 else len(bias.shape) - 1
    _add_quantizer(found, bias, Quantizer(scale, axis=axis), node.op)


def _implied_scale(node: GraphNode, bias: GraphValue) -> GraphValue | None:
    """A new value that holds the input's scale * the weight's scale * the node's alpha."""
    factors = [_stored_unchanged(node.input(slot)) for slot in _BIAS_FACTOR_SLOTS]
    input_scale, weight_scale = (factor.tensor if factor else None for factor in factors)
    alpha = node.real("alpha", 1.0)
    if input_scale is None or weight_scale is None or alpha is None:
        return None
    if input_scale.dtype.kind != "float" or weight_scale.dtype.kind != "float":
        return None
    is_per_channel = bias.shape[-1:] == (weight_scale.size,)
    if input_scale.size != 1 or not (weight_scale.size == 1 or is_per_channel):
        return None
    shape = () if weight_scale.size == 1 else (weight_scale.size,)

    def product() -> Array:
        of_input = to_array(input_scale).astype(np.float32).reshape(-1)
        of_weight = to_array(weight_scale).astype(np.float32).reshape(-1)
        with np.errstate(all="ignore"):
            return np.asarray(of_input * of_weight * np.float32(alpha)).reshape(shape)

    tensor = computed(BY_NAME["float32"], shape, product)
    return GraphValue(f"{bias.name}_scale", bias.scope, node, tensor=tensor)


def _add_opaque_inputs(found: Quantization, node: GraphNode) -> None:
    slots = _OPAQUE[node.op]
    for slot in slots.scales:
        _add_role(found, node.input(slot), "scale")
    for slot in slots.zero_points:
        _add_role(found, node.input(slot), "zero_point")
    for slot in slots.data:
        value = stored_behind(node.input(slot), _REARRANGING_OR_CAST)
        if value is not None:
            _add_quantizer(found, value, None, node.op)


def _add_spelled_out_dequantization(found: Quantization, cast: GraphNode) -> None:
    """A matrix of small numbers that the graph casts to floats and multiplies by a stored scale."""
    value = stored_behind(cast.input(0), _REARRANGING_OPS)
    if value is None or len(value.shape) < 2 or value.dtype.name == "bool":
        return
    target = BY_CODE.get(cast.integer("to", 0) or 0)
    if not 0 < value.dtype.bits <= 8 or target is None or target.kind != "float":
        return
    multiplier = next_node(cast, "Mul", past=("Sub", *_REARRANGING_OPS))
    for factor in multiplier.inputs[:2] if multiplier else ():
        scale = stored_behind(factor, _REARRANGING_OR_CAST)
        if scale is not None and scale is not value and scale.dtype.kind == "float":
            found.roles[scale] = "scale"
            _add_quantizer(found, value, None, "Cast and Mul")
