"""`StorageReader`: the manifest, and then the blocks that a rank needs."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem
from torch.futures import Future

from tensorpack._base.errors import MissingFileError, refusal, refusal_of_type
from tensorpack._base.notes import warn_of
from tensorpack._formats.dcp.items import Item
from tensorpack._formats.dcp.manifest import Manifest, RankFile, listing_of, read_manifest
from tensorpack._formats.model_path import MANIFEST_NAME, checkpoint_listing
from tensorpack._io.folder import Folder
from tensorpack._io.input import MIB, Input
from tensorpack._io.locate import PathLike, StorageOptions, local_path, name_of, open_input
from tensorpack._source.source import open_beside
from tensorpack._tensor import torch_values
from tensorpack._tensor.feed import Feed
from tensorpack._tensor.pieces import read_box
from tensorpack._tpk.tree.nodes import tensor_names, unpacked
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values
from tensorpack.distributed._types import torch_dtype

_SLAB_BYTES = 4 * MIB


@dataclass(frozen=True)
class _Checkpoint:
    manifest: Manifest
    file: Input  # the manifest's, which is closed, and serves to find the files beside it
    checksum: int


class StorageReader(storage.StorageReader):
    """Gives `dcp.load` what `StorageWriter` stored, verified.

    A rank reads only the blocks that hold its own part of each tensor. `classes` is as in
    `tensorpack.restore`. Nothing in the folder is run or unpickled.

    >>> import torch.distributed.checkpoint as dcp
    >>> writer = tensorpack.distributed.StorageWriter("run")
    >>> _ = dcp.save({"w": torch.ones(2), "step": 7}, storage_writer=writer, no_dist=True)
    >>> state = {"w": torch.zeros(2), "step": 0}
    >>> dcp.load(state, storage_reader=StorageReader("run"), no_dist=True)
    >>> state
    {'w': tensor([1., 1.]), 'step': 7}
    """

    _checkpoint: _Checkpoint

    def __init__(
        self,
        folder: PathLike,
        *,
        classes: Iterable[type] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        self._where = folder
        self._restore_options = RestoreOptions(classes=tuple(classes))
        self._storage_options = storage_options

    # DCP calls the rest, in this order.

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id:
            self._where = checkpoint_id

    def read_metadata(self, *_: Any, **__: Any) -> Metadata:
        # With a parameter named `kwargs`, a rank whose first try failed would try again, and on
        # success would skip the collectives in which the other ranks wait for it.
        file = self._open_manifest()
        with file:
            manifest = read_manifest(file)
            checkpoint = _Checkpoint(manifest, file, listing_of(MANIFEST_NAME, file).checksum)
        self._checkpoint = checkpoint
        return _metadata(file.name, manifest)

    def _open_manifest(self) -> Input:
        try:
            folder = Folder(local_path(self._where) or str(self._where), self._storage_options)
            has_manifest = MANIFEST_NAME in folder.names
        except MissingFileError:
            has_manifest = False
        if not has_manifest:
            cause = f"there is no {MANIFEST_NAME}, so no save to this folder has finished"
            advice = "Check the path. For a folder with a .metadata, use torch's FileSystemReader."
            raise refusal_of_type(MissingFileError, "io", name_of(self._where), cause, advice)
        # This refuses a folder to which torch's own writer may have saved since.
        return open_input(str(checkpoint_listing(folder)), self._storage_options)

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """`read_metadata` has kept all that is needed."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return replace(plan, storage_data=self._checkpoint.checksum)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            cause = "the ranks found different manifests"
            advice = "Give every rank the same folder, and load when no save to it is under way."
            raise refusal("file_changed", self._checkpoint.file.name, cause, advice)
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        manifest = self._checkpoint.manifest
        requests_by_file = defaultdict(list)
        for request in plan.items:
            item, number = self._find(request)
            requests_by_file[item.files.item(number)].append((request, item, number))
        for file_number, requests in requests_by_file.items():
            listed = manifest.files[file_number]
            with open_beside(self._checkpoint.file, listed.name, self._storage_options) as file:
                rank_file = RankFile(file, listed)
                for request, item, number in requests:
                    if item.torch_type is None:
                        planner.load_bytes(request, self._pickled(rank_file, item.key))
                    else:
                        _load_piece(rank_file, item, number, request, planner)
        future: Future[None] = Future()
        future.set_result(None)
        return future

    def _find(self, request: ReadItem) -> tuple[Item, int]:
        """The item that a request reads from, and the row of that item's pieces."""
        index = request.storage_index
        item = self._checkpoint.manifest.items[index.fqn]
        if item.torch_type is None:
            return item, 0
        start = np.array(index.offset or (), np.int64)
        return item, np.flatnonzero((item.starts == start).all(axis=1)).item(0)

    def _pickled(self, file: RankFile, key: str) -> io.BytesIO:
        """A planner takes a plain value only as a pickle, so one is made here, from the tree."""
        node = unpacked(file.value(key))
        tensors = {name: file.tpk.tensor(file.tpk.entry(name)) for name in tensor_names(node)}
        value, notes = to_values(
            file.tpk.name, node, Feed(tensors, file.tpk.load), self._restore_options
        )
        warn_of(file.tpk.name, notes)
        pickled = io.BytesIO()
        torch.save(value, pickled)
        pickled.seek(0)
        return pickled


def _metadata(file: str, manifest: Manifest) -> Metadata:
    """The manifest as DCP's planners want it. Items that share a table share their chunks."""
    described: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
    chunks_by_table: dict[int, list[ChunkStorageMetadata]] = {}
    for key, item in manifest.items.items():
        if item.torch_type is None:
            described[key] = BytesStorageMetadata()
            continue
        table = id(item.pieces)
        if table not in chunks_by_table:
            starts = map(torch.Size, item.starts.tolist())
            sizes = map(torch.Size, item.sizes.tolist())
            chunks_by_table[table] = list(map(ChunkStorageMetadata, starts, sizes))
        properties = TensorProperties(torch_dtype(file, item))
        shape = torch.Size(item.shape)
        described[key] = TensorStorageMetadata(properties, shape, list(chunks_by_table[table]))
    paths = {key: item.path for key, item in manifest.items.items() if item.path}
    return Metadata(described, planner_data=paths or None)


def _load_piece(
    file: RankFile, item: Item, number: int, request: ReadItem, planner: LoadPlanner
) -> None:
    """Read the requested box of a piece into the tensor that the planner gives for it."""
    piece = file.piece(item, number)
    dtype = torch_dtype(file.tpk.name, item)
    target = planner.resolve_tensor(request).detach()
    if target.shape != request.lengths:
        cause = f"the planner gave {item.key!r} another shape than it had planned"
        raise refusal("unsupported", file.tpk.name, cause, "Correct the planner.")
    advice = "Upgrade PyTorch, or use tensorpack.load."
    for start, part in _slabs(target, request.storage_offsets):
        # The values are verified before they are copied, so damage never reaches the model.
        values = read_box(piece, start, tuple(part.shape))
        part.copy_(torch_values.from_array(file.tpk.name, item.key, values, advice).view(dtype))
    planner.commit_tensor(request, target)


def _slabs(
    target: torch.Tensor, start: Sequence[int]
) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
    """Runs of a tensor's rows that fit in the cache, each with where it starts in the piece."""
    if type(target) is not torch.Tensor or target.dim() == 0 or target.nbytes <= _SLAB_BYTES:
        yield start, target
        return
    rows = max(1, _SLAB_BYTES * len(target) // target.nbytes)
    for first in range(0, len(target), rows):
        yield (start[0] + first, *start[1:]), target[first : first + rows]
