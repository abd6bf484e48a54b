"""PyTorch sources that need no torch to make: damage, limits, old forms, and hostile pickles."""

import argparse
import collections
import io
import os
import pickle
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import tensorpack
from tensorpack._formats.opening import open_source
from tensorpack._tensor.views import take
from tests.support import SOURCES, all_facts, python, refused

FILES = SOURCES / "pytorch"
STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI%d\ntQ"


def numbers(values):
    return b"(" + b"".join(b"I%d\n" % n for n in values) + b"t"


def view(count, offset, shape, strides):
    """The opcodes of a view of the float storage "0"."""
    place = b"I%d\n" % offset + numbers(shape) + numbers(strides)
    return b"ctorch._utils\n_rebuild_tensor\n(" + STORAGE % count + place + b"tR"


def archive(path, pickled, values=(1,), method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr("top/data.pkl", pickled)
        file.writestr("top/data/0", np.asarray(values, "<f4").tobytes())
    return path


def spoil(path, value):
    data = path.read_bytes()
    old = struct.pack("<f", value)
    assert data.count(old) == 1
    path.write_bytes(data.replace(old, struct.pack("<f", value + 1)))


def packed(source, tmp_path, **options):
    report = tensorpack.pack(source, tmp_path / "out.tpk", **options)
    return tensorpack.read(tmp_path / "out.tpk"), report


class Call:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", range(6))
def test_a_callable_that_the_file_names_is_not_called(protocol, tmp_path):
    made = tmp_path / "made"
    pickled = pickle.dumps({"x": Call(os.mkdir, str(made)), "w": np.arange(3)}, protocol)
    assert tensorpack.load(archive(tmp_path / "a.pt", pickled))["w"].tolist() == [0, 1, 2]
    assert not made.exists()
    pickle.loads(pickled)  # the same bytes do make the call under Python's own unpickler
    assert made.exists()


def test_a_module_that_the_file_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    tensorpack.load(archive(tmp_path / "a.pt", b"cnamed_by_file\nThing\n)R(inamed_by_file\nx\n."))
    assert "named_by_file" not in sys.modules


def test_reading_imports_no_torch():
    code = "import sys, tensorpack; tensorpack.load(sys.argv[1]); print('torch' in sys.modules)"
    assert python(code, FILES / "whole_module_unimportable.pt").stdout.strip() == "False"


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(0, (1000, 1000), (1000, 1)), (0, (1000, 1000), (1, 1000)), (0, (4,), (1,)), (5, (9,), (7,))],
)
def test_damage_anywhere_in_a_storage_stops_the_pack(offset, shape, strides, tmp_path):
    path = archive(tmp_path / "a.pt", view(10**6, offset, shape, strides) + b".", range(10**6))
    spoil(path, 987_653)
    with refused("bad_source", "a.pt", "top/data/0", "CRC-32"):
        tensorpack.pack(path, tmp_path / "out.tpk")
    assert not (tmp_path / "out.tpk").exists()


def test_damage_is_reported_to_a_reader_of_only_the_first_rows(tmp_path):
    path = archive(tmp_path / "a.pt", view(10**6, 0, (10**6,), (1,)) + b".", range(10**6))
    spoil(path, 987_653)
    with refused("bad_source", "CRC-32"), open_source(path) as source:
        take(source.tensors["a"], slice(3))


def test_no_flipped_bit_of_a_zip_gives_other_tensors():
    data = (FILES / "tied_weights.bin").read_bytes()
    right = all_facts(tensorpack.load(io.BytesIO(data)))
    errors = 0
    for at in range(len(data)):
        changed = bytearray(data)
        changed[at] ^= 1 << at % 8
        try:
            assert all_facts(tensorpack.load(io.BytesIO(changed))) == right, at
        except tensorpack.TensorPackError:
            errors += 1
    assert errors > len(data) // 4


@pytest.mark.parametrize("name", ["state_dict_zip.pt", "state_dict_legacy.pth"])
def test_a_cut_file_is_refused(name):
    data = (FILES / name).read_bytes()
    for size in (*range(1, len(data), 97), len(data) - 1):
        with pytest.raises(tensorpack.TensorPackError):
            tensorpack.load(io.BytesIO(data[:size]))


def test_bytes_after_an_old_file_are_refused():
    with refused("trailing_data", "3 bytes"):
        tensorpack.load(io.BytesIO((FILES / "state_dict_legacy.pth").read_bytes() + b"abc"))


def test_views_of_a_deflated_storage_are_right(tmp_path):
    values = np.arange(600_000, dtype="f4")
    pickled = b"(" + view(values.size, 0, (600_000,), (1,)) + view(values.size, 1, (3, 5), (2, 9))
    found = tensorpack.load(
        archive(tmp_path / "a.pt", pickled + b"l.", values, zipfile.ZIP_DEFLATED)
    )
    assert np.array_equal(found["0"], values)
    assert np.array_equal(found["1"], 1 + 2 * np.arange(3)[:, None] + 9 * np.arange(5))


@pytest.mark.parametrize(
    "place", [(0, (5,), (1,)), (4, (1,), (1,)), (3, (2,), (-1,)), (0, (2,), ())]
)
def test_a_view_outside_its_storage_is_refused(place, tmp_path):
    with refused("bad_source", "a.pt"):
        tensorpack.load(archive(tmp_path / "a.pt", view(4, *place) + b".", range(4)))


ONE = view(1, 0, (1,), (1,))


