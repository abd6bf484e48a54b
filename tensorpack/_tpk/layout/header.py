"""The declarations of the header and the record, and the header's rules (SPEC.md, 7 to 15)."""

from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

import numpy as np
from construct import Bytes, Int8ul, Int16ul, Int32ul, Int64ul, Struct

from tensorpack._base.checksum import crc32
from tensorpack._base.errors import Code, TensorPackError, refusal
from tensorpack._base.signatures import MAGIC

HEADER = Struct(
    "magic" / Bytes(8),
    "version" / Int16ul,
    "record_size" / Int16ul,
    "features" / Int32ul,
    "file_size" / Int64ul,
    "tensor_count" / Int32ul,
    "dim_count" / Int32ul,
    "names_size" / Int32ul,
    "attrs_size" / Int32ul,
    "checksum_count" / Int32ul,
    "metadata_size" / Int32ul,
    "alignment" / Int32ul,
    "block_size" / Int32ul,
    "index_crc" / Int32ul,
    "header_crc" / Int32ul,
)
RECORD = Struct(
    "offset" / Int64ul,
    "length" / Int64ul,
    "first_checksum" / Int32ul,
    "attrs_size" / Int32ul,
    "dtype" / Int16ul,
    "rank" / Int8ul,
    "byte_order" / Int8ul,
    "memory_order" / Int8ul,
    "encoding" / Int8ul,
    "reserved" / Int16ul,
)
# NumPy decodes all the records at once, where construct would parse them one at a time.
RECORD_DTYPE = np.dtype([(field.name, f"<u{field.sizeof()}") for field in RECORD.subcons])

HEADER_SIZE: int = HEADER.sizeof()
_DIMENSION_SIZE = 8
_CHECKSUM_SIZE = 4
STRING_END_SIZE = 8  # a string tensor starts with the end offset of each of its strings
RAW_ENCODING = 0  # the stored bytes are the elements themselves
COMPRESSED_ENCODING = 1  # the stored bytes are frames of byte planes: see `frames`

# What a canonical writer uses unless it is asked otherwise (SPEC.md, section 9).
VERSION = 1
ALIGNMENT = 64
BLOCK_SIZE = 256 << 10

# The format's limits (SPEC.md, sections 2 and 8).
MAX_ALIGNMENT = 1 << 30
_MIN_BLOCK_SIZE = 64
_MAX_BLOCK_SIZE = 1 << 26
MAX_NUMBER = 2**53 - 1
MAX_RANK = 32
MAX_NAME = 4096
MAX_TENSORS = 10_000_000
_MAX_INDEX = 1 << 30

_RECORD_SIZE_UNIT = 8
_HEADER_CRC_OFFSET = HEADER_SIZE - _CHECKSUM_SIZE


class TableSizes(NamedTuple):
    """The size in bytes of each table of the index, in file order."""

    records: int
    dimensions: int
    names: int
    attributes: int
    checksums: int


@dataclass(frozen=True)
class Header:
    """The fields of the header, apart from the magic and the header's own checksum."""

    version: int
    record_size: int
    features: int
    file_size: int
    tensor_count: int
    dim_count: int
    names_size: int
    attrs_size: int
    checksum_count: int
    metadata_size: int
    alignment: int
    block_size: int
    index_crc: int

    @property
    def table_sizes(self) -> TableSizes:
        return TableSizes(
            records=self.tensor_count * self.record_size,
            dimensions=self.dim_count * _DIMENSION_SIZE,
            names=self.names_size,
            attributes=self.attrs_size,
            checksums=self.checksum_count * _CHECKSUM_SIZE,
        )

    @property
    def index_size(self) -> int:
        return sum(self.table_sizes)

    @property
    def index_end(self) -> int:
        """The offset in the file of the first byte after the index."""
        return HEADER_SIZE + self.index_size


def build_header(header: Header) -> bytes:
    """The header's bytes, with the magic and the header's own checksum."""
    values = {"magic": MAGIC, **asdict(header)}
    without_checksum = HEADER.build({**values, "header_crc": 0})
    header_crc = crc32(without_checksum[:_HEADER_CRC_OFFSET])
    return bytes(HEADER.build({**values, "header_crc": header_crc}))


