"""Explain a headerless dump without its model: a text dump here, and any other in `binary`."""

import math
from contextlib import suppress

import numpy as np

from tensorpack._analysis.doctor.binary import diagnose_binary
from tensorpack._analysis.doctor.report import Candidate, Diagnosis, pack_command
from tensorpack._analysis.doctor.sentences import SAMPLE_LENGTH, range_sentence
from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._base.errors import TensorPackError
from tensorpack._formats.raw.text import Numbers, is_text, title_size
from tensorpack._io.input import Input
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
