"""Rank the readings of a binary dump. A reading is an element type, a byte order and an offset.

A score is in bits: the logarithm of how much likelier the bytes are as weights, read in that way,
than as random bytes. So scores add up, and a feature that is rare among dumps costs a few bits.

The ranking takes three steps. Every type and byte order is scored on a sample of the file, at each
offset within one element. The best few readings then look for a header. Last, the mantissas
decide between float16 and bfloat16.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorpack._analysis.doctor.evidence import MANTISSA_BITS, header_evidence, weight_evidence
from tensorpack._analysis.doctor.report import Candidate
from tensorpack._analysis.values import to_double
from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._io.input import Input
from tensorpack._tensor.codec import decode
from tensorpack._tensor.core import ByteOrder

# A reading of a binary dump with its score, which each step of the ranking passes to the next.

_BYTE_ORDERS: tuple[ByteOrder, ...] = ("little", "big")


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    score: float  # in bits; the candidate carries it too, rounded for the user
    run_evidence: Array  # the bits of evidence from each run of the sample


def _rescored(reading: Scored, score: float) -> Scored:
    candidate = replace(reading.candidate, score=round(score, 1))
    return Scored(candidate, score, reading.run_evidence)


def _best_first(readings: Iterable[Scored]) -> list[Scored]:
    return sorted(readings, key=lambda reading: reading.score, reverse=True)


def byte_orders_of(dtype: DType) -> tuple[ByteOrder, ...]:
    """The byte orders that are worth trying. A type of single bytes reads the same in both."""
    return _BYTE_ORDERS if dtype.word > 1 else ("little",)


def decode_whole_elements(raw: bytes, dtype: DType, byteorder: str) -> Array:
    """The values that the bytes hold. A part of an element at the end is ignored."""
    count = len(raw) // dtype.word
    return decode(np.frombuffer(raw, np.uint8, count * dtype.word), dtype, count, byteorder)


# Find where a dump's header ends and its values begin.

# Room for a header of 4 kB, and for enough values after it to show their scale.
_HEAD_BYTES = 4096 + 512
# The runner-up is kept so that `doctor` can say when the header's length is in doubt.
_OFFSETS_KEPT = 2

# What a header costs a reading, besides the bits that it takes to give the header's length.
_HEADER_COST = 4.0
# Random bytes would hardly ever end in the number of values that follow them.
_COUNT_IN_HEADER_EVIDENCE = 24.0
# A header may hold that number, or the dimensions, as integers of these sizes.
_INTEGER_SIZES = (4, 8)
_MOST_DIMENSIONS = 5

# The class name of a storage, and then its length in 4 or 8 bytes.
_TORCH7_STORAGE_HEADER = re.compile(rb"torch\.\w+Storage(.{4}|.{8})\Z", re.DOTALL)


def is_torch7_storage_header(header: bytes) -> bool:
    """Whether these are the bytes that Torch7's writeObject puts before a storage's values."""
    return _TORCH7_STORAGE_HEADER.search(header) is not None


def _with_likeliest_headers(reading: Scored, head: bytes, *, search: bool) -> list[Scored]:
    """The reading with its likeliest offsets, which differ from its own by whole elements.

    `head` is the start of the file. Without `search`, the reading keeps its offset, and is only
    scored in the same way as the others.
    """
    first = reading.candidate
    dtype = BY_NAME[first.dtype]
    values = decode_whole_elements(head[first.offset :], dtype, first.byteorder)
    gains = header_evidence(values if search else values[:1], dtype)
    choices = []
    for skipped, gain in enumerate(gains.tolist()):
        offset = first.offset + skipped * dtype.word
        count = first.count - skipped
        score = reading.score + gain + _round_count_evidence(count)
        if offset:
            score += _header_content_evidence(head[:offset], count)
        choices.append((score, offset, count))
    choices.sort(reverse=True)
    likeliest = []
    for score, offset, count in choices[:_OFFSETS_KEPT]:
        candidate = replace(first, offset=offset, count=count)
        likeliest.append(_rescored(replace(reading, candidate=candidate), score))
    return likeliest


def _round_count_evidence(count: int) -> float:
    """Layers tend to have a multiple of 16 or 64 values.

    The model is that 40% of dumps have any count, 20% a multiple of 16, and 40% a multiple of 64.
    A count that is known to be a multiple of n is n times as likely to be this particular multiple.
    """
    likelihood = 0.4
    if count % 16 == 0:
        likelihood += 0.2 * 16
    if count % 64 == 0:
        likelihood += 0.4 * 64
    return math.log2(likelihood)


def _header_content_evidence(header: bytes, count: int) -> float:
    """The evidence that these bytes are a header, given that `count` values follow them."""
    evidence = -_HEADER_COST - math.log2(len(header))
    # The high bytes of a header's last integer are zero, and would pass for weights of zero. So
    # each counts a bit in the header's favour, unless there are too many for one integer.
    final_zeros = len(header) - len(header.rstrip(b"\0"))
    if final_zeros < min(max(_INTEGER_SIZES), len(header)):
        evidence += final_zeros
    if _ends_with_count(header, count):
        evidence += _COUNT_IN_HEADER_EVIDENCE
    return evidence


def _ends_with_count(header: bytes, count: int) -> bool:
    """Whether the header ends with the count, or with integers whose product is the count."""
    if count <= 1:
        return False
    for size in _INTEGER_SIZES:
        integer_count = min(len(header) // size, _MOST_DIMENSIONS)
        for byteorder in _BYTE_ORDERS:
            product = 1
            for from_end in range(integer_count):
                end = len(header) - from_end * size
                product *= int.from_bytes(header[end - size : end], byteorder)
                if product == count:
                    return True
                if not 0 < product < count:
                    break
    return False


# The ranking.

_TYPES = [BY_NAME[name] for name in (*MANTISSA_BITS, "int8", "uint8", "int32", "int64")]
_LARGEST_ELEMENT = max(dtype.word for dtype in _TYPES)

# The sample is runs of bytes, spread evenly over the file. A run is short enough to lie within one
# tensor as a rule, and long enough to show that tensor's scale.
_RUN_BYTES = 512
_MOST_RUNS = 64

# What each of these features costs a reading, in bits. A cost of 7 says that about one dump in 2**7
# has the feature.
_TRAILER_COST = 7.0
_BIG_ENDIAN_COST = 1.0
_INTEGER_COST = 8.0
# A run that is no tensor counts against a reading, but by no more than this, so that a table or a
# header in the middle of the file does not outweigh all the tensors.
_WORST_RUN_EVIDENCE = -64

# Looking for a header is slow, so only the best readings do it. A reading that is behind by more
# than 2 bits for every 8 bytes searched cannot catch up by finding one.
_READINGS_KEPT = 8
_LARGEST_GAIN_FROM_HEADER = _HEAD_BYTES / 4

# A run with half a bit of evidence for each byte is clearly part of a tensor.
_CLEAR_RUN_EVIDENCE = _RUN_BYTES / 2


@dataclass(frozen=True)
class Ranking:
    readings: list[Scored]  # best first
    sampled_bytes: int  # not counting the runs that are all zero
    breaks_at: int | None  # about where the best reading stops fitting, and another reading fits


def rank_readings(file: Input, *, crlf: bool) -> Ranking:
    """`crlf` says that `file` has had a text-mode transfer undone, for the readings to record."""
    sample = _sample_runs(file)
    runs = list(sample.values())
    rough = _best_first(
        _score(candidate, runs, file.size) for candidate in _headerless_readings(file.size, crlf)
    )
    head = file.head(_HEAD_BYTES)
    refined: list[Scored] = []
    for reading in rough[:_READINGS_KEPT]:
        can_catch_up = reading.score > rough[0].score - _LARGEST_GAIN_FROM_HEADER
        refined += _with_likeliest_headers(reading, head, search=can_catch_up)
    readings = _best_first(refined)
    if not readings or not runs:
        return Ranking(readings, sampled_bytes=0, breaks_at=None)

    def sampled_values(candidate: Candidate) -> Array:
        return np.concatenate([_values_in_run(run, candidate) for run in runs])

    readings = _settle_half_precision(readings, sampled_values)
    return Ranking(
        readings,
        sampled_bytes=sum(min(len(run), _RUN_BYTES) for run in runs),
        breaks_at=_first_break(readings[0], rough, list(sample)),
    )


def _sample_runs(file: Input) -> dict[int, bytes]:
    """The sample's runs by their offsets. Runs of zeros are left out: they fit every reading."""
    run_count = ceil_div(file.size, _RUN_BYTES)
    run_numbers = np.unique(np.linspace(0, run_count - 1, _MOST_RUNS).round()).astype(int)
    # The spare bytes let a reading that starts within an element still take a whole run.
    size_with_spare = _RUN_BYTES + _LARGEST_ELEMENT - 1
    runs = {}
    for offset in (run_numbers * _RUN_BYTES).tolist():
        run = bytes(file.read(offset, min(size_with_spare, file.size - offset)))
        if any(run):
            runs[offset] = run
    return runs


