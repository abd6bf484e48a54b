"""`write`: tensors that are all at hand, to a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tensorpack._api.memory import name_values
from tensorpack._api.read import Reader, contents_of
from tensorpack._base.errors import TensorPackError, not_found, reworded
from tensorpack._base.notes import warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.locate import Location
from tensorpack._io.output import Output
from tensorpack._tensor.arrays import from_value
from tensorpack._tensor.core import ByteOrder, Order, Tensor
from tensorpack._tensor.orders import arranged
from tensorpack._tpk.layout.attributes import TREE_KEY
from tensorpack._tpk.layout.header import ALIGNMENT
from tensorpack._tpk.layout.plan import attribute_run
from tensorpack._tpk.tree.decode import can_carry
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
) -> None:
    """Write a .tpk, atomically, to a path or a binary file object.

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
    with Output(path) as output:
        file = output.name
        check_orders(file, order, byteorder)
        if isinstance(tensors, Reader):
            contents = contents_of(tensors)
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
