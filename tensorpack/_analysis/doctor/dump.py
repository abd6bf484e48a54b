"""Explain a headerless dump, of text or of bytes, without its model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensorpack._analysis.doctor.readings import (
    Ranking,
    decode_whole_elements,
    is_torch7_storage_header,
    rank_readings,
)
from tensorpack._analysis.doctor.report import (
    SAMPLE_LENGTH,
    Candidate,
    Diagnosis,
    pack_command,
    range_sentence,
    repeats_sentences,
    text_mode_sentences,
    type_text,
)
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import TensorPackError
from tensorpack._formats.raw.crlf import Restored, added_returns
from tensorpack._formats.raw.text import Numbers, is_text, title_size
from tensorpack._io.input import MIB, Input
from tensorpack._tensor.core import CHUNK

# How many bytes at each end of a file are tested for being text.
_HEAD_BYTES = 4096
_TAIL_BYTES = 256
# Programs print a float32 with anything from the 6 digits of C's %g to the 17 of a double.
_PRINTED_DIGITS = range(6, 18)
# Smaller magnitudes are within the range of int64, and so of float32 too.
_ALWAYS_IN_RANGE = 2.0**63


def diagnose_dump(file: Input) -> Diagnosis:
    return diagnose_if_text(file) or diagnose_binary(file)


def diagnose_if_text(file: Input) -> Diagnosis | None:
    """The diagnosis of a text dump, or None if the dump is binary."""
    if not is_text(file.head(_HEAD_BYTES)):
        return None
    try:
        return _diagnose_text(file)
    except TensorPackError as error:
        if error.code != "bad_source":
            raise
        if not _ends_as_text(file):
            return None  # Only the header is text.
        sentences = f"This is text, but not a list of numbers: {error.cause}. {error.advice}"
        return Diagnosis(ok=False, verdict="noise", explanation=(sentences,))


def _ends_as_text(file: Input) -> bool:
    tail_size = min(file.size, _TAIL_BYTES)
    return is_text(bytes(file.read(file.size - tail_size, tail_size)))


def _diagnose_text(file: Input) -> Diagnosis:
    offset = title_size(file)
    numbers = Numbers(file, offset)
    numbers.refuse_decimal_commas()
    if not numbers.count:
        sentence = "This is text with no numbers in it."
        return Diagnosis(ok=False, verdict="noise", explanation=(sentence,))

    sample = numbers.read(0, min(numbers.count, SAMPLE_LENGTH))
    dtype = _type_for(numbers, sample)
    fit = f"They fit in {dtype}."
    if numbers.whole and dtype == "float64":
        fit = "Some are too large for any integer type, and float64 rounds those."
    reading = Candidate(
        dtype, "little", offset, numbers.count, encoding="ascii", crlf=False, score=None
    )
    after_title = f", after a title of {offset:,} bytes" if offset else ""
    explanation = (
        f"This is {numbers.count:,} numbers written as text{after_title}. {fit} "
        f"{range_sentence(sample)}",
        "A program that reads the text as binary gets nonsense. Torch7 writes text unless the "
        "file's binary() is called.",
    )
    command = pack_command(file.name, [f"weights:{dtype}:{numbers.count}"], reading)
    return Diagnosis(
        ok=True, verdict="dump", explanation=explanation, command=command, candidates=(reading,)
    )


def _type_for(numbers: Numbers, sample: Array) -> str:
    """The likeliest type whose range holds every number. If there is none, that is refused."""
    if numbers.whole:
        narrower = ["int64", "uint64"]
    elif _were_printed_from_float32(sample):
        narrower = ["float32"]
    else:
        narrower = []
    for dtype in narrower:
        with suppress(TensorPackError):
            _check_range(numbers, dtype)
            return dtype
    _check_range(numbers, "float64")
    return "float64"


def _check_range(numbers: Numbers, dtype: str) -> None:
    if numbers.largest < _ALWAYS_IN_RANGE:
        return
    for start in range(0, numbers.count, CHUNK):
        numbers.read(start, min(start + CHUNK, numbers.count), BY_NAME[dtype])


def _were_printed_from_float32(values: Array) -> bool:
    """Whether each value is what printing some float32 gives, so that float32 loses nothing."""
    with np.errstate(all="ignore"):
        nearest_singles = values.astype(np.float32)
    return all(map(_prints_as, nearest_singles.tolist(), values.tolist()))


def _prints_as(single: float, printed: float) -> bool:
    if math.isnan(printed):
        return True
    return any(float(f"{single:.{digits}g}") == printed for digits in _PRINTED_DIGITS)


# Turn the ranked readings of a binary dump into a verdict, an explanation and a command.

_MOST_CANDIDATES = 5
# Scores that are closer than this many bits give odds of less than 32 to 1: too close to call.
_AMBIGUOUS_MARGIN = 5.0
# Among the many readings of random bytes, one may score a few bits by luck. To count as weights, a
# reading needs more than that, and a share of the bits that real weights give for each byte.
_LEAST_SCORE = 12
_LEAST_SCORE_PER_BYTE = 1 / 16

# By chance, one LF in 256 follows a CR. So each CR LF is 8 bits of evidence for a text-mode
# transfer, and four of them with no lone LF leave no doubt.
_BITS_PER_RETURN = 8
_RETURNS_THAT_PROVE_TEXT_MODE = 4

# A UTF-8 decoder puts this character in place of bytes that are not UTF-8, as most of a dump's are.
_REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}".encode()
_BYTES_SEARCHED_FOR_REPLACEMENTS = 4096

# No weight is this large. A misreading is described if a notable share of its values are.
_ABSURD_MAGNITUDE = 1e30
_NOTABLE_ABSURD_SHARE = 0.02


def diagnose_binary(original: Input) -> Diagnosis:
    file, ranking = _rank_with_likelier_line_ends(original)
    unreadable = _diagnose_unreadable(file, ranking)
    if unreadable is not None:
        return unreadable

    best = ranking.readings[0].candidate
    repeats = _count_repeats(file, best)
    diagnosis = Diagnosis(
        ok=not best.crlf,
        verdict="dump",
        explanation=(),
        code="text_mode" if best.crlf else None,
        candidates=tuple(reading.candidate for reading in ranking.readings[:_MOST_CANDIDATES]),
        repeats=repeats,
    )
    if ranking.breaks_at is not None:
        explanation = _explain_mixed(best, ranking.breaks_at)
        return replace(diagnosis, ok=False, verdict="mixed", explanation=explanation)

    rivals = _close_rivals(ranking)
    added_count = original.size - file.size
    return replace(
        diagnosis,
        verdict="ambiguous" if rivals else "dump",
        explanation=tuple(_explain(file, best, rivals, repeats, added_count)),
        command=_recovery_command(file, best, repeats),
    )


def _rank_with_likelier_line_ends(file: Input) -> tuple[Input, Ranking]:
    """The file, with a text-mode transfer undone if one is likely, and the readings of that."""
    added_count = added_returns(file)
    if not added_count:
        return file, rank_readings(file, crlf=False)
    restored = Restored(file)
    restored_ranking = rank_readings(restored, crlf=True)
    if added_count < _RETURNS_THAT_PROVE_TEXT_MODE:
        plain_ranking = rank_readings(file, crlf=False)
        # Few dumps have been through such a transfer, so the first CR only evens the odds.
        evidence_of_transfer = _BITS_PER_RETURN * (added_count - 1)
        if _best_score(plain_ranking) >= _best_score(restored_ranking) + evidence_of_transfer:
            return file, plain_ranking
    return restored, restored_ranking


def _best_score(ranking: Ranking) -> float:
    return ranking.readings[0].score if ranking.readings else 0


def _diagnose_unreadable(file: Input, ranking: Ranking) -> Diagnosis | None:
    """The diagnosis of a dump from which no weights can be had, or None for any other dump."""
    if not ranking.sampled_bytes:
        explanation = (
            "Every part of the file that was sampled is zero, as after a crash or an unfinished "
            "download.",
            "Copy the file again.",
        )
        return Diagnosis(ok=False, verdict="damaged", explanation=explanation, code="zero_filled")
    if _was_decoded_as_utf8(file):
        explanation = (
            "The file was opened as UTF-8 text and saved again. That replaced many of its bytes, "
            "and cannot be undone.",
            "Copy the original again, in binary mode.",
        )
        return Diagnosis(ok=False, verdict="damaged", explanation=explanation, code="text_mode")
    least_score = max(_LEAST_SCORE, ranking.sampled_bytes * _LEAST_SCORE_PER_BYTE)
    if _best_score(ranking) < least_score and ranking.breaks_at is None:
        explanation = (
            "The bytes do not look like weights in any type or byte order. They may be compressed, "
            "encrypted or random, or too few to judge.",
            "If you have the model, try --against.",
        )
        return Diagnosis(ok=False, verdict="noise", explanation=explanation)
    return None


def _was_decoded_as_utf8(file: Input) -> bool:
    head = file.head(_BYTES_SEARCHED_FOR_REPLACEMENTS)
    # A header of text may hold a few, so it takes more than 8, and one in every 100 bytes on top.
    return head.count(_REPLACEMENT_CHARACTER) > 8 + len(head) // 100


def _close_rivals(ranking: Ranking) -> list[Candidate]:
    """The other readings that score almost as well as the best."""
    return [
        reading.candidate
        for reading in ranking.readings[1:_MOST_CANDIDATES]
        if _best_score(ranking) - reading.score < _AMBIGUOUS_MARGIN
    ]


def _trailer_size(file: Input, reading: Candidate) -> int:
    """How many bytes follow the reading's last whole value."""
    return file.size - reading.offset - BY_NAME[reading.dtype].nbytes(reading.count)


