"""A file's plain values, such as its epoch and its learning rate, by their paths."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorpack._base.names import UniqueNames, dotted
from tensorpack._source.source import Source
from tensorpack._tpk.tree.naming import ROOT_NAME
from tensorpack._tpk.tree.nodes import Kind, Label, TreeNode

_BYTES_FOR_A_VALUE = 200  # roughly, in memory


class PlainValues(NamedTuple):
    """Each item of a list has a path of its own."""

    values: dict[str, Any]
    # Otherwise they are only a flat file's metadata, which need not be a part of any value.
    are_content: bool
    are_exact: bool  # Only a tree has each value in its own type.


def plain_values(source: Source) -> PlainValues:
    root = source.own_tree()
    if root is not None:
        return PlainValues(_by_path(source, _in_tree(root, "")), True, True)
    flat = source.plain_values or source.metadata
    are_content = bool(source.plain_values) or source.has_structure
    return PlainValues(_by_path(source, _in_mapping(flat)), are_content, False)


def _by_path(source: Source, found: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    paths = UniqueNames(values.__contains__)
    for path, value in found:
        source.count_output(_BYTES_FOR_A_VALUE + len(path))  # A shared part counts at each path.
        values[paths.free(path or ROOT_NAME)] = value
    return values


def _in_tree(node: TreeNode, path: str) -> Iterator[tuple[str, Any]]:
    if node.kind <= Kind.BYTES:
        dtype = str(node.detail("dtype"))
        is_time = node.label == Label.NUMPY and dtype[1:].startswith(("M8", "m8"))
        yield path, f"{node.value} in {dtype[1:]}" if is_time else node.value
    elif node.kind is not Kind.TENSOR:
        for step, child in node.entries():
            yield from _in_tree(child, dotted(path, step))


def _in_mapping(flat: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in flat.items():
        if isinstance(value, list):
            yield from ((dotted(path, str(position)), item) for position, item in enumerate(value))
        else:
            yield path, value
