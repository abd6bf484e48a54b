"""Fit a stored tree to an example of the value that is wanted, for `restore(like=)`.

The containers come from the example, and the values from the file. Paths, shapes and types are
compared before any tensor is read.
"""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.names import dotted, key_text
from tensorpack._base.notes import first_few, shape_text
from tensorpack._tensor import torch_values
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import (
    SCALAR_KINDS,
    Kind,
    Label,
    TreeNode,
    list_node,
    tensor_node,
)
from tensorpack._values import jax_types, objects, torch_subclasses
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_nodes import classes_in, saved_fields

# Makes one part of the result from the values of all the leaves.
_Build: TypeAlias = Callable[[Sequence[Any]], Any]

_MISFITS_SHOWN = 5
_NUMBERS = (Kind.BOOL, Kind.INT, Kind.FLOAT, Kind.COMPLEX)
_NUMBER_TYPES = (bool, int, float, complex)
_PLAIN_ARRAYS = ("", Label.NUMPY, Label.TORCH)


class Fitting:
    """Restore `leaves` with `options`, and give their values to `build`."""

    def __init__(
        self,
        file: str,
        root: TreeNode,
        tensors: Mapping[str, Tensor],
        options: RestoreOptions,
    ) -> None:
        self._file = file
        self._tensors = tensors
        self._device = options.device
        self._nodes: list[TreeNode] = []
        self._misfits: list[str] = []
        self._classes = list(options.classes)
        self._has_jax_arrays = False
        self._build = self._fit(root, options.like, "")
        self._refuse_misfits()
        self.leaves = list_node(self._nodes)
        self.options = replace(options, classes=self._classes, like=None)

    def build(self, values: Sequence[Any]) -> Any:
        result = self._build(values)
        self._refuse_misfits()
        return result

    def _refuse_misfits(self) -> None:
        if self._misfits:
            raise _misfit_error(self._file, self._misfits)

    def _misfit(self, path: str, problem: str) -> _Build:
        self._misfits.append(f"{path or 'the value'!r:.200} {problem}")
        return lambda values: None

    def _leaf(self, node: TreeNode, finish: Callable[[Any], Any] = lambda value: value) -> _Build:
        position = len(self._nodes)
        self._nodes.append(node)
        return lambda values: finish(values[position])

    def _fit(self, node: TreeNode, like: Any, path: str) -> _Build:
        if _is_array(like):
            return self._array(node, like, path)
        parts = _parts_of(like)
        if parts is None:
            self._classes += classes_in(like)
            return self._leaf(node, partial(self._other_value, like, path, _is_weak(node)))
        if node.kind not in (Kind.LIST, Kind.DICT) or node.label in labels.ARRAYS_IN_PARTS:
            return self._misfit(path, f"is no container, and like has a {type(like).__name__}")
        return self._container(node, like, parts, path)

    # Containers.

    def _container(self, node: TreeNode, like: Any, parts: dict[Any, Any], path: str) -> _Build:
        steps = [_step(key, position) for position, key in enumerate(parts)]
        entries = list(node.entries())
        if node.kind is Kind.LIST and isinstance(like, tuple) and len(entries) == len(steps):
            # A pickle keeps no names for a named tuple's fields.
            entries = [(step, child) for step, (_, child) in zip(steps, entries, strict=True)]
        saved: dict[str, list[TreeNode]] = {}  # Two keys, such as 1 and "1", may be one step.
        for step, child in entries:
            saved.setdefault(step, []).append(child)

        builds = {}
        for step, (key, part) in zip(steps, parts.items(), strict=True):
            if saved.get(step):
                builds[key] = self._fit(saved[step].pop(0), part, dotted(path, step))
            else:
                self._misfit(dotted(path, step), "is not in the file")
        for step, unused in saved.items():
            if unused:
                self._misfit(dotted(path, step), "is not in like")

        versions = node.detail_node("_metadata")
        build_versions = None if versions is None else self._leaf(versions)

        def build(values: Sequence[Any]) -> Any:
            made = _with_parts(like, {key: make(values) for key, make in builds.items()})
            if build_versions is not None and hasattr(made, "_metadata"):
                made._metadata = build_versions(values)  # A state dict's modules convert by these.
            return made

        return build

    # Arrays.

    def _array(self, node: TreeNode, like: Any, path: str) -> _Build:
        if jax_types.describes_array(like):
            self._has_jax_arrays = True
            if jax_types.is_key(like):
                return self._key(node, like, path)
        wanted = _type_and_shape(like)
        if node.kind in _NUMBERS and not like.shape:
            return self._leaf(node, partial(self._number_as_array, like, path))
        if node.kind is not Kind.TENSOR or node.label not in _PLAIN_ARRAYS:
            return self._misfit(path, f"is no array, and like has {_array_text(*wanted)}")
        tensor = self._tensors[node.value]
        found = (node.detail("dtype") or tensor.dtype.name, tensor.shape)
        if found != wanted:
            problem = f"is {_array_text(*found)}, and like has {_array_text(*wanted)}"
            return self._misfit(path, problem)
        if jax_types.describes_array(like) and not jax_types.holds_exactly(like.dtype):
            return self._misfit(path, f"is {found[0]}, which JAX holds only with jax_enable_x64")
        place = partial(self._placed, like, is_weak=_is_weak(node))
        return self._leaf(_in_library_of(like, node), place)

    def _placed(self, like: Any, array: Any, is_weak: bool = False) -> Any:
        if jax_types.describes_array(like):
            return jax_types.placed(array, like, is_weak)
        if torch_values.is_torch_tensor(array) and self._device is None and not like.is_meta:
            return _on_device(array, like.device)
        return array

    def _key(self, node: TreeNode, like: Any, path: str) -> _Build:
        wanted = _array_text(str(like.dtype), like.shape)
        if node.label != Label.JAX_KEY:
            return self._misfit(path, f"is no key, and like has {wanted}")

        def finish(key: Any) -> Any:
            found = _array_text(str(key.dtype), key.shape)
            if found != wanted:
                self._misfit(path, f"is {found}, and like has {wanted}")
                return key
            return jax_types.placed(key, like)

        return self._leaf(node, finish)

    def _number_as_array(self, like: Any, path: str, number: Any) -> Any:
        """A counter is often a number at first, and an array after the first step."""
        type_name, _ = _type_and_shape(like)
        array = _exactly(number, type_name)
        if array is None:
            self._misfit(path, f"is {number!r:.80}, which like's {type_name} cannot hold")
            return number
        if torch_values.is_torch_tensor(like):
            array = torch_values.from_array(self._file, path, array, "Correct like.")
        return self._placed(like, array, is_weak=True)

    # Any other value.

    def _other_value(self, like: Any, path: str, is_weak: bool, value: Any) -> Any:
        if like is None or value is None:
            return value
        if _is_number(like) and _is_number(value):
            is_for_jax = self._has_jax_arrays and type(value) is np.ndarray
            if is_for_jax and jax_types.holds_exactly(value.dtype):
                return jax_types.placed(value, is_weak=is_weak)
            return value
        if type(like) is tuple and type(value) is list:  # Many formats have only lists.
            return tuple(value)
        if type(value) is not type(like) and not (_is_dict(value) and _is_dict(like)):
            self._misfit(path, f"is of type {type(value).__name__}, and not {type(like).__name__}")
        elif torch_values.is_torch_tensor(like):
            found, wanted = (_array_text(str(t.dtype), t.shape) for t in (value, like))
            if found != wanted:
                self._misfit(path, f"is {found}, and like has {wanted}")
            return self._placed(like, value)
        return value


