"""`tensorpack show`."""

import click
import numpy as np

from tensorpack._analysis.show import Shown, show
from tensorpack._analysis.stats import TensorStats
from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import shape_text
from tensorpack._cli import output
from tensorpack._cli.options import json_option
from tensorpack._cli.output import number_text
from tensorpack._cli.stats import non_finite_text

# Both are counts of characters.
_LONGEST_BAR = 40
_LINE_WIDTH = 100


# An index may start with a minus sign, which click would take for an unknown option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("file")
@click.argument("name")
@click.argument("index", default="")
@click.option("--plot", metavar="OUT.png", help="Draw the tensor and its histogram in a PNG file.")
@json_option
def command(file: str, name: str, index: str, plot: str | None, as_json: bool) -> None:
    """Print a tensor's values and their histogram.

    INDEX selects a part of the tensor as in NumPy, counting from 0: '0, :, 1:3'.
    """
    if index.startswith("--"):
        # No index starts like this, so it is a misspelled option that click let through.
        raise click.NoSuchOption(index)
    shown = show(file, name, index, plot=plot)
    if as_json:
        output.print_json(shown)
        return
    _print_heading(shown)
    _print_values(shown)
    _print_figures(shown.stats)
    if len(shown.counts) > 1:
        _print_histogram(shown)
    if plot is not None:
        output.say(f"Drew {plot}")


def _print_heading(shown: Shown) -> None:
    heading = f"{shown.name}: {shown.dtype}, {shape_text(shown.shape)}"
    if shown.index:
        heading += f"; [{shown.index}] has shape {shape_text(shown.stats.shape)}"
    output.say(heading)


def _print_values(shown: Shown) -> None:
    values = np.array(shown.values, object)
    is_of_blocks = shown.dtype not in BY_NAME  # GGUF's blocks hold float32 values.
    if shown.dtype.startswith(("float", "bfloat")) or is_of_blocks:
        # As a float64, a value of a narrower type would be printed with digits that it never had.
        printed_type = np.float64 if shown.dtype == "float64" else np.float32
        with np.errstate(invalid="ignore"):  # casting a signalling NaN would warn
            values = values.astype(printed_type)
    # Complex numbers arrive as text too, and only real strings are to be put in quotes.
    spell = repr if shown.dtype == "string" else str
    text = np.array2string(
        values, max_line_width=_LINE_WIDTH, precision=6, formatter={"object": spell}
    )
    for line in text.split("\n"):
        output.say(line)
    if shown.truncated:
        corner = ", ".join(f":{length}" for length in values.shape)
        output.say(f"Only [{corner}] is shown. Give an index to see other values.")


def _print_figures(stats: TensorStats) -> None:
    if stats.min is not None:
        output.say(
            f"min {number_text(stats.min)}, max {number_text(stats.max)}, "
            f"mean {number_text(stats.mean)}, std {number_text(stats.std)}, zeros {stats.zeros:,}"
        )
    if stats.nan or stats.inf:
        output.say(non_finite_text(stats))


def _print_histogram(shown: Shown) -> None:
    largest_count = max(shown.counts)
    rows = []
    for lower_edge, count in zip(shown.edges[:-1], shown.counts, strict=True):
        # Rounding up gives a bin with a single outlier a visible bar.
        bar = "#" * ceil_div(_LONGEST_BAR * count, largest_count)
        rows.append((number_text(lower_edge), f"{count:,}", bar))
    output.print_table(("from", "count", ""), rows, align_right=("from", "count"))
