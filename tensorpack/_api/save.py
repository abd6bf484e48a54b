"""`save`: a whole nested value to a file."""

from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal, NamedTuple, overload

from tensorpack._base.notes import Note, warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.background import can_wait, finished_future, start_in_turn
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.snapshot import snapshot
from tensorpack._tpk.layout.attributes import split_attributes
from tensorpack._tpk.layout.plan import attribute_run
from tensorpack._tpk.tree.naming import name_tensors
from tensorpack._tpk.tree.table import with_tree
from tensorpack._tpk.writing.assemble import write_tensors
from tensorpack._values.to_nodes import Default, to_nodes


@overload
def save(
    path: Location,
    state: Any,
    *,
    default: Default | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: Literal[False] = False,
    storage_options: StorageOptions = None,
) -> None: ...


@overload
def save(
    path: Location,
    state: Any,
    *,
    default: Default | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: Literal[True],
    storage_options: StorageOptions = None,
) -> Future[None]: ...


@overload
def save(
    path: Location,
    state: Any,
    *,
    default: Default | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: bool,
    storage_options: StorageOptions = None,
) -> Future[None] | None: ...


def save(
    path: Location,
    state: Any,
    *,
    default: Default | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: bool = False,
    storage_options: StorageOptions = None,
) -> Future[None] | None:
    """Write a nested value, such as a training checkpoint, atomically and with no pickle.

    `restore` gives the same value back. Its arrays are ordinary tensors under dotted names, so
    `read` sees them too. docs/checkpoints.md lists the types. As in `json.dumps`, `default` gives a
    value to save in the place of any other. Without it, that is refused before the file is touched.
    `compress` is as in `write`.

    `background=True` returns a Future as soon as the values are copied. A failure to write is
    raised by its `result()`, or else printed, and the process then exits with status 120. Calls
    that write one target land in their order.

    >>> state = {"epoch": 7, "model": {"w": np.ones((2, 3))}, "betas": (0.9, 0.999), "best": None}
    >>> tensorpack.save("out.tpk", state)
    >>> tensorpack.restore("out.tpk")["betas"], list(tensorpack.read("out.tpk"))
    ((0.9, 0.999), ['model.w'])
    >>> tensorpack.save("out.tpk", state, background=True).result()
    """
    target = Target(path, storage_options)
    if background and can_wait(target):
        content = content_of(target.name, state, metadata, default)
        warn_of(target.name, content.notes + extension_notes(target.name))
        copy = content._replace(tensors=snapshot(content.tensors))
        return start_in_turn(target, partial(write_content, target, copy, compress))

    with target.turn():
        content = content_of(target.name, state, metadata, default)
        warn_of(target.name, content.notes + extension_notes(target.name))
        write_content(target, content, compress)
    return finished_future() if background else None


class Content(NamedTuple):
    """A state that is ready to be written."""

    tensors: dict[str, Tensor]  # These still read the caller's arrays.
    metadata: dict[str, Any]  # with the tree in it
    notes: list[Note]


def content_of(
    file: str, state: Any, metadata: Mapping[str, Any] | None, default: Default | None
) -> Content:
    # Encoding the metadata now refuses what cannot be stored, and makes a copy of the rest.
    stored_metadata = split_attributes(attribute_run(file, None, metadata or {}))
    converted = to_nodes(file, state, default)
    root, tensors = name_tensors(file, converted.root)
    return Content(tensors, with_tree(file, stored_metadata, root), converted.notes)


def write_content(target: Target, content: Content, compress: bool) -> None:
    with Output(target) as output:
        write_tensors(output, content.tensors, content.metadata, compress=compress)
