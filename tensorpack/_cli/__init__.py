"""The `tensorpack` command.

Each subcommand is the function `command` in the module of its name. A subcommand declares its
options, calls one library function, and prints the result as text or as JSON. To add one, write
its module and list it in `COMMANDS`.

`output` prints and exits, `options` has the options that recur, and `shipped` finds the MATLAB, Lua
and C files. This module turns every failure into one line on stderr.
"""

import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from tensorpack import __version__
from tensorpack._base.errors import TensorPackError
from tensorpack._base.text import without_secrets
from tensorpack._cli.output import EXIT_FAILED, fail
from tensorpack._io.temporary import clean_up_on_termination

# In the order in which --help lists them.
COMMANDS = (
    "pack",
    "unpack",
    "info",
    "verify",
    "stats",
    "diff",
    "show",
    "doctor",
    "matlab",
    "lua",
    "c",
)


class _Commands(click.Group):
    """Imports only the subcommand that is run, and reports its failure without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TensorPackError as error:
            fail(str(error))
        except click.UsageError as error:  # It may repeat an argument.
            raise click.UsageError(without_secrets(error.format_message()), error.ctx) from None
        except MemoryError:
            fail("Out of memory. Close other programs, or work on fewer tensors at a time.")
        except KeyboardInterrupt:
            fail("Interrupted.")
        except OSError as error:
            # The library turns its own OSErrors into TensorPackErrors, so this is from printing.
            _fail_to_print(error)


def _fail_to_print(error: OSError) -> NoReturn:
    # Python flushes stdout as it exits, and would fail again on the text that is still buffered.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        # The reader has stopped, as `head` does, which needs no message. Left to itself, click
        # would exit with 1, and a script would take that to mean that damage was found.
        sys.exit(EXIT_FAILED)
    destination = error.filename or "stdout"
    reason = error.strerror or error
    fail(f"{destination}: {reason}. Check where the output goes, then try again.")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tensorpack")
def cli() -> None:
    """Move tensors between tools with their names, shapes, types and exact values.

    The exit status is 0 for success, 1 if damage or a difference was found, and 2 if the command
    could not do its job.
    """


def main() -> None:
    """The entry point of `tensorpack` and `python -m tensorpack`."""
    clean_up_on_termination()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # The console's encoding may lack a character of a tensor's name.
            stream.reconfigure(errors="backslashreplace")
    # On Windows click would expand a glob such as --include '*' against the current folder.
    cli(prog_name="tensorpack", windows_expand_args=False)
