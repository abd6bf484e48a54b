"""`unpack`: a .tpk, or any source, to another tool's format."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tensorpack._api.conversion import (
    Report,
    check_target,
    count,
    starts_like,
    with_sound_sources,
)
from tensorpack._api.into import Given, format_of_model, write_into
from tensorpack._api.layout import PYTORCH_FORMATS, STORED, checked_layout
from tensorpack._api.pipeline import Pipeline, Transforms, as_tuple
from tensorpack._api.structure import refuse_with_tree, structure_of, transform
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats.opening import open_source
from tensorpack._formats.table import FORMATS, Format, abilities_of
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, PathLike, StorageOptions, name_of
from tensorpack._io.target import Target
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.core import Attrs, Tensors
from tensorpack._tensor.feed import Feed
from tensorpack._tensor.transforms.cast import cast_all, float_type
from tensorpack._tensor.transforms.names import without_constants
from tensorpack._tpk.tree.edit import outside_tree
from tensorpack._tpk.tree.nodes import TreeNode, tensor_names, unpacked
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values

_WITHOUT_ATTRIBUTES = Topic(
    "left_out",
    "Wrote 1 tensor without its attributes",
    "Wrote {count} tensors without their attributes",
)


def unpack(
    source: Location,
    target: PathLike,
    *,
    into: PathLike | None = None,
    inputs: Sequence[str | Sequence[int | str | None]] | None = None,
    network: str | None = None,
    format: str | None = None,
    tree: bool = False,
    shard_size: int | str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    no_constants: bool = False,
    strip_prefix: str | Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    names: Literal["source", "layer"] = "layer",
    layout: Literal["stored", "torch"] | None = None,
    flatten: Mapping[str, Sequence[int]] | None = None,
    all: bool = False,
    dequantize: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    ungroup: bool = False,
    groups: Mapping[str, int] | None = None,
    no_limit: bool = False,
    force: bool = False,
    storage_options: StorageOptions = None,
) -> Report:
    """Write a file's tensors as .npz, .safetensors, .mat, .pt, .params or .npy files, atomically.

    The target's extension gives the format, and none means a folder. With `into`, the target is a
    copy of that model with its weights replaced. An alias and its original are written once,
    under the name that `names` chooses. The keywords that choose, rename and change tensors are
    those of `pack`.

    `layout` says how the weights are arranged outside their model: as it stores them, or as
    torch.nn has them. With `into` that is undone. By default they are as stored, except that a .pt
    or a .safetensors has an ONNX model's linear weights Out×In under their layers' names.

    With `tree`, a .pt or a .mat gets the source's nested structure in place of flat names. With
    `shard_size`, in bytes or as in "5GB", a .safetensors is written as shards and their index.

    A Torch7 network, as `source` or as `into`, becomes a whole ONNX model if the target ends in
    .onnx. `inputs` lists the shapes that it takes, such as ["Nx3x224x224"] or [(1, 3, 224, 224)],
    and `network` chooses among a file's networks.

    >>> tensorpack.unpack("model.tpk", "weights.npz").tensors
    7
    >>> tensorpack.unpack("model.onnx", "half.npz", include="conv2.*", dtype="float16").tensors
    2
    """
    destination = Target(os.fspath(target), storage_options)
    path = destination.name
    if names not in ("source", "layer"):
        raise refusal("bad_argument", path, f"names is {names!r}", "Use 'source' or 'layer'.")
    is_model = into is not None or (format is None and _extension(path) == ".onnx")
    target_format = "onnx" if is_model else _target_format(path, format)
    arrangement = checked_layout(path, layout, flatten)
    if layout is None and target_format in PYTORCH_FORMATS:
        arrangement = replace(arrangement, turns_aliases=True)
    options = SourceOptions(all=all, no_limit=no_limit, storage_options=storage_options, tree=tree)
    transforms = Transforms(
        dequantize=dequantize,
        names=names if into is None else "both",  # the model may know a weight by either name
        layout=arrangement,
        groups=groups or {},
        include=as_tuple(include),
        exclude=as_tuple(exclude),
        no_constants=no_constants,
        ungroup=ungroup,
        strip_prefix=as_tuple(strip_prefix),
        rename=rename or {},
        dtype=None if dtype is None else float_type(dtype),
        saturate=saturate,
    )
    transforms.check(name_of(source))
    if tree:
        _check_nested_target(path, target_format, transforms)
    shard_bytes = None if shard_size is None else _shard_bytes(path, target_format, shard_size)
    if target_format != "npy":
        destination.refuse_folder()

    export = _Export(destination, inputs, network, transforms, force)
    if into is None and is_model:
        return _export_network(source, options, export)
    is_onnx = _extension(path) == ".onnx"
    if into is not None and is_onnx and format_of_model(into, storage_options) == "torch7":
        return _export_edited(source, into, options, export)
    if inputs or network is not None:
        cause = "--input and --network apply only to a Torch7 network that becomes an ONNX model"
        raise refusal("bad_argument", path, cause, "Leave them out, or end the target in .onnx.")
    if into is not None:
        with open_source(source, options) as opened:
            return write_into(destination, into, Given(opened, transforms), force)

    with open_source(source, options) as opened, destination.turn():
        structure = structure_of(opened, keep=False)
        result = transform(opened, structure, opened.listed, transforms, opened.undecodable)
        pipeline = result.pipeline
        tensors = result.tensors
        root = result.structure.root
        _check_replaceable(destination, target_format, opened.inputs, force)
        with with_sound_sources(destination, [opened], pipeline.not_chosen):
            if root is not None:
                notes = _write_nested(destination, target_format, opened, root, tensors)
                # A tree marks its runs of numbers as constants, which is no loss to the user.
                notes += _without_attributes(without_constants(tensors))
            else:
                notes = _write_flat(
                    destination, target_format, tensors, structure.metadata, shard_bytes
                )
                notes += _without_attributes(tensors)
        all_notes = (*opened.notes, *structure.notes, *pipeline.notes(), *notes)
        sizes = (opened.bytes_in, destination.size)
        return Report(opened.format, *count(tensors), *sizes, all_notes, structure.is_flattened)


def _check_replaceable(target: Target, format: str, inputs: Sequence[Input], force: bool) -> None:
    older_shards = []
    if format == "safetensors":
        from tensorpack._formats.safetensors.forms import ModelFiles

        older_shards = ModelFiles(target).older_shards()
    check_target(target, inputs, partial(starts_like, format), force, older_shards)


def _write_flat(
    target: Target, format: str, tensors: Tensors, metadata: Attrs, shard_bytes: int | None
) -> list[Note]:
    if shard_bytes is not None:
        from tensorpack._formats.safetensors.sharded import write_sharded

        return write_sharded(target, tensors, metadata, shard_bytes)
    write = abilities_of(format).write
    assert write is not None
    return write(target, tensors, metadata)


def _shard_bytes(path: str, format: str, shard_size: int | str) -> int:
    if format != "safetensors":
        cause = "--shard-size applies only to safetensors"
        raise refusal("bad_argument", path, cause, "End the target in .safetensors.")

    from tensorpack._formats.safetensors.sharded import parse_size

    return parse_size(path, shard_size)


def _without_attributes(tensors: Tensors) -> list[Note]:
    return summarize(_WITHOUT_ATTRIBUTES, (name for name in tensors if tensors[name].attrs))


# Any other .bin may be meant as a raw dump, but transformers gives these names to PyTorch's files.
_PYTORCH_BIN = re.compile(r".*(pytorch_(lora_weights|model)|adapter_model).*\.bin")


def _target_format(path: str, given: str | None) -> str:
    """The format to write: the one given, or the one that the path's extension stands for."""
    targets = [row for row in FORMATS.values() if row.target is not None]
    extension = ".pt" if _PYTORCH_BIN.fullmatch(Path(path).name) else _extension(path)
    for row in targets:
        if row.name == given or (given is None and _is_written_under(row, extension)):
            return row.name
    extensions = ", ".join(row.target for row in targets if row.target)
    advice = (
        f"End its name in one of {extensions}, or in nothing for a folder of .npy files, "
        f"or give --format as one of {', '.join(row.name for row in targets)}."
    )
    raise refusal("bad_argument", path, "tensorpack cannot write this format", advice)


