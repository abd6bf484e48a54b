"""Turn the ranked readings of a binary dump into a verdict, an explanation and a command."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorpack._analysis.doctor.headers import is_torch7_storage_header
from tensorpack._analysis.doctor.readings import Ranking, rank_readings
from tensorpack._analysis.doctor.repeats import count_repeats
from tensorpack._analysis.doctor.report import Candidate, Diagnosis, pack_command, type_text
from tensorpack._analysis.doctor.scored import decode_whole_elements
from tensorpack._analysis.doctor.sentences import (
    SAMPLE_LENGTH,
    range_sentence,
    repeats_sentences,
    text_mode_sentences,
)
from tensorpack._analysis.values import to_double
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._formats.raw.crlf import Restored, added_returns
from tensorpack._io.input import Input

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
    repeats = count_repeats(file, best)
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