def _recovery_command(file: Input, reading: Candidate, repeats: int) -> str:
    """The command that packs the values. Of several copies, it takes only the last."""
    copy_length = reading.count // repeats
    earlier_copies_size = BY_NAME[reading.dtype].nbytes(reading.count - copy_length)
    last_copy = replace(reading, offset=reading.offset + earlier_copies_size)
    weights = f"weights:{reading.dtype}:{copy_length}"
    trailer_size = _trailer_size(file, reading)
    if not trailer_size:
        return pack_command(file.name, [weights], last_copy)
    trailer = f"rest:uint8:{trailer_size}"
    return pack_command(file.name, [weights, trailer], last_copy, exclude="rest")


def _reading_text(reading: Candidate) -> str:
    stored_as = type_text(reading.dtype, reading.byteorder, reading.encoding)
    return f"{stored_as} from byte {reading.offset:,}"


def _explain_mixed(best: Candidate, breaks_at: int) -> tuple[str, ...]:
    return (
        f"No single reading fits the whole file. Most of it reads as {_reading_text(best)}, but "
        f"the part at byte {breaks_at:,} does not.",
        "The file may mix types, have a header for each tensor, or have lost bytes in a transfer. "
        "If you have the model, --against finds each tensor.",
    )


def _explain(
    file: Input, best: Candidate, rivals: Sequence[Candidate], repeats: int, added_count: int
) -> Iterator[str]:
    yield _describe(file, best, is_certain=not rivals)
    if best.crlf:
        yield text_mode_sentences(added_count)
    elif BY_NAME[best.dtype].kind == "float":
        yield from _describe_misreading(file, best)
    if repeats > 1:
        yield repeats_sentences(repeats, best.count // repeats)
    trailer_size = _trailer_size(file, best)
    if trailer_size:
        left_over = "1 byte is" if trailer_size == 1 else f"{trailer_size} bytes are"
        yield f"{left_over} left over at the end: the file has a trailer, or was cut short."
    if rivals:
        yield (
            f"The bytes fit about as well as {' or '.join(map(_reading_text, rivals))}. "
            "Choose the reading that has the count that you expect, or use --against."
        )


def _describe(file: Input, reading: Candidate, *, is_certain: bool) -> str:
    verb = "is" if is_certain else "may be"
    stored_as = type_text(reading.dtype, reading.byteorder, reading.encoding)
    statement = f"This {verb} {reading.count:,} values of {stored_as}"
    if is_torch7_storage_header(file.head(reading.offset)):
        statement += f" after a {reading.offset:,}-byte Torch7 object header"
    elif reading.offset:
        statement += f" after a {reading.offset:,}-byte header"
    sample = _first_values(file, reading.offset, BY_NAME[reading.dtype], reading.byteorder)
    return f"{statement}. {range_sentence(sample)}"


def _describe_misreading(file: Input, best: Candidate) -> Iterator[str]:
    """What the usual wrong reading gives, if it is absurd, so that a user knows their symptom."""
    # Most programs assume little-endian float32 with no header. If that is right, then the user's
    # program probably assumed big-endian.
    is_usual = (best.dtype, best.byteorder, best.offset) == ("float32", "little", 0)
    wrong_order = "big" if is_usual else "little"
    misread = _first_values(file, 0, BY_NAME["float32"], wrong_order)
    absurd_count = np.count_nonzero(np.abs(misread) > _ABSURD_MAGNITUDE)
    if absurd_count > _NOTABLE_ABSURD_SHARE * len(misread):
        absurd_share = absurd_count / len(misread)
        nan_share = np.count_nonzero(np.isnan(misread)) / len(misread)
        yield (
            f"If it is misread as {wrong_order}-endian float32 from byte 0, {absurd_share:.0%} of "
            f"the values exceed 1e30 and {nan_share:.1%} are NaN."
        )


def _first_values(file: Input, offset: int, dtype: DType, byteorder: str) -> Array:
    size = min(dtype.nbytes(SAMPLE_LENGTH), file.size - offset)
    return to_double(decode_whole_elements(bytes(file.read(offset, size)), dtype, byteorder))


# Find out whether a dump holds the same values several times over.

# A copy stands for a model's whole storage, written once for each weight or bias. No model has
# fewer values than this, or more layers.
_FEWEST_VALUES_PER_COPY = 64
_MOST_COPIES = 4096

# A wrong number of copies is nearly always refuted by the first bytes of the second copy.
_GLANCE_BYTES = 4096
# A constant or a short pattern also repeats, but has no more distinct bytes than one double.
_MOST_BYTES_IN_PATTERN = 8


def _count_repeats(file: Input, reading: Candidate) -> int:
    """How many equal copies the reading's values are. A constant or a short pattern counts as 1."""
    size = BY_NAME[reading.dtype].nbytes(reading.count)
    most_copies = min(reading.count // _FEWEST_VALUES_PER_COPY, _MOST_COPIES)
    for copies in range(most_copies, 1, -1):
        if reading.count % copies == 0 and _has_period(file, reading.offset, size, size // copies):
            return copies
    return 1


def _has_period(file: Input, offset: int, size: int, period: int) -> bool:
    """Whether the `size` bytes at `offset` are varied, and repeat every `period` bytes."""
    glance = file.read(offset, min(period, _GLANCE_BYTES))
    if len(set(glance)) <= _MOST_BYTES_IN_PATTERN:
        return False
    if glance != file.read(offset + period, len(glance)):
        return False
    last_copy_start = offset + size - period
    for start in range(offset, last_copy_start, MIB):
        length = min(MIB, last_copy_start - start)
        if file.read(start, length) != file.read(start + period, length):
            return False
    return True
