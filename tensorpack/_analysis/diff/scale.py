"""Find out whether B is A times a factor, or times a factor for each output channel."""

import math

import numpy as np

from tensorpack._analysis.diff.compare import rounding_tolerance
from tensorpack._analysis.diff.finding import Finding
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import CHUNK, Tensor, element_chunks
from tensorpack._tensor.orders import row_major

# The relative error that is allowed even in float64. The fit subtracts sums of squares, which
# leaves it half of a double's digits at best.
_LEAST_SLACK = 1e-6
# A factor fits any single value, and may fit two by chance.
_FEWEST_VALUES_PER_FACTOR = 3


def find_scale(a: Tensor, b: Tensor) -> Finding | None:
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
