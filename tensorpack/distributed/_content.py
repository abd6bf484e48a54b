"""`RankContent`: what goes into one rank's file, taken from the planner one item at a time."""

import io
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.planner import SavePlanner, WriteItem

from tensorpack._api.write import as_tensor
from tensorpack._base.errors import refusal
from tensorpack._base.notes import warn_of
from tensorpack._formats.dcp.items import piece_name
from tensorpack._io.spool import Spool
from tensorpack._io.target import Target
from tensorpack._tensor.core import Tensor, read_bytes
from tensorpack._tensor.torch_values import type_name
from tensorpack._tpk.tree.naming import name_tensors
from tensorpack._tpk.tree.table import with_tree
from tensorpack._values.to_nodes import to_nodes
from tensorpack._values.torch_subclasses import is_in_parts
from tensorpack.distributed._types import as_stored

USE_STOCK_WRITER = "Use torch's FileSystemWriter with this planner."


class RankContent(ExitStack):
    """A file's index needs every piece's type, which only the planner's result shows.

    A result that the state holds anyway waits where it is. One that the planner has made, as by a
    cast, waits in a temporary file, so that no second copy of the model is in memory.
    """

    def __init__(self, manifest: Target) -> None:
        super().__init__()
        self._folder = manifest.name
        self._pieces: dict[str, Tensor] = {}
        self._values: dict[str, Any] = {}
        self._spool = Spool(None, self, manifest.path and os.path.dirname(manifest.path))

    def add(self, item: WriteItem, planner: SavePlanner) -> tuple[int, str | None]:
        """Take one item, and give its size in bytes and its type. A plain value has no type."""
        key = item.index.fqn
        data: Any = planner.resolve_data(item)
        if item.tensor_data is None:
            self._values[key] = self._unpickled(key, data)
            return len(data.getbuffer()), None

        chunk = item.tensor_data.chunk
        if not isinstance(data, torch.Tensor) or data.shape != chunk.sizes:
            cause = f"the planner gave {key!r} another shape than it had planned"
            raise refusal("unsupported", self._folder, cause, USE_STOCK_WRITER)
        name = piece_name(key, chunk.offsets, chunk.sizes)
        if data.numel() and is_in_parts(data):
            self._values[name] = data
        elif data.numel():
            piece = as_tensor(self._folder, key, as_stored(data), "C", "little")
            self._pieces[name] = (
                piece if _is_in_state(data, item, planner) else self._spooled(piece)
            )
        # A planner may cast a tensor as it hands it over, so the planned type can be wrong.
        return data.numel() * data.element_size(), type_name(data.dtype)

    def finished(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The lazy tensors and the metadata of the file."""
        if not self._values:
            return self._pieces, {}
        converted = to_nodes(self._folder, self._values)
        warn_of(self._folder, converted.notes)
        root, tensors = name_tensors(self._folder, converted.root, self._pieces)
        return tensors, with_tree(self._folder, {}, root)

    def _spooled(self, piece: Tensor) -> Tensor:
        offset = self._spool.reserve(piece.nbytes)
        self._spool.write(offset, [read_bytes(piece).data])
        return replace(piece, read_into=partial(self._read_spooled, offset), tie=None)

    def _read_spooled(self, offset: int, start: int, buffer: memoryview) -> None:
        self._spool.read_into(offset + start, buffer)

    def _unpickled(self, key: str, pickled: Any) -> Any:
        """The value that the planner has just pickled, in this process and from a live object."""
        try:
            return torch.load(io.BytesIO(pickled.getvalue()), "cpu", weights_only=False)
        except Exception as error:
            cause = f"the planner gave bytes for {key!r} that torch.load cannot read"
            raise refusal("unsupported", self._folder, cause, USE_STOCK_WRITER) from error


def _is_in_state(data: torch.Tensor, item: WriteItem, planner: SavePlanner) -> bool:
    """Whether a planner's result is in the memory of the state itself."""
    if not isinstance(planner, DefaultSavePlanner) or item.index.fqn not in planner.state_dict:
        return False
    own = DefaultSavePlanner.lookup_object(planner, item.index)
    if type(own) not in (torch.Tensor, torch.nn.Parameter):
        return own is data
    return bool(own.untyped_storage().data_ptr() == data.untyped_storage().data_ptr())
