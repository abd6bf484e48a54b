"""`save`: a whole nested value to a file."""

import os
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

import numpy as np

from tensorpack._base.notes import warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.background import in_turn, start_in_turn
from tensorpack._io.input import MIB
from tensorpack._io.locate import Location
from tensorpack._io.output import Output, checked_name
from tensorpack._io.threads import Job, cores, run_jobs
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tensor.arrays import InMemory
from tensorpack._tensor.codec import as_bytes
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import ties
from tensorpack._tpk.layout.attributes import split_attributes
from tensorpack._tpk.layout.plan import attribute_run
from tensorpack._tpk.tree.naming import name_tensors
from tensorpack._tpk.tree.table import with_tree
from tensorpack._tpk.writing.assemble import write_tensors
from tensorpack._values.to_nodes import to_nodes


@overload
def save(
    path: Location,
    state: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: Literal[False] = False,
) -> None: ...


@overload
def save(
    path: Location,
    state: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: Literal[True],
) -> Future[None]: ...


@overload
def save(
    path: Location,
    state: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: bool,
) -> Future[None] | None: ...


def save(
    path: Location,
    state: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    compress: bool = False,
    background: bool = False,
) -> Future[None] | None:
    """Write a nested value, such as a training checkpoint, atomically and with no pickle.

    `restore` gives the same value back. Its arrays are ordinary tensors under dotted names, so
    `read` sees them too. docs/checkpoints.md lists the types, and any other type is refused before
    the file is touched. `compress` is as in `write`.

    `background=True` returns a Future as soon as the values are copied. A failure to write is
    raised by its `result()`, or else printed. Saves to one path land in the order of the calls.

    >>> state = {"epoch": 7, "model": {"w": np.ones((2, 3))}, "betas": (0.9, 0.999), "best": None}
    >>> tensorpack.save("out.tpk", state)
    >>> tensorpack.restore("out.tpk")["betas"], list(tensorpack.read("out.tpk"))
    ((0.9, 0.999), ['model.w'])
    >>> tensorpack.save("out.tpk", state, background=True).result()
    """
    file = checked_name(path)
    # Encoding the metadata now refuses what cannot be stored, and makes a copy of the rest.
    stored_metadata = split_attributes(attribute_run(file, None, metadata or {}))
    root, tensors = name_tensors(file, to_nodes(file, state))
    all_metadata = with_tree(file, stored_metadata, root)
    warn_of(file, extension_notes(file))
    if not background:
        with in_turn(path):
            _write(path, file, tensors, all_metadata, compress)
        return None
    # The working folder may change before the write begins.
    target = _absolute(path) if isinstance(path, str | os.PathLike) else path
    write = partial(_write, target, file, snapshot(tensors), all_metadata, compress)
    return start_in_turn(path, write)


def _absolute(path: str | os.PathLike[str]) -> str:
    """Unlike `os.path.abspath`, this keeps a final slash, and a `..` that follows a link."""
    text = os.fsdecode(path)
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _write(
    target: Location,
    file: str,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, Any],
    compress: bool,
) -> None:
    with Output(target, name=file) as output:
        write_tensors(output, tensors, metadata, compress=compress)


# Copy tensors' values, so that a caller may change them while the copies are being written.

_JOB_SIZE = 16 * MIB


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors, reading from new memory. Tied tensors are copied once, and stay tied."""
    earlier_names = ties(tensors)
    copies = {}
    jobs: list[Job] = []
    for name, tensor in tensors.items():
        owner = earlier_names.get(name, name)
        if owner == name:
            copy = InMemory(allocate_bytes(tensor.nbytes))
            jobs += _copy_jobs(tensor, copy)
            # A tie's old key may hold the caller's array, which need not live on.
            copies[name] = replace(tensor, read_into=copy, tie=name)
        else:
            copies[name] = replace(copies[owner], attrs=tensor.attrs)
    run_jobs(jobs, cores())
    return copies


def _copy_jobs(tensor: Tensor, copy: InMemory) -> list[Job]:
    if tensor.nbytes == 0:
        return []
    if not isinstance(tensor.read_into, InMemory):
        return [partial(tensor.read_into, 0, copy.array.data)]
    source = as_bytes(tensor.read_into.array)
    parts = (slice(start, start + _JOB_SIZE) for start in range(0, tensor.nbytes, _JOB_SIZE))
    # Unlike a copy between memoryviews, `np.copyto` lets other threads run.
    return [partial(np.copyto, copy.array[part], source[part]) for part in parts]
