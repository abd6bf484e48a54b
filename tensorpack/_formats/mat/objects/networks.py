"""Deep Learning Toolbox's networks and layers, with each array named after its layer.

A network is saved as a struct that has an array of layers, and a built-in layer as a struct of its
settings and parameters. A parameter is a struct too, with the array under `Value`.
"""

from contextlib import suppress

from tensorpack._base.notes import Topic
from tensorpack._formats.mat.objects.catalogue import UnknownForm
from tensorpack._formats.mat.objects.subsystem import Object, Value
from tensorpack._source.graph import Branch, Edge, Omitted, Plain
from tensorpack._tensor.layer import Layer, LayerKind, Role

NETWORK_CLASSES = ("SeriesNetwork", "DAGNetwork", "dlnetwork", "nnet.cnn.LayerGraph")
LAYER_PACKAGE = "nnet.cnn.layer."

_ROLES: dict[str, Role] = {
    "Weights": "weight",
    "InputWeights": "weight",
    "RecurrentWeights": "recurrent_weight",
    "Bias": "bias",
    "Scale": "weight",
    "Offset": "bias",
    "TrainedMean": "running_mean",
    "TrainedVariance": "running_var",
    "CellState": "state",
    "HiddenState": "state",
    "InitialCellState": "state",
    "InitialHiddenState": "state",
}
# The toolbox's own records, which say nothing of what a network computes.
_BOOKKEEPING = ("Version", "Name", "PrivateNumStates")
_BASE_CLASS_PREFIX = "nnet."  # A base class's private property has that class's name before it.
# What a parameter's struct holds beside its array: how it is to be initialized and trained.
_TRAINING_FIELDS = {"Version", "LearnRateFactor", "L2Factor", "Initializer", "Remember"}
# The longest row of numbers that counts as a setting, which is the padding of a 3-D layer.
_LONGEST_SETTING = 6

_CONNECTIONS = Topic(
    "left_out",
    "Left out 1 table of connections between layers, since a .tpk holds no graph",
    "Left out {count} tables of connections between layers, since a .tpk holds no graph",
    concerns_tensors=False,
)


def network(found: Object) -> Branch:
    """A network or a layer graph, with its layers as its fields."""
    edges = []
    for name, value in _wanted_fields(found).items():
        if name == "Layers":
            edges += _named_layers(value)
        elif name == "LayerGraph":
            edges.append(Edge(None, value))
        elif name == "Connections":
            edges.append(Edge(name, Omitted(_CONNECTIONS, holds_arrays=False)))
        elif name != "SerializedQuantizationInfo" or _is_quantized(value):
            edges.append(Edge(name, _setting(value) or value))
    return Branch(edges)


def layer(found: Object) -> Branch:
    """A layer, whose parameters and state are tensors."""
    kind = _kind(found)
    description = Layer(
        kind=kind,
        op=found.class_name.rpartition(".")[2],
        node=_layer_name(found) or None,
        in_out=False if kind == "linear" else None,
    )
    # Any property of a custom layer may be a parameter, however small it is.
    is_built_in = found.substitute is not None
    edges = []
    for name, value in _wanted_fields(found).items():
        setting = _setting(value) if is_built_in and name not in _ROLES else None
        array = _parameter(value)
        if setting is not None:
            edges.append(Edge(name, setting))
        elif not array.is_empty:
            edges.append(Edge(name, array, attrs=description.to_attrs(_ROLES.get(name))))
    return Branch([Edge("Class", Plain(found.class_name)), *edges])


def _wanted_fields(found: Object) -> dict[str, Value]:
    return {
        name: value
        for name, value in found.fields.items()
        if name not in _BOOKKEEPING
        and not name.startswith(_BASE_CLASS_PREFIX)
        and not value.is_empty
    }


def _is_quantized(record: Value) -> bool:
    """Every `dlnetwork` has this record, with a Map that is empty unless it was quantized."""
    with suppress(UnknownForm):
        return not record.field("data").only_object().field("serialization").field("keys").is_empty
    return True


def _named_layers(layers: Value) -> list[Edge]:
    """Each layer under its name or, if it has none, under its place."""
    if layers.objects is None:
        raise UnknownForm
    return [
        Edge(_layer_name(found) or str(place), layer(found))
        for place, found in enumerate(layers.objects)
    ]


def _layer_name(found: Object) -> str:
    with suppress(UnknownForm):
        return found.field("Name").text()
    return ""


def _kind(found: Object) -> LayerKind | None:
    """Only a fully connected layer has SPEC.md's axes, and only if its weights are a matrix."""
    is_fully_connected = found.class_name == f"{LAYER_PACKAGE}FullyConnectedLayer"
    if not is_fully_connected or not found.fields.keys() >= {"Weights", "OutputSize"}:
        return None
    weights = _parameter(found.field("Weights")).tensor
    outputs = _setting(found.field("OutputSize"))
    if weights is None or outputs is None or len(weights.shape) != 2:
        return None
    return "linear" if weights.shape[0] == outputs.value else None


def _parameter(value: Value) -> Value:
    """The array in a parameter's struct. Any other value stays as it is."""
    if value.has_field("Value") and value.fields.keys() - _TRAINING_FIELDS == {"Value"}:
        return value.field("Value")
    return value


def _setting(value: Value) -> Plain | None:
    """A short row of doubles or logicals, as metadata."""
    tensor = value.tensor
    if tensor is None or tensor.dtype.name not in ("float64", "bool"):
        return None
    if tensor.shape != (1, tensor.size) or tensor.size > _LONGEST_SETTING:
        return None
    numbers = value.numbers().tolist()
    return Plain(numbers[0] if len(numbers) == 1 else numbers)
