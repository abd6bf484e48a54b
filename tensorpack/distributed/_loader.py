"""`Loader`: hands stored pieces and plain values to DCP's planner, once they are verified."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.distributed._shard._utils import narrow_tensor_by_index
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem

from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, warn_of
from tensorpack._io.input import MIB
from tensorpack._tensor import torch_values
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.feed import Feed
from tensorpack._tensor.pieces import read_box
from tensorpack._tpk.tree.nodes import TreeNode, tensor_names, unpacked
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_nodes import classes_in
from tensorpack._values.to_values import to_values

_SLAB_BYTES = 4 * MIB


class StoredNode(NamedTuple):
    """A part of a file's tree, and the way to the tensors that it names."""

    file: str
    node: TreeNode
    feed: Callable[[Sequence[str]], Feed]


@dataclass(frozen=True)
class Loader:
    planner: LoadPlanner
    classes: Sequence[type]

    def load_value(self, request: ReadItem, stored: StoredNode) -> None:
        """A planner takes a plain value only as a pickle, so one is made here, from the tree."""
        value, notes = _value_of(stored, self.classes)
        warn_of(stored.file, notes)
        pickled = io.BytesIO()
        torch.save(value, pickled)
        pickled.seek(0)
        self.planner.load_bytes(request, pickled)

    def load_piece(self, request: ReadItem, file: str, piece: Tensor, dtype: torch.dtype) -> None:
        """Read the requested box of a piece into the tensor that the planner gives for it."""
        target = self._target(request, file).detach()
        advice = "Upgrade PyTorch, or use tensorpack.load."
        for start, part in _slabs(target, request.storage_offsets):
            # The values are verified before they are copied, so damage never reaches the model.
            values = read_box(piece, start, tuple(part.shape))
            tensor = torch_values.from_array(file, request.storage_index.fqn, values, advice)
            part.copy_(tensor.view(dtype))
        self.planner.commit_tensor(request, target)

    @torch.no_grad()  # A quantized tensor that was detached would keep its new scales to itself.
    def load_piece_in_parts(self, request: ReadItem, stored: StoredNode) -> None:
        """The model's own tensor shows which classes the piece may come back as."""
        target = self._target(request, stored.file)
        piece, notes = _value_of(stored, [*self.classes, *classes_in(target)])
        if not isinstance(piece, torch.Tensor):
            cause = (
                f"{request.storage_index.fqn!r} is a {stored.node.detail('class')!s:.200}, and the "
                f"state has a {type(target).__name__} in its place"
            )
            advice = "Quantize the model as it was when it was saved, or list the class in classes."
            raise refusal("bad_argument", stored.file, cause, advice)
        warn_of(stored.file, notes)
        target.copy_(narrow_tensor_by_index(piece, request.storage_offsets, request.lengths))
        self.planner.commit_tensor(request, target)

    def _target(self, request: ReadItem, file: str) -> torch.Tensor:
        target: torch.Tensor = self.planner.resolve_tensor(request)
        if target.shape != request.lengths:
            key = request.storage_index.fqn
            cause = f"the planner gave {key!r} another shape than it had planned"
            raise refusal("unsupported", file, cause, "Correct the planner.")
        return target


def _value_of(stored: StoredNode, classes: Sequence[type]) -> tuple[Any, list[Note]]:
    node = unpacked(stored.node)
    feed = stored.feed(tensor_names(node))
    return to_values(stored.file, node, feed, RestoreOptions(classes=classes))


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