def _misfit_error(file: str, misfits: list[str]) -> TensorPackError:
    cause = f"it does not fit like: {first_few(misfits, _MISFITS_SHOWN)}"
    if len(misfits) > _MISFITS_SHOWN:
        cause += f" ({len(misfits):,} places in all)"
    advice = f"Run 'tensorpack info {file} --tree' to see what it holds."
    return refusal("bad_argument", file, cause, advice)


def _parts_of(like: Any) -> dict[Any, Any] | None:
    """What a container's parts are to be like, or None if the value comes back as it was saved.

    That holds for a list of plain values and for an empty dict, which a run fills as it goes.
    """
    if type(like) in labels.MAPPING_LABELS:
        return dict(like) or None
    if type(like) in (list, tuple):
        is_plain = all(type(item) in SCALAR_KINDS for item in like)
        return None if is_plain else dict(enumerate(like))
    if like is not None and (objects.has_fields(type(like)) or jax_types.is_pytree(like)):
        return saved_fields(like)
    return None


def _with_parts(like: Any, parts: dict[Any, Any]) -> Any:
    """A container as `like` is, with other parts."""
    if type(like) in labels.MAPPING_LABELS:
        mapping = copy.copy(like)
        for key, part in parts.items():
            mapping[key] = part
        return mapping
    if type(like) in (list, tuple):
        return type(like)(parts.values())
    if objects.has_fields(type(like)):
        return objects.with_fields(like, parts)
    return jax_types.with_children(like, (jax_types.children_of(like) | parts).values())


