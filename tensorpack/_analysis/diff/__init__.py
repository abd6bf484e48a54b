"""`diff`: how the tensors of two files differ, and why.

`pairing` decides which tensors of the two files belong together, and `compare` measures how far
apart a pair's values are. For a pair that differs, `causes` tries the usual porting mistakes, with
the two longer searches in `shift` and `scale`. A mistake that fits is a `finding`. Throughout, A is
the first file or its tensor, and B is the second.
"""

import math
from dataclasses import dataclass, replace

from tensorpack._analysis.diff.causes import find_cause
from tensorpack._analysis.diff.compare import EXACT, Tolerance, measure
from tensorpack._analysis.diff.finding import Cause
from tensorpack._analysis.diff.pairing import Tensors, pair_by_values, pair_tensors
from tensorpack._analysis.values import is_graph_constant
from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import refusal
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.options import SourceOptions
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.orders import row_major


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


def diff(
    a: Location,
    b: Location,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    storage_options: StorageOptions = None,
) -> Diff:
    """Compare the tensors of two files, each a .tpk or any source format.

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
    with open_source(a, options) as source_a, open_source(b, options) as source_b:
        return _diff_tensors(source_a.tensors, source_b.tensors, tolerance)


def _checked_tolerance(atol: float, rtol: float) -> Tolerance:
    for name, value in (("atol", atol), ("rtol", rtol)):
        if not 0 <= value < math.inf:
            cause = f"the tolerance {name} is {value}"
            raise refusal("bad_argument", None, cause, "Give a finite number that is 0 or more.")
    return Tolerance(atol, rtol)


def _diff_tensors(a: Tensors, b: Tensors, tolerance: Tolerance) -> Diff:
    pairing = pair_tensors(a, b)
    comparisons = []
    differences = []
    for name_a, tensor_a in a.items():
        name_b = pairing.pairs.get(name_a)
        if name_b is None:
            continue
        tensor_b = b[name_b]
        comparison = _compare(name_a, name_b, tensor_a, tensor_b, tolerance)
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
    return tuple(sorted(tensors, key=lambda name: is_graph_constant(tensors[name])))


def _are_comparable(a: Tensor, b: Tensor) -> bool:
    """Numbers of any two types can be compared, but not a number with a string."""
    return (a.dtype is STRING) == (b.dtype is STRING)


def _compare(name_a: str, name_b: str, a: Tensor, b: Tensor, tolerance: Tolerance) -> Difference:
    """What can be measured of a pair, whether or not it differs. The cause is left open."""
    comparison = Difference(name_a, name_b, a.dtype.name, b.dtype.name, a.shape, b.shape)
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
    holders_in_b = pair_by_values(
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
