"""What an LSTM, GRU or RNN node says about its layer, and where its weights are stored."""

import re

from tensorpack._formats.onnx.graph import GraphNode, GraphValue
from tensorpack._formats.onnx.schema import as_text
from tensorpack._tensor.layer import Direction, Layer, LayerKind, Role

RECURRENT_OPS: dict[str, LayerKind] = {
    "LSTM": "lstm",
    "DynamicQuantizeLSTM": "lstm",
    "GRU": "gru",
    "RNN": "rnn",
}
_GATE_ORDERS = {"lstm": "iofc", "gru": "zrh"}
_DIRECTIONS: dict[bytes, Direction] = {
    b"forward": "forward",
    b"reverse": "reverse",
    b"bidirectional": "bidirectional",
}
_PLAIN_ACTIVATIONS = {
    "lstm": ["sigmoid", "tanh", "tanh"],
    "gru": ["sigmoid", "tanh"],
    "rnn": ["tanh"],
}
_PEEPHOLE_SLOT = 7

_PYTORCH_NAMES: dict[Role, re.Pattern[str]] = {
    "weight": re.compile(r"weight_ih_l\d+(_reverse)?"),
    "recurrent_weight": re.compile(r"weight_hh_l\d+(_reverse)?"),
    "bias": re.compile(r"bias_[ih]h_l\d+(_reverse)?"),
}
_MOST_RESTACKING_STEPS = 64  # A bidirectional LSTM's bias takes the most, about 45.


def recurrent_layer(node: GraphNode, hidden_size: int | None) -> Layer:
    """The layer of a node. `hidden_size` is what its weights show, for a node that does not say."""
    kind = RECURRENT_OPS[node.op]
    linear_before_reset = node.integer("linear_before_reset", 0) if kind == "gru" else None
    return Layer(
        kind,
        gate_order=_GATE_ORDERS.get(kind),
        direction=_direction(node),
        hidden_size=node.integer("hidden_size", 0) or hidden_size,
        linear_before_reset=None if linear_before_reset is None else linear_before_reset != 0,
        extras=_extras(node, kind),
        activation="relu" if kind == "rnn" and set(_activations(node)) == {"relu"} else None,
        # onnxruntime's quantizer swaps the last two axes.
        in_out=True if node.op == "DynamicQuantizeLSTM" else None,
    )


def _direction(node: GraphNode) -> Direction | None:
    attribute = node.attribute("direction")
    return "forward" if attribute is None else _DIRECTIONS.get(attribute.s)


def _extras(node: GraphNode, kind: LayerKind) -> list[str]:
    """What the node computes beyond the plain layer."""
    is_present = {
        "activations": _has_other_activations(node, kind),
        "clip": node.attribute("clip") is not None,
        "input_forget": node.integer("input_forget", 0) != 0,
        "peepholes": node.input(_PEEPHOLE_SLOT) is not None,
    }
    return [extra for extra, present in is_present.items() if present]


def _has_other_activations(node: GraphNode, kind: LayerKind) -> bool:
    plain = _PLAIN_ACTIVATIONS[kind]
    return _activations(node) not in ([], plain, plain + plain)  # Each direction has a list.


def _activations(node: GraphNode) -> list[str]:
    attribute = node.attribute("activations")
    return [] if attribute is None else [as_text(name).lower() for name in attribute.strings]


def pytorch_parameters(value: GraphValue | None, role: Role) -> list[GraphValue]:
    """PyTorch's own tensors that the graph restacks into `value`, or [] if it is made otherwise.

    The dynamo exporter restacks the gates of a small tensor ahead of time. A tensor of over 8,192
    elements keeps PyTorch's name and gate order, and reaches its node through Slice and Concat.
    """
    found: dict[GraphValue, None] = {}
    waiting = [value]
    for _ in range(_MOST_RESTACKING_STEPS):
        if not waiting:
            return list(found)
        value = waiting.pop(0)
        if value is None:
            return []
        if value.tensor is not None:
            if not _PYTORCH_NAMES[role].fullmatch(value.name.rpartition(".")[2]):
                return []
            found[value] = None
        elif value.producer and value.producer.op == "Concat":
            waiting += value.producer.inputs[:_MOST_RESTACKING_STEPS]
        elif value.producer and value.producer.op in ("Slice", "Unsqueeze"):
            waiting.append(value.producer.input(0))
        else:
            return []
    return []