def _step(key: Any, position: int) -> str:
    """As `TreeNode.step_to` gives it for the saved key."""
    text = key_text(getattr(key, "value", key))
    return str(position) if text is None else text


def _is_weak(node: TreeNode) -> bool:
    return node.detail("weak_type") is True


def _is_dict(value: Any) -> bool:
    return type(value) in labels.MAPPING_LABELS


def _is_number(value: Any) -> bool:
    if type(value) in _NUMBER_TYPES or isinstance(value, np.number | np.bool_):
        return True
    return _is_array(value) and not value.shape


def _is_array(like: Any) -> bool:
    """Whether a value is a plain array of numbers, which one tensor stores."""
    if torch_values.is_torch_tensor(like):
        is_dense = str(like.layout) == "torch.strided" and not like.is_quantized
        return is_dense and not torch_subclasses.can_flatten(like)
    if type(like) is np.ndarray:
        return like.dtype.kind not in "OSUTMm" and like.dtype.names is None
    return jax_types.describes_array(like)


def _type_and_shape(array: Any) -> tuple[str, Shape]:
    name = getattr(array.dtype, "name", None) or torch_values.type_name(array.dtype)
    if name.endswith("_x2"):  # Torch counts a pair of float4 as one element.
        dtype, shape = torch_values.type_and_shape(array)
        return dtype.name, shape
    return name, tuple(array.shape)


def _array_text(type_name: str, shape: Shape) -> str:
    return f"{type_name} {shape_text(shape)}"


def _in_library_of(like: Any, node: TreeNode) -> TreeNode:
    """A tensor's node, labelled so that it comes back from the library of `like`."""
    if torch_values.is_torch_tensor(like):
        return node if node.label == Label.TORCH else labels.torch_tensor(node)
    if node.label == Label.NUMPY and type(like) is np.ndarray:
        return node
    return tensor_node(node.value)


def _on_device(tensor: Any, device: Any) -> Any:
    """A tensor that is moved stays a parameter, and a leaf of the graph."""
    if tensor.device == device:
        return tensor
    parameter = sys.modules["torch"].nn.Parameter
    moved = tensor.detach().to(device).requires_grad_(tensor.requires_grad)
    return parameter(moved, tensor.requires_grad) if isinstance(tensor, parameter) else moved


def _exactly(number: Any, type_name: str) -> Any:
    """A number as an array of no axes, or None if the type would change it."""
    try:
        with np.errstate(all="ignore"):
            array = np.array(number, labels.parse_type(type_name))
    except (OverflowError, TypeError, ValueError):
        return None
    return array if array.item() == number or number != number else None
