"""A histogram of a tensor's finite values."""

from dataclasses import dataclass

import numpy as np

from tensorpack._analysis.stats import TensorStats
from tensorpack._analysis.values import to_real
from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import Tensor, element_chunks


@dataclass(frozen=True)
class Histogram:
    """There is one more edge than there are counts. Both are empty if no value is finite."""

    edges: Array
    counts: Array


def histogram_of(tensor: Tensor, summary: TensorStats, most_bins: int) -> Histogram:
    """Count the values in equal bins, from the summary's minimum to its maximum."""
    lowest = summary.min
    highest = summary.max
    if lowest is None or highest is None:
        return Histogram(np.empty(0), np.empty(0, np.int64))
    if tensor.dtype.kind in ("int", "uint", "bool") and highest - lowest < most_bins:
        # There are few enough integers to give each a bin of its own.
        bin_count = highest - lowest + 1
        edges = float(lowest) + np.arange(bin_count + 1)
    else:
        edges = _even_edges(lowest, highest, most_bins if lowest < highest else 1)
    counts = np.zeros(len(edges) - 1, np.int64)
    for chunk in element_chunks(tensor):
        values = to_real(chunk)
        counts += np.histogram(values[np.isfinite(values)], edges)[0]
    return Histogram(edges, counts)


def _even_edges(lowest: float, highest: float, bin_count: int) -> Array:
    # The two ends are blended, because their difference may overflow.
    fractions = np.linspace(0, 1, bin_count + 1)
    edges = float(lowest) * (1 - fractions) + float(highest) * fractions
    # Where the ends are very close, rounding can put an edge out of range or out of order.
    return np.sort(np.clip(edges, lowest, highest))
