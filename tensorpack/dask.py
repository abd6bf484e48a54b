"""Dask arrays from and to a .tpk, with the workers doing the reading and the writing."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from typing import Any, Literal

import numpy as np

from tensorpack._api.write import as_tensor, attach, name_values
from tensorpack._base.arithmetic import align_up
from tensorpack._base.dtypes import STRING, Array, DType, from_numpy
from tensorpack._base.errors import import_extra, refusal, system_calls
from tensorpack._base.notes import warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.input import MIB
from tensorpack._io.locate import PathLike, StorageOptions
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._io.temporary import temporary_folder
from tensorpack._tensor.codec import group_size
from tensorpack._tensor.core import ByteOrder, Order, Shape, Tensor, to_array, unread
from tensorpack._tpk.layout.header import ALIGNMENT
from tensorpack._tpk.layout.plan import plan_file
from tensorpack._tpk.reading.tpk_file import Bookmark, open_tpk
from tensorpack._tpk.writing.assemble import (
    Assembler,
    Fragment,
    check_orders,
    checksums_from,
    write_piece,
    write_tensors,
)

__all__ = ["from_tpk", "to_tpk"]

_DEFAULT_CHUNK_BYTES = 32 * MIB


def from_tpk(
    url: PathLike, name: str, *, chunks: Any = None, storage_options: StorageOptions = None
) -> Any:
    """A lazy Dask array of a tensor. Each worker opens the file and verifies its own chunks.

    By default a chunk is one run of about 32 MiB of the file. `chunks` is as in Dask.

    >>> tensorpack.dask.from_tpk("model.tpk", "conv2.weight").sum(axis=(1, 2, 3)).compute().shape
    (6,)
    """
    da = import_extra("dask.array", "dask", "tensorpack.dask")
    from dask.base import tokenize

    with open_tpk(url, storage_options) as tpk:
        tensor = tpk.tensor(tpk.entry(name))
        bookmark = tpk.bookmark()
    if chunks is None:
        chunks = _default_chunk_shape(tensor)
    array = _ArrayInFile(bookmark, name, tensor.shape, tensor.dtype.numpy)
    # The bookmark's text has the file's header, so another content gives another token.
    token = tokenize(repr(bookmark), name, chunks)
    meta = np.empty((0,) * array.ndim, array.dtype)
    return da.from_array(array, chunks, name=f"from-tpk-{token}", meta=meta, fancy=False)


@dataclass(frozen=True)
class _ArrayInFile:
    """What Dask indexes. It opens the file on the worker, and refuses a file that has changed."""

    bookmark: Bookmark
    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Any:
        with self.bookmark.open() as tpk:
            return tpk.take(tpk.tensor(tpk.entry(self.name)), index)


def _default_chunk_shape(tensor: Tensor) -> Shape:
    if tensor.dtype is STRING:  # any part of a string tensor takes reading all of it
        most_elements = tensor.size
    else:
        most_elements = _DEFAULT_CHUNK_BYTES // tensor.dtype.numpy.itemsize
    if tensor.order == "F":
        return _run_shape(tensor.shape[::-1], most_elements)[::-1]
    return _run_shape(tensor.shape, most_elements)


def _run_shape(shape: Shape, most_elements: int) -> Shape:
    """The largest chunk shape within `most_elements` whose elements are one row-major run."""
    chunk_shape = []
    for axis, size in enumerate(shape):
        elements_per_step = max(math.prod(shape[axis + 1 :]), 1)
        steps_that_fit = most_elements // elements_per_step
        chunk_shape.append(max(min(size, steps_that_fit), 1))
    return tuple(chunk_shape)


def to_tpk(
    path: PathLike,
    arrays: Mapping[str, Any],
    *,
    metadata: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Mapping[str, Any]] | None = None,
    order: Literal["C", "F"] = "C",
    byteorder: Literal["little", "big"] = "little",
    align: int = ALIGNMENT,
    compress: bool = False,
) -> None:
    """Compute Dask arrays into one .tpk on storage that the workers share, atomically.

    Workers write their own ranges, and only checksums come back. The bytes are those that `write`
    gives for the computed arrays. Values that are not Dask arrays are written by the client.

    A compressed range has no place that is known ahead. So with `compress=True` the workers write a
    raw file beside the target, and the client alone then compresses that file.

    >>> import dask.array as da
    >>> tensorpack.dask.to_tpk("out.tpk", {"x": da.arange(6, chunks=2)})
    >>> tensorpack.read("out.tpk")["x"]
    array([0, 1, 2, 3, 4, 5])
    """
    compute_into = partial(_compute_into, arrays, metadata or {}, attrs, order, byteorder, align)
    target = Target(os.fspath(path))
    if target.path is None:
        cause = "the workers write into one file, which a store does not allow"
        raise refusal("bad_argument", target.name, cause, "Give a path that all workers share.")
    with Output(target, named=not compress) as output:
        if not compress:
            compute_into(output)
            return
        with temporary_folder(target.path) as folder:
            raw_path = os.path.join(folder, "raw.tpk")
            like = target.path if os.path.exists(target.path) else None
            raw_target = Target(raw_path, name=target.name, like=like)
            with Output(raw_target, named=True) as raw_output:
                compute_into(raw_output)
            with open_tpk(raw_path) as raw:
                contents = raw.contents()
                write_tensors(
                    output, contents.tensors, contents.metadata, align=align, compress=True
                )


def _compute_into(
    arrays: Mapping[str, Any],
    metadata: Mapping[str, Any],
    attrs: Mapping[str, Mapping[str, Any]] | None,
    order: Order,
    byteorder: ByteOrder,
    align: int,
    output: Output,
) -> None:
    """Have the workers write a raw file to a named output, and commit it."""
    da = import_extra("dask.array", "dask", "tensorpack.dask")
    dask = import_extra("dask", "dask", "tensorpack.dask")

    file = output.name
    check_orders(file, order, byteorder)
    named = name_values(file, arrays)
    values = named.values
    warn_of(file, named.notes + extension_notes(file))
    tensors = {}
    for name, value in values.items():
        make_tensor = _declare if isinstance(value, da.Array) else as_tensor
        tensors[name] = make_tensor(file, name, value, order, byteorder)
    plan = plan_file(file, attach(file, tensors, attrs), metadata, align)
    with system_calls(file, "write"):
        output.file.truncate(plan.header.file_size)

    tasks = {}
    for name, offset in plan.offsets.items():
        if isinstance(values[name], da.Array):
            dtype = tensors[name].dtype
            place = _Place(file, output.temporary_path, name, offset, dtype, byteorder)
            # The column-major bytes of an array are the row-major bytes of its transpose.
            row_major = values[name].T if order == "F" else values[name]
            tasks[name] = _write_tasks(row_major, place)
    (fragments_by_name,) = dask.compute(tasks)

    checksums = {
        name: checksums_from(chain.from_iterable(fragments_by_chunk))
        for name, fragments_by_chunk in fragments_by_name.items()
    }
    assembler = Assembler(output, untouched_from=plan.header.file_size)
    assembler.finish(plan, tensors, already_written=checksums)


def _declare(file: str, name: str, value: Any, order: Order, byteorder: ByteOrder) -> Tensor:
    """A tensor with no values, which keeps a place in the file for a Dask array."""
    dtype = from_numpy(value.dtype)
    if dtype is None:
        problem = f"has the type {value.dtype}, which tensorpack lacks"
        advice = "Convert it with astype()."
    elif dtype is STRING:
        problem = "holds strings or objects, whose length is not known until they are computed"
        advice = "Call compute() on it first."
    elif math.isnan(value.size):
        problem = f"has the shape {value.shape}, which is not fully known"
        advice = "Call compute_chunk_sizes() on it first."
    else:
        shape = tuple(map(int, value.shape))
        length = dtype.nbytes(math.prod(shape))
        return Tensor(dtype, shape, length, unread, byteorder, order, tie=("dask", id(value)))
    raise refusal("cannot_represent", file, f"tensor {name!r} {problem}", advice)


@dataclass(frozen=True)
class _Place:
    """One tensor's place in the temporary file. Its methods run on the workers."""

    file: str
    temporary: str
    name: str
    offset: int
    dtype: DType
    byteorder: ByteOrder

    def write_chunk(self, chunk: Any, first_element: int, shape: Shape) -> list[Fragment]:
        tensor = self._exact_tensor(chunk)
        if tensor.shape != shape:
            raise self._mismatch(f"the shape {tensor.shape}", str(shape))
        start = self.dtype.nbytes(first_element)
        with system_calls(f"{self.file} (on a worker, which must share this storage)", "write"):
            return write_piece(self.temporary, self.offset, start, tensor)

    def checked_chunk(self, chunk: Any) -> Array:
        """The chunk as a plain array, unless `write` would refuse it or it has another type."""
        tensor = self._exact_tensor(chunk)
        return chunk if type(chunk) is np.ndarray else to_array(tensor)

    def _exact_tensor(self, chunk: Any) -> Tensor:
        tensor = as_tensor(self.file, self.name, chunk, "C", self.byteorder)
        if tensor.dtype is not self.dtype:
            raise self._mismatch(f"the type {tensor.dtype.name}", self.dtype.name)
        return tensor

    def _mismatch(self, found: str, declared: str) -> Exception:
        cause = f"a chunk of {self.name!r} has {found}, where the array declares {declared}"
        return refusal("bad_argument", self.file, cause, "Correct the array's dtype or chunks.")


