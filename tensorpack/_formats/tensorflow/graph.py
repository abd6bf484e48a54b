"""The Const nodes of a frozen graph (`GraphDef`), or of the graphs in a SavedModel."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.protobuf.framing import SIZED, WireReader
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.tensorflow.checkpoint import add_checkpoint
from tensorpack._formats.tensorflow.constants import LISTS, constant, stored_count
from tensorpack._formats.tensorflow.types import OTHER_TYPE, element_type, is_quantized
from tensorpack._source.source import Source

_META_GRAPHS = 2  # of SavedModel
_GRAPH = 2  # of MetaGraphDef
_NODES = 1  # of GraphDef
_LIBRARY = 2
_FUNCTIONS = 1  # of FunctionDefLibrary
_SIGNATURE = 1  # of FunctionDef
_NODES_OF_FUNCTION = 3
_NAME = 1  # of NodeDef, of OpDef, and of an entry among a node's attributes
_OPERATION = 2
_ATTRIBUTES = 5
_VALUE = 2  # of such an entry
_TENSOR = 8  # of AttrValue

_VARIABLE_OPERATIONS = ("VarHandleOp", "VariableV2", "Variable")
_VARIABLES_FOLDER = "variables/"
_VARIABLES_INDEX = f"{_VARIABLES_FOLDER}variables.index"
_OF_THE_SAVER = re.compile(r"(^|/)save(_\d+)?/|__inference__traced_(save|restore)_|^saver_filename")
_LONGEST_FUNCTION_NAME = 1000
_MOST_VALUES_OF_A_SETTING = 16

_SETTINGS = Topic(
    "scratch",
    "Left out 1 small constant of the graph, such as a shape (--all keeps it)",
    "Left out {count} small constants of the graph, such as shapes (--all keeps them)",
)
_NOT_FROZEN = Topic(
    "left_out",
    "The graph is not frozen, so 1 variable has its values only in a checkpoint",
    "The graph is not frozen, so {count} variables have their values only in a checkpoint",
)
_UNREADABLE = Topic(
    "left_out",
    "Could not read the graph, so any constants in it are left out",
    "Could not read {count} graphs, so any constants in them are left out",
)


class _Node(NamedTuple):
    name: str  # A node of a function has the function's name and a slash before its own.
    operation: str
    message: Message


def add_frozen_graph(source: Source) -> None:
    for node in _nodes(_whole_file(source)):
        if node.operation == "Const":
            _add_constant(source, node.name, _value_of(node))
        elif node.operation in _VARIABLE_OPERATIONS:
            source.report(_NOT_FROZEN, node.name)


def add_saved_model(source: Source) -> None:
    """Add the variables, and then those constants that may be weights too."""
    try:
        nodes = _nodes_of_saved_model(source)
    except TensorPackError as error:
        if error.code not in ("bad_source", "truncated") or not _has_variables_beside(source):
            raise
        source.report(_UNREADABLE, source.stem)
        nodes = []

    needs_variables = any(node.operation in _VARIABLE_OPERATIONS for node in nodes)
    if needs_variables or _has_variables_beside(source):
        add_checkpoint(source, source.open_beside(_VARIABLES_INDEX), _VARIABLES_FOLDER)
    for node in nodes:
        if node.operation != "Const":
            continue
        value = _value_of(node)
        if source.options.all or _may_be_weight(node.name, value, needs_variables):
            _add_constant(source, node.name, value)
        else:
            source.report(_SETTINGS, node.name)


def _has_variables_beside(source: Source) -> bool:
    try:
        source.open_beside(_VARIABLES_INDEX)
    except TensorPackError:
        return False
    return True


def _whole_file(source: Source) -> Message:
    return Message(WireReader(source.file), 0, source.file.size)


def _nodes_of_saved_model(source: Source) -> list[_Node]:
    """A SavedModel may have a graph for each of several uses."""
    metas = _whole_file(source).messages(_META_GRAPHS)
    graphs = [meta.message(_GRAPH) for meta in metas if meta.has(_GRAPH, SIZED)]
    if not graphs:
        cause = "this is a Core ML model, or a SavedModel with no graph"
        raise source.error(cause, "wrong_format", "Convert it to ONNX, and pack that.")
    return [node for graph in graphs for node in _nodes(graph)]


def _nodes(graph: Message) -> Iterator[_Node]:
    """The graph's own nodes, and then those of its functions, such as the bodies of its loops."""
    for node in graph.messages(_NODES):
        yield _Node(node.text(_NAME), node.text(_OPERATION), node)
    for function in graph.message(_LIBRARY).messages(_FUNCTIONS):
        function_name = function.message(_SIGNATURE).text(_NAME)[:_LONGEST_FUNCTION_NAME]
        for node in function.messages(_NODES_OF_FUNCTION):
            yield _Node(f"{function_name}/{node.text(_NAME)}", node.text(_OPERATION), node)


def _value_of(node: _Node) -> Message | None:
    for attribute in node.message.messages(_ATTRIBUTES):
        if attribute.text(_NAME) == "value":
            return next(attribute.message(_VALUE).messages(_TENSOR, LISTS), None)
    return None


def _may_be_weight(name: str, value: Message | None, has_variables: bool) -> bool:
    """Beside its variables, a graph has hundreds of shapes, axes and names for its own use."""
    dtype = None if value is None else element_type(value)
    if value is None or dtype is None or _OF_THE_SAVER.search(name):
        return False
    count = stored_count(value, dtype)
    if dtype.kind in ("float", "complex"):
        return count > 1 or not has_variables  # Beside variables, one number is such as an epsilon.
    return count > _MOST_VALUES_OF_A_SETTING


def _add_constant(source: Source, name: str, value: Message | None) -> None:
    dtype = None if value is None else element_type(value)
    if value is None or dtype is None:
        source.report(OTHER_TYPE, name)
        return
    tensor = constant(source, name, value, dtype)
    if is_quantized(value):  # Its least and its greatest value are constants of their own.
        tensor = tensor.with_attrs(quant_scheme="TensorFlow's Dequantize")
    elif dtype.name in ("int32", "int64", "bool", "string"):
        tensor = tensor.with_attrs(role="constant")
    source.add(name, tensor)
