"""Give PyTorch's orientation to the linear weights whose names were taken from PyTorch.

An exporter stores `fc.weight` transposed, under a generated name. Where that weight has its natural
name again, PyTorch's own files and calls must get it Out×In, or a square one loads and is wrong.
"""

from collections.abc import Iterable

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._tensor.axes import turned
from tensorpack._tensor.core import Tensor, Tensors
from tensorpack._tensor.layer import role_of
from tensorpack._tensor.transforms.quantized import is_quantized
from tensorpack._tensor.views import take

TURNED = Topic(
    "layout",
    "Transposed 1 linear weight to Out×In, as PyTorch has it under that name",
    "Transposed {count} linear weights to Out×In, as PyTorch has them under those names",
)
_CORNER = 256  # This many rows and columns show which way round a matrix is.


def is_in_out_weight(tensor: Tensor) -> bool:
    attrs = tensor.attrs
    is_linear = attrs.get("layer") == "linear" and role_of(attrs) == "weight"
    return is_linear and attrs.get("in_out") is True and len(tensor.shape) == 2


def needs_turning(tensor: Tensor) -> bool:
    """A quantized weight does not, since its name is not PyTorch's."""
    attrs = tensor.attrs
    has_torchs_name = attrs.get("recovered_name") is True or "alias_of" in attrs
    return has_torchs_name and is_in_out_weight(tensor) and not is_quantized(attrs)


def names_to_turn(tensors: Tensors) -> list[str]:
    return [name for name, tensor in tensors.items() if needs_turning(tensor)]


def with_turned(tensors: Tensors, names: Iterable[str]) -> dict[str, Tensor]:
    """The tensors, with those of these names that are among them Out×In."""
    result = dict(tensors)
    for name in names:
        if name in tensors:
            result[name] = turned(tensors[name]).with_attrs(in_out=False)
    return result


def fits_the_other_way(given: Tensor, old: Tensor) -> bool:
    """Whether a square matrix is plainly the transpose of `old`, or was trained on from that."""
    size = old.shape[0]
    is_square = given.shape == old.shape == (size, size)
    if not is_square or size < 2 or not given.dtype.kind == old.dtype.kind == "float":
        return False
    corner = (slice(_CORNER), slice(_CORNER))
    with np.errstate(all="ignore"):
        new_values = take(given, corner).astype(np.float64)
        old_values = take(old, corner).astype(np.float64)
        new_values -= new_values.mean()
        old_values -= old_values.mean()
        scale = np.linalg.norm(new_values) * np.linalg.norm(old_values)
        as_given = (new_values * old_values).sum() / scale
        if_turned = (new_values.T * old_values).sum() / scale
    # Unrelated matrices of n rows have a correlation of about 1 / n.
    beyond_chance = min(0.1 + 5 / len(old_values), 0.95)
    is_clearly_nearer = 1 - if_turned + 1e-9 < 0.9 * (1 - as_given)
    return bool(if_turned > beyond_chance and is_clearly_nearer)
