"""What a model's JSON and its layers' classes say of its weights, in either layout."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.names import dotted
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.hdf5.objects import Dataset, Group, Member, add_objects
from tensorpack._source.names import valid_text
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, Tensor
from tensorpack._tensor.layer import Layer, LayerKind, Role

# A model's JSON, which gives the class and the settings of each layer. It is only looked into.

_UNREADABLE = Topic(
    "left_out",
    "Could not read the model's configuration, so layers may lack names and attributes",
    "Could not read {count} configurations, so layers may lack names and attributes",
)


@dataclass(frozen=True)
class Config:
    """One layer or model. What the JSON does not give, or gives in a strange form, is empty."""

    class_name: str = ""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        name = self.settings.get("name")
        return name if isinstance(name, str) else ""

    def layers(self) -> list["Config"]:
        layers = self.settings.get("layers")
        return [_config_of(layer) for layer in layers] if isinstance(layers, list) else []

    def inner(self, key: str) -> "Config":
        """The layer that a wrapper such as TimeDistributed has under a key."""
        return _config_of(self.settings.get(key))

    def backward_layer(self) -> "Config":
        """The second half of a Bidirectional. Unless it is given, it mirrors the first half."""
        given = self.inner("backward_layer")
        if given.class_name:
            return given
        forward = self.inner("layer")
        if not forward.class_name:
            return forward
        go_backwards = not forward.settings.get("go_backwards")
        return Config(forward.class_name, {**forward.settings, "go_backwards": go_backwards})


def parse_config(source: Source, text: object) -> Config:
    if text is None:
        return Config()
    try:
        return _config_of(json.loads(str(text)))
    except (ValueError, RecursionError):
        source.report(_UNREADABLE, source.stem)
        return Config()


def _config_of(entry: Any) -> Config:
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        return Config()
    # A class that its author registered is given as "package>Name".
    class_name = entry["class_name"].rpartition(">")[2]
    settings = entry.get("config")
    if isinstance(settings, list):  # Before Keras 2.2.3, a Sequential was only its layers.
        settings = {"layers": settings}
    return Config(class_name, settings if isinstance(settings, dict) else {})


# Add the weights that either layout has found to a source, and then whatever else the file has.

_BFLOAT16 = BY_NAME["bfloat16"]


@dataclass(frozen=True)
class LayerWeights:
    """One layer's weights, by their own names. A model's own weights have no layer name."""

    name: str
    config: Config
    weights: dict[str, Tensor]


def take_tensor(group: Group, name: str) -> Tensor | None:
    """The weight that a member holds. The member is removed, but for any attributes that it has."""
    dataset = group.members.get(name)
    tensor = _weight_in(dataset)
    if tensor is not None and isinstance(dataset, Dataset):
        other_attributes = dict(dataset.attributes)
        if tensor.dtype is _BFLOAT16:
            del other_attributes["dtype"]
        group.members[name] = Group(other_attributes)
    return tensor


def _weight_in(member: Member | None) -> Tensor | None:
    if not isinstance(member, Dataset) or member.tensor is None:
        return None
    tensor = member.tensor
    # HDF5 lacks bfloat16, so Keras stores pairs of untyped bytes, and notes their type.
    is_byte_pairs = tensor.dtype.name == "uint8" and tensor.shape[-1:] == (2,)
    if is_byte_pairs and member.attributes.get("dtype") == "bfloat16":
        return replace(tensor, dtype=_BFLOAT16, shape=tensor.shape[:-1], byteorder="little")
    return tensor if member.fields[0].topic is None else None


def add_weights(source: Source, layers: list[LayerWeights]) -> None:
    for layer in layers:
        attrs = _weight_attributes(layer.config, layer.name, layer.weights)
        for name, tensor in layer.weights.items():
            source.add(dotted(layer.name, name), tensor.with_attrs(**attrs[name]))


def add_rest(source: Source, root: Group) -> None:
    """Add what no layer took, as in any HDF5 file. Groups that are now empty need no note."""
    groups = [root]
    seen = {root}
    for group in groups:  # The list grows during the loop.
        for member in group.members.values():
            if isinstance(member, Group) and member not in seen:
                seen.add(member)
                groups.append(member)
    for group in reversed(groups):
        group.members = {name: part for name, part in group.members.items() if _has_content(part)}
    # The weights are a flat list, so a tree of the rest would stand for the file without them.
    source.options = replace(source.options, tree=False)
    add_objects(source, root)
    source.has_structure = False


def _has_content(member: Member) -> bool:
    return not isinstance(member, Group) or bool(member.members or member.attributes)


# The weights of Keras's own layers: their order, their names, and their attributes.


@dataclass(frozen=True)
class _Class:
    """`weights` is in Keras's order. `ranks` has the ranks that the first weight can have."""

    weights: tuple[str, ...]
    ranks: range
    kind: LayerKind | None = None  # It holds where the first weight has the lowest of `ranks`.
    in_out: bool | None = None
    gate_order: str | None = None


