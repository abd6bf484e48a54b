"""Dense tensors, each of which is a strided view of a storage."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.records import (
    Record,
    as_bytes,
    fields_of,
    integers,
    name_of,
)
from tensorpack._formats.pytorch import legacy
from tensorpack._formats.pytorch.storages import Storage, checked_count, dtype_for
from tensorpack._source.graph import Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import ByteOrder, Shape, Tensor, elementwise, stored
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.views import axis_order, elements_reached, is_dense, strided
from tensorpack._tpk.tree import labels

REBUILD = "torch._utils._rebuild_"  # how the name of each function that makes a tensor starts
DENSE_MAKERS = (f"{REBUILD}tensor", f"{REBUILD}tensor_v2", f"{REBUILD}tensor_v3")
# These take another maker, the subclass, that maker's arguments, and the attributes.
SUBCLASS_MAKERS = ("torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type")
# The first argument of these is the tensor.
PASS_THROUGH_MAKERS = (
    f"{REBUILD}parameter",
    f"{REBUILD}parameter_with_state",
    f"{REBUILD}device_tensor_from_cpu_tensor",
    f"{REBUILD}device_tensor_from_numpy",
    f"{REBUILD}xla_tensor",
    "torch.nn.parameter.Parameter",
    "torch.autograd.variable.Variable",
)
# `pickle.dump` writes a storage as a call of this function on a whole file of `torch.save`.
STORAGE_FROM_BYTES = "torch.storage._load_from_bytes"
_MOST_WRAPPINGS = 3
_AFTER_THE_HOOKS = 6  # the position of a maker's first optional argument

_NO_STORAGE = Topic(
    "left_out",
    "Left out 1 empty tensor that has no storage and no type",
    "Left out {count} empty tensors that have no storage and no type",
)
_COMPLEX32 = Topic(
    "converted",
    "Widened 1 complex32 tensor exactly to complex64",
    "Widened {count} complex32 tensors exactly to complex64",
)
_FLOAT4_PAIRS = Topic(
    "converted",
    "Split the float4 pairs of 1 tensor, which doubles its last axis",
    "Split the float4 pairs of {count} tensors, which doubles their last axes",
)


def unknown_type(torch_type: str) -> Topic:
    return Topic(
        "left_out",
        f"Left out 1 tensor of type torch.{torch_type}, which a .tpk cannot hold",
        f"Left out {{count}} tensors of type torch.{torch_type}, which a .tpk cannot hold",
    )


def _kept_as(torch_type: str, dtype: DType) -> Topic:
    return Topic(
        "converted",
        f"Kept 1 tensor of type torch.{torch_type} as {dtype.name}",
        f"Kept {{count}} tensors of type torch.{torch_type} as {dtype.name}",
    )


def storage_of(source: Source, value: Any) -> Storage:
    """The storage that a tensor's first argument stands for."""
    if type(value) is Record and value.name == STORAGE_FROM_BYTES:
        if value.state is None:  # Views share this record, so the storage is kept on it.
            file = legacy.memory_file(source, as_bytes(value.args[0]))
            value.state = legacy.read_stream(source, file)
        value = value.state
    if type(value) is not Storage:
        raise ValueError("a tensor has no storage")
    return value


def view(
    source: Source, storage: Storage, dtype: DType, place: tuple[Any, ...], in_order: bool = True
) -> Tensor:
    """The view of a storage at `place`, which is an offset, a shape and strides from the pickle.

    `in_order` promises that the view will be read from its start to its end.
    """
    stated_offset, stated_shape, stated_strides = place
    offset = checked_count(stated_offset)
    shape = integers(stated_shape)
    strides = integers(stated_strides)
    if not shape and not storage.nbytes:  # Before PyTorch 0.4, rank 0 meant empty.
        shape = (0,)
        strides = (1,)
    check_view(source, offset, shape, strides, storage.count(dtype))

    has_all_elements = dtype.nbytes(math.prod(shape)) == storage.nbytes
    has_no_gaps = is_dense(shape, strides, "C") or is_dense(shape, strides, "F")
    elements = storage.elements(dtype, read_through=in_order and has_all_elements and has_no_gaps)
    return strided(elements, offset, shape, strides)


def check_view(source: Source, offset: int, shape: Shape, strides: Shape, count: int) -> None:
    """Refuse a view that does not lie within a storage of `count` elements."""
    source.check_shape("a view", shape)
    if len(shape) != len(strides) or min((offset, *strides)) < 0:
        raise ValueError("a tensor's strides do not fit its shape")
    if 0 not in shape and offset + elements_reached(shape, strides) > count:
        raise ValueError("a tensor reaches past the end of its storage")


def dense_leaf(
    source: Source, maker: str, args: tuple[Any, ...], in_order: bool = True
) -> TensorLeaf | Omitted:
    """The tensor that one of `DENSE_MAKERS` would make of these arguments."""
    if args[0] is None:
        return Omitted(_NO_STORAGE)
    storage = storage_of(source, args[0])
    torch_type = _type_of(storage, maker, args)
    dtype = dtype_for(torch_type)
    if dtype is None:
        return Omitted(unknown_type(torch_type))

    elements = view(source, storage, dtype, args[1:4], in_order)
    tensor, topic = converted(elements, torch_type, storage.blob.byteorder)
    tensor = _with_lazy_signs(tensor, _lazy_signs(maker, args))
    if not source.options.tree:
        return TensorLeaf(tensor, topic)
    order = axis_order(integers(args[2]), integers(args[3]), 1)
    add_label = partial(labels.torch_tensor, requires_grad=args[4:5] == (True,), axis_order=order)
    return TensorLeaf(tensor, topic, add_label=add_label)


