"""`tensorpack doctor`."""

import sys
import textwrap
from collections.abc import Sequence

import click

from tensorpack._analysis.doctor import doctor
from tensorpack._analysis.doctor.report import Candidate, Diagnosis, Placement, type_text
from tensorpack._base.notes import first_few, shape_text
from tensorpack._base.text import printable
from tensorpack._cli import output
from tensorpack._cli.options import json_option
from tensorpack._cli.output import counted

_LINE_WIDTH = 96
# A tensor may have hundreds of copies in a dump. The JSON lists them all.
_MOST_OFFSETS = 4


@click.command()
@click.argument("file")
@click.option("--against", metavar="MODEL", help="Look for this model's tensors in the dump.")
@click.option(
    "--salvage", metavar="OUT.tpk", help="Save the intact tensors of a damaged .tpk to a new file."
)
@json_option
def command(file: str, against: str | None, salvage: str | None, as_json: bool) -> None:
    """Explain a headerless dump or a damaged file.

    Where the tensors can be recovered, it prints the command that recovers them. The exit status is
    1 if the file is damaged, or if no way to read it was found.
    """
    diagnosis = doctor(file, against=against, salvage=salvage)
    if as_json:
        output.print_json(diagnosis)
    else:
        _print_diagnosis(diagnosis)
    if not diagnosis.ok:
        sys.exit(output.EXIT_FOUND)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    for paragraph in diagnosis.explanation:
        _print_wrapped(paragraph)
    if diagnosis.placements:
        _print_placements(diagnosis.placements)
    elif diagnosis.verdict in ("ambiguous", "mixed"):
        _print_candidates(diagnosis.candidates)
    if diagnosis.missing:
        missing = counted(len(diagnosis.missing), "tensor is", "tensors are")
        output.say(f"{missing} not in the dump: {', '.join(diagnosis.missing)}")
    if diagnosis.damaged:
        damaged = counted(len(diagnosis.damaged), "tensor is", "tensors are")
        output.say(f"{damaged} damaged: {', '.join(diagnosis.damaged)}")
    if diagnosis.command:
        output.say("To get the tensors:")
        output.say(f"  {diagnosis.command}")


def _print_wrapped(paragraph: str) -> None:
    """Wrap at spaces only, so that a path or a flag can be copied whole."""
    text = printable(paragraph)
    for line in textwrap.wrap(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False):
        output.say(line)


def _print_placements(placements: Sequence[Placement]) -> None:
    rows = []
    for placement in placements:
        stored_as = type_text(placement.dtype, placement.byteorder, placement.encoding)
        if placement.order == "F":
            stored_as += ", column-major"
        offsets = first_few(placement.offsets, _MOST_OFFSETS)
        rows.append((placement.name, shape_text(placement.shape), stored_as, offsets))
    output.print_table(("name", "shape", "stored as", "at bytes"), rows)


def _print_candidates(candidates: Sequence[Candidate]) -> None:
    rows = []
    for candidate in candidates:
        reading = type_text(candidate.dtype, candidate.byteorder, candidate.encoding)
        rows.append((reading, str(candidate.offset), str(candidate.count), str(candidate.score)))
    figure_headings = ("offset", "count", "score")
    output.print_table(("reading", *figure_headings), rows, align_right=figure_headings)
