"""Write a .params file as `mx.nd.save` writes a dict, in the version that MXNet 1.x writes."""

import struct
from collections.abc import Mapping
from dataclasses import replace

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._formats._shared.fitting import TargetRules, common_type, fit_tensors
from tensorpack._formats.mxnet.source import (
    ARGUMENT,
    AUXILIARY,
    AUXILIARY_KEY,
    DTYPE_NAMES,
    FILE_MAGIC,
    V2_MAGIC,
    Storage,
)
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._tensor.chunks import write_values
from tensorpack._tensor.core import AttrValue, Tensor

_DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}
# The format has numbers for these types, but MXNet 1.9 refuses any file that uses one.
_UNUSABLE_TYPES = ("int16", "uint16", "uint32", "uint64")
_AUXILIARY_ROLES = ("running_mean", "running_var")
_CPU = (1, 0)  # A device's type and number.

_SCALARS = Topic(
    "converted",
    "Wrote 1 scalar as a vector of one element",
    "Wrote {count} scalars as vectors of one element",
)


def _type_for(tensor: Tensor) -> DType | None:
    dtype = tensor.dtype
    if dtype.name in _DTYPE_CODES and dtype.name not in _UNUSABLE_TYPES:
        return dtype
    if not dtype.in_numpy:
        return common_type(dtype)
    if dtype.kind in ("int", "uint") and dtype.bits < 64:
        return BY_NAME[f"int{2 * dtype.bits}"]
    return None


_RULES = TargetRules("MXNet", _type_for, least_rank=1, reshaping=_SCALARS)


def write(
    target: Target, tensors: Mapping[str, Tensor], metadata: Mapping[str, AttrValue]
) -> list[Note]:
    log = NoteLog()
    arrays = fit_tensors(target.name, tensors, _RULES, log)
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

    _RULES.report_metadata(log, (key for key in metadata if key != AUXILIARY_KEY))
    return log.notes()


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
