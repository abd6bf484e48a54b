"""A model's graphs and functions as linked nodes and values, with the tensors that they store."""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from google.protobuf.unknown_fields import UnknownFieldSet

from tensorpack._base.dtypes import DType
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.protobuf.framing import SIZED
from tensorpack._formats.onnx.schema import STANDARD_DOMAINS, Message, as_dict, as_text, class_name
from tensorpack._formats.onnx.tensors import BARE_CONSTANTS, TensorDecoder
from tensorpack._source.names import valid_text
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.transforms.quantized import QUANTIZED_SUFFIX

_KNOWN_DOMAINS = (*STANDARD_DOMAINS, "com.microsoft")
_GENERATED_NAME = re.compile(
    r"""
    (onnx::\w+_ | val_ | _v_ | /.*_output_)? \d+  # 159, onnx::Conv_159, val_13, /Constant_output_0
    | .+\.weight_(bias|Transposed)                # conv1.weight_bias
    """,
    re.VERBOSE,
)
_FOLDED_FROM_KEY = "pkg.onnxscript.optimizer.folded_from"
_LONGEST_NODE_NAME = 4096
MOST_ELEMENTS_IN_A_CONSTANT = 64  # if it is known as one only by its type or its name

_ML_LISTS = Topic(
    "left_out",
    "Left out 1 list in an attribute of an ai.onnx.ml operator",
    "Left out {count} lists in the attributes of ai.onnx.ml operators",
)
_UNKNOWN_FIELDS = Topic(
    "left_out",
    "Left out 1 field that the installed onnx package does not know",
    "Left out {count} fields that the installed onnx package does not know",
)


@dataclass(eq=False, repr=False, slots=True)
class GraphValue:
    """What passes between nodes under one name. It is "stored" if the file gives its `tensor`."""

    name: str
    scope: str  # the path of its subgraph or function, ending in "/", or "" in the main graph
    producer: "GraphNode | None" = None
    users: "list[tuple[GraphNode, int]]" = field(default_factory=list)  # each with its input slot
    used_directly: bool = False  # whether any user is not an Identity
    tensor: Tensor | None = None
    holder: Message = None  # the message that holds the tensor, or the Identity that copies it
    copy_of: "GraphValue | None" = None  # the input of that Identity
    folded_from: str = ""  # the dynamo exporter's list of what the tensor was computed from

    @property
    def shape(self) -> Shape:
        return self.tensor.shape if self.tensor else ()

    @property
    def size(self) -> int:
        return self.tensor.size if self.tensor else 0

    @property
    def dtype(self) -> DType:
        """The element type of a stored value."""
        assert self.tensor is not None
        return self.tensor.dtype

    @property
    def unquantized_name(self) -> str:
        return self.name.removesuffix(QUANTIZED_SUFFIX)

    @property
    def has_generated_name(self) -> bool:
        """Whether an exporter made the name up."""
        return bool(self.folded_from or _GENERATED_NAME.fullmatch(self.unquantized_name))


@dataclass(eq=False, repr=False, slots=True)
class GraphNode:
    """One use of an operator.

    `integer`, `integers` and `real` read an attribute. They return None where the node is in a
    function that leaves the attribute to its caller.
    """

    op: str  # empty if the operator is from a domain that we do not know
    message: Message
    inputs: list[GraphValue | None] = field(default_factory=list)
    output: GraphValue | None = None  # the first output

    @property
    def name(self) -> str:
        return as_text(self.message.name)

    @property
    def shown_name(self) -> str | None:
        """The name as a tensor's `node` attribute gives it."""
        return valid_text(self.name[:_LONGEST_NODE_NAME]) or None

    @property
    def shown_op(self) -> str | None:
        """The operator, of any domain, as a tensor's `op` attribute gives it."""
        return valid_text(as_text(self.message.op_type)[:_LONGEST_NODE_NAME]) or None

    def input(self, slot: int | None) -> GraphValue | None:
        if slot is None or slot >= len(self.inputs):
            return None
        return self.inputs[slot]

    def attribute(self, name: str) -> Message:
        """The AttributeProto of this name, or None."""
        for attribute in self.message.attribute:
            if attribute.name == name:
                return attribute
        return None

    def integer(self, name: str, default: int) -> int | None:
        attribute = self.attribute(name)
        if attribute is None:
            return default
        return None if attribute.ref_attr_name else int(attribute.i)

    def integers(self, name: str, default: list[int]) -> list[int] | None:
        attribute = self.attribute(name)
        if attribute is None:
            return default
        return None if attribute.ref_attr_name else list(attribute.ints)

    def real(self, name: str, default: float) -> float | None:
        attribute = self.attribute(name)
        if attribute is None:
            return default
        return None if attribute.ref_attr_name else float(attribute.f)

    def metadata(self, key: str) -> str:
        for entry in self.message.metadata_props:
            if entry.key == key:
                return as_text(entry.value)
        return ""


