import os
import signal
import sys
import time

import numpy as np
import pytest

import tensorpack
from tests.matlab.driver import FIXTURES, add_stand_ins, assert_same, literal, matlab_size
from tests.matlab.samples import (
    DTYPES,
    NATIVE,
    PACKED,
    SMALL_FLOATS,
    bytes_file,
    entry,
    numpy_dtype,
    random_array,
)

pytestmark = pytest.mark.octave
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")


def random_tensors(seed, dtypes):
    """Each type at ranks 0 to 6, some empty, under names that are not all ASCII."""
    random = np.random.default_rng(seed)
    prefixes = ["layer.", "0.", "é/", "重み ", "😀", "\uffee", "a'%s\\"]
    return {
        f"{random.choice(prefixes)}{dtype}.{rank}": random_array(
            random, dtype, tuple(random.choice(4, size=rank, p=[0.04, 0.26, 0.4, 0.3]))
        )
        for dtype in dtypes
        for rank in range(7)
    }


@pytest.mark.parametrize(
    ("seed", "order", "byteorder"), [(1, "C", "little"), (2, "F", "little"), (3, "C", "big")]
)
def test_python_to_octave_to_python_keeps_every_byte(octave, tmp_path, seed, order, byteorder):
    tensors = random_tensors(seed, DTYPES)
    assert any(array.size == 0 for array in tensors.values())
    tensorpack.write(
        tmp_path / "in.tpk",
        tensors,
        metadata={"é": [1.5, float("nan")], "none": []},
        attrs={name: {"n": n} for n, name in enumerate(tensors)},
        order=order,
        byteorder=byteorder,
        align=16 * 2**seed,
    )
    (arrays,) = octave("""
        [m, names] = tpk_read('in.tpk'); emit(values(m, names));
        tpk_write('out.tpk', m, 'Like', 'in.tpk'); assert(isempty(lastwarn()));""")
    for (name, want), got in zip(tensors.items(), arrays.flat, strict=True):
        assert_same(got, want, name)
    assert (tmp_path / "out.tpk").read_bytes() == (tmp_path / "in.tpk").read_bytes()


def test_a_map_gives_the_bytes_of_pythons_column_major_writer(octave, tmp_path):
    tensors = random_tensors(4, [*NATIVE, "string"])
    tensors["blocks"] = random_array(np.random.default_rng(4), "float64", (700, 500))
    tensorpack.write(tmp_path / "in.tpk", tensors)
    octave("tpk_write('out.tpk', tpk_read('in.tpk'))")
    as_matlab = {n: tensors[n].reshape(matlab_size(tensors[n].shape)) for n in sorted(tensors)}
    tensorpack.write(tmp_path / "want.tpk", as_matlab, order="F")
    assert (tmp_path / "out.tpk").read_bytes() == (tmp_path / "want.tpk").read_bytes()


def test_a_struct_with_attributes_gives_the_bytes_of_pythons_writer(octave, tmp_path):
    octave("""
        s.z.weight = single([1 2 3; 4 5 6]); s.z.mask = sparse([true false]);
        s.a = complex([1; 2], [0; 0]); s.words = {'é', ''; 'b', uint8(255)}; s.title = 'hi';
        meta = struct('z', int8(-7), 'rate', 0.5, 'on', true, 'text', 'é', 'nan', -NaN, ...
                      'tags', {{'a', ''}}, 'ints', int32([1 2]), 'flags', [true false], ...
                      'one', {{2}}, 'none', [], 'blank', '');
        attrs = containers.Map({'z.weight'}, {struct('layer', 'conv', 'groups', 2, 'strides', 3)});
        tpk_write('out.tpk', s, 'Metadata', meta, 'Attrs', attrs);
        tpk_write('nothing.tpk', struct());""")
    tensors = {
        "z.weight": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
        "z.mask": np.array([[True, False]]),
        "a": np.array([[1], [2]], np.complex128),
        "words": np.array([["é", ""], ["b", "\udcff"]], object),
        "title": np.array("hi", object),
    }
    metadata = {"z": -7, "rate": 0.5, "on": True, "text": "é", "nan": float("nan"), "blank": ""}
    metadata |= {
        "tags": ["a", ""],
        "ints": [1, 2],
        "flags": [True, False],
        "one": [2.0],
        "none": [],
    }
    attrs = {"z.weight": {"layer": "conv", "groups": 2, "strides": [3]}}
    tensorpack.write(tmp_path / "want.tpk", tensors, metadata=metadata, attrs=attrs, order="F")
    assert (tmp_path / "out.tpk").read_bytes() == (tmp_path / "want.tpk").read_bytes()
    assert tensorpack.load(tmp_path / "nothing.tpk") == {}


