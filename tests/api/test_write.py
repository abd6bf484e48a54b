import io
import tracemalloc
import zlib
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from fixtures.assemble import INT4, INT16, Item, assemble, entry
from tests.strategies import arrays, orders, random_array
from tests.support import VALID, all_facts, facts, refused

names = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1)


def written(tensors, **options):
    tensorpack.write(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def round_trip(tensors, **options):
    return tensorpack.read(io.BytesIO(written(tensors, **options)))


@settings(max_examples=200)
@given(st.dictionaries(names, arrays(), max_size=4), orders, st.sampled_from([1, 8, 64, 4096]))
def test_any_tensors_come_back_exactly(tensors, orders, align):
    data = written(tensors, align=align, **orders)
    tensorpack.verify(io.BytesIO(data))
    for found in tensorpack.read(io.BytesIO(data)), tensorpack.load(io.BytesIO(data)):
        assert list(all_facts(found).items()) == list(all_facts(tensors).items())


@settings(max_examples=200)
@given(arrays(), orders, st.data())
def test_the_bytes_do_not_depend_on_the_layout_in_memory(array, orders, data):
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 2, -1]))) for _ in array.shape)
    view = array[(*steps, ...)].transpose(data.draw(st.permutations(range(array.ndim))))
    expected = written({"x": view.copy()}, **orders)
    assert written({"x": view}, **orders) == expected
    if view.dtype.kind in "iuc" and view.dtype.itemsize > 1:
        assert written({"x": view.byteswap().view(view.dtype.newbyteorder())}, **orders) == expected


@pytest.mark.parametrize("dtype", ["float32", "float6_e2m3fn", "int4", "complex64"])
def test_a_strided_tensor_of_several_chunks_is_written_in_order(dtype):
    array = random_array(dtype, (3, 1201, 1201)).transpose(2, 0, 1)
    for options in {}, {"order": "F", "byteorder": "big"}:
        assert facts(round_trip({"x": array}, **options)["x"]) == facts(array)


def test_orders_are_stored_as_the_spec_says():
    item = Item(
        b"x", INT16, (2, 2), b"\0\1\0\3\0\2\0\4", record={"byte_order": 1, "memory_order": 1}
    )
    array = np.array([[1, 2], [3, 4]], np.int16)
    assert written({"x": array}, order="F", byteorder="big") == assemble([item])


def test_bools_and_spare_bits_are_canonical():
    assert written({"x": np.array([0, 2, 255], np.uint8).view(bool)}).endswith(b"\0\1\1")
    loose = tensorpack.read(io.BytesIO(assemble([Item(b"x", INT4, (1,), b"\xf3")])))
    assert written(loose) == assemble([Item(b"x", INT4, (1,), b"\x03")])


def test_only_the_same_view_of_the_same_memory_is_tied():
    w = np.arange(16.0).reshape(4, 4)
    views = {"w": w, "same": w[:], "turned": w.T, "bits": w.view(np.int64), "flat": w.ravel()}
    file = round_trip(views | {"copy": w.copy()})
    assert [n for n in file if file.info(n).offset == file.info("w").offset] == ["w", "same"]
    assert all_facts(views).items() <= all_facts(file).items()


@pytest.mark.parametrize("make", [lambda i: np.full(4, i), lambda i: np.array([str(i)]), float])
def test_a_freed_address_that_is_used_again_is_no_tie(make):
    class Fresh(Mapping):
        def __getitem__(self, key):
            return make(int(key))

        def __iter__(self):
            return map(str, range(20))

        def __len__(self):
            return 20

    file = round_trip(Fresh())
    assert [file[str(i)].tolist() for i in range(20)] == [
        np.asarray(make(i)).tolist() for i in range(20)
    ]


def test_nested_mappings_scalars_and_strings_are_taken():
    tree = {b"net": {1: {"w": np.ones(2)}}, "list": [np.zeros(1), np.ones(2)], "n": 3, "s": "é"}
    file = round_trip(tree | {"row": [1.5, 2], "words": np.array([b"a", b"\xff"])})
    assert {name: array.tolist() for name, array in file.items()} == {
        "net.1.w": [1, 1],
        "list.0": [0],
        "list.1": [1, 1],
        "n": 3,
        "s": "é",
        "row": [1.5, 2],
        "words": ["a", "\udcff"],
    }


def test_a_reader_is_written_again_with_its_ties_attributes_and_metadata(tmp_path):
    for name in "ties", "attributes", "dtypes":
        data = (VALID / f"{name}.tpk").read_bytes()
        (path := tmp_path / "own.tpk").write_bytes(data)
        tensorpack.write(path, tensorpack.read(path), order="F", byteorder="big")
        assert written(tensorpack.read(path)) == data


def test_attributes_of_a_later_version_are_not_dropped_in_silence():
    metadata = entry(1, b"mine", b"kept") + entry(1, b"tpk.later", b"reserved")
    item = Item(b"w", INT16, (1,), b"\1\0", attrs=entry(99, b"new", b"?"))
    with pytest.warns(tensorpack.TensorPackWarning, match="tpk.later, new of w"):
        data = written(tensorpack.read(io.BytesIO(assemble([item], metadata))))
    assert data == written({"w": np.ones(1, np.int16)}, metadata={"mine": "kept"})


