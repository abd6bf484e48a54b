"""`unpack --into`: write a copy of a model with other values in its tensors."""

from collections.abc import Callable

import numpy as np

from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import refusal, reworded
from tensorpack._base.notes import Note
from tensorpack._formats._shared.edits import edit_notes
from tensorpack._formats.onnx.edits import Edits, find_edits
from tensorpack._formats.onnx.output import Assignment, write_model
from tensorpack._formats.onnx.schema import Message, class_name
from tensorpack._formats.onnx.source import ModelListing, list_tensors
from tensorpack._io.digest import checked_before_landing
from tensorpack._io.input import Input
from tensorpack._io.target import Target
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import Tensor, Tensors, element_chunks, why_unreadable


def write_into(
    target: Target,
    model: Input,
    tensors_for: Callable[[Source], Tensors],
    options: SourceOptions,
) -> list[Note]:
    """Write `model` as `target`, with the values that `tensors_for` has under its names."""
    with Source(model, options) as source:
        listing = list_tensors(source)
        _protect_data_files(target, source)
        _check_all_readable(source)
        edits = find_edits(source, listing.names, tensors_for(source))
        with checked_before_landing(target, source.inputs):
            output_notes = write_model(target, listing.skeleton, _assignments(listing, edits))
    return _notes(listing, edits, output_notes)


def _protect_data_files(target: Target, model: Source) -> None:
    data_files = model.inputs[1:]  # the first input is the model itself
    if any(file.is_at(target.location) for file in data_files):
        cause = f"this file holds the data of {model.name}"
        raise refusal("would_overwrite", target.name, cause, "Choose another name.")


def _check_all_readable(model: Source) -> None:
    """The new model could not bring along the external data of a tensor that cannot be read."""
    for tensor in model.tensors.values():
        error = why_unreadable(tensor)
        if error is not None:
            raise reworded(error, advice="Give --into a model that has no such tensor.")


def _notes(listing: ModelListing, edits: Edits, output_notes: list[Note]) -> list[Note]:
    changed = [listing.names[value][-1] for value in edits.new_tensors]
    notes = edit_notes(changed, edits.fitted, edits.absent) + output_notes
    if listing.external and not output_notes:
        notes.append(Note("converted", "Moved the external data into the model"))
    return notes


def _assignments(listing: ModelListing, edits: Edits) -> list[Assignment]:
    """The edits, and the unedited external tensors, which the new model cannot leave behind."""
    assignments = [Assignment(message, tensor) for message, tensor in listing.external]
    for value, tensor in edits.new_tensors.items():
        assignments += _prepare_holder(value.holder, tensor)
    # An edit replaces the earlier assignment to its message. Messages cannot be hashed, but
    # protobuf keeps one object for each message while that object is in use.
    last_by_message = {id(assignment.message): assignment for assignment in assignments}
    return list(last_by_message.values())


def _prepare_holder(holder: Message, tensor: Tensor) -> list[Assignment]:
    """Give a value's holder a form that can take any values, and say what goes where in it."""
    kind = class_name(holder)
    if kind == "TensorProto":
        return [Assignment(holder, tensor)]
    if kind == "SparseTensorProto":
        values, positions = _nonzero_entries(tensor)
        return [Assignment(holder.values, values), Assignment(holder.indices, positions)]

    if kind == "NodeProto":  # an Identity, which becomes a Constant
        holder.op_type = "Constant"
        del holder.input[:]
        attribute = holder.attribute.add()
    else:  # a Constant's bare numbers or strings
        attribute = holder
        attribute.Clear()
    attribute.name = "value"
    attribute.type = attribute.TENSOR
    return [Assignment(attribute.t, tensor)]


def _nonzero_entries(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The elements that a sparse tensor must store, and their positions in row-major order."""
    values = []
    positions = []
    chunk_start = 0
    for chunk in element_chunks(tensor):
        if tensor.dtype is STRING:
            is_nonzero = chunk != ""
        else:  # judged by the bits, so that -0.0 is kept
            is_nonzero = chunk.view(np.uint8).reshape(len(chunk), -1).any(axis=1)
        values.append(chunk[is_nonzero])
        positions.append(np.flatnonzero(is_nonzero).astype(np.int64) + chunk_start)
        chunk_start += len(chunk)
    return from_array(np.concatenate(values)), from_array(np.concatenate(positions))
