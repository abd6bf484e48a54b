"""A file in which one tensor has a type or an encoding that only a later version knows."""

import pytest

import tensorpack
from fixtures.assemble import FLOAT32, Item, assemble, entry
from tests.support import refused

ONE_AND_TWO = b"\0\0\x80\x3f\0\0\0\x40"
TEXT_ATTRIBUTE = 1
LATER = {
    "encoding": ("unsupported_encoding", (1000,), b"short", {"encoding": 200}),
    "type": ("unsupported_dtype", (2,), ONE_AND_TWO, {"dtype": 999}),
    "type, empty": ("unsupported_dtype", (0,), b"", {"dtype": 999}),
}


@pytest.fixture(params=LATER)
def later_file(request, tmp_path):
    """The file's path, and the code of the error for its tensor 'later'."""
    code, shape, data, record = LATER[request.param]
    scale = entry(TEXT_ATTRIBUTE, b"quant_scale", b"known")
    items = [
        Item(b"later", FLOAT32, shape, data, attrs=scale, record=record),
        Item(b"known", FLOAT32, (2,), ONE_AND_TWO),
    ]
    path = tmp_path / "later.tpk"
    path.write_bytes(assemble(items))
    return path, code


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_the_other_tensors_load(later_file, dtype):
    path, _ = later_file
    assert tensorpack.load(path, names=["known"], dtype=dtype)["known"].tolist() == [1, 2]


def test_a_cast_reads_the_others_where_the_tensor_has_a_scale_by_name(tmp_path):
    items = [
        Item(b"fc.weight", 999, (2,), b"xy"),
        Item(b"fc.weight_scale", FLOAT32, (2,), ONE_AND_TWO),
        Item(b"fc.bias", FLOAT32, (2,), ONE_AND_TWO),
    ]
    path = tmp_path / "later.tpk"
    path.write_bytes(assemble(items))
    tensorpack.pack(path, tmp_path / "out.tpk", exclude="fc.weight", dtype="float16")
    for found in tensorpack.read(path, dtype="float16"), tensorpack.load(tmp_path / "out.tpk"):
        assert (found["fc.weight_scale"].dtype, found["fc.bias"].dtype) == ("float32", "float16")


def test_the_other_tensors_have_stats(later_file):
    path, _ = later_file
    assert tensorpack.stats(path, "known").tensors[0].mean == 1.5


@pytest.mark.parametrize("choice", [{"include": "known"}, {"exclude": "later"}])
def test_the_other_tensors_are_packed_and_the_summary_names_the_rest(later_file, choice):
    path, _ = later_file
    target = path.with_name("out.tpk")
    report = tensorpack.pack(path, target, dtype="float64", **choice)
    assert [note.names for note in report.notes if note.kind == "left_out"] == [("later",)]
    assert {name: a.tolist() for name, a in tensorpack.load(target).items()} == {"known": [1, 2]}


@pytest.mark.parametrize(
    "use",
    [
        lambda path, target: tensorpack.load(path),
        lambda path, target: tensorpack.load(path, names="later", dtype="float64"),
        lambda path, target: tensorpack.read(path, mmap=True)["later"],
        lambda path, target: tensorpack.Dataset(path, "later"),
        lambda path, target: tensorpack.stats(path),
        lambda path, target: tensorpack.show(path, "later"),
        lambda path, target: tensorpack.restore(path),
        lambda path, target: tensorpack.diff(path, path),
        lambda path, target: tensorpack.pack(path, target, rename={"later": "other"}),
        lambda path, target: tensorpack.pack(path, target),
        lambda path, target: tensorpack.unpack(path, target.with_suffix(".npz")),
        lambda path, target: tensorpack.write(target, tensorpack.read(path)),
    ],
)
def test_whatever_needs_the_tensor_fails_by_its_name(later_file, use):
    path, code = later_file
    with refused(code, "'later'", "Upgrade"):
        use(path, path.with_name("out.tpk"))
    assert list(path.parent.glob("out.*")) == []


def test_a_listing_gives_the_shape_and_the_stored_length(tmp_path):
    items = [
        Item(b"a", FLOAT32, (10, 10), b"short", record={"encoding": 200}),
        Item(b"b", 999, (3,), b"xy"),
        Item(b"c", 999, (3,), b"xy", same_as=1),
    ]
    (tmp_path / "later.tpk").write_bytes(assemble(items))
    listing = tensorpack.info(tmp_path / "later.tpk")
    assert [(t.dtype, t.shape, t.nbytes, t.tied_to) for t in listing.tensors] == [
        ("float32", (10, 10), 5, None),
        ("unknown999", (3,), 2, None),
        ("unknown999", (3,), 2, "b"),
    ]
    assert listing.parameters == 103


def test_salvage_keeps_an_empty_tensor_that_follows_an_unknown_empty_tensor(tmp_path):
    items = [Item(b"later", 999, (0,), b""), Item(b"known", FLOAT32, (0,), b"")]
    (tmp_path / "later.tpk").write_bytes(assemble(items))
    found = tensorpack.doctor(tmp_path / "later.tpk", salvage=tmp_path / "out.tpk")
    assert (found.intact, found.damaged) == (("known",), ("later",))


def test_another_source_can_replace_the_tensor_or_bring_it_to_be_left_out(later_file, tmp_path):
    path, _ = later_file
    other, target = tmp_path / "other.tpk", tmp_path / "out.tpk"
    tensorpack.write(other, {"later": 5})
    tensorpack.pack(path, target, add=other)
    assert tensorpack.load(target)["later"] == 5
    tensorpack.pack(other, target, add=path, exclude="later")
    assert list(tensorpack.load(target)) == ["known"]
