"""SPEC.md's tables and example agree with the code and the fixtures."""

import json
import re
import zlib
from typing import get_args

import ml_dtypes
import numpy as np
import onnx
import pytest

from tensorpack._base import checksum, dtypes, errors
from tensorpack._tpk.layout.header import HEADER, RECORD
from tests.support import INVALID, ROOT, VALID

SPEC = (ROOT / "SPEC.md").read_text(encoding="utf-8")


def rows(heading, text=SPEC):
    """The rows of every table whose first line starts so."""
    tables = re.findall(rf"^{re.escape(heading)}.*\n\| ---.*\n((?:\|.*\n)+)", text, re.M)
    return [
        [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()]
        for table in tables
    ]


@pytest.mark.parametrize(("table", "declared"), [(0, HEADER), (1, RECORD)])
def test_field_tables_match_the_declarations(table, declared):
    offset, fields = 0, []
    for field in declared.subcons:
        fields.append((str(offset), str(field.sizeof()), field.name))
        offset += field.sizeof()
    assert [(r[0], r[1], r[3]) for r in rows("| Offset | Size")[table]] == fields


def test_the_type_table_matches_the_code():
    listed = [(int(code), name, int(bits)) for code, name, bits, _ in rows("| Code | Name")[0]]
    assert listed == [(dtype.code, dtype.name, dtype.bits) for dtype in dtypes.DTYPES]


@pytest.mark.skipif(
    "FLOAT6E3M2" not in onnx.TensorProto.DataType.keys(),  # noqa: SIM118 (it is not a dict)
    reason="this version of onnx lacks the newest types",
)
def test_the_type_codes_are_those_of_onnx():
    for dtype in dtypes.DTYPES:
        assert onnx.helper.tensor_dtype_to_np_dtype(dtype.code) == dtype.numpy


def test_the_small_float_formula_gives_what_ml_dtypes_gives():
    for name, *numbers, _ in rows("| Name | E | M")[0]:
        exponent_bits, mantissa_bits, bias = map(int, numbers)
        codes = np.arange(2 << exponent_bits + mantissa_bits)
        sign, rest = np.divmod(codes, 1 << exponent_bits + mantissa_bits)
        e, m = np.divmod(rest, 1 << mantissa_bits)
        formula = (
            (-1.0) ** sign * 2.0 ** (np.maximum(e, 1) - bias) * ((e > 0) + m / 2**mantissa_bits)
        )
        truth = codes.astype(np.uint8).view(getattr(ml_dtypes, name)).astype(np.float64)
        assert np.array_equal(formula[np.isfinite(truth)], truth[np.isfinite(truth)])


def test_every_rule_has_a_fixture_with_its_code():
    rules = {(int(row[0]), row[1]) for table in rows("| Rule | Code") for row in table}
    fixtures = [json.loads(path.read_text()) for path in INVALID.glob("*.json")]
    assert rules == {(fixture["rule"], fixture["code"]) for fixture in fixtures}
    assert sorted(number for number, _ in rules) == list(range(1, len(rules) + 1))


def test_every_error_code_is_documented():
    page = (ROOT / "docs/reliability.md").read_text(encoding="utf-8")
    listed = {code for row in rows("| Code | Cause", page)[0] for code in row[0].split("`, `")}
    assert listed == set(get_args(errors.Code))


def test_the_hex_dump_is_the_example_file():
    data = b""
    for line in SPEC.split("```hexdump\n")[1].split("```")[0].splitlines():
        offset, digits = line.split("|")[0].split(maxsplit=1)
        assert int(offset) == len(data)
        data += bytes.fromhex(digits)
    assert data == (VALID / "example.tpk").read_bytes()


def test_the_frame_dump_is_the_end_of_the_compressed_example():
    lines = SPEC.split("```framedump\n")[1].split("```")[0].splitlines()
    data = (VALID / "compressed_example.tpk").read_bytes()
    for line in lines:
        offset, digits = line.split("|")[0].split(maxsplit=1)
        shown = bytes.fromhex(digits)
        end = int(offset) + len(shown)
        assert data[int(offset) : end] == shown
    assert end == len(data)


def test_the_checksum_is_zlibs():
    assert checksum.crc32(b"123456789") == zlib.crc32(b"123456789") == 0xCBF43926
    assert "0xCBF43926" in SPEC
