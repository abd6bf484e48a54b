"""Caffe's files, each of which is one protobuf message.

A trained network (.caffemodel) is a `NetParameter`, a mean image (.binaryproto) a `BlobProto`, and
a solver's state (.solverstate) a `SolverState`.

- `records` finds the layers, and `blobs` their arrays. Field numbers are those of caffe.proto.
- `layers` says what each array is to its layer.
- `outline` lists the layers.
"""

from collections.abc import Iterator
from itertools import islice

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.outline import OutlineLayer
from tensorpack._formats._shared.protobuf.framing import FIXED32, SIZED, VARINT, WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.caffe.blobs import ARRAYS, Blob, blob_of, read_blobs
from tensorpack._formats.caffe.layers import Maps, describe_blobs
from tensorpack._formats.caffe.outline import layers_of
from tensorpack._formats.caffe.records import Record, layer_records, network_of
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source
from tensorpack._source.walk import SCRATCH
from tensorpack._tensor.core import Attrs

_NETWORK_NAME = 1
_HISTORY = 3  # the field of SolverState that has its arrays
# The number and the wire type of the fields that each message may start with.
_STARTS_OF_A_BLOB = ((2, VARINT), (5, SIZED), (5, FIXED32), (7, SIZED))
_COUNT = (1, VARINT)  # a blob's first size, or a solver's iteration

_SAME_NAME = Topic(
    "renamed",
    "Changed the name of 1 layer, which an earlier layer has too",
    "Changed the names of {count} layers, which earlier layers have too",
)


def read(source: Source) -> None:
    fields = islice(WireReader(source.file).fields(0, source.file.size), 2)
    first, second, *_ = [(field.number, field.wire_type) for field in fields] + [None, None]
    if (second if first == _COUNT else first) in _STARTS_OF_A_BLOB:
        blob = Message(WireReader(source.file), 0, source.file.size, ARRAYS)
        _add_blob(source, source.stem, blob_of(source, source.stem, blob), {})
    elif first == _COUNT and second in ((2, SIZED), (_HISTORY, SIZED)):
        _add_solver_state(source)
    else:
        _add_network(source)


def _add_solver_state(source: Source) -> None:
    """The history has the momentum of each of the network's arrays in turn, and no names."""
    state = network_of(source.file)
    for position, blob in enumerate(read_blobs(source, "history", state, _HISTORY)):
        _add_blob(source, f"history.{position}", blob, {"role": "training"})
    source.add_metadata("iter", state.integer(1))
    source.add_metadata("learned_net", state.text(2))
    source.add_metadata("current_step", state.integer(4))


def _add_network(source: Source) -> None:
    network = network_of(source.file)
    has_layers = False
    maps = Maps()
    for record in layer_records(network):
        has_layers = True
        _add_layer(source, record, maps)
    if not has_layers:
        cause = "this is not a Caffe model (it has no layers)"
        raise source.error(cause, "wrong_format", "Give the .caffemodel that training wrote.")
    if network.text(_NETWORK_NAME):
        source.add_metadata("name", network.text(_NETWORK_NAME))


def _add_layer(source: Source, record: Record, maps: Maps) -> None:
    blobs = read_blobs(source, record.name, record.message, record.blobs_field)
    shapes = [blob.values.shape for blob in blobs]
    attrs = describe_blobs(record, shapes, maps)
    maps.follow(record, shapes)
    if record.name_in_file is not None:
        source.report(_SAME_NAME, f"{record.name_in_file!r} to {record.name!r}")
    for blob, own_name in zip(blobs, attrs, strict=True):
        _add_blob(source, f"{record.name or source.stem}.{own_name}", blob, attrs[own_name])


def _add_blob(source: Source, name: str, blob: Blob, attrs: Attrs) -> None:
    source.add(name, blob.values.with_attrs(**attrs))
    if blob.gradient is None:
        return
    if source.options.all:
        source.add(f"{name}_diff", blob.gradient)
    else:
        source.report(SCRATCH, f"{name}_diff")


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    read(source)
    is_network = any("node" in tensor.attrs for tensor in source.tensors.values())
    return layers_of(source) if is_network or not source.tensors else iter(())


ABILITIES = Abilities(read=read, list_layers=list_layers, is_template=True)
