"""`tensorpack pack`. Its options are the keyword arguments of `tensorpack.pack`, by name."""

from typing import Any

import click

from tensorpack._api.pack import pack
from tensorpack._cli.options import (
    choice_option,
    json_option,
    layout_options,
    no_limit_option,
    pairs_option,
    selection_options,
    value_options,
)
from tensorpack._cli.output import print_summary, progress_bar
from tensorpack._formats.table import FORMATS
from tensorpack._tpk.layout.header import ALIGNMENT

# A headerless dump is asked for with --raw, which also gives its tensors.
_SOURCE_FORMATS = [name for name in FORMATS if name != "raw"]


@click.command()
@click.argument("source")
@click.argument("target")
@click.option(
    "--add",
    multiple=True,
    metavar="OTHER",
    help="Merge in another source. Its tensors replace those of the same names.",
)
@click.option(
    "--format",
    type=click.Choice(_SOURCE_FORMATS),
    help="The source's format, if it is not recognized from the file.",
)
@click.option("--tree", is_flag=True, help="Keep the source's nested structure, for restore.")
@selection_options
@choice_option(
    "--names",
    ["both", "source", "layer"],
    help="Keep an ONNX weight's generated name (source), its layer's name, or both.",
)
@layout_options("stored", "Keep the source's names and axes (the default), or give torch.nn's.")
@pairs_option("--meta", metavar="KEY=VALUE", help="Add text to the file's metadata.")
@value_options
# How to store them.
@choice_option(
    "--order", ["C", "F"], help="Store values row-major (C), or column-major as MATLAB does (F)."
)
@choice_option("--byteorder", ["little", "big"], help="The byte order to store values in.")
@click.option(
    "--align",
    default=ALIGNMENT,
    show_default=True,
    help="Start each tensor at a multiple of this many bytes.",
)
@click.option("--compress", is_flag=True, help="Compress the tensors that shrink, with no loss.")
# How to read a headerless dump.
@click.option(
    "--raw",
    multiple=True,
    metavar="NAME:DTYPE:SHAPE",
    help="Read SOURCE as a headerless dump. Give each tensor in order: w:float32:16x3x5x5.",
)
@click.option("--raw-offset", default=0, help="Skip this many bytes at the start of the dump.")
@choice_option("--raw-byteorder", ["little", "big"], help="The dump's byte order.")
@choice_option("--raw-order", ["C", "F"], help="The dump is row-major (C) or column-major (F).")
@click.option("--raw-ascii", is_flag=True, help="The dump holds numbers written as text.")
@click.option("--raw-crlf", is_flag=True, help="Undo a text-mode transfer: read CR LF as LF.")
# Safeguards to lift.
@no_limit_option
@click.option("--force", is_flag=True, help="Replace TARGET even if it is SOURCE, or not a .tpk.")
@json_option
def command(source: str, target: str, as_json: bool, **options: Any) -> None:
    """Convert a model or a file of tensors to a .tpk.

    SOURCE is ONNX, Torch7, PyTorch, .pt2, MXNet, Keras, TensorFlow (also Lite and .js), Flax,
    Caffe, safetensors, HDF5, .npy, .npz, GGUF, MAT, a pickle or a .tpk.
    """
    with progress_bar("Packing") as progress:
        report = pack(source, target, progress=progress, **options)
    print_summary(report, target, as_json)
