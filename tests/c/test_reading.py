"""tpk.h returns exact values, on this host and on others."""

import json
import math
import os
import re
import struct
import zlib

import ml_dtypes
import numpy as np
import pytest

import tensorpack

from .toolchain import (
    AS_C,
    AS_CPP,
    DRIVER_SOURCES,
    INVALID,
    ROOT,
    VALID,
    Driver,
    build,
    comparable,
    require,
    run,
)

SHAPES = [(37, 50), (3, 1, 5, 17), (2, 3, 4, 5, 1), (1, 9), (4, 0, 3)]


def random_array(rng, dtype, shape):
    """Return an array of random bit patterns, and its values as the fixtures write them."""
    count = math.prod(shape)
    if dtype == "string":
        texts = ["é" * rng.integers(3) + str(i) * rng.integers(3) for i in range(count)]
        array = np.array(texts, object).reshape(shape)
        return array, {"strings_hex": [text.encode().hex() for text in texts]}
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype)).newbyteorder("<")
    top = {"bool": 2, "uint2": 4, "uint4": 16, "float6_e2m3fn": 64}.get(dtype, 256)
    data = rng.integers(top, size=count * kind.itemsize, dtype=np.uint8)
    return data.view(kind).reshape(shape), {"hex": data.tobytes().hex()}


def write_every_width(path, order, byteorder):
    """Write tensors of each element width, and return what a dump of them must hold."""
    rng = np.random.default_rng(0)
    dtypes = ["uint2", "uint4", "float6_e2m3fn", "bool", "int16", "float32", "uint64"]
    dtypes += ["complex64", "complex128", "string"]
    cases = [(dtype, shape) for dtype in dtypes for shape in SHAPES]
    cases += [("float32", (301, 499)), ("string", (200, 201))]  # Several blocks each
    arrays, expected = {}, []
    for dtype, shape in cases:
        name = f"{dtype}{shape}"
        arrays[name], values = random_array(rng, dtype, shape)
        facts = {"name": name, "dtype": dtype, "shape": list(shape), "attrs": [], "tied_to": None}
        expected.append(facts | values)
    tensorpack.write(path, arrays, order=order, byteorder=byteorder)
    return expected


def write_far_tensor(path):
    """Write a sparse file, whose one tensor is the bytes 1 to 4 and lies past 4 GiB."""
    offset, values = 2**32 + 2**31 + 64, bytes([1, 2, 3, 4])
    index = struct.pack("<QQIIHBBBBH", offset, 4, 0, 0, 2, 1, 0, 0, 0, 0)
    index += struct.pack("<Q4sI", 4, b"far", zlib.crc32(values))
    header = b"\x89TPK\r\n\x1a\n" + struct.pack("<HHIQ", 1, 32, 0, offset + 4)
    header += struct.pack("<9I", 1, 1, 4, 0, 1, 0, 64, 64, zlib.crc32(index))
    with path.open("wb") as file:
        file.write(header + struct.pack("<I", zlib.crc32(header)) + index)
        file.seek(offset)
        file.write(values)
    return path


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_a_valid_fixture_reads_as_its_json_says(driver, path):
    assert driver.dump(path) == comparable(path)
    assert driver.batch([path.read_bytes()]) == [("ok", "ok")]


@pytest.mark.parametrize("byteorder", ["little", "big"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_stored_order_comes_back_row_major_and_native(c_driver, tmp_path, order, byteorder):
    expected = write_every_width(tmp_path / "a.tpk", order, byteorder)
    assert c_driver.dump(tmp_path / "a.tpk")["tensors"] == expected
    assert c_driver.verify(tmp_path / "a.tpk") == ("ok", "")


def test_a_tensor_past_4_gib_is_read(driver, tmp_path):
    (tensor,) = driver.dump(write_far_tensor(tmp_path / "far.tpk"))["tensors"]
    assert tensor["hex"] == "01020304"


def test_a_32_bit_big_endian_host_reads_the_same(tmp_path):
    emulator = require("qemu-ppc")
    flags = [*AS_C, "-Og", "-static"]
    program = build("powerpc-linux-gnu-gcc", flags, DRIVER_SOURCES, tmp_path / "driver")
    driver = Driver((emulator, program), tmp_path)
    for path in VALID:
        assert driver.dump(path) == comparable(path), path.name
    codes = [json.loads(path.with_suffix(".json").read_text())["code"] for path in INVALID]
    found = driver.batch([path.read_bytes() for path in INVALID])
    assert [used if verified == "ok" else verified for verified, used in found] == codes
    for order, byteorder in [("C", "big"), ("F", "little")]:
        expected = write_every_width(tmp_path / "a.tpk", order, byteorder)
        assert driver.dump(tmp_path / "a.tpk")["tensors"] == expected
    assert driver.dump(write_far_tensor(tmp_path / "far.tpk"))["tensors"][0]["hex"] == "01020304"


@pytest.mark.parametrize(
    ("compiler", "language"),
    [
        ("gcc", AS_C),
        ("g++", AS_CPP),
        ("clang", AS_C),
        ("clang++", AS_CPP),
        ("x86_64-w64-mingw32-gcc", AS_C),
    ],
    ids=["gcc", "g++", "clang", "clang++", "mingw"],
)
def test_an_optimized_build_has_no_warnings(tmp_path, compiler, language):
    flags = [*language, "-O2", "-c"]
    assert build(compiler, flags, [ROOT / "c/example.c"], tmp_path / "example.o").exists()


def test_the_type_constants_and_error_codes_are_those_of_the_spec(tmp_path):
    spec = (ROOT / "SPEC.md").read_text(encoding="utf-8")
    types = re.findall(r"^\| (\d+) \| `(\w+)` \| \d+ \|", spec, re.MULTILINE)
    rules = spec[spec.index("## 7.") : spec.index("## 8.")]
    codes = sorted({"io", "not_found", *re.findall(r"^\| \d+ \| `(\w+)`", rules, re.MULTILINE)})
    assert types
    assert "bad_padding" in codes
    lines = [f'printf("%d\\n", TPK_{name.upper()});' for _, name in types]
    lines += [f"puts(tpk_code_name(TPK_ERR_{code.upper()}));" for code in codes]
    source = tmp_path / "names.c"
    source.write_text('#include "tpk.h"\nint main(void) {\n' + "\n".join(lines) + "\n}\n")
    program = build(os.environ.get("CC", "cc"), AS_C, [source], tmp_path / "names.exe")
    assert run(program).split() == [number for number, _ in types] + codes


def test_the_example_in_the_docs_prints_what_they_say(tmp_path):
    page = (ROOT / "docs/c.md").read_text(encoding="utf-8")
    source = tmp_path / "main.c"
    source.write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    program = build(os.environ.get("CC", "cc"), AS_C, [source], tmp_path / "main.exe")
    assert run(program, cwd=ROOT) == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]


def test_the_example_program_lists_and_sums(tmp_path):
    source = ROOT / "c/example.c"
    program = build(os.environ.get("CC", "cc"), AS_C, [source], tmp_path / "example.exe")
    printed = run(program, ROOT / "fixtures/valid/example.tpk", "fc.weight")
    assert printed == "fc.weight: float32 [2, 3]\nsum: 21\n"
