"""`tensorpack stats`."""

import sys
from collections.abc import Sequence

import click

from tensorpack._analysis.stats import TensorStats, stats
from tensorpack._base.notes import first_few, shape_text
from tensorpack._base.text import name_without_secrets
from tensorpack._cli import output
from tensorpack._cli.options import json_option
from tensorpack._cli.output import counted, hidden_constants_text, number_text

_MOST_PATHS = 12
_FIGURE_HEADINGS = ("min", "max", "mean", "std", "zeros")
_HEADINGS = ("name", "dtype", "shape", *_FIGURE_HEADINGS, "not finite")


@click.command()
@click.argument("file")
@click.argument("names", nargs=-1, metavar="[GLOB]...")
@click.option("--check", is_flag=True, help="Exit with status 1 on any NaN, or on Inf in a tensor.")
@click.option("--all", "show_all", is_flag=True, help="List graph constants too.")
@json_option
def command(file: str, names: tuple[str, ...], check: bool, show_all: bool, as_json: bool) -> None:
    """Summarize each tensor's values, and find NaN and Inf.

    With a GLOB, only the tensors whose names match are read.
    """
    report = stats(file, names)
    if as_json:
        output.print_json(report)
    else:
        # A constant that the user asked for by name is shown.
        _print_tensors(report.tensors, show_constants=show_all or bool(names))
        _print_verdict(file, report.tensors)
        _print_plain("NaN", report.plain_nan, show_all)
        _print_plain("Inf", report.plain_inf, show_all)
    if check and not report.finite:
        sys.exit(output.EXIT_FOUND)


def _holds_non_finite(tensor: TensorStats) -> bool:
    return tensor.nan > 0 or tensor.inf > 0


def _print_tensors(tensors: Sequence[TensorStats], *, show_constants: bool) -> None:
    rows = [
        _table_row(tensor)
        for tensor in tensors
        if show_constants or not tensor.constant or _holds_non_finite(tensor)
    ]
    if rows:
        output.print_table(_HEADINGS, rows, align_right=_FIGURE_HEADINGS)
    hidden_count = len(tensors) - len(rows)
    if hidden_count:
        output.say(hidden_constants_text(hidden_count))


def _table_row(tensor: TensorStats) -> tuple[str, ...]:
    return (
        tensor.name,
        tensor.dtype,
        shape_text(tensor.shape),
        number_text(tensor.min),
        number_text(tensor.max),
        number_text(tensor.mean),
        number_text(tensor.std),
        f"{tensor.zeros:,}",
        non_finite_text(tensor),
    )


def _print_verdict(file: str, tensors: Sequence[TensorStats]) -> None:
    total = counted(sum(tensor.examined for tensor in tensors), "tensor")
    affected = [tensor for tensor in tensors if _holds_non_finite(tensor)]
    if affected:
        output.say(f"{name_without_secrets(file)}: NaN or Inf in {len(affected):,} of {total}")
    else:
        output.say(f"{name_without_secrets(file)}: no NaN or Inf in {total}")


def _print_plain(what: str, paths: Sequence[str], show_all: bool) -> None:
    if paths:
        shown = first_few(paths, len(paths) if show_all else _MOST_PATHS)
        output.say(f"{what} in {counted(len(paths), 'plain value')}: {shown}")


def non_finite_text(tensor: TensorStats) -> str:
    """How many NaN and Inf a tensor holds, and where: "2 NaN, first at [2, 5]". Empty if none."""
    parts = []
    if tensor.first_nan is not None:
        parts.append(f"{tensor.nan:,} NaN, first at {list(tensor.first_nan)}")
    if tensor.first_inf is not None:
        parts.append(f"{tensor.inf:,} Inf, first at {list(tensor.first_inf)}")
    return "; ".join(parts)
