"""A torch tensor's values as a NumPy array, and the reverse. This module never imports torch."""

import sys
from collections.abc import Hashable
from typing import Any

from tensorpack._base.dtypes import BY_NAME, STRING, Array, DType, from_numpy
from tensorpack._base.errors import refusal
from tensorpack._tensor import codec
from tensorpack._tensor.core import Shape

_FLOAT4 = BY_NAME["float4_e2m1fn"]
_FLOAT4_PAIRS = "float4_e2m1fn_x2"  # torch's type, whose element is two neighbours on the last axis


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # a caller who has a torch tensor has imported torch
    return torch is not None and isinstance(value, torch.Tensor)


def type_and_shape(value: Any) -> tuple[DType, Shape]:
    """What a torch tensor is stored as. A pair of float4 counts as two elements."""
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(value):
        cause = "belongs to a lazy module, and has no values yet"
        raise refusal("cannot_represent", None, cause, "Run the model once first.")
    if value.is_quantized or value.layout != torch.strided or value.is_nested or value.is_meta:
        raise refusal(
            "cannot_represent",
            None,
            "is a quantized, sparse, nested or meta torch tensor",
            "Call dequantize() or to_dense() on it, or pack the file that torch.save writes.",
        )
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        # A DTensor or a MaskedTensor, for example, has no memory of its own that holds its values.
        raise refusal(
            "cannot_represent",
            None,
            f"is a {type(value).__name__}, which only stands for its values",
            "Make it a plain tensor, with full_tensor(), to_tensor() or dequantize().",
        )
    name = type_name(value.dtype)
    shape = tuple(value.shape)
    if name == _FLOAT4_PAIRS:
        *outer, last = shape or (1,)
        return _FLOAT4, (*outer, 2 * last)
    dtype = BY_NAME.get(name)
    if dtype is None or dtype.packed:
        cause = f"has the type {value.dtype}, which tensorpack lacks"
        raise refusal("cannot_represent", None, cause, "Convert it with to().")
    return dtype, shape


def shares_memory(value: Any) -> bool:
    """Whether `to_array` gives a view of the tensor's own memory, and so costs nothing."""
    is_lazy = value.is_conj() or value.is_neg()
    is_paired = type_name(value.dtype) == _FLOAT4_PAIRS
    return bool(value.device.type == "cpu" and not is_lazy and not is_paired)


def view_key(value: Any) -> Hashable:
    """A key that is equal for the same view of the same memory, on any device.

    On MPS a storage's address is that of a handle, so adding the offset may give another's.
    """
    storage = value.untyped_storage().data_ptr() or id(value)
    place = (str(value.device), storage, value.storage_offset())
    return (
        *place,
        tuple(value.shape),
        value.stride(),
        value.dtype,
        value.is_conj(),
        value.is_neg(),
    )


def to_array(value: Any) -> Array:
    """The tensor's values, in the type and shape that `type_and_shape` gives."""
    torch = sys.modules["torch"]
    dtype, shape = type_and_shape(value)
    on_host = value.detach().cpu().resolve_conj().resolve_neg()
    if dtype.in_numpy:
        array: Array = on_host.numpy()
        return array
    if dtype.packed:
        pairs = on_host.view(torch.uint8).numpy().ravel()
        return codec.decode(pairs, dtype, 2 * pairs.size, "little").reshape(shape)
    # Torch hands NumPy only the types that NumPy has, so the bits go over as integers.
    bits: Array = on_host.view(getattr(torch, f"int{dtype.bits}")).numpy()
    return bits.view(dtype.numpy)


def from_array(file: str, name: str, array: Array, advice: str) -> Any:
    """A CPU tensor of the values of a file's tensor. It shares their memory, except for float4.

    `advice` is for the error on a type that torch lacks. The caller must have imported torch.
    """
    torch = sys.modules["torch"]
    dtype = from_numpy(array.dtype)
    assert dtype is not None  # a file has only the format's types
    if dtype is _FLOAT4 and hasattr(torch, _FLOAT4_PAIRS):
        if array.ndim > 0 and array.shape[-1] % 2 == 0:
            pairs = codec.encode(array.reshape(-1), dtype, "little")
            pairs = pairs.reshape(*array.shape[:-1], array.shape[-1] // 2)
            return torch.from_numpy(pairs).view(getattr(torch, _FLOAT4_PAIRS))
        problem = (
            f"is {dtype.name} of shape {array.shape}, "
            "and PyTorch holds that type only if the last axis has an even size"
        )
    elif dtype is STRING or dtype.packed or not hasattr(torch, dtype.name):
        problem = f"has the type {dtype.name}, which this PyTorch lacks"
    elif dtype.in_numpy:
        return torch.from_numpy(array)
    else:  # torch takes no array of an ml_dtypes type, so the bits go across as integers
        bits = array.view(f"int{dtype.bits}")
        return torch.from_numpy(bits).view(getattr(torch, dtype.name))
    raise refusal("cannot_represent", file, f"tensor {name!r} {problem}", advice)


def type_name(dtype: Any) -> str:
    """A torch type's name, such as "float32"."""
    return str(dtype).removeprefix("torch.")
