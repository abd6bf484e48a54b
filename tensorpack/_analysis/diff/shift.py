"""Find out whether B holds A's values some elements earlier or later, as a wrong offset gives.

A few values from the middle of A serve as landmarks. Each place where B has a landmark suggests a
shift, and each suggested shift is then checked on every value.
"""

import numpy as np

from tensorpack._analysis.diff.compare import Tolerance, agree
from tensorpack._analysis.diff.finding import Finding
from tensorpack._analysis.values import element_range, to_double
from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import CHUNK, Tensor, read_elements
from tensorpack._tensor.orders import row_major

# The landmarks are chosen from this many values. A rare value suggests few false shifts.
_LANDMARK_POOL = 256
_RARE_LANDMARKS = 3
# A quantized value may occur all over B. Only the nearest places are tried.
_MOST_SHIFTS_PER_LANDMARK = 64
# Fewer values than this could agree by chance.
_SHORTEST_OVERLAP = 3


def find_shift(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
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
