"""`tensorpack matlab`: hand out the MATLAB functions."""

import re
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from tensorpack import write
from tensorpack._cli.shipped import data_folder, is_foreign_file, refuse_foreign_file, write_file


@click.command("matlab")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write the MATLAB and Octave functions to DIR.

    Each function is one self-contained file, so tpk_read.m is all that a colleague needs to read a
    .tpk. The sample files that tpk_selftest reads go into DIR/tpk_selftest.tpk.
    """
    file_names = export(folder)
    path = click.format_filename(folder.resolve())
    # MATLAB writes a quote inside a string as two quotes.
    quoted_path = path.replace("'", "''")
    click.echo(f"Wrote {', '.join(file_names)} to {path}")
    click.echo(f"In MATLAB or Octave, run: addpath('{quoted_path}'); tpk_selftest")


# Export the MATLAB functions, each bundled with its helpers into one file that works alone.

# This line tells our files, which may be replaced, from anybody else's.
_MARK = "% Written by 'tensorpack matlab', which replaces this file when it runs again."
_FIXTURE_FILE = "tpk_selftest.tpk"
_CONTENTS = "Contents.m"
_CONTENTS_MARK = "% tensorpack: "

_TEXT_OR_COMMENT = re.compile(
    r"""
      (?<![\w)\]}.'])     # A quote after a name, a closing bracket, a dot or a quote transposes.
      '(?:[^'\n]|'')*'    # Any other quote starts a text, in which a quote is doubled.
    | %.*                 # A comment.
    | (?<=\.\.\.).*       # Whatever follows the three dots of a continued line is a comment too.
    """,
    re.VERBOSE,
)
# A word after a dot is a field, and so is never a function.
_NAME = re.compile(r"(?<![\w.])[A-Za-z]\w*")


def code_only(source: str) -> str:
    """MATLAB source with its comments removed and its texts emptied, line for line."""

    def replacement(found: re.Match[str]) -> str:
        is_text = found[0].startswith("'")
        return "''" if is_text else ""

    return _TEXT_OR_COMMENT.sub(replacement, source)


def bundle(function: Path) -> str:
    """A function's source, followed by every helper in `private/` that it reaches."""
    unused_helpers = {path.stem: path for path in (function.parent / "private").glob("*.m")}
    sources = [function.read_text(encoding="utf-8")]
    # The list grows during the loop, so the helpers of helpers are found too.
    for source in sources:
        for name in _NAME.findall(code_only(source)):
            if name in unused_helpers:
                sources.append(unused_helpers.pop(name).read_text(encoding="utf-8"))
    own_source, *helper_sources = sources
    return "\n".join([own_source, f"{_MARK}\n% Its helpers follow.\n", *helper_sources])


def export(target: Path) -> list[str]:
    """Write the bundled functions, their list and the self-test's data to the folder `target`.

    Returns the file names of the functions. If any of them belongs to somebody else's file,
    nothing is written.
    """
    sources = data_folder("matlab")
    functions = sorted(sources.glob("tpk_*.m"))
    for function in functions:
        refuse_foreign_file(target / function.name, _MARK, "matlab")

    for function in functions:
        write_file(target / function.name, bundle(function).encode())
    write(target / _FIXTURE_FILE, _fixtures())
    # A folder has one list of its functions, and the user's own comes first.
    if not is_foreign_file(target / _CONTENTS, _CONTENTS_MARK):
        write_file(target / _CONTENTS, (sources / _CONTENTS).read_bytes())
    return [function.name for function in functions]


def _fixtures() -> dict[str, NDArray[np.uint8]]:
    """The bytes of each conformance file and of its JSON, under a name such as valid/a.tpk."""
    return {
        f"{kind}/{fixture.name}": np.frombuffer(fixture.read_bytes(), np.uint8)
        for kind in ("valid", "invalid")
        for fixture in sorted(data_folder(f"fixtures/{kind}").iterdir())
        if fixture.suffix in (".tpk", ".json")
    }
