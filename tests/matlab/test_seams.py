"""Octave reads what each pair of features gives, and what it writes takes each feature."""

import numpy as np

import tensorpack
from tests import seams
from tests.matlab.driver import literal
from tests.support import all_facts


def test_each_pair_gives_the_right_values(octave, tmp_path):
    files = seams.packed_pairs(tmp_path)
    reads = [f"emit(tpk_read({literal(str(path))}, 'twin.weight'));" for path in files.values()]
    for pair, got in zip(files, octave("\n".join(reads)), strict=True):
        np.testing.assert_array_equal(got, seams.expected(pair)["twin.weight"], str(pair))


def test_each_feature_can_be_written_again_like_its_file(octave, tmp_path):
    for feature in seams.FEATURES:
        if feature == "to a URL":
            continue
        (folder := tmp_path / feature).mkdir()
        old, new = literal(seams.packed([feature], folder)), literal(str(folder / "new.tpk"))
        octave(f"tpk_write({new}, tpk_read({old}), 'Like', {old});")
        want = all_facts(seams.expected([feature]))
        assert all_facts(tensorpack.load(folder / "new.tpk")) == want, feature


def test_what_octave_writes_packs_with_each_option(octave, tmp_path):
    source, written = seams.make_source([], tmp_path), tmp_path / "written.tpk"
    octave(f"tpk_write({literal(str(written))}, tpk_read({literal(source)}));")
    seams.check_each_option(written, tmp_path, lambda array: array.reshape(len(array), -1))
