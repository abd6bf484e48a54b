"""The Python readers against fixtures/valid and fixtures/invalid."""

import io
import json

import pytest

import tensorpack
from fixtures import make
from tests.support import INVALID, ROOT, VALID, refused

READERS = {
    "read": lambda path: dict(tensorpack.read(path)),
    "load": tensorpack.load,
    "unverified": lambda path: dict(tensorpack.read(path, verify=False)),
    "mmap": lambda path: dict(tensorpack.read(path, mmap=True)),
    "slice": lambda path: {n: tensorpack.read(path).slice(n)[...] for n in tensorpack.read(path)},
    "object": lambda path: tensorpack.load(io.BytesIO(path.read_bytes())),
}


def expected(path):
    return json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))


def each(folder):
    return pytest.mark.parametrize("path", sorted(folder.glob("*.tpk")), ids=lambda p: p.stem)


@each(VALID)
@pytest.mark.parametrize("reader", READERS)
def test_a_valid_file_gives_its_values(path, reader):
    arrays, tensors = READERS[reader](path), expected(path)["tensors"]
    assert list(arrays) == [tensor["name"] for tensor in tensors]
    for array, tensor in zip(arrays.values(), tensors, strict=True):
        assert array.dtype.name == tensor["dtype"].replace("string", "object")
        assert list(array.shape) == tensor["shape"]
        assert make.values_json(array).items() <= tensor.items()
        assert array.dtype.isnative
        assert array.flags.writeable == (reader != "mmap")
        assert array.flags.c_contiguous or reader == "mmap"


@each(VALID)
def test_a_valid_file_gives_its_index(path):
    tensorpack.verify(path)
    file = tensorpack.read(path)
    assert make.attributes_json(file.metadata) == expected(path)["metadata"]
    owners = {}
    for tensor in expected(path)["tensors"]:
        info = file.info(tensor["name"])
        assert (info.dtype, info.byteorder, info.order) == tuple(
            tensor[key] for key in ("dtype", "byteorder", "order")
        )
        assert make.attributes_json(info.attrs) == tensor["attrs"]
        if info.nbytes:
            assert owners.setdefault(info.offset, tensor["name"]) == (
                tensor["tied_to"] or tensor["name"]
            )


@each(INVALID)
@pytest.mark.parametrize("reader", ["read", "load", "mmap", "slice"])
def test_an_invalid_file_is_refused_with_its_code(path, reader):
    rule = expected(path)
    if reader == "load" and rule["rule"] == 6:
        reader = "read"  # load takes other formats
    with refused(rule["code"], path.name):
        READERS[reader](path)
        # Attributes, padding and the tree are not among the values.
        assert rule["rule"] in (31, 37) or rule.get("tree")
        tensorpack.verify(path)


@each(INVALID)
def test_verify_applies_every_rule_but_those_on_decoding(path):
    rule = expected(path)
    if rule["rule"] in (32, 33):
        tensorpack.verify(path)
        assert [tensor.name for tensor in tensorpack.info(path).tensors] == ["a", "b"]
        assert tensorpack.read(path)["a"].tolist() == [[1, 2, 3], [4, 5, 6]]
    else:
        with refused(rule["code"], path.name):
            tensorpack.verify(path)


def test_the_writer_still_makes_every_fixture_byte_for_byte():
    on_disk = {
        path.relative_to(ROOT / "fixtures").as_posix(): path.read_bytes()
        for folder in (VALID, INVALID)
        for path in folder.iterdir()
    }
    assert make.files() == on_disk
