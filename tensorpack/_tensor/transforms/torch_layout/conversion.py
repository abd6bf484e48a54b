"""`Conversion`: some of a layer's tensors as torch.nn has them, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.names import dotted
from tensorpack._tensor.axes import Move, Unfit, with_standard_attrs
from tensorpack._tensor.core import Tensor, Tensors, computed, to_array
from tensorpack._tensor.layer import role_of

# These say how a tensor's stored name was made, so they are untrue of the name that it gets.
_ABOUT_THE_OLD_NAME = dict.fromkeys(("part", "layer_name", "recovered_name", "alias_of"))


@dataclass(frozen=True)
class Conversion:
    """`undo` takes values for all of `tensors`, and gives the stored tensors by their names."""

    tensors: Tensors
    undo: Callable[[Tensors], Tensors]
    is_made_up: bool = False  # whether the source has nothing for it


@dataclass
class Module:
    """One layer, under the name that it has in torch.nn, with its tensors by their stored names."""

    name: str
    kind: str
    members: dict[str, Tensor] = field(default_factory=dict)

    def parameter(self, torch_name: str) -> str:
        return dotted(self.name, torch_name)

    def with_role(self, role: str) -> dict[str, Tensor]:
        return {name: part for name, part in self.members.items() if role_of(part.attrs) == role}


def described(tensor: Tensor, **changes: object) -> Tensor:
    """A converted tensor with attributes that are true of it, so that it can be converted again."""
    return with_standard_attrs(tensor, **_ABOUT_THE_OLD_NAME, **changes)


def unchanged(name: str, tensor: Tensor) -> Conversion:
    return Conversion({name: tensor}, dict)


def moved(name: str, tensor: Tensor, torch_name: str, move: Move, **changes: object) -> Conversion:
    """One stored tensor becomes one of torch's, with the same values in other places."""

    def undo(given: Tensors) -> Tensors:
        return {name: move.inverse().apply(given[torch_name])}

    return Conversion({torch_name: described(move.apply(tensor), **changes)}, undo)


def filled(torch_name: str, like: Tensor, value: int, **changes: object) -> Conversion:
    """The ones or zeros with which torch's layer computes what a layer without them does."""

    def make() -> Array:
        return np.full(like.shape, value, like.dtype.numpy)

    def undo(given: Tensors) -> Tensors:
        if (to_array(given[torch_name]) != value).any():
            raise Unfit(f"the model has no place for {torch_name!r}, so that must stay {value}")
        return {}

    tensor = computed(like.dtype, like.shape, make).described(like.attrs, None)
    return Conversion({torch_name: described(tensor, **changes)}, undo, is_made_up=True)


def calculated(like: Tensor, calculate: Callable[[], Array]) -> Tensor:
    """A tensor of the type, shape and attributes of `like`, whose values are rounded to it."""

    def make() -> Array:
        with np.errstate(all="ignore"):
            return calculate().astype(like.dtype.numpy, copy=False).reshape(like.shape)

    return computed(like.dtype, like.shape, make).described(like.attrs, None)


def in_doubles(tensor: Tensor) -> Array:
    with np.errstate(invalid="ignore"):  # NumPy warns when it casts a signalling NaN.
        return to_array(tensor).astype(np.float64)


def is_unedited(given: Tensor, converted: Tensor) -> Array:
    """For each element, whether it still has the bits that the conversion gave it."""
    bits = f"u{converted.dtype.numpy.itemsize}"
    same: Array = to_array(given).view(bits) == to_array(converted).view(bits)
    return same
