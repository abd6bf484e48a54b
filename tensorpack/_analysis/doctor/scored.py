"""A reading of a binary dump with its score, which each step of the ranking passes to the next."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tensorpack._analysis.doctor.report import Candidate
from tensorpack._base.dtypes import Array, DType
from tensorpack._tensor.codec import decode
from tensorpack._tensor.core import ByteOrder

BYTE_ORDERS: tuple[ByteOrder, ...] = ("little", "big")


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    score: float  # in bits; the candidate carries it too, rounded for the user
    run_evidence: Array  # the bits of evidence from each run of the sample


def rescored(reading: Scored, score: float) -> Scored:
    candidate = replace(reading.candidate, score=round(score, 1))
    return Scored(candidate, score, reading.run_evidence)


def best_first(readings: Iterable[Scored]) -> list[Scored]:
    return sorted(readings, key=lambda reading: reading.score, reverse=True)


def byte_orders_of(dtype: DType) -> tuple[ByteOrder, ...]:
    """The byte orders that are worth trying. A type of single bytes reads the same in both."""
    return BYTE_ORDERS if dtype.word > 1 else ("little",)


def decode_whole_elements(raw: bytes, dtype: DType, byteorder: str) -> Array:
    """The values that the bytes hold. A part of an element at the end is ignored."""
    count = len(raw) // dtype.word
    return decode(np.frombuffer(raw, np.uint8, count * dtype.word), dtype, count, byteorder)
