"""The picture that `show --plot` draws: the tensor on the left, and its histogram on the right.

The tensor's shape and attributes decide how it is drawn. Images and a convolution's filters are
tiles side by side, a vector is a line, and anything else is a heat map. matplotlib is optional, so
it is imported only to draw.
"""

import math
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._analysis.histogram import Histogram, histogram_of
from tensorpack._analysis.stats import TensorStats
from tensorpack._analysis.values import to_real
from tensorpack._base.arithmetic import align_up, ceil_div
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import import_extra, refusal
from tensorpack._base.notes import shape_text
from tensorpack._io.local import LocalInput
from tensorpack._io.locate import Location
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._tensor.axes import Unfit, has_own_axes, standard_move
from tensorpack._tensor.core import Shape, Tensor, element_chunks, order_matters
from tensorpack._tensor.layer import CONVOLUTIONS, kind_of
from tensorpack._tensor.views import take

_PNG_MAGIC = b"\x89PNG"
_HISTOGRAM_BINS = 80


def _import_figure_class() -> Any:
    # A Figure that is made without pyplot needs no display, and leaves no global state.
    return import_extra("matplotlib.figure", "plot", "drawing a plot").Figure


def check_plot(target: Location) -> None:
    """Refuse, before any work, a picture that cannot be drawn or would replace something else."""
    _import_figure_class()
    if not isinstance(target, str | os.PathLike):
        return
    path = os.fsdecode(target)
    if not path.lower().endswith(".png"):
        cause = "a plot is written as a PNG file"
        raise refusal("bad_argument", path, cause, "Give a name that ends in .png.")
    if not os.path.isfile(path):
        return
    with LocalInput(path) as existing:
        if existing.size and existing.head(len(_PNG_MAGIC)) != _PNG_MAGIC:
            cause = "a file that is not a PNG is already there"
            raise refusal("would_overwrite", path, cause, "Choose another name.")


def write_plot(
    target: Location, source_name: str, title: str, tensor: Tensor, summary: TensorStats
) -> None:
    """Draw a tensor of the file `source_name`, and write the picture to `target` as a PNG."""
    if not tensor.size or tensor.dtype.kind == "string":
        cause = f"{title!r} has no numbers to draw"
        raise refusal("bad_argument", source_name, cause, "Choose another tensor or index.")
    figure = _import_figure_class()(figsize=(9, 4), dpi=100, layout="constrained")
    # matplotlib would take dollar signs in a tensor's name for a formula.
    figure.suptitle(_heading(title, summary), parse_math=False)
    tensor_axes, histogram_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_tensor(tensor_axes, tensor, summary)
    _draw_histogram(histogram_axes, tensor, summary, histogram_of(tensor, summary, _HISTOGRAM_BINS))
    with atomic_file(Target(target)) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may be in a script that the font lacks
        figure.savefig(file, format="png", metadata={"Software": None})


def _heading(title: str, summary: TensorStats) -> str:
    heading = f"{title}: {summary.dtype}, {shape_text(summary.shape)}"
    if summary.nan or summary.inf:
        heading += f", {summary.nan:,} NaN and {summary.inf:,} Inf (green)"
    return heading


def _draw_tensor(axes: Any, tensor: Tensor, summary: TensorStats) -> None:
    if _holds_images(tensor):
        _draw_images(axes, tensor)
        return
    weight = _with_filters_first(tensor)
    filters = _read_filters(weight)
    if filters is not None:
        _draw_filters(axes, filters, total=weight.shape[0])
    elif order_matters(tensor.shape):
        _draw_heat_map(axes, tensor, summary)
    else:
        # At most one axis is longer than 1, as in a bias or one of MATLAB's row vectors.
        _draw_line(axes, tensor)


# The drawings that have axes: a line, a heat map and a histogram.

# The drawing is about 500 pixels wide, so finer detail than this could not be seen.
_MOST_CELLS_PER_SIDE = 512
_MOST_LINE_POINTS = 2048
# Up to here, the points of a line are far enough apart to get a dot each.
_MOST_DOTTED_POINTS = 128


