"""Records of NumPy's types and scalars."""

import re
from typing import Any

import numpy as np

from tensorpack._base.dtypes import BY_NAME
from tensorpack._formats._shared.unpickling.records import (
    Record,
    as_bytes,
    fields_of,
    integers,
    name_of,
)

SCALAR_MAKER = "numpy.core.multiarray.scalar"
_TYPE_CODE = re.compile(r"[biufcSUVMm]\d{1,10}")  # a kind and a size, such as "f4"
_BYTES_PER_CHARACTER = 4
_HOLDS_OBJECTS_FLAG = 0x01


def python_scalar(value: Any) -> Any:
    """A NumPy scalar as the Python value that equals it. Any other value comes back unchanged."""
    if type(value) is not Record or value.name != SCALAR_MAKER:
        return value
    dtype = dtype_of(value.args[0], allow_fields=False)
    if dtype is None or dtype.kind not in "biufSU":
        return value
    if dtype.kind == "f" and dtype.itemsize > np.dtype(float).itemsize:
        return value
    data = as_bytes(value.args[1])
    if dtype.kind == "S":
        return data
    if dtype.kind == "U":
        return data.decode("utf-32-be" if dtype.str.startswith(">") else "utf-32-le")
    return np.frombuffer(data, dtype).item()


def dtype_of(record: Any, allow_fields: bool = True) -> np.dtype[Any] | None:
    """The type that a record stands for. Objects, nested structures and the unknown give None."""
    if type(record) is not Record or record.name != "numpy.dtype":
        return None
    code = record.args[0]
    _version, byteorder, subarray, field_names, fields, size, *extras = record.state

    if name_of(code).startswith("ml_dtypes."):
        return _ml_dtype(name_of(code).removeprefix("ml_dtypes."), byteorder)
    if name_of(code) == "numpy.record":  # the elements of a recarray
        code = "V0"
    if type(code) is not str or not _TYPE_CODE.fullmatch(code):
        return None
    if byteorder not in ("<", ">", "|", "=") or type(size) is not int:
        raise ValueError("a NumPy type is malformed")

    kind = code[0]
    if kind in "Mm":
        return np.dtype(f"{byteorder}{code}{_time_unit(extras)}")
    if subarray is not None:
        return None
    if field_names is not None:
        return _structured(field_names, fields_of(fields), size) if allow_fields else None
    if kind in "SV":
        return np.dtype(f"{byteorder}{kind}{size}")
    if kind == "U":
        return np.dtype(f"{byteorder}U{size // _BYTES_PER_CHARACTER}")
    return np.dtype(f"{byteorder}{code}")


def element_size(record: Any) -> int | None:
    """How many bytes an element of a type takes, even an unknown type. Objects give None."""
    dtype = dtype_of(record)
    if dtype is not None:
        return dtype.itemsize
    if type(record) is not Record or record.name != "numpy.dtype":
        return None  # NumPy's strings of any length are objects too.
    size, _alignment, flags = integers(record.state[5:8])
    if flags & _HOLDS_OBJECTS_FLAG:
        return None
    if size < 0:
        raise ValueError("a NumPy type has no size")
    return size


def _ml_dtype(name: str, byteorder: Any) -> np.dtype[Any] | None:
    dtype = BY_NAME.get(name)
    if dtype is None or dtype.packed or byteorder == ">":
        return None
    return dtype.numpy


def _time_unit(extras: list[Any]) -> str:
    """The end of a datetime64's or a timedelta64's name, such as "[1ms]"."""
    _metadata, (unit, count, *_) = extras[-1]
    unit = as_bytes(unit).decode()
    return "" if unit == "generic" else f"[{count:d}{unit}]"


def _structured(names: Any, fields: dict[str, Any], size: int) -> np.dtype[Any] | None:
    """`fields` has a type and an offset for each name."""
    if not all(type(name) is str for name in names):
        return None
    formats = [dtype_of(fields[name][0], allow_fields=False) for name in names]
    if any(field_type is None for field_type in formats):
        return None
    offsets = integers([fields[name][1] for name in names])
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    structured: np.dtype[Any] = np.dtype(layout)
    return structured