def parse_header(file: str, head: bytes) -> Header:
    """The checked header of the file that starts with `head` (rules 7 to 13)."""
    if len(head) < HEADER_SIZE:
        cause = f"the file is cut short within its header ({len(head)} of {HEADER_SIZE} bytes)"
        raise damaged("truncated", file, cause)
    parsed = HEADER.parse(head[:HEADER_SIZE])
    if parsed.magic != MAGIC or parsed.header_crc != crc32(head[:_HEADER_CRC_OFFSET]):
        raise damaged("damaged_header", file, "the header is damaged (it fails its checksum)")
    header = Header(*(parsed[field.name] for field in fields(Header)))

    _check_version(file, header)
    _check_fields(file, header)
    broken_limit = describe_broken_limit(header)
    if broken_limit:
        raise invalid("limit", file, broken_limit)
    if header.index_end > header.file_size:
        raise invalid("bad_header", file, "the header gives an index that is larger than the file")
    return header


def _check_version(file: str, header: Header) -> None:
    """Rules 9 and 10."""
    if header.version > VERSION:
        cause = (
            f"the file has format version {header.version}, "
            f"and this reader knows only version {VERSION}"
        )
        raise too_new("newer_version", file, cause)
    if header.features:
        cause = f"the file needs features that this reader lacks (bits {header.features:#x})"
        raise too_new("unknown_feature", file, cause)


def _check_fields(file: str, header: Header) -> None:
    """Rule 11."""
    holds_a_record = header.record_size >= RECORD_DTYPE.itemsize
    validity = {
        "version": header.version > 0,
        "record_size": holds_a_record and header.record_size % _RECORD_SIZE_UNIT == 0,
        "alignment": is_power_of_two(header.alignment, 1, MAX_ALIGNMENT),
        "block_size": is_power_of_two(header.block_size, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE),
        "metadata_size": header.metadata_size <= header.attrs_size,
    }
    for field, is_valid in validity.items():
        if not is_valid:
            cause = f"the header's {field} cannot be {getattr(header, field)}"
            raise invalid("bad_header", file, cause)


def is_power_of_two(number: int, least: int, most: int) -> bool:
    """Whether `number` is a power of two from `least` to `most`."""
    return least <= number <= most and number.bit_count() == 1


def describe_broken_limit(header: Header) -> str | None:
    """A clause that names the limit of the format that the header is past, if there is one."""
    limits = (
        ("the file's size", header.file_size, MAX_NUMBER),
        ("the number of tensors", header.tensor_count, MAX_TENSORS),
        ("the index's size", header.index_size, _MAX_INDEX),
    )
    for quantity, number, limit in limits:
        if number > limit:
            return f"{quantity}, {number:,}, is past the format's limit of {limit:,}"
    return None


def check_size(file: str, header: Header, size: int) -> None:
    """Refuse a file whose real size is not the size in its header (rules 14 and 15)."""
    if size == header.file_size:
        return
    difference = abs(size - header.file_size)
    amount = "1 byte" if difference == 1 else f"{difference:,} bytes"
    sizes = f"it has {size:,}, and its header says {header.file_size:,}"
    if size < header.file_size:
        raise damaged("truncated", file, f"the file is cut short by {amount} ({sizes})")
    raise damaged("trailing_data", file, f"the file is {amount} too long ({sizes})")


# The errors for a .tpk that cannot be read. Each of the three causes has its own next step.


def damaged(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for bytes that changed after they were written."""
    return refusal(code, file, cause, f"Copy the file again{or_run_doctor(file)}.")


def or_run_doctor(file: str) -> str:
    """The clause of an error's advice that the doctor itself leaves out."""
    return f", or run 'tensorpack doctor {file}'"


def invalid(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for a file that passes its checksums, and yet breaks a rule of the format."""
    advice = "The program that wrote the file is at fault, so the file must be written again."
    return refusal(code, file, cause, advice)


def too_new(code: Code, file: str, cause: str) -> TensorPackError:
    """The error for something that a later version of the format added."""
    return refusal(code, file, cause, "Upgrade tensorpack to read it.")
