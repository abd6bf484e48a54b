"""OmegaConf's containers as their content, without the nodes and the metadata around each value."""

from functools import partial
from typing import Any

from tensorpack._formats._shared.unpickling.records import DICT, TUPLE, Record, fields_of
from tensorpack._source.graph import Branch, Edge, Vertex
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import ABSENT, TreeBuilder
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import MAX_DEPTH, TreeNode, list_node
from tensorpack._values.configs import INTERPOLATION

_CONTAINERS = (
    "omegaconf.dictconfig.DictConfig",
    "omegaconf.listconfig.ListConfig",
    "omegaconf.tupleconfig.TupleConfig",
)
_MOST_ATTRIBUTES = 16  # that OmegaConf gives any of its objects
_BYTES_FOR_A_VALUE = 200  # roughly, in memory


class Configs:
    """The configs of one pickle. Each content is made once, so sharing and cycles stay."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._unfilled: list[tuple[Any, Any]] = []  # each plain container, and its nodes
        self._has_interpolation = False

    def describe(self, record: Record) -> Vertex | None:
        if not _is_container(record):
            return None
        content = self._content(record)
        return Branch([Edge(None, content)], form=partial(self._form, record, content))

    def _content(self, config: Record) -> Any:
        """A config as a pickle's plain containers."""
        content = self._stand_in(config)
        while self._unfilled:
            container, nodes = self._unfilled.pop()
            if type(nodes) is Record:
                items = container.pairs = [(key, self._stand_in(node)) for key, node in nodes.pairs]
            else:
                items = container if type(container) is list else container.items
                items.extend(map(self._stand_in, nodes))
            self._source.count_output(_BYTES_FOR_A_VALUE * len(items))  # Many may share the nodes.
        return content

    def _stand_in(self, node: Any) -> Any:
        """A node's value. A container is filled later, which needs no recursion."""
        value = _value_in(node)
        if type(value) is str:
            self._has_interpolation |= INTERPOLATION in value
        if not _is_container(value):
            return value
        if value.meaning is None:
            nodes = _attributes(value)["_content"]
            value.meaning = _empty(value, nodes)
            self._unfilled.append((value.meaning, nodes))
        return value.meaning

    def _form(self, config: Record, content: Any, builder: TreeBuilder) -> TreeNode:
        if type(content) is list:
            node = list_node(builder.nodes(content))
        elif content.maker is TUPLE:
            node = list_node(builder.nodes(content.items))
        else:
            node = builder.node(content)
        if node is ABSENT:
            return node

        root = config
        keys: list[TreeNode] = []
        while _is_container(_attributes(root).get("_parent")) and len(keys) < MAX_DEPTH:
            metadata = _attributes(_attributes(root).get("_metadata"))
            keys.insert(0, builder.node(metadata.get("key")))
            root = _attributes(root)["_parent"]
        if not keys or not self._has_interpolation:
            return labels.config(config.name, node)
        return labels.config(config.name, node, builder.node(self._content(root)), keys)


def _attributes(value: Any) -> dict[str, Any]:
    state = value.state if type(value) is Record else None
    is_small = type(state) is Record and len(state.pairs) <= _MOST_ATTRIBUTES
    return fields_of(state) if is_small else {}


def _is_container(value: Any) -> bool:
    """One that is itself None, missing or an interpolation counts as a value."""
    if type(value) is not Record or value.name not in _CONTAINERS:
        return False
    nodes = _attributes(value).get("_content")
    return type(nodes) in (list, tuple) or (type(nodes) is Record and nodes.maker is DICT)


def _value_in(node: Any) -> Any:
    if type(node) is Record and node.name == "omegaconf.base.UnionNode":
        node = _attributes(node)["_content"]
    if type(node) is not Record or _is_container(node):
        return node
    if node.name.startswith("omegaconf.nodes."):
        return _attributes(node).get("_val", node)
    return _attributes(node).get("_content", node) if node.name in _CONTAINERS else node


def _empty(config: Record, nodes: Any) -> Any:
    if type(nodes) is Record:
        return Record(DICT)
    return Record(TUPLE) if config.name.endswith(".TupleConfig") else []