def _headerless_readings(file_size: int, crlf: bool) -> Iterator[Candidate]:
    """Each type and byte order, at each offset within the first element that leaves a value."""
    for dtype in _TYPES:
        for byteorder in byte_orders_of(dtype):
            for offset in range(dtype.word):
                count = (file_size - offset) // dtype.word
                if count > 0:
                    yield Candidate(dtype.name, byteorder, offset, count, "binary", crlf, None)


def _values_in_run(run: bytes, candidate: Candidate) -> Array:
    dtype = BY_NAME[candidate.dtype]
    # Every run starts at a multiple of the element size.
    start = candidate.offset % dtype.word
    return decode_whole_elements(run[start : start + _RUN_BYTES], dtype, candidate.byteorder)


def _score(candidate: Candidate, runs: Sequence[bytes], file_size: int) -> Scored:
    dtype = BY_NAME[candidate.dtype]
    run_evidence = np.array(
        [weight_evidence(_values_in_run(run, candidate), dtype) for run in runs]
    )
    evidence = float(run_evidence.clip(min=_WORST_RUN_EVIDENCE).sum())
    return Scored(candidate, evidence - _rarity_cost(candidate, dtype, file_size), run_evidence)


def _rarity_cost(candidate: Candidate, dtype: DType, file_size: int) -> float:
    cost = 0.0
    if candidate.offset + dtype.nbytes(candidate.count) < file_size:
        cost += _TRAILER_COST
    if candidate.byteorder == "big":
        cost += _BIG_ENDIAN_COST
    if dtype.kind != "float":
        cost += _INTEGER_COST
    return cost


