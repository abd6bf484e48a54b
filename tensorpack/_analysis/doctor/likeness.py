"""How much values look like weights, in bits of evidence over random bytes.

Weights that lie together share a scale. So the likelihood of a run of values is worked out under
each of the `distributions`, and averaged by how common each distribution is. The evidence is the
base-2 logarithm of that likelihood divided by the likelihood of the same bytes at random. Since the
bytes are the same whatever the element type, the evidence for different types can be compared.
"""

import math
from functools import cache

import numpy as np

from tensorpack._analysis.doctor.distributions import BIN_EDGES, all_distributions
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import Array, DType

# The floating types that a dump may hold, commonest first.
MANTISSA_BITS = {"float32": 23, "float64": 52, "float16": 10, "bfloat16": 7}

# A value falls in a positive bin, a negative bin, or one of two special bins after those. A stray
# is NaN, Inf or a value beyond the bins' range.
_BINS_PER_SIGN = len(BIN_EDGES) - 1
_STRAY_BIN = 2 * _BINS_PER_SIGN
_ZERO_BIN = _STRAY_BIN + 1
# The share of a tensor's values that may be any bytes at all. One odd value thus costs 9 bits.
_STRAY_SHARE = 2.0**-9
# The chance that a value starts another tensor, which may be on another scale.
_NEW_TENSOR_CHANCE = 2.0**-8

# Below this octave float16 is subnormal, and its values are evenly spaced.
_LOWEST_NORMAL_FLOAT16_OCTAVE = -14
# The mantissa bits that a value uses if it was cast up from float32, float16 or bfloat16, or if it
# is a round number.
_SHORT_MANTISSAS = (23, 10, 7, 3)
# The bits that it takes to say that mantissas are short, and which of those lengths they have.
_SHORT_MANTISSA_COST = 3
# The bits that it takes to give the centre and the spread that were fitted to a run of integers.
_INTEGER_FIT_COST = 12
# In a shorter run, zeros could fall in every other place by chance.
_SHORTEST_ALTERNATION = 16


def weight_evidence(values: Array, dtype: DType) -> float:
    """The evidence that a short run of values is part of a tensor."""
    if not len(values):
        return 0.0
    if dtype.kind != "float":
        return _integer_evidence(values, dtype)
    bins = _bins_of(values)
    in_range = values[bins < _STRAY_BIN]
    return float(
        _magnitude_evidence(bins, dtype)
        + _zero_evidence(bins, dtype)
        + _short_mantissa_evidence(in_range, dtype)
    )


def header_evidence(values: Array, dtype: DType) -> Array:
    """Element n is the evidence gained by taking the first n values for a header.

    A first tensor on an unusual scale is not a header, so the distribution may change at any value.
    A header is not looked for before integers, and for them only element 0 is given.
    """
    if dtype.kind != "float":
        return np.zeros(min(len(values), 1))
    priors = all_distributions().priors
    evidence_table = _evidence_table(dtype)
    bins = _bins_of(values).tolist()
    # This is the backward pass of a hidden Markov model, whose state is the distribution.
    # `likelihoods` is of the values from `position` on, for each state, relative to their mean.
    likelihoods = np.ones(len(priors))
    evidence_from = np.zeros(len(values))
    evidence = 0.0
    for position in reversed(range(len(bins))):
        of_later_values = (1 - _NEW_TENSOR_CHANCE) * likelihoods + _NEW_TENSOR_CHANCE
        likelihoods = np.exp2(evidence_table[bins[position]]) * of_later_values
        mean_likelihood = likelihoods @ priors
        likelihoods /= mean_likelihood
        evidence += np.log2(mean_likelihood)
        evidence_from[position] = evidence
    return evidence_from - evidence


def _bins_of(values: Array) -> Array:
    doubles = to_double(values)
    magnitude_bins = np.searchsorted(BIN_EDGES, np.abs(doubles), "right") - 1
    bins = np.where(doubles < 0, magnitude_bins + _BINS_PER_SIGN, magnitude_bins)
    bins[(magnitude_bins < 0) | (magnitude_bins >= _BINS_PER_SIGN)] = _STRAY_BIN
    bins[doubles == 0] = _ZERO_BIN
    return bins


