"""`TpkFile`: an open .tpk, which hands out its tensors verified and decoded."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tensorpack._base.dtypes import PLAIN_TYPES, Array, type_of_code
from tensorpack._base.errors import TensorPackError, not_found, refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions, open_input
from tensorpack._io.threads import run_jobs
from tensorpack._tensor.core import (
    NO_ATTRS,
    AttrValue,
    ByteOrder,
    Order,
    Shape,
    Tensor,
    to_array,
    unreadable,
)
from tensorpack._tensor.views import take
from tensorpack._tpk.layout.attributes import TREE_KEY, StoredAttribute
from tensorpack._tpk.layout.header import RAW_ENCODING, Header
from tensorpack._tpk.layout.index import Entry
from tensorpack._tpk.layout.rules import read_index
from tensorpack._tpk.reading import decode
from tensorpack._tpk.reading.many import load_arrays
from tensorpack._tpk.reading.mapped import MappedFile
from tensorpack._tpk.reading.rows import CachedRows, MappedRows, Rows
from tensorpack._tpk.reading.stored import StoredBytes
from tensorpack._tpk.reading.whole_file import verify_whole_file

LATER_ATTRIBUTES_LEFT_OUT = Topic(
    "left_out",
    "Left out 1 attribute that only a later version of tensorpack can write",
    "Left out {count} attributes that only a later version of tensorpack can write",
)
_TREE_LEFT_OUT = Note("left_out", "Left out the nested structure around the tensors")


@dataclass(frozen=True)
class TensorInfo:
    """What the index says of a tensor. `nbytes` is the stored length; tied tensors share `offset`.

    `encoding` is 0 for a raw tensor, and 1 for a compressed tensor.

    >>> info = tensorpack.read("model.tpk").info("conv2.weight")
    >>> info.dtype, info.shape, info.attrs["groups"]
    ('float32', (6, 2, 3, 3), 2)
    """

    dtype: str
    shape: Shape
    nbytes: int
    offset: int
    byteorder: ByteOrder
    order: Order
    attrs: dict[str, AttrValue]
    encoding: int = RAW_ENCODING


@dataclass(frozen=True)
class Contents:
    """All that a .tpk holds, in the form that a writer takes. No values have been read."""

    # A tensor that cannot be decoded is listed as a vector of bytes, which raises if it is read.
    # So it can be left out by its name, and the others can still be used.
    listed: dict[str, Tensor]
    undecodable: dict[str, TensorPackError]
    metadata: dict[str, AttrValue]
    later_attributes: list[str]  # left out, because this version cannot write them
    tree: StoredAttribute | None  # it is true only of a file that keeps these tensors' names

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor. If one cannot be decoded, that is refused."""
        for error in self.undecodable.values():
            raise error
        return self.listed

    @property
    def notes(self) -> list[Note]:
        """What a file of only the tensors and the metadata would lack."""
        notes = summarize(LATER_ATTRIBUTES_LEFT_OUT, self.later_attributes)
        return notes if self.tree is None else [*notes, _TREE_LEFT_OUT]


