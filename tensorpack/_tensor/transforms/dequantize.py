"""Turn quantized tensors into floats, by the `quant_*` attributes of SPEC.md, section 6.

GGUF's tensors have their scales inside their blocks, and are left to `gguf_blocks`.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import Code, TensorPackError, refusal
from tensorpack._tensor.boxes import boxes
from tensorpack._tensor.core import Shape, Tensor, from_elements, read_elements, to_array
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.gguf_blocks import (
    block_type_of,
    blocks_as_floats,
    problem_with_blocks,
)
from tensorpack._tensor.transforms.names import QUANTIZER, relink
from tensorpack._tensor.transforms.quantized import QUANTIZED_SUFFIX, unknown_schemes


@dataclass(frozen=True)
class Dequantized:
    """What `dequantize` gives.

    A tensor that cannot be dequantized stays as it is, where its integers would pass for real
    values. So the caller must raise its error in `refusals`, unless the caller drops the tensor.
    """

    tensors: dict[str, Tensor]
    changed: list[str]  # the new names of the tensors that became floats
    refusals: dict[str, TensorPackError]


def dequantize(file: str, tensors: Mapping[str, Tensor]) -> Dequantized:
    """Turn each quantized tensor into floats, which uses up its scale and its zero point."""
    refusals = {
        name: _refusal("unsupported", file, name, evidence)
        for name, evidence in unknown_schemes(tensors).items()
    }
    floats = {}
    for name, tensor in tensors.items():
        try:
            result = _dequantized(file, name, tensors)
        except TensorPackError as error:
            refusals[name] = error
            continue
        if result is not None:
            kept = {key: tensor.attrs[key] for key in tensor.attrs if not key.startswith("quant_")}
            floats[name] = replace(result, attrs=kept)
            refusals.pop(name, None)

    used_up = {scale for name in floats for scale in _scale_names_of(tensors[name])}
    used_up -= {*floats, *refusals}
    new_names = {}
    for name, tensor in tensors.items():
        if name in floats:
            new_names[name] = _float_name(name, tensors)
        elif name not in used_up and str(tensor.attrs.get("alias_of")) not in used_up:
            new_names[name] = name
    relinked = relink({**tensors, **floats}, new_names)
    return Dequantized(relinked, [new_names[name] for name in floats], refusals)


def _dequantized(file: str, name: str, tensors: Mapping[str, Tensor]) -> Tensor | None:
    """A tensor as floats, or None if its attributes give no way to compute them."""
    tensor = tensors[name]
    if "quant_scale" in tensor.attrs:
        return _as_floats(tensor, _read_formula(file, name, tensors))
    block = block_type_of(tensor)
    if block is None:
        return None
    problem = problem_with_blocks(file, tensor, block)
    if problem is not None:
        raise _refusal("unsupported", file, name, problem)
    return blocks_as_floats(tensor, block)


def _float_name(name: str, taken: Container[str]) -> str:
    """The name without a final "_quantized", if the shorter name is free."""
    shorter = name.removesuffix(QUANTIZED_SUFFIX)
    return shorter if shorter and shorter not in taken else name


def _scale_names_of(tensor: Tensor) -> list[str]:
    """The name of the tensor's scale, and then the name of any zero point."""
    return [str(tensor.attrs[key]) for key in QUANTIZER if key in tensor.attrs]


def _refusal(code: Code, file: str, name: str, reason: str) -> TensorPackError:
    advice = "Pack the file without --dequantize, or leave such tensors out with --exclude."
    return refusal(code, file, f"cannot dequantize {name!r}, because {reason}", advice)


@dataclass(frozen=True)
class _Formula:
    """A tensor's checked `quant_*` attributes, with the tensors that they name."""

    scale: Tensor
    zero_point: Tensor | None
    axis: int  # the axis and the block size matter only where there are several scales
    block_size: int  # 0 if each index along the axis has its own scale
    product_type: type[np.float32] | type[np.float64]
    result_type: DType


def _read_formula(file: str, name: str, tensors: Mapping[str, Tensor]) -> _Formula:
    tensor = tensors[name]
    problem = _problem_with_attributes(tensor, tensors)
    if problem is not None:
        raise _refusal("bad_source", file, name, problem)

    scale, *zero_point = (tensors[label] for label in _scale_names_of(tensor))
    axis = tensor.attrs.get("quant_axis")
    block_size = tensor.attrs.get("quant_block_size")
    # PyTorch keeps scales as doubles, and multiplies in doubles where each channel has a scale.
    # So does TensorFlow.js, whose zero point is no integer.
    has_float_zero = bool(zero_point) and zero_point[0].dtype.name == "float64"
    in_doubles = scale.dtype.bits == 64 and (axis is not None or has_float_zero)
    return _Formula(
        scale,
        zero_point[0] if zero_point else None,
        axis if isinstance(axis, int) else 0,
        block_size if isinstance(block_size, int) else 0,
        np.float64 if in_doubles else np.float32,
        _result_type(tensor, scale),
    )