@pytest.mark.parametrize(
    "pickled",
    [
        view(1, 0, (2**40,), (0,)),
        ONE + b"2\x86" * 200,
        ONE + b"\x85" * 20_000,
        b"(cm\nf\nq\0(" + b"K\1" * 50_000 + b"tq\1R" + b"h\0h\1R" * 50_000 + b"l",
    ],
    ids=["broadcast", "shared", "deep", "shared arguments"],
)
def test_what_would_explode_is_refused(pickled, tmp_path):
    with refused("limit", "--no-limit"):
        tensorpack.pack(archive(tmp_path / "a.pt", pickled + b"."), tmp_path / "out.tpk")


def test_nesting_within_the_limit_is_read(tmp_path):
    path = archive(tmp_path / "a.pt", ONE + b"\x85" * 9000 + b".")
    file, _ = packed(path, tmp_path)
    assert [array.tolist() for array in file.values()] == [[1]]


@pytest.mark.parametrize(
    "pickled",
    [b"}K\1" + b"2\x86" * 200 + ONE + b"s", ONE + b"r\xff\xff\xff\xff"],
    ids=["key that cannot be hashed in time", "huge memo index"],
)
def test_what_harms_pythons_own_unpickler_is_read(pickled, tmp_path):
    assert len(tensorpack.load(archive(tmp_path / "a.pt", pickled + b"."))) == 1


def test_a_huge_length_is_not_allocated():
    with refused("bad_source"):
        data = io.BytesIO(b"\x80\x04\x8e" + struct.pack("<Q", 2**50))
        tensorpack.pack(data, io.BytesIO(), format="pytorch")


def test_shared_parts_get_every_name_and_cycles_are_cut(tmp_path):
    inner = {"w": np.ones(2)}
    root = {"a": inner, "b": inner}
    inner["parent"] = root
    found = tensorpack.load(archive(tmp_path / "a.pt", pickle.dumps(root)))
    assert list(found) == ["a.w", "b.w"]
    assert found["a.w"] is found["b.w"]


def test_plain_values_become_metadata(tmp_path):
    betas = (0.9, 0.99)
    root = {
        "args": argparse.Namespace(lr=0.1, name="x", none=None),
        "groups": [{"betas": betas} for _ in range(40)],
        "mixed": [1, "a"],
        "best": np.float32(0.5),
        "counts": collections.Counter({3: 1}),
        (1, "k"): True,
    }
    file, _ = packed(archive(tmp_path / "a.pt", pickle.dumps(root, 2)), tmp_path)
    assert file.metadata == {
        "args.lr": 0.1,
        "args.name": "x",
        "mixed.0": 1,
        "mixed.1": "a",
        "best": 0.5,
        "counts.3": 1,
        "1.k": True,
        **{f"groups.{i}.betas": [0.9, 0.99] for i in range(40)},
    }


def test_a_pickled_module_describes_its_layers_and_a_state_dict_does_not(tmp_path):
    file, _ = packed(FILES / "whole_module_legacy.pth", tmp_path)
    assert {"layer": "conv", "groups": 2}.items() <= file.info("conv2.bias").attrs.items()
    assert file.info("fc.weight").attrs["in_out"] is False
    file, _ = packed(FILES / "state_dict_zip.pt", tmp_path)
    assert not any(file.info(name).attrs for name in file)


def test_a_buffer_outside_the_state_dict_is_kept_as_a_constant(tmp_path):
    file, report = packed(FILES / "whole_module_unimportable.pt", tmp_path)
    assert (file.info("scratch").attrs["role"], report.notes) == ("constant", ())


def old_tar(path):
    """The first format, as torch.serialization still reads it: a view of a storage's view."""
    storage = b"(I1\nVcpu\nctorch\nFloatStorage\nt." + struct.pack("<q8f", 8, *range(8))
    tensor = b"(I3\nI2\nctorch\nFloatTensor\nt." + struct.pack("<6q", 2, 2, 3, 1, 2, 1)
    members = {
        "sys_info": pickle.dumps({}),
        "pickle": b"}Vw\nP3\ns.",
        "tensors": b"I1\n." + tensor,
        "storages": b"I1\n." + storage + pickle.dumps([(2, 1, 1, 7)]),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as file:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            file.addfile(entry, io.BytesIO(data))
    return path


def test_the_oldest_format_is_read(tmp_path):
    assert tensorpack.load(old_tar(tmp_path / "a.pth"))["w"].tolist() == [[2, 4, 6], [3, 5, 7]]


@pytest.mark.parametrize(
    ("member", "words"),
    [
        ("model.weights.npz", "Keras"),
        ("weights/model.pt", "a zip archive of 'weights/model.pt'"),
    ],
)
def test_another_zip_is_named(member, words, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as file:
        file.writestr(member, "x")
    with refused("wrong_format", words):
        tensorpack.load(tmp_path / "a.pt")


def test_unpack_is_deterministic_and_keeps_ties(tmp_path):
    for name in "a.pt", "b.pt":
        tensorpack.unpack(FILES / "tied_weights.bin", tmp_path / name)
    assert (tmp_path / "a.pt").read_bytes() == (tmp_path / "b.pt").read_bytes()
    found = tensorpack.load(tmp_path / "a.pt")
    assert found["wte.weight"] is found["lm_head.weight"]


def test_unpack_refuses_strings_and_keeps_the_old_file(tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"words": ["a"]})
    old = archive(tmp_path / "a.pt", ONE + b".").read_bytes()
    with refused("cannot_represent", "words"):
        tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.pt")
    assert (tmp_path / "a.pt").read_bytes() == old
