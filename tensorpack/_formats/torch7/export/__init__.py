"""Turn a Torch7 network into an ONNX model (docs/torch7-networks.md).

The network is *traced*: each module's `forward` is followed with values that have a shape but no
elements, and that add ONNX nodes to a graph as they are used.

1. `find` chooses the network in the file, and checks that all its classes are known.
2. `trace` runs the network until `inputs` has learned what it takes, and then once for the result.
3. `classes` has a short function for each class. The function reads its settings from a `Module`,
   and computes with `ops` on the `Value`s of a `Graph`. `sizes` has the sizes that are left free.
4. `weights` gives each tensor the name that `pack` gives it, and any edited values.

This module runs those steps, and makes the graph an ONNX model. `faults` has the ways in which a
module can fail.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.notes import Note, Topic, first_few, summarize
from tensorpack._formats.onnx.schema import Message, proto_classes
from tensorpack._formats.torch7.export.find import find_network
from tensorpack._formats.torch7.export.graph import INT64, Node, Value
from tensorpack._formats.torch7.export.inputs import parse_shapes
from tensorpack._formats.torch7.export.trace import Traced, Tracer
from tensorpack._formats.torch7.export.weights import Weights
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_DTYPES = ("float16", "float32", "float64")
_SHAPES_SHOWN = 6
_UNUSED = Topic(
    "left_out",
    "Left out 1 tensor that the forward pass does not read",
    "Left out {count} tensors that the forward pass does not read",
)
_STILL_DOUBLE = Note(
    "converted",
    "The model is in double precision, like the network. Runtimes lack many operators for that, "
    "such as Conv: add --dtype float32",
)


@dataclass(frozen=True)
class Converted:
    """A model whose initializers have no values yet. The `weights` must be cast to `dtype`."""

    model: Message
    weights: dict[str, Tensor]
    dtype: DType
    notes: list[Note]


def convert(
    source: Source,
    inputs: Any,
    key: str | None,
    dtype: DType | None,
    edited: Mapping[str, Tensor] | None,
) -> Converted:
    """The network at `key`, for `inputs` as `unpack` takes them, with any `edited` tensors."""
    if dtype is not None and dtype.name not in _DTYPES:
        cause = f"ONNX's operators do not work in {dtype.name}"
        raise source.error(cause, "bad_argument", f"Use one of: {', '.join(_DTYPES)}.")
    shapes = parse_shapes(source.name, () if inputs is None else inputs)
    network = find_network(source, key)
    model_dtype = dtype or network.dtype
    weights = Weights(source)
    edit_notes = [] if edited is None else weights.edit(edited, model_dtype)

    tracer = Tracer(network, weights, model_dtype)
    traced = tracer.with_shapes(shapes) if shapes else tracer.without_shapes()
    model, initializers = _onnx_model(traced)

    takes = first_few(traced.inputs, _SHAPES_SHOWN)
    gives = first_few(traced.outputs, _SHAPES_SHOWN)
    ends = f"The model takes {takes} and gives {gives}"
    notes = [Note("converted", ends), *traced.graph.log.notes()]
    notes += edit_notes
    notes += summarize(_UNUSED, weights.unused(initializers))
    if dtype is None and model_dtype.name == "float64":
        notes.append(_STILL_DOUBLE)
    return Converted(model, initializers, model_dtype, notes)


# Make a traced graph an ONNX model, whose initializers have no values yet.

# From 2020. It has every operator that is needed, and old importers take it.
_OPSET = 13
_IR_VERSION = 7


def _onnx_model(traced: Traced) -> tuple[Message, dict[str, Tensor]]:
    """The model, and the values for its initializers."""
    graph = traced.graph
    outputs = _named_outputs(traced)
    nodes, used_names = _needed(graph.nodes, outputs)
    weights = {name: tensor for name, tensor in graph.weights.items() if name in used_names}

    model = proto_classes().ModelProto(ir_version=_IR_VERSION, producer_name="tensorpack")
    model.opset_import.add(domain="", version=_OPSET)
    model.graph.name = "torch7"
    for node in nodes:
        _fill_node(model.graph.node.add(), node)
    for name in weights:
        model.graph.initializer.add(name=name)
    index_names = _read_only_as_indices(nodes)
    for value in traced.inputs:
        dtype = INT64 if value.name in index_names else graph.dtype
        _declare(model.graph.input.add(), value, dtype)
    for value in outputs:
        _declare(model.graph.output.add(), value, graph.dtype)
    return model, weights


def _named_outputs(traced: Traced) -> list[Value]:
    graph = traced.graph
    outputs = []
    for number, value in enumerate(traced.outputs):
        name = graph.new_name("output" if len(traced.outputs) == 1 else f"output{number}")
        graph.nodes.append(Node("Identity", [value.name], [name], {}))
        outputs.append(Value(graph, name, value.shape))
    return outputs


def _needed(nodes: list[Node], outputs: list[Value]) -> tuple[list[Node], set[str]]:
    """The nodes that the outputs depend on, and the names that those nodes read."""
    names = {value.name for value in outputs}
    needed = []
    for node in reversed(nodes):
        if names.intersection(node.outputs):
            names.update(node.inputs)
            needed.append(node)
    return needed[::-1], names


def _read_only_as_indices(nodes: list[Node]) -> set[str]:
    """The names whose every reader casts them to int64, as a LookupTable does."""
    casts: dict[str, list[bool]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            casts[name].append(node.op == "Cast" and node.attributes["to"] == INT64.code)
    return {name for name, are_casts in casts.items() if all(are_casts)}


def _declare(info: Message, value: Value, dtype: DType) -> None:
    info.name = value.name
    info.type.tensor_type.elem_type = dtype.code
    for size in value.shape:
        dimension = info.type.tensor_type.shape.dim.add()
        if isinstance(size, int):
            dimension.dim_value = size
        elif size.name is not None:
            dimension.dim_param = size.name


def _fill_node(message: Message, node: Node) -> None:
    message.op_type = node.op
    message.name = node.outputs[0]
    message.input.extend(node.inputs)
    message.output.extend(node.outputs)
    for name, value in node.attributes.items():
        _fill_attribute(message.attribute.add(name=name), value)


def _fill_attribute(attribute: Message, value: Any) -> None:
    if isinstance(value, np.ndarray):
        attribute.type = attribute.TENSOR
        attribute.t.data_type = BY_NAME[value.dtype.name].code
        attribute.t.dims.extend(value.shape)
        attribute.t.raw_data = value.astype(value.dtype.newbyteorder("<")).tobytes()
    elif isinstance(value, list):
        attribute.type = attribute.INTS
        attribute.ints.extend(value)
    elif isinstance(value, str):
        attribute.type = attribute.STRING
        attribute.s = value.encode()
    elif isinstance(value, float):
        attribute.type = attribute.FLOAT
        attribute.f = value
    else:
        attribute.type = attribute.INT
        attribute.i = value