@dataclass(frozen=True)
class Graph:
    """The content of a whole model, with its subgraphs and functions, in the file's order."""

    nodes: list[GraphNode]
    stored: list[GraphValue]
    overridden: list[GraphValue]  # each initializer that a later one of its name hides
    opset: int  # the version of the standard operators
    is_from_pytorch: bool


# The values that a node can refer to. The first map is its own graph's, and the rest enclose it.
_Visible: TypeAlias = ChainMap[str, GraphValue]


def read_graph(source: Source, decoder: TensorDecoder, root: Message) -> Graph:
    """The graph of a ModelProto. A lone TensorProto gives a graph of one value and no nodes."""
    builder = _GraphBuilder(source, decoder)
    opset = 0
    if class_name(root) == "TensorProto":
        builder.store(GraphValue(as_text(root.name) or source.stem, scope=""), root)
    else:
        builder.add_model(root)
        versions = (
            entry.version for entry in root.opset_import if entry.domain in STANDARD_DOMAINS
        )
        opset = max(versions, default=0)
    is_from_pytorch = getattr(root, "producer_name", "") == "pytorch"
    return Graph(builder.nodes, builder.stored, builder.overridden, opset, is_from_pytorch)


class _GraphBuilder:
    """Walks a model's messages. Names from the file are cut short where they form a scope."""

    def __init__(self, source: Source, decoder: TensorDecoder) -> None:
        self._source = source
        self._decoder = decoder
        self.nodes: list[GraphNode] = []
        self.stored: list[GraphValue] = []
        self.overridden: list[GraphValue] = []

    def add_model(self, model: Message) -> None:
        self._report_unknown_fields(model, "the file")
        main = self._add_body(model.graph, "", ChainMap())
        for training in model.training_info:
            self._add_body(training.initialization, "training/initialization/", main)
            self._add_body(training.algorithm, "training/algorithm/", main)
        for function in model.functions:
            self._add_body(function, f"{as_text(function.name):.100}/", ChainMap())

    def store(self, value: GraphValue, holder: Message) -> None:
        """Give `value` the tensor in the message `holder`."""
        tensor = self._decoder.decode(value.name, holder)
        if tensor.tie is None:  # the tensor's aliases and copies will share this tie
            tensor = tensor.described(tensor.attrs, tie=len(self.stored))
        value.tensor = tensor
        value.holder = holder
        self.stored.append(value)

    def _add_body(self, body: Message, scope: str, enclosing: _Visible) -> _Visible:
        """Add a GraphProto or a FunctionProto, and return the values that its nodes can see."""
        self._report_unknown_fields(body, scope or "the graph")
        visible = enclosing.new_child()
        if class_name(body) == "FunctionProto":
            for name in map(as_text, body.input):
                visible[name] = GraphValue(name, scope)
            for default in body.attribute_proto:
                self._add_attribute(default, as_text(body.name), None, scope, visible)
        else:
            for declared in body.input:
                name = as_text(declared.name)
                visible[name] = GraphValue(name, scope)
            visible.update(self._add_initializers(body, scope))

        # Every output is named before any input is looked up, so the nodes may be in any order.
        nodes = [_new_node(message, scope, visible) for message in body.node]
        visible.pop("", None)  # the empty name stands for an input or output that is left out
        _read_folding_records(body, visible)
        for node in nodes:
            _link_inputs(node, visible)
        for node in nodes:
            self._add_node(node, scope, visible)
        return visible

    def _add_initializers(self, graph: Message, scope: str) -> dict[str, GraphValue]:
        """Store every initializer, and return the last of each name, which is the one in use."""
        holders = [(tensor.name, tensor) for tensor in graph.initializer]
        holders += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        last_holders = dict(holders)
        by_name: dict[str, GraphValue] = {}
        overridden = []
        for given_name, holder in holders:
            name = as_text(given_name)
            value = GraphValue(name or self._source.stem, scope)
            if name and holder is not last_holders[given_name]:
                overridden.append((value, holder))
            else:
                self.store(value, holder)
                by_name[name] = value
        for value, holder in overridden:  # These come last, so that the one in use has the name.
            self.store(value, holder)
            self.overridden.append(value)
        return by_name

    def _add_node(self, node: GraphNode, scope: str, visible: _Visible) -> None:
        self.nodes.append(node)
        output = node.output
        original = node.input(0)
        if node.op == "Identity" and original and original.tensor and output:
            output.tensor = original.tensor
            output.copy_of = original
            output.holder = node.message
            self.stored.append(output)

        for attribute in node.message.attribute:
            if attribute.ref_attr_name:  # the function's caller has the value
                continue
            label = _label(node)
            if node.op != "Constant":
                self._add_attribute(attribute, label, node, scope, visible)
                continue
            holder = _constants_holder(attribute)
            if holder is None or output is None or output.tensor is not None:
                raise self._source.error(f"Constant {label!r:.200} has no value that can be read")
            output.name = output.name or label
            self.store(output, holder)

    def _add_attribute(
        self, attribute: Message, label: str, node: GraphNode | None, scope: str, visible: _Visible
    ) -> None:
        """Add the tensors and subgraphs in an attribute of the node or function called `label`."""
        key = f"{as_text(attribute.name):.100}"
        name = f"{label:.1000}.{key}"
        is_a_list = bool(attribute.tensors or attribute.sparse_tensors)
        for number, holder in enumerate(_tensors_in(attribute)):
            self.store(GraphValue(f"{name}.{number}" if is_a_list else name, scope, node), holder)

        if attribute.HasField("g"):
            self._add_body(attribute.g, f"{scope}{label:.100}/{key}/", visible)
        for number, subgraph in enumerate(attribute.graphs):
            self._add_body(subgraph, f"{scope}{label:.100}/{key}.{number}/", visible)

        # These operators keep what they learned in lists, such as a tree's thresholds.
        is_classical_ml = node is not None and node.message.domain == "ai.onnx.ml"
        if is_classical_ml and attribute.type in (
            attribute.FLOATS,
            attribute.INTS,
            attribute.STRINGS,
        ):
            self._source.report(_ML_LISTS, valid_text(name))

    def _report_unknown_fields(self, message: Message, place: str) -> None:
        """Such a field may be a later kind of tensor, or a tensor whose tag is damaged."""
        for unknown in UnknownFieldSet(message):
            if unknown.wire_type == SIZED:
                label = f"field {unknown.field_number} of {valid_text(place):.200}"
                self._source.report(_UNKNOWN_FIELDS, label)


