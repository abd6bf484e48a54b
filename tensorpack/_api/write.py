"""`write`: tensors that are all at hand, to a file."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._api.read import Reader, contents_of
from tensorpack._base.errors import TensorPackError, not_found, refusal, reworded
from tensorpack._base.names import key_text
from tensorpack._base.notes import Note, warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._source.graph import Branch, Edge, Plain, Vertex, link_objects
from tensorpack._source.walk import Cycle, WalkOptions, walk
from tensorpack._tensor.arrays import from_value, needs_a_tensor_each
from tensorpack._tensor.core import ByteOrder, Order, Tensor
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.cast import CastLog
from tensorpack._tpk.layout.attributes import TREE_KEY
from tensorpack._tpk.layout.header import ALIGNMENT
from tensorpack._tpk.layout.plan import attribute_run
from tensorpack._tpk.tree.table import can_carry
from tensorpack._tpk.writing.assemble import check_orders, write_tensors

AttrsByName = Mapping[str, Mapping[str, Any]]


def write(
    path: Location,
    tensors: Mapping[Any, Any],
    *,
    metadata: Mapping[str, Any] | None = None,
    attrs: AttrsByName | None = None,
    order: Order = "C",
    byteorder: ByteOrder = "little",
    align: int = ALIGNMENT,
    compress: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a .tpk, atomically, to a path, a URL or a binary file object.

    Values are NumPy arrays in any layout, torch tensors, scalars or strings. The keys of nested
    mappings are joined by dots. Arrays that are the same view of the same memory are stored once,
    tied. A `Reader` is streamed, with its ties, attributes, metadata and tree. `compress=True`
    stores each tensor that shrinks compressed, with no loss.

    >>> w = np.ones((2, 3), np.float32)
    >>> attrs = {"w": {"layer": "linear"}}
    >>> tensorpack.write("out.tpk", {"w": w}, metadata={"epoch": 7}, attrs=attrs)
    >>> tensorpack.read("out.tpk").metadata
    {'epoch': 7}
    """
    target = Target(path, storage_options)
    cast_log = CastLog()
    with target.turn(), Output(target) as output:
        file = output.name
        check_orders(file, order, byteorder)
        if isinstance(tensors, Reader):
            contents = contents_of(tensors, cast_log)
            lazy_tensors = {
                name: arranged(tensor, order, byteorder)
                for name, tensor in contents.tensors.items()
            }
            if metadata is None:
                metadata = contents.metadata
            if contents.tree is not None and can_carry(contents.tree, lazy_tensors):
                attribute_run(file, None, metadata)  # this refuses what cannot be stored
                metadata = {**metadata, TREE_KEY: contents.tree}
                contents = replace(contents, tree=None)
            notes = contents.notes
        else:
            named = name_values(file, tensors)
            notes = named.notes
            lazy_tensors = {
                name: as_tensor(file, name, value, order, byteorder)
                for name, value in named.values.items()
            }
        warn_of(file, notes + extension_notes(file))
        attach(file, lazy_tensors, attrs)
        write_tensors(output, lazy_tensors, metadata or {}, align=align, compress=compress)
    warn_of(file, cast_log.flushed_notes())


def as_tensor(file: str, name: str, value: Any, order: Order, byteorder: ByteOrder) -> Tensor:
    """A caller's value as a tensor in the given orders, or an error that names it."""
    try:
        return arranged(from_value(value, order), order, byteorder)
    except TensorPackError as error:
        if error.code != "cannot_represent":
            raise
        raise reworded(error, file=file, cause=f"tensor {name!r} {error.cause}") from error


def attach(file: str, tensors: dict[str, Tensor], attrs: AttrsByName | None) -> dict[str, Tensor]:
    """Add the caller's attributes to the tensors that they name. This changes `tensors`."""
    for name, given in (attrs or {}).items():
        if name not in tensors:
            raise not_found(file, name, tensors)
        attribute_run(file, name, given)  # this refuses what cannot be stored
        tensors[name] = replace(tensors[name], attrs={**tensors[name].attrs, **given})
    return tensors


# Name the values in the nested dicts and lists that a caller hands to `write`.
#
# This is the walk that `pack` uses, with the options that `write` needs. `pack` does the best that
# it can with a file, whereas `write` has a caller who can correct a mistake:
#
# | Case | `pack` | `write` |
# | --- | --- | --- |
# | A number or a text | Metadata | A tensor of rank 0 |
# | None | A note | An error |
# | Two values with one name | The second is renamed | An error |
# | A cycle | Not followed | An error |


@dataclass(frozen=True)
class NamedValues:
    """Each value that is to be a tensor under its dotted name, and notes on what has no value."""

    values: dict[str, Any]
    notes: list[Note] = field(default_factory=list)


def name_values(file: str, nested: Any) -> NamedValues:
    if _is_flat(nested):
        return NamedValues(nested)
    if not _is_container(nested):
        cause = f"the tensors are given as one {type(nested).__name__}"
        raise refusal("bad_argument", file, cause, "Give a dict of names and arrays.")

    graph = link_objects(nested, partial(_describe, file))
    try:
        leaves = walk(graph, WalkOptions(refuse_cycles=True))
    except Cycle as cycle:
        cause = f"{cycle.args[0]!r} contains itself"
        raise refusal("bad_argument", file, cause, "Remove the cycle.") from None

    named = NamedValues({}, leaves.log.notes())
    for name, value in leaves.plain_values:
        if name in named.values:
            cause = f"two tensors would be named {name!r}"
            raise refusal("duplicate_name", file, cause, "Rename one of them.")
        named.values[name] = value
    return named


def _is_flat(nested: Any) -> bool:
    """Whether this is the usual dict of names and arrays, which is its own result."""
    if type(nested) is not dict:
        return False
    return set(map(type, nested)) <= {str} and set(map(type, nested.values())) <= {np.ndarray}


def _describe(file: str, value: Any) -> Vertex:
    if not _is_container(value):
        return Plain(value)
    if not isinstance(value, Mapping):
        return Branch([Edge(str(position), item) for position, item in enumerate(value)])
    return Branch([Edge(_step(file, key), item) for key, item in value.items()])


def _step(file: str, key: Any) -> str:
    text = key_text(key)
    # In the place of a name, None or a fraction is far likelier a slip than a choice.
    if text is None or key is None or isinstance(key, float):
        raise refusal("bad_name", file, f"the name {reprlib.repr(key)} is not text", "Rename it.")
    return text


def _is_container(value: Any) -> bool:
    if hasattr(type(value), "__array__"):
        return False
    if isinstance(value, list | tuple):
        return needs_a_tensor_each(value)
    return isinstance(value, Mapping)
