"""What the axes of a layer's tensor mean, and how to move them (SPEC.md, section 6)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorpack._base.notes import shape_text
from tensorpack._tensor.core import (
    Attrs,
    Order,
    Shape,
    Tensor,
    in_stored_order,
    is_stored_as_array,
    order_matters,
)
from tensorpack._tensor.layer import (
    CONVOLUTIONS,
    RECURRENT,
    SPATIAL_LETTERS,
    Axes,
    kind_of,
    role_of,
    spatial,
    standard_key,
)
from tensorpack._tensor.orders import arranged, transposed
from tensorpack._tensor.tiles import copy_into

_LETTERS = set("dgoi" + SPATIAL_LETTERS)


class Unfit(Exception):
    """A tensor cannot be rearranged. The argument is a clause that says why."""


@dataclass(frozen=True)
class Move:
    """A change of axes: split a shape into `axes`, put those in `order`, and join them again."""

    shape: Shape
    axes: Axes
    order: str
    new_shape: Shape

    def apply(self, tensor: Tensor) -> Tensor:
        """The moved tensor, which is still lazy, and keeps its attributes."""
        long_axes = [letter for letter, size in self.axes.items() if size != 1]
        permutation = tuple(long_axes.index(letter) for letter in self.order if letter in long_axes)
        is_in_order = list(permutation) == sorted(permutation)
        if is_in_order and self.shape == self.new_shape:
            return tensor
        sizes = tuple(self.axes[letter] for letter in long_axes)
        split = _reshaped(tensor, sizes)
        moved = split if is_in_order else _permuted(split, permutation)
        return tensor.derive(_reshaped(moved, self.new_shape), sizes, permutation, self.new_shape)

    def inverse(self) -> "Move":
        axes = {letter: self.axes[letter] for letter in self.order if letter in self.axes}
        return Move(self.new_shape, axes, "".join(self.axes), self.shape)


def _reshaped(tensor: Tensor, shape: Shape) -> Tensor:
    if shape == tensor.shape:
        return tensor
    if tensor.order == "F" and order_matters(tensor.shape):
        tensor = arranged(tensor, "C", tensor.byteorder)
    return replace(tensor, shape=shape, order="C")


def _permuted(tensor: Tensor, permutation: Shape) -> Tensor:
    if permutation == (1, 0):
        return turned(tensor)
    streamed = transposed(tensor, permutation, is_read_whole=True)

    def read_into(start: int, buffer: memoryview) -> None:
        # A caller that has room for all of it need not wait for several passes.
        if len(buffer) == streamed.nbytes and is_stored_as_array(streamed):
            result = np.ndarray(streamed.shape, tensor.dtype.numpy, buffer)
            copy_into(result, in_stored_order(tensor).transpose(permutation))
        else:
            streamed.read_into(start, buffer)

    return replace(streamed, read_into=read_into)


def turned(matrix: Tensor) -> Tensor:
    """The transpose, which is the same bytes in the other memory order."""
    order: Order = "F" if matrix.order == "C" else "C"
    return matrix.derive(replace(matrix, shape=matrix.shape[::-1], order=order), "turned")


def axes_of(tensor: Tensor) -> Axes:
    """The axes of a layer's tensor: those that it states, or the standard axes of its kind."""
    kind = kind_of(tensor.attrs)
    if has_own_axes(tensor.attrs):
        return _stated_axes(tensor)
    if role_of(tensor.attrs) not in ("weight", "recurrent_weight"):
        return {"o": tensor.size}
    if kind in CONVOLUTIONS:
        return _standard_kernel_axes(tensor)
    if kind == "embedding":
        return _named(tensor, "io")
    if kind == "linear":
        if not isinstance(tensor.attrs.get("in_out"), bool):
            raise Unfit("the file does not say whether its weight is In×Out or Out×In")
        return _named(tensor, "io" if tensor.attrs["in_out"] else "oi")
    if kind in RECURRENT:
        matrix = "io" if tensor.attrs.get("in_out") is True else "oi"
        return _named(tensor, f"d{matrix}" if len(tensor.shape) == 3 else matrix)
    return {"o": tensor.size}


def has_own_axes(attrs: Attrs) -> bool:
    return "layer_kind" in attrs and "axes" in attrs