def test_like_lets_tensors_be_changed_added_resized_and_dropped_in_place(octave, tmp_path):
    path = tmp_path / "m.tpk"
    half = np.arange(36, dtype=np.float16).reshape(6, 6, 1, 1)
    tensors = {"z": half, "changed": half + 1, "head": half[0, :, 0, 0], "dropped": half + 2}
    attrs = {"changed": {"layer": "conv", "groups": 1}}
    tensorpack.write(path, tensors, metadata={"epoch": 1, "by": "x"}, attrs=attrs)
    (outcome,) = octave.outcomes(
        [
            """m = tpk_read('m.tpk'); m('changed') = 2 * double(m('changed')); m('head') = [1 2];
            m('added') = int8(3); remove(m, 'dropped');
            tpk_write('m.tpk', m, 'Like', 'm.tpk', 'Metadata', struct('epoch', int64(2)), ...
                      'Attrs', struct('changed', struct('groups', 6)))"""
        ]
    )
    assert outcome.identifier == ""
    tensors = {"z": half, "changed": 2 * (half + 1), "head": np.array([1, 2], np.float16)}
    tensors["added"] = np.array([[3]], np.int8)
    attrs["changed"]["groups"] = 6
    tensorpack.write(tmp_path / "want.tpk", tensors, metadata={"epoch": 2, "by": "x"}, attrs=attrs)
    assert path.read_bytes() == (tmp_path / "want.tpk").read_bytes()


def test_like_keeps_a_tie_only_while_it_is_true(octave, tmp_path):
    shared = np.arange(3.0)
    tensorpack.write(tmp_path / "m.tpk", {"embed": shared, "head": shared})
    write = "tpk_write('{}.tpk', m, 'Like', 'm.tpk')".format
    one, both = octave.outcomes(
        [
            f"m = tpk_read('m.tpk'); m('head') = [4; 5; 6]; {write('one')}",
            f"m('embed') = [4; 5; 6]; {write('both')}",
        ]
    )
    assert [one.identifier, both.identifier] == ["tensorpack:untied", ""]
    one, both = (tensorpack.read(tmp_path / f"{n}.tpk") for n in ("one", "both"))
    assert [one["embed"].tolist(), one["head"].tolist()] == [[0, 1, 2], [4, 5, 6]]
    assert both.info("embed").offset == both.info("head").offset


@pytest.mark.parametrize(
    ("edit", "expected", "aliases"),
    [
        ("m('fc') = 5", {"val_1": 5, "fc": 5}, ["fc"]),
        ("m('val_1') = 5", {"val_1": 5, "fc": 5}, ["fc"]),
        ("m('val_1') = 5; m('fc') = 5", {"val_1": 5, "fc": 5}, ["fc"]),
        ("remove(m, 'val_1')", {"fc": 1}, []),
        ("m('val_1') = 4; m('fc') = 5", {"val_1": 4, "fc": 5}, None),
        # The exporter has merged the equal tensors of two layers.
        ("m('fc2') = 1; m('val_1') = 5", {"val_1": 5, "fc": 5, "fc2": 5}, ["fc", "fc2"]),
        ("m('fc2') = 5", {"val_1": 1, "fc": 1, "fc2": 5}, None),
    ],
)
def test_an_alias_and_its_original_change_together(octave, tmp_path, edit, expected, aliases):
    tensors = dict.fromkeys(["val_1", "fc", "fc2"], np.ones(1))
    attrs = {name: {"alias_of": "val_1"} for name in ("fc", "fc2")}
    tensorpack.write(tmp_path / "m.tpk", tensors, attrs=attrs)
    (outcome,) = octave.outcomes(
        [f"{edit}; tpk_write('m.tpk', m, 'Like', 'm.tpk')"],
        setup="m = tpk_read('m.tpk', {'val_1', 'fc'});",
    )
    with tensorpack.read(tmp_path / "m.tpk") as file:
        assert {name: file[name].item() for name in file} == expected
        still_aliases = [name for name in file if "alias_of" in file.info(name).attrs]
    if aliases is None:
        assert outcome.identifier == "tensorpack:untied"
        assert list(expected)[-1] not in still_aliases
    else:
        assert (outcome.identifier, still_aliases) == ("", aliases)