def _first_break(best: Scored, readings: Sequence[Scored], run_offsets: list[int]) -> int | None:
    """The offset of the first run that speaks against the best reading, and clearly for another."""
    best_of_any = np.max([reading.run_evidence for reading in readings], axis=0)
    is_past_header = np.array(run_offsets) >= best.candidate.offset
    is_break = is_past_header & (best.run_evidence < 0) & (best_of_any > _CLEAR_RUN_EVIDENCE)
    # A single such run may be chance.
    if np.count_nonzero(is_break) < 2:
        return None
    return run_offsets[int(is_break.argmax())]


# Choose between float16 and bfloat16, the two types that often both give plausible weights.
#
# The types share their size and their sign bit, so values of either type look like values of the
# other, on another scale. A modest lead in the score then shows only which distribution happens to
# fit. The mantissas are better evidence, so they decide.

# The mantissas say nothing if the values are few, or if their middle half spans less than this
# many octaves.
_FEWEST_DISTINCT_VALUES = 32
_LEAST_SPREAD_IN_OCTAVES = 0.6
_BFLOAT16_MANTISSAS = 2**7

# The constants below are empirical. `python -m benchmarks.doctor_accuracy --tuning` tests a change.

# How much of a lead in the score is believed.
_TRUSTED_SHARE_OF_LEAD = 1 / 4
# Values that lie close together as bfloat16 lie closer still as float16, which real weights seldom
# do. So where the mantissas say nothing, bfloat16 starts this many bits ahead.
_NARROW_BFLOAT16_EVIDENCE = 3
# The largest lead, in bits for each value, that a type can get merely from fitting better.
_CHANCE_LEAD_OF_BFLOAT16 = 2
_CHANCE_LEAD_OF_FLOAT16 = 1


