"""How values become colours, and how they are made safe to draw."""

from typing import Any

import numpy as np

from tensorpack._analysis.values import to_real
from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.indexing import take

# No colour scale here has any green, so green can stand for NaN and Inf.
NON_FINITE_COLOUR = (0.0, 0.75, 0.0)
DATA_COLOUR = "#3b6ea5"
CAPTION_SIZE = 10  # points

# matplotlib's own arithmetic overflows on larger values.
LARGEST_DRAWABLE = 1e300

# Among many values, a few outliers would leave all the others white. So the colour scale ends at
# this percentile of the magnitudes.
_SCALE_PERCENTILE = 99.5
_FEWEST_VALUES_FOR_PERCENTILE = 1001


def drawable(values: Array) -> Array:
    """The values as float64 that matplotlib can take, with NaN in place of each NaN and Inf."""
    reals = to_real(values)
    return np.where(np.isfinite(reals), reals.clip(-LARGEST_DRAWABLE, LARGEST_DRAWABLE), np.nan)


def read_drawable(tensor: Tensor, *cuts: slice) -> Array:
    """A slice of the tensor's leading axes, as `drawable` values."""
    return drawable(take(tensor, (*cuts, ...)))


def colour_map(name: str) -> Any:
    """One of matplotlib's colour maps, with NaN in green."""
    import matplotlib

    return matplotlib.colormaps[name].with_extremes(bad=NON_FINITE_COLOUR)


def draw_signed(axes: Any, matrix: Array, **imshow_options: Any) -> None:
    """Draw a matrix with zero in white, negative values in blue and positive values in red."""
    magnitudes = np.abs(matrix[~np.isnan(matrix)])
    peak = float(magnitudes.max(initial=0))
    limit = _scale_limit(magnitudes, peak)
    image = axes.imshow(
        matrix,
        colour_map("RdBu_r"),
        vmin=-limit,
        vmax=limit,
        interpolation="none",
        **imshow_options,
    )
    # Pointed ends on the colour bar say that some values lie beyond it.
    axes.figure.colorbar(image, ax=axes, extend="both" if peak > limit else "neither")


def _scale_limit(magnitudes: Array, peak: float) -> float:
    """The magnitude that gets the strongest colour. It is never 0."""
    if len(magnitudes) >= _FEWEST_VALUES_FOR_PERCENTILE:
        percentile = float(np.percentile(magnitudes, _SCALE_PERCENTILE))
        if percentile > 0:
            return percentile
    return peak if peak > 0 else 1.0