_ANY_RANK = range(1, 33)
_MATRIX = range(2, 3)
_KERNEL = range(3, 6)  # one to three spatial axes, and two of channels
_NORM = ("gamma", "beta")
_RECURRENT = ("kernel", "recurrent_kernel", "bias")

# A convolution has no kind, since its kernel is H×W×C×F, and SPEC.md's is F×C×H×W. It gets no
# `groups` either, which `--ungroup` would apply to the first axis.
_CONVOLUTION = _Class(("kernel", "bias"), _KERNEL)
_SEPARABLE = _Class(("depthwise_kernel", "pointwise_kernel", "bias"), _KERNEL)
_LSTM = _Class(_RECURRENT, _MATRIX, "lstm", in_out=True, gate_order="ifco")
_GRU = _Class(_RECURRENT, _MATRIX, "gru", in_out=True, gate_order="zrh")
_SIMPLE_RNN = _Class(_RECURRENT, _MATRIX, "rnn", in_out=True)

_CLASSES = {
    "Dense": _Class(("kernel", "bias"), _MATRIX, "linear", in_out=True),
    "EinsumDense": _Class(("kernel", "bias"), _ANY_RANK),
    "Embedding": _Class(("embeddings",), _MATRIX, "embedding"),
    **{f"Conv{rank}D": _CONVOLUTION for rank in (1, 2, 3)},
    **{f"Conv{rank}DTranspose": _CONVOLUTION for rank in (1, 2, 3)},
    **{f"DepthwiseConv{rank}D": _CONVOLUTION for rank in (1, 2)},
    **{f"SeparableConv{rank}D": _SEPARABLE for rank in (1, 2)},
    "BatchNormalization": _Class(
        (*_NORM, "moving_mean", "moving_variance"), _ANY_RANK, "batch_norm"
    ),
    "LayerNormalization": _Class(_NORM, _ANY_RANK, "layer_norm"),
    "GroupNormalization": _Class(_NORM, _ANY_RANK, "group_norm"),
    "RMSNormalization": _Class(("scale",), _ANY_RANK),
    "Normalization": _Class(("mean", "variance", "count"), range(33)),
    "PReLU": _Class(("alpha",), _ANY_RANK, "prelu"),
    "LSTM": _LSTM,
    "LSTMCell": _LSTM,
    "GRU": _GRU,
    "GRUCell": _GRU,
    "SimpleRNN": _SIMPLE_RNN,
    "SimpleRNNCell": _SIMPLE_RNN,
    **{f"ConvLSTM{rank}D": _Class(_RECURRENT, _KERNEL) for rank in (1, 2, 3)},
    "ConvLSTMCell": _Class(_RECURRENT, _KERNEL),
}

# Keras 1 called a kernel W and a bias b.
ROLES: dict[str, Role] = {
    "kernel": "weight",
    "depthwise_kernel": "weight",
    "pointwise_kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "alpha": "weight",
    "W": "weight",
    "bias": "bias",
    "beta": "bias",
    "b": "bias",
    "recurrent_kernel": "recurrent_weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def snake_case(class_name: str) -> str:
    """Keras's default name for a layer of this class.

    >>> snake_case("Conv2DTranspose"), snake_case("PReLU"), snake_case("LSTMCell")
    ('conv2d_transpose', 'p_re_lu', 'lstm_cell')
    """
    word_starts = r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])"
    return re.sub(word_starts, "_", class_name).lower()


