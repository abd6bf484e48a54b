"""The drawings that have axes: a line, a heat map and a histogram."""

import math
from typing import Any

import numpy as np

from tensorpack._analysis.histogram import Histogram
from tensorpack._analysis.plot.colours import (
    CAPTION_SIZE,
    DATA_COLOUR,
    LARGEST_DRAWABLE,
    NON_FINITE_COLOUR,
    draw_signed,
    drawable,
    read_drawable,
)
from tensorpack._analysis.stats import TensorStats
from tensorpack._base.arithmetic import ceil_div
from tensorpack._tensor.core import Shape, Tensor, element_chunks

# The drawing is about 500 pixels wide, so finer detail than this could not be seen.
_MOST_CELLS_PER_SIDE = 512
_MOST_LINE_POINTS = 2048
# Up to here, the points of a line are far enough apart to get a dot each.
_MOST_DOTTED_POINTS = 128


def draw_line(axes: Any, vector: Tensor) -> None:
    """Draw each value against its index, with a green bar at each NaN and Inf.

    A long vector is cut into stretches, and the line passes through the lowest and the highest
    value of each stretch. Sampling would lose the outliers, which are what one looks for.
    """
    stretch_length = ceil_div(vector.size, _MOST_LINE_POINTS)
    starts = np.arange(0, vector.size, stretch_length)
    lowest = np.full(len(starts), np.nan)
    highest = np.full(len(starts), np.nan)
    has_non_finite = np.zeros(len(starts), bool)
    chunk_start = 0
    for chunk in element_chunks(vector):
        values = drawable(chunk)
        stretches = (chunk_start + np.arange(len(values))) // stretch_length
        # fmin and fmax pass over NaN.
        np.fmin.at(lowest, stretches, values)
        np.fmax.at(highest, stretches, values)
        has_non_finite[stretches[np.isnan(values)]] = True
        chunk_start += len(values)

    extremes = np.column_stack((lowest, highest)).ravel()
    marker = "." if vector.size <= _MOST_DOTTED_POINTS else ""
    axes.plot(starts.repeat(2), extremes, color=DATA_COLOUR, linewidth=1, marker=marker)
    # With this transform, 0 and 1 are the bottom and the top of the axes.
    full_height = axes.get_xaxis_transform()
    axes.vlines(
        starts[has_non_finite], 0, 1, color=NON_FINITE_COLOUR, linewidth=2, transform=full_height
    )
    if stretch_length > 1:
        axes.set_title(f"the range of every {stretch_length:,} values", fontsize=CAPTION_SIZE)
    axes.set(xlabel="index", ylabel=_value_label(vector))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6)
    axes.spines[["top", "right"]].set_visible(False)


def draw_heat_map(axes: Any, tensor: Tensor, summary: TensorStats) -> None:
    """Axis 0 runs down, and all other axes across. A large tensor is sampled at even steps."""
    row_count = tensor.shape[0]
    column_count = math.prod(tensor.shape[1:])
    cuts = [slice(None, None, step) for step in _sampling_steps(tensor.shape)]
    sample = read_drawable(tensor, *cuts)
    # The extent labels the axes with the tensor's own indices, and not the sample's.
    extent = (-0.5, column_count - 0.5, row_count - 0.5, -0.5)
    draw_signed(axes, sample.reshape(len(sample), -1), aspect="auto", extent=extent)
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set(ylabel="axis 0", xlabel="axis 1" if len(tensor.shape) == 2 else "the other axes")
    if sample.size < tensor.size:
        axes.set_title(f"a sample of {sample.size:,} values", fontsize=CAPTION_SIZE)

    # The sample may have missed every NaN and Inf, so the first of each gets a cross.
    for index in (summary.first_nan, summary.first_inf):
        if index is not None:
            row, column = divmod(int(np.ravel_multi_index(index, tensor.shape)), column_count)
            axes.plot(
                column,
                row,
                "x",
                color=NON_FINITE_COLOUR,
                markeredgewidth=3,
                markersize=10,
                clip_on=False,
            )


def _sampling_steps(shape: Shape) -> list[int]:
    """A step for each axis that keeps both sides of the heat map within `_MOST_CELLS_PER_SIDE`."""
    column_lengths = list(shape[1:])
    column_steps = [1] * len(column_lengths)
    while math.prod(column_lengths) > _MOST_CELLS_PER_SIDE:
        longest = column_lengths.index(max(column_lengths))
        column_steps[longest] *= 2
        column_lengths[longest] = ceil_div(column_lengths[longest], 2)
    return [ceil_div(shape[0], _MOST_CELLS_PER_SIDE), *column_steps]


def draw_histogram(axes: Any, tensor: Tensor, summary: TensorStats, histogram: Histogram) -> None:
    if len(histogram.counts):
        edges = histogram.edges.clip(-LARGEST_DRAWABLE, LARGEST_DRAWABLE)
        axes.stairs(histogram.counts, edges, fill=True, color=DATA_COLOUR)
        caption = f"mean {summary.mean:.3g}, deviation {summary.std:.3g}"
        axes.set_title(caption, fontsize=CAPTION_SIZE)
        # On a logarithmic scale that starts just below 1, a single outlier has a visible bar.
        axes.set_yscale("log")
        axes.set_ylim(bottom=0.7)
    axes.set(xlabel=_value_label(tensor), ylabel="count")
    axes.spines[["top", "right"]].set_visible(False)


def _value_label(tensor: Tensor) -> str:
    return "magnitude" if tensor.dtype.kind == "complex" else "value"