def _extension(path: str) -> str:
    return "" if path.endswith(("/", os.sep)) else Path(path).suffix.lower()


def _is_written_under(row: Format, extension: str) -> bool:
    is_folder = row.target == ""
    return extension == "" if is_folder else extension in row.extensions


# `unpack` of a Torch7 network: its graph and its weights, as an ONNX model.


@dataclass(frozen=True)
class _Export:
    """What `unpack` was asked to do with a network."""

    target: Target
    inputs: Any
    key: str | None
    transforms: Transforms
    force: bool


def _export_network(source: Location, options: SourceOptions, export: _Export) -> Report:
    """Write the network that `source` holds."""
    with open_source(source, options) as network:
        if network.format != "torch7":
            advice = "An ONNX file needs a graph: name the model to put the weights in with --into."
            cause = "tensorpack cannot write this format from tensors alone"
            raise refusal("bad_argument", export.target.name, cause, advice)
        only_casts = Transforms(dtype=export.transforms.dtype, saturate=export.transforms.saturate)
        transforms = replace(export.transforms, names="both", no_constants=False)
        if transforms.layout.name != "torch":
            transforms = replace(transforms, layout=STORED)
        if transforms != only_casts:
            cause = "a network needs all its tensors, under their own names and in their own form"
            advice = "Of the options that choose or change tensors, give only --dtype."
            raise refusal("bad_argument", network.name, cause, advice)
        return _write(network, [network], export, edited=None)


