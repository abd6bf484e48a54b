"""Storages, the runs of bytes that tensors view, and torch's names for element types."""

from dataclasses import dataclass, replace
from typing import Any

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._formats._shared.unpickling.records import name_of
from tensorpack._tensor.core import ByteOrder, ReadInto, Tensor, stored, unread

# The element type of each storage class. Newer types have no class, and use untyped storage.
STORAGE_TYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "QInt8Storage": "qint8",
    "QUInt8Storage": "quint8",
    "QInt32Storage": "qint32",
    "QUInt4x2Storage": "quint4x2",
    "QUInt2x4Storage": "quint2x4",
}
_UNTYPED_CLASSES = ("UntypedStorage", "_UntypedStorage")
# For each of torch's types that a .tpk lacks, a type of the same size in which to read it.
_READ_AS = {
    "qint8": "int8",
    "qint32": "int32",
    "quint8": "uint8",
    "quint4x2": "uint8",
    "quint2x4": "uint8",
    "complex32": "uint32",
    "float4_e2m1fn_x2": "uint8",
    "bits8": "uint8",
    "bits1x8": "uint8",
    "bits2x4": "uint8",
    "bits4x2": "uint8",
    "bits16": "uint16",
}
_COUNT_LIMIT = 1 << 63


def dtype_for(torch_type: str) -> DType | None:
    """The type in which elements of one of torch's types are read, or None if there is none."""
    dtype = BY_NAME.get(_READ_AS.get(torch_type, torch_type))
    if dtype is None or dtype.bits < 8:
        return None
    return dtype


@dataclass(eq=False, repr=False, slots=True)
class Blob:
    """Bytes of the file. An old file says where they are only after its pickle."""

    nbytes: int
    byteorder: ByteOrder = "little"
    read_all: ReadInto = unread  # for a caller that goes on to the end, and so meets the checksum
    read_part: ReadInto = unread


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Storage:
    """A range of a blob, with torch's name for the type of its elements."""

    blob: Blob
    torch_type: str
    start: int
    nbytes: int

    @property
    def dtype(self) -> DType:
        return BY_NAME[_READ_AS.get(self.torch_type, self.torch_type)]

    def count(self, dtype: DType) -> int:
        """How many elements of a type the storage holds."""
        return self.nbytes * 8 // dtype.bits

    def elements(self, dtype: DType, read_through: bool = False) -> Tensor:
        """The storage as a vector. `read_through` promises a read from its start to its end."""
        count = self.count(dtype)
        reads_whole_blob = read_through and dtype.nbytes(count) == self.blob.nbytes
        read_into = self.blob.read_all if reads_whole_blob else self.blob.read_part
        vector = stored(read_into, self.start, dtype, (count,), self.blob.byteorder)
        return replace(vector, tie=(self.blob, self.start))

    def part(self, offset: Any, count: Any) -> "Storage":
        """A storage that is a view of this storage, as there were before PyTorch 0.4.1."""
        start = self.dtype.nbytes(checked_count(offset))
        nbytes = self.dtype.nbytes(checked_count(count))
        if start + nbytes > self.nbytes:
            raise ValueError("a view reaches past the end of its storage")
        return replace(self, start=self.start + start, nbytes=nbytes)


def storage_type(storage_class: Any) -> tuple[str, int]:
    """Torch's name for the element type of a storage class, and an element's size in bytes."""
    class_name = name_of(storage_class).rpartition(".")[2]
    torch_type = "uint8" if class_name in _UNTYPED_CLASSES else STORAGE_TYPES.get(class_name, "")
    dtype = dtype_for(torch_type)
    if dtype is None:
        raise ValueError(f"it has a storage of the unknown class {class_name!r}")
    return torch_type, dtype.nbytes(1)


def checked_count(value: Any) -> int:
    """A size or an offset from a pickle."""
    if type(value) is not int or not 0 <= value < _COUNT_LIMIT:
        raise ValueError("a size or an offset is negative or is not an integer")
    return value


def checked_key(value: Any) -> str:
    """The key by which a pickle refers to a storage."""
    if type(value) not in (str, int):
        raise ValueError("a storage has no key")
    return str(value)
