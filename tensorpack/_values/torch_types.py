"""Torch's dense tensors, dtypes, devices, sizes and generators, to nodes and back.

Saving never imports torch. Restoring imports it only for a value that is to be one of torch's.
"""

import sys
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._tensor import torch_values
from tensorpack._tensor.arrays import from_value
from tensorpack._tensor.views import axis_order
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, scalar_node, tensor_node
from tensorpack._values.context import Details, Restoring, expect, unsavable
from tensorpack._values.numpy_types import in_axis_order

_QUANTIZED_TYPES = ("torch.qint8", "torch.quint8", "torch.qint32")  # not the packed ones


def is_torch_value(value: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if type(value) is type(torch.__version__):
        return True
    return isinstance(value, (torch.Tensor, torch.dtype, torch.device, torch.Size, torch.Generator))


def to_node(value: Any) -> TreeNode:
    torch = sys.modules["torch"]
    if isinstance(value, torch.dtype):
        return labels.torch_dtype(str(value))
    if isinstance(value, torch.device):
        return labels.torch_device(str(value))
    if isinstance(value, torch.Size):
        return labels.torch_size(value)
    if isinstance(value, torch.Generator):
        return labels.torch_generator(str(value.device), value.get_state().numpy().tobytes())
    if isinstance(value, str):  # `torch.__version__`, which many checkpoints record
        return scalar_node(str.__str__(value))
    if value.is_quantized and str(value.dtype) in _QUANTIZED_TYPES:
        return _quantized_to_node(value)
    values = tensor_node(from_value(value))
    order = axis_order(value.shape, value.stride(), 1)
    return labels.torch_tensor(values, **autograd_details(value), axis_order=order)


def _quantized_to_node(value: Any) -> TreeNode:
    torch = sys.modules["torch"]
    if value.qscheme() == torch.per_tensor_affine:
        scale = torch.tensor(value.q_scale(), dtype=torch.float64)
        zero_point = torch.tensor(value.q_zero_point())
        axis = None
    else:
        scale = value.q_per_channel_scales()
        zero_point = value.q_per_channel_zero_points()
        axis = value.q_per_channel_axis()
    nodes = (to_node(value.int_repr()), to_node(scale), to_node(zero_point))
    return labels.torch_quantized(labels.quantized_parts(*nodes, axis))


def autograd_details(tensor: Any) -> dict[str, Any]:
    """What a dense or sparse tensor is besides its values. A subclass is refused."""
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise unsavable(tensor, "Convert it with as_subclass(torch.Tensor).")
    return {"requires_grad": tensor.requires_grad, "parameter": type(tensor) is not torch.Tensor}


def import_torch(file: str) -> Any:
    try:
        import torch
    except ImportError as error:
        advice = "Give numpy=True to get arrays, or install it with: pip install torch"
        cause = "restoring torch's values needs PyTorch"
        raise refusal("missing_extra", file, cause, advice) from error
    return torch


def check_device(file: str, device: Any) -> None:
    """Refuse a device that torch does not know, or that this machine lacks."""
    torch = import_torch(file)
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        cause = f"the device {device!r} cannot be used ({reason})"
        raise refusal("bad_argument", file, cause, "Leave device out to use the CPU.") from error


def restore_tensor(array: Array, details: Details, restoring: Restoring) -> Any:
    array = in_axis_order(array, details, restoring)
    if restoring.options.numpy:
        return array
    return finished(as_torch(array, restoring), details, restoring)


def as_torch(array: Array, restoring: Restoring) -> Any:
    """A CPU tensor that shares an array's memory."""
    import_torch(restoring.file)
    advice = "Give numpy=True to get arrays."
    return torch_values.from_array(restoring.file, restoring.tensor_name, array, advice)


def finished(tensor: Any, details: Details, restoring: Restoring) -> Any:
    """A CPU tensor on the caller's device, with what `autograd_details` said of it."""
    if restoring.options.device is not None:
        tensor = tensor.to(restoring.options.device)
    can_have_grad = tensor.is_floating_point() or tensor.is_complex()
    requires_grad = details.get("requires_grad") is True and can_have_grad
    if details.get("parameter") is True:
        return sys.modules["torch"].nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def restore_quantized(parts: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    if restoring.options.numpy:
        return parts
    torch = import_torch(restoring.file)
    values, scale, zero_point = (
        expect(parts[name], torch.Tensor) for name in ("values", "scale", "zero_point")
    )
    axis = parts["axis"]
    wanted_shape = () if axis is None else (values.shape[expect(axis, int)],)
    if not scale.shape == zero_point.shape == wanted_shape:  # Torch would read past their ends.
        raise ValueError("its scales do not fit its shape")
    try:
        if axis is None:
            return torch._make_per_tensor_quantized_tensor(values, scale.item(), zero_point.item())
        return torch._make_per_channel_quantized_tensor(values, scale, zero_point, axis)
    except RuntimeError as error:
        raise ValueError(str(error).partition("\n")[0]) from error


def restore_dtype(name: str, details: Details, restoring: Restoring) -> Any:
    if restoring.options.numpy:
        return name
    torch = import_torch(restoring.file)
    dtype = vars(torch).get(name)  # `getattr` would import a submodule of that name
    if not isinstance(dtype, torch.dtype):
        cause = f"the tree holds the dtype {name!r:.80}, which this PyTorch lacks"
        raise refusal("cannot_represent", restoring.file, cause, "Give numpy=True to get its name.")
    return dtype


def restore_device(name: str, details: Details, restoring: Restoring) -> Any:
    if restoring.options.numpy:
        return name
    try:
        return import_torch(restoring.file).device(name)
    except RuntimeError as error:
        cause = f"the tree holds the device {name!r:.80}, which this PyTorch does not know"
        advice = "Give numpy=True to get its name."
        raise refusal("cannot_represent", restoring.file, cause, advice) from error


def restore_generator(parts: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    """Each kind of device has a state of its own, so the option `device` moves no generator."""
    if restoring.options.numpy:
        return parts
    torch = import_torch(restoring.file)
    device = expect(parts["device"], str)
    state = torch.frombuffer(bytearray(expect(parts["state"], bytes)), dtype=torch.uint8)
    try:
        return torch.Generator(device).set_state(state)
    except RuntimeError as error:
        cause = f"the tree holds a generator for {device!r:.80}, which this PyTorch cannot make"
        advice = "Give numpy=True to get its state, or leave it out with only."
        raise refusal("cannot_represent", restoring.file, cause, advice) from error


def restore_size(sizes: list[Any], details: Details, restoring: Restoring) -> Any:
    if restoring.options.numpy:
        return tuple(sizes)
    return import_torch(restoring.file).Size(sizes)
