"""The kinds of option that recur among the commands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import click

OptionDecorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def choice_option(flag: str, choices: Sequence[str], *, help: str) -> OptionDecorator:
    """An option that takes one of a few words. The first word is the default."""
    return click.option(
        flag, type=click.Choice(choices), default=choices[0], show_default=True, help=help
    )


def pairs_option(
    flag: str, *, metavar: str, help: str, parse_value: Callable[[str], Any] = str
) -> OptionDecorator:
    """An option that can be repeated, and gives the command a dict of its KEY=VALUE pairs."""

    def parse(
        _context: click.Context, _parameter: click.Parameter, arguments: tuple[str, ...]
    ) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        for argument in arguments:
            try:
                key, text = argument.split("=", 1)
                value = parse_value(text)
            except ValueError:
                problem = f"{argument!r} does not have the form {metavar}."
                raise click.BadParameter(problem) from None
            if key in pairs:
                raise click.BadParameter(f"{key!r} is given twice.")
            pairs[key] = value
        return pairs

    return click.option(flag, multiple=True, callback=parse, metavar=metavar, help=help)


# The options that `pack` and `unpack` share, which choose, rename and change tensors.


def _together(*options: OptionDecorator) -> OptionDecorator:
    """One decorator that adds several options, which --help lists in this order."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


# Which tensors to keep, and under which names.
selection_options = _together(
    click.option(
        "--include", multiple=True, metavar="GLOB", help="Keep only the names that match."
    ),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Leave out the names that match."
    ),
    click.option(
        "--no-constants", is_flag=True, help="Leave out shapes, axes and other constants."
    ),
    click.option("--all", is_flag=True, help="Keep gradients and scratch buffers too."),
    click.option(
        "--strip-prefix", multiple=True, metavar="TEXT", help="Remove TEXT from the start of names."
    ),
    pairs_option("--rename", metavar="OLD=NEW", help="Rename a tensor."),
)

# What to do to the values.
value_options = _together(
    click.option("--dequantize", is_flag=True, help="Turn quantized weights into floats."),
    click.option("--dtype", metavar="TYPE", help="Cast floating tensors to TYPE, such as float16."),
    click.option("--saturate", is_flag=True, help="Clamp values that are too large for --dtype."),
    click.option(
        "--ungroup", is_flag=True, help="Write each grouped convolution as the equal dense weight."
    ),
    pairs_option(
        "--groups",
        metavar="NAME=G",
        parse_value=int,
        help="Say that a convolution's weight has G groups, if the source does not record it.",
    ),
)


def layout_options(default: str | None, help: str) -> OptionDecorator:
    """How to name and arrange the weights."""
    return _together(
        click.option(
            "--layout", type=click.Choice(["stored", "torch"]), default=default, help=help
        ),
        pairs_option(
            "--flatten",
            metavar="LAYER=CxHxW",
            help="With --layout torch, the feature map that is flattened before a linear layer.",
        ),
    )


no_limit_option = click.option(
    "--no-limit", is_flag=True, help="Lift the limits on how far a source may nest or expand."
)
