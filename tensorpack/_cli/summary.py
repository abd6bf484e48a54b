"""The summary that `pack` and `unpack` end with."""

from tensorpack._api.report import Report
from tensorpack._cli.output import print_json, say
from tensorpack._cli.wording import counted, size_text

# These notes point to a likely mistake: a source with no tensors, or a misleading extension.
_WARNING_KINDS = frozenset({"empty", "extension"})


def print_summary(report: Report, target: str, as_json: bool) -> None:
    """Print one line of totals, and under it a line for each note."""
    if as_json:
        print_json(report)
        return
    say(
        f"{target}: {counted(report.tensors, 'tensor')}, "
        f"{counted(report.parameters, 'parameter')}, "
        f"{size_text(report.bytes_in)} in ({report.format}), {size_text(report.bytes_out)} out"
    )
    for note in report.notes:
        say(f"  {note.message}", to_stderr=note.kind in _WARNING_KINDS)
    if report.flattened:
        say("  Left out the source's nested structure (--tree keeps it in a .tpk, .pt or .mat)")
