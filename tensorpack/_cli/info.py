"""`tensorpack info`."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import click

from tensorpack._api.info import CutEntry, Listed, Listing, TreeEntry, info, list_tree, outline_of
from tensorpack._base.notes import shape_text
from tensorpack._base.text import name_without_secrets
from tensorpack._cli import output
from tensorpack._cli.options import json_option
from tensorpack._cli.output import counted, hidden_constants_text, size_text
from tensorpack._formats._shared.outline import OutlineLayer, Setting
from tensorpack._tensor.axes import (
    has_own_axes,
    map_text,
    spatial_letters,
    whole_numbers,
)
from tensorpack._tensor.core import Attrs, AttrValue, is_constant, order_matters
from tensorpack._tensor.layer import CONVOLUTIONS, kind_of, role_of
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
        _print_layers(file, show_all, as_json)
        return
    if tree:
        _print_tree(file, show_all, as_json)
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
    shown_name = name_without_secrets(file)
    output.say(
        f"{shown_name}: {listing.format}, {tensors}, {parameters}, {size_text(listing.size)}"
    )
    saved = sum(_saved_bytes(tensor) for tensor in listing.tensors if not tensor.tied_to)
    if saved:
        output.say(f"Compression saves {saved / (listing.size + saved):.1%} ({size_text(saved)})")


def _saved_bytes(tensor: Listed) -> int:
    return 0 if tensor.raw_nbytes is None else tensor.raw_nbytes - tensor.nbytes


def _print_tensors(tensors: Sequence[Listed], show_all: bool) -> None:
    shown = [tensor for tensor in tensors if show_all or not is_constant(tensor.attrs)]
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
    is_weight = role_of(attrs) == "weight"
    if isinstance(groups, int) and groups > 1 and is_weight and len(tensor.shape) > 2:
        yield _groups_remark(tensor, groups)
    if has_own_axes(attrs) and is_weight and kind_of(attrs) in CONVOLUTIONS:
        yield f"stored {_axes_remark(attrs)}"
    if is_weight and "feature_map" in attrs:
        yield f"takes a flattened {map_text(attrs)} map"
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


def _axes_remark(attrs: Attrs) -> str:
    """A kernel's axes, such as H×W×In×Out. Groups are named only where there are several."""
    sizes = dict(zip(str(attrs["axes"]), whole_numbers(attrs.get("axis_sizes")), strict=False))
    words = {"i": "In", "o": "Out", "g": f"{sizes.get('g')} groups"}
    words |= dict(zip(spatial_letters(sizes)[::-1], "WHD", strict=False))
    shown = (letter for letter, size in sizes.items() if letter != "g" or size > 1)
    return "×".join(words.get(letter, letter) for letter in shown)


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
        text = _shortened(repr(metadata[key]), _LONGEST_METADATA_VALUE, show_all)
        output.say(f"metadata {key} = {text}")
    hidden_count = len(metadata) - len(keys)
    if hidden_count:
        entries = counted(hidden_count, "more metadata entry", "more metadata entries")
        output.say(f"and {entries}, which --all lists")


# `tensorpack info --tree`.

# Without --all, long lists and texts are cut short. A dict is always shown whole.
_MOST_ITEMS = 20
_LONGEST_DESCRIPTION = 99


def _print_tree(file: str, show_all: bool, as_json: bool) -> None:
    found = list_tree(file, None if show_all or as_json else _MOST_ITEMS)
    if as_json:
        output.print_json(found)
        return
    output.say(f"{name_without_secrets(file)}: {found.format}, {found.root.description}")
    _print_parts(found.root, "", _INDENT, show_all)
    for note in found.notes:
        output.say(note.message)


def _print_parts(holder: TreeEntry, prefix: str, indent: str, show_all: bool) -> None:
    for part in holder.parts:
        path = prefix + part.key
        text = _shortened(part.description, _LONGEST_DESCRIPTION, show_all)
        if part.tensor not in (None, path):
            text += f", named {part.tensor}"
        output.say(f"{indent}{part.key}: {text}")
        _print_parts(part, f"{path}.", indent + _INDENT, show_all)
    if isinstance(holder, CutEntry):
        output.say(f"{indent}and {holder.hidden_count:,} more, which --all lists")


# `tensorpack info --layers`.

_INDENT = "  "
_DEEPEST_INDENT = 20
# Without --all, a setting is cut to this length, and the mode that every module repeats is hidden.
_LONGEST_SETTING = 60
_MODE_SETTINGS = ("train", "training")


def _print_layers(file: str, show_all: bool, as_json: bool) -> None:
    network = outline_of(file)
    if as_json:
        output.print_json(network)
        return
    output.say(
        f"{name_without_secrets(file)}: {network.format}, {counted(len(network.layers), 'layer')}"
    )
    rows = []
    for layer in network.layers:
        indent = _INDENT * min(layer.depth, _DEEPEST_INDENT)
        details = "; ".join(_details(layer, show_all))
        rows.append((indent + (layer.name or "(top)"), layer.kind, details))
    output.print_table(("name", "kind", "details"), rows)


def _details(layer: OutlineLayer, show_all: bool) -> Iterator[str]:
    # A node's tensors are among its inputs, and are shown with their shapes instead.
    computed_inputs = [name for name in layer.inputs if name and name not in layer.tensors]
    if computed_inputs:
        yield f"reads {', '.join(computed_inputs)}"
    if layer.outputs:
        yield f"gives {', '.join(layer.outputs)}"
    if layer.same_as is not None:
        yield f"the same module as {layer.same_as or '(top)'}"
    settings = [
        f"{key}={_setting_text(setting, show_all)}"
        for key, setting in layer.settings.items()
        if show_all or key not in _MODE_SETTINGS
    ]
    if settings:
        yield " ".join(settings)
    for name, shape in layer.tensors.items():
        yield f"{name.removeprefix(f'{layer.name}.')} {shape_text(shape)}"


def _setting_text(setting: Setting, show_all: bool) -> str:
    text = json.dumps(setting, ensure_ascii=False, separators=(",", ":"))
    return _shortened(text, _LONGEST_SETTING, show_all)


def _shortened(text: str, longest: int, show_all: bool) -> str:
    if show_all or len(text) <= longest:
        return text
    return text[: longest - len("...")] + "..."