@cache
def _evidence_table(dtype: DType) -> Array:
    """The evidence from one value, with a row for each bin and a column for each distribution."""
    chances = all_distributions().chances.T
    random_chances = np.tile(_share_of_bit_patterns(dtype), 2)[:, None]  # the same for both signs
    ratios = (1 - _STRAY_SHARE) * chances / random_chances + _STRAY_SHARE
    stray_row = np.full(ratios.shape[1], _STRAY_SHARE)
    # A zero says nothing about the scale. `_zero_evidence` accounts for zeros.
    zero_row = np.ones(ratios.shape[1])
    table: Array = np.log2(np.vstack((ratios, stray_row, zero_row))).astype(np.float32)
    return table


def _share_of_bit_patterns(dtype: DType) -> Array:
    """For each bin of one sign, the chance that random bytes give a value in that bin."""
    octaves = np.floor(np.log2(BIN_EDGES[:-1]))
    if dtype.name == "float16":
        octaves = octaves.clip(min=_LOWEST_NORMAL_FLOAT16_OCTAVE)
    spacings = 2 ** (octaves - MANTISSA_BITS[dtype.name])
    pattern_counts = np.maximum(np.diff(BIN_EDGES) / spacings, 1)
    shares: Array = pattern_counts / 2.0**dtype.bits
    return shares


def _magnitude_evidence(bins: Array, dtype: DType) -> float:
    """The evidence from the values' signs and magnitudes, averaged over the distributions."""
    used_bins, counts = np.unique(bins, return_counts=True)
    by_distribution = counts.astype(np.float32) @ _evidence_table(dtype)[used_bins]
    # The largest is taken out before leaving logarithms, so that nothing overflows.
    largest = by_distribution.max()
    mean_likelihood = np.exp2(by_distribution - largest) @ all_distributions().priors
    return float(largest + np.log2(mean_likelihood))


def _zero_evidence(bins: Array, dtype: DType) -> float:
    """The evidence from exact zeros, as in a pruned tensor. Random bytes hardly ever give one."""
    is_zero = bins == _ZERO_BIN
    if len(bins) >= _SHORTEST_ALTERNATION and is_zero[0::2].all() != is_zero[1::2].all():
        # Zeros in every other place are not values, but the low halves of a wider type.
        return 0.0
    zero_count = int(np.count_nonzero(is_zero))
    return zero_count * dtype.bits - _subset_cost(zero_count, len(bins))


def _short_mantissa_evidence(values: Array, dtype: DType) -> float:
    """Values that were cast up from a narrower type, or are round numbers, end in zero bits."""
    patterns = values.view(f"u{dtype.word}")
    best = 0.0
    for used_bits in _SHORT_MANTISSAS:
        unused_bits = MANTISSA_BITS[dtype.name] - used_bits
        if unused_bits <= 0:
            continue
        unused_mask = (1 << unused_bits) - 1
        short_count = int(np.count_nonzero((patterns & unused_mask) == 0))
        saved = short_count * unused_bits - _subset_cost(short_count, len(patterns))
        best = max(best, saved - _SHORT_MANTISSA_COST)
    return best


def _subset_cost(chosen: int, total: int) -> float:
    """The bits that it takes to say which `chosen` of `total` values have some property."""
    if not chosen:
        return 0.0
    # The entropy of the choice, and then the cost of giving the share that is chosen.
    entropy = sum(count * np.log2(total / count) for count in (chosen, total - chosen) if count)
    return float(entropy + np.log2(total + 1) / 2)


def _integer_evidence(values: Array, dtype: DType) -> float:
    """The bits saved by describing integers with a Laplace distribution that is fitted to them."""
    doubles = to_double(values)
    # Unsigned weights lie around their zero point.
    centre = np.median(doubles) if dtype.kind == "uint" else 0
    spread = np.abs(doubles - centre).mean()
    # The distribution's entropy. The added 1 keeps it from falling below 0 for a constant.
    bits_per_value = np.log2(1 + 2 * math.e * spread)
    return float(len(doubles) * (dtype.bits - bits_per_value) - _INTEGER_FIT_COST)