class TpkFile:
    """An open .tpk. Threads and forked processes can share it, and it can be pickled.

    Creating it reads and checks the index. Every tensor, array and row that it gives has passed its
    checksums, unless `verify` is false. Closing it closes `file`.
    """

    def __init__(
        self,
        file: Input,
        *,
        verify: bool = True,
        any_size: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """`any_size` is as in `read_index`. `storage_options` are kept for `bookmark`."""
        self.name = file.name
        self.index = read_index(file, any_size=any_size)
        self._file = file
        self._stored = StoredBytes(file, self.index, verify=verify)
        self._storage_options = storage_options
        self._mapped: MappedFile | None = None

    # The index.

    def entry(self, name: str) -> Entry:
        return self.index.entry(self._position(name))

    def entries(self, names: Sequence[str]) -> list[Entry]:
        return [self.entry(name) for name in names]

    def named_entries(self) -> Iterable[tuple[str, Entry]]:
        """Every name and entry, in file order. A duplicate name is refused."""
        return zip(self.index.names.positions(), self.index.entries(), strict=True)

    def info(self, entry: Entry) -> TensorInfo:
        """The public description of a tensor, which need not be decodable."""
        return TensorInfo(
            dtype=type_of_code(entry.dtype_code).name,
            shape=entry.shape,
            nbytes=entry.stored_length,
            offset=entry.offset,
            byteorder=entry.byteorder,
            order=entry.order,
            attrs=self.index.attributes(entry.position),
            encoding=entry.encoding,
        )

    def decoded_length(self, entry: Entry) -> int | None:
        """How many bytes a tensor would take raw, or None if it cannot be decoded."""
        try:
            decode.check_decodable(self.index, entry)
        except TensorPackError:
            return None
        return decode.decoded_length(self.index, entry)

    def _position(self, name: str) -> int:
        position = self.index.names.find(name)
        if position is None:
            raise not_found(self.name, name, self.index.names.as_list())
        return position

    # Lazy tensors.

    def tensor(self, entry: Entry) -> Tensor:
        """A lazy tensor of the decoded bytes, with its tie and without its attributes."""
        return decode.lazy_tensor(self._stored, entry)

    def contents(self) -> Contents:
        """Every tensor with its attributes, and the metadata."""
        metadata, later_attributes = self.index.writable_attributes(None)
        tree = self.index.tree_entry()
        if tree is not None:
            later_attributes.remove(TREE_KEY)
        listed = {}
        undecodable = {}
        for name, entry in self.named_entries():
            try:
                tensor = self.tensor(entry)
            except TensorPackError as error:
                undecodable[name] = error.with_traceback(None)
                stand_in = unreadable(entry.stored_length, error)
                tensor = stand_in.described(NO_ATTRS, decode.tie_key(self._stored, entry))
            attrs, later_keys = self.index.writable_attributes(entry.position)
            later_attributes += [f"{key} of {name}" for key in later_keys]
            listed[name] = tensor.described(attrs, tensor.tie) if attrs else tensor
        return Contents(listed, undecodable, metadata, later_attributes, tree)

    # Values.

    def array(self, entry: Entry) -> Array:
        """A new C-contiguous array of one tensor."""
        _, _, length, _, dtype_code, encoding, byteorder, order, shape = entry
        dtype = PLAIN_TYPES.get(dtype_code)
        is_one_raw_block = encoding == RAW_ENCODING and 0 < length <= self._stored.block_size
        if dtype and is_one_raw_block and order == "C" and byteorder == sys.byteorder:
            # A program may ask for thousands of small tensors, and these need no lazy tensor.
            return np.ndarray(shape, dtype.numpy, self._stored.read_single_block(entry))
        self.check_open()
        return to_array(self.tensor(entry))

    def load(self, names: Sequence[str] | None = None) -> dict[str, Array]:
        """New arrays of the named tensors, or of all, read on threads. Ties get one array."""
        if names is None:
            names = list(self.index.names.positions())
            positions = np.arange(len(names))
        else:
            positions = np.array([self._position(name) for name in names], np.intp)
        return dict(zip(names, load_arrays(self._stored, positions), strict=True))

    def take(self, tensor: Tensor, index: Any) -> Any:
        """Index one of this file's lazy tensors, and read only the blocks that `index` touches."""
        return take(tensor, index, self._stored.block_size, self._file.workers)

    def map(self) -> MappedFile:
        """Map the file into memory, unless that has been done. Only a local file can be mapped."""
        mapped = self._mapped
        if mapped is None:
            self.check_open()
            mapped = MappedFile(self._stored)
            self._mapped = mapped
        return mapped

    def mapped_array(self, entry: Entry) -> Array:
        """A read-only array. It is a view of the mapped file, unless it has to be converted."""
        if decode.is_decodable(entry) and decode.is_raw(entry):
            return self.map().array(entry)
        array = to_array(self.tensor(entry))
        array.flags.writeable = False
        return array

    def private_views(self, names: Sequence[str]) -> dict[str, Array]:
        """Writable views of a new mapping, for those tensors that are stored as arrays are."""
        entries = dict(zip(names, self.entries(names), strict=True))
        usable = {name: entry for name, entry in entries.items() if decode.is_an_array(entry)}
        if not usable:
            return {}
        views = MappedFile(self._stored, private=True).views(usable.values())
        return {name: views[entry.offset] for name, entry in usable.items()}

    def rows(self, entry: Entry) -> Rows:
        """The rows of a tensor that has at least one axis, for reading in any order."""
        tensor = self.tensor(entry)
        block_size = decode.smallest_read(self.index, entry)
        is_local = self._file.path is not None
        if is_local and decode.is_raw(entry) and tensor.dtype.bits >= 8:
            return MappedRows(self.map(), entry, tensor.dtype, block_size)
        return CachedRows(tensor, block_size)

    # Checks.

    def verify_tensor(self, entry: Entry) -> None:
        """Raise unless all of a decodable tensor is sound."""
        decode.check_tensor(self._stored, entry)

    def rehearse(self, names: Sequence[str]) -> None:
        """Raise whatever a read of these tensors would raise, on threads, and keep no values."""
        jobs = []
        for entry in {entry.offset: entry for entry in self.entries(names)}.values():
            jobs += decode.rehearsal_jobs(self._stored, entry)
        run_jobs(jobs, self._file.workers)

    def verify(self) -> None:
        """Raise unless every byte of the file is sound."""
        verify_whole_file(self._stored)
        if self.index.tree_entry() is not None:
            # A program that only reads tensors should not pay for this import.
            from tensorpack._tpk.tree.table import stored_tree

            stored_tree(self.index)  # this refuses an invalid tree

    def check_open(self) -> None:
        self._file.check_open()

    @property
    def mapped(self) -> MappedFile | None:
        """The mapping, if anything has asked for one."""
        return self._mapped

    # Closing and opening again.

    def bookmark(self) -> "Bookmark":
        """What another process needs to open this same file."""
        if self._file.location is None:
            cause = "a file that was opened from a file object cannot be pickled"
            raise refusal("bad_argument", self.name, cause, "Open the file by its path or URL.")
        return Bookmark(
            self._file.location, self.index.header, self._stored.verify, self._storage_options
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Bookmark.open, (self.bookmark(),)

    def close(self) -> None:
        """Release the file. Arrays that were read stay valid, and so do mapped arrays."""
        self._file.close()
        self._mapped = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Bookmark:
    """Where a .tpk is, and its header, whose checksums cover every value in the file."""

    location: str
    header: Header
    verify: bool
    storage_options: StorageOptions = field(repr=False)  # they may hold credentials

    def open(self) -> TpkFile:
        """Open the file again, and refuse it if its content is not the same as before."""
        tpk = open_tpk(self.location, self.storage_options, verify=self.verify)
        if tpk.index.header != self.header:
            tpk.close()
            raise tpk._file.changed_error()
        return tpk


def open_tpk(
    location: Location, storage_options: StorageOptions = None, *, verify: bool = True
) -> TpkFile:
    """Open a .tpk by its path, its URL or a file object."""
    file = open_input(location, storage_options)
    try:
        return TpkFile(file, verify=verify, storage_options=storage_options)
    except BaseException:
        file.close()
        raise
