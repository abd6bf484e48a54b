"""What `doctor` gives: a `Diagnosis`, and the commands that it suggests."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.names import UniqueNames
from tensorpack._tensor.core import ByteOrder, Order, Shape

Encoding: TypeAlias = Literal["binary", "ascii"]
Verdict: TypeAlias = Literal[
    "sound",  # a file of a known format, which reads without error
    "damaged",
    "dump",  # a headerless dump, with one best reading
    "ambiguous",  # the best readings cannot be told apart
    "mixed",  # no one reading holds throughout
    "noise",  # no reading looks like weights
]


@dataclass(frozen=True)
class Candidate:
    """One way to read a dump, which the docs call a reading."""

    dtype: str
    byteorder: ByteOrder
    offset: int  # in bytes, counted after the repair where `crlf` is set
    count: int  # how many values there are from the offset to the end of the file
    encoding: Encoding
    crlf: bool  # whether a text-mode transfer has to be undone first
    # Bits of evidence that the values are weights and not random bytes. None for text, and for a
    # reading that was found with the model's help.
    score: float | None


@dataclass(frozen=True)
class Placement:
    """Where a tensor of the model lies in the dump."""

    name: str
    shape: Shape
    offsets: tuple[int, ...]  # in bytes, one for each copy
    dtype: str
    byteorder: ByteOrder
    order: Order
    encoding: Encoding


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a file, and what to do about it."""

    ok: bool  # False for damage, and for a dump that no reading explains
    verdict: Verdict
    explanation: tuple[str, ...]  # sentences, the main one first
    command: str | None = None  # what recovers the tensors
    code: str | None = None  # the error code that names the damage
    candidates: tuple[Candidate, ...] = ()  # best first
    repeats: int = 1  # how many times the dump holds the same values
    placements: tuple[Placement, ...] = ()
    missing: tuple[str, ...] = ()  # the model's tensors that the dump lacks
    intact: tuple[str, ...] = ()  # a damaged .tpk's tensors that verify
    damaged: tuple[str, ...] = ()  # a damaged .tpk's other tensors


def command_line(*words: object) -> str:
    """A `tensorpack` command that can be pasted into this system's shell."""
    return " ".join(_quoted(str(word)) for word in ("tensorpack", *words))


def _quoted(word: str) -> str:
    if os.name != "nt":
        return shlex.quote(word)
    # cmd.exe knows only double quotes, and a quote between them is written twice.
    if re.fullmatch(r"[\w.:/\\=-]+", word):
        return word
    escaped = word.replace('"', '""')
    return f'"{escaped}"'


def unused_name(stem: str) -> str:
    """A target for a suggested command, so that pasting the command replaces no file."""
    names = UniqueNames(os.path.lexists, lambda _, number: f"{stem}{number}.tpk")
    return names.free(f"{stem}.tpk")


def pack_command(
    file: str,
    raw_tensors: Sequence[str],
    reading: Candidate,
    *,
    order: Order = "C",
    exclude: str | None = None,
) -> str:
    """The `pack` command that reads a dump from the reading's offset on.

    Each of `raw_tensors` is a NAME:DTYPE:SHAPE. `exclude` is a glob for those among them that only
    stand for bytes to skip.
    """
    options = []
    for raw_tensor in raw_tensors:
        options += ["--raw", raw_tensor]
    if reading.offset:
        options += ["--raw-offset", str(reading.offset)]
    if reading.byteorder == "big":
        options += ["--raw-byteorder", "big"]
    if reading.encoding == "ascii":
        options.append("--raw-ascii")
    if reading.crlf:
        options.append("--raw-crlf")
    if order == "F":
        options += ["--raw-order", "F"]
    if exclude is not None:
        options += ["--exclude", exclude]
    return command_line("pack", file, unused_name("out"), *options)


def type_text(dtype: str, byteorder: str, encoding: str) -> str:
    """How values are stored, in words: "big-endian float32"."""
    if encoding == "ascii":
        return f"{dtype} written as text"
    if dtype in ("int8", "uint8"):
        return dtype  # a single byte has no byte order
    return f"{byteorder}-endian {dtype}"


# The explanations that `doctor` gives for more than one kind of dump.

# The figures in an explanation come from at most this many values at the start of a dump.
SAMPLE_LENGTH = 1 << 16


def range_sentence(sample: Array) -> str:
    """The range of a dump's first values, from which a user can judge whether they are weights."""
    which = f"first {SAMPLE_LENGTH:,} values" if len(sample) == SAMPLE_LENGTH else "values"
    finite = sample[np.isfinite(sample)]
    if not len(finite):
        return f"None of the {which} is finite."
    return f"The {which} run from {finite.min():.3g} to {finite.max():.3g}."


def text_mode_sentences(added_count: int) -> str:
    return (
        f"A text-mode transfer put a CR byte before each LF byte, {added_count:,} in all. Each CR "
        "shifts all the values after it. --raw-crlf removes them."
    )


def repeats_sentences(repeats: int, value_count: int) -> str:
    return (
        f"The dump holds the same {value_count:,} values {repeats} times, so it is bigger than the "
        "model. This happens when the layers are views of one flat storage, as they are after "
        "getParameters(), and the whole storage is written once for each layer's weight or bias."
    )
