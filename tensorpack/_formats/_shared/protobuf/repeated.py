"""Read a repeated field of numbers or strings lazily, however many items it has.

A writer may pack numbers into one sized field, give each number its own tag, or mix the two ways.
`add_runs` records the items as runs, each of which can be decoded without the others. The other
public functions turn a list of runs into the bytes of a tensor.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._formats._shared.byte_runs import LazyBytes, concatenated, file_range, on_demand
from tensorpack._formats._shared.protobuf.framing import (
    FIXED_WIDTHS,
    LONGEST_VARINT,
    SIZED,
    VARINT,
    VARINT_BITS,
    VARINT_CONTINUES,
    VARINT_MASK,
    WINDOW_SIZE,
    WireField,
    WireReader,
    damaged_field,
)
from tensorpack._io.input import Input

# Runs of items.

_VARINT_PATTERN = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_CONTINUING_BYTES = bytes(range(VARINT_CONTINUES, 0x100))
_STRING_END = np.dtype("<u8")


@dataclass(frozen=True, slots=True)
class ItemRun:
    """Neighbouring items of one field, between two offsets in the file."""

    start: int
    stop: int
    count: int
    tag_size: int = 0  # of the tag before each number, or 0 if the numbers are packed
    text_size: int = 0  # of all the strings, without their tags and sizes
    text_start: int = 0  # the offset of the first string's text


def add_runs(
    runs: list[ItemRun], reader: WireReader, field: WireField, item_type: int, message_stop: int
) -> int:
    """Add the items that start with `field` to `runs`, and return the offset after them.

    `item_type` is the wire type of one item. Numbers that have a tag each are taken many at a time,
    so the offset may lie beyond `field`.
    """
    if item_type == SIZED:
        _add_string(runs, field)
    elif field.wire_type != SIZED:
        runs.append(_tagged_numbers(reader, field, message_stop))
        return runs[-1].stop
    elif item_type == VARINT:
        runs.extend(_packed_varints(reader, field))
    else:
        count, spare_bytes = divmod(field.stop - field.body, FIXED_WIDTHS[item_type])
        if spare_bytes:
            raise damaged_field(reader.file, field.start)
        runs.append(ItemRun(field.body, field.stop, count))
    return field.stop


def _add_string(runs: list[ItemRun], field: WireField) -> None:
    """Extend the last run with a string, or start a new run if the last would grow too long."""
    size = field.stop - field.body
    last = runs[-1] if runs else None
    if last and last.stop == field.start and field.stop - last.start <= WINDOW_SIZE:
        text_size = last.text_size + size
        runs[-1] = replace(last, stop=field.stop, count=last.count + 1, text_size=text_size)
    else:
        runs.append(ItemRun(field.start, field.stop, 1, text_size=size, text_start=field.body))


def _tagged_numbers(reader: WireReader, first: WireField, message_stop: int) -> ItemRun:
    """The numbers from `first` on that have the same tag, as far as the window goes.

    There may be hundreds of millions, so a regular expression finds them rather than a loop.
    """
    tag = reader.read(first.start, first.body)
    width = FIXED_WIDTHS.get(first.wire_type)
    number = _VARINT_PATTERN if width is None else b".{%d}" % width
    pattern = re.compile(b"(?:%s%s)+" % (re.escape(tag), number), re.DOTALL)

    window, index = reader.window_at(first.start, first.stop - first.start)
    longest = min(message_stop - first.start, WINDOW_SIZE)
    match = pattern.match(window, index, index + longest)
    if match is None:
        raise reader.file.changed_error()
    size = match.end() - index
    # A tag is a varint too, so only half of the varints are numbers.
    count = size // (len(tag) + width) if width else _count_varints(match[0]) // 2
    return ItemRun(first.start, first.start + size, count, tag_size=len(tag))


def _packed_varints(reader: WireReader, field: WireField) -> Iterator[ItemRun]:
    """Cut a field of packed varints into short runs, each of which ends where a varint ends."""
    start = field.body
    while start < field.stop:
        data = reader.read(start, min(start + WINDOW_SIZE, field.stop))
        whole_varints = data.rstrip(_CONTINUING_BYTES)
        if not whole_varints:
            raise damaged_field(reader.file, start)
        stop = start + len(whole_varints)
        yield ItemRun(start, stop, _count_varints(whole_varints))
        start = stop


def _count_varints(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) < VARINT_CONTINUES))


def count_items(runs: Sequence[ItemRun]) -> int:
    return sum(run.count for run in runs)


def _read_run(file: Input, run: ItemRun) -> Array:
    return np.frombuffer(file.read(run.start, run.stop - run.start), np.uint8)


def fixed_bytes(file: Input, runs: Sequence[ItemRun], width: int) -> LazyBytes:
    """The little-endian bytes of numbers of a fixed width, such as floats."""

    def without_tags(run: ItemRun) -> bytes:
        tagged_numbers = _read_run(file, run).reshape(run.count, -1)
        return tagged_numbers[:, run.tag_size :].tobytes()

    parts = []
    for run in runs:
        if run.tag_size:
            parts.append(on_demand(run.count * width, partial(without_tags, run)))
        else:
            parts.append(file_range(file, run.start, run.stop))
    return concatenated(parts)


def varint_bytes(
    file: Input, runs: Sequence[ItemRun], width: int, check: Callable[[Array], None]
) -> LazyBytes:
    """The low `width` bytes of each varint, little-endian.

    `check` is first given the whole values, as uint64, so that it can refuse any that do not fit.
    """

    def narrowed(run: ItemRun) -> bytes:
        values = _decode_varints(file, run)
        check(values)
        return values.astype(f"<u{width}").tobytes()

    return concatenated([on_demand(run.count * width, partial(narrowed, run)) for run in runs])


def _decode_varints(file: Input, run: ItemRun) -> Array:
    """A run's varints as uint64. The loop is over the bytes of a varint, not over the varints."""
    data = _read_run(file, run)
    last_bytes = np.flatnonzero(data < VARINT_CONTINUES)
    lengths = np.diff(last_bytes, prepend=-1)
    if run.tag_size:  # every other varint is a tag
        last_bytes = last_bytes[1::2]
        lengths = lengths[1::2]
    if len(last_bytes) != run.count:
        raise file.changed_error()
    longest = int(lengths.max())
    if longest > LONGEST_VARINT:
        first_byte = int(last_bytes[lengths.argmax()]) - longest + 1
        raise damaged_field(file, run.start + first_byte)

    values = data[last_bytes].astype(np.uint64)  # a varint's last byte has its highest bits
    for distance in range(1, longest):
        lower_bits = data.take(last_bytes - distance, mode="clip") & VARINT_MASK
        values = np.where(lengths > distance, (values << VARINT_BITS) | lower_bits, values)
    return values


