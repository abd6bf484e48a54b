import io

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import facts, refused, run

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
NARROW += ["float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]


def file_of(tensors, **options):
    tensorpack.write(file := io.BytesIO(), tensors, **options)
    return file


def cast(values, dtype, **options):
    tensorpack.pack(file_of({"x": values}), out := io.BytesIO(), dtype=dtype, **options)
    return tensorpack.read(out)["x"].astype(np.float64)


def ladder(name):
    """Every finite value from zero up. A value's position is its bit pattern."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    patterns = np.arange(1 << ml_dtypes.finfo(dtype).bits - 1).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = patterns.view(dtype).astype(np.float64)
    return values[np.isfinite(values)]


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_rounding_is_once_and_to_nearest_even(name, source, sign):
    values = ladder(name)
    low, high = values[:-1], values[1:]
    halfway = ((low + high) / 2).astype(source)
    even = np.where(np.arange(len(low)) % 2, high, low)
    given = np.stack([np.nextafter(halfway, -np.inf), halfway, np.nextafter(halfway, np.inf)])
    assert np.array_equal(cast(sign * given, name), sign * np.stack([low, even, high]))


@pytest.mark.parametrize("name", NARROW)
def test_overflow_is_refused_unless_saturating(name):
    *_, before, largest = ladder(name)
    halfway = largest + (largest - before) / 2
    assert cast(np.array([np.nextafter(halfway, 0)]), name) == largest
    over = np.array([-np.nextafter(halfway, np.inf), 1e300])
    with refused("cannot_represent", "'x'", name, "--saturate"):
        cast(over[:1], name)
    assert cast(over, name, saturate=True).tolist() == [-largest, largest]


def test_inf_and_nan_are_kept_where_the_type_has_them_and_refused_where_not():
    special = np.array([np.inf, -np.inf, np.nan])
    for name in "float32", "float16", "bfloat16", "float8_e5m2":
        assert np.array_equal(cast(special, name), special, equal_nan=True)
    with refused("cannot_represent", "inf"):
        cast(special, "float8_e4m3fn")
    with refused("cannot_represent", "NaN"):
        cast(special[2:], "float4_e2m1fn", saturate=True)


@pytest.mark.parametrize("mmap", [False, True])
def test_read_casts_floats_and_leaves_integers_and_constants(tmp_path, mmap):
    w = np.linspace(0, 1, 6, dtype=np.float32).reshape(2, 3)
    others = {"i": np.arange(3), "z": np.ones(2, np.complex64), "mask": np.float32([-3.4e38])}
    tensors = {"w": w, "big": np.float32([1e6]), **others}
    tensorpack.write(tmp_path / "x.tpk", tensors, attrs={"mask": {"role": "constant"}}, order="F")
    file = tensorpack.read(tmp_path / "x.tpk", dtype=np.float16, mmap=mmap)
    assert facts(file["w"]) == facts(w.astype(np.float16))
    assert facts(file.slice("w")[1]) == facts(w[1].astype(np.float16))
    assert all(facts(file[name]) == facts(others[name]) for name in others)
    with refused("cannot_represent", "x.tpk", "'big'", "65504"):
        file["big"]


def test_pack_reports_the_largest_error(tmp_path):
    tensorpack.write(tmp_path / "x.tpk", {"a": np.float32([1.5]), "b": np.float32([2049, np.nan])})
    output = run("pack", tmp_path / "x.tpk", tmp_path / "y.tpk", "--dtype", "float16").stdout
    assert "largest error of 1 in b" in output
    assert "1 tensor holds NaN or Inf" in output


@pytest.mark.parametrize("dtype", ["int8", "float", "float8_e8m0fnu", object()])
def test_only_signed_floating_types_are_targets(dtype):
    with refused("bad_argument"):
        tensorpack.read(file_of({}), dtype=dtype)


@pytest.mark.parametrize("dtype", ["fp16", "int8"])
def test_a_wrong_type_is_answered_with_only_the_types_that_can_be_chosen(dtype):
    with refused("bad_argument", dtype) as caught:
        tensorpack.read(file_of({}), dtype=dtype)
    choices = str(caught.value).partition("Use one of: ")[2].rstrip(".").split(", ")
    assert set(choices) == {"float32", "float64", *NARROW}
