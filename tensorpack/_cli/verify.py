"""`tensorpack verify`."""

import sys

import click

from tensorpack._api.verify import verify
from tensorpack._base.errors import DAMAGE_CODES, TensorPackError
from tensorpack._base.text import name_without_secrets
from tensorpack._cli import output
from tensorpack._cli.options import json_option


@click.command()
@click.argument("file")
@json_option
def command(file: str, as_json: bool) -> None:
    """Check every byte of a .tpk, a distributed checkpoint, or a model from the Hugging Face Hub.

    The exit status is 1 if the file is damaged.
    """
    try:
        verify(file)
    except TensorPackError as error:
        _print_outcome(str(error), error.code, as_json)
        is_damage = error.code in DAMAGE_CODES or error.code == "bad_source"
        sys.exit(output.EXIT_FOUND if is_damage else output.EXIT_FAILED)
    _print_outcome(f"{name_without_secrets(file)}: OK", None, as_json)


def _print_outcome(message: str, error_code: str | None, as_json: bool) -> None:
    ok = error_code is None
    if as_json:
        output.print_json({"ok": ok, "code": error_code, "message": message})
    else:
        output.say(message, to_stderr=not ok)
