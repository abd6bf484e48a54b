"""The copy of a state that `dcp.async_save` writes while training goes on.

Neither of torch's two stagers is enough. `DefaultStager` loses the sign of a conjugated or negated
view, and cannot copy a `ShardedTensor`. `BlockingAsyncStager` turns a named tuple into a plain one.
So `BlockingAsyncStager` copies the tensors, and `deepcopy` copies all else.
"""

import copy
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.staging import BlockingAsyncStager

from tensorpack._tensor.torch_values import view_key
from tensorpack._values import objects
from tensorpack._values.torch_subclasses import can_flatten


def staged(state: dict[str, Any]) -> dict[str, Any]:
    """A copy whose tensors are on the CPU. Those that were one view are one tensor."""
    stager = BlockingAsyncStager()
    by_view: dict[Hashable, Any] = {}
    by_id: dict[int, Any] = {}
    for tensor in _dense_tensors(state):
        view = view_key(tensor) if type(tensor) is torch.Tensor else id(tensor)
        if view not in by_view:
            by_view[view] = _copy_of(tensor, stager)
        by_id[id(tensor)] = by_view[view]
    return copy.deepcopy(state, memo=by_id)


@torch.no_grad()
def _copy_of(tensor: Any, stager: BlockingAsyncStager) -> Any:
    if type(tensor) is torch.nn.Parameter:
        return torch.nn.Parameter(_copy_of(tensor.detach(), stager), tensor.requires_grad)
    if not can_flatten(tensor):
        return stager.stage({"tensor": tensor})["tensor"]
    # Such a subclass, as torchao's are, need not have the operators that the stager calls.
    names, context = tensor.__tensor_flatten__()
    parts = {name: _copy_of(getattr(tensor, name), stager) for name in names}
    return tensor.__tensor_unflatten__(parts, copy.deepcopy(context), tensor.shape, tensor.stride())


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
        elif isinstance(value, list | tuple | deque):
            pending += value
        elif objects.has_fields(type(value)):
            pending += objects.fields_of(value).values()
        elif isinstance(value, torch.Tensor) and not _is_sparse_or_quantized(value):
            yield value


def _is_sparse_or_quantized(tensor: torch.Tensor) -> bool:
    """A subclass, such as `ShardedTensor`, counts as dense."""
    return type(tensor) is torch.Tensor and (tensor.is_quantized or tensor.layout != torch.strided)
