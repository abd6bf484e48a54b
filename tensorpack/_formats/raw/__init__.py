"""A headerless dump, whose tensors the user names with `pack --raw`.

`description` parses those names. A binary dump is read in place, through `crlf` if a text-mode
transfer changed it. A text dump is read by `text`, with the help of `words`. When the tensors do
not add up to the dump's size, `mismatch` guesses why.
"""

from collections.abc import Iterator
from functools import partial

from tensorpack._base.dtypes import Array, DType
from tensorpack._formats.raw.crlf import Restored
from tensorpack._formats.raw.description import BYTE_ORDERS, ORDERS, Described, parse_description
from tensorpack._formats.raw.mismatch import check_byte_count, check_number_count
from tensorpack._formats.raw.text import Numbers
from tensorpack._formats.table import Abilities
from tensorpack._io.input import Input
from tensorpack._source.options import RawLayout
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, from_elements, stored


def read(source: Source) -> None:
    layout = source.options.raw
    assert layout is not None
    wanted = parse_description(source, layout)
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
    source: Source, file: Input, layout: RawLayout, wanted: list[Described]
) -> Iterator[Tensor]:
    check_byte_count(source, layout, wanted, file.size - layout.offset)
    byteorder = BYTE_ORDERS[layout.byteorder]
    order = ORDERS[layout.order]
    offset = layout.offset
    for described in wanted:
        yield stored(file.read_into, offset, described.dtype, described.shape, byteorder, order)
        offset += described.nbytes


def _text_tensors(
    source: Source, file: Input, layout: RawLayout, wanted: list[Described]
) -> Iterator[Tensor]:
    numbers = Numbers(file, layout.offset)
    if any(described.dtype.kind == "float" for described in wanted):
        numbers.refuse_decimal_commas()
    check_number_count(source, layout, wanted, numbers.count)
    first = 0
    for described in wanted:
        elements = partial(_read_elements, numbers, first, described.dtype)
        yield from_elements(described.dtype, described.shape, elements, ORDERS[layout.order])
        first += described.size


def _read_elements(numbers: Numbers, first: int, dtype: DType, start: int, stop: int) -> Array:
    """A range of the elements of the tensor that begins with number `first`."""
    return numbers.read(first + start, first + stop, dtype)


ABILITIES = Abilities(read=read)
