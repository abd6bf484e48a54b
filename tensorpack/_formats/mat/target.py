"""A version 5 MAT file with one variable for each tensor, which MATLAB and Octave both load."""

import re
import struct
from collections.abc import Mapping

import numpy as np

from tensorpack._base.dtypes import STRING, Array, DType
from tensorpack._base.errors import refusal
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Note, NoteLog, Topic, summarize
from tensorpack._formats._shared.fitting import TargetRules, common_type, fit_tensors
from tensorpack._formats.mat.writer import variable_writer
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._tensor.core import Attrs, Tensor, in_stored_order
from tensorpack._tpk.tree.nodes import is_unicode

# SciPy's own header has the time in it, so equal tensors would give different files.
# The version and the letters "MI" are in native byte order.
HEADER = struct.pack(
    "=116s8xHH", b"MATLAB 5.0 MAT-file, written by tensorpack".ljust(116), 0x0100, 0x4D49
)
_LONGEST_NAME = 63
LARGEST_VARIABLE = 2**31 - 512  # MATLAB's limit in bytes, less room for the variable's header.
_STRING_OVERHEAD = 64  # In a cell, each string has a header and padding.
_MATLAB_KEYWORDS = (
    "break case catch classdef continue else elseif end for function global if otherwise parfor "
    "persistent return spmd switch try while"
)
_OCTAVE_KEYWORDS = "do until"
_KEYWORDS = frozenset(_MATLAB_KEYWORDS.split() + _OCTAVE_KEYWORDS.split())

_RENAMED = Topic(
    "renamed",
    "Changed 1 name, to make it a MATLAB variable",
    "Changed {count} names, to make them MATLAB variables",
)
AS_COLUMNS = Topic(
    "converted",
    "Wrote 1 vector or scalar as a column",
    "Wrote {count} vectors and scalars as columns",
)
AS_BYTES = Topic(
    "converted",
    "Wrote the strings that are not UTF-8 as uint8, in 1 tensor",
    "Wrote the strings that are not UTF-8 as uint8, in {count} tensors",
)
_METADATA_LEFT_OUT = Topic(
    "left_out",
    "Left out 1 metadata value that is not text",
    "Left out {count} metadata values that are not text",
)


def _type_for(tensor: Tensor) -> DType:
    is_narrow = not tensor.dtype.in_numpy or tensor.dtype.name == "float16"
    return common_type(tensor.dtype) if is_narrow else tensor.dtype


RULES = TargetRules("a MAT file", _type_for, least_rank=2, reshaping=AS_COLUMNS)


def write(target: Target, tensors: Mapping[str, Tensor], metadata: Attrs) -> list[Note]:
    """Write each tensor, and then each metadata value that is text, as a variable."""
    write_variable = variable_writer(target.name)
    log = NoteLog()
    fitted = fit_tensors(target.name, tensors, RULES, log)
    for name, tensor in fitted.items():
        check_size(target.name, name, tensor)
    texts = {key: value for key, value in sorted(metadata.items()) if is_text(value)}
    names = [*tensors, *texts]
    variables = variable_names(names)
    tensor_variables = variables[: len(tensors)]
    text_variables = variables[len(tensors) :]

    written_as_bytes = []
    with atomic_file(target) as file:
        file.write(HEADER)
        for variable, (name, tensor) in zip(tensor_variables, fitted.items(), strict=True):
            array = as_matrix(tensor)
            if tensor.dtype is STRING and not all(map(is_text, array.flat)):
                encode_other_text(array)
                written_as_bytes.append(name)
            write_variable(file, variable, array)
        for variable, text in zip(text_variables, texts.values(), strict=True):
            write_variable(file, variable, text)

    renamed = [
        f"{name!r} to {variable!r}"
        for name, variable in zip(names, variables, strict=True)
        if name != variable
    ]
    log.extend(AS_BYTES, written_as_bytes)
    log.extend(_METADATA_LEFT_OUT, [key for key in metadata if key not in texts])
    return summarize(_RENAMED, renamed) + log.notes()


def check_size(target: str, name: str, tensor: Tensor) -> None:
    """Refuse a tensor if no variable is large enough."""
    size = tensor.nbytes
    if tensor.dtype is STRING:
        size += _STRING_OVERHEAD * tensor.size
    longest_axis = max(tensor.shape, default=0)
    if size > LARGEST_VARIABLE or longest_axis > LARGEST_VARIABLE:
        raise refusal(
            "cannot_represent",
            target,
            f"tensor {name!r} is past the 2 GiB that a MAT variable can hold",
            "Read the .tpk in MATLAB with tpk_read instead.",
        )


def as_matrix(tensor: Tensor) -> Array:
    """The whole tensor, with at least two dimensions. A vector is a column, as in tpk_read."""
    array = in_stored_order(tensor)
    return array if array.ndim >= 2 else array.reshape(array.size, 1)


def variable_names(names: list[str]) -> list[str]:
    """A different identifier for each name. A name that is a valid identifier stays as it is."""
    identifiers = [_identifier(name) for name in names]
    already_valid = {name for name in names if name == _identifier(name)}
    used: set[str] = set()
    unique = UniqueNames(lambda name: name in used or name in already_valid, _numbered)
    variables = []
    for name, identifier in zip(names, identifiers, strict=True):
        keeps_its_name = name == identifier and name not in used
        variable = name if keeps_its_name else unique.free(identifier)
        used.add(variable)
        variables.append(variable)
    return variables


def _numbered(identifier: str, number: int) -> str:
    suffix = f"_{number}"
    return identifier[: _LONGEST_NAME - len(suffix)] + suffix


def _identifier(name: str) -> str:
    identifier = re.sub(r"[^A-Za-z0-9_]", "_", name)
    if not identifier[:1].isalpha() or identifier in _KEYWORDS:
        identifier = f"x{identifier}"
    if len(identifier) <= _LONGEST_NAME:
        return identifier
    # Layers differ at both ends of a long name, and seldom in its middle.
    return f"{identifier[:30]}_{identifier[-32:]}"


def is_text(value: object) -> bool:
    """Whether a value is Unicode text. A tensor's string may be any bytes."""
    return isinstance(value, str) and is_unicode(value)


def encode_other_text(strings: Array) -> None:
    """Replace each string that is not text by an array of its bytes."""
    for index, string in np.ndenumerate(strings):
        if not is_text(string):
            strings[index] = np.frombuffer(string.encode(errors="surrogateescape"), np.uint8)