def _write_tasks(array: Any, place: _Place) -> list[Any]:
    """A delayed write for each chunk of a Dask array, in the order of the file."""
    from dask.delayed import delayed

    runs = _chunked_in_runs(array, place)
    tasks = []
    first_element = 0
    for chunk, shape in zip(runs.to_delayed().flat, product(*runs.chunks), strict=True):
        tasks.append(delayed(place.write_chunk)(chunk, first_element, shape))
        first_element += math.prod(shape)
    return tasks


def _chunked_in_runs(array: Any, place: _Place) -> Any:
    """The array, chunked so that each chunk is one run of whole bytes of the file."""
    split_axes = [axis for axis, count in enumerate(array.numblocks) if count > 1]
    sizes_before_last_split = array.chunksize[: max(split_axes, default=0)]
    if not place.dtype.packed and all(size == 1 for size in sizes_before_last_split):
        return array

    # Joining chunks would cast them to one type without a word, so each is checked as computed.
    meta = np.empty((0,) * array.ndim, array.dtype)
    checked = array.map_blocks(place.checked_chunk, dtype=array.dtype, meta=meta)
    most_elements = math.prod(array.chunksize)
    if place.dtype.packed:
        return checked.reshape(-1).rechunk(align_up(most_elements, group_size(place.dtype)))
    return checked.rechunk(_run_shape(array.shape, most_elements))
