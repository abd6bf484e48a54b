"""Match a file's tensors with a model's, and find the tensors whose values differ."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._base.errors import TensorPackError, not_found, reworded
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats._shared.fitting import common_type
from tensorpack._formats.onnx.graph import GraphValue
from tensorpack._formats.onnx.source import ListedNames
from tensorpack._source.source import Source
from tensorpack._tensor.core import (
    Shape,
    Tensor,
    Tensors,
    element_chunks,
    from_elements,
    is_constant,
    read_elements,
)
from tensorpack._tensor.orders import arranged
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


@dataclass(frozen=True)
class Edits:
    new_tensors: dict[GraphValue, Tensor]  # what to store, row-major and little-endian
    fitted: list[str]  # the given names that came in MATLAB's type or shape
    absent: list[str]  # the model's tensors that were given under none of their names


def find_edits(model: Source, names: ListedNames, given: Mapping[str, Tensor]) -> Edits:
    """What to change in a model so that it holds the `given` tensors."""
    check_names(model, given)
    owners = _owners(names)
    names_by_owner: dict[GraphValue, list[str]] = defaultdict(list)
    for value, owner in owners.items():
        names_by_owner[owner] += names[value]

    edits = Edits({}, [], [])
    edited: dict[GraphValue, Tensor] = {}
    for value, all_names in names_by_owner.items():
        old = model.tensors[all_names[0]]
        candidates = fitted_candidates(model, given, all_names, old, edits.fitted)
        if not candidates and not is_constant(old.attrs):
            edits.absent.append(names[value][-1])

        new = new_tensor(model, candidates, old, aliases=names[value][1:])
        if new is not None:
            _check_is_stored(model, value, all_names[0])
            edited[value] = new

        # An Identity passes on any edit of its input. Its output needs a tensor of its own only
        # where that would be wrong.
        inherited = edited.get(owners[value.copy_of]) if value.copy_of in owners else None
        if not _same_edit(new, inherited):
            edits.new_tensors[value] = new or old
    return edits


def fitted_candidates(
    model: Source, given: Tensors, names: Sequence[str], old: Tensor, refitted: list[str]
) -> dict[str, Tensor]:
    """What was given under any of one tensor's names, in that tensor's type and shape.

    The names that came in another type or shape are added to `refitted`.
    """
    candidates = {}
    for name in names:
        if name in given:
            candidates[name] = _fitted(model, name, given[name], old)
            if given[name].dtype is not old.dtype or given[name].shape != old.shape:
                refitted.append(name)
    return candidates


def edit_notes(
    changed: Sequence[str], refitted: Sequence[str], absent: Sequence[str]
) -> list[Note]:
    """What the summary says of the tensors that were given for a model."""
    notes = summarize(_CHANGED, changed) or [Note("changed", "No tensor differs from the model's")]
    return notes + summarize(_FITTED, refitted) + summarize(_ABSENT, absent)


def _owners(names: ListedNames) -> dict[GraphValue, GraphValue]:
    """For each value, the value that an edit of it changes: itself, or the value that it copies."""
    owners: dict[GraphValue, GraphValue] = {}
    for value, own_names in names.items():
        owners[value] = value
        if value.copy_of in owners and not _is_separate_weight(value, own_names):
            owners[value] = owners[value.copy_of]
    return owners


def _is_separate_weight(copy: GraphValue, names: Sequence[str]) -> bool:
    """Whether an Identity's output is another layer's weight, not a second name for its input."""
    original_has_other_users = copy.copy_of is not None and len(copy.copy_of.users) > 1
    has_real_name = len(names) > 1 or not copy.has_generated_name
    return original_has_other_users and has_real_name


def _refusal(model: Source, cause: str, advice: str) -> TensorPackError:
    return model.error(cause, "cannot_represent", advice)


def check_names(model: Source, given: Mapping[str, Tensor]) -> None:
    """Refuse a name that the model lacks."""
    for name in given:
        if name in model.tensors:
            continue
        if name + QUANTIZED_SUFFIX in model.tensors:
            cause = f"the model holds {name!r} in quantized form"
            raise _refusal(model, cause, "Pack the model without --dequantize, and edit that file.")
        error = not_found(model.name, name, model.tensors)
        advice = "Rename the tensor with --rename, or drop it with --exclude."
        raise reworded(error, advice=f"{error.advice} {advice}")


def _check_is_stored(model: Source, value: GraphValue, name: str) -> None:
    """The scale that a bias's operator implies is listed, but has no place in the model."""
    if value.holder is None:
        cause = f"{name!r} was edited, but the model does not store it"
        raise _refusal(model, cause, "Edit the two scales that it is the product of.")


def new_tensor(
    model: Source, candidates: Mapping[str, Tensor], old: Tensor, aliases: Sequence[str]
) -> Tensor | None:
    """The edit that was made under any name of one tensor, or None if there is no edit."""
    edited_names = _names_that_differ(candidates, old)
    if not edited_names:
        return None
    new = candidates[edited_names[0]]
    for name in edited_names[1:]:
        is_tied = new.tie is not None and candidates[name].tie == new.tie
        if not is_tied and not _equal(candidates[name], new):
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
            differs[key] = not _equal(tensor, old)
        if differs[key]:
            names.append(name)
    return names


def _conflict(model: Source, name: str, other_name: str) -> TensorPackError:
    return _refusal(
        model,
        f"{name!r} and {other_name!r} are one tensor in the model, but were given different values",
        "Give both the same values, or keep only one of the names.",
    )


def _same_edit(first: Tensor | None, second: Tensor | None) -> bool:
    """None stands for no edit."""
    if first is None or second is None:
        return first is second
    return _equal(first, second)


def _equal(first: Tensor, second: Tensor) -> bool:
    """Compare two row-major tensors of one type and shape, bit for bit."""
    pairs = zip(element_chunks(first), element_chunks(second), strict=True)
    if first.dtype is STRING:
        return all(left.tolist() == right.tolist() for left, right in pairs)
    return all(left.tobytes() == right.tobytes() for left, right in pairs)


def _fitted(model: Source, name: str, given: Tensor, old: Tensor) -> Tensor:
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
            "Transpose it back." if is_transposed else "Keep each tensor's shape.",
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
