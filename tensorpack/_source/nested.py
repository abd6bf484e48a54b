"""Add nested content to a source: its tensors, its metadata or its tree, and notes on the rest."""

from collections.abc import Callable, Hashable
from typing import Any

from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Topic
from tensorpack._source.graph import Describe, ObjectGraph, Omitted, TensorLeaf, link_objects
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TooDeep, TreeBuilder, present
from tensorpack._source.walk import SCRATCH, Leaves, NamedLeaf, TooManyPaths, WalkOptions, walk
from tensorpack._tensor.core import Attrs
from tensorpack._tensor.overlaps import PARTED_VIEWS
from tensorpack._tpk.layout.header import MAX_TENSORS
from tensorpack._tpk.tree.naming import name_tensors
from tensorpack._tpk.tree.nodes import MAX_DEPTH, TreeNode, dict_node, record_items

# Shared containers may repeat this many entries, and in a larger file one for every so many bytes.
_FREE_REPEATS = 100_000
_BYTES_FOR_A_REPEAT = 100

_NONE = Topic(
    "left_out",
    "Left out 1 value that is None",
    "Left out {count} values that are None",
)


def read_graph(
    source: Source, root: Any, describe: Describe, identity: Callable[[Any], Hashable] = id
) -> ObjectGraph:
    """The graph of a source's values, within the limit on nesting. See `link_objects`."""
    return link_objects(root, describe, identity, source.check_nesting)


def add_graph(
    source: Source, graph: ObjectGraph, root_name: str = "", max_metadata_copies: int | None = None
) -> None:
    """Add a graph's tensors and plain values, and report whatever else it holds.

    The last two arguments are those of `WalkOptions`.
    """
    leaves = leaves_of(source, graph, root_name, max_metadata_copies)
    if source.options.tree:
        _add_as_tree(source, graph, leaves, root_name)
    else:
        _add_flattened(source, leaves)


def leaves_of(
    source: Source, graph: ObjectGraph, root_name: str = "", max_metadata_copies: int | None = None
) -> Leaves:
    """Walk a graph within a source's limits."""
    max_repeats = _max_repeats(source)
    options = WalkOptions(
        root_name=root_name,
        keep_scratch=source.options.all,
        max_metadata_copies=max_metadata_copies,
        max_repeats=None if source.options.no_limit else max_repeats,
        check_depth=source.check_nesting,
        check_name_lengths=source.check_expansion,
    )
    try:
        return walk(graph, options)
    except TooManyPaths:
        problem = f"its shared parts would expand to more than {max_repeats:,} names"
        raise source.limit_error(problem) from None


def _max_repeats(source: Source) -> int:
    return min(max(_FREE_REPEATS, source.bytes_in // _BYTES_FOR_A_REPEAT), MAX_TENSORS)


def _add_flattened(source: Source, leaves: Leaves) -> None:
    for named in leaves.tensors:
        _add_leaf(source, named)
    add_plain_values(source, leaves)


def add_plain_values(source: Source, leaves: Leaves) -> None:
    """Make metadata of the plain values that a walk found, and report what it left out."""
    paths = UniqueNames(source.plain_values.__contains__)
    for name, value in leaves.plain_values:
        source.plain_values[paths.free(name or source.stem)] = value
        if value is None:
            source.report(_NONE, name or source.stem)
        else:
            source.add_metadata(name or source.stem, value)
    for topic, name in leaves.log.entries():
        source.report(topic, name)
    has_none = any(plain.value is None for plain in leaves.plain_values)
    source.has_structure |= leaves.is_nested or has_none


def _add_as_tree(source: Source, graph: ObjectGraph, leaves: Leaves, root_name: str) -> None:
    """Add the tensors under the names that they always get, and keep all the rest in a tree."""
    added = []
    for named in leaves.tensors:
        if isinstance(named.leaf, Omitted) or named.leaf.form is None:
            added.append(named._replace(name=_add_leaf(source, named)))
    for topic, name in leaves.log.entries():
        if topic is SCRATCH:
            source.report(topic, name)
    builder = TreeBuilder(graph, added, source.tensors, source.log, source.options.all)
    try:
        source.tree_parts.append((root_name, builder.node(graph.root, root_name or None)))
    except TooDeep:
        problem = f"its content is nested more than {MAX_DEPTH} deep, which a tree cannot be"
        raise source.error(problem, "limit", "Pack it without --tree, or use load.") from None
    source.log.extend(PARTED_VIEWS, builder.views.overlapping())


def finish_tree(source: Source) -> None:
    """Join the parts of a source's tree, if it has any, and add the tensors that only it has."""
    if not source.tree_parts:
        return
    parts: dict[str, TreeNode] = {}
    keys = UniqueNames(parts.__contains__)
    for name, node in source.tree_parts:
        parts[keys.free(name or source.stem)] = node
    first_name, root = source.tree_parts[0]
    if first_name or len(parts) > 1:
        root = dict_node(present(record_items(parts)))
    max_places = MAX_TENSORS if source.options.no_limit else _max_repeats(source)
    source.tree, tensors = name_tensors(source.name, root, source.tensors, max_places)
    for name, tensor in tensors.items():
        if name not in source.tensors:
            source.add(name, tensor)


def _add_leaf(source: Source, named: NamedLeaf) -> str:
    """Add a tensor, or report what is left out, and return the name that it got."""
    name = named.name or source.stem
    if isinstance(named.leaf, Omitted):
        source.report(named.leaf.topic, name)
        return name
    return add_tensor(source, name, named.leaf, named.attrs)


def add_tensor(source: Source, wanted_name: str, leaf: TensorLeaf, attrs: Attrs) -> str:
    """Add a leaf with any scale and zero point, and return the name that it got."""
    tensor = leaf.tensor(wanted_name) if callable(leaf.tensor) else leaf.tensor
    if attrs:
        tensor = tensor.with_attrs(**attrs)
    name = source.add(wanted_name, tensor)
    if leaf.scale_and_zero_point is not None:
        scale, zero_point = leaf.scale_and_zero_point
        scale = scale.with_attrs(role="scale")
        zero_point = zero_point.with_attrs(role="zero_point")
        source.tensors[name] = tensor.with_attrs(
            quant_scale=source.add(f"{name}.scale", scale),
            quant_zero_point=source.add(f"{name}.zero_point", zero_point),
        )
    if leaf.topic is not None:
        source.report(leaf.topic, name)
    return name
