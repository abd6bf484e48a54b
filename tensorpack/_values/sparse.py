"""Sparse arrays of SciPy and torch, to nodes and back. They stay sparse in the file.

Neither library checks indices by default, and a wrong index crashes the process later. So each
array that is restored is checked in full.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensorpack._base.dtypes import STRING, Array, from_numpy
from tensorpack._base.notes import Topic
from tensorpack._tensor.arrays import from_value
from tensorpack._tensor.core import Shape
from tensorpack._tensor.torch_values import is_torch_tensor
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.labels import SCIPY_CLASSES, SPARSE_PARTS
from tensorpack._tpk.tree.nodes import Label, TreeNode
from tensorpack._values import torch_types
from tensorpack._values.context import Details, Restoring, expect, expect_sizes, unsavable
from tensorpack._values.matlab import LabelledDict

_AS_PARTS = Topic(
    "converted",
    "Gave a dict of parts for 1 sparse array, as SciPy is missing or cannot hold it",
    "Gave dicts of parts for {count} sparse arrays, as SciPy is missing or cannot hold them",
)


def is_sparse(value: Any) -> bool:
    if is_torch_tensor(value):
        return _torch_format(value) in SPARSE_PARTS
    scipy_sparse = sys.modules.get("scipy.sparse")  # a caller who has such an array has imported it
    return scipy_sparse is not None and bool(scipy_sparse.issparse(value))


def _torch_format(tensor: Any) -> str:
    return str(tensor.layout).removeprefix("torch.sparse_")


# Saving.


def to_node(value: Any) -> TreeNode:
    return _torch_to_node(value) if is_torch_tensor(value) else _scipy_to_node(value)


def _scipy_to_node(value: Any) -> TreeNode:
    class_name = type(value).__name__
    if class_name not in SCIPY_CLASSES:
        raise unsavable(value, "Convert it with scipy.sparse.csr_array().")
    format = SCIPY_CLASSES[class_name]
    array = value.asformat(format)
    if format == "coo":
        coordinates = array.coords if hasattr(array, "coords") else (array.row, array.col)
        parts = [np.stack(coordinates), array.data]
    elif format == "dia":
        parts = [array.offsets, array.data]
    else:
        count = array.indptr[-1]  # the vectors may have room to spare
        parts = [array.indptr, array.indices[:count], array.data[:count]]
    return labels.sparse(format, array.shape, map(from_value, parts), class_name)


def _torch_to_node(value: Any) -> TreeNode:
    autograd_details = torch_types.autograd_details(value)
    format = _torch_format(value)
    tensor = value.detach()
    if format == "coo":
        parts = [tensor._indices(), tensor._values()]
    elif format in ("csr", "bsr"):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    else:
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    is_coalesced = format == "coo" and tensor.is_coalesced()
    shape = tuple(tensor.shape)
    tensors = map(from_value, parts)
    flags = {"coalesced": is_coalesced, **autograd_details}
    return labels.sparse(format, shape, tensors, labels.TORCH_CLASS, **flags)


# Restoring.


def restore_sparse(fields: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    format = expect(fields["format"], str)
    shape = expect_sizes(fields["shape"])
    parts = [_expect_numbers(fields[name]) for name in SPARSE_PARTS[format]]
    *index_parts, values = parts
    if any(part.dtype.kind not in "iu" for part in index_parts):
        raise ValueError("its indices are not integers")
    restoring.spend(sum(part.nbytes for part in parts))

    class_name = expect(details.get("class", ""), str)
    if class_name == labels.TORCH_CLASS and not restoring.options.numpy:
        tensors = [torch_types.as_torch(part, restoring) for part in parts]
        tensor = _checked_torch(format, shape, tensors, details.get("coalesced") is True)
        return torch_types.finished(tensor, details, restoring)

    if SCIPY_CLASSES.get(class_name) != format:
        class_name = f"{format}_array"
    if class_name in SCIPY_CLASSES and _scipy_can_hold(format, shape, values, details):
        with suppress(ImportError):
            return _checked_scipy(
                class_name, shape, dict(zip(SPARSE_PARTS[format], parts, strict=True))
            )
    restoring.log.add(_AS_PARTS, repr(restoring.tensor_name.rpartition(".")[0] or "value"))
    return LabelledDict(fields, Label.SPARSE, details)


def _expect_numbers(part: Any) -> Array:
    """A part as reading a tensor of numbers gives it."""
    is_plain = type(part) is np.ndarray and part.dtype.isnative
    if not is_plain or from_numpy(part.dtype) in (None, STRING):
        raise TypeError("it has a part that is not a tensor of numbers")
    numbers: Array = part
    return numbers


def _checked_torch(format: str, shape: Shape, parts: Sequence[Any], is_coalesced: bool) -> Any:
    torch = sys.modules["torch"]
    try:
        if format == "coo":
            return torch.sparse_coo_tensor(
                *parts, shape, is_coalesced=is_coalesced, check_invariants=True
            )
        layout = vars(torch)[f"sparse_{format}"]
        parts = [part.contiguous() for part in parts]
        return torch.sparse_compressed_tensor(*parts, shape, layout=layout, check_invariants=True)
    except RuntimeError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def _scipy_can_hold(format: str, shape: Shape, values: Array, details: Details) -> bool:
    """Torch has types, batches and dense axes that SciPy lacks."""
    dtype = from_numpy(values.dtype)
    if dtype is None or not dtype.in_numpy or dtype.name == "float16":
        return False
    if details.get("class") != labels.TORCH_CLASS:
        return True
    return len(shape) == 2 and values.ndim == (3 if format == "bsr" else 1)


def _checked_scipy(class_name: str, shape: Shape, parts: Mapping[str, Array]) -> Any:
    import scipy.sparse

    format = SCIPY_CLASSES[class_name]
    stored_class = getattr(scipy.sparse, format + class_name[len(format) :])
    if format == "coo":
        array = stored_class((parts["values"], tuple(parts["indices"])), shape)
    elif format == "dia":
        array = stored_class((parts["values"], parts["offsets"]), shape)
    else:
        pointers = parts["pointers"]
        # SciPy's full check passes over the pointers of an array that has no values.
        if pointers.ndim != 1 or (pointers[1:] < pointers[:-1]).any():
            raise ValueError("its pointers decrease")
        array = stored_class((parts["values"], parts["indices"], pointers), shape)
        array.check_format(full_check=True)
    return array.asformat(class_name.partition("_")[0])
