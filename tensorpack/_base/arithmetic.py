"""Whole-number arithmetic on sizes and offsets. Each function takes an integer or an array."""

from typing import Any, TypeVar

import numpy as np

_Whole = TypeVar("_Whole", int, np.ndarray[Any, np.dtype[Any]])


def ceil_div(size: _Whole, unit: int) -> _Whole:
    """How many units it takes to cover `size`.

    >>> ceil_div(9, 4)
    3
    """
    units: _Whole = (size + (unit - 1)) // unit
    return units


def align_up(offset: _Whole, unit: int) -> _Whole:
    """The first multiple of `unit` at or after `offset`.

    >>> align_up(9, 4)
    12
    """
    aligned: _Whole = ceil_div(offset, unit) * unit
    return aligned


def align_down(offset: _Whole, unit: int) -> _Whole:
    """The last multiple of `unit` at or before `offset`.

    >>> align_down(9, 4)
    8
    """
    aligned: _Whole = offset - offset % unit
    return aligned
