"""The layers of a network, wired by the names of their results."""

from collections import defaultdict
from collections.abc import Iterator

from tensorpack._formats._shared.outline import OutlineLayer, Setting, plain_settings
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.caffe.records import Record, layer_records, network_of
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape

_POOLING_METHODS = {0: "MAX", 1: "AVE", 2: "STOCHASTIC"}
# The fields of PoolingParameter that are numbers.
_POOLING_FIELDS = {
    2: "kernel_size",
    3: "stride",
    4: "pad",
    5: "kernel_h",
    6: "kernel_w",
    7: "stride_h",
    8: "stride_w",
    9: "pad_h",
    10: "pad_w",
    12: "global_pooling",
}


def layers_of(source: Source) -> Iterator[OutlineLayer]:
    """The layers of a source that has been read."""
    tensors_of: defaultdict[str, dict[str, Shape]] = defaultdict(dict)
    for name, tensor in source.tensors.items():
        tensors_of[str(tensor.attrs.get("node"))][name] = tensor.shape

    yield OutlineLayer("", "Net", 0)
    for record in layer_records(network_of(source.file)):
        tensors = tensors_of.get(record.name, {})
        settings = _settings(record)
        yield OutlineLayer(
            record.name, record.type, 1, settings, tensors, record.inputs, record.outputs
        )


def _settings(record: Record) -> dict[str, Setting]:
    """A .caffemodel does not name its fields, so only those of common layers are given."""
    given: dict[str, object] = {"eps": record.epsilon, "transpose": record.is_transposed or None}
    if record.convolution is not None and record.type.endswith("onvolution"):
        given["group"] = record.convolution.groups
        given["stride"] = record.convolution.strides
        given["pad"] = record.convolution.pads or None
        given["dilation"] = record.convolution.dilations
    if record.pooling is not None:
        given |= _pooling_settings(record.pooling)
    return plain_settings(given)


def _pooling_settings(pooling: Message) -> dict[str, object]:
    present = {name: field for field, name in _POOLING_FIELDS.items() if field in pooling}
    numbers = {name: pooling.integer(field) for name, field in present.items()}
    return {"pool": _POOLING_METHODS.get(pooling.integer(1)), **numbers}