def string_bytes(file: Input, runs: Sequence[ItemRun]) -> LazyBytes:
    """Strings as SPEC.md stores them: the offset at which each one ends, and then their text."""
    ends = []
    texts = []
    text_before = 0
    for run in runs:
        make_ends = partial(_string_ends, file, run, text_before)
        ends.append(on_demand(run.count * _STRING_END.itemsize, make_ends))
        if run.count == 1:  # a string with a run to itself may be too long to hold in memory
            texts.append(file_range(file, run.text_start, run.stop))
        else:
            texts.append(on_demand(run.text_size, partial(_joined_strings, file, run)))
        text_before += run.text_size
    return concatenated(ends + texts)


def _string_ends(file: Input, run: ItemRun, text_before: int) -> bytes:
    sizes = [run.text_size] if run.count == 1 else [len(text) for text in _strings(file, run)]
    ends = text_before + np.cumsum(sizes, dtype=np.int64)
    return ends.astype(_STRING_END).tobytes()


def _joined_strings(file: Input, run: ItemRun) -> bytes:
    return b"".join(_strings(file, run))


def _strings(file: Input, run: ItemRun) -> list[bytes]:
    data = _read_run(file, run).tobytes()
    fields = WireReader.of_bytes(data).fields(0, len(data))
    strings = [data[field.body : field.stop] for field in fields]
    if len(strings) != run.count or sum(map(len, strings)) != run.text_size:
        raise file.changed_error()
    return strings
