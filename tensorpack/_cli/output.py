"""How every command prints and exits."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tensorpack._base.text import name_without_secrets, printable

if TYPE_CHECKING:
    from tensorpack._api.conversion import Report

EXIT_FOUND = 1  # the command did its job, and found damage or a difference
EXIT_FAILED = 2  # the command could not do its job

# A longer cell overflows its column, so that one long name does not push every row off the screen.
_WIDEST_COLUMN = 72
_COLUMN_GAP = "  "


def say(line: str = "", *, to_stderr: bool = False) -> None:
    """Print one line, which may hold text from a file."""
    stream = sys.stderr if to_stderr else sys.stdout
    print(printable(line), file=stream, flush=True)


def fail(message: str) -> NoReturn:
    """Say why the command could not do its job, and exit."""
    say(message, to_stderr=True)
    sys.exit(EXIT_FAILED)


def print_json(report: Any) -> None:
    """Print dataclasses, mappings and lists as strict JSON. NaN and infinities become strings."""
    print(json.dumps(_json_value(report), indent=2, allow_nan=False), flush=True)


def _json_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity"
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {field.name: _json_value(getattr(value, field.name)) for field in fields}
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    return value


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], align_right: Collection[str] = ()
) -> None:
    """Print rows in columns. `align_right` names the headings of the right-aligned columns.

    Names are never wrapped or cut, so that they can be searched for and copied. The tables of the
    rich library wrap them, and take longer to lay out than the whole command takes to run.
    """
    columns = [
        _padded_column(cells, align_right=cells[0] in align_right)
        for cells in zip(headings, *rows, strict=True)
    ]
    lines = [_COLUMN_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    click.secho(lines[0], bold=True)
    if rows:
        print("\n".join(lines[1:]), flush=True)


def _padded_column(cells: Sequence[str], *, align_right: bool) -> list[str]:
    """The cells of one column, made printable and padded with spaces to one width."""
    texts = [printable(cell) for cell in cells]
    column_width = min(max(map(_screen_width, texts)), _WIDEST_COLUMN)
    padded = []
    for text in texts:
        padding = " " * (column_width - _screen_width(text))
        padded.append(padding + text if align_right else text + padding)
    return padded


def _screen_width(text: str) -> int:
    """How many cells of a terminal the text takes. A Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Give a callback that draws a bar on stderr, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


# How the commands spell sizes, counts and figures.

_SIZE_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}


def size_text(size: int) -> str:
    """A number of bytes in the largest unit that it fills: "2.1 kB"."""
    for unit, unit_size in _SIZE_UNITS.items():
        if size >= unit_size:
            return f"{size / unit_size:.1f} {unit}"
    return f"{size} B"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun: "1 tensor", or "1,200 tensors"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def number_text(number: float | None) -> str:
    """An integer in full, a float to four digits, or a dash where there is no figure."""
    if number is None:
        return "-"
    if isinstance(number, int):
        return str(number)
    return f"{number:.4g}"


def hidden_constants_text(count: int) -> str:
    """The line that stands in for the graph constants at the end of a table."""
    return f"and {counted(count, 'graph constant')}, which --all lists"


# The summary that `pack` and `unpack` end with.

# These notes point to a likely mistake: a source with no tensors, or a misleading extension.
_WARNING_KINDS = frozenset({"empty", "extension"})


def print_summary(report: "Report", target: str, as_json: bool) -> None:
    """Print one line of totals, and under it a line for each note."""
    if as_json:
        print_json(report)
        return
    say(
        f"{name_without_secrets(target)}: {counted(report.tensors, 'tensor')}, "
        f"{counted(report.parameters, 'parameter')}, "
        f"{size_text(report.bytes_in)} in ({report.format}), {size_text(report.bytes_out)} out"
    )
    for note in report.notes:
        say(f"  {note.message}", to_stderr=note.kind in _WARNING_KINDS)
    if report.flattened:
        say("  Left out the source's nested structure (--tree keeps it in a .tpk, .pt or .mat)")
