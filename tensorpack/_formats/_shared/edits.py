"""Match the tensors that are given for a model with its own, and find those that differ."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tensorpack._base.dtypes import Array, DType
from tensorpack._base.errors import TensorPackError, not_found, reworded
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats._shared.fitting import common_type
from tensorpack._source.source import Source
from tensorpack._tensor.chunks import are_identical, are_tied_or_identical
from tensorpack._tensor.core import (
    Shape,
    Tensor,
    Tensors,
    from_elements,
    read_elements,
)
from tensorpack._tensor.layer import role_of
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.names import ties
from tensorpack._tensor.transforms.quantized import QUANTIZED_SUFFIX

_CHANGED = Topic("changed", "Changed 1 tensor in the model", "Changed {count} tensors in the model")
_FITTED = Topic(
    "converted",
    "Restored the model's type or shape of 1 tensor, with no rounding",
    "Restored the model's type or shape of {count} tensors, with no rounding",
)
_ABSENT = Topic(
    "converted",
    "Kept the model's values for 1 tensor that was not given",
    "Kept the model's values for {count} tensors that were not given",
)


_IF_TRANSPOSED = "Transpose it back, or give --layout torch if it is from a state dict."


@dataclass
class Changes:
    """What to change in a model in which tied names are one tensor, known by its first name."""

    all_names: dict[str, list[str]]
    new: dict[str, Tensor] = field(default_factory=dict)  # row-major and little-endian
    refitted: list[str] = field(default_factory=list)  # the names given in MATLAB's type or shape
    absent: list[str] = field(default_factory=list)  # the tensors given under none of their names

    def notes(self) -> list[Note]:
        return edit_notes(list(self.new), self.refitted, self.absent)


def find_changes(model: Source, given: Tensors, held: Tensors | None = None) -> Changes:
    """Compare `given` with the model's tensors, or with the `held` that stand in for them."""
    held = model.listed if held is None else held
    earlier_names = ties(model.listed)
    changes = Changes({name: [] for name in held if name not in earlier_names})
    for name in held:
        changes.all_names[earlier_names.get(name, name)].append(name)

    for first_name, names in changes.all_names.items():
        old = held[first_name]
        candidates = fitted_candidates(model, given, names, old, changes.refitted)
        if not candidates and role_of(old.attrs) not in ("constant", "training"):
            changes.absent.append(first_name)
        new = new_tensor(model, candidates, old, aliases=names)
        if new is not None:
            changes.new[first_name] = new
    return changes


def fitted_candidates(
    model: Source, given: Tensors, names: Sequence[str], old: Tensor, refitted: list[str]
) -> dict[str, Tensor]:
    """What was given under any of one tensor's names, in that tensor's type and shape.

    The names that came in another type or shape are added to `refitted`.
    """
    candidates = {}
    for name in names:
        if name in given:
            candidates[name] = fitted(model, name, given[name], old)
            if given[name].dtype is not old.dtype or given[name].shape != old.shape:
                refitted.append(name)
    return candidates


def edit_notes(
    changed: Sequence[str], refitted: Sequence[str], absent: Sequence[str]
) -> list[Note]:
    """What the summary says of the tensors that were given for a model."""
    notes = summarize(_CHANGED, changed) or [Note("changed", "No tensor differs from the model's")]
    return notes + summarize(_FITTED, refitted) + summarize(_ABSENT, absent)


def _refusal(model: Source, cause: str, advice: str) -> TensorPackError:
    return model.error(cause, "cannot_represent", advice)


def check_names(model: Source, held: Tensors, given: Tensors) -> None:
    """Refuse a name that is not among those `held` by the model."""
    for name in given:
        if name in held:
            continue
        if name + QUANTIZED_SUFFIX in held:
            cause = f"the model holds {name!r} in quantized form"
            raise _refusal(model, cause, "Pack the model without --dequantize, and edit that file.")
        error = not_found(model.name, name, held)
        advice = "Rename the tensor with --rename, or drop it with --exclude."
        raise reworded(error, advice=f"{error.advice} {advice}")


def new_tensor(
    model: Source, candidates: Mapping[str, Tensor], old: Tensor, aliases: Sequence[str]
) -> Tensor | None:
    """The edit that was made under any name of one tensor, or None if there is no edit."""
    edited_names = _names_that_differ(candidates, old)
    if not edited_names:
        return None
    new = candidates[edited_names[0]]
    for name in edited_names[1:]:
        if not are_tied_or_identical(candidates[name], new):
            raise _conflict(model, edited_names[0], name)

    # With several aliases, the exporter merged equal tensors of several layers, and the model
    # cannot keep them apart.
    edited_aliases = [name for name in edited_names if name in aliases]
    unedited_aliases = [name for name in aliases if name in candidates and name not in edited_names]
    if edited_aliases and unedited_aliases:
        raise _conflict(model, edited_aliases[0], unedited_aliases[0])
    return new


def _names_that_differ(candidates: Mapping[str, Tensor], old: Tensor) -> list[str]:
    differs: dict[Hashable, bool] = {}  # tied tensors are compared only once
    names = []
    for name, tensor in candidates.items():
        key = ("name", name) if tensor.tie is None else ("tie", tensor.tie)
        if key not in differs:
            differs[key] = not are_identical(tensor, old)
        if differs[key]:
            names.append(name)
    return names


def _conflict(model: Source, name: str, other_name: str) -> TensorPackError:
    return _refusal(
        model,
        f"{name!r} and {other_name!r} are one tensor in the model, but were given different values",
        "Give both the same values, or keep only one of the names.",
    )


def fitted(model: Source, name: str, given: Tensor, old: Tensor) -> Tensor:
    """`given` in the model's type and shape.

    MATLAB drops trailing dimensions of 1, and widens the types that it lacks. Those two changes are
    undone, and any other difference is refused.
    """
    if _without_trailing_ones(given.shape) != _without_trailing_ones(old.shape):
        is_transposed = len(old.shape) == 2 and given.shape == old.shape[::-1]
        raise _refusal(
            model,
            f"{name!r} has the shape {list(old.shape)} in the model, but {list(given.shape)} "
            "was given",
            _IF_TRANSPOSED if is_transposed else "Keep each tensor's shape.",
        )
    reshaped = replace(arranged(given), shape=old.shape)
    if given.dtype is old.dtype:
        return reshaped
    return _narrowed(model, name, reshaped, old.dtype)


def _narrowed(model: Source, name: str, given: Tensor, dtype: DType) -> Tensor:
    """A tensor that was widened from `dtype`, in that type again. No value may be rounded."""
    mismatch = f"{name!r} is {dtype.name} in the model, but {given.dtype.name} was given"
    if dtype.kind == "float":
        advice = f"Give --dtype {dtype.name} to round it."
    else:
        advice = f"Convert it to {dtype.name} first."
    is_narrow = dtype.name == "float16" or not dtype.in_numpy
    if not is_narrow or given.dtype is not common_type(dtype):
        raise _refusal(model, mismatch, advice)

    def elements(start: int, stop: int) -> Array:
        wide = read_elements(given, start, stop)
        with np.errstate(all="ignore"):
            narrow = wide.astype(dtype.numpy)
            if not np.array_equal(narrow.astype(wide.dtype), wide, equal_nan=True):
                raise _refusal(model, f"{mismatch}, with values that do not fit exactly", advice)
        return narrow

    return given.derive(from_elements(dtype, given.shape, elements), dtype.code)


def _without_trailing_ones(shape: Shape) -> Shape:
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape
