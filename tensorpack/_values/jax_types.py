"""JAX's arrays, keys and pytrees. This module never imports JAX."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Topic
from tensorpack._tensor.arrays import from_value
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, tensor_node
from tensorpack._values.context import Details, Restoring, expect

_KEYS_AS_DATA = Topic(
    "converted",
    "Gave the uint32 data of 1 key of JAX's, since JAX has not been imported",
    "Gave the uint32 data of {count} keys of JAX's, since JAX has not been imported",
)


def _jax() -> Any:
    """JAX, if the caller has imported it, or else None."""
    return sys.modules.get("jax")


# Arrays and keys.


def is_array(value: Any) -> bool:
    """An object that only acts as an array, such as a variable of Flax's, is a pytree."""
    jax = _jax()
    return jax is not None and isinstance(value, jax.Array) and not is_pytree(value)


def describes_array(value: Any) -> bool:
    """Whether a value is an array, or what `jax.eval_shape` gives in an array's place."""
    return is_array(value) or (_jax() is not None and isinstance(value, _jax().ShapeDtypeStruct))


def is_key(array: Any) -> bool:
    return bool(_jax().dtypes.issubdtype(array.dtype, _jax().dtypes.prng_key))


def to_node(array: Any) -> TreeNode:
    """An array is stored as NumPy's, since only `like` can say on which devices it belongs."""
    if not getattr(array, "is_fully_addressable", True) and not array.is_fully_replicated:
        cause = "has shards in other processes"
        advice = "Gather it with jax.experimental.multihost_utils.process_allgather."
        raise refusal("cannot_represent", None, cause, advice)
    if is_key(array):
        random = _jax().random
        return labels.jax_key(from_value(random.key_data(array)), str(random.key_impl(array)))
    if array.weak_type and not array.shape:
        return labels.weak_scalar(from_value(array))
    return tensor_node(from_value(array))


def restore_key(data: Array, details: Details, restoring: Restoring) -> Any:
    if restoring.options.numpy:
        return data
    if _jax() is None:
        restoring.note_once(_KEYS_AS_DATA, restoring.tensor_name)
        return data
    return _jax().random.wrap_key_data(data, impl=expect(details["implementation"], str))


def holds_exactly(dtype: np.dtype[Any]) -> bool:
    """Unless it is told otherwise, JAX rounds each 64-bit type to 32 bits without a word."""
    return bool(_jax().dtypes.canonicalize_dtype(dtype) == dtype)


def placed(array: Any, like: Any = None, is_weak: bool = False) -> Any:
    """An array of JAX's, on the devices of `like`. It is free to move if `like` is."""
    jax = _jax()
    if is_weak and not array.shape and jax.numpy.result_type(array.item()) == array.dtype:
        array = array.item()  # JAX makes a weak array only of a Python number.
    sharding = getattr(like, "sharding", None) if getattr(like, "committed", True) else None
    return jax.device_put(array, sharding)


# Pytrees.


def is_pytree(value: Any) -> bool:
    """Whether JAX knows how to take a value apart."""
    return _jax() is not None and not _jax().tree_util.all_leaves([value])


def _one_level(pytree: Any) -> tuple[list[tuple[Any, Any]], Any]:
    return _jax().tree_util.tree_flatten_with_path(pytree, lambda part: part is not pytree)  # type: ignore[no-any-return]


def children_of(pytree: Any) -> dict[Any, Any]:
    """By their names, keys or positions. Where those repeat, all are by their positions."""
    pairs, _ = _one_level(pytree)
    children = {_key_of(entry): child for (entry,), child in pairs}
    if len(children) < len(pairs):
        return dict(enumerate(child for _, child in pairs))
    return children


def _key_of(entry: Any) -> Any:
    for attribute in ("name", "key", "idx"):
        if hasattr(entry, attribute):
            return getattr(entry, attribute)
    return str(entry)


def with_children(pytree: Any, children: Iterable[Any]) -> Any:
    """A pytree of the same structure, whose children are in the order of `children_of`."""
    _, structure = _one_level(pytree)
    return structure.unflatten(children)


def structural_fields(value: Any, fields: Mapping[Any, Any]) -> list[Any]:
    """Those of a registered pytree's fields that are static or are functions, as `apply_fn` is."""
    if isinstance(value, tuple) or not is_pytree(value):  # JAX takes any named tuple apart.
        return []
    leaves_of = _jax().tree_util.tree_leaves
    data = {id(leaf) for leaf in leaves_of(value) if not callable(leaf)}
    return [name for name, field in fields.items() if data.isdisjoint(map(id, leaves_of(field)))]
