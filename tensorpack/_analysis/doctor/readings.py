"""Rank the readings of a binary dump. A reading is an element type, a byte order and an offset.

A score is in bits: the logarithm of how much likelier the bytes are as weights, read in that way,
than as random bytes. So scores add up, and a feature that is rare among dumps costs a few bits.

The ranking takes three steps. Every type and byte order is scored on a sample of the file, at each
offset within one element. The best few readings then look for a header, in `headers`. Last,
`halves` decides between float16 and bfloat16.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorpack._analysis.doctor.halves import settle_half_precision
from tensorpack._analysis.doctor.headers import HEAD_BYTES, with_likeliest_headers
from tensorpack._analysis.doctor.likeness import MANTISSA_BITS, weight_evidence
from tensorpack._analysis.doctor.report import Candidate
from tensorpack._analysis.doctor.scored import (
    Scored,
    best_first,
    byte_orders_of,
    decode_whole_elements,
)
from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._io.input import Input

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
_LARGEST_GAIN_FROM_HEADER = HEAD_BYTES / 4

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
    rough = best_first(
        _score(candidate, runs, file.size) for candidate in _headerless_readings(file.size, crlf)
    )
    head = file.head(HEAD_BYTES)
    refined: list[Scored] = []
    for reading in rough[:_READINGS_KEPT]:
        can_catch_up = reading.score > rough[0].score - _LARGEST_GAIN_FROM_HEADER
        refined += with_likeliest_headers(reading, head, search=can_catch_up)
    readings = best_first(refined)
    if not readings or not runs:
        return Ranking(readings, sampled_bytes=0, breaks_at=None)

    def sampled_values(candidate: Candidate) -> Array:
        return np.concatenate([_values_in_run(run, candidate) for run in runs])

    readings = settle_half_precision(readings, sampled_values)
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
