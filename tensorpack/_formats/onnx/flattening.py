"""Whether a linear layer's inputs are a flattened feature map, from the nodes before it."""

from collections.abc import Collection

from tensorpack._formats.onnx.graph import GraphNode, GraphValue
from tensorpack._formats.onnx.tracing import input_made_by, stored_behind
from tensorpack._tensor.layer import Flattening, FlattenOrder, flattening_of

_ELEMENTWISE_OPS = (
    *("Cast", "DequantizeLinear", "Dropout", "Identity", "QuantizeLinear"),
    *("Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu", "Sigmoid"),
    *("Softplus", "Tanh"),
)
# These give a feature map as many channels and axes as they are given.
_OPS_ON_A_MAP = (
    *_ELEMENTWISE_OPS,
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Pad", "Resize"),
    *("Add", "BatchNormalization", "InstanceNormalization", "LRN", "Mul", "PRelu"),
)
_MOST_STEPS = 64


def flattening_before(linear: GraphNode, inputs: int, is_from_pytorch: bool) -> Flattening | None:
    """How the first input of a matrix product is made from a convolution's result, if it is."""
    flatten = _maker_of(linear.input(0), _ELEMENTWISE_OPS)
    if flatten is None or not _makes_rows(flatten, linear):
        return None

    order: FlattenOrder = "channels_first"
    maker = _maker_of(flatten.input(0), _OPS_ON_A_MAP)
    if maker is not None and maker.op == "Transpose":
        axes = maker.integers("perm", []) or []
        if axes != [0, *range(2, len(axes)), 1]:
            return None
        order = "channels_last"
        maker = _maker_of(maker.input(0), _OPS_ON_A_MAP)
    if maker is None or maker.op != "Conv":
        return None

    kernel = stored_behind(maker.input(1), _ELEMENTWISE_OPS)
    if kernel is None or len(kernel.shape) < 3:
        return None
    if order == "channels_last" and is_from_pytorch:
        # The module moves the channels itself, so its weight is to stay as it is in torch.nn.
        return Flattening(order)
    return flattening_of(order, inputs, kernel.shape[0], len(kernel.shape) - 2)


def _maker_of(value: GraphValue | None, past: Collection[str]) -> GraphNode | None:
    """The nearest node behind a value, by first inputs, whose operator is not in `past`."""
    for _ in range(_MOST_STEPS):
        node = value.producer if value else None
        if node is None or node.op not in past:
            return node
        value = node.input(0)
    return None


def _makes_rows(node: GraphNode, linear: GraphNode) -> bool:
    """Whether a node makes one row of each sample."""
    if node.op == "Flatten":
        return node.integer("axis", 1) == 1
    if node.op != "Reshape":
        return False
    shape = stored_behind(node.input(1))
    sizes = input_made_by(node, 1, "Concat")
    has_two_axes = (shape is not None and shape.size == 2) or (sizes and len(sizes.inputs) == 2)
    return bool(has_two_axes) or linear.op.endswith("Gemm")
