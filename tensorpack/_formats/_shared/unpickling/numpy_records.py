"""NumPy's types, scalars and arrays, as the records of a pickle describe them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.records import (
    Record,
    as_bytes,
    fields_of,
    integers,
    name_of,
)
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import Order, Shape
from tensorpack._tpk.tree import labels

SCALAR_MAKER = "numpy.core.multiarray.scalar"
RECONSTRUCT = "numpy.core.multiarray._reconstruct"
FROM_BUFFER = "numpy.core.numeric._frombuffer"
STRUCTURED_SCALAR = "numpy.void"
DTYPE_MAKERS = ("numpy.dtype", "numpy.core._internal._convert_to_stringdtype_kwargs")
_TYPE_CODE = re.compile(r"[biufcSUVMmO]\d{1,10}")  # a kind and a size, such as "f4"
_BYTES_PER_CHARACTER = 4
_HOLDS_OBJECTS_FLAG = 0x01
_ALIGNED_FLAG = 0x80

# Shared records could make a type of any size from a few bytes.
_DEEPEST_TYPE = 16
_MOST_INNER_FIELDS = 10_000

_SUBCLASSES = Topic(
    "converted",
    "Kept 1 array of a subclass as a plain array",
    "Kept {count} arrays of subclasses as plain arrays",
)


# Scalars.


def python_scalar(value: Any) -> Any:
    """A NumPy scalar as the Python value that equals it. Any other value comes back unchanged."""
    if type(value) is not Record or value.name != SCALAR_MAKER:
        return value
    dtype = simple_dtype_of(value.args[0])
    if dtype is None or dtype.kind not in "biufSU":
        return value
    if dtype.kind == "f" and dtype.itemsize > np.dtype(float).itemsize:
        return value
    data = as_bytes(value.args[1])
    if dtype.kind == "S":
        return data
    if dtype.kind == "U":
        encoding = "utf-32-be" if dtype.str.startswith(">") else "utf-32-le"
        return data.decode(encoding, errors="surrogatepass")
    return np.frombuffer(data, dtype).item()


def scalar_of(value: Any) -> Any:
    """The NumPy scalar that a record stands for, if a tree can hold it as a plain value."""
    if type(value) is not Record or value.name != SCALAR_MAKER:
        return None
    dtype = simple_dtype_of(value.args[0])
    if dtype is None or dtype.hasobject or labels.type_text(dtype) is None:
        return None
    if dtype.kind in "SU":
        return dtype.type(python_scalar(value))
    (scalar,) = np.frombuffer(as_bytes(value.args[1]), dtype)
    return scalar


def element_value(value: Any) -> Any:
    """An element that is no object, where a pickle has it in a list, as NumPy takes it."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    match value:
        case Record(name="builtins.complex", args=(float(real), float(imaginary))):
            return complex(real, imaginary)
        case Record(name="datetime.timedelta", args=parts):
            return timedelta(*integers(parts))
        case Record(name="datetime.date", args=(state,)):
            return date(as_bytes(state))  # type: ignore[call-arg,arg-type]
        case Record(name="datetime.datetime", args=(state,)):
            return datetime(as_bytes(state))  # type: ignore[call-arg,arg-type]
    scalar = scalar_of(value)
    if scalar is None:
        raise ValueError("an element of an array does not fit the array's type")
    return scalar


# Types.


class _Type(NamedTuple):
    """A type, and how large it is once its shared parts are written out."""

    dtype: np.dtype[Any] | None  # None if the type is unknown or too large
    field_count: int = 0
    depth: int = 0


def dtype_of(record: Any) -> np.dtype[Any] | None:
    """The type that a record stands for, or None if the type is unknown or too large."""
    return _type_of(record, holders=0).dtype


def _type_of(record: Any, holders: int) -> _Type:
    """`holders` counts the types around this one, since a record may hold itself."""
    if type(record) is not Record or record.name != "numpy.dtype":
        return _Type(simple_dtype_of(record))
    if record.meaning is None and holders <= _DEEPEST_TYPE:
        _version, _byteorder, subarray, names, *_ = record.state
        if subarray is not None:
            record.meaning = _with_axes(_type_of(subarray[0], holders + 1), integers(subarray[1]))
        elif names is not None:
            record.meaning = _structured(record, holders)
        else:
            record.meaning = _Type(simple_dtype_of(record))
    found: _Type = record.meaning or _Type(None)
    return found if found.depth <= _DEEPEST_TYPE else _Type(None)


def _with_axes(element: _Type, axes: Shape) -> _Type:
    if element.dtype is None:
        return element
    return _Type(np.dtype((element.dtype, axes)), element.field_count, element.depth + 1)


def _structured(record: Record, holders: int) -> _Type:
    _version, _byteorder, _subarray, names, stated_fields, *numbers = record.state
    size, _alignment, flags = integers(numbers[:3])
    if not set(map(type, names)) <= {str}:
        return _Type(None)

    fields = fields_of(stated_fields)
    layout: Any = {"names": names, "formats": [], "offsets": [], "titles": [], "itemsize": size}
    inner_types = []
    for name in names:
        type_record, offset, *rest = fields[name]
        title = rest[0] if rest else None
        inner = _type_of(type_record, holders + 1)
        if inner.dtype is None or not (title is None or type(title) is str):
            return _Type(None)
        inner_types.append(inner)
        layout["formats"].append(inner.dtype)
        layout["offsets"] += integers([offset])
        layout["titles"].append(title)

    inner_count = sum(inner.field_count for inner in inner_types)
    if inner_count > _MOST_INNER_FIELDS:
        return _Type(None)
    depth = 1 + max((inner.depth for inner in inner_types), default=0)
    dtype = np.dtype(layout, align=bool(flags & _ALIGNED_FLAG))
    return _Type(dtype, len(names) + inner_count, depth)


