"""Make a lazy tensor of each kind of ONNX message that stores one.

A TensorProto keeps its values in `raw_data`, in a field for its type, or in an external file. A
SparseTensorProto holds two TensorProtos. A Constant node may hold bare numbers or strings instead.
"""

import hashlib
import math
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tensorpack._base.dtypes import BY_CODE, BY_NAME, STRING, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared import sparse
from tensorpack._formats._shared.byte_runs import LazyBytes, file_range, literal
from tensorpack._formats._shared.protobuf.framing import FIXED_WIDTHS, VARINT
from tensorpack._formats._shared.protobuf.repeated import (
    count_items,
    fixed_bytes,
    string_bytes,
    varint_bytes,
)
from tensorpack._formats.onnx.schema import Message, as_dict, class_name
from tensorpack._formats.onnx.skeleton import DATA_FIELDS, DataFields, Skeleton
from tensorpack._io.input import MIB, Input
from tensorpack._source.source import PYTHON_STRING_OVERHEAD, Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import (
    Shape,
    Tensor,
    from_elements,
    from_strings,
    read_elements,
    to_array,
    unreadable,
    why_unreadable,
)

# The field of a TensorProto that holds each type. Every other type is in int32_data.
_FIELD_OF_TYPE = {
    "float32": "float_data",
    "complex64": "float_data",
    "float64": "double_data",
    "complex128": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
    "string": "string_data",
}
_ITEM_TYPES = DATA_FIELDS["TensorProto"] | DATA_FIELDS["AttributeProto"]

# The attributes of a Constant that hold a list, each with its field and its type.
_LIST_ATTRIBUTES = {
    "value_floats": ("floats", BY_NAME["float32"]),
    "value_ints": ("ints", BY_NAME["int64"]),
    "value_strings": ("strings", STRING),
}
BARE_CONSTANTS = {*_LIST_ATTRIBUTES, "value_float", "value_int", "value_string"}

_EXTERNAL = 1  # TensorProto.EXTERNAL, which is slow to look up for each tensor
_SHA1_DIGITS = 40
_MOST_DIGITS_IN_AN_OFFSET = 19


