"""How much values look like weights, in bits of evidence over random bytes.

Weights that lie together share a scale. So the likelihood of a run of values is worked out under
each of many distributions, and averaged by how common each distribution is. The evidence is the
base-2 logarithm of that likelihood divided by the likelihood of the same bytes at random. Since the
bytes are the same whatever the element type, the evidence for different types can be compared.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import Array, DType

# The distributions that the values of one tensor may follow, and how common each is.
#
# There are two families. Weights and biases lie around zero, on some scale. A normalization's gains
# and variances lie in a hump away from zero. Each family has members over a wide range of scales.
#
# A distribution is a table of chances over bins of magnitude. Magnitudes are measured in octaves,
# which are their base-2 logarithms. The shares and scales here are empirical, and `python -m
# benchmarks.doctor_accuracy --tuning` tests a change to them.

# No weight is expected outside these octaves, which run from about 4e-15 to 2e7.
_OCTAVES = range(-48, 24)
_BINS_PER_OCTAVE = 4
# From 1/16 to 8 the bins are finer, because a normalization's gains lie close together there.
_FINE_OCTAVES = range(-4, 3)
_BINS_PER_FINE_OCTAVE = 32

# The three shapes around zero and the hump are equally common.
_SHARE_PER_SHAPE = 0.25

# Around zero, values are usually of both signs, but some tensors are nearly all of one sign. This
# maps the chance that a value is negative to the share of tensors that have that chance.
_SIGN_SHARES = {0.5: 0.8, 0.02: 0.15, 0.98: 0.05}
# Scales are half an octave apart, and leave four octaves at each end for the tails.
_SCALES = np.arange(_OCTAVES.start + 4, _OCTAVES.stop - 4, 0.5)

# This maps the width of a hump, in octaves, to the share of humps that have that width.
_HUMP_WIDTH_SHARES = {0.03: 0.1, 0.06: 0.2, 0.12: 0.25, 0.25: 0.2, 0.5: 0.15, 1: 0.1}
# A narrower hump than this needs the fine bins. A wider one may be anywhere in these octaves.
_NARROWEST_WIDE_HUMP = 0.25
_WIDE_HUMP_OCTAVES = range(-14, 10)
_NEGATIVE_CHANCE_IN_HUMP = 0.005


def _bin_edges() -> Array:
    edges = []
    for octave in _OCTAVES:
        bin_count = _BINS_PER_FINE_OCTAVE if octave in _FINE_OCTAVES else _BINS_PER_OCTAVE
        edges.append(np.linspace(2.0**octave, 2.0 ** (octave + 1), bin_count, endpoint=False))
    return np.concatenate(edges)


_BIN_EDGES = _bin_edges()
_EDGES_IN_OCTAVES = np.log2(_BIN_EDGES)
_BIN_MIDDLES = (_EDGES_IN_OCTAVES[1:] + _EDGES_IN_OCTAVES[:-1]) / 2
_BIN_WIDTHS = np.diff(_EDGES_IN_OCTAVES)


@dataclass(frozen=True)
class _Distributions:
    # A row for each distribution, with a column for each positive bin and then each negative bin.
    chances: Array
    priors: Array  # the share of tensors that follow each distribution


@cache
def _all_distributions() -> _Distributions:
    groups = [*_around_zero(), *_away_from_zero()]
    return _Distributions(
        chances=np.vstack([group.chances for group in groups]),
        priors=np.concatenate([group.priors for group in groups]),
    )


def _around_zero() -> Iterator[_Distributions]:
    # Each bin's magnitude in units of each scale. A density per octave has this as an extra factor.
    ratio = 2.0 ** (_BIN_MIDDLES - _SCALES[:, None])
    normal = ratio * np.exp(-ratio * ratio / 2)
    laplace = ratio * np.exp(-ratio)
    cauchy = ratio / (1 + ratio * ratio)
    # Most weights are on a scale near 2**-4.5, which is 0.04.
    popularity = _bell(_SCALES, peak=-4.5, width=4, falloff=3)
    for densities in (normal, laplace, cauchy):
        for negative_chance, share in _SIGN_SHARES.items():
            yield _group(densities, negative_chance, share, popularity)


def _away_from_zero() -> Iterator[_Distributions]:
    for width, share in _HUMP_WIDTH_SHARES.items():
        octaves = _WIDE_HUMP_OCTAVES if width >= _NARROWEST_WIDE_HUMP else _FINE_OCTAVES
        centres = np.arange(octaves.start, octaves.stop, width / 2)
        # This is Student's t with 4 degrees of freedom, whose tails allow for a few outliers.
        densities = _bell(_BIN_MIDDLES, peak=centres[:, None], width=2 * width, falloff=2.5)
        # Most gains are a little below 1.
        popularity = _bell(centres, peak=-0.5, width=2.5, falloff=1.5)
        yield _group(densities, _NEGATIVE_CHANCE_IN_HUMP, share, popularity)


def _bell(points: Array, *, peak: float | Array, width: float, falloff: float) -> Array:
    """A bell curve with heavy tails, which is 1 at its peak. A larger `falloff` thins the tails."""
    heights: Array = (1 + ((points - peak) / width) ** 2) ** -falloff
    return heights


def _group(
    densities: Array, negative_chance: float, share: float, popularity: Array
) -> _Distributions:
    """A distribution for each row of densities. The rows split `share` by their popularity."""
    masses = densities * _BIN_WIDTHS
    masses /= masses.sum(axis=1, keepdims=True)
    return _Distributions(
        chances=np.hstack((masses * (1 - negative_chance), masses * negative_chance)),
        priors=_SHARE_PER_SHAPE * share * popularity / popularity.sum(),
    )


# The evidence.

# The floating types that a dump may hold, commonest first.
MANTISSA_BITS = {"float32": 23, "float64": 52, "float16": 10, "bfloat16": 7}

# A value falls in a positive bin, a negative bin, or one of two special bins after those. A stray
# is NaN, Inf or a value beyond the bins' range.
_BINS_PER_SIGN = len(_BIN_EDGES) - 1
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
    priors = _all_distributions().priors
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
    magnitude_bins = np.searchsorted(_BIN_EDGES, np.abs(doubles), "right") - 1
    bins = np.where(doubles < 0, magnitude_bins + _BINS_PER_SIGN, magnitude_bins)
    bins[(magnitude_bins < 0) | (magnitude_bins >= _BINS_PER_SIGN)] = _STRAY_BIN
    bins[doubles == 0] = _ZERO_BIN
    return bins


@cache
def _evidence_table(dtype: DType) -> Array:
    """The evidence from one value, with a row for each bin and a column for each distribution."""
    chances = _all_distributions().chances.T
    random_chances = np.tile(_share_of_bit_patterns(dtype), 2)[:, None]  # the same for both signs
    ratios = (1 - _STRAY_SHARE) * chances / random_chances + _STRAY_SHARE
    stray_row = np.full(ratios.shape[1], _STRAY_SHARE)
    # A zero says nothing about the scale. `_zero_evidence` accounts for zeros.
    zero_row = np.ones(ratios.shape[1])
    table: Array = np.log2(np.vstack((ratios, stray_row, zero_row))).astype(np.float32)
    return table


def _share_of_bit_patterns(dtype: DType) -> Array:
    """For each bin of one sign, the chance that random bytes give a value in that bin."""
    octaves = np.floor(np.log2(_BIN_EDGES[:-1]))
    if dtype.name == "float16":
        octaves = octaves.clip(min=_LOWEST_NORMAL_FLOAT16_OCTAVE)
    spacings = 2 ** (octaves - MANTISSA_BITS[dtype.name])
    pattern_counts = np.maximum(np.diff(_BIN_EDGES) / spacings, 1)
    shares: Array = pattern_counts / 2.0**dtype.bits
    return shares


def _magnitude_evidence(bins: Array, dtype: DType) -> float:
    """The evidence from the values' signs and magnitudes, averaged over the distributions."""
    used_bins, counts = np.unique(bins, return_counts=True)
    by_distribution = counts.astype(np.float32) @ _evidence_table(dtype)[used_bins]
    # The largest is taken out before leaving logarithms, so that nothing overflows.
    largest = by_distribution.max()
    mean_likelihood = np.exp2(by_distribution - largest) @ _all_distributions().priors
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
