"""tpk_read inflates through a temporary MAT file, which never outlives the call."""

import os
import zlib

import numpy as np
import pytest

import tensorpack
from fixtures import deflate
from fixtures.compressed_cases import with_stream
from tests.matlab.driver import FIXTURES, assert_same, literal
from tests.tpk.samples import pruned, weights
from tests.tpk.streams import changed_streams, expected_codes

pytestmark = pytest.mark.octave
EXAMPLE = literal(FIXTURES / "valid/compressed_example.tpk")


def codes_of(octave, files):
    for number, data in enumerate(files):
        (octave.folder / f"{number}.tpk").write_bytes(data)
    outcomes = octave.outcomes(f"tpk_read('{number}.tpk', 'w')" for number in range(len(files)))
    return [outcome.identifier.removeprefix("tensorpack:") or "ok" for outcome in outcomes]


def test_large_tensors_come_back_whole_and_in_slices(octave):
    tensors = {
        "dense": weights((2201, 1001)),  # more than one batch of frames
        "raw": np.arange(5),
        "sparse": pruned((701, 301), "float64"),
        "half": weights((701, 301), "bfloat16"),
    }
    tensorpack.write(octave.folder / "a.tpk", tensors, compress=True)
    whole, rows, column, encodings = octave(f"""
        emit(values(tpk_read('a.tpk'), {{{", ".join(map(repr, tensors))}}}));
        emit(tpk_read('a.tpk', 'dense', 'Start', [60 1], 'Count', [700 Inf], 'Verify', false));
        emit(tpk_read('a.tpk', 'half', 'Start', [1 7], 'Count', [Inf 1]));
        info = tpk_info('a.tpk'); emit([info.tensors.encoding]);""")
    for (name, want), got in zip(tensors.items(), whole.flat, strict=True):
        assert_same(got, want, name)
    assert_same(rows, tensors["dense"][59:759])
    assert_same(column, tensors["half"][:, 6:7])
    assert encodings.tolist() == [[1, 0, 1, 1]]


def test_damage_is_named_and_a_slice_of_other_frames_is_read(octave):
    array = weights((1000, 1000))
    path = octave.folder / "a.tpk"
    tensorpack.write(path, {"w": array}, compress=True)
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    (outcome,) = octave.outcomes(["tpk_read('a.tpk')"])
    assert outcome.identifier == "tensorpack:damaged_tensor"
    assert_same(octave("emit(tpk_read('a.tpk', 'w', 'Count', [500 Inf]))")[0], array[:500])


def test_changed_streams_are_judged_as_zlib_judges_them(octave):
    cases = changed_streams(50)
    assert codes_of(octave, [with_stream(*case) for case in cases]) == expected_codes(cases)


def test_no_copy_reaches_the_bytes_of_the_mat_file(octave):
    # The array's header has runs of zeros, which such a copy would find.
    blocks = [deflate.fixed_block([(3, back), 0, (96, 1)]) for back in (3, 45, 32768)]
    files = [with_stream(deflate.stream(bits, bytes(100)), 100) for bits in blocks]
    assert codes_of(octave, files) == ["bad_stream"] * 3


def test_a_plane_of_blanks_is_not_taken_for_a_short_stream(octave):
    files = [with_stream(zlib.compress(b" " * length, 1), 65536) for length in (65536, 65535)]
    assert codes_of(octave, files) == ["ok", "bad_stream"]


@pytest.mark.linux
def test_the_temporary_file_is_removed_whatever_happens(octave, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    failing = tmp_path / "failing"
    failing.mkdir()
    (failing / "load.m").write_text("function s = load(varargin)\nerror('MATLAB:nomem', 'x');\n")
    statements = [
        f"tpk_read({EXAMPLE})",
        f"tpk_read({literal(FIXTURES / 'invalid/39-too-long.tpk')})",
        f"addpath('failing'); tpk_read({EXAMPLE})",
        f"setenv('TMPDIR', '/proc'); tpk_read({EXAMPLE})",
    ]
    outcomes = octave.outcomes(statements, env=os.environ | {"TMPDIR": str(temporary)})
    identifiers = [outcome.identifier.removeprefix("tensorpack:") for outcome in outcomes]
    assert identifiers == ["", "bad_stream", "limit", "io"]
    assert list(temporary.iterdir()) == []


def test_tpk_write_stores_a_compressed_template_raw(octave):
    octave(f"tpk_write('a.tpk', tpk_read({EXAMPLE}), 'Like', {EXAMPLE});")
    tensorpack.write(octave.folder / "b.tpk", {"w": np.arange(1024, 1060, dtype=np.int16)})
    assert (octave.folder / "a.tpk").read_bytes() == (octave.folder / "b.tpk").read_bytes()


def test_tpk_write_says_that_it_cannot_compress(octave):
    (outcome,) = octave.outcomes(["tpk_write('a.tpk', struct('w', 1), 'Compress', true)"])
    assert outcome.identifier == "tensorpack:bad_argument"
    assert "--compress" in outcome.message
