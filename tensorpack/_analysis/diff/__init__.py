"""`diff`: how the tensors of two files differ, and why.

This module decides which tensors of the two files belong together, and `compare` measures how far
apart a pair's values are. For a pair that differs, `causes` tries the usual porting mistakes.
Throughout, A is the first file or its tensor, and B is the second.
"""

import math
import re
from collections import Counter, defaultdict, deque
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from tensorpack._analysis.diff.causes import Cause, find_cause
from tensorpack._analysis.diff.compare import EXACT, Tolerance, measure
from tensorpack._analysis.diff.plain import PlainDifference, compare_plain
from tensorpack._analysis.plain import plain_values
from tensorpack._analysis.values import HASH_MULTIPLIER, to_double
from tensorpack._base.dtypes import STRING, Array
from tensorpack._base.errors import refusal
from tensorpack._formats.opening import detect, open_file, read_source
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import SourceOptions
from tensorpack._tensor.chunks import are_identical
from tensorpack._tensor.core import Shape, Tensor, Tensors, element_chunks, is_constant
from tensorpack._tensor.orders import row_major
from tensorpack._tensor.transforms.gguf_blocks import as_values, block_type_of
from tensorpack._tensor.transforms.names import aliases, one_name_each
from tensorpack._tpk.layout.rules import read_index

# Decide which tensor of one file stands for which tensor of the other.


# The characters that frameworks put between the parts of a name.
_SEPARATOR = re.compile(r"[./:_]")


@dataclass(frozen=True)
class _Pairing:
    pairs: dict[str, str]  # from a name in A to its counterpart in B
    only_a: dict[str, Tensor]
    only_b: dict[str, Tensor]


def _pair_tensors(a: Tensors, b: Tensors) -> _Pairing:
    """Pair tensors by name, then the rest by a prefix of their names, then the rest by value."""
    pairing = _pair_by_name(a, b)
    pairing = _extended(pairing, _pair_by_prefix(pairing.only_a, pairing.only_b))
    return _extended(pairing, _pair_by_values(pairing.only_a, pairing.only_b))


def _extended(pairing: _Pairing, new_pairs: dict[str, str]) -> _Pairing:
    paired_in_b = set(new_pairs.values())
    return _Pairing(
        pairs=pairing.pairs | new_pairs,
        only_a={name: tensor for name, tensor in pairing.only_a.items() if name not in new_pairs},
        only_b={name: tensor for name, tensor in pairing.only_b.items() if name not in paired_in_b},
    )


def _pair_by_name(a: Tensors, b: Tensors) -> _Pairing:
    """Pair equal names. A tensor that has an alias is paired once, under either of its names."""
    unique_a = one_name_each(a)
    unique_b = one_name_each(b)
    pairs = {name: name for name in unique_a if name in b}
    # An original's name is only a fallback. Exporters number those names, so two files may give the
    # same name to different layers.
    for alias, original in aliases(a).items():
        if alias not in pairs and original in unique_b:
            pairs[original] = original
            del unique_a[alias]
    for alias, original in aliases(b).items():
        if original in pairs and alias not in pairs:
            del unique_b[alias]
    return _extended(_Pairing({}, unique_a, unique_b), pairs)


def _pair_by_prefix(a: Tensors, b: Tensors) -> dict[str, str]:
    """Pair the names that differ by the commonest prefix, such as DataParallel's `module.`."""
    with_prefix_in_a = _pair_prefixed(a, b)
    with_prefix_in_b = _pair_prefixed(b, a)
    if len(with_prefix_in_a) >= len(with_prefix_in_b):
        return with_prefix_in_a
    return {name_a: name_b for name_b, name_a in with_prefix_in_b.items()}


def _pair_prefixed(prefixed: Tensors, plain: Tensors) -> dict[str, str]:
    """Map names of `prefixed` to names of `plain`, by removing the prefix that pairs the most."""
    votes: Counter[str] = Counter()
    for name, tensor in prefixed.items():
        for separator in _SEPARATOR.finditer(name):
            counterpart = plain.get(name[separator.end() :])
            if counterpart is not None and counterpart.size == tensor.size:
                votes[name[: separator.end()]] += 1
    if not votes:
        return {}
    prefix, _ = votes.most_common(1)[0]
    return {prefix + name: name for name in plain if prefix + name in prefixed}


def _pair_by_values(a: Tensors, b: Tensors) -> dict[str, str]:
    """Pair tensors that hold the same values, in whatever order and shape."""
    # A tensor is read only if the other side has a tensor of its size.
    sizes_in_a = {tensor.size for tensor in a.values() if tensor.size}
    shared_sizes = sizes_in_a & {tensor.size for tensor in b.values()}
    unpaired_in_b: defaultdict[tuple[int, int], deque[str]] = defaultdict(deque)
    for name, tensor in b.items():
        if tensor.size in shared_sizes:
            unpaired_in_b[_fingerprint(tensor)].append(name)
    pairs = {}
    for name, tensor in a.items():
        if tensor.size in shared_sizes:
            counterparts = unpaired_in_b[_fingerprint(tensor)]
            if counterparts:
                pairs[name] = counterparts.popleft()
    return pairs


