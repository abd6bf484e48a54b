"""`StorageWriter`: each rank's file, and then the manifest."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner
from torch.distributed.checkpoint.staging import AsyncStager
from torch.futures import Future

from tensorpack._base.arithmetic import align_down
from tensorpack._base.errors import refusal
from tensorpack._formats.dcp.commit import CheckpointCommit, rank_target
from tensorpack._formats.dcp.items import Item, Steps
from tensorpack._formats.dcp.manifest import (
    ListedFile,
    Manifest,
    listing_of,
    new_file_name,
)
from tensorpack._formats.model_path import MANIFEST_NAME
from tensorpack._io.input import MIB
from tensorpack._io.locate import PathLike, StorageOptions, name_of, open_input
from tensorpack._io.output import Output, start_writeback
from tensorpack._io.shared_folder import target_in
from tensorpack._io.target import Target
from tensorpack._tensor.pieces import misfit
from tensorpack._tpk.writing.assemble import Progress, write_tensors
from tensorpack.distributed._content import USE_STOCK_WRITER, RankContent
from tensorpack.distributed._stage import staged

_WRITEBACK_STEP = 8 * MIB


class _Written(NamedTuple):
    """What a rank tells the coordinator of a piece. A plain value has no type."""

    file: ListedFile
    torch_type: str | None


class StorageWriter(storage.StorageWriter, AsyncStager):
    """Stores what `dcp.save` or `dcp.async_save` gives it in a folder, or behind an fsspec URL.

    An older checkpoint in the folder stays loadable until the new one is whole, and is then
    removed. `compress` is as in `tensorpack.write`. `sync_files=False` does not wait for the disk,
    as in torch's `FileSystemWriter`.

    >>> import torch
    >>> import torch.distributed.checkpoint as dcp
    >>> state = {"model": {"w": torch.ones(2, 3)}, "step": 7}
    >>> _ = dcp.save(state, storage_writer=StorageWriter("run"), no_dist=True)
    >>> tensorpack.restore("run")["step"], tensorpack.load("run")["model.w"].shape
    (7, (2, 3))
    """

    def __init__(
        self,
        folder: PathLike,
        compress: bool = False,
        *,
        sync_files: bool = True,
        storage_options: StorageOptions = None,
    ) -> None:
        self._where = folder
        self._compress = compress
        self._sync_files = sync_files
        self._storage_options = storage_options
        self._save: CheckpointCommit | None = None

    def __getstate__(self) -> dict[str, Any]:
        """An asynchronous save may send the writer to another process."""
        return {**vars(self), "_save": None}

    def _manifest_target(self) -> Target:
        return target_in(
            self._where, MANIFEST_NAME, self._storage_options, name=name_of(self._where)
        )

    # DCP calls the rest, in this order.

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return isinstance(checkpoint_id, str | os.PathLike)

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id:
            self._where = checkpoint_id

    def stage(self, state_dict: dict[str, Any], **_: Any) -> dict[str, Any]:
        """For `dcp.async_save`: copy the state, and return once the copy is whole."""
        return staged(state_dict)

    def synchronize_staging(self) -> None:
        """`stage` leaves nothing to wait for."""

    def close(self) -> None:
        """`stage` keeps nothing between saves."""

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            cause = "with use_collectives=False, no rank can know that the checkpoint is whole"
            raise refusal("bad_argument", name_of(self._where), cause, "Leave that option out.")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """On the coordinator: free the space that failed saves took."""
        self._save = CheckpointCommit(self._manifest_target(), self._sync_files)
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[storage.WriteResult]]:
        future: Future[list[storage.WriteResult]] = Future()
        future.set_result(self._write_rank(plan, planner) if plan.items else [])
        return future

    def _write_rank(self, plan: SavePlan, planner: SavePlanner) -> list[storage.WriteResult]:
        manifest_target = self._manifest_target()
        # The plan cannot carry the rank, since a planner may have cached it from another storage.
        name = new_file_name(dist.get_rank() if dist.is_initialized() else 0)
        target = rank_target(manifest_target, name, self._sync_files)
        with RankContent(manifest_target) as content, Output(target) as output:
            sizes_and_types = [content.add(item, planner) for item in plan.items]
            tensors, metadata = content.finished()
            # A compressed file is first written to a temporary file, which is never synced.
            is_synced = self._sync_files and not self._compress and target.path is not None
            progress = _keep_disk_busy(output) if is_synced else None
            write_tensors(output, tensors, metadata, compress=self._compress, progress=progress)
        with open_input(target.location, target.storage_options) as written:
            listed = listing_of(name, written)
        return [
            storage.WriteResult(item.index, size, _Written(listed, torch_type))
            for item, (size, torch_type) in zip(plan.items, sizes_and_types, strict=True)
        ]

    def finish(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> None:
        """On the coordinator, once every rank has succeeded: commit, and remove the old files."""
        assert self._save is not None
        self._save.commit(_manifest(name_of(self._where), metadata, results))


def _keep_disk_busy(output: Output) -> Progress:
    """Start to sync each part of a file as soon as that part has been written."""
    sent = 0

    def send(_written: int, _total: int) -> None:
        nonlocal sent
        ready = align_down(output.file.tell(), _WRITEBACK_STEP)
        if ready > sent:
            start_writeback(output.file.fileno(), sent, ready - sent)
            sent = ready

    return send


def _manifest(
    folder: str, metadata: Metadata, results: list[list[storage.WriteResult]]
) -> Manifest:
    """Join DCP's plan with the ranks' reports of what they wrote."""
    files: list[ListedFile] = []
    file_numbers: dict[str, dict[Any, int]] = {}  # by key, and then by the piece's start
    types: dict[str, str | None] = {}
    for rank_results in filter(None, results):
        files.append(rank_results[0].storage_data.file)
        for result in rank_results:
            key = result.index.fqn
            torch_type = result.storage_data.torch_type
            if types.setdefault(key, torch_type) != torch_type:
                cause = f"the ranks differ in the type of {key!r}"
                raise refusal("bad_argument", folder, cause, "Give it one type on every rank.")
            file_numbers.setdefault(key, {})[result.index.offset] = len(files) - 1

    paths = _paths(folder, metadata.planner_data)
    items = {}
    # The paths are in the order of the saved state, and the plan is in that of the ranks.
    for key in {**paths, **metadata.state_dict_metadata}:
        planned = metadata.state_dict_metadata.get(key)
        if planned is None:
            continue
        shape, pieces = _pieces(planned, file_numbers.get(key, {}))
        item = Item(key, paths.get(key), types.get(key), shape, pieces)
        problem = misfit(shape, item.starts, item.sizes)
        if problem is not None:
            advice = "Call save on every rank that holds a part of it."
            raise refusal("bad_argument", folder, f"the pieces of {key!r} {problem}", advice)
        items[key] = item
    return Manifest(files, items)


def _pieces(planned: Any, file_numbers: dict[Any, int]) -> tuple[tuple[int, ...], Any]:
    """An item's shape, and the table of those of its pieces that were written."""
    shape: tuple[int, ...] = ()
    rows: list[tuple[int, ...]] = [(number,) for number in file_numbers.values()]
    if isinstance(planned, TensorStorageMetadata):
        shape = tuple(planned.size)
        rows = [
            (file_numbers[chunk.offsets], *chunk.offsets, *chunk.sizes)
            for chunk in planned.chunks
            if chunk.offsets in file_numbers and 0 not in chunk.sizes
        ]
    return shape, np.array(rows, np.int64).reshape(len(rows), 1 + 2 * len(shape))


def _paths(folder: str, planner_data: Any) -> dict[str, Steps]:
    """Where each item was in the nested state, which is all that torch's planner records."""
    if planner_data is None:
        return {}
    if isinstance(planner_data, dict) and all(map(_is_path, planner_data.values())):
        return planner_data
    cause = "the planner keeps data of its own, which a manifest cannot hold"
    raise refusal("unsupported", folder, cause, USE_STOCK_WRITER)


def _is_path(steps: Any) -> bool:
    return isinstance(steps, tuple) and all(isinstance(step, str | int) for step in steps)