def without_number(name: str) -> str:
    """Keras and TensorFlow make a name unique with an ending such as _2."""
    return re.sub(r"_\d+\Z", "", name)


_BY_DEFAULT_NAME = {snake_case(class_name): class_name for class_name in _CLASSES}


def class_by_default_name(name: str) -> str:
    """The class of Keras's own that a name such as "dense_2" shows, or else ""."""
    return _BY_DEFAULT_NAME.get(without_number(name), "")


def is_known(class_name: str) -> bool:
    return class_name in _CLASSES


def weight_names(layer: Config, tensors: list[Tensor]) -> list[str]:
    """The names of a layer's numbered weights. One that cannot be told keeps its number."""
    numbers = [str(position) for position in range(len(tensors))]
    known = _class_that_fits(layer, tensors)
    if known is None:
        return numbers
    names = list(known.weights)
    if "bias" in names and len(tensors) == len(names) - 1:
        names.remove("bias")
    if "gamma" in names:
        names = _norm_names(layer, names, len(tensors))
    return names if len(names) == len(tensors) else numbers


def _norm_names(layer: Config, names: list[str], count: int) -> list[str]:
    """A normalization may lack gamma, beta or both. If it has one, only its settings say which."""
    statistics = names[len(_NORM) :]
    learned_count = count - len(statistics)
    if learned_count == 0:
        return statistics
    if learned_count != 1:
        return names
    if layer.settings.get("center") is False or layer.settings.get("rms_scaling") is True:
        return ["gamma", *statistics]
    if layer.settings.get("scale") is False:
        return ["beta", *statistics]
    return ["0", *statistics]


def _class_that_fits(layer: Config, tensors: list[Tensor]) -> _Class | None:
    """A quantized layer has other weights, and so may a class that only shares the name."""
    known = _CLASSES.get(layer.class_name)
    if known is None or not tensors:
        return None
    first = tensors[0]
    return known if first.dtype.kind == "float" and len(first.shape) in known.ranks else None


def _weight_attributes(layer: Config, node: str, weights: dict[str, Tensor]) -> dict[str, Attrs]:
    """The attributes of each of a layer's weights, which are given by name and in order."""
    described = Layer(op=valid_text(layer.class_name) or None, node=valid_text(node) or None)
    tensors = list(weights.values())
    known = _class_that_fits(layer, tensors)
    # A reader takes a tensor with a kind and no role for the layer's weight.
    if known is not None and weights.keys() <= ROLES.keys():
        has_usual_rank = len(tensors[0].shape) == known.ranks.start
        epsilon = layer.settings.get("epsilon")
        described = replace(
            described,
            kind=known.kind if has_usual_rank else None,
            in_out=known.in_out,
            gate_order=known.gate_order,
            epsilon=epsilon if isinstance(epsilon, float) else None,
        )
        if known.weights == _RECURRENT and known.kind is not None:
            described = _with_recurrence(described, layer, tensors[0])
    return {name: described.to_attrs(ROLES.get(name)) for name in weights}


def _with_recurrence(described: Layer, layer: Config, kernel: Tensor) -> Layer:
    """Only its settings show what a recurrent layer computes, so without them it has no kind."""
    settings = layer.settings
    if "go_backwards" not in settings:
        return replace(described, kind=None)
    gate_count = len(described.gate_order) if described.gate_order else 1
    has_tanh = settings.get("activation") == "tanh"
    has_sigmoid = settings.get("recurrent_activation", "sigmoid") == "sigmoid"
    described = replace(
        described,
        direction="reverse" if settings["go_backwards"] else "forward",
        hidden_size=kernel.shape[-1] // gate_count,
        extras=() if has_tanh and has_sigmoid else ("activations",),
    )
    if described.kind == "gru":
        return replace(described, linear_before_reset=bool(settings.get("reset_after")))
    return described
