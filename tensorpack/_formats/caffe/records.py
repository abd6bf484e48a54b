"""The layers of a network, in one form whichever of Caffe's three kinds of record holds them.

Today's record is `LayerParameter`. Before 2015 it was `V1LayerParameter`, which gives its type as
a number. The first record, `V0LayerParameter`, lies inside one of those.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensorpack._base.names import UniqueNames
from tensorpack._formats._shared.protobuf.framing import WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._io.input import Input

# The fields of NetParameter that hold layers.
_V1_LAYERS = 2
_LAYERS = 100
# The field of V1LayerParameter that holds the first kind of record.
_V0_RECORD = 1

# The types of V1LayerParameter, in the order of their numbers.
_V1_TYPE_NAMES = """
    None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output
    Im2col ImageData InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid
    Softmax SoftmaxWithLoss Split TanH WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss
    MemoryData ArgMax Threshold DummyData Slice MVN AbsVal Silence ContrastiveLoss Exp Deconvolution
"""
_V1_TYPES = dict(enumerate(_V1_TYPE_NAMES.split())) | {0: ""}
_V0_TYPES = {
    "conv": "Convolution",
    "innerproduct": "InnerProduct",
    "dropout": "Dropout",
    "lrn": "LRN",
    "pool": "Pooling",
    "relu": "ReLU",
}


@dataclass(frozen=True)
class Convolution:
    """A convolution's settings. A list has one value for all axes, one for each, or none."""

    groups: int
    strides: list[int]
    pads: list[int]
    dilations: list[int]


@dataclass(frozen=True)
class Record:
    """One layer. Some tools save weights with no settings, and then `convolution` is None."""

    name: str
    type: str  # as today's Caffe spells it
    message: Message
    blobs_field: int
    convolution: Convolution | None = None
    is_transposed: bool = False  # of an InnerProduct: its weight is In×Out
    epsilon: float | None = None  # of a BatchNorm
    inputs: tuple[str, ...] = ()  # Caffe calls these bottoms, and the outputs tops.
    outputs: tuple[str, ...] = ()
    first_flattened_axis: int = 1  # of an InnerProduct
    pooling: Message | None = None  # the settings of a Pooling
    name_in_file: str | None = None  # only if `name` had to differ from it


def network_of(file: Input) -> Message:
    return Message(WireReader(file), 0, file.size)


def layer_records(network: Message) -> Iterator[Record]:
    """No two layers that have arrays get one name, or their weights and biases would be mixed."""
    records = list(_records_as_named(network))
    taken = {record.name for record in records}
    free_names = UniqueNames(taken.__contains__)
    seen = set()
    for record in records:
        if record.blobs_field in record.message:
            if record.name in seen:
                name = free_names.free(record.name)
                record = replace(record, name=name, name_in_file=record.name)
                taken.add(name)
            seen.add(record.name)
        yield record


def _records_as_named(network: Message) -> Iterator[Record]:
    for layer in network.messages(_V1_LAYERS):
        record = _v0_record(layer.message(_V0_RECORD)) if _V0_RECORD in layer else _v1_record(layer)
        yield replace(record, inputs=layer.texts(2), outputs=layer.texts(3))
    for layer in network.messages(_LAYERS):
        yield _current_record(layer)


def _current_record(layer: Message) -> Record:
    layer_type = layer.text(2)
    epsilon = None
    if layer_type == "BatchNorm":
        batch_norm_param = layer.message(139)
        epsilon = batch_norm_param.float32(3, default=1e-5)
    inner_product_param = layer.message(117)
    return Record(
        name=layer.text(1),
        type=layer_type,
        message=layer,
        blobs_field=7,
        convolution=_convolution(layer, convolution_field=106),
        is_transposed=bool(inner_product_param.integer(6)),
        epsilon=epsilon,
        inputs=layer.texts(3),
        outputs=layer.texts(4),
        first_flattened_axis=inner_product_param.integer(5, default=1),
        pooling=layer.message(121) if 121 in layer else None,
    )


def _v1_record(layer: Message) -> Record:
    inner_product_param = layer.message(17)
    return Record(
        name=layer.text(4),
        type=_V1_TYPES.get(layer.integer(5), ""),
        message=layer,
        blobs_field=6,
        convolution=_convolution(layer, convolution_field=10),
        pooling=layer.message(19) if 19 in layer else None,
        is_transposed=bool(inner_product_param.integer(6)),
    )


def _v0_record(layer: Message) -> Record:
    old_type = layer.text(2)
    convolution = Convolution(
        groups=layer.integer(9, default=1),
        strides=[layer.integer(10, default=1)],
        # The oldest networks pad in a layer of its own, so no field here does not mean no padding.
        pads=[layer.integer(7)] if 7 in layer else [],
        dilations=[1],
    )
    return Record(
        name=layer.text(1),
        type=_V0_TYPES.get(old_type, old_type),
        message=layer,
        blobs_field=50,
        convolution=convolution,
    )


def _convolution(layer: Message, convolution_field: int) -> Convolution | None:
    if convolution_field not in layer:
        return None
    settings = layer.message(convolution_field)
    return Convolution(
        groups=settings.integer(5, default=1),
        strides=_by_axis(settings, list_field=6, height_field=13, width_field=14) or [1],
        pads=_by_axis(settings, list_field=3, height_field=9, width_field=10) or [0],
        dilations=list(settings.integers(18)) or [1],
    )


def _by_axis(settings: Message, list_field: int, height_field: int, width_field: int) -> list[int]:
    """A setting that is given either as a list, or as a height and a width."""
    if height_field in settings or width_field in settings:
        return [settings.integer(height_field), settings.integer(width_field)]
    return list(settings.integers(list_field))
