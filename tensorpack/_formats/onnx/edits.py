"""Find which of a graph's values an edit changes, since an Identity passes its input's on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorpack._formats._shared.edits import fitted_candidates, new_tensor
from tensorpack._formats.onnx.graph import GraphValue
from tensorpack._formats.onnx.source import ListedNames
from tensorpack._source.source import Source
from tensorpack._tensor.chunks import are_identical
from tensorpack._tensor.core import (
    Tensor,
    is_constant,
)


@dataclass(frozen=True)
class Edits:
    new_tensors: dict[GraphValue, Tensor]  # what to store, row-major and little-endian
    fitted: list[str]  # the given names that came in MATLAB's type or shape
    absent: list[str]  # the model's tensors that were given under none of their names


def find_edits(model: Source, names: ListedNames, given: Mapping[str, Tensor]) -> Edits:
    """What to change in a model so that it holds the `given` tensors."""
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


def _check_is_stored(model: Source, value: GraphValue, name: str) -> None:
    """The scale that a bias's operator implies is listed, but has no place in the model."""
    if value.holder is None:
        cause = f"{name!r} was edited, but the model does not store it"
        advice = "Edit the two scales that it is the product of."
        raise model.error(cause, "cannot_represent", advice)


def _same_edit(first: Tensor | None, second: Tensor | None) -> bool:
    """None stands for no edit."""
    if first is None or second is None:
        return first is second
    return are_identical(first, second)
