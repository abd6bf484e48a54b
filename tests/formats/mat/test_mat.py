"""MAT files of every version in, and version 5 out, as scipy, h5py and Octave see them."""

import io
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, facts, refused

scipy_io = pytest.importorskip("scipy.io")
h5py = pytest.importorskip("h5py")

W = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM"


def pack(source, **options):
    report = tensorpack.pack(source, target := io.BytesIO(), **options)
    return tensorpack.read(target), {note.kind: note.names for note in report.notes}


def element(kind, data):
    return struct.pack("<2I", kind, len(data)) + data + bytes(-len(data) % 8)


def variable(name, flags, shape, *parts):
    """A version 5 array whose parts are each a storage type and its bytes."""
    start = element(6, struct.pack("<2I", flags, 0)) + element(5, struct.pack("<2i", *shape))
    return element(14, start + element(1, name) + b"".join(element(*part) for part in parts))


def octave(script, folder):
    if not shutil.which("octave-cli"):
        pytest.skip("GNU Octave is not installed (octave-cli is not on the PATH)")
    command = ["octave-cli", "--quiet", "--norc", "--eval", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr


def test_cells_count_down_their_columns_and_text_is_metadata():
    cell = np.empty((2, 2), object)
    cell[0, 0], cell[1, 0], cell[0, 1], cell[1, 1] = W, "label", {"z": np.complex64([[1j]])}, W > 3
    scipy_io.savemat(data := io.BytesIO(), {"c": cell, "rows": ["ab", "cd"]}, do_compression=True)
    file, notes = pack(data)
    assert all_facts(file) == all_facts({"c.0": W, "c.2.z": np.complex64([[1j]]), "c.3": W > 3})
    assert (file.metadata, notes) == ({"c.1": "label", "rows": ["ab", "cd"]}, {})


def test_what_scipy_alone_would_lose_is_kept():
    text = "é€😀".encode("utf-16-le")
    data = (
        variable(b"z", 0x806, (1, 2), (2, b"\1\2"), (2, b"\3\4"))  # complex doubles, as bytes
        + variable(b"z", 6, (1, 1), (2, b"\7"))
        + variable(b"uint16", 4, (1, 4), (4, text))
        + variable(b"utf16", 4, (1, 4), (17, text))
    )
    file, notes = pack(io.BytesIO(HEADER + data))
    assert all_facts(file) == all_facts({"z": np.array([[1 + 3j, 2 + 4j]]), "z_2": [[7.0]]})
    assert file.metadata == {"uint16": "é€😀", "utf16": "é€😀"}
    assert notes == {"renamed": ("'z' to 'z_2'",)}


@pytest.mark.parametrize("flags", [0x806, 0x80C], ids=["double", "int32"])
def test_complex_values_that_scipy_would_round_are_exact(flags):
    part = (5, struct.pack("<i", 2**24 + 1))
    file, _ = pack(io.BytesIO(HEADER + variable(b"z", flags, (1, 1), part, part)))
    assert facts(file["z"]) == facts(np.array([[complex(2**24 + 1, 2**24 + 1)]]))


@pytest.mark.parametrize("number", [2**53 + 1, 2**63 - 1])
def test_complex_integers_that_a_double_would_round_are_refused(number):
    part = (12, struct.pack("<q", number))
    with refused("unsupported", "'z'", "rounding"):
        pack(io.BytesIO(HEADER + variable(b"z", 0x80E, (1, 1), part, part)))


def test_a_stored_value_that_its_class_cannot_hold_is_refused():
    with refused("unsupported", "'n'", "int8 cannot hold"):
        pack(io.BytesIO(HEADER + variable(b"n", 8, (1, 1), (9, struct.pack("<d", 0.5)))))


def test_a_sparse_complex_value_keeps_its_real_part_beside_an_infinite_one():
    rows = (5, struct.pack("<2i", 0, 1))
    starts = (5, struct.pack("<3i", 0, 1, 2))
    real = (9, struct.pack("<2d", 1, 2))
    imaginary = (9, struct.pack("<2d", np.inf, np.nan))
    data = variable(b"x", 0x805, (2, 2), rows, starts, real, imaginary)
    want = np.array([[complex(1, np.inf), 0], [0, complex(2, np.nan)]])
    assert facts(pack(io.BytesIO(HEADER + data))[0]["x"]) == facts(want)


def test_an_unset_cell_is_0x0_and_an_empty_row_stays_1x0():
    empty_row = variable(b"", 6, (1, 0), (9, b""))[8:]
    data = variable(b"c", 1, (1, 2), (14, b""), (14, empty_row))
    file, _ = pack(io.BytesIO(HEADER + data))
    assert all_facts(file) == all_facts({"c.0": np.zeros((0, 0)), "c.1": np.zeros((1, 0))})


def test_empty_cells_and_structs_are_reported():
    empties = {"cell": np.empty((0, 3), object), "bare": {}, "none": np.empty(0, [("a", object)])}
    scipy_io.savemat(data := io.BytesIO(), {"s": {"w": W, **empties}})
    file, notes = pack(data)
    assert (list(file), notes) == (["s.w"], {"left_out": ("s.cell", "s.bare", "s.none")})


@pytest.mark.parametrize(
    ("shape", "stored", "want"),
    [
        ((2, 2), (16, "éx😀y".encode()), ["é😀", "xy"]),
        ((2, 2), (16, "éxby".encode()), ["éb", "xy"]),
        ((2, 2), (4, "\ud83dx\ude00y".encode("utf-16-le", "surrogatepass")), ["😀", "xy"]),
        ((2, 3), (16, b"ax\xc3y\xa9z"), ["aé", "xyz"]),
        ((1, 3), (4, b""), "   "),
    ],
    ids=["characters", "utf-8", "utf-16", "octave", "blanks"],
)
def test_each_writers_way_of_counting_text_is_read(shape, stored, want):
    file, _ = pack(io.BytesIO(HEADER + variable(b"t", 4, shape, stored)))
    assert file.metadata == {"t": want}


def compressed(array):
    stream = zlib.compress(array)
    return struct.pack("<2I", 15, len(stream)) + stream


def test_a_compressed_variable_of_many_chunks_is_read_in_its_class():
    stored = np.random.default_rng(0).integers(0, 256, (1500, 1000), np.uint8)
    data = compressed(variable(b"w", 6, stored.shape, (2, stored.tobytes("F"))))
    assert facts(tensorpack.load(io.BytesIO(HEADER + data))["w"]) == facts(stored.astype("f8"))


def test_no_flipped_bit_in_a_compressed_variable_gives_other_values():
    data = HEADER + compressed(variable(b"w", 7, (2, 12), (7, W.tobytes())))
    want = all_facts({"w": W.reshape(12, 2).T})
    errors = 0
    for bit in range(8 * len(HEADER), 8 * len(data)):
        changed = bytearray(data)
        changed[bit // 8] ^= 1 << bit % 8
        try:
            assert all_facts(tensorpack.load(io.BytesIO(changed))) == want, bit
        except tensorpack.TensorPackError:
            errors += 1
    assert errors > 7 * (len(data) - len(HEADER))


def nested_cells(depth):
    """Cells inside each other. Like Octave at times, this misstates their sizes."""
    opening = variable(b"", 1, (1, 1))
    innermost = variable(b"", 6, (1, 1), (2, b"\7"))
    content = variable(b"c", 1, (1, 1)) + opening * (depth - 1) + innermost
    return io.BytesIO(HEADER + compressed(content))


def test_deep_nesting_is_read_up_to_the_limit():
    assert tensorpack.load(nested_cells(1500))["c" + ".0" * 1500].tolist() == [[7.0]]
    with refused("limit", "--no-limit"):
        tensorpack.load(nested_cells(10_001))


def test_a_small_file_of_millions_of_unset_cells_is_refused():
    count = 2_000_000
    cell = variable(b"c", 1, (1, count)) + element(14, b"") * count
    with refused("limit", "--no-limit"):
        tensorpack.load(io.BytesIO(HEADER + compressed(cell)))


@pytest.mark.octave
def test_what_octave_saves_in_its_own_ways_is_read(tmp_path):
    script = """
        mask = sparse(logical([1 0 0; 0 0 1]));
        rows = [char([97 195 169]); 'xyz'];
        c = {mask, ['ab'; 'cd'], sparse(3, 2), 5};
        save -v7 in.mat mask rows c
    """
    octave(script, tmp_path)
    file, _ = pack(tmp_path / "in.mat")
    mask = np.array([[1, 0, 0], [0, 0, 1]], bool)
    want = {"mask": mask, "c.0": mask, "c.2": np.zeros((3, 2)), "c.3": [[5.0]]}
    assert all_facts(file) == all_facts(want)
    assert file.metadata == {"rows": ["aé", "xyz"], "c.1": ["ab", "cd"]}


def test_a_file_that_crashes_scipy_gives_an_error(tmp_path):
    (tmp_path / "bad.mat").write_bytes(HEADER + variable(b"x", 6, (1, 1), (0x7FFF, bytes(8))))
    with refused("bad_source", "bad.mat", "damaged"):
        tensorpack.pack(tmp_path / "bad.mat", tmp_path / "out.tpk")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.mat"]


@pytest.mark.parametrize(("size", "code"), [(100, "truncated"), (500, "bad_source")])
def test_a_cut_file_is_refused(size, code):
    with refused(code, "cut short"):
        pack(io.BytesIO((SOURCES / "mat/scipy_v5_struct.mat").read_bytes()[:size]))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "i2", "u2", "u1", "c8", "c16"])