def _draw_line(axes: Any, vector: Tensor) -> None:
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
        values = _drawable(chunk)
        stretches = (chunk_start + np.arange(len(values))) // stretch_length
        # fmin and fmax pass over NaN.
        np.fmin.at(lowest, stretches, values)
        np.fmax.at(highest, stretches, values)
        has_non_finite[stretches[np.isnan(values)]] = True
        chunk_start += len(values)

    extremes = np.column_stack((lowest, highest)).ravel()
    marker = "." if vector.size <= _MOST_DOTTED_POINTS else ""
    axes.plot(starts.repeat(2), extremes, color=_DATA_COLOUR, linewidth=1, marker=marker)
    # With this transform, 0 and 1 are the bottom and the top of the axes.
    full_height = axes.get_xaxis_transform()
    axes.vlines(
        starts[has_non_finite], 0, 1, color=_NON_FINITE_COLOUR, linewidth=2, transform=full_height
    )
    if stretch_length > 1:
        axes.set_title(f"the range of every {stretch_length:,} values", fontsize=_CAPTION_SIZE)
    axes.set(xlabel="index", ylabel=_value_label(vector))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_heat_map(axes: Any, tensor: Tensor, summary: TensorStats) -> None:
    """Axis 0 runs down, and all other axes across. A large tensor is sampled at even steps."""
    row_count = tensor.shape[0]
    column_count = math.prod(tensor.shape[1:])
    cuts = [slice(None, None, step) for step in _sampling_steps(tensor.shape)]
    sample = _read_drawable(tensor, *cuts)
    # The extent labels the axes with the tensor's own indices, and not the sample's.
    extent = (-0.5, column_count - 0.5, row_count - 0.5, -0.5)
    _draw_signed(axes, sample.reshape(len(sample), -1), aspect="auto", extent=extent)
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set(ylabel="axis 0", xlabel="axis 1" if len(tensor.shape) == 2 else "the other axes")
    if sample.size < tensor.size:
        axes.set_title(f"a sample of {sample.size:,} values", fontsize=_CAPTION_SIZE)

    # The sample may have missed every NaN and Inf, so the first of each gets a cross.
    for index in (summary.first_nan, summary.first_inf):
        if index is not None:
            row, column = divmod(int(np.ravel_multi_index(index, tensor.shape)), column_count)
            axes.plot(
                column,
                row,
                "x",
                color=_NON_FINITE_COLOUR,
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


def _draw_histogram(axes: Any, tensor: Tensor, summary: TensorStats, histogram: Histogram) -> None:
    if len(histogram.counts):
        edges = histogram.edges.clip(-_LARGEST_DRAWABLE, _LARGEST_DRAWABLE)
        axes.stairs(histogram.counts, edges, fill=True, color=_DATA_COLOUR)
        caption = f"mean {summary.mean:.3g}, deviation {summary.std:.3g}"
        axes.set_title(caption, fontsize=_CAPTION_SIZE)
        # On a logarithmic scale that starts just below 1, a single outlier has a visible bar.
        axes.set_yscale("log")
        axes.set_ylim(bottom=0.7)
    axes.set(xlabel=_value_label(tensor), ylabel="count")
    axes.spines[["top", "right"]].set_visible(False)


def _value_label(tensor: Tensor) -> str:
    return "magnitude" if tensor.dtype.kind == "complex" else "value"


# Images and a convolution's filters, drawn side by side as the tiles of a grid.

# Numbers of channels.
_GREY = 1
_RGB = 3
_RGBA = 4

# More tiles than these would be too small to make out.
_MOST_FILTERS = 96  # AlexNet's first layer has 96
_MOST_KERNELS_PER_SIDE = 16
_MOST_IMAGES = 48
_MOST_PIXELS_ACROSS = 512

# A longer side is taken for a feature map's, and not a kernel's.
_LONGEST_KERNEL_SIDE = 32
# The digits of scikit-learn, at 8×8, are about the smallest images in use.
_SHORTEST_IMAGE_SIDE = 8

# The drawing area is about this many times as wide as it is high.
_AREA_ASPECT = 1.5
_WHITE = 1.0


def _holds_images(tensor: Tensor) -> bool:
    """Whether the tensor looks like channels-last images: N×H×W×C, or H×W×C for a single image."""
    if len(tensor.shape) not in (3, 4) or kind_of(tensor.attrs) is not None:
        return False
    height, width, channels = tensor.shape[-3:]
    # A weight of 3×3 kernels also ends in 3, but the axis before that is too short for a width.
    return channels in (_GREY, _RGB, _RGBA) and min(height, width) >= _SHORTEST_IMAGE_SIDE


def _draw_images(axes: Any, tensor: Tensor) -> None:
    """Draw the leading images of a tensor that `_holds_images`, all on one scale of brightness."""
    total = tensor.shape[0] if len(tensor.shape) == 4 else 1
    count = min(total, _MOST_IMAGES)
    columns = _column_count(count)
    images = _read_images(tensor, count, columns)
    finite = images[~np.isnan(images)]
    black = float(finite.min()) if finite.size else 0.0
    white = float(finite.max()) if finite.size else 0.0
    brightness = (images - black) / (white - black or 1.0)

    caption = _count_text(count, total, "image")
    if images.shape[-1] == _GREY:
        pixels = _colour_map("gray")(brightness[..., 0])[..., :_RGB]
        caption += f", from {black:.3g} (black) to {white:.3g} (white)"
    else:
        pixels = _with_non_finite_marked(brightness)
        caption += f", with the last axis as RGB from {black:.3g} to {white:.3g}"
    axes.imshow(_grid(pixels, columns, border=_WHITE), interpolation="nearest")
    axes.set_title(caption, fontsize=_CAPTION_SIZE)
    axes.set_axis_off()


def _read_images(tensor: Tensor, count: int, columns: int) -> Array:
    """The first `count` images as N×H×W×C, without any alpha, and no finer than can be seen."""
    height, width, _ = tensor.shape[-3:]
    batch = tensor
    if len(tensor.shape) == 3:
        batch = replace(tensor, shape=(1, *tensor.shape))
    step = ceil_div(max(height, width) * columns, _MOST_PIXELS_ACROSS)
    every_step = slice(None, None, step)
    return _read_drawable(batch, slice(count), every_step, every_step, slice(_RGB))


def _with_filters_first(tensor: Tensor) -> Tensor:
    """A kernel that states other axes, as Keras's does, with the standard ones."""
    if has_own_axes(tensor.attrs) and kind_of(tensor.attrs) in CONVOLUTIONS:
        with suppress(Unfit):
            return standard_move(tensor).apply(tensor)
    return tensor


def _read_filters(tensor: Tensor) -> Array | None:
    """The leading kernels of a 2-D convolution as Out×In×H×W, or None for any other tensor."""
    shape = tensor.shape
    if len(shape) == 4 and 1 < max(shape[2:]) <= _LONGEST_KERNEL_SIDE:
        return _read_drawable(tensor, slice(_MOST_FILTERS), slice(_MOST_KERNELS_PER_SIDE))
    # Torch7's SpatialConvolutionMM keeps each filter as one row of a matrix.
    match tensor.attrs.get("kernel_shape"):
        case [int(height), int(width)] if len(shape) == 2 and min(height, width) > 0:
            kernel_size = height * width
            if shape[1] % kernel_size == 0:
                leading_kernels = slice(_MOST_KERNELS_PER_SIDE * kernel_size)
                rows = _read_drawable(tensor, slice(_MOST_FILTERS), leading_kernels)
                return rows.reshape(len(rows), -1, height, width)
    return None


def _draw_filters(axes: Any, filters: Array, total: int) -> None:
    """Draw what `_read_filters` gave, of a weight that has `total` filters."""
    count, channels, height, width = filters.shape
    if channels in (_GREY, _RGB):
        # The filters of a first layer look at images, so each filter is drawn as an image.
        tiles = filters.transpose(0, 2, 3, 1)
        caption = _count_text(count, total, "filter")
        if channels == _RGB:
            _draw_rgb_tiles(axes, tiles, _column_count(count))
            caption += ", inputs as RGB, each scaled to its peak"
        else:
            _draw_signed_tiles(axes, tiles, _column_count(count))
    else:
        # A row of kernels for each filter, and a column for each input.
        count = min(count, _MOST_KERNELS_PER_SIDE)
        _draw_signed_tiles(axes, filters[:count].reshape(-1, height, width, 1), channels)
        caption = f"kernels [:{count}, :{channels}]: axis 0 down, axis 1 across"
    axes.set_title(caption, fontsize=_CAPTION_SIZE)
    axes.set_axis_off()


def _draw_rgb_tiles(axes: Any, tiles: Array, columns: int) -> None:
    """Zero is mid-grey, and each tile's largest magnitude is at full or no brightness."""
    peaks = np.abs(np.nan_to_num(tiles)).max(axis=(1, 2, 3), keepdims=True)
    brightness = 0.5 + 0.5 * tiles / np.where(peaks > 0, peaks, 1)
    pixels = _with_non_finite_marked(brightness)
    axes.imshow(_grid(pixels, columns, border=_WHITE), interpolation="nearest")


def _draw_signed_tiles(axes: Any, tiles: Array, columns: int) -> None:
    count, height, width, _ = tiles.shape
    _draw_signed(axes, _grid(tiles, columns, border=0.0)[..., 0], aspect="equal")
    # The borders are as white as a weight of zero, so a line is ruled along each.
    for row in range(ceil_div(count, columns) + 1):
        axes.axhline(row * (height + 1), color="0.3", linewidth=0.6)
    for column in range(columns + 1):
        axes.axvline(column * (width + 1), color="0.3", linewidth=0.6)


def _with_non_finite_marked(pixels: Array) -> Array:
    """RGB pixels, with green for each pixel that has a NaN in any channel."""
    return np.where(np.isnan(pixels).any(axis=-1, keepdims=True), _NON_FINITE_COLOUR, pixels)


def _count_text(count: int, total: int, noun: str) -> str:
    if count < total:
        return f"{count} of {total:,} {noun}s"
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _column_count(tile_count: int) -> int:
    """How many columns fill the drawing area best. Somewhat fewer will do, if no row is short."""
    ideal = math.ceil(math.sqrt(_AREA_ASPECT * tile_count))
    for columns in range(ideal, ideal // 2, -1):
        if tile_count % columns == 0:
            return columns
    return min(ideal, tile_count)


def _grid(tiles: Array, columns: int, border: float) -> Array:
    """Lay N×H×W×C tiles out in rows, with one cell of the value `border` around each tile."""
    blank_tiles = align_up(len(tiles), columns) - len(tiles)
    # Each tile gets a border above it and to its left, and the whole grid gets the other two.
    bordered = np.pad(tiles, ((0, blank_tiles), (1, 0), (1, 0), (0, 0)), constant_values=border)
    _, height, width, channels = bordered.shape
    rows = bordered.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    grid = rows.reshape(-1, columns * width, channels)
    return np.pad(grid, ((0, 1), (0, 1), (0, 0)), constant_values=border)


# How values become colours, and how they are made safe to draw.

# No colour scale here has any green, so green can stand for NaN and Inf.
_NON_FINITE_COLOUR = (0.0, 0.75, 0.0)
_DATA_COLOUR = "#3b6ea5"
_CAPTION_SIZE = 10  # points

# matplotlib's own arithmetic overflows on larger values.
_LARGEST_DRAWABLE = 1e300

# Among many values, a few outliers would leave all the others white. So the colour scale ends at
# this percentile of the magnitudes.
_SCALE_PERCENTILE = 99.5
_FEWEST_VALUES_FOR_PERCENTILE = 1001


def _drawable(values: Array) -> Array:
    """The values as float64 that matplotlib can take, with NaN in place of each NaN and Inf."""
    reals = to_real(values)
    return np.where(np.isfinite(reals), reals.clip(-_LARGEST_DRAWABLE, _LARGEST_DRAWABLE), np.nan)


def _read_drawable(tensor: Tensor, *cuts: slice) -> Array:
    """A slice of the tensor's leading axes, as `_drawable` values."""
    return _drawable(take(tensor, (*cuts, ...)))


def _colour_map(name: str) -> Any:
    """One of matplotlib's colour maps, with NaN in green."""
    import matplotlib

    return matplotlib.colormaps[name].with_extremes(bad=_NON_FINITE_COLOUR)


def _draw_signed(axes: Any, matrix: Array, **imshow_options: Any) -> None:
    """Draw a matrix with zero in white, negative values in blue and positive values in red."""
    magnitudes = np.abs(matrix[~np.isnan(matrix)])
    peak = float(magnitudes.max(initial=0))
    limit = _scale_limit(magnitudes, peak)
    image = axes.imshow(
        matrix,
        _colour_map("RdBu_r"),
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
