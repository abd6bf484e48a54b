"""Images and a convolution's filters, drawn side by side as the tiles of a grid."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._analysis.plot.colours import (
    CAPTION_SIZE,
    NON_FINITE_COLOUR,
    colour_map,
    draw_signed,
    read_drawable,
)
from tensorpack._base.arithmetic import align_up, ceil_div
from tensorpack._base.dtypes import Array
from tensorpack._tensor.core import Tensor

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


def holds_images(tensor: Tensor) -> bool:
    """Whether the tensor looks like channels-last images: N×H×W×C, or H×W×C for a single image."""
    if len(tensor.shape) not in (3, 4) or "layer" in tensor.attrs:
        return False
    height, width, channels = tensor.shape[-3:]
    # A weight of 3×3 kernels also ends in 3, but the axis before that is too short for a width.
    return channels in (_GREY, _RGB, _RGBA) and min(height, width) >= _SHORTEST_IMAGE_SIDE


def draw_images(axes: Any, tensor: Tensor) -> None:
    """Draw the leading images of a tensor that `holds_images`, all on one scale of brightness."""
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
        pixels = colour_map("gray")(brightness[..., 0])[..., :_RGB]
        caption += f", from {black:.3g} (black) to {white:.3g} (white)"
    else:
        pixels = _with_non_finite_marked(brightness)
        caption += f", with the last axis as RGB from {black:.3g} to {white:.3g}"
    axes.imshow(_grid(pixels, columns, border=_WHITE), interpolation="nearest")
    axes.set_title(caption, fontsize=CAPTION_SIZE)
    axes.set_axis_off()


def _read_images(tensor: Tensor, count: int, columns: int) -> Array:
    """The first `count` images as N×H×W×C, without any alpha, and no finer than can be seen."""
    height, width, _ = tensor.shape[-3:]
    batch = tensor
    if len(tensor.shape) == 3:
        batch = replace(tensor, shape=(1, *tensor.shape))
    step = ceil_div(max(height, width) * columns, _MOST_PIXELS_ACROSS)
    every_step = slice(None, None, step)
    return read_drawable(batch, slice(count), every_step, every_step, slice(_RGB))


def read_filters(tensor: Tensor) -> Array | None:
    """The leading kernels of a 2-D convolution as Out×In×H×W, or None for any other tensor."""
    shape = tensor.shape
    if len(shape) == 4 and 1 < max(shape[2:]) <= _LONGEST_KERNEL_SIDE:
        return read_drawable(tensor, slice(_MOST_FILTERS), slice(_MOST_KERNELS_PER_SIDE))
    # Torch7's SpatialConvolutionMM keeps each filter as one row of a matrix.
    match tensor.attrs.get("kernel_shape"):
        case [int(height), int(width)] if len(shape) == 2 and min(height, width) > 0:
            kernel_size = height * width
            if shape[1] % kernel_size == 0:
                leading_kernels = slice(_MOST_KERNELS_PER_SIDE * kernel_size)
                rows = read_drawable(tensor, slice(_MOST_FILTERS), leading_kernels)
                return rows.reshape(len(rows), -1, height, width)
    return None


def draw_filters(axes: Any, filters: Array, total: int) -> None:
    """Draw what `read_filters` gave, of a weight that has `total` filters."""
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
    axes.set_title(caption, fontsize=CAPTION_SIZE)
    axes.set_axis_off()


def _draw_rgb_tiles(axes: Any, tiles: Array, columns: int) -> None:
    """Zero is mid-grey, and each tile's largest magnitude is at full or no brightness."""
    peaks = np.abs(np.nan_to_num(tiles)).max(axis=(1, 2, 3), keepdims=True)
    brightness = 0.5 + 0.5 * tiles / np.where(peaks > 0, peaks, 1)
    pixels = _with_non_finite_marked(brightness)
    axes.imshow(_grid(pixels, columns, border=_WHITE), interpolation="nearest")


def _draw_signed_tiles(axes: Any, tiles: Array, columns: int) -> None:
    count, height, width, _ = tiles.shape
    draw_signed(axes, _grid(tiles, columns, border=0.0)[..., 0], aspect="equal")
    # The borders are as white as a weight of zero, so a line is ruled along each.
    for row in range(ceil_div(count, columns) + 1):
        axes.axhline(row * (height + 1), color="0.3", linewidth=0.6)
    for column in range(columns + 1):
        axes.axvline(column * (width + 1), color="0.3", linewidth=0.6)


def _with_non_finite_marked(pixels: Array) -> Array:
    """RGB pixels, with green for each pixel that has a NaN in any channel."""
    return np.where(np.isnan(pixels).any(axis=-1, keepdims=True), NON_FINITE_COLOUR, pixels)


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