def test_version_4_keeps_each_stored_type(dtype):
    scipy_io.savemat(data := io.BytesIO(), {"w": W[1].astype(dtype), "s": "text"}, format="4")
    file, notes = pack(data)
    assert all_facts(file) == {"w": facts(W[1].astype(dtype))}
    assert (file.metadata, notes) == ({"s": "text"}, {})


def matrix_4(matrix_type, array):
    header = struct.pack("<5i", matrix_type, *array.shape, 0, 2)
    return io.BytesIO(header + b"x\0" + array.tobytes("F"))


@pytest.mark.parametrize("row", [0, 1.5, 3, np.nan])
def test_a_version_4_sparse_entry_outside_its_matrix_is_refused(row):
    with refused("bad_source", "sparse"):
        pack(matrix_4(2, np.array([[row, 1, 7.0], [2, 2, 0]])))


def test_version_4_numbers_of_a_vax_are_refused_by_name():
    with refused("unsupported", "VAX D"):
        pack(matrix_4(2000, np.ones((1, 1))), format="mat")


def test_a_cut_version_4_file_is_refused():
    with refused("truncated"):
        pack(io.BytesIO(matrix_4(0, np.ones((2, 2))).getvalue()[:-1]))


def matlabs_own(name):
    return Path(scipy_io.__file__).parent / "matlab/tests/data" / name


