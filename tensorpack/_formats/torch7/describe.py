"""Say what each Lua value of a Torch7 file is, for the walk that names them."""

from functools import partial

from tensorpack._base.notes import Topic
from tensorpack._formats.torch7 import modules
from tensorpack._formats.torch7.flattening import flattenings
from tensorpack._formats.torch7.modules import named_parts, unique_module_names
from tensorpack._formats.torch7.objects import Function, Lua, Table, View, as_printed, in_order
from tensorpack._source.graph import (
    Branch,
    Edge,
    Mode,
    ObjectGraph,
    Omitted,
    Plain,
    TensorLeaf,
    Vertex,
)
from tensorpack._source.nested import read_graph
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder, present
from tensorpack._tensor.core import Tensor, stored
from tensorpack._tensor.layer import Flattening
from tensorpack._tensor.views import elements_reached, strided
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    TreeNode,
    dict_node,
    list_node,
    record_items,
    run_node,
    scalar_node,
)

_FUNCTIONS = Topic("left_out", "Left out 1 function", "Left out {count} functions")
_FUNCTIONS_WITH_TENSORS = Topic(
    "left_out",
    "Left out 1 function and the tensors in it",
    "Left out {count} functions and the tensors in them",
)
_KEYS_AS_TEXT = Topic(
    "renamed",
    "Kept the keys of 1 table as text, because a dict cannot have them",
    "Kept the keys of {count} tables as text, because a dict cannot have them",
)


def lua_graph(source: Source, root: Lua, objects: list[Table]) -> ObjectGraph:
    """The graph of a file's value. `objects` has every object in the file."""
    module_names = unique_module_names(objects)
    flattened = flattenings(objects)
    seen: set[Lua] = set()
    functions: list[tuple[Function, Omitted]] = []

    def describe(value: Lua) -> Vertex:
        if isinstance(value, View):
            seen.add(value)
            return TensorLeaf(partial(view_tensor, source, view=value))
        if isinstance(value, Function):
            omitted = Omitted(_FUNCTIONS, holds_arrays=False)
            functions.append((value, omitted))
            return omitted
        if isinstance(value, Table):
            return _table_branch(value, module_names.get(value), flattened.get(value))
        return Plain(as_printed(value) if isinstance(value, float) else value)

    graph = read_graph(source, root, describe)
    # Only now is it known which tensors have a path that does not lead through a function.
    for function, omitted in functions:
        if _captures_unseen_tensor(function, seen):
            omitted.topic = _FUNCTIONS_WITH_TENSORS
            omitted.holds_arrays = True
    return graph


def view_tensor(source: Source, name: str, view: View) -> Tensor:
    """The tensor of a view, which must lie within its storage. Errors call it `name`."""
    shape = view.shape or (0,)  # in Torch7, rank 0 is empty, and not a scalar
    source.check_shape(name, shape)
    if 0 in shape:
        return stored(source.file.read_into, 0, view.dtype, shape)
    storage_size = view.storage.size if view.storage else 0
    runs_backward = min(view.offset, *view.strides) < 0
    end = view.offset + elements_reached(shape, view.strides)
    if view.storage is None or runs_backward or end > storage_size:
        raise source.error(
            f"tensor {name!r:.200} (shape {list(shape)}, strides {list(view.strides)}, offset "
            f"{view.offset + 1}) lies outside its storage of {storage_size:,} elements"
        )
    return strided(view.storage, view.offset, shape, view.strides)


def _table_branch(table: Table, own_name: str | None, flattening: Flattening | None) -> Branch:
    if not modules.is_module(table):
        edges = [Edge(key, value) for key, value in named_parts(table)]
        return Branch(edges, form=partial(_table_form, table, edges))
    edges = []
    for key, value in named_parts(table):
        edge = Edge(key, value, Mode.SCRATCH if modules.is_scratch(table, key) else Mode.EVERYTHING)
        if isinstance(value, View):
            edge.attrs = modules.attributes(table, key, value, flattening)
        edges.append(edge)
    # A module's weights are never scratch, even where another module keeps it in a private field.
    return Branch(
        edges, own_name, own_mode=Mode.TENSORS_ONLY, form=partial(_module_form, table, edges)
    )


def _table_form(table: Table, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """A table with the keys 1 to n is a list. Any other is a dict, or with a class an object."""
    keys = [as_printed(key) if isinstance(key, float) else key for key, _ in table.pairs]
    has_scalar_keys = all(isinstance(key, int | float | str) for key in keys)
    # Python's dict takes true for 1, and cannot have a table for a key.
    if not has_scalar_keys or len(set(keys)) < len(keys):
        builder.report(_KEYS_AS_TEXT)
        items = [(scalar_node(key), node) for key, node in builder.fields(edges).items()]
    elif set(map(type, keys)) == {int} and set(keys) == set(range(1, len(keys) + 1)):
        values = [value for _, value in in_order(table.pairs)]
        return _numbers_as_run(values) or list_node(builder.nodes(values))
    else:
        # This puts the keys themselves in the order of the edges.
        ordered = in_order([(key, key) for key, _ in table.pairs])
        items = [
            (builder.node(key), builder.node(edge.child, edge.key))
            for (_, key), edge in zip(ordered, edges, strict=True)
        ]
    if table.kind is None:
        return dict_node(present(items))
    return labels.instance(table.kind, present(items))


def _numbers_as_run(values: list[Lua]) -> TreeNode | None:
    """A long list of numbers as integers if all are whole, and otherwise as floats."""
    printed = [as_printed(value) if isinstance(value, float) else value for value in values]
    return run_node(printed) or run_node(values)


def _module_form(module: Table, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """A module is an object. The modules inside it, which its edges number, are a list."""
    count = len(modules.inner_tables(module))
    fields = builder.fields(edges[count:])
    if count or "modules" in module.fields:
        fields.setdefault("modules", list_node(builder.fields(edges[:count]).values()))
    return labels.instance(str(module.kind), record_items(fields))


def _captures_unseen_tensor(function: Function, seen: set[Lua]) -> bool:
    """Whether a function's upvalues hold a tensor that is not in `seen`.

    Everything that is met is added to `seen`, so that no value is searched twice.
    """
    found = False
    pending = [function.upvalues]
    while pending:
        value = pending.pop()
        if not isinstance(value, Table | Function | View) or value in seen:
            continue
        seen.add(value)
        if isinstance(value, Table):
            pending += [item for pair in value.pairs for item in pair]
        elif isinstance(value, Function):
            pending.append(value.upvalues)
        else:
            found = True
    return found
