"""HDF5 files. Expected values are what h5py was given."""

import io
import random

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, peak_megabytes, refused

W = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def packed(path, **options):
    """The tensors and the metadata of the packed file, and the names that it leaves out."""
    report = tensorpack.pack(path, path.with_suffix(".tpk"), **options)
    left_out = [name for note in report.notes if note.kind == "left_out" for name in note.names]
    with tensorpack.read(path.with_suffix(".tpk")) as file:
        return all_facts(file), dict(file.metadata), left_out


@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (1, 2, 3)}, {"compression": "gzip", "shuffle": True}], ids=str
)
def test_every_type_is_exact_however_it_is_stored(h5py, path, storage):
    types = ["?", "i1", ">i2", "u8", "f2", ">f4", "f8", "c8", ">c16"]
    with h5py.File(path, "w") as file:
        for code in types:
            file.create_dataset(f"g/{code}", data=W.astype(code), **storage)
    want = {f"g.{code}": W.astype(code.lstrip(">")) for code in types}
    assert packed(path) == (all_facts(want), {}, [])


def test_scalars_text_records_and_unwritten_datasets_are_kept(h5py, path):
    table = np.array(
        [(1, "a", [1, 2]), (2, "é", [3, 4])], [("n", "i2"), ("s", "O"), ("v", "f4", 2)]
    )
    with h5py.File(path, "w") as file:
        file["one"] = 2.5
        file["none"] = np.zeros((0, 3), "i4")
        file["text"] = "é"
        file["fixed"] = np.array([b"ab", b"c"])
        file["points"] = np.array([(1, 0.5)], [("x", "u1"), ("y", ">f8")])
        file["table"] = table.astype([("n", "i2"), ("s", h5py.string_dtype()), ("v", "f4", 2)])
        file.create_dataset("unwritten", (2,), "i1", fillvalue=7)
    want = {
        "one": np.float64(2.5),
        "none": np.zeros((0, 3), "i4"),
        "text": np.array("é", object),
        "fixed": np.array(["ab", "c"], object),
        "points.x": np.uint8([1]),
        "points.y": np.float64([0.5]),
        "table.n": table["n"],
        "table.s": table["s"],
        "table.v": table["v"],
        "unwritten": np.int8([7, 7]),
    }
    assert packed(path) == (all_facts(want), {}, [])


def test_numbers_with_unusual_bit_fields_are_converted_by_the_library(h5py, path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(2)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"w", twelve_bits, h5py.h5s.create_simple((2,)))
        file["w"][:] = [-3, 100]
    assert packed(path)[0] == all_facts({"w": np.int16([-3, 100])})


@pytest.mark.parametrize("chunks", [(7, 100), (900, 3)])
def test_a_dataset_of_several_windows_is_exact(h5py, path, chunks, monkeypatch):
    monkeypatch.setattr("tensorpack._formats._shared.hdf5.listing._LARGEST_WINDOW", 3_000_001)
    values = np.arange(900 * 701, dtype=np.float64).reshape(900, 701)
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=values, chunks=chunks)
    assert packed(path)[0] == all_facts({"w": values})


def test_attributes_become_metadata_and_never_describe_a_tensor(h5py, path):
    with h5py.File(path, "w") as file:
        file.attrs.update(epoch=3, names=[b"a", b"b"], matrix=np.eye(2), number=1j)
        file["g/w"] = W
        file["g"].attrs["rate"] = np.float32(0.5)
        file["g/w"].attrs["layer"] = "conv"
    _, metadata, left_out = packed(path)
    assert metadata == {"epoch": 3, "names": ["a", "b"], "g.rate": 0.5, "g.w.layer": "conv"}
    assert left_out == ["matrix", "number"]
    assert tensorpack.info(path).tensors[0].attrs == {}
    kept_as_tree = tensorpack.pack(path, path.with_suffix(".tpk"), tree=True)
    assert [note.names for note in kept_as_tree.notes] == [("matrix", "number")]


