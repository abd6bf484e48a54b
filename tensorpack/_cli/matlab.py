"""`tensorpack matlab`: hand out the MATLAB functions."""

from pathlib import Path

import click

from tensorpack._cli.matlab_bundle import export


@click.command("matlab")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write the MATLAB and Octave functions to DIR.

    Each function is one self-contained file, so tpk_read.m is all that a colleague needs to read a
    .tpk. The sample files that tpk_selftest reads go to DIR/tpk_fixtures.
    """
    file_names = export(folder)
    path = click.format_filename(folder.resolve())
    # MATLAB writes a quote inside a string as two quotes.
    quoted_path = path.replace("'", "''")
    click.echo(f"Wrote {', '.join(file_names)} to {path}")
    click.echo(f"In MATLAB or Octave, run: addpath('{quoted_path}'); tpk_selftest")
