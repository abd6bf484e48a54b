"""The weights of Keras's own layers: their order, their names, and their attributes."""

import re
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tensorpack._formats.keras.config import Config
from tensorpack._formats.keras.convolutions import convolution_attrs
from tensorpack._formats.keras.flattening import flattening_before
from tensorpack._source.names import valid_text
from tensorpack._tensor.core import Attrs, Tensor
from tensorpack._tensor.layer import RECURRENT, Layer, LayerKind, Role

Half: TypeAlias = Literal["forward", "backward"]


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
    "RMSNormalization": _Class(("scale",), _ANY_RANK, "rms_norm"),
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
_RMS_ROLES: dict[str, Role] = {"scale": "weight"}
_OF_TRAINING = ("optimizer", "metrics")  # the first step of such a variable's name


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


def weight_attributes(
    layer: Config, node: str, weights: dict[str, Tensor], half: Half | None
) -> dict[str, Attrs]:
    """The attributes of each of a layer's weights, which are given by name and in order."""
    described = Layer(op=valid_text(layer.class_name) or None, node=valid_text(node) or None)
    if node.partition(".")[0] in _OF_TRAINING and not layer.settings:
        return dict.fromkeys(weights, described.to_attrs("training"))

    layer = layer.unwrapped()
    tensors = list(weights.values())
    known = _class_that_fits(layer, tensors)
    # A reader takes a tensor with a kind and no role for the layer's weight.
    roles = _RMS_ROLES if known is not None and known.kind == "rms_norm" else ROLES
    if known is not None and weights.keys() <= roles.keys():
        if known in (_CONVOLUTION, _SEPARABLE):
            attrs = convolution_attrs(described, layer, weights)
            if attrs:
                return attrs
        elif known.kind == "prelu" and len(tensors[0].shape) > 1:  # Its slopes broadcast.
            slopes = replace(described, kind="prelu").to_attrs("weight", {"o": tensors[0].size})
            return dict.fromkeys(weights, slopes)
        else:
            described = _with_kind(described, layer, known, tensors[0])
    part = half if described.kind in RECURRENT else None
    return {name: described.to_attrs(roles.get(name), part=part) for name in weights}


def _with_kind(described: Layer, layer: Config, known: _Class, first: Tensor) -> Layer:
    epsilon = layer.settings.get("epsilon")
    described = replace(
        described,
        kind=known.kind if len(first.shape) == known.ranks.start else None,
        in_out=known.in_out,
        gate_order=known.gate_order,
        epsilon=epsilon if isinstance(epsilon, float) else None,
    )
    if described.kind in (None, "embedding"):
        return described
    if known.weights == _RECURRENT:
        described = _with_recurrence(described, layer, first)

    flattening = flattening_before(layer, first.shape[0])
    if described.kind == "linear" or (described.kind and flattening.feature_map):
        return replace(described, flattening=flattening)
    return described


def _with_recurrence(described: Layer, layer: Config, kernel: Tensor) -> Layer:
    """Only its settings show what a recurrent layer computes, so without them it has no kind."""
    settings = layer.settings
    if "go_backwards" not in settings:
        return replace(described, kind=None)
    gate_count = len(described.gate_order) if described.gate_order else 1
    has_tanh = settings.get("activation") == "tanh"
    is_relu_rnn = described.kind == "rnn" and settings.get("activation") == "relu"
    has_sigmoid = settings.get("recurrent_activation", "sigmoid") == "sigmoid"
    described = replace(
        described,
        direction="reverse" if settings["go_backwards"] else "forward",
        hidden_size=kernel.shape[-1] // gate_count,
        extras=() if has_tanh and has_sigmoid else ("activations",),
        activation="relu" if is_relu_rnn else None,
    )
    if described.kind == "gru":
        return replace(described, linear_before_reset=bool(settings.get("reset_after")))
    return described
