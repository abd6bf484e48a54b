"""`unpack` of a Torch7 network: its graph and its weights, as an ONNX model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tensorpack._api.overwrite import check_target, starts_like
from tensorpack._api.pipeline import Pipeline, Transforms
from tensorpack._api.report import Report, count
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._formats.opening import detect, open_source
from tensorpack._formats.table import FORMATS
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, PathLike, open_input
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source
from tensorpack._tensor.transforms.names import Tensors


@dataclass(frozen=True)
class Export:
    """What `unpack` was asked to do with a network."""

    target: str
    inputs: Any
    key: str | None
    transforms: Transforms
    force: bool


def is_network(model: PathLike) -> bool:
    """Whether the model that `--into` names is a Torch7 file."""
    with open_input(model) as file:
        try:
            return detect(file) == "torch7"
        except TensorPackError:  # the ONNX reader says what is wrong with it
            return False


def export_network(source: Location, options: SourceOptions, export: Export) -> Report:
    """Write the network that `source` holds."""
    with open_source(source, options) as network:
        if network.format != "torch7":
            advice = "An ONNX file needs a graph: name the model to put the weights in with --into."
            cause = "tensorpack cannot write this format from tensors alone"
            raise refusal("bad_argument", export.target, cause, advice)
        only_casts = Transforms(dtype=export.transforms.dtype, saturate=export.transforms.saturate)
        if replace(export.transforms, names="both", no_constants=False) != only_casts:
            cause = "a network needs all its tensors, under their own names and in their own form"
            advice = "Of the options that choose or change tensors, give only --dtype."
            raise refusal("bad_argument", network.name, cause, advice)
        return _write(network, network.inputs, export, edited=None)


def export_edited(
    source: Location, into: PathLike, options: SourceOptions, export: Export
) -> Report:
    """Write the network that `into` holds, with the tensors of `source`."""
    if export.target.lower().endswith(FORMATS["torch7"].extensions):
        cause = "tensorpack writes no Torch7 files"
        raise refusal("bad_argument", export.target, cause, "End the target's name in .onnx.")
    with open_source(source, options) as given, open_source(into, options) as network:
        # The cast is for the whole model, so it comes after the edits.
        transforms = replace(export.transforms, dtype=None, saturate=False)
        chosen = Pipeline(given.name, given.listed, transforms, given.undecodable)
        report = _write(network, [*given.inputs, *network.inputs], export, chosen.tensors)
        notes = (*given.notes, *chosen.notes(), *report.notes)
        return replace(report, format=given.format, bytes_in=given.bytes_in, notes=notes)


def _write(
    network: Source, files: Sequence[Input], export: Export, edited: Tensors | None
) -> Report:
    from tensorpack._formats.onnx.output import write_new_model
    from tensorpack._formats.torch7.export.convert import convert

    check_target(export.target, files, partial(starts_like, "onnx"), export.force)
    converted = convert(network, export.inputs, export.key, export.transforms.dtype, edited)
    casts = Transforms(dtype=converted.dtype, saturate=export.transforms.saturate)
    pipeline = Pipeline(network.name, converted.weights, casts)
    output_notes = write_new_model(export.target, converted.model, pipeline.tensors)
    data_files = [name for note in output_notes for name in note.names]
    size = sum(map(os.path.getsize, [export.target, *data_files]))
    renamings = [note for note in network.notes if note.kind == "renamed"]
    notes = (*converted.notes, *renamings, *pipeline.notes(), *output_notes)
    return Report(network.format, *count(pipeline.tensors), network.bytes_in, size, notes)
