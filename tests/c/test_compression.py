"""tpk.h's own inflate gives what zlib gives, and refuses what zlib refuses."""

import zlib

import numpy as np
import pytest

import tensorpack
from fixtures.compressed_cases import with_stream
from tests.tpk.samples import FRAME, pruned, weights
from tests.tpk.streams import changed_streams, expected_codes

from .test_rejection import mutations, python_code
from .toolchain import ROOT

EVERY_STREAM = ROOT / "fixtures/valid/compressed_streams.tpk"


@pytest.mark.parametrize(("order", "byteorder"), [("C", "little"), ("F", "big")])
def test_what_python_compresses_comes_back(c_driver, tmp_path, order, byteorder):
    tensors = {"dense": weights((301, 499)), "sparse": pruned((301, 499), "float16")}
    path = tmp_path / "a.tpk"
    tensorpack.write(path, tensors, order=order, byteorder=byteorder, compress=True)
    found = [tensor["hex"] for tensor in c_driver.dump(path)["tensors"]]
    assert found == [array.tobytes().hex() for array in tensors.values()]


def test_copies_of_every_length_from_far_back_are_followed(c_driver, tmp_path):
    noise = np.random.default_rng(0).bytes(FRAME // 8 - 300)
    plane = noise + b"".join(noise[length * 120 :][:length] for length in range(3, 259))
    (tmp_path / "a.tpk").write_bytes(with_stream(zlib.compress(plane, 9), len(plane)))
    assert c_driver.dump(tmp_path / "a.tpk")["tensors"][0]["hex"] == plane.hex()


def test_changed_streams_are_judged_as_zlib_judges_them(c_driver):
    cases = changed_streams(2000)
    found = c_driver.batch([with_stream(*case) for case in cases])
    assert found == [(code, code) for code in expected_codes(cases)]


def test_a_changed_and_resealed_table_gives_the_code_that_python_gives(c_driver, tmp_path):
    every_third = list(mutations(EVERY_STREAM.read_bytes(), seed=0))[::3]
    edits, files = zip(*every_third, strict=True)
    in_c = [verified for verified, _ in c_driver.batch(files)]
    in_python = [python_code(data, tmp_path) for data in files]
    assert [row for row in zip(edits, in_c, in_python, strict=True) if row[1] != row[2]] == []
    assert {"bad_frame_table", "bad_attribute", "damaged_tensor"} <= set(in_c)
