"""The picture that `show --plot` draws: the tensor on the left, and its histogram on the right.

The tensor's shape and attributes decide how it is drawn. `tiles` draws images and a convolution's
filters side by side, and `charts` draws a vector as a line and anything else as a heat map.
`colours` holds what the two share. matplotlib is optional, so it is imported only to draw.
"""

import os
import warnings
from typing import Any

from tensorpack._analysis.histogram import histogram_of
from tensorpack._analysis.plot.charts import draw_heat_map, draw_histogram, draw_line
from tensorpack._analysis.plot.tiles import draw_filters, draw_images, holds_images, read_filters
from tensorpack._analysis.stats import TensorStats
from tensorpack._base.errors import import_extra, refusal
from tensorpack._base.notes import shape_text
from tensorpack._io.local import LocalInput
from tensorpack._io.locate import Location
from tensorpack._io.output import atomic_file
from tensorpack._tensor.core import Tensor, order_matters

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
    draw_histogram(histogram_axes, tensor, summary, histogram_of(tensor, summary, _HISTOGRAM_BINS))
    with atomic_file(target) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may be in a script that the font lacks
        figure.savefig(file, format="png", metadata={"Software": None})


def _heading(title: str, summary: TensorStats) -> str:
    heading = f"{title}: {summary.dtype}, {shape_text(summary.shape)}"
    if summary.nan or summary.inf:
        heading += f", {summary.nan:,} NaN and {summary.inf:,} Inf (green)"
    return heading


def _draw_tensor(axes: Any, tensor: Tensor, summary: TensorStats) -> None:
    if holds_images(tensor):
        draw_images(axes, tensor)
        return
    filters = read_filters(tensor)
    if filters is not None:
        draw_filters(axes, filters, total=tensor.shape[0])
    elif order_matters(tensor.shape):
        draw_heat_map(axes, tensor, summary)
    else:
        # At most one axis is longer than 1, as in a bias or one of MATLAB's row vectors.
        draw_line(axes, tensor)
