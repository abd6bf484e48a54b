"""tpk.read against fixtures/valid and fixtures/invalid, with and without Torch7."""

import json
import math

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._tensor.arrays import from_array
from tensorpack._tpk.writing.assemble import write_tensors
from tests.lua.driver import WITH_TORCH, literal
from tests.support import INVALID, VALID

# Reads each tensor alone, since some hold what a Lua cannot.
READ_EACH = """
local results = {}
for position, name in ipairs(NAMES) do
  local succeeded, tensors, info = pcall(tpk.read, PATH, name)
  results[position] = succeeded and {value = tensors[name], info = info.tensors[name]} or tensors
end
emit(results)
emit(select(2, tpk.read(PATH, {})).metadata)
"""


def spelled(value):
    """A value in a form that tells -0 from 0, and in which NaN equals NaN and 1.0 equals 1."""
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()} or []
    if isinstance(value, list):
        return [spelled(item) for item in value]
    if isinstance(value, complex):
        return spelled([value.real, value.imag])
    if isinstance(value, float) and (not math.isfinite(value) or repr(value) == "-0.0"):
        return repr(value)
    return ("bool", value) if isinstance(value, bool) else value


def can_hold(lua, value):
    if type(value) is not int:
        return True
    return int(float(value)) == value or (lua.has_integers and value < 2**63)


def as_lua_gives(lua, attribute):
    """An integer that the Lua cannot hold is given as its digits."""
    if isinstance(attribute, dict):
        return {key: as_lua_gives(lua, item) for key, item in attribute.items()}
    if isinstance(attribute, list):
        return [as_lua_gives(lua, item) for item in attribute]
    return attribute if can_hold(lua, attribute) else str(attribute)


def assert_reads_as_python_does(lua, path):
    with tensorpack.read(path) as file:
        names = f"PATH, NAMES = {literal(path)}, {literal(list(file))}"
        results, metadata = lua.run(names + READ_EACH)
        assert spelled(metadata) == spelled(as_lua_gives(lua, dict(file.metadata)))
        for name, result in zip(file, results, strict=True):
            info = file.info(name)
            if info.encoding:
                assert f"tensor '{name}' is compressed" in result
            elif info.dtype.startswith("unknown"):
                assert result.endswith("[unsupported_dtype]")
            elif not all(can_hold(lua, value) for value in file[name].ravel().tolist()):
                assert result.endswith("[cannot_represent]")
            else:
                values = file[name].tolist() if file[name].size else []
                assert spelled(result["value"]) == spelled(values), name
                attrs = as_lua_gives(lua, dict(info.attrs))
                expected = {"dtype": info.dtype, "shape": list(info.shape), "attrs": attrs}
                assert spelled(result["info"]) == spelled(expected)


@pytest.mark.parametrize("path", sorted(VALID.glob("*.tpk")), ids=lambda path: path.stem)
def test_a_valid_file_gives_its_values_and_attributes(lua, path):
    assert_reads_as_python_does(lua, path)


def test_every_invalid_file_is_refused_with_its_code(lua):
    paths = sorted(INVALID.glob("*.tpk"))
    messages = lua.run(f"""for _, path in ipairs({literal(paths)}) do
        local succeeded, message = pcall(tpk.read, path)
        emit(not succeeded and message) end""")
    for path, message in zip(paths, messages, strict=True):
        rule = json.loads(path.with_suffix(".json").read_text())
        if rule.get("tree"):  # The tensors are sound, and tpk.lua reads no tree.
            assert message is False, path.name
            continue
        is_compressed = rule["rule"] in (38, 39) or path.stem.endswith("-compressed")
        code = "unsupported_encoding" if is_compressed else rule["code"]
        assert message.startswith(f"{path}: ")
        assert message.endswith(f"[{code}]")