def test_a_missing_library_is_named_with_its_extra(monkeypatch, tmp_path):
    version_7_3_file = matlabs_own("testhdf5_7.4_GLNX86.mat")
    for library in ("scipy", "scipy.io", "h5py"):
        monkeypatch.setitem(sys.modules, library, None)
    with refused("missing_extra", "'h5py'", "[mat]"):
        tensorpack.load(version_7_3_file)
    with refused("missing_extra", "'scipy'", "[mat]"):
        tensorpack.unpack(SOURCES / "mat/scipy_v5_struct.mat", tmp_path / "out.mat")


def scipys_view(name, value, with_imaginary_parts):
    """Each array and text in a value that SciPy has loaded, under the name that pack gives it."""
    if isinstance(value, scipy_io.matlab.MatlabFunction) or value is None:
        return
    if hasattr(value, "toarray"):
        kind = {"b": "?", "c": "c16"}.get(value.dtype.kind, "f8")
        yield name, facts(value.toarray().astype(kind))
    elif value.dtype.names or value.dtype == object:
        pairs = zip(value.T.flat, with_imaginary_parts.T.flat, strict=True)
        for position, (item, whole_item) in enumerate(pairs):
            if value.dtype == object:
                yield from scipys_view(f"{name}.{position}", item, whole_item)
            holder = name if value.size == 1 else f"{name}.{position}"
            for field in value.dtype.names or ():
                yield from scipys_view(f"{holder}.{field}", item[field], whole_item[field])
    elif value.dtype.kind == "U":
        rows = ["".join(row) for row in value] or [""]
        yield name, rows if len(rows) > 1 else rows[0]
    elif with_imaginary_parts.dtype.kind == "c":
        yield name, facts(with_imaginary_parts.astype("c16"))
    else:
        yield name, facts(value.astype(value.dtype.newbyteorder("=")))


