"""A headerless dump, whose tensors the user names with `pack --raw`.

A binary dump is read in place, through `crlf` if a text-mode transfer changed it. A text dump is
read by `text`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tensorpack._base.dtypes import STRING, Array, DType, lookup
from tensorpack._base.errors import TensorPackError, reworded
from tensorpack._formats.raw.crlf import Restored, added_returns
from tensorpack._formats.raw.text import Numbers, is_text
from tensorpack._formats.table import Abilities
from tensorpack._io.input import Input
from tensorpack._source.source import RawLayout, Source
from tensorpack._tensor.core import ByteOrder, Order, Shape, Tensor, from_elements, stored

# Parse and check the `--raw` options.

_BYTE_ORDERS: dict[str, ByteOrder] = {"little": "little", "big": "big"}
_ORDERS: dict[str, Order] = {"C": "C", "F": "F"}

# A name may have colons of its own. An empty shape is a scalar.
_DIMENSIONS = r"\d{1,18}([xX×,]\d{1,18})*"
_NAME_DTYPE_SHAPE = re.compile(rf"(?P<name>.+):(?P<dtype>\w+):(?P<shape>{_DIMENSIONS}|scalar|)")


@dataclass(frozen=True)
class _Described:
    """A tensor that the user says is in the dump."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)


def _parse_description(source: Source, layout: RawLayout) -> list[_Described]:
    """The tensors of a dump, in the order in which it holds them."""
    if layout.byteorder not in _BYTE_ORDERS:
        raise _misuse(source, f"raw_byteorder is {layout.byteorder!r}", "Use 'little' or 'big'.")
    if layout.order not in _ORDERS:
        raise _misuse(source, f"raw_order is {layout.order!r}", "Use 'C' or 'F'.")
    by_name: dict[str, _Described] = {}
    for text in layout.tensors:
        described = _parse_tensor(source, text)
        name = described.name
        dtype = described.dtype
        if dtype is STRING or (layout.ascii and dtype.kind == "complex"):
            cause = f"{name!r} cannot be read as {dtype.name}"
            raise _misuse(source, cause, "Use a type of real numbers.")
        if name in by_name:
            raise _misuse(source, f"--raw names {name!r} twice", "Give each tensor its own name.")
        source.check_shape(name, described.shape)
        by_name[name] = described
    return list(by_name.values())


def _parse_tensor(source: Source, text: object) -> _Described:
    parts = _NAME_DTYPE_SHAPE.fullmatch(str(text))
    if parts is None:
        cause = f"--raw {text!r} is not NAME:DTYPE:SHAPE"
        raise _misuse(source, cause, "Write it like conv1.weight:float32:16x3x5x5.")
    try:
        dtype = lookup(parts["dtype"])
    except TensorPackError as error:
        raise reworded(error, file=source.name) from None
    shape = tuple(int(digits) for digits in re.findall(r"\d+", parts["shape"]))
    return _Described(parts["name"], dtype, shape)


def _misuse(source: Source, cause: str, advice: str) -> TensorPackError:
    return source.error(cause, "bad_argument", advice)


# Add the described tensors to a source.


def read(source: Source) -> None:
    layout = source.options.raw
    assert layout is not None
    wanted = _parse_description(source, layout)
    file = source.file
    if layout.crlf and not layout.ascii:  # In text, a CR is only one more separator.
        file = Restored(file)
    if not isinstance(layout.offset, int) or not 0 <= layout.offset <= file.size:
        cause = f"--raw-offset is {layout.offset!r}, and the dump has {file.size:,} bytes"
        raise source.error(cause, "bad_argument", "Give a number of bytes within the dump.")

    read_tensors = _text_tensors if layout.ascii else _binary_tensors
    for described, tensor in zip(wanted, read_tensors(source, file, layout, wanted), strict=True):
        source.add(described.name, tensor)


def _binary_tensors(
    source: Source, file: Input, layout: RawLayout, wanted: list[_Described]
) -> Iterator[Tensor]:
    _check_byte_count(source, layout, wanted, file.size - layout.offset)
    byteorder = _BYTE_ORDERS[layout.byteorder]
    order = _ORDERS[layout.order]
    offset = layout.offset
    for described in wanted:
        yield stored(file.read_into, offset, described.dtype, described.shape, byteorder, order)
        offset += described.nbytes


def _text_tensors(
    source: Source, file: Input, layout: RawLayout, wanted: list[_Described]
) -> Iterator[Tensor]:
    numbers = Numbers(file, layout.offset)
    if any(described.dtype.kind == "float" for described in wanted):
        numbers.refuse_decimal_commas()
    _check_number_count(source, layout, wanted, numbers.count)
    first = 0
    for described in wanted:
        elements = partial(_read_elements, numbers, first, described.dtype)
        yield from_elements(described.dtype, described.shape, elements, _ORDERS[layout.order])
        first += described.size


def _read_elements(numbers: Numbers, first: int, dtype: DType, start: int, stop: int) -> Array:
    """A range of the elements of the tensor that begins with number `first`."""
    return numbers.read(first + start, first + stop, dtype)


