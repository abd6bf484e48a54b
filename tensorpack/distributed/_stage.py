"""The copy of a state that `dcp.async_save` writes while training goes on.

Neither of torch's two stagers is enough. `DefaultStager` loses the sign of a conjugated or negated
view, and cannot copy a `ShardedTensor`. `BlockingAsyncStager` turns a named tuple into a plain one.
So `BlockingAsyncStager` copies the tensors, and `deepcopy` copies all else.
"""

import copy
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.staging import BlockingAsyncStager

from tensorpack._tensor.torch_values import view_key
from tensorpack._values import objects


def staged(state: dict[str, Any]) -> dict[str, Any]:
    """A copy whose tensors are on the CPU. Those that were one view are one tensor."""
    stager = BlockingAsyncStager()
    by_view: dict[Hashable, Any] = {}
    by_id: dict[int, Any] = {}
    for tensor in _dense_tensors(state):
        view = view_key(tensor) if type(tensor) is torch.Tensor else id(tensor)
        if view not in by_view:
            with torch.no_grad():
                by_view[view] = stager.stage({"tensor": tensor})["tensor"]
        by_id[id(tensor)] = by_view[view]
    return copy.deepcopy(state, memo=by_id)


def _dense_tensors(state: dict[str, Any]) -> Iterator[torch.Tensor]:
    """The tensors in nested containers and objects, other than sparse and quantized ones."""
    pending: list[Any] = [state]
    seen = set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Mapping):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif objects.has_fields(type(value)):
            pending += objects.fields_of(value).values()
        elif isinstance(value, torch.Tensor) and not _is_sparse_or_quantized(value):
            yield value


def _is_sparse_or_quantized(tensor: torch.Tensor) -> bool:
    """A subclass, such as `ShardedTensor`, counts as dense."""
    return type(tensor) is torch.Tensor and (tensor.is_quantized or tensor.layout != torch.strided)
