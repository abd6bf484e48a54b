"""Subclasses of torch's tensor that hold other tensors, such as torchao's quantized weights.

Only the class's own code knows what its parts mean. So it comes back as a tensor only if the caller
lists it, and as a dict of its parts otherwise.
"""

import sys
from collections.abc import Callable
from typing import Any

from tensorpack._base.errors import refusal
from tensorpack._tensor.torch_values import is_torch_tensor, type_name
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, all_nodes, unpacked
from tensorpack._values import torch_types
from tensorpack._values.classes import UNLISTED_OBJECTS, full_name, mismatch
from tensorpack._values.context import Details, NodeOf, Restoring, expect, expect_sizes


def can_flatten(value: Any) -> bool:
    """A DTensor could be flattened too, but that would store only one rank's part of it."""
    if not is_torch_tensor(value) or not hasattr(value, "__tensor_flatten__"):
        return False
    return not value.is_nested and not type(value).__module__.startswith("torch.distributed.")


def is_in_parts(value: Any) -> bool:
    """Whether a value is a tensor that only a tree can hold."""
    return can_flatten(value) or (is_torch_tensor(value) and value.is_quantized)


def to_node(value: Any, node_of: NodeOf) -> TreeNode:
    names, context = value.__tensor_flatten__()
    return labels.torch_subclass(
        full_name(type(value)),
        {name: node_of(getattr(value, name), f".{name}") for name in names},
        node_of(context, ".__tensor_flatten__()[1]"),
        dtype=type_name(value.dtype),
        shape=tuple(value.shape),
        strides=tuple(value.stride()),
        requires_grad=value.requires_grad,
        parameter=isinstance(value, sys.modules["torch"].nn.Parameter),
    )


def _listed_subclass(name: Any, restoring: Restoring) -> Any:
    """The subclass of this name, if the caller wants it back, or else None."""
    cls = restoring.classes.get(name) if isinstance(name, str) else None
    torch = sys.modules.get("torch")
    if cls is None or torch is None or restoring.options.numpy:
        return None
    return cls if issubclass(cls, torch.Tensor) else None


def check_inner_classes(node: TreeNode, restoring: Restoring) -> None:
    """A tensor with plain values in place of its settings would compute something else."""
    cls = _listed_subclass(node.detail("class"), restoring)
    if cls is None:
        return
    parts = all_nodes(unpacked(node))
    names = {str(part.detail("class")) for part in parts if part.label in labels.WITH_LISTED_CLASS}
    unlisted = sorted(names - restoring.classes.keys())
    if unlisted:
        cause = f"a saved {cls.__name__} holds values of {', '.join(unlisted):.500}"
        advice = "List those in classes too, or give a state with such a tensor as like."
        raise refusal("bad_argument", restoring.file, cause, advice)


def restore_flattened(parts: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    name = expect(details["class"], str)
    cls = _listed_subclass(name, restoring)
    if cls is None:
        restoring.note_class(UNLISTED_OBJECTS, name)
        return parts
    context = parts.pop(labels.FLATTEN_CONTEXT)
    shape = sys.modules["torch"].Size(expect_sizes(details["shape"]))
    strides = expect_sizes(details["strides"])
    tensor = _made(cls, lambda: cls.__tensor_unflatten__(parts, context, shape, strides), restoring)
    return torch_types.finished(tensor, details, restoring)


def is_pickled_subclass(details: Details, restoring: Restoring) -> bool:
    return "strides" in details and _listed_subclass(details["class"], restoring) is not None


def restore_pickled(attributes: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    """Make the tensor with the two functions that its pickle names."""
    torch = sys.modules["torch"]
    cls = restoring.classes[details["class"]]
    dtype = torch_types.restore_dtype(expect(details["dtype"], str), {}, restoring)
    shape = expect_sizes(details["shape"])
    strides = expect_sizes(details["strides"])
    device = torch.device(restoring.options.device or "cpu")
    wrapper = (cls, dtype, shape, strides, 0, torch.strided, device, False)
    make_wrapper = torch._utils._rebuild_wrapper_subclass
    rebuild = torch._tensor._rebuild_from_type_v2
    return _made(cls, lambda: rebuild(make_wrapper, cls, wrapper, attributes), restoring)


def _made(cls: type, make: Callable[[], Any], restoring: Restoring) -> Any:
    try:
        return make()
    except Exception as error:  # Each library has errors of its own.
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise mismatch(cls, f"is refused by its class ({reason:.200})", restoring) from error
