"""Caffe's trained networks (.caffemodel), which are one protobuf message, `NetParameter`.

- `records` finds the layers, in any of the three kinds of record that Caffe has had.
- `blobs` turns each of a layer's arrays into a lazy tensor.
- `layers` says what those arrays are called, and what kind of layer they belong to.

Field numbers are those of Caffe's caffe.proto.
"""

from tensorpack._formats._shared.protobuf.framing import WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.caffe.blobs import read_blobs
from tensorpack._formats.caffe.layers import describe
from tensorpack._formats.caffe.records import Record, layer_records
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source
from tensorpack._source.walk import SCRATCH

_NETWORK_NAME = 1


def read(source: Source) -> None:
    network = Message(WireReader(source.file), 0, source.file.size)
    has_layers = False
    for record in layer_records(network):
        has_layers = True
        _add_layer(source, record)
    if not has_layers:
        cause = "this is not a Caffe model (it has no layers)"
        raise source.error(cause, "wrong_format", "Give the .caffemodel that training wrote.")
    if network.text(_NETWORK_NAME):
        source.add_metadata("name", network.text(_NETWORK_NAME))


def _add_layer(source: Source, record: Record) -> None:
    blobs = read_blobs(source, record)
    if not blobs:
        return
    layer, parts = describe(record, [blob.values.shape for blob in blobs])
    for blob, part in zip(blobs, parts, strict=True):
        name = f"{record.name or source.stem}.{part.name}"
        source.add(name, blob.values.with_attrs(**layer.to_attrs(part.role)))
        if blob.gradient is None:
            continue
        if source.options.all:
            source.add(f"{name}_diff", blob.gradient)
        else:
            source.report(SCRATCH, f"{name}_diff")


ABILITIES = Abilities(read=read)