def _new_node(message: Message, scope: str, visible: _Visible) -> GraphNode:
    """A node whose inputs are not linked yet. Its outputs are added to `visible`."""
    op = as_text(message.op_type) if message.domain in _KNOWN_DOMAINS else ""
    node = GraphNode(op, message)
    for name in map(as_text, message.output):
        output = GraphValue(name, scope, node)
        visible[name] = output
        if node.output is None:
            node.output = output
    return node


def _link_inputs(node: GraphNode, visible: _Visible) -> None:
    node.inputs = [visible.get(as_text(name)) for name in node.message.input]
    for slot, value in enumerate(node.inputs):
        if value is not None:
            value.users.append((node, slot))
            if node.op != "Identity":
                value.used_directly = True


def _read_folding_records(body: Message, visible: _Visible) -> None:
    own_values = visible.maps[0]
    for info in body.value_info:
        if not info.metadata_props:
            continue
        value = own_values.get(as_text(info.name))
        if value is not None:
            value.folded_from = as_dict(info.metadata_props).get(_FOLDED_FROM_KEY, "")


def _label(node: GraphNode) -> str:
    """What to call a node, which need not have a name."""
    output_name = node.output.name if node.output else ""
    return node.name or output_name or as_text(node.message.op_type)


def _constants_holder(attribute: Message) -> Message:
    """The message that holds the value in this attribute of a Constant, or None."""
    for tensor in _tensors_in(attribute):
        return tensor
    return attribute if attribute.name in BARE_CONSTANTS else None


def _tensors_in(attribute: Message) -> Iterator[Message]:
    if attribute.HasField("t"):
        yield attribute.t
    if attribute.HasField("sparse_tensor"):
        yield attribute.sparse_tensor
    yield from attribute.tensors
    yield from attribute.sparse_tensors
