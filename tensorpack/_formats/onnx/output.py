"""Write a model with its values streamed into it, or into a data file if it is too large."""

import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, NamedTuple

from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import refusal, system_calls
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats._shared.byte_runs import LazyBytes
from tensorpack._formats.onnx.schema import Message
from tensorpack._formats.onnx.skeleton import DATA_FIELDS, Skeleton
from tensorpack._io.file_set import FileSet
from tensorpack._io.input import MIB
from tensorpack._io.locate import open_input
from tensorpack._io.output import Output, atomic_file
from tensorpack._io.target import Target
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.chunks import copy_bytes
from tensorpack._tensor.core import Tensor, to_array
from tensorpack._tensor.orders import arranged

MAX_MODEL = 2047 * MIB  # protobuf parses no message of 2 GiB
_ALWAYS_INSIDE = 1024  # bytes; shape inference reads small tensors, and only from the model itself
_PAGE_SIZE = 4096  # a runtime can map external data that starts on a page
_MOST_FRAMING = 32  # bytes of tags and sizes that putting values into a message can add

_DATA_FILE = Topic(
    "converted",
    "The model is too large for one file. Keep its data file beside it",
    "The model is too large for one file. Keep its {count} data files beside it",
)


class Assignment(NamedTuple):
    """A TensorProto, and the values that it is to get."""

    message: Message
    tensor: Tensor


def write_new_model(target: Target, model: Message, tensors: Mapping[str, Tensor]) -> list[Note]:
    """Write a ModelProto whose initializers have only their names, with the values of `tensors`."""
    without_values = io.BytesIO(model.SerializeToString())
    with Source(open_input(without_values), SourceOptions()) as source:
        skeleton = Skeleton(source)
        initializers = skeleton.root.graph.initializer
        assignments = [Assignment(message, tensors[message.name]) for message in initializers]
        return write_model(target, skeleton, assignments)


def write_model(
    target: Target, skeleton: Skeleton, assignments: Sequence[Assignment]
) -> list[Note]:
    """Write the model. There is a note only if it needs a data file."""
    external = _assign_internal(skeleton, assignments)
    if not external:
        with Output(target) as output:
            _write_skeleton(output, skeleton)
            output.commit()
        return []

    with Output(target) as output, FileSet(target) as files:
        data_name = _free_data_name(files)
        with atomic_file(files.stage(data_name, like=[files.name])) as file:
            _write_data(file, data_name, external)
        _write_skeleton(output, skeleton)
        output.prepare()
        files.commit(partial(_switch_with_data, files, data_name, output))
    return summarize(_DATA_FILE, [target.name.removesuffix(files.name) + data_name])


def _write_skeleton(output: Output, skeleton: Skeleton) -> None:
    model = skeleton.serialized()
    with system_calls(output.name, "write"):
        copy_bytes(output.file, model.read_into, model.size)


def _switch_with_data(files: FileSet, data_name: str, model: Output) -> None:
    if data_name in files.folder.names():
        cause = f"another program has written {data_name} meanwhile"
        raise refusal("file_changed", model.name, cause, "Try again.")
    try:
        files.publish(data_name)
        files.sync()
        model.switch()
    except BaseException:
        if model.target.path is not None:  # A store may have switched although its answer was lost.
            files.remove_outdated([data_name])
        raise


def _assign_internal(skeleton: Skeleton, assignments: Sequence[Assignment]) -> list[Assignment]:
    """Put the values into the model, and return the assignments that it has no room for."""
    numeric = []
    for message, tensor in assignments:
        _reset(message, tensor)
        if tensor.dtype is STRING:  # ONNX has no external or raw form for strings
            strings = to_array(tensor).flat
            message.string_data.extend(text.encode(errors="surrogateescape") for text in strings)
        else:
            numeric.append(Assignment(message, arranged(tensor)))

    added_size = sum(tensor.nbytes + _MOST_FRAMING for _message, tensor in numeric)
    is_too_large = skeleton.serialized().size + added_size > MAX_MODEL
    external = []
    for message, tensor in numeric:
        if is_too_large and tensor.nbytes > _ALWAYS_INSIDE:
            external.append(Assignment(message, tensor))
        else:
            skeleton.set_raw_data(message, LazyBytes(tensor.nbytes, tensor.read_into))
    return external


def _reset(message: Message, tensor: Tensor) -> None:
    """Leave a TensorProto with the type and shape of `tensor`, and with no values."""
    for name in (*DATA_FIELDS["TensorProto"], "external_data", "data_location", "dims"):
        message.ClearField(name)
    message.DiscardUnknownFields()  # the skeleton's marker for the old values
    message.data_type = tensor.dtype.code
    message.dims.extend(tensor.shape)


def _free_data_name(files: FileSet) -> str:
    """A data file is never replaced: some model reads it, and two files cannot change at once."""

    def numbered(_wanted: str, number: int) -> str:
        return f"{files.name}.{number}.data"

    return UniqueNames(files.folder.names().__contains__, numbered).free(f"{files.name}.data")


def _write_data(file: IO[bytes], name: str, assignments: Sequence[Assignment]) -> None:
    """Write the values, and point each message at its place in the file."""
    for message, tensor in assignments:
        offset = align_up(file.tell(), _PAGE_SIZE)
        file.write(bytes(offset - file.tell()))
        copy_bytes(file, tensor.read_into, tensor.nbytes)
        message.data_location = message.EXTERNAL
        message.external_data.add(key="location", value=name)
        message.external_data.add(key="offset", value=str(offset))
        message.external_data.add(key="length", value=str(tensor.nbytes))