# SciPy ships these files, which MATLAB 4.2 to 8 wrote on machines of both byte orders.
MATLABS_FILES = [
    path.name
    for pattern in ("test*_[4-8][._]*.mat", "*_endian.mat", "logical_*", "miu*", "nasty_*")
    for path in sorted(matlabs_own("").glob(pattern))
    if "hdf5" not in path.name
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MATLABS_FILES)
def test_matlabs_own_files_give_what_scipy_gives(name):
    path = matlabs_own(name)
    # SciPy gives either each array's class or its imaginary part, so it loads the file twice.
    in_class = scipy_io.loadmat(path, mat_dtype=True, chars_as_strings=False)
    as_stored = scipy_io.loadmat(path, chars_as_strings=False)
    want = {}
    for key in in_class:
        if not key.startswith("__"):
            want.update(scipys_view(key, in_class[key], as_stored[key]))
    file, _ = pack(path)
    assert {**all_facts(file), **file.metadata} == want


@pytest.mark.parametrize(
    "name", ["bad_miuint32", "corrupted_zlib_checksum", "corrupted_zlib_data", "malformed1"]
)
def test_the_damaged_files_that_scipy_knows_are_refused(name):
    with refused("bad_source", "damaged"):
        pack(matlabs_own(f"{name}.mat"))


def test_matlabs_own_version_7_3_file_equals_its_version_7_twin():
    want = scipy_io.loadmat(matlabs_own("testdouble_7.4_GLNX86.mat"))["testdouble"]
    found = tensorpack.load(matlabs_own("testhdf5_7.4_GLNX86.mat"))
    assert all_facts(found) == {"testdouble": facts(want)}


def test_a_repeated_field_is_kept_and_reported():
    _, notes = pack(matlabs_own("nasty_duplicate_fieldnames.mat"))
    assert "'Station_Q' to '_3_Station_Q'" in notes["renamed"]


def test_function_handles_are_reported():
    file, notes = pack(matlabs_own("some_functions.mat"))
    assert (list(file), notes) == (["a", "b", "c"], {"left_out": ("sqr", "parabola", "nCf")})