def _export_edited(
    source: Location, into: PathLike, options: SourceOptions, export: _Export
) -> Report:
    """Write the network that `into` holds, with the tensors of `source`."""
    with open_source(source, options) as opened, open_source(into, options) as network:
        # The cast is for the whole model, so it comes after the edits.
        transforms = replace(export.transforms, dtype=None, saturate=False)
        given = Given(opened, transforms)
        held = network.tensors
        dtype = export.transforms.dtype
        if dtype is not None and any(part.dtype is dtype for part in given.tensors.values()):
            held = cast_all(held, dtype, network.name)
        report = _write(network, [opened, network], export, given.for_model(network, held))
        notes = (*given.notes(), *report.notes)
        return replace(report, format=opened.format, bytes_in=opened.bytes_in, notes=notes)


def _write(
    network: Source, sources: Sequence[Source], export: _Export, edited: Tensors | None
) -> Report:
    from tensorpack._formats.onnx.output import write_new_model
    from tensorpack._formats.torch7.export import convert

    target = export.target
    files = [file for source in sources for file in source.inputs]
    _check_replaceable(target, "onnx", files, export.force)
    converted = convert(network, export.inputs, export.key, export.transforms.dtype, edited)
    casts = Transforms(dtype=converted.dtype, saturate=export.transforms.saturate)
    pipeline = Pipeline(network.name, converted.weights, casts)
    with target.turn(), with_sound_sources(target, sources):
        output_notes = write_new_model(target, converted.model, pipeline.tensors)
    renamings = [note for note in network.notes if note.kind == "renamed"]
    notes = (*converted.notes, *renamings, *pipeline.notes(), *output_notes)
    return Report(network.format, *count(pipeline.tensors), network.bytes_in, target.size, notes)


# `unpack --tree`.

_OUTSIDE_THE_TREE = Topic(
    "left_out",
    "Left out 1 tensor that is not a part of the tree",
    "Left out {count} tensors that are not a part of the tree",
)
_METADATA = Topic(
    "left_out",
    "Left out 1 metadata value, which is not a part of the tree",
    "Left out {count} metadata values, which are not a part of the tree",
)


def _check_nested_target(path: str, format: str, transforms: Transforms) -> None:
    """Refuse what `unpack --tree` cannot do."""
    if abilities_of(format).write_tree is None:
        cause = "only a .pt or a .mat can hold a tree"
        raise refusal("bad_argument", path, cause, "Choose one of those, or leave out --tree.")
    is_torch = transforms.layout.name == "torch"
    against_trees = {"--dequantize": transforms.dequantize, "--layout torch": is_torch}
    refuse_with_tree(path, against_trees, "Leave one of them out.")


def _write_nested(
    target: Target, format: str, source: Source, root: TreeNode, tensors: Tensors
) -> list[Note]:
    """Write a tree in a format that `_check_nested_target` has passed."""
    write_tree = abilities_of(format).write_tree
    assert write_tree is not None
    value_of = partial(_numpy_value, source, tensors)
    return [
        *write_tree(target, unpacked(root), tensors, value_of),
        *summarize(_OUTSIDE_THE_TREE, outside_tree(root, tensors)),
        *summarize(_METADATA, source.metadata),
    ]


def _numpy_value(source: Source, tensors: Tensors, node: TreeNode) -> Any:
    """What `restore` would make of a part of the tree, with `numpy=True`."""
    needed = {name: tensors[name] for name in tensor_names(node)}
    value, _ = to_values(source.name, node, Feed(needed), RestoreOptions(numpy=True))
    return value
