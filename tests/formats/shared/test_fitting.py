"""Exact widening of the types that a target lacks."""

import numpy as np
import pytest

from tensorpack._base.dtypes import BY_NAME, DTYPES
from tensorpack._formats._shared.fitting import common_type, widened
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import to_array

NARROW = [dtype for dtype in DTYPES if not dtype.in_numpy or dtype.name == "float16"]


def every_value(dtype):
    return np.arange(1 << dtype.bits, dtype=f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def assert_same_numbers(wide, narrow):
    with np.errstate(invalid="ignore"):
        expected = narrow.astype(np.float64)
        found = wide.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    assert np.array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", NARROW, ids=lambda dtype: dtype.name)
def test_every_value_of_a_narrow_type_is_kept(dtype):
    values = every_value(dtype)
    tensor = from_array(values)
    wide = to_array(widened(tensor, common_type(tensor.dtype)))
    assert wide.dtype.name in ("float32", "int8", "uint8")
    assert_same_numbers(wide, values)


@pytest.mark.parametrize("name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_a_target_can_choose_the_wider_type(name):
    values = every_value(BY_NAME[name])
    wide = to_array(widened(from_array(values), BY_NAME["float8_e4m3fn"]))
    assert wide.dtype.name == "float8_e4m3fn"
    assert_same_numbers(wide, values)
