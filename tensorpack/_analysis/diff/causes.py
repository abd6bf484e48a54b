"""The usual porting mistakes. Each is a guess at how B came from A, checked on every value."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from tensorpack._analysis.diff.compare import EXACT, Tolerance, agree, rounding_tolerance
from tensorpack._analysis.values import element_range, rounded, to_double
from tensorpack._base.dtypes import BY_NAME, STRING, Array
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import (
    CHUNK,
    ByteOrder,
    Shape,
    Tensor,
    element_chunks,
    read_elements,
    to_array,
)
from tensorpack._tensor.orders import column_major, row_major

# The causes that `diff` can name.

Cause: TypeAlias = Literal[
    "renamed",
    "cast",
    "reshaped",
    "permuted",
    "memory_order",
    "byte_order",
    "shifted",
    "scale",
    "channel_scale",
    "reordered",
]


@dataclass(frozen=True)
class Finding:
    """How tensor B came from tensor A."""

    cause: Cause
    explanation: str


# Try each mistake in turn.

# Every order of six axes of one length. More axes than that would take too long to go through.
_MOST_PERMUTATIONS = 720
# The types that values often pass through, on their way between two files of a wider type.
_INTERMEDIATE_TYPES = (BY_NAME["float32"], BY_NAME["float16"], BY_NAME["bfloat16"])


def find_cause(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    """The first of the usual mistakes that turns A into B, if any does."""
    if a.size != b.size or not a.size or a.dtype is STRING:
        return None
    if a.size <= CHUNK:
        # Each guess reads the tensors again, so small tensors are kept in memory.
        a = from_array(to_array(a))
        b = from_array(to_array(b))
    if a.dtype is not b.dtype:
        # There was a cast, and its rounding must not hide a second mistake.
        rounding_a = rounding_tolerance(a.dtype)
        rounding_b = rounding_tolerance(b.dtype)
        tolerance = Tolerance(
            atol=max(tolerance.atol, rounding_a.atol, rounding_b.atol),
            rtol=max(tolerance.rtol, rounding_a.rtol, rounding_b.rtol),
        )
    return (
        _find_cast(a, b, tolerance)
        or _find_rearrangement(a, b, tolerance)
        or _find_swapped_bytes(a, b)
        or _find_shift(a, b, tolerance)
        or _find_scale(a, b)
    )


def _find_cast(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    if a.shape != b.shape:
        return None
    a = row_major(a)
    b = row_major(b)
    types_differ = a.dtype is not b.dtype
    types = f"{a.dtype.name} in A and {b.dtype.name} in B"
    if types_differ and agree(a, b, EXACT):
        return Finding("cast", f"cast: the same values, as {types}")
    if a.dtype.kind != "float" or b.dtype.kind != "float":
        return None
    for original, result, statement in ((a, b, "B is A"), (b, a, "A is B")):
        type_name = _type_rounded_to(original, result)
        if type_name is not None:
            return Finding("cast", f"cast: {statement} rounded to {type_name}")
    if types_differ and agree(a, b, tolerance):
        return Finding("cast", f"cast: {types}, but the values were not rounded to nearest")
    return None


def _type_rounded_to(original: Tensor, result: Tensor) -> str | None:
    """The name of a type such that rounding `original` to it gives exactly `result`."""
    for dtype in dict.fromkeys((result.dtype, *_INTERMEDIATE_TYPES)):
        if dtype is not original.dtype and agree(rounded(original, dtype), result, EXACT):
            return dtype.name
    return None


def _find_rearrangement(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    """Look for a reshape, a permutation of the axes, or a mix-up of the memory orders."""
    rows_a = row_major(a)
    rows_b = row_major(b)
    shapes_differ = a.shape != b.shape
    if shapes_differ and agree(rows_a, rows_b, tolerance):
        return Finding(
            "reshaped", "reshaped: B has A's values in row-major order, in another shape"
        )
    for axes in islice(_permutations(a.shape, b.shape), _MOST_PERMUTATIONS):
        is_identity = list(axes) == sorted(axes)
        if not is_identity and agree(row_major(a, axes), rows_b, tolerance):
            if len(axes) == 2:
                return Finding("permuted", "transposed: B is A.T")
            return Finding("permuted", f"permuted axes: B is A.transpose{axes}")
    if agree(rows_a, column_major(b), tolerance):
        return Finding(
            "memory_order", "memory order: B is A's row-major values read as column-major"
        )
    if agree(column_major(a), rows_b, tolerance):
        return Finding(
            "memory_order", "memory order: B is A's column-major values read as row-major"
        )
    if shapes_differ and agree(column_major(a), column_major(b), tolerance):
        return Finding(
            "reshaped", "reshaped: B has A's values in column-major order, in another shape"
        )
    return None


def _permutations(shape: Shape, wanted: Shape) -> Iterator[Shape]:
    """Each order of the axes that turns `shape` into `wanted`."""

    def completions(chosen: Shape) -> Iterator[Shape]:
        if len(chosen) == len(wanted):
            yield chosen
            return
        length = wanted[len(chosen)]
        fitting = [axis for axis in range(len(shape)) if shape[axis] == length]
        unused = [axis for axis in fitting if axis not in chosen]
        if length == 1:
            # Swapping two axes of length 1 moves no value, so one order of them is enough.
            unused = unused[:1]
        for axis in unused:
            yield from completions((*chosen, axis))

    if sorted(shape) == sorted(wanted):
        yield from completions(())


def _find_swapped_bytes(a: Tensor, b: Tensor) -> Finding | None:
    if a.dtype is not b.dtype or a.dtype.word == 1:
        return None
    other_order: ByteOrder = "big" if b.byteorder == "little" else "little"
    swapped_b = replace(b, byteorder=other_order)
    if agree(row_major(a), row_major(swapped_b), EXACT):
        return Finding("byte_order", "swapped bytes: A or B was read in the wrong byte order")
    return None


# Find out whether B is A times a factor, or times a factor for each output channel.

# The relative error that is allowed even in float64. The fit subtracts sums of squares, which
# leaves it half of a double's digits at best.
_LEAST_SLACK = 1e-6
# A factor fits any single value, and may fit two by chance.
_FEWEST_VALUES_PER_FACTOR = 3


def _find_scale(a: Tensor, b: Tensor) -> Finding | None:
    if a.shape != b.shape or "complex" in (a.dtype.kind, b.dtype.kind):
        return None
    # Both the factor and the product were rounded, so two steps of the coarser type are allowed.
    step = max(rounding_tolerance(a.dtype).rtol, rounding_tolerance(b.dtype).rtol)
    slack = max(2 * step, _LEAST_SLACK)

    factors = _fit_factors(a, b, channel_count=1, run_length=a.size, slack=slack)
    if factors is not None:
        return Finding("scale", f"scaled: B is A times {factors[0]:.6g}")
    for axis in _channel_axes(len(a.shape)):
        run_length = math.prod(a.shape[axis + 1 :])
        factors = _fit_factors(a, b, a.shape[axis], run_length, slack)
        if factors is not None:
            explanation = (
                f"scaled: B is A times a factor for each channel of axis {axis}, from "
                f"{factors.min():.3g} to {factors.max():.3g}, as when a BatchNorm is folded in"
            )
            return Finding("channel_scale", explanation)
    return None


def _channel_axes(rank: int) -> list[int]:
    """Where output channels may be: first, last (In×Out), or second (a transposed convolution)."""
    if rank < 2:
        return []
    return list(dict.fromkeys((0, rank - 1, 1)))


def _fit_factors(
    a: Tensor, b: Tensor, channel_count: int, run_length: int, slack: float
) -> Array | None:
    """The factors that turn A's channels into B's, by least squares, or None if they do not fit.

    In row-major order the channels take turns, with `run_length` elements each. A channel that is
    zero in A has no factor. `slack` is the relative error that a fit may leave.
    """
    # The sums below take memory for each channel, so there is a limit to the channels.
    if a.size < _FEWEST_VALUES_PER_FACTOR * channel_count or channel_count > CHUNK:
        return None
    sum_aa = np.zeros(channel_count)
    sum_ab = np.zeros(channel_count)
    sum_bb = np.zeros(channel_count)
    nonzero_counts = np.zeros(channel_count)
    chunk_start = 0
    chunks = zip(element_chunks(row_major(a)), element_chunks(row_major(b)), strict=True)
    with np.errstate(all="ignore"):
        for chunk_a, chunk_b in chunks:
            values_a = to_double(chunk_a)
            values_b = to_double(chunk_b)
            positions = np.arange(chunk_start, chunk_start + len(values_a))
            channels = positions // run_length % channel_count
            sum_aa += np.bincount(channels, values_a * values_a, channel_count)
            sum_ab += np.bincount(channels, values_a * values_b, channel_count)
            sum_bb += np.bincount(channels, values_b * values_b, channel_count)
            nonzero_counts += np.bincount(channels, values_a != 0, channel_count)
            chunk_start += len(values_a)

            # The fit is checked after each chunk, so that a wrong guess is dropped early.
            factors = np.where(sum_aa > 0, sum_ab / sum_aa, 0)
            squared_errors = sum_bb - factors * sum_ab
            # A channel that is nearly zero has lost its precision, so each channel is also allowed
            # the error of an average channel.
            if not (squared_errors <= slack**2 * (sum_bb + sum_bb.mean())).all():
                return None

    # Any change fits a channel that has only one nonzero value.
    if nonzero_counts.max() < 2:
        return None
    factors = factors[sum_aa > 0]
    # Factors of only 0 and 1 mean that some channels were wiped, and none was scaled.
    is_scaled = (factors != 0) & (np.abs(factors - 1) > slack)
    return factors if is_scaled.any() else None


# Find out whether B holds A's values some elements earlier or later, as a wrong offset gives.
#
# A few values from the middle of A serve as landmarks. Each place where B has a landmark suggests a
# shift, and each suggested shift is then checked on every value.

# The landmarks are chosen from this many values. A rare value suggests few false shifts.
_LANDMARK_POOL = 256
_RARE_LANDMARKS = 3
# A quantized value may occur all over B. Only the nearest places are tried.
_MOST_SHIFTS_PER_LANDMARK = 64
# Fewer values than this could agree by chance.
_SHORTEST_OVERLAP = 3


def _find_shift(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    """The smallest shift that makes the tensors agree, if they then overlap by half or more."""
    a = row_major(a)
    b = row_major(b)
    for shift in _suggested_shifts(a, b, tolerance):
        overlap = a.size - abs(shift)
        if overlap < max(a.size / 2, _SHORTEST_OVERLAP):
            continue
        part_of_a = element_range(a, max(-shift, 0), overlap)
        part_of_b = element_range(b, max(shift, 0), overlap)
        if agree(part_of_a, part_of_b, tolerance):
            return Finding("shifted", _explanation(shift))
    return None


def _suggested_shifts(a: Tensor, b: Tensor, tolerance: Tolerance) -> list[int]:
    """The shifts that carry a landmark of A to an equal value in B, smallest first."""
    # Only a chunk on each side of the middle is searched, which bounds both memory and the shift.
    start = max(a.size // 2 - CHUNK, 0)
    stop = min(a.size // 2 + CHUNK, a.size)
    middle_of_a = to_double(read_elements(a, start, stop))
    middle_of_b = to_double(read_elements(b, start, stop))
    shifts: set[int] = set()
    for position in _landmark_positions(middle_of_a):
        with np.errstate(all="ignore"):
            is_equal = np.isclose(
                middle_of_a[position], middle_of_b, tolerance.rtol, tolerance.atol
            )
        distances = np.flatnonzero(is_equal) - position
        nearest = np.argsort(np.abs(distances))[:_MOST_SHIFTS_PER_LANDMARK]
        shifts.update(distances[nearest].tolist())
    return sorted(shifts - {0}, key=abs)


def _landmark_positions(values: Array) -> list[int]:
    """The positions of the rarest few values near the middle, and of the lowest value there."""
    # The pool stays within the middle third, since a shift pushes the ends out of the tensor.
    third = len(values) // 3
    middle = (len(values) - 1) // 2
    pool_start = max(middle - _LANDMARK_POOL // 2, third)
    pool_stop = min(pool_start + _LANDMARK_POOL, len(values) - third)
    pool = values[pool_start:pool_stop]
    distinct, positions, counts = np.unique(pool, return_index=True, return_counts=True)
    if len(distinct) < 2:
        return []  # a constant stretch would fit any shift
    rarest = positions[counts == counts.min()][:_RARE_LANDMARKS]
    return [pool_start + int(position) for position in (*rarest, positions[0])]


def _explanation(shift: int) -> str:
    amount = "1 element" if abs(shift) == 1 else f"{abs(shift):,} elements"
    direction = "later" if shift > 0 else "earlier"
    return f"shifted: B has A's values {amount} {direction}, as if read from a wrong offset"
