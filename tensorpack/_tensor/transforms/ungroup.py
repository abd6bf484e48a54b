"""Rewrite a grouped convolution's weight as the equal dense one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._tensor.axes import (
    Unfit,
    axes_of,
    groups_of,
    has_own_axes,
    move_to,
    standard_move,
    with_standard_attrs,
)
from tensorpack._tensor.core import Tensor, Tensors, from_elements, read_elements
from tensorpack._tensor.layer import CONVOLUTIONS, axes_attrs, kind_of, role_of
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.names import aliases, matching
from tensorpack._tensor.transforms.quantized import is_quantized

_TYPES_WITHOUT_ZERO = ("string", "float8_e8m0fnu")
_BIAS_WORDS = {"weight": "bias", "kernel": "bias", "Weights": "Bias"}
_WEIGHT_WORD = re.compile(rf"({'|'.join(_BIAS_WORDS)})\Z")
_KERAS_CONVOLUTION = re.compile(r"(Depthwise|Separable)?Conv\dD(Transpose)?")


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
            result[same] = _with_groups(result[same], count)

    for pattern, count in groups.items():
        for name in sorted(matching(file, tensors, [pattern])):
            with _refused_if_unfit(file, name):
                _checked_count(file, name, tensors[name], count)
                known = groups_of(tensors[name])
                if known not in (None, count):
                    cause = f"the source says that {name!r} has {known} groups, not {count}"
                    raise refusal("bad_argument", file, cause, "Drop --groups for it.")
                mark(name, count)
                bias = _WEIGHT_WORD.sub(lambda word: _BIAS_WORDS[word[0]], name)
                if bias != name and bias in tensors:
                    mark(bias, count)
    return result


@contextmanager
def _refused_if_unfit(file: str, name: str) -> Iterator[None]:
    try:
        yield
    except Unfit as problem:
        cause = f"the groups of {name!r} cannot be found, since {problem}"
        raise refusal("bad_argument", file, cause, "Pack its source again.") from None


def _with_groups(tensor: Tensor, count: int) -> Tensor:
    """Axes that a tensor states have the groups among them."""
    if not has_own_axes(tensor.attrs):
        return tensor.with_attrs(groups=count)
    axes = axes_of(tensor)
    if "g" in axes:
        return tensor
    divided = _channels_in_groups(tensor)
    split: dict[str, int] = {}
    for letter, size in axes.items():
        split |= {"g": count, letter: size // count} if letter == divided else {letter: size}
    return tensor.with_attrs(**axes_attrs(split))


def _channels_in_groups(tensor: Tensor) -> str:
    """The letter of the axis that has the channels of all groups."""
    is_weight = role_of(tensor.attrs) == "weight"
    return "i" if is_weight and kind_of(tensor.attrs) == "conv_transpose" else "o"


def _checked_count(file: str, name: str, weight: Tensor, count: object) -> int:
    """The number of groups, if a weight of this shape can have so many."""
    kind = kind_of(weight.attrs)
    if kind is None and _KERAS_CONVOLUTION.fullmatch(str(weight.attrs.get("op"))):
        raise Unfit("it is a kernel of Keras's, and the file does not give its axes")
    if kind not in (None, *CONVOLUTIONS):
        cause = f"the source says that {name!r} belongs to a layer of the kind {kind}"
        raise refusal("bad_argument", file, cause, "Drop --groups for it.")

    shape = standard_move(weight).new_shape if has_own_axes(weight.attrs) else weight.shape
    if isinstance(count, int) and count >= 1 and len(shape) >= 2 and shape[0] % count == 0:
        return count
    raise refusal(
        "bad_argument",
        file,
        f"tensor {name!r}, of shape {weight.shape}, cannot be the weight "
        f"of a convolution with {count!r} groups",
        "Name a weight whose first axis is a multiple of that number.",
    )


def ungroup(file: str, tensors: Tensors) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors with every grouped weight made dense, and those weights' names."""
    result = dict(tensors)
    changed = []
    for name, tensor in tensors.items():
        if kind_of(tensor.attrs) not in (None, *CONVOLUTIONS):
            continue
        with _refused_if_unfit(file, name):
            count = groups_of(tensor)
            if count in (None, 1):
                continue
            if role_of(tensor.attrs) == "weight" and len(tensor.shape) > 1:
                result[name] = _dense_weight(file, name, tensor, count)
                changed.append(name)
            elif has_own_axes(tensor.attrs):
                vector = standard_move(tensor).apply(tensor)
                result[name] = vector.with_attrs(**axes_attrs({"g": 1, "o": vector.size}))
            else:
                result[name] = tensor.with_attrs(groups=1)
    return result, changed


def _dense_weight(file: str, name: str, weight: Tensor, count: object) -> Tensor:
    groups = _checked_count(file, name, weight, count)
    if is_quantized(weight.attrs) or weight.dtype.name in _TYPES_WITHOUT_ZERO:
        cause = f"cannot ungroup {name!r}, since it is quantized or its type has no zero"
        raise refusal("unsupported", file, cause, "Add --dequantize, or exclude it.")
    if not has_own_axes(weight.attrs):
        return _dense(arranged(weight), groups).with_attrs(groups=1)

    # The axes keep their stored order. A depthwise kernel has its groups in the place of inputs.
    stored = "".join(axes_of(weight))
    order = stored.replace("g", "" if "i" in stored else "i")
    dense = _dense(arranged(standard_move(weight).apply(weight)), groups)
    dense_axes = axes_of(with_standard_attrs(dense))
    result = move_to(dense, dense_axes, order).apply(dense)
    return result.with_attrs(**axes_attrs({"g": 1} | dict(zip(order, result.shape, strict=True))))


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
