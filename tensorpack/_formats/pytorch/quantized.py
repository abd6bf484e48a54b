"""Torch's own quantized tensors: integers, with a scale and a zero point."""

from typing import Any

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.records import integers, name_of
from tensorpack._formats.pytorch import dense
from tensorpack._formats.pytorch.storages import Storage, checked_count
from tensorpack._source.graph import Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, stored
from tensorpack._tensor.views import is_dense
from tensorpack._tpk.tree import labels

_PACKED_TYPES = {"quint4x2": "uint4", "quint2x4": "uint2"}
# The schemes that have a scale for each channel, and the type of their zero points.
_PER_CHANNEL_SCHEMES = {
    "torch.per_channel_affine": "int64",
    "torch.per_channel_affine_float_qparams": "float32",
}

_PACKED_VIEWS = Topic(
    "left_out",
    "Left out 1 view of a packed 4-bit or 2-bit tensor",
    "Left out {count} views of packed 4-bit or 2-bit tensors",
)


def quantized_leaf(source: Source, args: tuple[Any, ...]) -> TensorLeaf | Omitted:
    """The tensor that `_rebuild_qtensor` would make of these arguments."""
    storage = dense.storage_of(source, args[0])
    place = args[1:4]
    scheme, *parameters = args[4]
    if storage.torch_type in _PACKED_TYPES:
        tensor = _packed_integers(source, storage, place)
    else:
        tensor = dense.view(source, storage, storage.dtype, place)
    if tensor is None:
        return Omitted(_PACKED_VIEWS)

    match name_of(scheme), parameters:
        case "torch.per_tensor_affine", [float() | int() as number, int() as zero]:
            scale = dense.from_numbers(number, "float64")
            zero_point = dense.from_numbers(zero, "int64")
        case name, [scales, zeros, axis] if name in _PER_CHANNEL_SCHEMES:
            scale = _per_channel(source, scales, "float64")
            zero_point = _per_channel(source, zeros, _PER_CHANNEL_SCHEMES[name])
            has_axis = checked_count(axis) < len(tensor.shape)
            if not has_axis or not scale.shape == zero_point.shape == (tensor.shape[axis],):
                raise ValueError("a quantized tensor's scales do not fit its shape")
            tensor = tensor.with_attrs(quant_axis=axis)
        case _:
            raise ValueError("a quantized tensor has an unknown scheme")
    # Torch has no plain tensors of the packed types.
    add_label = None if tensor.dtype.packed else labels.torch_tensor
    return TensorLeaf(tensor, scale_and_zero_point=(scale, zero_point), add_label=add_label)


def _per_channel(source: Source, values: Any, dtype_of_list: str) -> Tensor:
    """Scales or zero points. Early releases wrote a list, and later ones write a tensor."""
    if type(values) is list:
        return dense.from_numbers(values, dtype_of_list)
    return dense.dense_part(source, values)


def _packed_integers(source: Source, storage: Storage, place: tuple[Any, ...]) -> Tensor | None:
    """Torch packs small integers without regard to rows, so a view of them has no meaning."""
    dtype = BY_NAME[_PACKED_TYPES[storage.torch_type]]
    offset = checked_count(place[0])
    shape = integers(place[1])
    strides = integers(place[2])
    dense.check_view(source, offset, shape, strides, storage.count(dtype))
    if offset != 0 or not is_dense(shape, strides, "C"):
        return None
    packed = storage.elements(BY_NAME["uint8"])
    return packed.derive(stored(packed.read_into, 0, dtype, shape), dtype, shape)
