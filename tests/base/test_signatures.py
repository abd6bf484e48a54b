"""A file's content decides its format, whatever its name says."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import tensorpack
from tensorpack._base.signatures import identify
from tensorpack._formats.opening import detect
from tensorpack._io.file_object import ObjectInput
from tests.formats.torch7.torch7_writer import ENCODINGS, Object, dumps
from tests.support import SOURCES, all_facts, refused

SUFFIX = ".expected.json"
SAMPLES = [p.with_name(p.name.removesuffix(SUFFIX)) for p in sorted(SOURCES.rglob(f"*{SUFFIX}"))]
W = np.float32([1, 2, 3])


def detected(data, name="misleading.params"):
    file = io.BytesIO(data)
    file.name = name
    return detect(ObjectInput(file))


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "see weights.npy")
    return data.getvalue()


def tarred(name, form):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=form) as archive:
        member = tarfile.TarInfo(name)
        member.mtime = 1.5  # which in PAX takes an extended header, as in PyTorch's files
        archive.addfile(member)
    return data.getvalue()


@pytest.mark.parametrize("path", [p for p in SAMPLES if p.is_file()], ids=lambda p: p.name)
def test_every_sample_is_known_under_another_formats_extension(path):
    folder = path.relative_to(SOURCES).parts[0]
    want = path.suffix[1:] if folder == "numpy" else folder
    if folder in ("keras", "pt2") and path.suffix != ".json":
        # Whose it is shows only once the HDF5 file or the zip is opened.
        want = "hdf5" if path.suffix == ".h5" else "pytorch"
    assert detected(path.read_bytes(), "a.t7" if want == "mxnet" else "a.params") == want


@pytest.mark.parametrize("name", ["MODEL.T7", "model.pth.tar", "model.onnx", "model.tpk", "model"])
def test_a_misnamed_file_loads(name, tmp_path):
    (tmp_path / name).write_bytes(dumps({"w": W}))
    assert all_facts(tensorpack.load(tmp_path / name)) == all_facts({"w": W})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("value", [W, [W], {"w": W}, {True: W}, {}, Object("Mine", w=W)])
def test_every_form_of_torch7_is_known(value, encoding):
    assert detected(dumps(value, encoding)) == "torch7"


@pytest.mark.parametrize(
    ("names", "want"),
    [
        (["w.npy"], "npz"),
        ([], "npz"),
        (["model.npy/data.pkl"], "pytorch"),
        (["notes.txt", "w.npy"], "pytorch"),
    ],
)
def test_a_zip_is_an_npz_by_its_first_members_name(names, want):
    assert detected(zipped(*names)) == want


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_is_pytorchs_by_its_first_members_name(form):
    for name in ("sys_info", "pickle", "storages", "tensors"):
        assert detected(tarred(name, form)) == "pytorch"
    assert identify(tarred("pickles.txt", form)[:2048]).title == "a tar archive"
    with refused("wrong_format", "tar archive"):
        tensorpack.load(io.BytesIO(tarred("GGUF/model.onnx", form)))


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_pytorchs_only_with_its_magic_number(protocol):
    assert detected(pickle.dumps(0x1950A86A20F9469CFC6C, protocol)) == "pytorch"
    for value in ({"w": W, "b": W}, [W, W], W):
        assert detected(pickle.dumps(value, protocol)) == "pickle"


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08", b"\x08\x07\x12", b"\x80\x02\x28", b"\x03\0\0"])
def test_a_safetensors_size_that_looks_like_a_magic_is_not_one(start):
    header = b'{"' + b"x" * 246 + b'mustard":'  # "ustar" where a tar has it
    assert detected(start + bytes(5) + header) == "safetensors"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_an_index_is_known_in_any_encoding(encoding):
    index = json.dumps({"metadata": {}, "weight_map": {"w": "a.safetensors"}}, indent=2)
    assert detected(index.encode(encoding)) == "safetensors"


@pytest.mark.parametrize(
    ("data", "title"),
    [
        (b"tjgg\3\0\0\0", "GGML"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime"),
        (b"\0\0\x17\n\x15\n\x0f\n\x01w\x12\x04", "single-file"),
        (gzip.compress(b"x", mtime=0), "gzip"),
        (bz2.compress(b"x"), "bzip2"),
        (lzma.compress(b"x"), "xz"),
        (b"\x28\xb5\x2f\xfd\x24", "zstd"),
        (b"7z\xbc\xaf\x27\x1c\0", "7-Zip"),
        (b"# Created by Octave 7.3.0", "-v7"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied', "server's error"),
        ((SOURCES / "mxnet/module_checkpoint-symbol.json").read_bytes(), ".params"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("reader", [tensorpack.load, tensorpack.read])
def test_what_is_not_read_is_named(data, title, reader, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    with refused("wrong_format", title):
        reader(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "start",
    [
        b"\n\x05LeNet\xa2\x06\x50\n\x05mnist",
        b"\n\x07AlexNet\x12\x90\x01\x1a\x04data",
        b"\xa2\x06\x50\n\x05conv1",
    ],
)
def test_caffe_is_known_by_its_first_layer(start):
    assert detected(start) == "caffe"


def test_darknet_is_known_only_by_its_name_and_its_version_together():
    start = struct.pack("<3iq", 0, 2, 5, 32013312) + W.tobytes()
    with refused("wrong_format", "Darknet", ".cfg"):
        detected(start, "yolov4.weights")
    for data, name in ((start, "counts.bin"), (W.tobytes(), "mine.weights")):
        with refused("wrong_format", "not a format that tensorpack knows"):
            detected(data, name)


def test_raw_numbers_are_not_taken_for_a_format():
    weights = np.random.default_rng(0).normal(0, 0.1, (2000, 256)).astype("f4")
    integers = [struct.pack("<6i", 3, 1, 4, 15, 9, 2), b"3\n1\n4\n15\n9\n", b"0.5 0.25\n"]
    assert not any(identify(bytes(dump)) for dump in (*weights, *weights.byteswap(), *integers))


def test_content_with_no_signature_goes_by_its_extension_in_any_case():
    assert detected(dumps("only a string"), "A.T7") == "torch7"
    with refused("wrong_format", "--format"):
        detected(dumps("only a string"), "a.dat")


def test_doctor_says_that_a_dump_may_be_darknets(tmp_path):
    path = tmp_path / "tiny.weights"
    values = np.random.default_rng(0).normal(0, 0.02, 4096).astype("f4")
    path.write_bytes(np.int32([0, 2, 5, 64, 0]).tobytes() + values.tobytes())
    assert "Darknet" in tensorpack.doctor(path).explanation[-1]
