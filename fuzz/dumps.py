"""What the fuzzer and the mutation tests do with a headerless dump: raw import, and `doctor`."""

import enum
import io
import os
import shlex
import warnings
from functools import cache
from pathlib import Path

import numpy as np

import tensorpack
from tensorpack import TensorPackError
from tensorpack._base.dtypes import DTYPES
from tensorpack._cli.pack import command as pack_command

DUMPS = Path(__file__).parent.parent / "fixtures/sources/raw"
CHOICE_BYTES = 3  # A raw input starts with this many bytes, which choose the options.
SEED_SIZE = 1600  # Short seeds are fast, and this many bytes of weights can still be recognized.
TEXT_DUMPS = (b"weights\r\n0.5,-1e-3,nan\r\n2.25,inf,7\r\n", b"1 -2 3\n400 5 6\n", b"0,5;1,25\n")


class Choice(enum.IntFlag):
    """The low bits of a raw input's second byte. The bits above them say how far to miscount."""

    TEXT = 1
    CRLF = 2
    BIG_ENDIAN = 4
    BY_COLUMN = 8
    MISCOUNTED = 16


def dump_seeds() -> list[bytes]:
    paths = [path for path in sorted(DUMPS.iterdir()) if path.suffix != ".json"]
    return [path.read_bytes()[:SEED_SIZE] for path in paths]


def raw_seeds() -> list[bytes]:
    """Each dump as float32, read as binary and as text."""
    return [
        bytes([0, flags, 0]) + dump for dump in (*dump_seeds(), *TEXT_DUMPS) for flags in (0, 1)
    ]


def doctor_seeds() -> list[bytes]:
    """A .tpk, a source, and each dump at an even and an odd length."""
    dumps = [*dump_seeds(), *TEXT_DUMPS]
    source = (DUMPS.parent / "gguf/plain.gguf").read_bytes()
    return [model(), source, *dumps, *(dump + b"\n" for dump in dumps)]


@cache
def model() -> bytes:
    """A .tpk whose tensors are at the start of the dumps."""
    values = np.fromfile(DUMPS / "flat_float32.bin", "<f4", count=300)
    tensors = {"w": values[:240].reshape(4, 60), "b": values[240:], "zeros": np.zeros(4, "f4")}
    file = io.BytesIO()
    tensorpack.write(file, tensors)
    return file.getvalue()


def exercise_raw(data: bytes) -> bool:
    """Pack the bytes with --raw, and say whether they were accepted."""
    type_choice, flags, offset = data[:CHOICE_BYTES].ljust(CHOICE_BYTES, b"\0")
    dump = data[CHOICE_BYTES:]
    dtype = DTYPES[type_choice % len(DTYPES)]
    choices = Choice(flags)
    is_text = Choice.TEXT in choices
    is_crlf = Choice.CRLF in choices

    # A count that fits the dump gets past the first check.
    content = dump.replace(b"\r\n", b"\n") if is_crlf and not is_text else dump
    content = content[offset:]
    count = len(content.split()) if is_text else 8 * len(content) // max(dtype.bits, 1)
    if Choice.MISCOUNTED in choices:
        quarters = flags >> len(Choice)
        count = count * quarters // 4
    rows = count // 8
    try:
        with warnings.catch_warnings(action="error"):
            tensorpack.pack(
                io.BytesIO(dump),
                io.BytesIO(),
                raw=[f"w:{dtype.name}:{rows}x8", f"b:{dtype.name}:{count - 8 * rows}"],
                raw_offset=offset,
                raw_byteorder="big" if Choice.BIG_ENDIAN in choices else "little",
                raw_order="F" if Choice.BY_COLUMN in choices else "C",
                raw_ascii=is_text,
                raw_crlf=is_crlf,
            )
    except TensorPackError:
        return False
    return True


def exercise_doctor(data: bytes) -> bool:
    """Diagnose the bytes, and say whether they were explained. A suggested command must work.

    Bytes of an odd length are diagnosed against a model.
    """
    against = io.BytesIO(model()) if len(data) % 2 else None
    try:
        with warnings.catch_warnings(action="error"):
            diagnosis = tensorpack.doctor(io.BytesIO(data), against=against)
    except TensorPackError:
        return False
    assert diagnosis.explanation
    if diagnosis.command is not None and " --raw " in diagnosis.command:
        _run_on(data, diagnosis.command)
    return diagnosis.ok


def _run_on(data: bytes, command: str) -> None:
    """Run a `tensorpack pack` command with these bytes as its source."""
    if os.name == "nt":
        command = command.replace("\\", "\\\\")  # To a Windows shell, a backslash escapes nothing.
    options = pack_command.make_context("pack", shlex.split(command)[2:]).params
    raw_options = {name: value for name, value in options.items() if name.startswith("raw")}
    tensorpack.pack(io.BytesIO(data), io.BytesIO(), exclude=options["exclude"], **raw_options)