ABILITIES = Abilities(read=read)


# Refuse a dump whose size is not that of its described tensors, and give the likely reason.

_FLOATS_BY_WIDTH = {2: "float16 or bfloat16", 4: "float32", 8: "float64"}
_LONGEST_HEADER = 4096
_SAMPLE_BYTES = 4096


def _check_byte_count(
    source: Source, layout: RawLayout, wanted: list[_Described], found: int
) -> None:
    """Check a binary dump that has `found` bytes after its offset."""
    needed = sum(described.nbytes for described in wanted)
    if found != needed:
        reason = _reason_in_options(source.file, layout, found, needed)
        if reason is None:
            reason = _reason_in_tensors(source.file, layout.offset, wanted, found, needed)
        raise _mismatch(source, layout, f"{found:,} bytes", needed, reason)


def _check_number_count(
    source: Source, layout: RawLayout, wanted: list[_Described], found: int
) -> None:
    """Check a text dump that has `found` numbers after its offset."""
    needed = sum(described.size for described in wanted)
    if found != needed:
        reason = _reason_in_count(wanted, found, needed)
        raise _mismatch(source, layout, f"{found:,} numbers", needed, reason)


def _mismatch(
    source: Source, layout: RawLayout, found: str, needed: int, reason: str
) -> TensorPackError:
    after = f" after byte {layout.offset:,}" if layout.offset else ""
    cause = f"the dump has {found}{after}, and the --raw tensors need {needed:,}"
    advice = f"{reason} Run 'tensorpack doctor {source.name}' to see how it reads."
    return source.error(cause, "bad_argument", advice)


def _reason_in_options(file: Input, layout: RawLayout, found: int, needed: int) -> str | None:
    """The option that would make the dump fit if it were added or dropped."""
    if is_text(file.head(_SAMPLE_BYTES)):
        return "The dump is text: add --raw-ascii."
    if layout.crlf and file.size - layout.offset == needed:
        return "The dump fits as it is: drop --raw-crlf."
    if not layout.crlf and found > needed and added_returns(file) == found - needed:
        return "A text-mode transfer put a CR before each LF: add --raw-crlf."
    if layout.offset and found + layout.offset == needed:
        return "The dump fits with no header: drop --raw-offset."
    return None


def _reason_in_tensors(
    file: Input, offset: int, wanted: list[_Described], found: int, needed: int
) -> str:
    """What may be wrong with the tensors' types and shapes. Counts are of bytes."""
    extra = found - needed
    if extra > 0 and _divides(needed, found) and _repeats(file, offset, needed):
        return (
            f"The dump holds the same values {found // needed} times, as when a flat storage is "
            f"written once for each layer: keep the last copy with --raw-offset {offset + extra}."
        )
    value_count = sum(described.size for described in wanted)
    if _divides(value_count, found) and found // value_count in _FLOATS_BY_WIDTH:
        width = found // value_count
        return f"That is {width} bytes a value: the type may be {_FLOATS_BY_WIDTH[width]}."
    if 0 < extra <= _LONGEST_HEADER:
        return (
            f"If the {extra:,} extra bytes are a header, use --raw-offset {offset + extra}. "
            "If they are a bias or another tensor, name it too."
        )
    widths = {described.dtype.bits // 8 for described in wanted}
    if len(widths) == 1:
        width = widths.pop()
        if _divides(width, found):
            return _reason_in_count(wanted, found // width, value_count)
    if extra > 0:
        return "A tensor may be missing from the list."
    return "The file may be cut short."


def _reason_in_count(wanted: list[_Described], found: int, needed: int) -> str:
    """What may be wrong with the tensors' shapes. Counts are of values."""
    if found > needed:
        return (
            f"The dump has {_values(found - needed)} too many: a header, a bias or a layer may be "
            "missing from the list."
        )
    missing = needed - found
    for described in wanted:
        groups = _groups_that_explain(described, missing)
        if groups is not None:
            return (
                f"The dump fits if {described.name!r} has {groups} groups, which makes its second "
                f"dimension {described.shape[1] // groups}."
            )
    return f"The dump lacks {_values(missing)}: a shape is too large, or the file is cut short."


def _groups_that_explain(described: _Described, missing: int) -> int | None:
    """The number of groups with which a convolution's weight has `missing` values fewer."""
    grouped_size = described.size - missing
    if len(described.shape) <= 2 or not _divides(grouped_size, described.size):
        return None
    groups = described.size // grouped_size
    outputs, inputs = described.shape[:2]
    if _divides(groups, outputs) and _divides(groups, inputs):
        return groups
    return None


def _repeats(file: Input, offset: int, period: int) -> bool:
    size = min(period, _SAMPLE_BYTES)
    return file.read(offset, size) == file.read(offset + period, size)


def _divides(divisor: int, number: int) -> bool:
    return divisor > 0 and number % divisor == 0


def _values(count: int) -> str:
    return "1 value" if count == 1 else f"{count:,} values"