def _settle_half_precision(
    readings: list[Scored], sampled_values: Callable[[Candidate], Array]
) -> list[Scored]:
    """The readings, best first, with new scores if one of the two types leads and the other is in.

    The likelier type keeps the top score, and the other trails it by the evidence between them.
    `sampled_values` gives the values that a reading finds in the file's sample.
    """
    best_of_type: dict[str, Scored] = {}
    for reading in readings:
        best_of_type.setdefault(reading.candidate.dtype, reading)
    if readings[0].candidate.dtype not in ("float16", "bfloat16"):
        return readings
    if "float16" not in best_of_type or "bfloat16" not in best_of_type:
        return readings

    bfloat16 = best_of_type["bfloat16"]
    lead = bfloat16.score - best_of_type["float16"].score
    evidence = _evidence_for_bfloat16(sampled_values(bfloat16.candidate), lead)
    top_score = readings[0].score
    new_best_scores = {
        "bfloat16": top_score + min(evidence, 0),
        "float16": top_score - max(evidence, 0),
    }

    def moved_with_its_type(reading: Scored) -> Scored:
        dtype = reading.candidate.dtype
        if dtype not in new_best_scores:
            return reading
        return _rescored(
            reading, reading.score + new_best_scores[dtype] - best_of_type[dtype].score
        )

    return _best_first(map(moved_with_its_type, readings))


def _evidence_for_bfloat16(values: Array, lead: float) -> float:
    """Bits for bfloat16 over float16, from the values as bfloat16 and that type's lead."""
    mantissa_evidence = _mantissa_evidence(values)
    if mantissa_evidence is None:
        return lead * _TRUSTED_SHARE_OF_LEAD + _NARROW_BFLOAT16_EVIDENCE
    # A modest lead counts only by its logarithm. The excess over a chance lead counts linearly.
    chance_lead = _CHANCE_LEAD_OF_BFLOAT16 if lead > 0 else _CHANCE_LEAD_OF_FLOAT16
    excess = max(abs(lead) - len(values) * chance_lead, 0)
    trusted_lead = math.log2(1 + abs(lead)) / 2 + excess * _TRUSTED_SHARE_OF_LEAD
    return mantissa_evidence + math.copysign(trusted_lead, lead)


def _mantissa_evidence(values: Array) -> float | None:
    """Bits for bfloat16 over float16 from the mantissas alone, or None if they cannot tell.

    Values that spread over octaves have more small mantissas than large ones (Benford's law),
    whatever their distribution. The same seven bits of a float16 are its lowest, and are uniform.
    """
    magnitudes = np.abs(to_double(values))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if len(np.unique(magnitudes)) < _FEWEST_DISTINCT_VALUES:
        return None
    lower_quartile, upper_quartile = np.percentile(np.log2(magnitudes), (25, 75))
    if upper_quartile - lower_quartile < _LEAST_SPREAD_IN_OCTAVES:
        return None
    # Each mantissa as a whole number from 128 to 255. frexp gives it as a fraction from 0.5 to 1.
    mantissas = 2 * _BFLOAT16_MANTISSAS * np.frexp(magnitudes)[0]
    benford_chances = np.log2(1 + 1 / mantissas)
    uniform_chance = 1 / _BFLOAT16_MANTISSAS
    return float(np.log2(benford_chances / uniform_chance).sum())
