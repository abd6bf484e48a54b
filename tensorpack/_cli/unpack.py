"""`tensorpack unpack`. Its options are the keyword arguments of `tensorpack.unpack`, by name."""

from typing import Any

import click

from tensorpack._api.unpack import unpack
from tensorpack._cli.options import (
    choice_option,
    json_option,
    layout_options,
    no_limit_option,
    selection_options,
    value_options,
)
from tensorpack._cli.output import print_summary
from tensorpack._formats.table import FORMATS

_TARGET_FORMATS = [format.name for format in FORMATS.values() if format.target is not None]


@click.command()
@click.argument("source")
@click.argument("target")
@click.option(
    "--into",
    metavar="MODEL",
    help="Write a copy of this model as TARGET, with SOURCE's weights in it.",
)
@click.option(
    "--input",
    "inputs",
    metavar="SHAPE",
    multiple=True,
    help="The shape of a Torch7 network's input, as in Nx3x224x224. Give it once for each input.",
)
@click.option(
    "--network", metavar="KEY", help="Which of a Torch7 file's networks or modules to export."
)
@click.option(
    "--format",
    type=click.Choice(_TARGET_FORMATS),
    help="The format to write, whatever TARGET's extension is.",
)
@click.option("--tree", is_flag=True, help="Write the nested structure, to a .pt or a .mat.")
@click.option(
    "--shard-size",
    metavar="SIZE",
    help="Write a .safetensors as shards of this size, such as 5GB, and their index.",
)
@selection_options
@choice_option(
    "--names",
    ["layer", "source"],
    help="Write a weight that has two names under its layer's name, or its generated one (source).",
)
@layout_options(
    None,
    "Write the source's names and axes, or torch.nn's. With --into, say which SOURCE has. "
    "Without this, only an ONNX model's linear weights are transposed for a .pt or .safetensors.",
)
@value_options
@no_limit_option
@click.option(
    "--force", is_flag=True, help="Replace TARGET even if it is an input, or in another format."
)
@json_option
def command(source: str, target: str, as_json: bool, **options: Any) -> None:
    """Write tensors in another tool's format.

    TARGET ends in .npz, .safetensors, .mat, .pt or .params, or has no extension for a folder of
    .npy files.
    If it ends in .onnx and SOURCE is a Torch7 network, it gets the whole network, ready to run.
    """
    report = unpack(source, target, **options)
    print_summary(report, target, as_json)
