"""`tpk_read`, `tpk_info` and `tpk_restore` on .npy, .npz and .safetensors files."""

import io
import json
import os
import random
import struct
import warnings
import zipfile

import numpy as np
import pytest

import tensorpack
from tests.matlab.driver import FIXTURES, assert_same, literal
from tests.matlab.samples import flip, random_array

pytestmark = pytest.mark.octave
NUMPY_TYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMPY_TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
MATRIX = np.arange(6.0).reshape(2, 3)
SAVERS = [np.savez, np.savez_compressed]


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def npy_with_header(header, values=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + values


def safetensors(header, values=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + values


def byte_at(position):
    return {"dtype": "U8", "shape": [1], "data_offsets": [position, position + 1]}


def read_all(octave, file):
    """Each array by its name, in the file's order."""
    names, arrays = octave(f"""
        [m, names] = tpk_read({literal(file)}); emit(names); emit(values(m, names));""")
    return dict(zip(names.flat, arrays.flat, strict=True))


def assert_reads(octave, file, expected):
    found = read_all(octave, file)
    assert list(found) == list(expected)
    for name, array in expected.items():
        array = np.asarray(array)
        assert_same(found[name], array.astype(array.dtype.newbyteorder("=")), name)


def outcomes_of_reading(octave, contents):
    for number, content in enumerate(contents):
        (octave.folder / f"{number}.bin").write_bytes(content)
    return octave.outcomes(f"x = tpk_read('{number}.bin')" for number in range(len(contents)))


@pytest.mark.parametrize("save", SAVERS)
def test_every_numpy_type_in_both_byte_orders_and_memory_orders(octave, tmp_path, save):
    rng = np.random.default_rng(0)
    arrays = {
        f"{name}{byteorder}{order}": np.asarray(
            random_array(rng, name, (3, 4, 2)), np.dtype(name).newbyteorder(byteorder), order
        )
        for name in NUMPY_TYPES
        for byteorder in "<>"
        for order in "CF"
    }
    arrays |= {"scalar": np.float32(2), "empty": np.zeros((0, 3)), "long": rng.random(300_001)}
    texts = np.array([["", "é重😀"], ["a\0b", "\ufeffplain "]])
    arrays |= {"U": texts, ">U": texts.astype(">U9", order="F"), "word": np.array("one")}
    save(tmp_path / "a.npz", **arrays)
    assert_reads(octave, "a.npz", arrays)


@pytest.mark.parametrize(
    "file",
    [
        *sorted(FIXTURES.glob("sources/numpy/*.np[yz]")),
        *sorted(FIXTURES.glob("sources/safetensors/*.safetensors")),
        FIXTURES / "sources/safetensors/sharded_three_files/model.safetensors.index.json",
    ],
    ids=lambda file: file.name,
)
def test_a_file_gives_what_it_gives_once_it_is_packed(octave, tmp_path, file):
    tensorpack.pack(file, tmp_path / "packed.tpk")
    script = """
        [m, names] = tpk_read(file); info = tpk_info(file); t = info.tensors;
        results{end + 1} = described({names, m, {t.name}, {t.dtype}, {t.shape}, info.metadata});"""
    (is_same,) = octave(f"""
        results = {{}}; file = {literal(file)}; {script} file = 'packed.tpk'; {script}
        emit(isequal(results{{:}}));""")
    assert is_same.item()


def test_every_safetensors_type(octave, tmp_path):
    rng = np.random.default_rng(1)
    small = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
    names = {*NUMPY_TYPES, "bfloat16", "float4_e2m1fn", *(f"float8_{name}" for name in small)}
    arrays = {name: random_array(rng, name, (3, 4)) for name in sorted(names - {"complex128"})}
    tensorpack.write(tmp_path / "a.tpk", arrays)
    tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.safetensors")
    assert_reads(octave, "a.safetensors", arrays)


def test_options_and_slices_work_on_each_format(octave, tmp_path):
    cube = np.arange(60, dtype=">i2").reshape(3, 4, 5)
    np.save(tmp_path / "w.npy", np.asfortranarray(cube))
    np.savez(tmp_path / "stored.npz", a=MATRIX, w=cube)
    np.savez_compressed(tmp_path / "small.npz", a=MATRIX, w=cube)
    tensorpack.unpack(tmp_path / "stored.npz", tmp_path / "model.safetensors", shard_size=50)
    cube = cube.astype("i2")
    for file in ["w.npy", "stored.npz", "small.npz", "model.safetensors.index.json"]:
        part, backwards, nested, restored = octave(f"""
            emit(tpk_read('{file}', 'w', 'Start', [2 1 3], 'Count', [2 Inf 2]));
            emit(tpk_read('{file}', 'w', 'Layout', 'reversed', 'Class', 'single'));
            s = tpk_read('{file}', 'w*', 'As', 'struct'); emit(s.w);
            s = tpk_restore('{file}', 'Only', 'w'); emit(s.w);""")
        assert_same(part, cube[1:3, :, 2:4], file)
        assert_same(backwards, cube.T.astype("f4"), file)
        assert_same(nested, cube, file)
        assert_same(restored, cube, file)


def test_a_state_dict_goes_into_layers_beside_an_array_that_cannot_be_read(octave, tmp_path):
    kernel = np.arange(48.0).reshape(2, 2, 3, 4)
    np.savez(tmp_path / "a.npz", **{"conv.weight": kernel, "conv.notes": np.array([{}])})
    (found,) = octave("""
        m = tpk_read('a.npz', 'Layout', 'dlt', 'Layer', {'conv*', 'conv'});
        emit(m('conv.weight'));""")
    assert_same(found, kernel.transpose(2, 3, 1, 0))


def test_npy_headers_of_every_version_and_style(octave, tmp_path):
    values = MATRIX.tobytes()
    contents = [
        *(npy(MATRIX, version) for version in [(1, 0), (2, 0), (3, 0)]),
        npy(MATRIX) + b"\r\n",
        npy_with_header("{u'descr': u'<f8', 'fortran_order': False, 'shape': (2L, 3L)}\n", values),
        npy_with_header('{"shape":(2,3,),"fortran_order":False,"descr":"=f8"}\n', values),
    ]
    for content in contents:
        (tmp_path / "known by.content").write_bytes(content)
        assert_reads(octave, "known by.content", {"known by": MATRIX})


def test_what_changes_its_type_or_name_comes_with_a_warning(octave, tmp_path):
    raw = np.arange(12, dtype="u1").reshape(2, 3, 2)
    untyped = np.asfortranarray(raw.view("V2")[..., 0])
    np.savez(tmp_path / "a.npz", raw=untyped, day=np.array(["1970-01-03"], "M8[D]"))
    assert_reads(octave, "a.npz", {"raw": raw, "day": np.array([2])})
    (tmp_path / "two.npy").write_bytes(npy(MATRIX) + npy([True]))
    assert_reads(octave, "two.npy", {"two": MATRIX, "two_2": [True]})
    with zipfile.ZipFile(tmp_path / "notes.npz", "w") as archive:
        archive.writestr("w.npy", npy(MATRIX))
        archive.writestr("README", "Not an array at all")
    assert_reads(octave, "notes.npz", {"w": MATRIX})

    calls = ["'a.npz', 'raw'", "'a.npz', 'day'", "'two.npy'", "'notes.npz'"]
    outcomes = octave.outcomes(f"x = tpk_read({call})" for call in calls)
    codes = ["converted", "converted", "renamed", "left_out"]
    assert [outcome.identifier for outcome in outcomes] == [f"tensorpack:{code}" for code in codes]


def test_bytes_that_are_not_text_come_as_uint8(octave, tmp_path):
    np.save(tmp_path / "s.npy", np.array([b"ab", b"\xff\0c", b""]))
    (found,) = octave("emit(tpk_restore('s.npy'))")
    assert (found[0, 0], found[1, 0].tobytes(), found[2, 0]) == ("ab", b"\xff\0c", "")


@pytest.mark.parametrize("save", SAVERS)
def test_object_and_structured_arrays_are_refused_and_block_nothing(octave, tmp_path, save):
    records = np.zeros(2, [("'shape': (9,), ]", "i4"), ("é", "f8", (2,))])
    save(tmp_path / "a.npz", things=np.array([{"a": 1}]), w=MATRIX, records=records)
    np.save(tmp_path / "things.npy", np.array([None]))
    assert_reads(octave, "a.npz", {"w": MATRIX})
    (dtypes,) = octave("info = tpk_info('a.npz'); emit({info.tensors.dtype})")
    assert list(dtypes.flat) == ["object", "float64", "structured"]

    calls = ["'a.npz', 'things'", "'a.npz', 'records'", "'things.npy'", "'a.npz'"]
    *refusals, whole = octave.outcomes(f"x = tpk_read({call})" for call in calls)
    for refusal, name in zip(refusals, ["things", "records", "things"], strict=True):
        assert refusal.identifier == "tensorpack:unsupported_dtype"
        assert f"'{name}'" in refusal.message
        assert "tensorpack pack" in refusal.message
    assert whole.identifier == "tensorpack:left_out"


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_changes_no_name(octave, tmp_path, ensure_ascii):
    names = ["a.b", "a_b", "0", "end", 'q"{[:,', "back\\", "\\u0000", "é😀", "x" * 200, " ", "\1"]
    header = {name: byte_at(position) for position, name in enumerate(names)}
    header["0"] = dict(reversed(header["0"].items()))
    header["__metadata__"] = {"a b": "\0\1" + "0", "empty": ""}
    text = json.dumps(header, ensure_ascii=ensure_ascii, indent=1) + "  "
    (tmp_path / "a.st").write_bytes(safetensors(text, bytes(range(len(names)))))
    assert_reads(octave, "a.st", {name: np.uint8([n]) for n, name in enumerate(names)})
    (metadata,) = octave("m = getfield(tpk_info('a.st'), 'metadata'); emit([keys(m); values(m)])")
    assert dict(metadata.T) == header["__metadata__"]


def test_no_name_of_a_file_or_a_member_reaches_a_shell_or_a_path(octave, tmp_path):
    (tmp_path / "temporary").mkdir()
    arrays = {"../up": MATRIX, "W": MATRIX + 1, "w": MATRIX + 2, "a/b:*é": MATRIX + 3}
    name = 'it\'s $(touch ran) "[1]".npz'
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, array in arrays.items():
            archive.writestr(f"{key}.npy", npy(array))
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    script = f"[m, names] = tpk_read({literal(name)}); emit(values(m, names));"
    (found,) = octave(script, env=environment)
    assert [array.tolist() for array in found.flat] == [array.tolist() for array in arrays.values()]
    assert sorted(os.listdir(tmp_path)) == [name, "script.m", "temporary"]
    assert os.listdir(tmp_path / "temporary") == []


def test_a_missing_unzip_is_not_called_damage(octave, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", w=MATRIX)
    (outcome,) = octave.alone.outcomes(["tpk_read('a.npz')"], setup="setenv('PATH', pwd());")
    assert outcome.identifier == "tensorpack:io"
    assert "unzip" in outcome.message


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("count", [1000, 300_000])
def test_a_damaged_array_of_an_npz_is_named_and_blocks_no_other(octave, tmp_path, save, count):
    save(tmp_path / "a.npz", bad=np.random.default_rng(0).random(count), good=MATRIX)
    flip(tmp_path / "a.npz", 5000)
    calls = ["", ", 'bad'", ", 'bad', 'Start', 900, 'Count', 1", ", 'good'"]
    *damaged, sound = octave.outcomes(f"x = tpk_read('a.npz'{call})" for call in calls)
    assert {outcome.identifier for outcome in damaged} == {"tensorpack:damaged_tensor"}
    assert "'bad'" in damaged[0].message
    assert sound.identifier == ""


def sample_files():
    archives = [io.BytesIO(), io.BytesIO()]
    for save, archive in zip(SAVERS, archives, strict=True):
        save(archive, w=MATRIX, t=np.array(["é"]))
    header = {"w": byte_at(1), "v": byte_at(0), "__metadata__": {"by": "me"}}
    return [npy(MATRIX), *(file.getvalue() for file in archives), safetensors(header, b"ab")]


def test_a_cut_file_is_truncated(octave):
    cuts = [
        content[:size]
        for content in sample_files()
        for size in [9, 11, 30, 100, len(content) - 23, len(content) - 1]
    ]
    cuts += [b"\x93NU", b"PK", b'{"weight_map": {"w": "a.safet']
    assert {outcome.identifier for outcome in outcomes_of_reading(octave, cuts)} == {
        "tensorpack:truncated"
    }


def test_each_fault_has_its_code(octave, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(safetensors({"w": byte_at(0)}))
    plain = "{'descr': '<f8', 'fortran_order': False, 'shape': %s}"
    zip_of_text = io.BytesIO()
    with zipfile.ZipFile(zip_of_text, "w") as archive:
        archive.writestr("data.pkl", "x")
    cases = [
        (npy(MATRIX) + b"more", "trailing_data"),
        (npy(MATRIX).replace(b"\n", b"\r\n"), "trailing_data"),
        (sample_files()[1] * 2, "trailing_data"),
        (sample_files()[1].replace(b"<f8", b"<x8"), "damaged_tensor"),
        (b"x.npy".join(sample_files()[1].rsplit(b"w.npy", 1)), "bad_source"),
        (npy_with_header("{'descr': " + "[]'" * 20_000), "bad_source"),
        (safetensors({"w": byte_at(0)}, b"ab"), "trailing_data"),
        (npy_with_header(plain % "(error('ran'),)"), "bad_source"),
        (npy_with_header(plain % "(-1,)"), "bad_source"),
        (npy_with_header(plain % "(1,,2)", bytes(16)), "bad_source"),
        (npy_with_header(plain % "(1 2,)", bytes(96)), "bad_source"),
        (npy_with_header(plain % f"(0, {2**60})"), "limit"),
        (npy_with_header(plain % f"({10**15},)"), "truncated"),
        (npy_with_header(plain.replace("<f8", "<U0") % f"({10**12},)"), "limit"),
        (npy_with_header(plain.replace("<f8", "<f16") % "(1,)", bytes(16)), "unsupported_dtype"),
        (npy(np.uint8([2]).view(bool)), "bad_value"),
        (npy(np.uint32([0x110000]).view("U1")), "bad_value"),
        (safetensors({"w": byte_at(1)}, b"ab"), "bad_source"),
        (safetensors({"w": byte_at(0), "v": byte_at(0)}, b"a"), "bad_source"),
        (safetensors({"w": byte_at(0) | {"shape": [2]}}, b"a"), "bad_source"),
        (safetensors({"w": byte_at(0) | {"shape": ["1"]}}, b"a"), "bad_source"),
        (safetensors({"w": byte_at(0) | {"dtype": "F2"}}, b"a"), "unsupported_dtype"),
        (safetensors('{"w": %s, "w": %s}' % ((json.dumps(byte_at(0)),) * 2), b"a"), "bad_source"),
        (safetensors('{"w": ' + "[" * 100_000 + "]" * 100_000 + "}"), "bad_source"),
        (zip_of_text.getvalue(), "wrong_format"),
        (b'{"hidden_size": 768}', "wrong_format"),
        (b'{"weight_map": {"w": "absent.safetensors"}}', "io"),
        (b'{"weight_map": {"w": "../outside.safetensors"}}', "bad_source"),
        (b'{"weight_map": {"w": "cut.safetensors"}}', "truncated"),
        (b"version https://git-lfs.github.com/spec/v1", "lfs_pointer"),
    ]
    outcomes = outcomes_of_reading(octave, [content for content, _ in cases])
    found = [outcome.identifier.removeprefix("tensorpack:") for outcome in outcomes]
    assert found == [code for _, code in cases]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_decides_which_shard_a_name_means(octave, tmp_path, encoding):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/1.st").write_bytes(safetensors({"w": byte_at(0), "a": byte_at(1)}, b"\1\2"))
    (tmp_path / "m/2.st").write_bytes(safetensors({"w": byte_at(0)}, b"\3"))
    index = tmp_path / "m/index.json"
    index.write_text(json.dumps({"weight_map": {"w": "2.st", "a": "1.st"}}), encoding)
    expected = {"a": np.uint8([2]), "w": np.uint8([3]), "w_2": np.uint8([1])}
    assert_reads(octave, "m/index.json", expected)

    index.write_text(json.dumps({"weight_map": {"a": "2.st"}}), encoding)
    (outcome,) = octave.outcomes(["tpk_read('m/index.json')"])
    assert outcome.identifier == "tensorpack:bad_source"


def test_files_that_hold_nothing(octave, tmp_path):
    np.savez(tmp_path / "a.npz")
    (tmp_path / "a.safetensors").write_bytes(safetensors({}))
    (tmp_path / "index.json").write_text('{"weight_map": {}}')
    for file in ["a.npz", "a.safetensors", "index.json"]:
        assert read_all(octave, file) == {}
        assert "0 tensors" in octave.printed(f"tpk_info('{file}'); tpk_restore('{file}');")


def test_a_mutated_file_gives_a_named_error_or_what_python_reads(octave, tmp_path):
    rng = random.Random(0)
    contents = []
    for content in sample_files():
        for _ in range(int(os.environ.get("TENSORPACK_MUTATIONS", "40"))):
            mutated = bytearray(content)
            mutated[rng.randrange(len(content))] = rng.choice(b"\0\xff\1019,:'\"{}[]()\\ ")
            contents.append(bytes(mutated))
    for number, outcome in enumerate(outcomes_of_reading(octave, contents)):
        assert outcome.identifier.startswith("tensorpack:") or not outcome.message, contents[number]
        if outcome.identifier:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = tensorpack.load(tmp_path / f"{number}.bin")
        except tensorpack.TensorPackError:
            continue  # Python also checks fields of a zip on which no value depends.
        assert_reads(octave, f"{number}.bin", expected)


def test_writing_under_another_formats_name_warns(octave):
    statements = [
        "tpk_write('a.npz', struct('w', 1))",
        "tpk_save('a.NPY', 1)",
        "tpk_save('npy', 1)",
    ]
    identifiers = [outcome.identifier for outcome in octave.outcomes(statements)]
    assert identifiers == ["tensorpack:suffix", "tensorpack:suffix", ""]
