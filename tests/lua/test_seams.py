"""Lua reads what each pair of features gives, and refuses what is compressed."""

from tests import seams
from tests.lua.driver import literal


def test_each_pair_gives_the_right_values_or_is_refused(lua, tmp_path):
    for pair, path in seams.packed_pairs(tmp_path).items():
        read = f"emit(tpk.read({literal(path)}, 'twin.weight')['twin.weight'][3])"
        if "compression" in pair:
            assert "unsupported_encoding" in lua.refusal(read), pair
        else:
            assert lua.run(read) == [seams.expected(pair)["twin.weight"][2].tolist()], pair


def test_what_lua_writes_packs_with_each_option(lua, tmp_path):
    source, written = seams.make_source([], tmp_path), tmp_path / "written.tpk"
    lua.run(f"tpk.write({literal(written)}, (tpk.read({literal(source)})))")
    seams.check_each_option(written, tmp_path, lambda array: array.astype("float64"))
