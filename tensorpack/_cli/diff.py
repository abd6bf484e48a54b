"""`tensorpack diff`."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from tensorpack._analysis.diff import Diff, Difference, diff
from tensorpack._base.notes import first_few, shape_text
from tensorpack._cli import output
from tensorpack._cli.options import json_option
from tensorpack._cli.output import counted

# Without --all, a longer list of names is cut short, so that it does not bury the other findings.
_MOST_NAMES = 12


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--atol", default=0.0, help="Let values differ by this much.")
@click.option("--rtol", default=0.0, help="Let values differ by this fraction of the value in B.")
@click.option("--all", "show_all", is_flag=True, help="List every name, however many there are.")
@json_option
def command(a: str, b: str, atol: float, rtol: float, show_all: bool, as_json: bool) -> None:
    """Compare the tensors and plain values of two files, and say why they differ.

    A and B may be in different formats. The exit status is 1 if they differ.
    """
    report = diff(a, b, atol=atol, rtol=rtol)
    if as_json:
        output.print_json(report)
    else:
        _print_unpaired("A", report.only_a, show_all)
        _print_unpaired("B", report.only_b, show_all)
        _print_differences(report.differences, show_all)
        _print_plain(report, show_all)
        output.say(_verdict(report))
    if not report.equal:
        sys.exit(output.EXIT_FOUND)


def _print_unpaired(side: str, names: Sequence[str], show_all: bool) -> None:
    if not names:
        return
    if show_all or len(names) <= _MOST_NAMES:
        listed = ", ".join(names)
    else:
        listed = f"{first_few(names, _MOST_NAMES)} (--all lists them)"
    output.say(f"{counted(len(names), 'tensor')} only in {side}: {listed}")


def _print_differences(differences: Sequence[Difference], show_all: bool) -> None:
    """Print each difference. Many tensors that were renamed in the same way share one line."""
    renaming_counts = Counter(
        difference.explanation for difference in differences if _is_only_renamed(difference)
    )
    summarized: set[str | None] = set()
    for difference in differences:
        names = _names_text(difference)
        explanation = difference.explanation
        if not _is_only_renamed(difference):
            output.say(f"{names}: {'; '.join(_facts(difference))}")
            if explanation:
                output.say(f"  {explanation}")
        elif show_all or renaming_counts[explanation] <= _MOST_NAMES:
            output.say(f"{names}: {explanation}")
        elif explanation not in summarized:
            summarized.add(explanation)
            others = renaming_counts[explanation] - 1
            output.say(f"{names} and {others:,} more (--all lists them): {explanation}")


def _print_plain(report: Diff, show_all: bool) -> None:
    shown = report.plain_differences if show_all else report.plain_differences[:_MOST_NAMES]
    for value in shown:
        output.say(f"{value.path}: {value.a or 'absent'} vs {value.b or 'absent'}")
    hidden_count = len(report.plain_differences) - len(shown)
    if hidden_count:
        output.say(f"and {counted(hidden_count, 'more plain value')} (--all lists them)")
    if report.not_compared:
        count = counted(len(report.not_compared), "plain value")
        paths = first_few(
            report.not_compared, len(report.not_compared) if show_all else _MOST_NAMES
        )
        output.say(f"Did not compare {count}, for which the other file has no place: {paths}")


def _is_only_renamed(difference: Difference) -> bool:
    return difference.cause == "renamed" and difference.mismatches == 0


def _names_text(difference: Difference) -> str:
    if difference.name_a == difference.name_b:
        return difference.name_a
    return f"{difference.name_a} -> {difference.name_b}"


def _facts(difference: Difference) -> Iterator[str]:
    """What was measured, as opposed to the cause that was inferred."""
    if difference.shape_a != difference.shape_b:
        yield f"shape {shape_text(difference.shape_a)} vs {shape_text(difference.shape_b)}"
    if difference.dtype_a != difference.dtype_b:
        yield f"{difference.dtype_a} vs {difference.dtype_b}"
    if difference.mismatches:
        yield counted(difference.mismatches, "value differs", "values differ")
    if difference.max_abs_error and difference.max_rel_error:
        yield _errors_text(difference.max_abs_error, difference.max_rel_error)


def _errors_text(absolute: float, relative: float) -> str:
    return f"largest error {absolute:.3g}, largest relative error {relative:.3g}"


def _verdict(report: Diff) -> str:
    if not report.equal:
        unpaired_count = len(report.only_a) + len(report.only_b)
        differing_count = len(report.differences) + len(report.plain_differences)
        return (
            f"Different: {report.matching:,} matching, {differing_count:,} differing, "
            f"{unpaired_count:,} in one file only"
        )
    tensors = counted(report.matching, "tensor")
    if report.max_abs_error:
        errors = _errors_text(report.max_abs_error, report.max_rel_error)
        return f"Equal within the tolerance: {tensors}, {errors}"
    return f"Equal: {tensors}"
