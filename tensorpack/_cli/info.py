"""`tensorpack info`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import click

from tensorpack._api.info import Listed, Listing, info
from tensorpack._base.notes import shape_text
from tensorpack._cli import output
from tensorpack._cli.info_tree import print_tree
from tensorpack._cli.layers import print_layers
from tensorpack._cli.options import json_option
from tensorpack._cli.wording import counted, hidden_constants_text, size_text
from tensorpack._tensor.core import AttrValue, order_matters
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING

# Without --all, metadata is kept short enough to leave the tensors on the screen.
_MOST_METADATA_ENTRIES = 12
_LONGEST_METADATA_VALUE = 99

# What frameworks call a layer's bias, and what they then call its weight.
_WEIGHT_WORDS = {
    "bias": ("weight", "weights", "kernel", "scale"),
    "biases": ("weights",),
    "Bias": ("Weights",),
    "beta": ("gamma",),
}
# The text before the last such word of a name, the word, and the text after it.
_BIAS_NAME = re.compile(rf"(.*)({'|'.join(_WEIGHT_WORDS)})(?![a-z])(.*)")


@click.command()
@click.argument("file")
@click.option("--all", "show_all", is_flag=True, help="List graph constants and all metadata too.")
@click.option("--tree", is_flag=True, help="Show the nested structure in place of the table.")
@click.option(
    "--layers", is_flag=True, help="List a network's modules, with their settings and wiring."
)
@json_option
def command(file: str, show_all: bool, tree: bool, layers: bool, as_json: bool) -> None:
    """List the tensors of a .tpk or any source format."""
    if layers and tree:
        raise click.UsageError("Give either --layers or --tree.")
    if layers:
        print_layers(file, show_all, as_json)
        return
    if tree:
        print_tree(file, show_all, as_json)
        return
    listing = info(file)
    if as_json:
        output.print_json(listing)
        return
    _print_totals(file, listing)
    _print_tensors(listing.tensors, show_all)
    _print_metadata(listing.metadata, show_all)
    for note in listing.notes:
        output.say(note.message)


def _print_totals(file: str, listing: Listing) -> None:
    tensors = counted(len(listing.tensors), "tensor")
    parameters = counted(listing.parameters, "parameter")
    output.say(f"{file}: {listing.format}, {tensors}, {parameters}, {size_text(listing.size)}")
    saved = sum(_saved_bytes(tensor) for tensor in listing.tensors if not tensor.tied_to)
    if saved:
        output.say(f"Compression saves {saved / (listing.size + saved):.1%} ({size_text(saved)})")


def _saved_bytes(tensor: Listed) -> int:
    return 0 if tensor.raw_nbytes is None else tensor.raw_nbytes - tensor.nbytes


def _print_tensors(tensors: Sequence[Listed], show_all: bool) -> None:
    shown = [tensor for tensor in tensors if show_all or tensor.attrs.get("role") != "constant"]
    if shown:
        rows = [_table_row(tensor) for tensor in _weights_before_biases(shown)]
        output.print_table(("name", "dtype", "shape", "size", "notes"), rows, align_right=["size"])
    hidden_count = len(tensors) - len(shown)
    if hidden_count:
        output.say(hidden_constants_text(hidden_count))


def _weights_before_biases(tensors: Sequence[Listed]) -> list[Listed]:
    """The tensors in the file's order, except that a weight moves up to precede its layer's bias.

    Many sources sort their names, which puts "bias" first.
    """
    by_name = {tensor.name: tensor for tensor in tensors}
    ordered: dict[str, Listed] = {}
    for tensor in tensors:
        weight_name = _weight_of_bias(tensor.name, by_name)
        if weight_name is not None:
            ordered.setdefault(weight_name, by_name[weight_name])
        ordered.setdefault(tensor.name, tensor)
    return list(ordered.values())


def _weight_of_bias(name: str, names: Collection[str]) -> str | None:
    """The name of the weight that goes with a bias. None if `name` is no bias, or has no weight."""
    match = _BIAS_NAME.match(name)
    if match is None:
        return None
    before, bias_word, after = match.groups()
    for weight_word in _WEIGHT_WORDS[bias_word]:
        weight_name = before + weight_word + after
        if weight_name in names:
            return weight_name
    return None


def _table_row(tensor: Listed) -> tuple[str, ...]:
    remarks = "; ".join(_remarks(tensor))
    return tensor.name, tensor.dtype, shape_text(tensor.shape), size_text(tensor.nbytes), remarks


def _remarks(tensor: Listed) -> Iterator[str]:
    """What a user needs to know to take the tensor's shape and values the right way."""
    attrs = tensor.attrs
    groups = attrs.get("groups")
    if isinstance(groups, int) and groups > 1 and len(tensor.shape) > 2:
        yield _groups_remark(tensor, groups)
    if "in_out" in attrs:
        yield "stored In×Out" if attrs["in_out"] else "stored Out×In"
    if attrs.get("folded_batch_norm"):
        yield "BatchNorm folded in"
    if "quant_scale" in attrs:
        yield "quantized"
    elif "quant_scheme" in attrs:
        yield f"quantized as {attrs['quant_scheme']}"
    if tensor.encoding == COMPRESSED_ENCODING and tensor.raw_nbytes is not None:
        yield f"compressed from {size_text(tensor.raw_nbytes)}"
    if tensor.byteorder == "big":
        yield "big-endian"
    if tensor.order == "F" and order_matters(tensor.shape):
        yield "column-major"
    if tensor.tied_to:
        yield f"tied to {tensor.tied_to}"
    if tensor.source_name:
        yield f"also named {tensor.source_name}"


def _groups_remark(weight: Listed, groups: int) -> str:
    """Explain why axis 1 of a grouped convolution's weight is shorter than a user expects."""
    per_group = weight.shape[1]
    channels = per_group * groups
    if weight.attrs.get("layer") == "conv_transpose":
        return f"{groups} groups, each making {per_group} of the {channels} outputs"
    return f"{groups} groups, each seeing {per_group} of the {channels} inputs"


def _print_metadata(metadata: Mapping[str, AttrValue], show_all: bool) -> None:
    keys = list(metadata)
    if not show_all:
        keys = keys[:_MOST_METADATA_ENTRIES]
    for key in keys:
        text = repr(metadata[key])
        if not show_all and len(text) > _LONGEST_METADATA_VALUE:
            text = text[: _LONGEST_METADATA_VALUE - len("...")] + "..."
        output.say(f"metadata {key} = {text}")
    hidden_count = len(metadata) - len(keys)
    if hidden_count:
        entries = counted(hidden_count, "more metadata entry", "more metadata entries")
        output.say(f"and {entries}, which --all lists")
