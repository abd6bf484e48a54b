"""The distributions that the values of one tensor may follow, and how common each is.

There are two families. Weights and biases lie around zero, on some scale. A normalization's gains
and variances lie in a hump away from zero. Each family has members over a wide range of scales.

A distribution is a table of chances over bins of magnitude. Magnitudes are measured in octaves,
which are their base-2 logarithms. The shares and scales here are empirical, and
`python -m benchmarks.doctor_accuracy --tuning` tests a change to them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorpack._base.dtypes import Array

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


BIN_EDGES = _bin_edges()
_EDGES_IN_OCTAVES = np.log2(BIN_EDGES)
_BIN_MIDDLES = (_EDGES_IN_OCTAVES[1:] + _EDGES_IN_OCTAVES[:-1]) / 2
_BIN_WIDTHS = np.diff(_EDGES_IN_OCTAVES)


@dataclass(frozen=True)
class Distributions:
    # A row for each distribution, with a column for each positive bin and then each negative bin.
    chances: Array
    priors: Array  # the share of tensors that follow each distribution


@cache
def all_distributions() -> Distributions:
    groups = [*_around_zero(), *_away_from_zero()]
    return Distributions(
        chances=np.vstack([group.chances for group in groups]),
        priors=np.concatenate([group.priors for group in groups]),
    )


def _around_zero() -> Iterator[Distributions]:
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


def _away_from_zero() -> Iterator[Distributions]:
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
) -> Distributions:
    """A distribution for each row of densities. The rows split `share` by their popularity."""
    masses = densities * _BIN_WIDTHS
    masses /= masses.sum(axis=1, keepdims=True)
    return Distributions(
        chances=np.hstack((masses * (1 - negative_chance), masses * negative_chance)),
        priors=_SHARE_PER_SHAPE * share * popularity / popularity.sum(),
    )