def simple_dtype_of(record: Any) -> np.dtype[Any] | None:
    """As `dtype_of`, for a type that has no fields and no axes."""
    if type(record) is not Record or record.name not in DTYPE_MAKERS:
        return None
    if record.name != "numpy.dtype":
        return _variable_text(record.args)
    code = record.args[0]
    _version, byteorder, subarray, field_names, _fields, size, *extras = record.state
    if name_of(code).startswith("ml_dtypes."):
        return _ml_dtype(name_of(code).removeprefix("ml_dtypes."), byteorder)
    if type(code) is not str or not _TYPE_CODE.fullmatch(code):
        return None
    if byteorder not in ("<", ">", "|", "=") or type(size) is not int:
        raise ValueError("a NumPy type is malformed")

    kind = code[0]
    if subarray is not None or field_names is not None:
        return None
    if kind == "O":
        return np.dtype(object)
    if kind in "Mm":
        return np.dtype(f"{byteorder}{code}{_time_unit(extras)}")
    if kind in "SV":
        return np.dtype(f"{byteorder}{kind}{size}")
    if kind == "U":
        return np.dtype(f"{byteorder}U{size // _BYTES_PER_CHARACTER}")
    return np.dtype(f"{byteorder}{code}")


def _variable_text(options: tuple[Any, ...]) -> np.dtype[Any] | None:
    """NumPy 2's StringDType. A tree holds it only with its default options."""
    if options != (1,) or not hasattr(np.dtypes, "StringDType"):
        return None
    return np.dtype(labels.VARIABLE_TEXT)


def element_size(record: Any) -> int | None:
    """How many bytes an element of a type takes, even an unknown type. Objects give None."""
    dtype = dtype_of(record)
    if dtype is not None:
        return None if dtype.hasobject else dtype.itemsize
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
    if dtype is None or dtype.in_numpy or byteorder == ">":
        return None
    return dtype.numpy


def _time_unit(extras: list[Any]) -> str:
    """The end of a datetime64's or a timedelta64's name, such as "[1ms]"."""
    _metadata, (unit, count, *_) = extras[-1]
    unit = as_bytes(unit).decode()
    return "" if unit == "generic" else f"[{count:d}{unit}]"


# Arrays.


@dataclass(frozen=True, eq=False, repr=False)
class PickledArray:
    """An array as NumPy pickles it."""

    dtype: np.dtype[Any] | None  # None if the type is unknown
    shape: Shape
    order: Order
    data: Any  # bytes, or if the type holds objects, a list of the items in row-major order
    subclass: str = "numpy.ndarray"

    def kept_class(self, builder: TreeBuilder) -> str | None:
        """The array's class as a tree records it. A class that it cannot record is reported."""
        package, _, name = self.subclass.rpartition(".")
        if package.partition(".")[0] == "numpy":
            if name in labels.ARRAY_CLASSES or self.subclass == STRUCTURED_SCALAR:
                return name
            if name in ("ndarray", "memmap"):
                return None
        builder.report(_SUBCLASSES)
        return None


def array_of(source: Source, record: Any) -> tuple[PickledArray, list[Any]] | None:
    """The array that a record stands for, and any attributes that its subclass has added."""
    if type(record) is not Record:
        return None
    if record.name == FROM_BUFFER:
        return _from_buffer(source, record.args), []
    if record.name != RECONSTRUCT:
        return None

    match record.state:
        case (int(), tuple() as shape, Record() as dtype, by_column, data, *extras):
            pass
        case ((int(), tuple() as shape, Record() as dtype, by_column, data), *extras):
            pass
        case (*extras, tuple() as shape, Record() as dtype, by_column, data):
            pass
        case None:
            raise ValueError("a NumPy array has no shape, type and data")
        case _:
            return None  # The data is then kept as that of any unknown object.
    order: Order = "F" if by_column else "C"
    subclass = name_of(record.args[0]) if record.args else ""
    return PickledArray(dtype_of(dtype), integers(shape), order, data, subclass), extras


def _from_buffer(source: Source, args: tuple[Any, ...]) -> PickledArray:
    """An array as protocol 5 writes it."""
    match args:
        case (data, stated_type, shape, "C" | "F" as order, *_):
            return PickledArray(dtype_of(stated_type), integers(shape), order, data)
        case (data, stated_type, shape, "K", axes):
            dtype = dtype_of(stated_type)
            if dtype is None:
                return PickledArray(None, integers(shape), "C", data)
            source.count_output(len(data))  # Many records could each copy the same data.
            as_stored = np.frombuffer(as_bytes(data), dtype).reshape(integers(shape))
            array = as_stored.transpose(integers(axes))
            return PickledArray(dtype, array.shape, "C", array.tobytes())
    raise ValueError("a NumPy array has no shape, type and data")
