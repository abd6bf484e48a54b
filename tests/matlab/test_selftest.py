"""`tpk_selftest` is a user's only evidence on their own MATLAB, so it has to reach everything."""

import json
import os
import shutil

import pytest

from tests.matlab.driver import FIXTURES, SOURCES, add_stand_ins, defined_functions

pytestmark = pytest.mark.octave
FEATURE_CHECKS = 24  # and two more where there is a string class
# Profiling is slow. If these few reach every function, then all the fixtures do.
SAMPLE = [
    "valid/every_feature",
    "valid/dtypes",
    "valid/later_writer",
    "valid/compressed_example",
    "invalid/0[24]*",
    "invalid/31*",
    "valid/tree_matlab",
    "invalid/39-adler",
]


def test_the_selftest_passes_in_one_call_and_leaves_nothing_behind(octave, tmp_path):
    (tmp_path / "temporary").mkdir()
    printed = octave.printed(
        "tpk_selftest", env=os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    )
    total = len(list(FIXTURES.glob("*valid/*.tpk"))) + FEATURE_CHECKS
    assert printed.strip() == f"{total} of {total} checks pass"
    assert os.listdir(tmp_path / "temporary") == []


def test_the_selftest_reports_wrong_values_and_wrong_codes(octave, tmp_path):
    for kind in ("valid", "invalid"):
        (tmp_path / kind).mkdir()
        shutil.copy(FIXTURES / "valid/example.tpk", tmp_path / kind)
    expected = json.loads((FIXTURES / "valid/example.json").read_text(encoding="utf-8"))
    expected["tensors"][0]["hex"] = "01" + expected["tensors"][0]["hex"][2:]
    (tmp_path / "valid/example.json").write_text(json.dumps(expected))
    (tmp_path / "invalid/example.json").write_text('{"rule": 14, "code": "truncated"}')

    printed = octave.printed("try, tpk_selftest('.'); catch failure, disp(failure.identifier); end")
    assert printed.splitlines() == [
        "valid/example.tpk: a difference in the values of 'fc.weight'",
        "invalid/example.tpk: expected tensorpack:truncated, got no error",
        f"{FEATURE_CHECKS} of {FEATURE_CHECKS + 2} checks pass",
        "tensorpack:selftest",
    ]
    (absent,) = octave.outcomes(["tpk_selftest('nowhere')"])
    assert absent.identifier == "tensorpack:io"


def test_the_selftest_reaches_every_function(as_matlab):
    for pattern in SAMPLE:
        for path in FIXTURES.glob(f"{pattern}.*"):
            copy = as_matlab.functions.parent / "fixtures" / path.relative_to(FIXTURES)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    failures, profiled = as_matlab(f"""
        {add_stand_ins("strings")}
        profile on; failures = tpk_selftest(); profile off;
        emit(failures); emit({{profile('info').FunctionTable.FunctionName}});""")
    assert list(failures.flat) == []

    reached = {name.rpartition(">")[2] for name in profiled.flat}
    files = [*SOURCES.glob("*.m"), *SOURCES.glob("private/*.m")]
    defined = {name for file in files for name in defined_functions(file.read_text())}
    for_matlab = {name for name in defined if not name.startswith("octave_")}
    # The self-test saves complex integers too, but in Octave those are complex doubles.
    assert for_matlab - reached == {"restore_complex_integers"}