def test_a_tensor_of_several_pieces_keeps_every_byte(octave, tmp_path):
    random = np.random.default_rng(5)
    tensors = {
        "rows": random_array(random, "int16", (701, 3, 503)),
        "long rows": random_array(random, "uint8", (3, 2, 2**19 + 3)),
        "longer rows": random_array(random, "uint8", (2, 2**20 + 1)),
        "packed": random_array(random, "int4", (1051, 1001)),
        "minus zeros": np.full((3, 2), complex(1, -0.0)),
        "vector": random_array(random, "complex64", (2**20 + 5,)),
    }
    tensorpack.write(tmp_path / "m.tpk", tensors)
    octave("tpk_write('out.tpk', tpk_read('m.tpk', 'Verify', false), 'Like', 'm.tpk')")
    assert (tmp_path / "out.tpk").read_bytes() == (tmp_path / "m.tpk").read_bytes()


def test_like_keeps_the_block_size_and_attributes_of_unknown_types(octave, tmp_path):
    content = bytes_file(bytes(range(200)), metadata=entry(99, b"later", b"\xff"))
    (tmp_path / "m.tpk").write_bytes(content)
    octave("tpk_write('out.tpk', tpk_read('m.tpk'), 'Like', 'm.tpk')")
    assert (tmp_path / "out.tpk").read_bytes() == content


def test_like_rounds_to_nearest_even_as_numpy_does_and_warns(octave, tmp_path):
    wide, narrow = {}, {}
    for name in SMALL_FLOATS:
        dtype = numpy_dtype(name)
        patterns = np.arange(2 ** PACKED.get(name, 8 * dtype.itemsize), dtype="u4")
        with np.errstate(invalid="ignore"):
            steps = patterns.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)
        steps = np.unique(steps[np.isfinite(steps)])
        middles = ((steps[:-1] + steps[1:]) / 2).astype(np.float32)
        beside = [np.nextafter(middles, np.float32(side)) for side in (-np.inf, np.inf)]
        wide[name] = np.concatenate([middles, *beside])
        narrow[name] = wide[name].astype(dtype)
    tensorpack.write(tmp_path / "wide.tpk", wide)
    tensorpack.write(tmp_path / "want.tpk", narrow)
    (outcome,) = octave.outcomes(["tpk_write('out.tpk', tpk_read('wide.tpk'), 'Like', 'want.tpk')"])
    assert outcome.identifier == "tensorpack:rounded"
    assert (tmp_path / "out.tpk").read_bytes() == (tmp_path / "want.tpk").read_bytes()


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(octave, tmp_path):
    path = tmp_path / "m.tpk"
    random = np.random.default_rng(0)
    tensors = {name: random_array(random, name, ()) for name in DTYPES}
    tensorpack.write(path, tensors | {"matrix": np.zeros((2, 3))})
    before = path.read_bytes()
    like = "struct('{}', {}), 'Like', 'm.tpk'".format
    unrepresentable = [
        "struct('a', complex(1, 2), 'f', @sin)",
        "struct('a', ['ab'; 'cd'])",
        "struct('a', {{1}})",
        "struct('a', char(255))",
        "struct(), 'Metadata', containers.Map({'tpk.x'}, {1})",
        "struct(), 'Metadata', struct('a', {{1, 'b'}})",
        "struct(), 'Metadata', struct('a', eye(2))",
        "struct(), 'Metadata', struct('a', 1i)",
        "struct(), 'Metadata', struct('a', intmax('uint64'))",
        "struct(), 'Metadata', struct('a', struct())",
        like("float16", 65520),
        like("float16", "int32(2049)"),
        like("float32", 1e39),
        like("float32", "1i"),
        like("float8_e4m3fn", "Inf"),
        like("float8_e8m0fnu", 3),
        like("float4_e2m1fn", "NaN"),
        like("int8", 0.5),
        like("int8", "NaN"),
        like("uint8", "int8(-1)"),
        like("int64", "2^63"),
        like("int4", 8),
        like("uint2", 4),
        like("bool", 2),
        like("string", 1),
        like("float64", "'text'"),
    ]
    cases = dict.fromkeys(unrepresentable, "cannot_represent") | {
        "3": "bad_argument",
        "struct('a', {1, 2})": "bad_argument",
        "containers.Map(1, 2)": "bad_argument",
        "struct(), 'Like'": "bad_argument",
        "struct(), 'Attrs', struct('absent', struct())": "not_found",
        "setfield(struct(), '', 1)": "bad_name",
        "containers.Map({['a' 0 'b']}, {1})": "bad_name",
        "containers.Map({char(255)}, {1})": "bad_name",
        "containers.Map({repmat('n', 1, 4097)}, {1})": "bad_name",
        like("matrix", "zeros(3, 2)"): "bad_argument",
        "containers.Map({'a', 'a.b'}, {struct('b', 1), 2})": "duplicate_name",
        "struct('a', zeros([ones(1, 32), 2]))": "limit",
        "struct('a', speye(20000))": "limit",
        "struct(), 'Like', 'absent.tpk'": "io",
    }
    outcomes = octave.outcomes(f"tpk_write('m.tpk', {arguments})" for arguments in cases)
    assert {a: o.identifier for a, o in zip(cases, outcomes, strict=True)} == {
        arguments: f"tensorpack:{code}" for arguments, code in cases.items()
    }
    assert path.read_bytes() == before
    assert sorted(os.listdir(tmp_path)) == ["m.tpk", "script.m"]


