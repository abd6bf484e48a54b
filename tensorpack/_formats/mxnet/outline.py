"""The nodes of an MXNet symbol, which is given itself or lies beside the weights."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tensorpack._formats._shared.outline import OutlineLayer
from tensorpack._formats.mxnet.source import read
from tensorpack._formats.mxnet.symbol import settings_of, symbol_file_name
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_VARIABLE = "null"  # the operator of a node that is an input or a parameter


def list_layers(source: Source) -> list[OutlineLayer]:
    file = source.file
    if not file.head().lstrip().startswith(b"{"):
        read(source)
        file = _symbol_beside(source)
    with source.parsing("its symbol"):
        return _layers(json.loads(file.read(0, file.size)), source.tensors)


def _symbol_beside(source: Source) -> Input:
    file_name = symbol_file_name(source)
    try:
        return source.open_beside(file_name)
    except FileNotFoundError:
        cause = f"this file holds only weights, and {file_name} is not beside it"
        raise source.error(cause, "unsupported", "Give --layers the symbol's file.") from None


def _layers(symbol: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> list[OutlineLayer]:
    nodes = symbol["nodes"]
    outputs = tuple(_result_name(nodes, entry) for entry in symbol.get("heads", ()))
    found = [OutlineLayer("", "graph", 0, outputs=outputs)]
    for node in nodes:
        if node["op"] == _VARIABLE:
            continue
        inputs = tuple(_result_name(nodes, entry) for entry in node["inputs"])
        layer = OutlineLayer(
            str(node["name"]),
            str(node["op"]),
            1,
            settings={key: str(text) for key, text in settings_of(node).items()},
            tensors={name: tensors[name].shape for name in inputs if name in tensors},
            inputs=inputs,
        )
        found.append(layer)
    return found


def _result_name(nodes: Sequence[Mapping[str, Any]], entry: Sequence[int]) -> str:
    """An entry has a node's position, and then which of the node's results is meant, from 0."""
    name = str(nodes[entry[0]]["name"])
    return f"{name}[{entry[1]}]" if entry[1] else name