def test_a_broadcast_tensor_is_streamed(tmp_path):
    tracemalloc.start()
    tensorpack.write(tmp_path / "x.tpk", {"x": np.broadcast_to(np.arange(1000.0), (10_000, 1000))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert tensorpack.read(tmp_path / "x.tpk").slice("x")[-1, -1] == 999


ONE = {"w": np.ones(1)}
CYCLE = {}
CYCLE["self"] = CYCLE


@pytest.mark.parametrize(
    ("code", "tensors", "options"),
    [
        *(("bad_name", {name: 1}, {}) for name in ("", "a\0", "\udcff", "n" * 4097, 0.5, None)),
        ("duplicate_name", {"a.b": 1, "a": {"b": 2}}, {}),
        ("bad_argument", np.ones(3), {}),
        ("bad_argument", CYCLE, {}),
        ("limit", {"w": np.empty((0, 2**27, 2**26), np.uint8)}, {}),
        *(
            ("cannot_represent", {"w": value}, {})
            for value in (
                None,
                [1, "a"],
                [[1], [1, 2]],
                [2**63 + 1, -1],
                [2**53 + 1, 0.5],
                np.array([None]),
                np.array(["2020"], "datetime64[Y]"),
                np.zeros(1, "i4,i4"),
                np.ma.array([1, 2], mask=[0, 1]),
                "\ud800",
            )
        ),
        *(
            ("cannot_represent", ONE, {"metadata": metadata})
            for metadata in (
                {"tpk.x": 1},
                {"": 1},
                {1: 1},
                {"k": None},
                {"k": {}},
                {"k": 2**63},
                {"k": [1, "a"]},
                {"k": [[1]]},
                {"k": [2**53 + 1, 0.5]},
                {"k": "\udcff"},
            )
        ),
        ("not_found", ONE, {"attrs": {"v": {"k": 1}}}),
        ("bad_argument", ONE, {"attrs": {"w": 1}}),
        ("bad_argument", ONE, {"order": "K"}),
        ("bad_argument", ONE, {"byteorder": "native"}),
        ("bad_argument", ONE, {"align": 48}),
    ],
)
def test_what_cannot_be_kept_exactly_is_refused(tmp_path, code, tensors, options):
    with refused(code, "out.tpk"):
        tensorpack.write(tmp_path / "out.tpk", tensors, **options)
    assert not list(tmp_path.iterdir())


def test_numpy_values_and_tuples_are_taken_as_attributes():
    metadata = {"f": np.float32(0.5), "b": np.True_, "a": np.arange(2), "t": (1, 2.5)}
    found = round_trip({}, metadata=metadata).metadata
    assert repr(found) == repr({"a": [0, 1], "b": True, "f": 0.5, "t": [1.0, 2.5]})


def test_a_stream_that_cannot_seek_and_takes_little_at_a_time_gets_the_same_bytes():
    class Trickle:
        data = b""

        def write(self, data):
            self.data += data[:7]
            return len(data[:7])

    tensorpack.write(stream := Trickle(), ONE)
    assert stream.data == written(ONE)
    with refused("bad_argument", "'wb'"):
        tensorpack.write(io.StringIO(), ONE)


@pytest.mark.torch
def test_torch_tensors_are_taken_as_they_are():
    import torch

    w = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3))
    z = torch.tensor([1 + 2j])
    tensors = {"w": w, "tied": w.detach(), "t": w.T.bfloat16(), "z": z, "conj": z.conj()}
    file = round_trip(tensors | {"f8": w.to(torch.float8_e5m2)[:, ::2]})
    assert file.info("w").offset == file.info("tied").offset
    assert (file["t"].dtype.name, file["t"].tolist()) == ("bfloat16", w.T.tolist())
    assert (file["f8"].dtype.name, file["f8"].tolist()) == ("float8_e5m2", [[0, 2], [3, 5]])
    assert (file["z"][0], file["conj"][0]) == (1 + 2j, 1 - 2j)
    with refused("cannot_represent", "'s'", "to_dense"):
        written({"s": torch.eye(2).to_sparse()})


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 1 has no such array")
def test_more_than_32_dimensions_are_refused(tmp_path):
    with refused("limit", "33 dimensions"):
        tensorpack.write(tmp_path / "x.tpk", {"w": np.ones((1,) * 33)})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("cores", [1, 2])
def test_a_tensor_that_is_written_in_pieces_has_zlibs_checksums(tmp_path, monkeypatch, cores):
    monkeypatch.setattr("tensorpack._tpk.writing.assemble.cores", lambda: cores)
    large = np.random.default_rng(0).integers(0, 256, 9_000_001, np.uint8)
    tensorpack.write(tmp_path / "x.tpk", {"a": np.ones(3), "large": large, "z": np.ones(3)})
    data = (tmp_path / "x.tpk").read_bytes()
    block = 256 << 10
    checksums = [zlib.crc32(large[start : start + block]) for start in range(0, large.size, block)]
    assert np.array(checksums, "<u4").tobytes() in data
    offset = tensorpack.read(tmp_path / "x.tpk").info("large").offset
    assert data[offset : offset + large.size] == large.tobytes()
    tensorpack.verify(tmp_path / "x.tpk")