def _result_type(tensor: Tensor, scale: Tensor) -> DType:
    """ONNX gives the type that the node names, or else the scale's. PyTorch gives float32."""
    if "quant_dtype" in tensor.attrs:
        return BY_NAME[str(tensor.attrs["quant_dtype"])]
    return scale.dtype if scale.dtype.name in ("float16", "bfloat16") else BY_NAME["float32"]


def _problem_with_attributes(tensor: Tensor, tensors: Mapping[str, Tensor]) -> str | None:
    """Why the tensor's `quant_*` attributes cannot be applied, or None if they can."""
    labels = _scale_names_of(tensor)
    for label in labels:
        if label not in tensors:
            return f"the file lacks {label!r}"
    scales = [tensors[label] for label in labels]
    if any(part.dtype.kind in ("string", "complex") for part in (tensor, *scales)):
        return "the tensor, its scale or its zero point does not hold real numbers"
    type_name = str(tensor.attrs.get("quant_dtype", "float32"))
    if type_name not in BY_NAME or BY_NAME[type_name].kind != "float":
        return f"its quant_dtype, {type_name!r:.100}, is not a floating type"

    varying = [part for part in scales if part.size != 1]
    if not varying:
        return None
    axis = tensor.attrs.get("quant_axis")
    block_size = tensor.attrs.get("quant_block_size", 0)
    if not isinstance(axis, int) or not 0 <= axis < len(tensor.shape):
        return "it has several scales and no valid axis for them"
    if not isinstance(block_size, int) or block_size < 0:
        return "its block size is not a positive integer"
    for part in varying:
        if not _scales_fit(part, tensor.shape, axis, block_size):
            return f"a scale of shape {part.shape} does not fit its shape {tensor.shape}"
    return None


def _scales_fit(scales: Tensor, shape: Shape, axis: int, block_size: int) -> bool:
    if not block_size:
        return scales.size == shape[axis]
    blocks = ceil_div(shape[axis], block_size)
    return scales.shape == (*shape[:axis], blocks, *shape[axis + 1 :])


def _as_floats(tensor: Tensor, formula: _Formula) -> Tensor:
    stored = arranged(tensor)
    shape = stored.shape

    @cache
    def scales_and_zero_points() -> tuple[Array, Array | None]:
        scales = to_array(formula.scale).astype(formula.product_type, copy=False)
        return scales, None if formula.zero_point is None else to_array(formula.zero_point)

    def elements(start: int, stop: int) -> Array:
        scales, zero_points = scales_and_zero_points()
        if stop == stored.size:  # so that a writer holds the scales of one tensor at a time
            scales_and_zero_points.cache_clear()
        values = read_elements(stored, start, stop).astype(np.float64)
        done = 0
        with np.errstate(all="ignore"):
            for leading_slices in boxes(shape, start, stop):
                whole_axes = [slice(0, length) for length in shape[len(leading_slices) :]]
                box = (*leading_slices, *whole_axes)
                box_shape = [cut.stop - cut.start for cut in box]
                part = values[done : done + math.prod(box_shape)].reshape(box_shape)
                done += part.size
                if zero_points is not None:
                    part -= _for_box(zero_points, box, formula).astype(np.float64)
                part[...] = part.astype(formula.product_type) * _for_box(scales, box, formula)
            return values.astype(formula.result_type.numpy)

    floats = from_elements(formula.result_type, shape, elements)
    how = (*_scale_names_of(tensor), formula.axis, formula.block_size, formula.result_type)
    return stored.derive(floats, *how)


def _for_box(scales: Array, box: tuple[slice, ...], formula: _Formula) -> Array:
    """The scales or zero points of a box of the tensor, in a shape that broadcasts to the box."""
    if scales.size == 1:
        return scales.reshape(())
    axis = formula.axis
    indices = np.arange(box[axis].start, box[axis].stop)
    if formula.block_size:
        all_blocks = (*box[:axis], slice(None), *box[axis + 1 :])
        return scales[all_blocks].take(indices // formula.block_size, axis)
    later_axes = len(box) - axis - 1
    return scales.reshape(-1)[indices].reshape((-1,) + (1,) * later_axes)
