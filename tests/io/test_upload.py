"""URLs as targets, on moto's S3 server and in fsspec's memory."""

import threading

import numpy as np
import pytest

import tensorpack
from tests.api.test_write import written
from tests.support import SOURCES, all_facts, refused, run

fsspec = pytest.importorskip("fsspec")

SMALL = {"w": np.arange(6.0).reshape(2, 3)}
THREE_PARTS = {"w": np.arange(11 << 17)}
MODEL = SOURCES / "onnx/torch_export_legacy_grouped_conv.onnx"


@pytest.fixture
def store(s3_server, monkeypatch):
    from tensorpack._io.remote import upload

    monkeypatch.setattr(upload, "PART_SIZE", 5 << 20)  # S3 takes no smaller part.
    s3_server.system.pipe_file("models/up.tpk", written(SMALL))
    s3_server.reset()
    return s3_server


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    system.makedirs("/runs", exist_ok=True)
    yield system
    for path in system.find("/runs"):
        system.rm_file(path)


def is_part(method, query):
    return method == "PUT" and "partNumber" in query


def test_parts_go_together_and_only_a_failed_part_goes_again(store):
    together = threading.Barrier(3)

    def fails_once(method, query):
        is_first_try = is_part(method, query) and store.requests.count((method, query)) == 1
        return is_first_try and together.wait(20) == 0

    store.fails = fails_once
    tensorpack.write("s3://models/up.tpk", THREE_PARTS, storage_options=store.options)
    assert sum(is_part(*request) for request in store.requests) == 4
    assert store.system.cat_file("models/up.tpk") == written(THREE_PARTS)


@pytest.mark.parametrize(
    "fails",
    [
        lambda method, query: "partNumber=2" in query,
        lambda method, query: method == "POST" and "uploadId" in query,
    ],
    ids=["a part", "the completion"],
)
def test_a_failed_upload_is_aborted_and_keeps_the_old_object(store, fails):
    store.fails = fails
    with refused("io", "s3://models/up.tpk", "cannot write"):
        tensorpack.save("s3://models/up.tpk", THREE_PARTS, storage_options=store.options)
    assert store.system.cat_file("models/up.tpk") == written(SMALL)
    assert not store.system.list_multipart_uploads("models")


def test_a_refused_value_sends_nothing(store):
    with refused("cannot_represent"):
        tensorpack.save("s3://models/up.tpk", {"f": len}, storage_options=store.options)
    assert store.requests == []


def test_a_missing_bucket_and_a_folder_are_named(s3):
    with refused("io", "no such bucket"):
        tensorpack.write("s3://absent/m.tpk", SMALL, storage_options=s3)
    with refused("io", "this is a folder"):
        tensorpack.write("s3://models/runs/", SMALL, storage_options=s3)


def test_a_source_and_a_target_each_get_their_own_options(store, serve):
    def answer(request):
        assert request.headers["X-Key"] == "1"
        request.reply_in_part(written({"new": np.ones(1)}))

    options = {"s3": store.options, "http": {"headers": {"X-Key": "1"}}}
    tensorpack.pack(f"{serve(answer).url}/m.tpk", "s3://models/up.tpk", storage_options=options)
    assert list(tensorpack.load("s3://models/up.tpk", storage_options=options)) == ["new"]


@pytest.mark.parametrize("extension", ["npz", "safetensors", "pt", "params"])
def test_unpack_writes_to_a_url_what_it_writes_to_a_disk(memory, tmp_path, extension):
    local = tensorpack.unpack(MODEL, tmp_path / f"m.{extension}")
    for _ in range(2):
        assert tensorpack.unpack(MODEL, f"memory://runs/[a]*.{extension}") == local
    assert memory.find("/runs") == [f"/runs/[a]*.{extension}"]
    assert memory.cat_file(f"/runs/[a]*.{extension}") == (tmp_path / f"m.{extension}").read_bytes()


def test_a_model_with_a_data_file_goes_to_a_url(memory, monkeypatch):
    from tensorpack._formats.onnx import output

    monkeypatch.setattr(output, "MAX_MODEL", 0)
    monkeypatch.setattr(output, "_ALWAYS_INSIDE", 100)
    edit = tensorpack.load(MODEL, names="conv2.weight")
    edit["conv2.weight"] += 1
    tensorpack.write("memory://runs/edit.tpk", edit)
    tensorpack.unpack("memory://runs/edit.tpk", "memory://runs/m.onnx", into=MODEL)
    assert memory.find("/runs") == ["/runs/edit.tpk", "/runs/m.onnx", "/runs/m.onnx.data"]
    assert all_facts(tensorpack.load("memory://runs/m.onnx", names=edit)) == all_facts(edit)


def test_a_url_is_guarded_as_a_path_is(memory):
    memory.pipe_file("/runs/notes.tpk", b"someone's notes")
    assert "another kind" in run("pack", MODEL, "memory://runs/notes.tpk").stderr
    assert run("pack", MODEL, "memory://runs/notes.tpk", "--force").exit_code == 0
    with refused("would_overwrite", "the input"):
        tensorpack.pack("memory://runs/notes.tpk", "memory://runs/notes.tpk")
    with refused("bad_argument", "one step", ".npz"):
        tensorpack.unpack(MODEL, "memory://runs/arrays")


@pytest.mark.torch
def test_a_torch_model_goes_to_s3_and_back(s3):
    import torch

    model, other = torch.nn.Linear(2, 3), torch.nn.Linear(2, 3)
    tensorpack.torch.save_model(model, "s3://models/linear.tpk", storage_options=s3)
    tensorpack.torch.load_model(other, "s3://models/linear.tpk", storage_options=s3)
    assert torch.equal(other.weight, model.weight)
