"""Caffe's trained networks (.caffemodel), which are one protobuf message, `NetParameter`.

- `records` finds the layers, and `blobs` their arrays. Field numbers are those of caffe.proto.
- `layers` says what each array is to its layer.
- `outline` lists the layers.
"""

from collections.abc import Iterator

from tensorpack._formats._shared.outline import OutlineLayer
from tensorpack._formats.caffe.blobs import read_blobs
from tensorpack._formats.caffe.layers import Maps, describe_blobs
from tensorpack._formats.caffe.outline import layers_of
from tensorpack._formats.caffe.records import Record, layer_records, network_of
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source
from tensorpack._source.walk import SCRATCH

_NETWORK_NAME = 1


def read(source: Source) -> None:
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
    blobs = read_blobs(source, record)
    shapes = [blob.values.shape for blob in blobs]
    attrs = describe_blobs(record, shapes, maps)
    maps.follow(record, shapes)
    for blob, own_name in zip(blobs, attrs, strict=True):
        name = f"{record.name or source.stem}.{own_name}"
        source.add(name, blob.values.with_attrs(**attrs[own_name]))
        if blob.gradient is None:
            continue
        if source.options.all:
            source.add(f"{name}_diff", blob.gradient)
        else:
            source.report(SCRATCH, f"{name}_diff")


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    read(source)
    return layers_of(source)


ABILITIES = Abilities(read=read, list_layers=list_layers, is_template=True)
