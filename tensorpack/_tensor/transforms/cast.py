"""Cast floating tensors, rounding to nearest even, and never to Inf or NaN in silence.

A graph's constants keep their type. So do quantization scales: a scale multiplies a whole tensor,
and is often too small for a narrower type.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import DTYPES, Array, DType, lookup
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._tensor.core import Tensor, from_elements, is_constant, read_elements
from tensorpack._tensor.transforms.quantized import is_marked_as_scale, scale_names

# float8_e8m0fnu has neither a zero nor a sign.
_TARGETS = [dtype for dtype in DTYPES if dtype.kind == "float" and dtype.name != "float8_e8m0fnu"]

KEPT_SCALES = Topic(
    "cast",
    "Did not cast 1 quantization scale, which keeps its type",
    "Did not cast {count} quantization scales, which keep their types",
)


@dataclass
class CastLog:
    """What `cast_all` did. The errors and the count grow as the tensors are read."""

    cast_names: list[str] = field(default_factory=list)
    kept_scales: list[str] = field(default_factory=list)
    largest_error: float = 0.0
    largest_in: str = ""  # the name of the tensor that has the largest error
    saturated: int = 0  # how many values were clamped
    # For each tensor, how many of the values so far were not zero, before the cast and after it.
    _nonzero_before: Counter[str] = field(default_factory=Counter)
    _nonzero_after: Counter[str] = field(default_factory=Counter)

    def record(self, name: str, values: Array, rounded: Array, saturated: int) -> None:
        """Take note of a range of a tensor, before and after its cast, both in one wide type."""
        error = float(np.abs(rounded - values).max(initial=0, where=np.isfinite(values)))
        if error > self.largest_error:
            self.largest_error = error
            self.largest_in = name
        self.saturated += saturated
        self._nonzero_before[name] += int(np.count_nonzero(values != 0))
        self._nonzero_after[name] += int(np.count_nonzero(rounded != 0))

    def flushed_notes(self) -> list[Note]:
        """A note on values that became zero, which an absolute error makes look harmless."""
        lost = self._nonzero_before - self._nonzero_after
        shares = {name: count / self._nonzero_before[name] for name, count in lost.items()}
        worst = f"{100 * max(shares.values(), default=0):.3g}%"
        topic = Topic(
            "cast",
            f"Flushed {worst} of the values of 1 tensor to zero",
            f"Flushed up to {worst} of the values of {{count}} tensors to zero, the worst first",
        )
        return summarize(topic, sorted(shares, key=shares.__getitem__, reverse=True))


def float_type(given: Any) -> DType:
    """The type to cast to, from a name, a NumPy type or a torch type."""
    advice = f"Use one of: {', '.join(dtype.name for dtype in _TARGETS)}."
    try:
        dtype = lookup(given)
    except TensorPackError:
        raise refusal("bad_argument", None, f"there is no type {given!r}", advice) from None
    if dtype not in _TARGETS:
        cause = f"cannot cast to {dtype.name}, which is not a signed floating type"
        raise refusal("bad_argument", None, cause, advice)
    return dtype


def _is_other_float(tensor: Tensor, dtype: DType) -> bool:
    is_float = tensor.dtype.kind == "float"
    return is_float and tensor.dtype is not dtype and not is_constant(tensor.attrs)


def _is_cast(tensor: Tensor, dtype: DType) -> bool:
    """Whether `cast` changes this tensor. `cast_all` also knows scales by their names."""
    return _is_other_float(tensor, dtype) and not is_marked_as_scale(tensor)


def cast_all(
    tensors: Mapping[str, Tensor],
    dtype: DType | None,
    file: str,
    saturate: bool = False,
    log: CastLog | None = None,
    scales: Set[str] | None = None,
) -> dict[str, Tensor]:
    """The tensors, with each floating parameter as `dtype` unless that is None.

    Some scales are known only by the tensors beside them. A caller that has dropped some of a
    file's tensors can give the `scale_names` of the whole file as `scales`.
    """
    result = dict(tensors)
    if dtype is None:
        return result
    if scales is None:
        scales = scale_names(tensors)
    for name, tensor in tensors.items():
        if not _is_other_float(tensor, dtype):
            continue
        if name in scales or is_marked_as_scale(tensor):
            if log:
                log.kept_scales.append(name)
            continue
        record = partial(log.record, name) if log else None
        result[name] = cast(tensor, dtype, file, f"tensor {name!r}", saturate, record)
        if log:
            log.cast_names.append(name)
    return result


def cast(
    tensor: Tensor,
    dtype: DType,
    file: str | None,
    subject: str,
    saturate: bool = False,
    record: Callable[[Array, Array, int], None] | None = None,
) -> Tensor:
    """The tensor as `dtype` if it is a floating parameter, or else the tensor unchanged.

    An error calls the tensor `subject`. After each read, `record` is given the values, what they
    were rounded to, and the number of them that were clamped.
    """
    if not _is_cast(tensor, dtype):
        return tensor
    exact_type = np.float64 if tensor.dtype.bits == 64 else np.float32
    is_narrowing = dtype.bits < np.finfo(exact_type).bits

    def refuse(problem: str, advice: str) -> TensorPackError:
        return refusal("cannot_represent", file, f"{subject} {problem}", advice)

    def elements(start: int, stop: int) -> Array:
        with np.errstate(all="ignore"):
            values: Array = read_elements(tensor, start, stop).astype(exact_type, copy=False)
            if not is_narrowing:
                return values.astype(dtype.numpy, copy=False)
            in_range, saturated = _within_range(values, dtype, saturate, refuse)
            rounded = round_to(in_range, dtype)
            if record:
                record(values, rounded.astype(exact_type), saturated)
            return rounded

    return tensor.derive(from_elements(dtype, tensor.shape, elements, tensor.order), dtype)


def round_to(values: Array, dtype: DType) -> Array:
    """Round floats to `dtype` once.

    ml_dtypes takes a double through float32, which would round it twice. Rounding to float32 "to
    odd" first is harmless: it cuts toward zero, and sets the last bit if anything was lost.
    """
    if values.itemsize == 8 and dtype.bits < 32:
        singles = values.astype(np.float32)
        bit_patterns = singles.view(np.uint32)
        went_away_from_zero = np.abs(singles) > np.abs(values)
        bit_patterns -= went_away_from_zero.astype(np.uint32)
        is_inexact = singles != values
        bit_patterns |= is_inexact.astype(np.uint32)
        values = singles
    return values.astype(dtype.numpy)


class _Limits(NamedTuple):
    """What a floating type can hold."""

    largest: float
    overflows_from: float  # the least value that would round to more than `largest`
    has_inf: bool
    has_nan: bool


@cache
def _limits(dtype: DType) -> _Limits:
    if dtype.in_numpy:
        info: Any = np.finfo(dtype.numpy)
    else:
        import ml_dtypes

        info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    largest = float(info.max)
    last_step = 2.0 ** (np.floor(np.log2(largest)) - info.nmant)
    halfway = largest + last_step / 2
    # A value exactly halfway rounds to the even neighbour, which may be `largest` itself.
    largest_is_even = largest / last_step % 2 == 0
    overflows_from = np.nextafter(halfway, np.inf) if largest_is_even else halfway

    inf, nan = np.array([np.inf, np.nan], np.float32).astype(dtype.numpy).astype(np.float32)
    return _Limits(largest, float(overflows_from), bool(np.isinf(inf)), bool(np.isnan(nan)))


def _within_range(
    values: Array, dtype: DType, saturate: bool, refuse: Callable[[str, str], TensorPackError]
) -> tuple[Array, int]:
    """The values, with those beyond the type's range clamped, and how many were clamped."""
    limits = _limits(dtype)
    largest = limits.largest
    if -largest <= values.min(initial=0) and values.max(initial=0) <= largest:  # false for NaN
        return values, 0
    if not limits.has_nan and np.isnan(values).any():
        raise refuse(f"holds NaN, which {dtype.name} cannot hold", "Use a wider type.")

    # The threshold may lie between two float32 values, so the comparison must be in doubles.
    overflows = np.abs(values, dtype=np.float64) >= limits.overflows_from
    if limits.has_inf:
        overflows &= np.isfinite(values)
    if overflows.any() and not saturate:
        raise refuse(
            f"holds {values[overflows][0]:.6g}, but the largest {dtype.name} is {largest:.6g}",
            "Use a wider type, or pack with --saturate to clamp such values.",
        )
    clamped = np.where(overflows, np.clip(values, -largest, largest), values)
    return clamped, int(overflows.sum())