def version_7_3(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def put(group, name, array, kind, **attrs):
    node = group.create_group(name) if array is None else group.create_dataset(name, data=array.T)
    node.attrs.update({f"MATLAB_{key}": value for key, value in attrs.items()})
    if kind:
        node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def references(*nodes):
    return np.array([[node.ref for node in nodes]], h5py.ref_dtype)


def test_version_7_3_keeps_matlabs_indexing_classes_and_names(tmp_path):
    def fill(file):
        refs = file.create_group("#refs#")
        one, two = (put(refs, f"r{n}", W + n, "single") for n in (1, 2))
        nothing = put(refs, "a", np.uint64([0, 0]), "canonical empty", empty=1)
        put(file, "c", references(one, nothing), "cell")
        put(put(file, "many", None, "struct"), "w", references(one, two), None)
        net = put(file, "net", None, "struct")
        put(net, "w", W, "single")
        put(net, "on", np.uint8([[1, 0]]), "logical")
        put(net, "name", np.frombuffer("é😀".encode("utf-16-le"), "<u2")[None], "char")
        put(file, "z", np.array([[(1, 2)]], [("real", "f4"), ("imag", "f4")]), "single")
        put(file, "none", np.uint64([0, 3]), "int16", empty=1)
        put(file, "text", np.uint32([[0xDD000000, 2]]), "string", object_decode=3)
        matrix = put(file, "sp", None, "double", sparse=2)
        matrix.update(data=[5.0, 7.0], ir=np.uint64([1, 0]), jc=np.uint64([0, 1, 1, 2]))

    file, notes = pack(version_7_3(tmp_path / "in.mat", fill))
    want = {
        "c.0": W + 1, "c.1": np.zeros((0, 0)), "many.0.w": W + 1, "many.1.w": W + 2,
        "net.w": W, "net.on": [[True, False]], "z": np.complex64([[1 + 2j]]),
        "none": np.zeros((0, 3), np.int16), "sp": [[0.0, 0, 7], [5, 0, 0]],
    }  # fmt: skip
    assert all_facts(file) == all_facts(want)
    assert file.metadata == {"net.name": "é😀"}
    assert notes == {"converted": ("sp",), "left_out": ("text",)}


def field_list(*names):
    """MATLAB_fields as MATLAB writes it: each name is an array of single letters."""
    listed = np.empty(len(names), h5py.vlen_dtype("S1"))
    for position, name in enumerate(names):
        listed[position] = np.frombuffer(name.encode(), "S1")
    return listed


def test_version_7_3_reads_field_lists_by_reference_and_reports_what_is_absent_or_empty(tmp_path):
    def fill(file):
        refs = file.create_group("#refs#")
        by_reference = refs.create_dataset("a", data=field_list("w", "bias")).ref
        large = put(file, "large", None, "struct", fields=by_reference)
        put(large, "bias", W + 1, "single")
        put(large, "w", W, "single")
        put(put(file, "lone", None, "struct", fields=field_list("gone", "w")), "w", W, "single")
        many = put(file, "many", None, "struct", fields=field_list("gone", "w"))
        put(many, "w", references(large["w"], large["bias"]), None)
        put(file, "no_cells", np.uint64([0, 3]), "cell", empty=1)
        put(file, "no_fields", np.uint64([1, 1]), "struct", empty=1)

    report = tensorpack.pack(version_7_3(tmp_path / "in.mat", fill), target := io.BytesIO())
    want = {"large.w": W, "large.bias": W + 1, "lone.w": W, "many.0.w": W, "many.1.w": W + 1}
    assert list(all_facts(tensorpack.read(target)).items()) == list(all_facts(want).items())
    assert [(note.kind, note.names) for note in report.notes] == [
        ("left_out", ("lone.gone", "many.0.gone", "many.1.gone")),
        ("left_out", ("no_cells", "no_fields")),
    ]


def test_version_7_3_keeps_both_parts_of_complex_values(tmp_path):
    def fill(file):
        put(file, "n", np.array([[(1, -2)]], [("real", ">i2"), ("imag", ">i2")]), "int16")
        data = np.array([(1, np.inf)], [("real", "f8"), ("imag", "f8")])
        matrix = put(file, "sp", None, "double", sparse=2)
        matrix.update(data=data, ir=np.uint64([1]), jc=np.uint64([0, 1]))
        put(file, "zeros", None, "logical", sparse=1).update(jc=np.uint64([0, 0, 0]))

    file, _ = pack(version_7_3(tmp_path / "in.mat", fill))
    want = {"n": [[1 - 2j]], "sp": [[0], [complex(1, np.inf)]], "zeros": [[False, False]]}
    assert all_facts(file) == all_facts(want)


def test_a_cell_that_holds_itself_is_not_followed(tmp_path):
    def fill(file):
        w = put(file.create_group("#refs#"), "w", W, "single")
        cell = put(file, "c", references(w, w), "cell")
        cell[1, 0] = cell.ref

    assert list(pack(version_7_3(tmp_path / "in.mat", fill))[0]) == ["c.0"]


@pytest.mark.parametrize("how", ["link", "storage"])
def test_version_7_3_never_reads_another_file(how, tmp_path):
    (other := tmp_path / "other.bin").write_bytes(b"private!")

    def fill(file):
        if how == "link":
            file["x"] = h5py.ExternalLink(str(other), "/x")
        else:
            file.create_dataset("x", (8,), "u1", external=[(str(other), 0, 8)])

    with refused("unsupported", "outside the file"):
        pack(version_7_3(tmp_path / "in.mat", fill))


def test_an_unwritten_giant_is_refused(tmp_path):
    def fill(file):
        file.create_dataset("x", (2**20, 2**20), "f8", chunks=(8, 8))

    with refused("limit", "--no-limit"):
        pack(version_7_3(tmp_path / "in.mat", fill))


def unpack(folder, tensors, **options):
    tensorpack.write(folder / "in.tpk", tensors, **options)
    report = tensorpack.unpack(folder / "in.tpk", folder / "out.mat")
    return folder / "out.mat", [name for note in report.notes for name in note.names]


def variables(path):
    return {k: v for k, v in scipy_io.loadmat(path).items() if not k.startswith("__")}


def test_every_type_that_matlab_has_goes_there_and_back(tmp_path):
    kinds = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
    tensors = {kind: W.astype(kind) for kind in kinds} | {"none": np.zeros((0, 3), "i2")}
    path, noted = unpack(tmp_path, tensors | {"mask": W > 3}, order="F", byteorder="big")
    assert all_facts(variables(path)) == all_facts(tensors | {"mask": np.uint8(W > 3)})
    assert (all_facts(tensorpack.load(path)), noted) == (all_facts(tensors | {"mask": W > 3}), [])
    assert b"Created on" not in path.read_bytes()


def test_names_are_made_variables_and_reported(tmp_path):
    long = "a" * 40 + "{}" + "z" * 40
    names = ["0.weight", "a.b", "a_b", "_x", "end", "é", long.format(1), long.format(2)]
    path, noted = unpack(tmp_path, {name: W + n for n, name in enumerate(names)})
    cut = "a" * 30 + "_" + "z" * 32
    want = ["x0_weight", "a_b_2", "a_b", "x_x", "xend", "x_", cut, cut[:-2] + "_2"]
    assert all_facts(variables(path)) == all_facts({name: W + n for n, name in enumerate(want)})
    assert noted == [f"{a!r} to {b!r}" for a, b in zip(names, want, strict=True) if a != b]


MAPPED = {
    "half": np.float16([[0.1, -2]]),
    "brain": np.array([[1.5, 3e38]], ml_dtypes.bfloat16),
    "nibbles": np.array([[-8, 7]], ml_dtypes.int4),
    "bias": np.float32([1, 2, 3]),
    "words": np.array([["ab", "", "é"]], object),
}


def test_what_matlab_lacks_is_mapped_exactly_and_reported(tmp_path):
    path, noted = unpack(tmp_path, MAPPED, metadata={"by": "me", "epoch": 7})
    found = variables(path)
    for name, dtype in (("half", "f4"), ("brain", "f4"), ("nibbles", "i1")):
        assert facts(found[name]) == facts(MAPPED[name].astype(dtype))
    assert (found["bias"].shape, found["by"].tolist()) == ((3, 1), ["me"])
    widened = ["half to float32", "brain to float32", "nibbles to int8"]
    assert noted == [*widened, "bias", "epoch"]


def test_a_string_that_is_not_utf8_is_written_as_its_bytes(tmp_path):
    path, noted = unpack(tmp_path, {"words": np.array([["é", "\udcff"]], object)})
    text, other = variables(path)["words"][0]
    assert (text.tolist(), other.tolist(), noted) == (["é"], [[255]], ["words"])


def test_a_variable_past_matlabs_limit_is_refused(tmp_path):
    with refused("cannot_represent", "'wide'", "tpk_read"):
        unpack(tmp_path, {"wide": np.zeros((0, 2**31), "u1")})


@pytest.mark.octave
def test_octave_loads_what_is_unpacked(tmp_path):
    others = {"0.weight": W, "mask": W > 3, "z": np.complex64(1 + 2j), "big": np.uint64(2**64 - 1)}
    unpack(tmp_path, MAPPED | others | {"none": np.zeros(0, "i2")}, metadata={"by": "me"})
    script = """
        s = load('out.mat');
        assert(s.x0_weight, permute(reshape(single(0:23), 4, 3, 2), [3 2 1]));
        assert(s.mask, s.x0_weight > 3);
        assert(s.half, single([1638 / 16384, -2]));
        assert(s.nibbles, int8([-8 7]));
        assert(s.bias, single([1; 2; 3]));
        assert(s.z, single(1 + 2i));
        assert(s.big, intmax('uint64'));
        assert(s.none, zeros(0, 1, 'int16'));
        assert(s.words, {'ab', '', 'é'});
        assert(s.by, 'me');
    """
    octave(script, tmp_path)
