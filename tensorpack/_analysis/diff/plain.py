"""Compare the plain values of two files."""

import cmath
import json
import reprlib
from dataclasses import dataclass
from typing import Any

from tensorpack._analysis.diff.compare import EXACT, Tolerance
from tensorpack._analysis.plain import PlainValues
from tensorpack._base.text import is_too_long_for_decimal

_NUMBERS = (int, float, complex)


@dataclass(frozen=True)
class PlainDifference:
    """A plain value that differs. Each side is as Python writes it, or None if it is absent."""

    path: str
    a: str | None
    b: str | None


def compare_plain(
    a: PlainValues, b: PlainValues, tolerance: Tolerance
) -> tuple[list[PlainDifference], list[str]]:
    """The differences, and the paths of values that the other file has no place for."""
    differences = []
    not_compared = []
    paths = {**(a.values if a.are_content else {}), **(b.values if b.are_content else {})}
    needs_same_type = a.are_exact and b.are_exact and tolerance == EXACT
    for path in paths:
        if path in a.values and path in b.values:
            first = _as_held_by(b, path, a.values[path])
            second = _as_held_by(a, path, b.values[path])
            has_right_type = not needs_same_type or type(first) is type(second)
            if has_right_type and _agree(first, second, tolerance):
                continue
        elif not (a.are_content and b.are_content):
            not_compared.append(path)
            continue
        differences.append(PlainDifference(path, _shown(a, path), _shown(b, path)))
    return differences, not_compared


def _as_held_by(other: PlainValues, path: str, value: Any) -> Any:
    """A number as text, if the other file has it so. A safetensors file's metadata is all text."""
    has_text = not other.are_content and isinstance(other.values[path], str)
    is_number = isinstance(value, int | float) and not is_too_long_for_decimal(value)
    return json.dumps(value) if has_text and is_number else value


def _agree(a: Any, b: Any, tolerance: Tolerance) -> bool:
    if a == b or (a != a and b != b):
        return True
    if tolerance == EXACT or not isinstance(a, _NUMBERS) or not isinstance(b, _NUMBERS):
        return False
    try:
        return cmath.isfinite(b) and abs(a - b) <= tolerance.atol + tolerance.rtol * abs(b)
    except OverflowError:  # an integer that no float holds
        return False


def _shown(plain: PlainValues, path: str) -> str | None:
    if path not in plain.values:
        return None
    value = plain.values[path]
    if is_too_long_for_decimal(value):
        value = hex(value)
    return repr(value) if isinstance(value, _NUMBERS) else reprlib.repr(value)