def stored_elements(source: Source, record: Any) -> Tensor:
    """A dense tensor in the type that `dtype_for` gives, for a caller that converts it later."""
    record = _unwrapped(record)
    if type(record) is not Record or record.name not in DENSE_MAKERS:
        raise ValueError("it is not a dense tensor")
    storage = storage_of(source, record.args[0])
    dtype = dtype_for(_type_of(storage, record.name, record.args))
    if dtype is None:
        raise ValueError("it has an unknown type")
    elements = view(source, storage, dtype, record.args[1:4], in_order=False)
    return _with_lazy_signs(elements, _lazy_signs(record.name, record.args))


def element_type(source: Source, record: Any) -> str | None:
    """Torch's name for the type of a dense tensor, or None for any other record."""
    record = _unwrapped(record)
    if type(record) is not Record or record.name not in DENSE_MAKERS:
        return None
    return _type_of(storage_of(source, record.args[0]), record.name, record.args)


def _type_of(storage: Storage, maker: str, args: tuple[Any, ...]) -> str:
    if maker.endswith("v3"):
        return name_of(args[_AFTER_THE_HOOKS]).removeprefix("torch.")
    return storage.torch_type


def _lazy_signs(maker: str, args: tuple[Any, ...]) -> dict[str, Any]:
    position = _AFTER_THE_HOOKS + 1 if maker.endswith("v3") else _AFTER_THE_HOOKS
    return fields_of(args[position]) if position < len(args) else {}


def converted(
    elements: Tensor, torch_type: str, byteorder: ByteOrder
) -> tuple[Tensor, Topic | None]:
    """The values of a tensor that was read as `dtype_for` says, and what to tell the user."""
    if torch_type == "complex32":
        return _from_complex32(elements, byteorder), _COMPLEX32
    if torch_type == "float4_e2m1fn_x2":
        return _from_float4_pairs(elements), _FLOAT4_PAIRS
    if torch_type != elements.dtype.name:
        return elements, _kept_as(torch_type, elements.dtype)
    return elements, None


def _with_lazy_signs(tensor: Tensor, flags: dict[str, Any]) -> Tensor:
    """Torch conjugates or negates a view by setting a flag, and leaves the storage as it is."""
    if flags.get("conj") is True and tensor.dtype.kind == "complex":
        tensor = _with_ufunc(tensor, np.conjugate)
    if flags.get("neg") is True:
        if tensor.dtype.kind == "bool":
            raise ValueError("a tensor of bools is negated")
        tensor = _with_ufunc(tensor, np.negative)
    return tensor


def _with_ufunc(tensor: Tensor, function: np.ufunc) -> Tensor:
    def apply(values: Array) -> Array:
        with np.errstate(all="ignore"):
            result: Array = function(values)
        return result

    made = elementwise(tensor, tensor.dtype, apply)
    return tensor.derive(made, function)


def _from_complex32(words: Tensor, byteorder: ByteOrder) -> Tensor:
    """complex64 from 32-bit words, each of which holds two float16 values."""
    mark = ">" if byteorder == "big" else "<"

    def widen(values: Array) -> Array:
        as_in_file = values.astype(f"{mark}u4")
        return as_in_file.view(f"{mark}f2").astype(np.float32).view(np.complex64)

    made = elementwise(words, BY_NAME["complex64"], widen)
    return words.derive(made, "complex64")


def _from_float4_pairs(pairs: Tensor) -> Tensor:
    *leading, last = pairs.shape or (1,)
    made = stored(arranged(pairs).read_into, 0, BY_NAME["float4_e2m1fn"], (*leading, 2 * last))
    return pairs.derive(made, "float4")


def dense_part(source: Source, value: Any) -> Tensor:
    """A dense tensor that is a part of another tensor, and so may be read in any order."""
    value = _unwrapped(value)
    if type(value) is Record and value.name in DENSE_MAKERS:
        leaf = dense_leaf(source, value.name, value.args, in_order=False)
        if isinstance(leaf, TensorLeaf) and isinstance(leaf.tensor, Tensor):
            return leaf.tensor
    raise ValueError("a part of a sparse, nested or quantized tensor is not a dense tensor")


def _unwrapped(value: Any) -> Any:
    """The record of the tensor inside a parameter or a subclass."""
    for _ in range(_MOST_WRAPPINGS):
        if type(value) is Record and value.name in SUBCLASS_MAKERS:
            maker, _subclass, args, _attributes = value.args
            value = Record(maker, tuple(args))
        elif type(value) is Record and value.name in PASS_THROUGH_MAKERS:
            value = value.args[0]
    return value


def from_numbers(numbers: Any, dtype: str) -> Tensor:
    """A tensor of a number, or of a list of numbers, that stands in the pickle itself."""
    listed = numbers if type(numbers) is list else [numbers]
    if not all(type(number) in (int, float) for number in listed):
        raise ValueError("a scale or a zero point is not a number")
    with np.errstate(over="ignore"):
        return replace(from_array(np.array(numbers, dtype)), tie=object())
