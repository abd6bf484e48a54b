"""`read`, and the lazy mapping that it gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from tensorpack._base.dtypes import Array, DType
from tensorpack._base.notes import warn_of
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._tensor.core import AttrValue, Shape, Tensor, to_array
from tensorpack._tensor.transforms.cast import CastLog, cast, cast_all, float_type
from tensorpack._tensor.transforms.quantized import scale_names
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.reading.tpk_file import Bookmark, Contents, TpkFile, open_tpk
from tensorpack._tpk.reading.tpk_file import TensorInfo as TensorInfo  # its public home is here


@dataclass(frozen=True)
class Slicer:
    """What `Reader.slice` gives. Index it as you would index the array."""

    _tpk: TpkFile
    _tensor: Tensor

    @property
    def shape(self) -> Shape:
        """The shape of the whole tensor."""
        return self._tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the arrays that indexing gives."""
        return self._tensor.dtype.numpy

    def __getitem__(self, index: Any) -> Any:
        return self._tpk.take(self._tensor, index)


class Reader(Mapping[str, Array]):
    """An open .tpk, from `read`: a lazy mapping of names to arrays, in file order.

    It can be shared between threads, inherited through `fork`, and pickled.

    >>> with tensorpack.read("model.tpk") as file:
    ...     "conv2.weight" in file, file["conv2.weight"].shape
    (True, (6, 2, 3, 3))
    """

    def __init__(self, _tpk: TpkFile, _mmap: bool, _dtype: DType | None) -> None:
        self._tpk = _tpk
        self._mmap = _mmap
        self._dtype = _dtype
        if _mmap:
            _tpk.map()  # so that a file that cannot be mapped is refused at once

    def __getitem__(self, name: str) -> Array:
        entry = self._tpk.entry(name)
        if self._dtype is None and not self._mmap:
            return self._tpk.array(entry)
        self._tpk.check_open()
        log = CastLog()
        tensor = self._lazy_tensor(name, entry, log)
        is_cast = tensor.dtype.code != entry.dtype_code
        if self._mmap and not is_cast:
            return self._tpk.mapped_array(entry)
        array = to_array(tensor)
        warn_of(self._tpk.name, log.flushed_notes())
        return array

    def __contains__(self, name: object) -> bool:
        return self._tpk.index.names.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._tpk.index.names.positions())

    def __len__(self) -> int:
        return len(self._tpk.index)

    # Mapping would compare two readers by reading every tensor, and then fail on the arrays.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<tensorpack.Reader {self._tpk.name!r}, {len(self):,} tensors>"

    @cached_property
    def metadata(self) -> dict[str, AttrValue]:
        """The file's own attributes."""
        return self._tpk.index.attributes(None)

    def info(self, name: str) -> TensorInfo:
        """A tensor's stored type, shape, place and attributes. This reads none of its values."""
        return self._tpk.info(self._tpk.entry(name))

    def slice(self, name: str) -> Slicer:
        """Index the result to read and verify only the blocks that the index touches.

        >>> tensorpack.read("model.tpk").slice("conv2.weight")[1:3, 0, ::-1].shape
        (2, 3, 3)

        The result also has the whole tensor's `shape` and `dtype`.

        >>> lazy = tensorpack.read("model.tpk").slice("conv2.weight")
        >>> lazy.shape, lazy.dtype
        ((6, 2, 3, 3), dtype('float32'))
        """
        return Slicer(self._tpk, self._lazy_tensor(name, self._tpk.entry(name)))

    def close(self) -> None:
        """Release the file. Arrays that were read stay valid, and so do mapped arrays."""
        self._tpk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # The bookmark gives even a shallow copy a file of its own, which it can close by itself.
        return _reopen, (self._tpk.bookmark(), self._mmap, self._dtype)

    def _lazy_tensor(self, name: str, entry: Entry, log: CastLog | None = None) -> Tensor:
        """The tensor, cast as `read` was asked to cast it."""
        tensor = self._tpk.tensor(entry)
        if self._dtype is None:
            return tensor
        # The attributes say whether a cast applies to the tensor.
        tensor = replace(tensor, attrs=self._tpk.index.attributes(entry.position))
        record = partial(log.record, name) if log else None
        result = cast(tensor, self._dtype, self._tpk.name, f"tensor {name!r}", record=record)
        if result is not tensor and name in self._scale_names:
            return tensor
        return result

    @cached_property
    def _scale_names(self) -> set[str]:
        """Some quantization scales are known only by the tensors beside them."""
        return scale_names(self._tpk.contents().listed)


def read(
    path: Location,
    *,
    mmap: bool = False,
    verify: bool = True,
    dtype: Any = None,
    storage_options: StorageOptions = None,
) -> Reader:
    """Open a .tpk, given as a path, an fsspec URL or a seekable binary file object.

    Each tensor is read when it is asked for, and comes verified, C-contiguous, native and writable.
    `mmap=True` gives read-only views of the file instead. `verify=False` skips the checksums of
    the values. `dtype` casts every real floating tensor but a graph's constants and quantization
    scales.

    >>> tensorpack.read("model.tpk", dtype="float64")["conv2.weight"].dtype
    dtype('float64')
    """
    cast_to = None if dtype is None else float_type(dtype)
    tpk = open_tpk(path, storage_options, verify=verify)
    try:
        return Reader(tpk, mmap, cast_to)
    except BaseException:
        tpk.close()
        raise


def contents_of(reader: Reader, log: CastLog | None = None) -> Contents:
    """For `write`: a reader's lazy tensors, cast as the reader casts them, and its metadata."""
    contents = reader._tpk.contents()
    tensors = cast_all(contents.tensors, reader._dtype, reader._tpk.name, log=log)
    return replace(contents, listed=tensors)


def _reopen(bookmark: Bookmark, mmap: bool, dtype: DType | None) -> Reader:
    return Reader(bookmark.open(), mmap, dtype)
