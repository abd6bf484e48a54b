"""Rewrite a grouped convolution's weight as the equal dense one."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._tensor.core import Tensor, Tensors, from_elements, read_elements
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.names import aliases, matching

_TYPES_WITHOUT_ZERO = ("string", "float8_e8m0fnu")


def set_groups(file: str, tensors: Tensors, groups: Mapping[str, int]) -> dict[str, Tensor]:
    """Record the caller's group counts, on each weight, its other names and its bias."""
    result = dict(tensors)
    originals = aliases(tensors)
    aliases_of: defaultdict[str, list[str]] = defaultdict(list)
    for alias, original in originals.items():
        aliases_of[original].append(alias)

    def mark(name: str, count: int) -> None:
        original = originals.get(name, name)
        for same in (original, *aliases_of[original]):
            result[same] = result[same].with_attrs(groups=count)

    for pattern, count in groups.items():
        for name in sorted(matching(file, tensors, [pattern])):
            _checked_count(file, name, tensors[name], count)
            known = tensors[name].attrs.get("groups", count)
            if known != count:
                cause = f"the source says that {name!r} has {known} groups, not {count}"
                raise refusal("bad_argument", file, cause, "Drop --groups for it.")
            mark(name, count)
            bias = name.removesuffix("weight") + "bias"
            if name.endswith("weight") and bias in tensors:
                mark(bias, count)
    return result


def _checked_count(file: str, name: str, weight: Tensor, count: object) -> int:
    """The number of groups, if a weight of this shape can have so many."""
    shape = weight.shape
    if isinstance(count, int) and count >= 1 and len(shape) >= 2 and shape[0] % count == 0:
        return count
    raise refusal(
        "bad_argument",
        file,
        f"tensor {name!r}, of shape {shape}, cannot be the weight "
        f"of a convolution with {count!r} groups",
        "Name a weight whose first axis is a multiple of that number.",
    )


def ungroup(file: str, tensors: Tensors) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors with every grouped weight made dense, and those weights' names."""
    result = dict(tensors)
    changed = []
    for name, tensor in tensors.items():
        count = tensor.attrs.get("groups", 1)
        if count == 1 or tensor.attrs.get("layer", "conv") not in ("conv", "conv_transpose"):
            continue
        is_weight = tensor.attrs.get("role", "weight") == "weight" and len(tensor.shape) > 1
        if is_weight:
            groups = _checked_count(file, name, tensor, count)
            if "quant_scale" in tensor.attrs or tensor.dtype.name in _TYPES_WITHOUT_ZERO:
                cause = f"cannot ungroup {name!r}, since it is quantized or its type has no zero"
                raise refusal("unsupported", file, cause, "Add --dequantize, or exclude it.")
            tensor = _dense(arranged(tensor), groups)
            changed.append(name)
        result[name] = tensor.with_attrs(groups=1)
    return result, changed


def _dense(weight: Tensor, groups: int) -> Tensor:
    """Put each row of a row-major weight in its group's columns, among zeros.

    That is right for a convolution, F × C/G × ..., and for a transposed one, C × F/G × ....
    """
    rows_in_group = weight.shape[0] // groups
    row_size = math.prod(weight.shape[1:])
    dense_row_size = row_size * groups

    def elements(start: int, stop: int) -> Array:
        first_row = start // dense_row_size
        stop_row = ceil_div(stop, dense_row_size)
        rows = np.arange(first_row, stop_row)
        values = read_elements(weight, first_row * row_size, stop_row * row_size)
        dense = np.zeros((len(rows), groups, row_size), weight.dtype.numpy)
        dense[rows - first_row, rows // rows_in_group] = values.reshape(-1, row_size)
        skipped = first_row * dense_row_size
        return dense.reshape(-1)[start - skipped : stop - skipped]

    shape = (weight.shape[0], weight.shape[1] * groups, *weight.shape[2:])
    return weight.derive(from_elements(weight.dtype, shape, elements), "ungroup", groups)