def test_every_pattern_of_every_small_float_has_its_value(lua):
    arrays = {}
    for name in dir(ml_dtypes):
        if name.startswith(("float4_", "float6_", "float8_e5m2", "float8_e4m3fn", "float8_e8m0")):
            count = 2 ** ml_dtypes.finfo(name).bits
            arrays[name] = np.arange(count, dtype=np.uint8).view(name)
    # With small blocks, elements of 6 bits lie across the ends of blocks.
    arrays["long"] = np.tile(arrays["float6_e3m2fn"], 9)
    with Output(Target(lua.folder / "small.tpk")) as output:
        write_tensors(
            output, {name: from_array(a) for name, a in arrays.items()}, {}, block_size=64
        )
    assert_reads_as_python_does(lua, lua.folder / "small.tpk")


@pytest.mark.parametrize("name", ["dtypes", "dtypes_big_endian_column_major"])
def test_with_torch7_a_tensor_has_a_type_that_holds_its_values(lua, name):
    expected = {}
    for key, array in tensorpack.load(VALID / f"{name}.tpk").items():
        if array.dtype.name in ("int64", "uint64"):
            array = array % 1000  # Large ones have a test of their own.
        if array.dtype != object:
            expected[key] = array
    with tensorpack.read(VALID / f"{name}.tpk") as file:
        info = file.info("float32")
    source = lua.folder / "in.tpk"
    tensorpack.write(source, expected, order=info.order, byteorder=info.byteorder)

    lua.run(f"{WITH_TORCH} tpk.write('out.tpk', (tpk.read('in.tpk')))")

    back = tensorpack.load(lua.folder / "out.tpk")
    for key, array in expected.items():
        values = array.astype(np.uint8) if array.dtype == bool else array
        assert spelled(back[key].tolist()) == spelled(values.tolist()), key
    widened = {"bfloat16": "float32", "uint16": "int32", "int4": "int8", "complex128": "float64"}
    assert {key: back[key].dtype.name for key in widened} == widened
    assert back["float16"].dtype == np.float16


def test_with_torch7_a_large_integer_is_exact_or_refused(lua):
    tensors = {"signed": np.int64([2**62 + 1]), "unsigned": np.uint64([2**63])}
    tensorpack.write(lua.folder / "in.tpk", tensors)
    copy = WITH_TORCH + "tpk.write('out.tpk', (tpk.read('in.tpk', '{}')))"
    assert lua.refusal(copy.format("unsigned")).endswith("[cannot_represent]")
    if lua.program == "luajit":
        lua.run(copy.format("signed"))
        assert tensorpack.load(lua.folder / "out.tpk")["signed"].tolist() == [2**62 + 1]
    else:
        assert lua.refusal(copy.format("signed")).endswith("[cannot_represent]")


def test_names_keep_their_order_and_tied_names_give_one_object(lua):
    names, tied, merely_equal = lua.run(f"""local t, info = tpk.read({literal(VALID / "ties.tpk")})
        emit(info.names) emit(t.wte == t.head) emit(t.wte == t.equal)""")
    assert names == list(tensorpack.load(VALID / "ties.tpk"))
    assert tied
    assert not merely_equal


def test_a_compressed_tensor_is_refused_by_name_and_the_advice_works(lua):
    packed = lua.folder / "in.tpk"
    tensorpack.write(packed, {"zeros": np.zeros(5000, np.float32)}, compress=True)
    message = lua.refusal("tpk.read('in.tpk')")
    assert "tensor 'zeros' is compressed" in message
    assert "tensorpack pack" in message
    tensorpack.pack(packed, lua.folder / "raw.tpk")
    assert lua.run("emit(#tpk.read('raw.tpk').zeros)") == [5000]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("'absent.tpk'", "io"),
        ("'.'", "io"),
        ("nil", "bad_argument"),
        (f"{literal(VALID / 'example.tpk')}, 'fc.bias'", "not_found"),
        (f"{literal(VALID / 'example.tpk')}, {{names = 'w'}}", "bad_argument"),
    ],
    ids=["absent", "folder", "no path", "absent name", "not a list"],
)
def test_a_bad_argument_is_refused(lua, arguments, code):
    assert lua.refusal(f"tpk.read({arguments})").endswith(f"[{code}]")
