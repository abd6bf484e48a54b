"""`tensorpack c`: hand out the C header."""

from pathlib import Path

import click

from tensorpack._cli.output import say
from tensorpack._cli.shipped import hand_out

_FILE_NAME = "tpk.h"
# Every version of the header has these words in its opening comment.
_MARK = "tpk.h: reads tensorpack (.tpk) files"


@click.command("c")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write the C and C++ reader to DIR.

    It is one header, tpk.h, for C99 or C++11. There is nothing to link.
    """
    hand_out("c", _FILE_NAME, _MARK, folder)
    say('With its folder on the include path, write: #include "tpk.h"')
