"""Torch's element types as a checkpoint names and stores them."""

from typing import Any

import torch

from tensorpack._base.errors import refusal
from tensorpack._formats.pytorch.storages import dtype_for
from tensorpack._tensor.torch_values import type_name


def torch_dtype(file: str, key: str, name: str) -> torch.dtype:
    dtype = vars(torch).get(name)  # `getattr` would import a module of that name
    if not isinstance(dtype, torch.dtype):
        cause = f"{key!r:.200} has the type {name!r:.80}, which this PyTorch lacks"
        raise refusal("cannot_represent", file, cause, "Upgrade PyTorch, or use tensorpack.load.")
    return dtype


def as_stored(tensor: Any) -> Any:
    """The tensor, or for a type such as complex32 a view of it as integers of the same size."""
    name = type_name(tensor.dtype)
    stored = dtype_for(name)
    if stored is None or stored.name == name or tensor.is_quantized:
        return tensor
    return tensor.detach().resolve_conj().view(getattr(torch, stored.name))