def test_links_inside_the_file_tie_names_and_cycles_end(h5py, path):
    with h5py.File(path, "w") as file:
        file["g/w"] = W
        file["g/up"] = file["/"]
        file["hard"] = file["g/w"]
        file["g/relative"] = h5py.SoftLink("./w")
        file["soft"] = h5py.SoftLink("/g/relative")
        file["broken"] = h5py.SoftLink("/nowhere")
        file["loop"] = h5py.SoftLink("/loop")
    ties = {tensor.name: tensor.tied_to for tensor in tensorpack.info(path).tensors}
    assert ties == {"g.relative": None, **dict.fromkeys(["g.w", "hard", "soft"], "g.relative")}
    assert packed(path)[2] == ["broken", "loop"]


def test_nothing_is_read_from_another_file(h5py, path, tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["w"] = W
    layout = h5py.VirtualLayout(W.shape, W.dtype)
    layout[...] = h5py.VirtualSource(other, "w", W.shape)
    with h5py.File(path, "w") as file:
        file["own"] = W
        file["link"] = h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/link/w")
        file.create_dataset("storage", (8,), "u1", external=[(other, 0, 8)])
        file.create_virtual_dataset("virtual", layout)
    assert packed(path) == (all_facts({"own": W}), {}, ["link", "storage", "virtual", "soft"])


def test_what_is_no_array_is_reported(h5py, path):
    with h5py.File(path, "w") as file:
        file["w"] = W
        file["null"] = h5py.Empty("f4")
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file["reference"] = file["w"].ref
    assert packed(path) == (all_facts({"w": W}), {}, ["null", "ragged", "reference"])


def test_order_of_creation_is_kept_and_odd_names_are_escaped(h5py, path):
    with h5py.File(path, "w", track_order=True) as file:
        for name in (b"z", b"\xff", b"a"):
            file[name] = W
    assert list(packed(path)[0]) == ["z", "\\xff", "a"]


@pytest.mark.parametrize("size", [512, 1024, 2048, 1 << 16])
def test_a_block_before_the_signature_is_skipped(h5py, path, size):
    with h5py.File(path, "w", userblock_size=size) as file:
        file["w"] = W
    assert all_facts(tensorpack.load(io.BytesIO(path.read_bytes()))) == all_facts({"w": W})


def test_doctor_knows_a_file_with_text_in_a_long_user_block(h5py, tmp_path):
    path = tmp_path / "run.dat"
    with h5py.File(path, "w", userblock_size=4096) as file:
        file["w"] = W
    with path.open("r+b") as file:
        file.write(b"Recorded on Monday")
    assert tensorpack.doctor(path).verdict == "sound"


def test_large_chunked_datasets_are_decoded_only_when_they_are_read(path):
    h5py = pytest.importorskip("h5py")  # The fixture would leave out the child process.
    large = np.resize(W, (5, 1 << 20)).astype(">f4")
    with h5py.File(path, "w") as file:
        file.create_dataset("large", data=large, chunks=(1, 1 << 20), fletcher32=True)
        file.create_dataset("small", data=W, chunks=True)
        file["text"] = ["a", "bc"]
        offset = file["large"].id.get_chunk_info(0).byte_offset
    want = {"large": large.astype("f4"), "small": W, "text": np.array(["a", "bc"], object)}
    assert packed(path)[0] == all_facts(want)

    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"spoiled")
    assert tensorpack.info(path).tensors[0].shape == large.shape
    with refused("bad_source", "damaged"):
        tensorpack.load(path)


