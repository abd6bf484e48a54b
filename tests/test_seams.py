"""The pairs of features in seams.py, through Python and through the command."""

import numpy as np
import pytest

import tensorpack
from tests import seams
from tests.support import all_facts, refused


@pytest.mark.parametrize("pair", seams.PAIRS, ids=" + ".join)
@pytest.mark.parametrize("pack", [seams.pack_in_python, seams.pack_by_command])
def test_a_pair_gives_the_right_values(pair, pack, tmp_path):
    target = seams.packed(pair, tmp_path, pack)
    want = all_facts(seams.expected(pair))
    got = tensorpack.load(target)
    assert all_facts(got) == want
    assert all_facts(tensorpack.restore(target)) == want
    with tensorpack.read(target, mmap="to a URL" not in pair) as file:
        assert all_facts(file) == want

    # A .safetensors has no ties.
    assert np.shares_memory(got["fc.weight"], got["twin.weight"]) == ("shards" not in pair)


def test_a_layout_is_refused_with_a_tree(tmp_path):
    with refused("bad_argument", "--layout torch cannot be used with --tree"):
        seams.packed(seams.REFUSED_PAIR, tmp_path)


@pytest.mark.parametrize("feature", ["background", "shards"])
def test_a_layout_says_so_where_the_source_does_not_know_its_layers(feature, tmp_path):
    pair = ("layout", feature)
    report = seams.pack_in_python(seams.make_source(pair, tmp_path), tmp_path / "out.tpk", pair)
    assert any("fc.weight" in note.names for note in report.notes), report.notes
