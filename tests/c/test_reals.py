"""tpk_read_floats and tpk_read_doubles give what NumPy's casts give, or refuse."""

import os

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import tensorpack
from tensorpack._cli.c import command

from .toolchain import AS_C, ROOT, SANITIZERS, build, require, run

SOURCE = ROOT / "tests/c/as_reals.c"
BITS = {"bool": 1, "uint2": 2, "int2": 2, "uint4": 4, "int4": 4, "float4_e2m1fn": 4}
BITS |= {"float6_e2m3fn": 6, "float6_e3m2fn": 6, "uint8": 8, "int8": 8}
BITS |= {f"float8_{name}": 8 for name in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]}
BITS |= dict.fromkeys(["uint16", "int16", "float16", "bfloat16"], 16)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    flags = AS_C if os.name == "nt" else [*AS_C, *SANITIZERS]
    target = tmp_path_factory.mktemp("reals") / "as_reals.exe"
    return [build(os.environ.get("CC", "cc"), flags, [SOURCE], target)]


def read_as(program, path, dtype, missing=0):
    """The code and the buffer of each tensor."""
    lines = [line.split() for line in run(*program, path, dtype, missing).splitlines()]
    unsigned = dtype.replace("float", "uint")
    return [(code, np.array(list(map(int, bits)), unsigned).view(dtype)) for code, *bits in lines]


def every_real_type():
    """Every pattern of the narrow types, with and without a table, and edges of the wide ones."""
    arrays = {}
    for name, bits in BITS.items():
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        patterns = np.arange(2**bits, dtype=f"u{dtype.itemsize}").view(dtype)
        arrays[name] = patterns.reshape(2, -1)
        arrays[f"{name} and one more"] = np.append(patterns, patterns[-1:])
    for name in ["int32", "int64", "uint32", "uint64"]:
        limits = np.iinfo(name)
        top = (2**24 - 1) << (limits.max.bit_length() - 24)
        arrays[name] = np.array([[limits.min, 0, 1], [2**24, 2**24 - 1, top]], name)
    arrays["negative"] = np.array([-1, -(2**24 - 1)], "int32")
    edges = [[0.1, -0.0, np.inf], [np.nan, 1e-45, 3.4028235e38]]
    return arrays | {"f4": np.array(edges, "f4"), "f8": np.array(edges), "empty": np.zeros((0, 2))}


def assert_converts(program, path, dtype, **options):
    arrays = every_real_type()
    tensorpack.write(path, arrays, **options)
    found = read_as(program, path, dtype)
    for (name, array), (code, got) in zip(arrays.items(), found, strict=True):
        with np.errstate(invalid="ignore"):
            want = array.astype("f8").astype(dtype).ravel()
        numbers = ~np.isnan(want)
        assert code == "ok", name
        assert np.array_equal(np.isnan(got), ~numbers), name
        assert got[numbers].tobytes() == want[numbers].tobytes(), name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"order": "F", "byteorder": "big", "compress": True}])
def test_every_real_type_comes_in_row_major_order(program, tmp_path, dtype, options):
    assert_converts(program, tmp_path / "a.tpk", dtype, **options)


def test_a_big_endian_host_gets_the_same_numbers(tmp_path):
    emulator = require("qemu-ppc")
    flags = [*AS_C, "-Og", "-static"]
    built = build("powerpc-linux-gnu-gcc", flags, [SOURCE], tmp_path / "as_reals")
    assert_converts([emulator, built], tmp_path / "a.tpk", "float32")


@pytest.mark.parametrize(
    ("dtype", "unfit"),
    [
        ("float32", np.array([1, 2**24 + 1], "int32")),
        ("float32", np.array([1, -(2**24) - 1], "int64")),
        ("float32", np.array([1, -3.4028236e38])),
        ("float64", np.array([2**53 + 1, 1], "int64")),
        ("float64", np.array([2**64 - 1, 1], "uint64")),
    ],
)
def test_a_value_that_would_change_is_refused_and_leaves_zeros(program, tmp_path, dtype, unfit):
    tensorpack.write(tmp_path / "a.tpk", {"w": unfit})
    ((code, buffer),) = read_as(program, tmp_path / "a.tpk", dtype)
    assert (code, buffer.tolist()) == ("cannot_represent", [0, 0])


def test_text_complex_numbers_and_a_short_buffer_are_refused(program, tmp_path):
    arrays = {"t": np.array(["a", "b"]), "c": np.ones(2, "c8"), "h": np.ones(3, "f2")}
    tensorpack.write(tmp_path / "a.tpk", arrays)
    codes = [code for code, _ in read_as(program, tmp_path / "a.tpk", "float32", missing=1)]
    assert codes == ["cannot_represent", "cannot_represent", "limit"]


def test_the_command_writes_the_header_and_replaces_only_its_own(tmp_path):
    header = tmp_path / "include/tpk.h"
    for _ in range(2):
        assert CliRunner().invoke(command, [str(header.parent)]).exit_code == 0
    assert header.read_bytes() == (ROOT / "c/tpk.h").read_bytes()
    header.write_text("/* mine */")
    assert CliRunner().invoke(command, [str(header.parent)]).exception.code == "would_overwrite"
    assert header.read_text() == "/* mine */"
