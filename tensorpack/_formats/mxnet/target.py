"""Write a .params file as `mx.nd.save` writes a dict, in the version that MXNet 1.x writes."""

import struct
from collections.abc import Mapping
from dataclasses import replace

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats._shared.fitting import widened
from tensorpack._formats.mxnet.ndarrays import (
    ARGUMENT,
    AUXILIARY,
    AUXILIARY_KEY,
    DTYPE_NAMES,
    FILE_MAGIC,
    V2_MAGIC,
    Storage,
)
from tensorpack._io.output import atomic_file
from tensorpack._tensor.chunks import write_values
from tensorpack._tensor.core import AttrValue, Tensor, from_elements, read_elements
from tensorpack._tensor.transforms.names import ties

_DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}
# The format has numbers for these types, but MXNet 1.9 refuses any file that uses one.
_UNUSABLE_TYPES = ("int16", "uint16", "uint32", "uint64")
_AUXILIARY_ROLES = ("running_mean", "running_var")
_CPU = (1, 0)  # A device's type and number.

_WIDENED = Topic(
    "converted",
    "Widened 1 tensor exactly, because MXNet lacks its type",
    "Widened {count} tensors exactly, because MXNet lacks their types",
)
_SCALARS = Topic(
    "converted",
    "Wrote 1 scalar as a vector of one element",
    "Wrote {count} scalars as vectors of one element",
)
_COPIED = Topic(
    "converted",
    "Wrote a copy of 1 tied tensor, because MXNet has no ties",
    "Wrote copies of {count} tied tensors, because MXNet has no ties",
)
_METADATA = Topic(
    "left_out",
    "Left out 1 metadata entry, because a .params file has no metadata",
    "Left out {count} metadata entries, because a .params file has no metadata",
)


def write(
    target: str, tensors: Mapping[str, Tensor], metadata: Mapping[str, AttrValue]
) -> list[Note]:
    arrays = {name: _in_a_type_that_it_has(target, name, tensors[name]) for name in tensors}
    with atomic_file(target) as file:
        file.write(struct.pack("<3Q", FILE_MAGIC, 0, len(arrays)))
        for tensor in arrays.values():
            array = tensor if tensor.shape else replace(tensor, shape=(1,))
            file.write(_array_header(array))
            write_values(file, array)
        file.write(struct.pack("<Q", len(arrays)))
        for name in _stored_names(tensors, metadata):
            encoded = name.encode()
            file.write(struct.pack("<Q", len(encoded)) + encoded)

    widenings = [
        f"{name} to {array.dtype.name}"
        for name, array in arrays.items()
        if array.dtype is not tensors[name].dtype
    ]
    return [
        *summarize(_WIDENED, widenings),
        *summarize(_SCALARS, (name for name, tensor in tensors.items() if not tensor.shape)),
        *summarize(_COPIED, ties(tensors)),
        *summarize(_METADATA, (key for key in metadata if key != AUXILIARY_KEY)),
    ]


def _in_a_type_that_it_has(target: str, name: str, tensor: Tensor) -> Tensor:
    dtype = tensor.dtype
    if dtype.name in _DTYPE_CODES and dtype.name not in _UNUSABLE_TYPES:
        return tensor
    if not dtype.in_numpy:
        return widened(tensor)
    if dtype.kind in ("int", "uint") and dtype.bits < 64:
        return _as_wider_integers(tensor, BY_NAME[f"int{2 * dtype.bits}"])
    cause = f"MXNet cannot hold tensor {name!r}, whose type is {dtype.name}"
    advice = "Leave it out with --exclude, or unpack to .npz instead."
    raise refusal("cannot_represent", target, cause, advice)


def _as_wider_integers(tensor: Tensor, wider: DType) -> Tensor:
    def elements(start: int, stop: int) -> Array:
        return read_elements(tensor, start, stop).astype(wider.numpy)

    return from_elements(wider, tensor.shape, elements, tensor.order)


def _array_header(array: Tensor) -> bytes:
    rank = len(array.shape)
    start = struct.pack("<Iii", V2_MAGIC, Storage.DENSE, rank)
    shape = struct.pack(f"<{rank}q", *array.shape)
    return start + shape + struct.pack("<3i", *_CPU, _DTYPE_CODES[array.dtype.name])


def _stored_names(tensors: Mapping[str, Tensor], metadata: Mapping[str, AttrValue]) -> list[str]:
    """The names. Those of a Module checkpoint get their marks back, since MXNet needs them."""
    listed = metadata.get(AUXILIARY_KEY)
    if not isinstance(listed, list):
        return list(tensors)
    auxiliary_names = set(listed)
    names = []
    for name, tensor in tensors.items():
        # A tensor that was renamed is no longer in the list, but may still have its role.
        if name in auxiliary_names or tensor.attrs.get("role") in _AUXILIARY_ROLES:
            names.append(AUXILIARY + name)
        else:
            names.append(ARGUMENT + name)
    return names
