"""Lua reads what each pair of features gives, and refuses what is compressed."""

from tests import seams
from tests.lua.driver import literal


def test_each_pair_gives_the_right_values_or_is_refused(lua, tmp_path):
    for pair, path in seams.packed_pairs(tmp_path).items():
        read = f"emit(tpk.read({literal(path)}, 'twin.weight')['twin.weight'])"
        if "compression" in pair:
            assert "unsupported_encoding" in lua.refusal(read), pair
        else:
            assert lua.run(read) == [seams.expected(pair)["twin.weight"].tolist()], pair
