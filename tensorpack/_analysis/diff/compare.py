"""Compare two tensors of one size, element by element in their stored orders."""

from dataclasses import dataclass

import numpy as np

from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import Array, DType
from tensorpack._tensor.core import Tensor, element_chunks, read_elements

# How many elements `agree` compares at a glance, before it reads whole chunks.
_GLANCE_LENGTH = 32
# From here on, a double cannot hold every integer.
_FIRST_ROUNDED_INTEGER = 2**53


@dataclass(frozen=True)
class Tolerance:
    """Values agree where `abs(a - b) <= atol + rtol * abs(b)`."""

    atol: float
    rtol: float


EXACT = Tolerance(atol=0.0, rtol=0.0)


def rounding_tolerance(dtype: DType) -> Tolerance:
    """How far rounding to a type can move a value: by the step between the type's values.

    The step is relative, except near zero, where it is the type's smallest positive value.
    """
    if dtype.kind not in ("float", "complex"):
        return EXACT
    import ml_dtypes

    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return Tolerance(atol=float(limits.smallest_subnormal), rtol=float(limits.eps))


@dataclass(frozen=True)
class Errors:
    """How far apart the values of two tensors are."""

    mismatches: int = 0  # how many values are further apart than the tolerance
    max_abs: float = 0.0
    max_rel: float = 0.0  # relative to the second tensor


def measure(a: Tensor, b: Tensor, tolerance: Tolerance) -> Errors:
    total = Errors()
    for chunk_a, chunk_b in zip(element_chunks(a), element_chunks(b), strict=True):
        errors = _errors_between(chunk_a, chunk_b, tolerance)
        total = Errors(
            mismatches=total.mismatches + errors.mismatches,
            max_abs=max(total.max_abs, errors.max_abs),
            max_rel=max(total.max_rel, errors.max_rel),
        )
    return total


def agree(a: Tensor, b: Tensor, tolerance: Tolerance) -> bool:
    """Whether all values are within the tolerance. This stops at the first that is not."""
    # Most calls test a wrong guess, which a few values disprove. The second glance is for tensors
    # that start with zeros.
    for start in (0, a.size // 3):
        stop = min(start + _GLANCE_LENGTH, a.size)
        glance_a = read_elements(a, start, stop)
        glance_b = read_elements(b, start, stop)
        if _errors_between(glance_a, glance_b, tolerance).mismatches:
            return False
    for chunk_a, chunk_b in zip(element_chunks(a), element_chunks(b), strict=True):
        if _errors_between(chunk_a, chunk_b, tolerance).mismatches:
            return False
    return True


def _errors_between(a: Array, b: Array, tolerance: Tolerance) -> Errors:
    if a.dtype == object:  # strings, which are equal or not
        return Errors(mismatches=int(np.count_nonzero(a != b)))
    if a.dtype == b.dtype and np.array_equal(a.view(np.uint8), b.view(np.uint8)):
        return Errors()
    with np.errstate(all="ignore"):
        distances, magnitudes = _distances_and_magnitudes(a, b)
        allowed = tolerance.atol + tolerance.rtol * magnitudes
        return Errors(
            mismatches=int(np.count_nonzero(distances > allowed)),
            max_abs=float(distances.max(initial=0)),
            max_rel=float((distances / magnitudes).max(initial=0, where=distances > 0)),
        )


def _distances_and_magnitudes(a: Array, b: Array) -> tuple[Array, Array]:
    """`abs(a - b)` and `abs(b)`, with no NaN in either.

    A NaN or an Inf is at distance 0 from its like, and infinitely far from anything else.
    """
    doubles_a = to_double(a)
    doubles_b = to_double(b)
    distances = np.abs(doubles_a - doubles_b)
    magnitudes = np.abs(doubles_b)
    is_finite = np.isfinite(distances)
    if _is_64_bit_integer(a) or _is_64_bit_integer(b):
        # The doubles may have rounded a difference away. Python's own integers are exact.
        large = np.flatnonzero((magnitudes >= _FIRST_ROUNDED_INTEGER) & is_finite)
        pairs = zip(a[large].tolist(), b[large].tolist(), strict=True)
        distances[large] = [abs(_exact(value_a) - _exact(value_b)) for value_a, value_b in pairs]
    if not is_finite.all():
        is_alike = (doubles_a == doubles_b) | (np.isnan(doubles_a) & np.isnan(doubles_b))
        distances = np.where(is_finite, distances, np.where(is_alike, 0, np.inf))
        # An infinite magnitude would make the relative tolerance infinite too.
        magnitudes = np.where(is_finite, magnitudes, 1)
    return distances, magnitudes


def _is_64_bit_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _exact(value: complex) -> complex:
    """A whole float as an int, so that subtracting it from an int does not round."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