def test_a_folder_or_a_missing_folder_is_an_io_error(octave, tmp_path):
    (tmp_path / "folder").mkdir()
    outcomes = octave.outcomes(f"tpk_write('{to}', struct())" for to in ("folder", "absent/m.tpk"))
    assert {outcome.identifier for outcome in outcomes} == {"tensorpack:io"}
    assert not os.listdir(tmp_path / "folder")


@posix
def test_a_link_permissions_and_an_odd_file_name_survive_replacement(octave, tmp_path):
    real = tmp_path / 'a "$b" [1]*.tpk'
    real.write_bytes((FIXTURES / "valid/example.tpk").read_bytes())
    real.chmod(0o600)
    (tmp_path / "link.tpk").symlink_to(real)
    octave(
        f"tpk_write({literal(real)}, struct('a', 1)); tpk_write('link.tpk', struct('b', 2));"
        "tpk_write('new.tpk', struct())",
        umask=0o027,
    )
    assert list(tensorpack.load(real)) == ["b"]
    assert (tmp_path / "link.tpk").is_symlink()
    assert [path.stat().st_mode & 0o777 for path in (real, tmp_path / "new.tpk")] == [0o600, 0o640]


def test_a_read_only_file_is_not_replaced(octave, tmp_path):
    path = tmp_path / "m.tpk"
    path.write_bytes(b"old")
    path.chmod(0o444)
    (outcome,) = octave.outcomes(["tpk_write('m.tpk', struct('a', 1))"])
    assert outcome.identifier == "tensorpack:io"
    assert outcome.message.startswith("m.tpk: the file is read-only")
    assert path.read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["m.tpk", "script.m"]


def test_the_matlab_branch_replaces_a_file_only_if_it_is_writable(as_matlab, tmp_path):
    for name in ("open.tpk", "read_only.tpk"):
        (tmp_path / name).write_bytes(b"old")
    replaced, refused = as_matlab.outcomes(
        [f"tpk_write('{name}.tpk', struct('a', 1))" for name in ("open", "read_only")],
        setup=add_stand_ins("read_only"),
    )
    assert (replaced.identifier, refused.identifier) == ("", "tensorpack:io")
    assert list(tensorpack.load(tmp_path / "open.tpk")) == ["a"]
    assert (tmp_path / "read_only.tpk").read_bytes() == b"old"


@posix
def test_a_full_disk_leaves_the_old_file_and_nothing_else(octave, tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    (tmp_path / "m.tpk").write_bytes(b"old")
    # The small write fails only when its buffer is flushed.
    outcomes = octave.outcomes(
        [f"tpk_write('m.tpk', struct('a', ones({count}, 1)))" for count in (300, 300_000)],
        preexec_fn=limit_file_size,
    )
    assert {outcome.identifier for outcome in outcomes} == {"tensorpack:io"}
    assert (tmp_path / "m.tpk").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["m.tpk", "script.m"]


@posix
def test_ctrl_c_leaves_the_old_file_and_nothing_else(octave, tmp_path):
    (tmp_path / "m.tpk").write_bytes(b"old")
    script = """
        names = arrayfun(@num2str, 1:200, 'UniformOutput', false);
        tpk_write('m.tpk', containers.Map(names, repmat({ones(1000)}, size(names))));"""
    with octave.start(script) as process:
        while process.poll() is None and not any(p.stat().st_size for p in tmp_path.glob(".*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (tmp_path / "m.tpk").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["m.tpk", "script.m"]


@pytest.mark.large
def test_a_tensor_over_4_gib_is_written_and_read_whole(octave, tmp_path):
    count = 2**30 + 3
    ends, after = octave(f"""
        w = zeros({count}, 1, 'single'); w([1 end]) = [1 2];
        tpk_write('big.tpk', struct('w', w, 'after', 7)); clear w;
        s = tpk_read('big.tpk', 'As', 'struct'); emit(s.w([1 {count}])); emit(s.after);""")
    tensorpack.verify(tmp_path / "big.tpk")
    with tensorpack.read(tmp_path / "big.tpk") as file:
        assert file.slice("w")[-2:, 0].tolist() == [0, 2]
    (tmp_path / "big.tpk").unlink()
    assert [*ends.flat, after.item()] == [1, 2, 7]