def test_a_missing_filter_is_named(h5py, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", (4,), "f4", compression=511, allow_unknown_filter=True)
    with refused("unsupported", "'/w'", "filter 511"):
        tensorpack.load(path)


def test_a_small_file_may_not_stand_for_terabytes(h5py, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("w", (2**20, 2**20), "f4", chunks=(8, 8))
    with refused("limit", "--no-limit"):
        tensorpack.load(path)


def test_octaves_variables_come_as_stored_if_the_format_is_named(h5py, tmp_path):
    tensorpack.pack(SOURCES / "hdf5/octave.h5", tmp_path / "out.tpk", format="hdf5")
    with h5py.File(SOURCES / "hdf5/octave.h5") as file:
        want = file["w/value"][()]
    assert np.array_equal(tensorpack.load(tmp_path / "out.tpk")["w.value"], want)


def test_restore_gives_groups_as_dicts(h5py):
    restored = tensorpack.restore(SOURCES / "hdf5/datasets.h5")
    assert restored["conv1"]["weight"].shape == (4, 2, 3)
    assert restored["labels"].shape == (5,)


@pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")
@pytest.mark.parametrize("sample", ["hdf5/octave.h5", "keras/bfloat16.keras"])
def test_the_child_process_gives_what_this_process_does(sample, request):
    pytest.importorskip("h5py")
    from_child = all_facts(tensorpack.load(SOURCES / sample))
    request.getfixturevalue("h5py")
    assert from_child == all_facts(tensorpack.load(SOURCES / sample))


def test_a_cut_file_is_refused():
    pytest.importorskip("h5py")
    data = (SOURCES / "hdf5/datasets.h5").read_bytes()
    with refused("bad_source", "HDF5 file is damaged or cut short"):
        tensorpack.load(io.BytesIO(data[:-10]))


@pytest.mark.large
@pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")
def test_a_mutated_file_is_read_or_refused():
    original = (SOURCES / "hdf5/datasets.h5").read_bytes()
    used_positions = [position for position, byte in enumerate(original) if byte]
    rng = random.Random(0)
    outcomes = set()
    for _ in range(12):
        data = bytearray(original)
        data[rng.choice(used_positions)] = rng.randrange(256)
        try:
            tensorpack.load(io.BytesIO(data))
            outcomes.add("read")
        except tensorpack.TensorPackError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.large
@pytest.mark.linux
def test_memory_stays_flat(h5py, path):
    rows = np.arange(2**23, dtype=np.float32).reshape(2**10, 2**13)
    with h5py.File(path, "w") as file:
        for name, chunks in (("plain", None), ("chunked", (64, 256))):
            dataset = file.create_dataset(name, (10 * len(rows), 2**13), "f4", chunks=chunks)
            for start in range(0, len(dataset), len(rows)):
                dataset[start : start + len(rows)] = rows
    assert peak_megabytes("pack", path, path.with_suffix(".tpk")) < 150


def test_the_meaning_that_a_file_gives_its_numbers_is_kept_or_reported(h5py, path):
    with h5py.File(path, "w") as file:
        file["colour"] = np.array([1, 4], h5py.enum_dtype({"red": 1, "blue": 4}, "u1"))
        file["packed"] = np.int16([1, -999])
        file["packed"].attrs["_FillValue"] = -999
    report = tensorpack.pack(path, path.with_suffix(".tpk"))
    assert [note.names for note in report.notes if note.kind == "converted"] == [
        ("colour",),
        ("packed",),
    ]
    labels = tensorpack.read(path.with_suffix(".tpk")).info("colour").attrs["labels"]
    assert sorted(labels) == ["1=red", "4=blue"]


@pytest.mark.parametrize("names", [None, ["t.c7"]])
def test_compressed_records_are_decoded_once(h5py, path, monkeypatch, names):
    rows = np.frombuffer(bytes(range(256)) * 4000, [(f"c{n}", "i4") for n in range(64)])
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=rows, chunks=rows.shape, compression="gzip")
    reads = []
    read = h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *given: reads.append(1) or read(*given))
    got = tensorpack.load(path, names=names)
    assert all_facts(got) == all_facts({name: rows[name.removeprefix("t.")] for name in got})
    assert (len(got), len(reads)) == (len(names or rows.dtype), 1)
