"""Choose and rename tensors, and keep the attributes that name other tensors true.

Two words recur. Names that share one stored tensor are *tied*. An *alias* is a tied name that
tensorpack added, such as `fc.weight`, beside the *original* that an exporter generated.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from tensorpack._base.errors import not_found, refusal
from tensorpack._tensor.core import Tensor, Tensors, is_constant

QUANTIZER = ("quant_scale", "quant_zero_point")
REFERENCES = ("alias_of", *QUANTIZER)  # the attributes whose values are names of tensors
_WILDCARD = re.compile(r"[*?\[]")


def relink(tensors: Tensors, new_names: Mapping[str, str]) -> dict[str, Tensor]:
    """Keep the tensors in `new_names`, under their new names, with references following.

    An alias of a tensor that is gone becomes a plain name. A reference to a scale that is gone
    stays, since the values are still quantized.
    """
    result = {}
    for old_name, new_name in new_names.items():
        tensor = tensors[old_name]
        original = tensor.attrs.get("alias_of")
        if isinstance(original, str) and original not in new_names:
            attrs = {key: value for key, value in tensor.attrs.items() if key != "alias_of"}
            tensor = replace(tensor, attrs=attrs)
        result[new_name] = _with_references_renamed(tensor, new_names)
    return result


def _with_references_renamed(tensor: Tensor, new_names: Mapping[str, str]) -> Tensor:
    renamed = {}
    for key in REFERENCES:
        name = tensor.attrs.get(key)
        if isinstance(name, str) and new_names.get(name, name) != name:
            renamed[key] = new_names[name]
    return tensor.with_attrs(**renamed) if renamed else tensor


def keep(tensors: Tensors, names: Iterable[str]) -> dict[str, Tensor]:
    """Only the named tensors."""
    return relink(tensors, {name: name for name in names})


def ties(tensors: Tensors) -> dict[str, str]:
    """For each name whose tensor an earlier name has too, that earlier name."""
    first_names: dict[Hashable, str] = {}
    earlier_names = {}
    for name, tensor in tensors.items():
        if tensor.tie is not None:
            first_name = first_names.setdefault(tensor.tie, name)
            if first_name != name:
                earlier_names[name] = first_name
    return earlier_names


def aliases(tensors: Tensors) -> dict[str, str]:
    """Each alias's original. A tensor that was edited apart from its original is no alias."""
    originals = {}
    for name, tensor in tensors.items():
        original = tensor.attrs.get("alias_of")
        if not isinstance(original, str) or original not in tensors:
            continue
        if "alias_of" not in tensors[original].attrs and _are_one(tensor, tensors[original]):
            originals[name] = original
    return originals


def _are_one(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are tied, or are both empty, since a file cannot tie empty tensors."""
    if first.tie is not None and first.tie == second.tie:
        return True
    return first.nbytes == 0 and second.nbytes == 0


def one_name_each(
    tensors: Tensors, which: Literal["source", "layer"] = "layer"
) -> dict[str, Tensor]:
    """Take each alias and its original as one, under the layer's name or the source's."""
    originals = aliases(tensors)
    if not originals:
        return dict(tensors)
    if which == "source":
        return keep(tensors, (name for name in tensors if name not in originals))
    layer_names = {original: alias for alias, original in originals.items()}
    kept = keep(tensors, (name for name in tensors if name not in layer_names))
    # A quantized tensor may have known its scale by the source's name.
    return {name: _with_references_renamed(tensor, layer_names) for name, tensor in kept.items()}


def matching(file: str, names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """The names that equal or match any of the globs, each of which must match something.

    A pattern with no wildcard is only looked up, so a long list of names costs little.
    """
    found = set()
    for pattern in patterns:
        matches = {pattern} if pattern in names else set()
        if _WILDCARD.search(pattern):
            matches.update(name for name in names if fnmatchcase(name, pattern))
        if not matches:
            raise not_found(file, pattern, names, "matches")
        found |= matches
    return found


def select(
    file: str, tensors: Tensors, include: Sequence[str], exclude: Sequence[str]
) -> dict[str, Tensor]:
    """The tensors that match `include`, or all if it is empty, less those that match `exclude`.

    Excluding a weight by its alias also drops its generated name, or its bytes would stay. A
    quantized tensor brings its scale and zero point, without which its integers mean nothing.
    """
    unwanted = matching(file, tensors, exclude)
    unwanted |= {original for alias, original in aliases(tensors).items() if alias in unwanted}
    wanted = matching(file, tensors, include) if include else set(tensors)
    wanted |= _quantizers_of(tensors, wanted - unwanted)
    return keep(tensors, (name for name in tensors if name in wanted and name not in unwanted))


def without_constants(tensors: Tensors) -> dict[str, Tensor]:
    """The tensors whose role is not `constant`, and any scales and zero points that they need."""
    wanted = {name for name, tensor in tensors.items() if not is_constant(tensor.attrs)}
    wanted |= _quantizers_of(tensors, wanted)
    return keep(tensors, (name for name in tensors if name in wanted))


def _quantizers_of(tensors: Tensors, names: Iterable[str]) -> set[str]:
    """The names of the scales and zero points of the named tensors."""
    all_attrs = (tensors[name].attrs for name in names)
    return {str(attrs[key]) for attrs in all_attrs for key in QUANTIZER if key in attrs}


def rename(
    file: str, tensors: Tensors, prefixes: Sequence[str], renames: Mapping[str, str]
) -> dict[str, Tensor]:
    """Strip prefixes, then apply `renames`, whose old names may be those from before or after."""
    new_names = _without_prefixes(file, tensors, prefixes)
    by_stripped_name = {stripped: name for name, stripped in new_names.items()}
    for old_name, new_name in renames.items():
        if old_name in new_names:
            new_names[old_name] = new_name
        elif old_name in by_stripped_name:
            new_names[by_stripped_name[old_name]] = new_name
        else:
            raise not_found(file, old_name, by_stripped_name)
    _refuse_clashes(file, new_names)
    return relink(tensors, new_names)


def _without_prefixes(file: str, names: Iterable[str], prefixes: Sequence[str]) -> dict[str, str]:
    """What is left of each name once the prefixes are stripped, one after another."""
    stripped = {name: name for name in names}
    for prefix in prefixes:
        if not any(rest.startswith(prefix) for rest in stripped.values()):
            advice = f"Run 'tensorpack info {file}' to list the names."
            raise refusal("not_found", file, f"no name starts with {prefix!r}", advice)
        stripped = {name: rest.removeprefix(prefix) for name, rest in stripped.items()}
    return stripped


def _refuse_clashes(file: str, new_names: Mapping[str, str]) -> None:
    old_names: dict[str, str] = {}
    for old_name, new_name in new_names.items():
        if new_name in old_names:
            cause = f"{old_names[new_name]!r} and {old_name!r} would both be named {new_name!r}"
            raise refusal("duplicate_name", file, cause, "Rename or exclude one of them.")
        old_names[new_name] = old_name