class TensorDecoder:
    """Makes the tensors of one model. `external` lists the tensors that lie in other files."""

    def __init__(self, source: Source, skeleton: Skeleton) -> None:
        self._source = source
        self._skeleton = skeleton
        self._sha1 = cache(_sha1)  # many tensors may give the checksum of one file
        self.external: list[tuple[Message, Tensor]] = []

    def decode(self, name: str, message: Message) -> Tensor:
        """The tensor of a TensorProto, a SparseTensorProto, or an attribute in `BARE_CONSTANTS`."""
        kind = class_name(message)
        if kind == "TensorProto":
            return self._dense(name, message)
        if kind == "SparseTensorProto":
            return self._sparse(name, message)
        return self._bare_constant(name, message)

    def _damaged(self, name: str, problem: str) -> TensorPackError:
        return self._source.error(f"tensor {name!r:.200} is damaged ({problem})")

    def _dense(self, name: str, message: Message) -> Tensor:
        shape = tuple(message.dims[:])  # a slice is much quicker than protobuf's iterator
        self._source.check_shape(name, shape)
        if message.data_type <= 0:
            raise self._damaged(name, "it has no element type")
        refusal = self._why_unsupported(name, message)
        if refusal is not None:
            return unreadable(0, refusal)

        dtype = BY_CODE[message.data_type]  # SPEC.md numbers the types as ONNX does
        if dtype is STRING:
            fields = self._skeleton.data_fields(message)
            return self._from_field(name, dtype, shape, fields, "string_data")
        if message.data_location == _EXTERNAL:
            return self._from_external_file(name, dtype, shape, message)
        parsed_data = message.raw_data
        if parsed_data:
            return self._from_bytes(name, dtype, shape, literal(parsed_data))

        fields = self._skeleton.data_fields(message)
        raw_runs = fields.runs.get("raw_data")
        if raw_runs and raw_runs[0].text_size:
            data = file_range(fields.file, raw_runs[0].text_start, raw_runs[0].stop)
            return self._from_bytes(name, dtype, shape, data)
        field_name = _FIELD_OF_TYPE.get(dtype.name, "int32_data")
        return self._from_field(name, dtype, shape, fields, field_name)

    def _why_unsupported(self, name: str, message: Message) -> TensorPackError | None:
        if message.data_type not in BY_CODE:
            cause = f"tensor {name!r:.200} has the unknown element type {message.data_type}"
            advice = "Upgrade tensorpack, or leave it out with --exclude."
            return self._source.error(cause, "unsupported_dtype", advice)
        if message.HasField("segment"):
            cause = f"tensor {name!r:.200} is one segment of a larger tensor"
            advice = "Save the tensor whole, or leave it out with --exclude."
            return self._source.error(cause, "unsupported", advice)
        return None

    def _from_bytes(self, name: str, dtype: DType, shape: Shape, data: LazyBytes) -> Tensor:
        needed = dtype.nbytes(math.prod(shape))
        if data.size != needed:
            expected = f"{dtype.name} {list(shape)} takes {needed:,} bytes"
            raise self._damaged(name, f"{expected}, and it has {data.size:,}")
        return Tensor(dtype, shape, needed, data.read_into)

    def _from_field(
        self, name: str, dtype: DType, shape: Shape, fields: DataFields, field_name: str
    ) -> Tensor:
        """The tensor whose elements are the items of a repeated field."""
        runs = fields.runs.get(field_name, [])
        if dtype is STRING:
            count = count_items(runs)
            if count != math.prod(shape):
                problem = f"its shape is {list(shape)}, and it has {count:,} strings"
                raise self._damaged(name, problem)
            data = string_bytes(fields.file, runs)
            return Tensor(dtype, shape, data.size, data.read_into)

        item_type = _ITEM_TYPES[field_name]
        if item_type != VARINT:
            data = fixed_bytes(fields.file, runs, FIXED_WIDTHS[item_type])
            return self._from_bytes(name, dtype, shape, data)

        check = partial(self._check_items_fit, name, dtype, field_name)
        data = varint_bytes(fields.file, runs, dtype.word, check)
        if dtype.bits == 6:  # each item is one element, so the elements have yet to be packed
            bit_patterns = self._from_bytes(name, BY_NAME["uint8"], shape, data)
            return from_elements(dtype, shape, partial(read_elements, bit_patterns))
        return self._from_bytes(name, dtype, shape, data)

    def _check_items_fit(self, name: str, dtype: DType, field_name: str, items: Array) -> None:
        """An item is an element, an element's bit pattern, or a byte of 2- or 4-bit elements."""
        bits = 8 if dtype.bits in (2, 4) else dtype.bits
        # Some writers extend the sign of a bit pattern, so an item may be signed or unsigned.
        lowest = -(2 ** (bits - 1))
        highest = 2**bits - 1
        signed = items.astype(np.int32 if field_name == "int32_data" else np.int64)
        if int(signed.min()) < lowest or int(signed.max()) > highest:
            raise self._damaged(name, f"it has a value that does not fit in {dtype.name}")

    def _bare_constant(self, name: str, attribute: Message) -> Tensor:
        if attribute.name == "value_float":
            return from_array(np.array(attribute.f, np.float32))
        if attribute.name == "value_int":
            return from_array(np.array(attribute.i, np.int64))
        fields = self._skeleton.data_fields(attribute)
        if attribute.name == "value_string":
            if not fields.runs.get("s"):
                return from_strings(np.array("", object))
            return self._from_field(name, STRING, (), fields, "s")
        field_name, dtype = _LIST_ATTRIBUTES[attribute.name]
        length = count_items(fields.runs.get(field_name, []))
        return self._from_field(name, dtype, (length,), fields, field_name)

    def _from_external_file(
        self, name: str, dtype: DType, shape: Shape, message: Message
    ) -> Tensor:
        entries = as_dict(message.external_data)
        if not entries.get("location"):
            raise self._damaged(name, "its data is external, but no file is named")
        offset = self._byte_count(name, entries, "offset")
        # onnx and onnxruntime take a length of 0 to mean that none was given.
        length = self._byte_count(name, entries, "length") or dtype.nbytes(math.prod(shape))

        file = self._source.open_beside(entries["location"])
        tensor = self._from_bytes(name, dtype, shape, file_range(file, offset, offset + length))
        file.check_range(offset, length)
        if not self._passes_checksum(entries.get("checksum", ""), file, offset, length):
            raise self._damaged(name, f"{file.name} fails the model's checksum")
        self.external.append((message, tensor))
        return replace(tensor, tie=(file.name, offset, dtype.code, shape))

    def _byte_count(self, name: str, entries: dict[str, str], key: str) -> int:
        digits = entries.get(key) or "0"
        if not (digits.isascii() and digits.isdigit()) or len(digits) > _MOST_DIGITS_IN_AN_OFFSET:
            raise self._damaged(name, f"the {key} of its external data is not a number of bytes")
        return int(digits)

    def _passes_checksum(self, checksum: str, file: Input, offset: int, length: int) -> bool:
        """The standard asks for the SHA-1 of the file, but a writer may give the tensor's SHA-1."""
        if len(checksum) != _SHA1_DIGITS:
            return True
        if self._sha1(file, 0, file.size) == checksum.lower():
            return True
        return self._sha1(file, offset, offset + length) == checksum.lower()

    def _sparse(self, name: str, message: Message) -> Tensor:
        shape = tuple(message.dims)
        self._source.check_shape(name, shape)
        values = self._dense(name, message.values)
        if values.size or message.indices.data_type:
            indices = self._dense(name, message.indices)
        else:
            indices = from_array(np.zeros(0, np.int64))
        for part in (values, indices):
            if why_unreadable(part):
                return part

        # Each value has either its position in row-major order, or an index for each axis.
        fitting_shapes = [(values.size,), (values.size, len(shape))]
        if indices.dtype.kind not in ("int", "uint") or indices.shape not in fitting_shapes:
            raise self._damaged(name, "its sparse indices do not fit its values")
        if values.size and 0 in shape:  # an empty tensor is never read, so this cannot wait
            raise self._damaged(name, "a sparse index is outside its shape")
        if values.dtype is STRING:
            self._source.count_output(PYTHON_STRING_OVERHEAD * math.prod(shape))

        if len(indices.shape) == 1:
            positions = indices
        elif shape:
            columns = [_column(indices, axis) for axis in range(len(shape))]
            positions = sparse.flat_positions(self._source, name, shape, columns)
        else:  # a scalar has only the position 0
            positions = from_array(np.zeros(values.size, np.int64))
        return sparse.dense(self._source, name, shape, self._each_once(name, positions), values)

    def _each_once(self, name: str, positions: Tensor) -> Tensor:
        """The same positions, whose first read refuses a repeated position, as ONNX forbids it."""

        @cache
        def check() -> None:
            if len(np.unique(to_array(positions))) < positions.size:
                raise self._damaged(name, "a sparse index is given twice")

        def read_into(start: int, buffer: memoryview) -> None:
            check()
            positions.read_into(start, buffer)

        return replace(positions, read_into=read_into)


def _column(matrix: Tensor, column: int) -> Tensor:
    height, width = matrix.shape

    def elements(start: int, stop: int) -> Array:
        return read_elements(matrix, start * width, stop * width)[column::width]

    return from_elements(matrix.dtype, (height,), elements)


def _sha1(file: Input, start: int, stop: int) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for offset in range(start, stop, MIB):
        digest.update(file.read(offset, min(MIB, stop - offset)))
    return digest.hexdigest()
