"""Find the network in a Torch7 file, and what can be told of it without a trace."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._base.names import dotted
from tensorpack._base.notes import first_few
from tensorpack._formats._shared.outline import Held, each_once
from tensorpack._formats.torch7.export.classes import CLASSES
from tensorpack._formats.torch7.export.faults import INSTEAD_OF_EXPORT
from tensorpack._formats.torch7.modules import (
    inner_tables,
    is_module,
    named_parts,
    unique_module_names,
)
from tensorpack._formats.torch7.objects import Lua, Table, View
from tensorpack._formats.torch7.parser import parse
from tensorpack._source.source import Source

_WEIGHT_FIELDS = ("weight", "bias", "running_mean", "v")
_TYPE_NAMES = {
    "torch.FloatTensor": "float32",
    "torch.CudaTensor": "float32",
    "torch.CudaHalfTensor": "float16",
}
_NETWORKS_SHOWN = 20
_LONGEST_PLACE = 1000  # deeper places are cut short, so that they take little memory


@dataclass(frozen=True)
class Network:
    root: Table
    place: str
    own_names: Mapping[Table, str]  # the modules that have a unique `name`
    dtype: DType


def find_network(source: Source, key: str | None) -> Network:
    """The file's one network, or the module at `key`. All its classes must be known."""
    root, objects = parse(source)
    own_names = unique_module_names(objects)
    if key is None:
        place, table = _only_network(source, root, own_names)
    else:
        place, table = _module_at(source, root, own_names, key)
    found = _objects(table, place, own_names, _parts_that_run, nearest_first=False)
    inner = [(own_names.get(module, path)[:_LONGEST_PLACE], module) for path, module in found]
    _check_classes(source, inner)
    return Network(table, place, own_names, _dtype([module for _, module in inner]))


def _objects(
    root: Lua,
    path: str,
    own_names: Mapping[Table, str],
    parts_of: Callable[[Table], Iterable[tuple[str, Lua]]],
    nearest_first: bool,
) -> Iterator[tuple[str, Table]]:
    """Each object once with its path, where `parts_of` says what to look into."""

    def held_by(holder: Held) -> list[Held]:
        if not isinstance(holder.value, Table):
            return []
        start = own_names.get(holder.value, holder.name)[:_LONGEST_PLACE]
        return [Held(dotted(start, key), part) for key, part in parts_of(holder.value)]

    for held, is_new in each_once(Held(path, root), held_by, nearest_first):
        if is_new and isinstance(held.value, Table) and held.value.kind is not None:
            yield held.name, held.value


def _parts_outside_modules(table: Table) -> Iterable[tuple[str, Lua]]:
    return () if is_module(table) else named_parts(table)


def _parts_that_run(table: Table) -> Iterable[tuple[str, Lua]]:
    """What a container or a decorator may call."""
    if table.kind is None:
        return ()
    return [*inner_tables(table), ("module", table.fields.get("module"))]


def _networks(root: Lua, own_names: Mapping[Table, str]) -> dict[str, Table]:
    """The outermost modules, other than the losses that a checkpoint may hold beside them."""
    outermost = _objects(root, "", own_names, _parts_outside_modules, nearest_first=True)
    return {
        path: table
        for path, table in outermost
        if is_module(table) and "Criterion" not in (table.kind or "")
    }


def _only_network(source: Source, root: Lua, own_names: Mapping[Table, str]) -> tuple[str, Table]:
    networks = _networks(root, own_names)
    if not networks:
        advice = "To get its tensors, unpack it to another format, or pack it."
        raise source.error("this Torch7 file holds no network", "bad_argument", advice)
    if len(networks) > 1:
        cause = f"this file holds {len(networks)} networks"
        raise source.error(cause, "bad_argument", f"Choose with --network: {_listed(networks)}.")
    [(path, table)] = networks.items()
    return own_names.get(table, path), table


def _module_at(
    source: Source, root: Lua, own_names: Mapping[Table, str], key: str
) -> tuple[str, Table]:
    table = _follow(root, key)
    if table is None:
        for path, module in _objects(root, "", own_names, named_parts, nearest_first=True):
            if is_module(module) and key in (path, own_names.get(module)):
                table = module
                break
    if table is None:
        raise _no_such_module(source, key, _networks(root, own_names))
    return own_names.get(table, key), table


def _follow(root: Lua, path: str) -> Table | None:
    """The module at the end of a path of keys. A shared module has several such paths."""
    value = root
    for key in path.split("."):
        value = dict(named_parts(value)).get(key) if isinstance(value, Table) else None
    return value if isinstance(value, Table) and is_module(value) else None


def _no_such_module(source: Source, key: str, networks: Mapping[str, Table]) -> TensorPackError:
    advice = f"Run 'tensorpack info --layers {source.name}' to list the modules."
    if any(networks):
        advice = f"Its networks are: {_listed(networks)}. {advice}"
    return source.error(f"there is no module at {key!r}", "bad_argument", advice)


def _listed(networks: Mapping[str, Table]) -> str:
    return first_few(list(networks), _NETWORKS_SHOWN, "{!r:.100}".format)


def _check_classes(source: Source, modules: list[tuple[str, Table]]) -> None:
    places: dict[str, list[str]] = {}
    for place, table in modules:
        if table.kind not in CLASSES:
            places.setdefault(table.kind or "", []).append(place or "the top")
    if not places:
        return
    listing = "; ".join(f"{kind!r:.100} at {', '.join(found)}" for kind, found in places.items())
    noun = "class" if len(places) == 1 else "classes"
    cause = f"the network has {len(places)} {noun} that tensorpack cannot export ({listing})"
    raise source.error(cause, "unsupported", INSTEAD_OF_EXPORT)


def _dtype(modules: list[Table]) -> DType:
    """The widest type of the weights or, without any, the type that the modules work in."""
    for names in (_WEIGHT_FIELDS, ("output",)):
        views = [module.fields.get(name) for module in modules for name in names]
        dtypes = [view.dtype for view in views if isinstance(view, View)]
        floats = [dtype for dtype in dtypes if dtype.kind == "float"]
        if floats:
            return max(floats, key=lambda dtype: dtype.bits)
    return BY_NAME[_TYPE_NAMES.get(str(modules[0].fields.get("_type")), "float64")]
