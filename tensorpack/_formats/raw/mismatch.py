"""Refuse a dump whose size is not that of its described tensors, and give the likely reason."""

from tensorpack._base.errors import TensorPackError
from tensorpack._formats.raw.crlf import added_returns
from tensorpack._formats.raw.description import Described
from tensorpack._formats.raw.text import is_text
from tensorpack._io.input import Input
from tensorpack._source.options import RawLayout
from tensorpack._source.source import Source

_FLOATS_BY_WIDTH = {2: "float16 or bfloat16", 4: "float32", 8: "float64"}
_LONGEST_HEADER = 4096
_SAMPLE_BYTES = 4096


def check_byte_count(
    source: Source, layout: RawLayout, wanted: list[Described], found: int
) -> None:
    """Check a binary dump that has `found` bytes after its offset."""
    needed = sum(described.nbytes for described in wanted)
    if found != needed:
        reason = _reason_in_options(source.file, layout, found, needed)
        if reason is None:
            reason = _reason_in_tensors(source.file, layout.offset, wanted, found, needed)
        raise _mismatch(source, layout, f"{found:,} bytes", needed, reason)


def check_number_count(
    source: Source, layout: RawLayout, wanted: list[Described], found: int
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
    file: Input, offset: int, wanted: list[Described], found: int, needed: int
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


def _reason_in_count(wanted: list[Described], found: int, needed: int) -> str:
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


def _groups_that_explain(described: Described, missing: int) -> int | None:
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
