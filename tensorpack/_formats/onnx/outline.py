"""The nodes of an ONNX model, with its subgraphs and its functions."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from copy import copy

from tensorpack._base.notes import shape_text
from tensorpack._formats._shared.outline import MOST_ITEMS, OutlineLayer, Setting, long_list_text
from tensorpack._formats.onnx.schema import STANDARD_DOMAINS, Message, as_text, class_name
from tensorpack._formats.onnx.skeleton import Skeleton
from tensorpack._formats.onnx.tensors import TensorDecoder
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Tensor, to_array

# The types of attribute that hold numbers, text or one tensor.
_BARE_TYPES = ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
_TENSOR_FIELDS = {"TENSOR": "t", "SPARSE_TENSOR": "sparse_tensor"}


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    skeleton = Skeleton(source)
    model = skeleton.root
    if class_name(model) != "ModelProto":
        return
    lister = _Lister(TensorDecoder(source, skeleton))
    yield from lister.graph(as_text(model.graph.name), model.graph, ChainMap(), depth=0)
    for function in model.functions:
        inputs = tuple(map(as_text, function.input))
        outputs = tuple(map(as_text, function.output))
        name = _qualified(function.domain, function.name)
        yield OutlineLayer(name, "function", 0, inputs=inputs, outputs=outputs)
        yield from lister.nodes(function, ChainMap(), depth=1)


class _Lister:
    """Its methods recurse, which is safe because protobuf limits how deeply graphs nest."""

    def __init__(self, decoder: TensorDecoder) -> None:
        self._decoder = decoder

    def graph(
        self, name: str, graph: Message, outer_shapes: ChainMap[str, Shape], depth: int
    ) -> Iterator[OutlineLayer]:
        """A graph and its nodes. `outer_shapes` has the initializers of the graphs around it."""
        shapes = outer_shapes.new_child(_initializer_shapes(graph))
        inputs = [given for given in graph.input if as_text(given.name) not in shapes.maps[0]]
        yield OutlineLayer(
            name,
            "graph",
            depth,
            settings={as_text(given.name): _sizes(given) for given in inputs if _has_shape(given)},
            inputs=tuple(as_text(given.name) for given in inputs),
            outputs=tuple(as_text(result.name) for result in graph.output),
        )
        yield from self.nodes(graph, shapes, depth + 1)

    def nodes(
        self, holder: Message, shapes: ChainMap[str, Shape], depth: int
    ) -> Iterator[OutlineLayer]:
        for position, node in enumerate(holder.node):
            name = as_text(node.name) or f"{as_text(node.op_type)}_{position}"
            yield self._node(name, node, shapes, depth)
            for attribute in node.attribute:
                for subgraph in _subgraphs(attribute):
                    yield from self.graph(as_text(attribute.name), subgraph, shapes, depth + 1)

    def _node(
        self, name: str, node: Message, shapes: Mapping[str, Shape], depth: int
    ) -> OutlineLayer:
        inputs = tuple(map(as_text, node.input))
        plain = [attribute for attribute in node.attribute if not _subgraphs(attribute)]
        return OutlineLayer(
            name,
            _qualified(node.domain, node.op_type),
            depth,
            settings={as_text(each.name): self._setting(name, each) for each in plain},
            tensors={given: shapes[given] for given in inputs if given in shapes},
            inputs=inputs,
            outputs=tuple(map(as_text, node.output)),
        )

    def _setting(self, node_name: str, attribute: Message) -> Setting:
        if attribute.ref_attr_name:  # A function takes this value from the node that calls it.
            return f"@{as_text(attribute.ref_attr_name)}"
        kind = attribute.AttributeType.Name(attribute.type)
        if kind in _TENSOR_FIELDS:
            tensor = self._decoder.decode(node_name, getattr(attribute, _TENSOR_FIELDS[kind]))
            is_plain = tensor.dtype.kind != "complex" and len(tensor.shape) <= 1
            if is_plain and tensor.size <= MOST_ITEMS:
                return _values(tensor)
            return f"<{tensor.dtype.name} {shape_text(tensor.shape)}>"
        if kind not in _BARE_TYPES:
            return f"<{kind.lower()}>"
        # Long values are still in the file. The decoder finds them for a Constant's attributes.
        as_constant = copy(attribute)
        as_constant.name = f"value_{kind.lower()}"
        tensor = self._decoder.decode(node_name, as_constant)
        return _values(tensor) if tensor.size <= MOST_ITEMS else long_list_text(tensor.size)


def _values(tensor: Tensor) -> Setting:
    array = to_array(tensor)
    if tensor.dtype.name == "float32":
        # Its shortest digits: 1e-05, which would be 9.999999747378752e-06 as a double.
        array = array.astype(str).astype(float)
    values: Setting = array.tolist()
    return values


def _subgraphs(attribute: Message) -> list[Message]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def _qualified(domain: str | bytes, name: str | bytes) -> str:
    if as_text(domain) in STANDARD_DOMAINS:
        return as_text(name)
    return f"{as_text(domain)}.{as_text(name)}"


def _initializer_shapes(graph: Message) -> dict[str, Shape]:
    shapes = {as_text(dense.name): tuple(dense.dims) for dense in graph.initializer}
    for sparse in graph.sparse_initializer:
        shapes[as_text(sparse.values.name)] = tuple(sparse.dims)
    return shapes


def _has_shape(value: Message) -> bool:
    return bool(value.type.tensor_type.HasField("shape"))


def _sizes(value: Message) -> list[Setting]:
    """A graph input's shape, where a free size has its name, or else a question mark."""
    sizes: list[Setting] = []
    for axis in value.type.tensor_type.shape.dim:
        sizes.append(
            axis.dim_value if axis.HasField("dim_value") else as_text(axis.dim_param) or "?"
        )
    return sizes
