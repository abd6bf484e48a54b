"""Lay new tensors over old ones, for `update` and `pack --add`.

A new tensor takes the place of the old tensor with its name, and any other goes at the end. An
alias and its original count as one tensor, so replacing either replaces both. Other tied names are
tensors in their own right: each keeps its values unless it is replaced itself.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._tensor.chunks import are_tied_or_identical
from tensorpack._tensor.core import Attrs, Tensor, Tensors
from tensorpack._tensor.transforms.names import aliases

# Takes a name, its old tensor and its new tensor, and gives the attributes that it is to have.
ChooseAttrs = Callable[[str, Tensor, Tensor], Attrs]

_UNTIED = Topic(
    "changed",
    "1 tensor keeps its old values, and is no longer tied to a tensor that was replaced",
    "{count} tensors keep their old values, and are no longer tied to tensors that were replaced",
)


@dataclass(frozen=True)
class Merged:
    """The tensors that result, and the old names that have new values."""

    tensors: dict[str, Tensor]
    replaced: list[str]
    notes: list[Note]


def merge(file: str, old: Tensors, new: Tensors, choose_attrs: ChooseAttrs) -> Merged:
    """The old tensors with the new ones laid over them. Only tied replacements are read."""
    old = _without_clashing_aliases(old, new)
    originals = aliases(old)
    given = _with_aliases(file, _with_old_ties(old, new), originals)
    merged = {**old, **given}
    replaced = [name for name in old if name in given]
    for name in replaced:
        attrs = dict(choose_attrs(name, old[name], given[name]))
        if name in originals:
            attrs["alias_of"] = originals[name]
        merged[name] = replace(given[name], attrs=attrs)

    broken_ties = {old[name].tie for name in replaced} - {None}
    untied = [name for name in old if name not in given and old[name].tie in broken_ties]
    return Merged(merged, replaced, summarize(_UNTIED, untied))


def _without_clashing_aliases(old: Tensors, new: Tensors) -> Tensors:
    """Make a plain name of each alias whose original's name the new tensors give another layer.

    Exporters number their weights, so two models may both have an `onnx::MatMul_5`.
    """
    new_originals = set(aliases(new).values())
    result = dict(old)
    for alias, original in aliases(old).items():
        if original in new_originals and alias not in new:
            result[alias] = replace(old[alias], attrs=_less_alias_of(old[alias].attrs))
    return result


def _less_alias_of(attrs: Attrs) -> Attrs:
    return {key: value for key, value in attrs.items() if key != "alias_of"}


def _with_old_ties(old: Tensors, new: Tensors) -> dict[str, Tensor]:
    """Tie the replacements of tied tensors where they are equal, as after `{n: 2 * f[n], ...}`."""
    result = dict(new)
    first_names: dict[Hashable, str] = {}
    for name, tensor in new.items():
        if name not in old or old[name].tie is None:
            continue
        first_name = first_names.setdefault(old[name].tie, name)
        first = result[first_name]
        if first_name == name:
            result[name] = _with_a_tie(tensor)
        elif are_tied_or_identical(first, tensor):
            result[name] = replace(first, attrs=tensor.attrs)
    return result


def _with_aliases(file: str, new: Tensors, originals: dict[str, str]) -> dict[str, Tensor]:
    """Give a weight's new values to all its names. `originals` has each alias's original."""
    names_of_weight: defaultdict[str, list[str]] = defaultdict(list)
    for alias, original in originals.items():
        names_of_weight[original].append(alias)

    result = dict(new)
    for original, its_aliases in names_of_weight.items():
        names = [original, *its_aliases]
        given_names = [name for name in names if name in new]
        if not given_names:
            continue
        first_name, *other_names = given_names
        for name in other_names:
            if not are_tied_or_identical(new[first_name], new[name]):
                cause = f"{first_name!r} and {name!r} are one tensor, and are given two values"
                raise refusal("bad_argument", file, cause, "Give only one of them.")
        weight = _with_a_tie(new[first_name])
        for name in names:
            attrs = new[name].attrs if name in new else _less_alias_of(weight.attrs)
            result[name] = replace(weight, attrs=attrs)
    return result


def _with_a_tie(tensor: Tensor) -> Tensor:
    return replace(tensor, tie=object()) if tensor.tie is None else tensor
