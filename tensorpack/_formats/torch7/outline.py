"""The modules of a Torch7 file, under the names that `pack` gives their tensors."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorpack._base.names import dotted
from tensorpack._formats._shared.outline import (
    CONTAINER_INPUT,
    MOST_ITEMS,
    Held,
    Opened,
    OutlineLayer,
    Setting,
    in_sequence,
    long_list_text,
    nested_layers,
)
from tensorpack._formats.torch7.describe import view_tensor
from tensorpack._formats.torch7.modules import (
    BadWiring,
    GraphNode,
    inner_tables,
    is_module,
    is_scratch,
    named_parts,
    unique_module_names,
    wiring,
)
from tensorpack._formats.torch7.objects import Lua, Table, View, as_printed, positions
from tensorpack._formats.torch7.parser import parse
from tensorpack._source.source import Source
from tensorpack._tensor.core import to_array

# The containers that give each of their modules their own input.
_BRANCHING = ("nn.Concat", "nn.ConcatTable", "nn.DepthConcat")
_DEEPEST_LIST = 2  # as in the `permutations` of nn.Transpose


def list_layers(source: Source) -> Iterator[OutlineLayer]:
    root, objects = parse(source)
    lister = _Lister(source, unique_module_names(objects))
    return nested_layers(source, lister.part("", root), lister.open_value)


class _Lister:
    def __init__(self, source: Source, own_names: dict[Table, str]) -> None:
        self._source = source
        self._own_names = own_names
        self._node_names: dict[Table, str] = {}  # of the modules in the graphs opened so far

    def part(self, path: str, value: Lua) -> Held:
        own_name = self._own_names.get(value) if isinstance(value, Table) else None
        return Held(own_name or path, value)

    def open_value(self, part: Held) -> Opened:
        table = part.value
        if not isinstance(table, Table):
            return Opened([])
        entries = list(named_parts(table))
        if not is_module(table):
            return Opened(self._tables_in(part.name, entries))

        listed = inner_tables(table)
        fields = entries[len(listed) :]
        layer = self._layer(part.name, table, fields)
        modules = [self.part(dotted(part.name, key), value) for key, value in listed]
        if "forwardnodes" in table.fields:
            modules, layer = self._wired_as_graph(table, modules, layer)
        else:
            modules = _wired_by_class(layer.kind, modules)
        return Opened([*modules, *self._tables_in(part.name, fields)], layer)

    def _tables_in(self, place: str, entries: Sequence[tuple[str, Lua]]) -> list[Held]:
        tables = [(key, value) for key, value in entries if isinstance(value, Table)]
        return [self.part(dotted(place, key), table) for key, table in tables]

    def _layer(self, name: str, module: Table, fields: Sequence[tuple[str, Lua]]) -> OutlineLayer:
        layer = OutlineLayer(name, module.kind or "", 0)
        if module in self._node_names:
            layer.settings["node"] = self._node_names[module]
        for key, value in fields:
            is_private = key.startswith("_") and not isinstance(value, View)
            if is_private or is_scratch(module, key) or (key == "name" and value == name):
                continue
            setting = self._setting(dotted(name, key), value, depth=0)
            if setting is not None:
                layer.settings[key] = setting
            elif isinstance(value, View):
                layer.tensors[dotted(name, key)] = value.shape or (0,)
        self._source.count_output(sum(map(len, layer.tensors)))
        return layer

    def _setting(self, name: str, value: Lua, depth: int) -> "Setting | None":
        """A plain value, a list of them or a storage of sizes, and None for anything else."""
        if isinstance(value, float):
            return as_printed(value)
        if isinstance(value, str | bool):
            return value
        if isinstance(value, View) and value.is_storage and value.dtype.name == "int64":
            if value.shape[0] > MOST_ITEMS:
                return None
            sizes: list[Setting] = to_array(view_tensor(self._source, name, value)).tolist()
            return sizes
        if not isinstance(value, Table) or value.kind is not None or depth == _DEEPEST_LIST:
            return None
        if len(value.pairs) > MOST_ITEMS:
            return long_list_text(len(value.pairs))
        items = [self._setting(name, item, depth + 1) for item in positions(value)]
        settings = [item for item in items if item is not None]
        self._source.count_output(len(str(settings)))  # Many modules can share one list.
        return settings if settings and len(settings) == len(value.pairs) else None

    def _wired_as_graph(
        self, graph: Table, modules: list[Held], layer: OutlineLayer
    ) -> tuple[list[Held], OutlineLayer]:
        """A gModule's modules with their inputs, and its own layer with its outputs."""
        try:
            links = wiring(graph)
        except BadWiring as problem:
            return modules, replace(layer, settings={**layer.settings, "bad wiring": str(problem)})
        # A module that several nodes run is listed once for each of them.
        unused: defaultdict[Lua, deque[int]] = defaultdict(deque)
        for position, part in enumerate(modules):
            unused[part.value].append(position)

        wired = list(modules)
        results: list[str] = []  # a name for what each node gives
        for node in links.nodes:
            inputs = tuple(results[earlier] for earlier in node.inputs) or (CONTAINER_INPUT,)
            self._source.count_output(sum(map(len, inputs)))
            if node.module is not None and unused[node.module]:
                position = unused[node.module].popleft()
                wired[position] = modules[position]._replace(inputs=inputs)
                if node.name is not None:
                    self._node_names.setdefault(node.module, node.name)
                results.append(modules[position].name)
            else:
                results.append(_passed_on(node, inputs))
        outputs = tuple(results[earlier] for earlier in links.nodes[links.output_node].inputs)
        return wired, replace(layer, outputs=outputs)


def _passed_on(node: GraphNode, inputs: Sequence[str]) -> str:
    """What a node with no module gives, written as Lua would."""
    whole = inputs[0] if len(inputs) == 1 else f"{{{', '.join(inputs)}}}"
    return whole if node.select is None else f"{whole}[{node.select}]"


def _wired_by_class(kind: str, modules: list[Held]) -> list[Held]:
    """A container's modules, with their inputs if its class is one that tells."""
    if kind == "nn.Sequential":
        return in_sequence(modules)
    if kind in _BRANCHING:
        return [part._replace(inputs=(CONTAINER_INPUT,)) for part in modules]
    if kind == "nn.ParallelTable":
        numbered = enumerate(modules, 1)
        return [part._replace(inputs=(f"{CONTAINER_INPUT}[{at}]",)) for at, part in numbered]
    return modules
