"""`StorageReader`: what a checkpoint holds, and then the blocks that a rank needs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import (
    Metadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner
from torch.futures import Future

from tensorpack._base.errors import (
    FolderError,
    MissingFileError,
    refusal,
    refusal_of_type,
)
from tensorpack._formats.model_path import MANIFEST_NAME, checkpoint_listing
from tensorpack._io.folder import Folder
from tensorpack._io.locate import PathLike, StorageOptions, local_path, name_of, open_input
from tensorpack.distributed._any_source import AnySource
from tensorpack.distributed._loader import Loader
from tensorpack.distributed._own_folder import OwnFolder


class StorageReader(storage.StorageReader):
    """Gives `dcp.load` what `StorageWriter` stored, verified.

    `folder` may also be a folder of torch's own writer, or one file, such as a .tpk. A rank reads
    only the blocks that hold its own part of each tensor. `classes` is as in `tensorpack.restore`.
    Nothing in the folder is run or unpickled.

    >>> import torch
    >>> import torch.distributed.checkpoint as dcp
    >>> writer = tensorpack.distributed.StorageWriter("run")
    >>> _ = dcp.save({"w": torch.ones(2), "step": 7}, storage_writer=writer, no_dist=True)
    >>> state = {"w": torch.zeros(2), "step": 0}
    >>> dcp.load(state, storage_reader=StorageReader("run"), no_dist=True)
    >>> state
    {'w': tensor([1., 1.]), 'step': 7}
    """

    _stored: OwnFolder | AnySource

    def __init__(
        self,
        folder: PathLike,
        *,
        classes: Iterable[type] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        self._where = folder
        self._classes = tuple(classes)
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
        self._stored = self._open()
        return self._stored.metadata

    def _open(self) -> OwnFolder | AnySource:
        where = local_path(self._where) or str(self._where)
        if self._is_file(where):
            return _stored_at(where, self._storage_options)
        listing = None
        with suppress(MissingFileError):
            # This refuses a folder to which torch's own writer may have saved after ours.
            listing = checkpoint_listing(Folder(where, self._storage_options))
        if listing is None:
            cause = f"there is no {MANIFEST_NAME}, so no save to this folder has finished"
            name = name_of(self._where)
            raise refusal_of_type(MissingFileError, "io", name, cause, "Check the path.")
        return _stored_at(listing, self._storage_options)

    def _is_file(self, where: str) -> bool:
        try:
            with open_input(where, self._storage_options):
                return True
        except (FolderError, MissingFileError):
            return False

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """`read_metadata` has kept all that is needed."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return replace(plan, storage_data=self._stored.checksum)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            cause = "the ranks found different checkpoints"
            advice = "Give every rank the same folder, and load when no save to it is under way."
            raise refusal("file_changed", self._stored.name, cause, advice)
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        self._stored.load(plan.items, Loader(planner, self._classes))
        future: Future[None] = Future()
        future.set_result(None)
        return future


def _stored_at(file: str, storage_options: StorageOptions) -> OwnFolder | AnySource:
    if file.endswith(MANIFEST_NAME):
        return OwnFolder(file, storage_options)
    return AnySource(file, storage_options)
