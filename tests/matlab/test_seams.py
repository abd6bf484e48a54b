"""Octave reads what each pair of features gives."""

import numpy as np

from tests import seams
from tests.matlab.driver import literal


def test_each_pair_gives_the_right_values(octave, tmp_path):
    files = seams.packed_pairs(tmp_path)
    reads = [f"emit(tpk_read({literal(str(path))}, 'twin.weight'));" for path in files.values()]
    for pair, got in zip(files, octave("\n".join(reads)), strict=True):
        np.testing.assert_array_equal(got, seams.expected(pair)["twin.weight"], str(pair))