def _fingerprint(tensor: Tensor) -> tuple[int, int]:
    """The number of elements and the sum of their hashes, which no reordering changes."""
    total = 0
    for chunk in element_chunks(tensor):
        if tensor.dtype is STRING:
            total += sum(map(hash, chunk))
        else:
            total += int(_hashes(chunk).sum())
    return tensor.size, total % 2**64


def _hashes(values: Array) -> Array:
    """A 64-bit hash of each value, which is the same whichever type holds the value."""
    bits: Array = to_double(values).view(np.uint64)
    # A product carries a change only upward, so each round first folds the high half down.
    for _ in range(2):
        bits = (bits ^ (bits >> 32)) * HASH_MULTIPLIER
    return bits


# Compare the pairs.


@dataclass(frozen=True)
class Difference:
    """Two tensors that differ in name, shape, type or values.

    `mismatches` and the errors are None where the values cannot be compared one by one, as when the
    shapes differ. A relative error is relative to the value in the second file.
    """

    name_a: str
    name_b: str
    dtype_a: str
    dtype_b: str
    shape_a: Shape
    shape_b: Shape
    mismatches: int | None = None  # how many values are further apart than the tolerance
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cause: Cause | None = None
    explanation: str | None = None


@dataclass(frozen=True)
class Diff:
    """What `diff` gives. The largest errors are over all tensors whose shapes agree."""

    equal: bool
    matching: int  # how many tensors do not differ
    max_abs_error: float
    max_rel_error: float
    only_a: tuple[str, ...]  # the tensors that have no counterpart in the other file
    only_b: tuple[str, ...]
    differences: tuple[Difference, ...]
    plain_differences: tuple[PlainDifference, ...] = ()
    not_compared: tuple[str, ...] = ()  # plain values for which the other file has no place


def diff(
    a: Location,
    b: Location,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    storage_options: StorageOptions = None,
) -> Diff:
    """Compare the tensors and the plain values of two files, each a .tpk or any source format.

    Values agree where `abs(a - b) <= atol + rtol * abs(b)`, and NaN agrees with NaN. Types must be
    the same unless a tolerance is given.

    >>> w = np.arange(9.0).reshape(3, 3)
    >>> tensorpack.write("a.tpk", {"w": w})
    >>> tensorpack.write("b.tpk", {"w": w.T})
    >>> tensorpack.diff("a.tpk", "b.tpk").differences[0].cause
    'permuted'
    """
    tolerance = _checked_tolerance(atol, rtol)
    options = SourceOptions(storage_options=storage_options)
    with ExitStack() as stack:
        files = [stack.enter_context(open_file(where, options)) for where in (a, b)]
        # Beside a tree, the other file is read as `restore` reads it, so that the two are alike.
        options = replace(options, tree=any(map(_has_tree, files)))
        source_a, source_b = (stack.enter_context(read_source(file, options)) for file in files)
        report = _diff_tensors(source_a.tensors, source_b.tensors, tolerance)
        plain, not_compared = compare_plain(
            plain_values(source_a), plain_values(source_b), tolerance
        )
    equal = report.equal and not plain
    return replace(
        report, equal=equal, plain_differences=tuple(plain), not_compared=tuple(not_compared)
    )


def _has_tree(file: Input) -> bool:
    is_tpk = not isinstance(file, Folder) and detect(file) == "tpk"
    return is_tpk and read_index(file).tree_entry() is not None


def _checked_tolerance(atol: float, rtol: float) -> Tolerance:
    for name, value in (("atol", atol), ("rtol", rtol)):
        if not 0 <= value < math.inf:
            cause = f"the tolerance {name} is {value}"
            raise refusal("bad_argument", None, cause, "Give a finite number that is 0 or more.")
    return Tolerance(atol, rtol)


