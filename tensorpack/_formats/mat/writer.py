"""SciPy's writer of MAT files, with the two kinds of value that it gets wrong.

It stores text as UTF-8 with a size in characters, which Octave cuts short, and it makes any struct
array without fields 1x1. Only its private classes let one write such a value inside another.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import import_extra
from tensorpack._tensor.core import Shape

# The format's codes for two classes of array, and for some types of data.
_STRUCT_CLASS = 2
_CHAR_CLASS = 4
_INT8 = 1
_ENCODINGS = {2: 17, 4: 18}  # UTF-16 and UTF-32, by the size of a unit
_LARGEST_UTF16_UNIT = 0xFFFF


@dataclass(frozen=True)
class Chars:
    """A char array, as its code units."""

    units: Array


@dataclass(frozen=True)
class NoFields:
    """A struct array that has only a size."""

    shape: Shape


def _units_of(text: str) -> Array:
    """UTF-16, as MATLAB writes. SciPy cannot read its pairs of units, so those need UTF-32."""
    code_points = np.array([list(map(ord, text))], np.uint32)
    needs_pairs = code_points.max() > _LARGEST_UTF16_UNIT
    return code_points if needs_pairs else code_points.astype(np.uint16)


def variable_writer(target: str) -> Callable[[IO[bytes], str, Any], None]:
    """A function that adds a variable to a file: a value of `savemat`, or of the classes above."""
    scipy_v5 = import_extra("scipy.io", "mat", "writing a MAT file", target).matlab._mio5

    class Writer(scipy_v5.VarWriter5):  # type: ignore[misc, name-defined]
        def write(self, value: Any) -> None:
            if isinstance(value, str) and (not value.isascii() or "\0" in value):
                value = Chars(_units_of(value))
            if not isinstance(value, Chars | NoFields):
                super().write(value)
                return
            start = self.file_stream.tell()
            if isinstance(value, Chars):
                self.write_header(value.units.shape, _CHAR_CLASS)
                self.write_element(value.units, _ENCODINGS[value.units.itemsize])
            else:
                self.write_header(value.shape, _STRUCT_CLASS)
                self.write_element(np.array(1, np.int32))  # the length of a field's name
                self.write_element(np.array([], np.int8), _INT8)
            self.update_matrix_tag(start)

    def write_variable(file: IO[bytes], name: str, value: Any) -> None:
        options = scipy_v5.MatFile5Writer(file, unicode_strings=True, long_field_names=True)
        Writer(options).write_top(value, name.encode(), False)

    return write_variable