def _stated_axes(tensor: Tensor) -> Axes:
    letters = str(tensor.attrs["axes"])
    sizes = whole_numbers(tensor.attrs.get("axis_sizes"))
    has_sound_letters = len(set(letters) & _LETTERS) == len(letters) == len(sizes)
    if not has_sound_letters or math.prod(sizes) != tensor.size:
        raise Unfit(f"the axes that it states do not fit its shape, {shape_text(tensor.shape)}")
    return dict(zip(letters, sizes, strict=True))


def _standard_kernel_axes(weight: Tensor) -> Axes:
    shape = weight.shape
    kernel = whole_numbers(weight.attrs.get("kernel_shape"))
    kernel_size = math.prod(kernel)
    if len(shape) == 2 and kernel and kernel_size:  # The later axes are flattened.
        shape = (shape[0], shape[1] // kernel_size, *kernel)
    if not 0 < len(shape) - 2 <= len(SPATIAL_LETTERS) or math.prod(shape) != weight.size:
        raise misshapen(weight)
    channels = "oi" if kind_of(weight.attrs) == "conv" else "io"
    return dict(zip(channels, shape, strict=False)) | spatial(shape[2:])


def _named(tensor: Tensor, letters: str) -> Axes:
    if len(tensor.shape) != len(letters):
        raise misshapen(tensor)
    return dict(zip(letters, tensor.shape, strict=True))


def misshapen(tensor: Tensor) -> Unfit:
    role = role_of(tensor.attrs)
    return Unfit(f"its {role} has the shape {shape_text(tensor.shape)}, which does not fit it")


def whole_numbers(value: object) -> Shape:
    """An attribute that should be a list of sizes. Anything else gives none."""
    if isinstance(value, list) and all(type(item) is int and item >= 0 for item in value):
        return tuple(value)
    return ()


def map_text(attrs: Attrs) -> str:
    """A tensor's `feature_map` as users see it.

    >>> map_text({"feature_map": [4, 0, 0]})
    '4x?x?'
    """
    return "x".join(str(size or "?") for size in whole_numbers(attrs.get("feature_map")))


def spatial_letters(axes: Axes) -> str:
    return "".join(letter for letter in SPATIAL_LETTERS if letter in axes)


def move_to(tensor: Tensor, axes: Axes, layout: Iterable[str]) -> Move:
    """The move to a `layout`, which has for each new axis the letters that it is joined from.

    A letter that `axes` lacks stands for an axis of size 1.
    """
    joined = list(layout)
    order = "".join(joined)
    if any(letter not in order and size != 1 for letter, size in axes.items()):
        raise misshapen(tensor)
    new_shape = tuple(math.prod(axes.get(letter, 1) for letter in letters) for letters in joined)
    return Move(tensor.shape, axes, order, new_shape)


def standard_move(tensor: Tensor) -> Move:
    """The move that gives a convolution's weight or bias its standard axes."""
    axes = axes_of(tensor)
    if role_of(tensor.attrs) != "weight":
        return move_to(tensor, axes, ["go"])
    channels = ["go", "i"] if kind_of(tensor.attrs) == "conv" else ["gi", "o"]
    return move_to(tensor, axes, [*channels, *spatial_letters(axes)])


def groups_of(tensor: Tensor) -> object:
    """How many groups the file says that a convolution's tensor has, or None."""
    if has_own_axes(tensor.attrs):
        return _stated_axes(tensor).get("g")
    return tensor.attrs.get("groups")


def with_standard_attrs(tensor: Tensor, **changes: object) -> Tensor:
    """Describe a tensor that has been given standard axes. A change to None removes a key."""
    attrs: dict[str, object] = dict(tensor.attrs)
    if has_own_axes(tensor.attrs):
        letters = str(attrs.pop("axes"))
        sizes = whole_numbers(attrs.pop("axis_sizes", None))
        attrs["groups"] = dict(zip(letters, sizes, strict=False)).get("g")
        attrs[standard_key(kind_of(tensor.attrs))] = attrs.pop("layer_kind")
    kept: dict[str, Any] = {
        key: value for key, value in (attrs | changes).items() if value is not None
    }
    return replace(tensor, attrs=kept)