def _diff_tensors(a: Tensors, b: Tensors, tolerance: Tolerance) -> Diff:
    pairing = _pair_tensors(a, b)
    comparisons = []
    differences = []
    for name_a, tensor_a in a.items():
        name_b = pairing.pairs.get(name_a)
        if name_b is None:
            continue
        (tensor_a, dtype_a), (tensor_b, dtype_b) = _values_of_pair(tensor_a, b[name_b])
        pair = Difference(name_a, name_b, dtype_a, dtype_b, tensor_a.shape, tensor_b.shape)
        comparison = _compare(pair, tensor_a, tensor_b, tolerance)
        comparisons.append(comparison)
        if not _values_match(comparison, tolerance):
            differences.append(_with_cause(comparison, tensor_a, tensor_b, tolerance))
        elif name_a != name_b:
            explanation = _explain_renaming(name_a, name_b)
            differences.append(replace(comparison, cause="renamed", explanation=explanation))
    differences = _explain_mix_ups(differences, a, b)
    differences = _explain_folded_biases(differences)
    return Diff(
        equal=not (differences or pairing.only_a or pairing.only_b),
        matching=len(comparisons) - len(differences),
        max_abs_error=max((pair.max_abs_error or 0.0 for pair in comparisons), default=0.0),
        max_rel_error=max((pair.max_rel_error or 0.0 for pair in comparisons), default=0.0),
        only_a=_names_with_constants_last(pairing.only_a),
        only_b=_names_with_constants_last(pairing.only_b),
        differences=tuple(differences),
    )


def _names_with_constants_last(tensors: Tensors) -> tuple[str, ...]:
    """A graph has so many constants that they would hide a missing weight."""
    return tuple(sorted(tensors, key=lambda name: is_constant(tensors[name].attrs)))


def _are_comparable(a: Tensor, b: Tensor) -> bool:
    """Numbers of any two types can be compared, but not a number with a string."""
    return (a.dtype is STRING) == (b.dtype is STRING)


def _values_of_pair(a: Tensor, b: Tensor) -> tuple[tuple[Tensor, str], tuple[Tensor, str]]:
    """`as_values` of each. Decoding is slow, so blocks that are the same stay bytes."""
    block = block_type_of(a)
    if block is not None and block is block_type_of(b) and are_identical(a, b):
        return (a, block.name), (b, block.name)
    return as_values(a), as_values(b)


def _compare(comparison: Difference, a: Tensor, b: Tensor, tolerance: Tolerance) -> Difference:
    """Add what can be measured of a pair, whether or not it differs. The cause is left open."""
    if a.shape != b.shape or not _are_comparable(a, b):
        return comparison
    if a.order != b.order:
        a = row_major(a)
        b = row_major(b)
    errors = measure(a, b, tolerance)
    return replace(
        comparison,
        mismatches=errors.mismatches,
        max_abs_error=errors.max_abs,
        max_rel_error=errors.max_rel,
    )


def _values_match(comparison: Difference, tolerance: Tolerance) -> bool:
    """Whether all values agree. With no tolerance, the types must be the same too."""
    if tolerance == EXACT and comparison.dtype_a != comparison.dtype_b:
        return False
    return comparison.mismatches == 0


def _with_cause(difference: Difference, a: Tensor, b: Tensor, tolerance: Tolerance) -> Difference:
    finding = find_cause(a, b, tolerance) if _are_comparable(a, b) else None
    if finding is None:
        return difference
    return replace(difference, cause=finding.cause, explanation=finding.explanation)


def _explain_renaming(name_a: str, name_b: str) -> str:
    if name_a.endswith(name_b):
        return f"the same values, with the prefix {name_a.removesuffix(name_b)!r} in A"
    if name_b.endswith(name_a):
        return f"the same values, with the prefix {name_b.removesuffix(name_a)!r} in B"
    return "the same values under another name"


def _explain_mix_ups(differences: list[Difference], a: Tensors, b: Tensors) -> list[Difference]:
    """Explain each tensor whose values B holds in another order, or under another tensor's name."""
    unexplained = [difference for difference in differences if difference.cause is None]
    holders_in_b = _pair_by_values(
        {difference.name_a: a[difference.name_a] for difference in unexplained},
        {difference.name_b: b[difference.name_b] for difference in unexplained},
    )

    def explained(difference: Difference) -> Difference:
        holder = holders_in_b.get(difference.name_a)
        if holder is None:
            return difference
        if holder == difference.name_b:
            explanation = "reordered: B has A's values in another order"
            return replace(difference, cause="reordered", explanation=explanation)
        explanation = f"renamed: B has these values under the name {holder!r}"
        return replace(difference, cause="renamed", explanation=explanation)

    return [explained(difference) for difference in differences]


def _explain_folded_biases(differences: list[Difference]) -> list[Difference]:
    """Explain the bias of each layer whose weight was scaled by channel.

    The new bias cannot be checked without the BatchNorm, so it gets an explanation but no cause.
    """
    folded_biases = {
        difference.name_a.removesuffix("weight") + "bias"
        for difference in differences
        if difference.cause == "channel_scale"
    }
    explanation = (
        "this layer's weight is scaled by channel, and folding in a BatchNorm changes the bias too"
    )

    def explained(difference: Difference) -> Difference:
        if difference.cause is None and difference.name_a in folded_biases:
            return replace(difference, explanation=explanation)
        return difference

    return [explained(difference) for difference in differences]
