"""Downloads are checked against the SHA-256 that names them in the Hub's cache."""

import hashlib
import json

import numpy as np
import pytest

import tensorpack
from tests.support import refused, run

safetensors = pytest.importorskip("safetensors.numpy")
pytestmark = pytest.mark.linux

FILES = {f"{name}.safetensors": safetensors.save({name: np.ones(9, "f4")}) for name in "ab"}
INDEX = {"weight_map": {name: f"{name}.safetensors" for name in "ab"}}


@pytest.fixture(params=["own blobs", "shared blobs"])
def snapshot(request, tmp_path):
    """A sharded model as huggingface_hub keeps it. A shared blob is named by another hash."""
    repository = tmp_path / "models--org--model"
    snapshot = repository / "snapshots" / ("c" * 40)
    for folder in (snapshot, repository / "blobs", tmp_path / "blobs"):
        folder.mkdir(parents=True)
    for name, data in FILES.items():
        blob = repository / "blobs" / hashlib.sha256(data).hexdigest()
        if request.param == "shared blobs":
            blob.symlink_to(f"../../blobs/{name[0] * 64}")
        blob.write_bytes(data)
        (snapshot / name).symlink_to(f"../../blobs/{blob.name}")
    (repository / "blobs" / ("d" * 40)).write_text(json.dumps(INDEX))
    (snapshot / "model.safetensors.index.json").symlink_to(f"../../blobs/{'d' * 40}")
    return snapshot


def damage(path):
    path.write_bytes(path.read_bytes()[:-1] + b"@")


@pytest.mark.parametrize("name", ["", "b.safetensors"])
def test_a_damaged_download_is_not_converted(snapshot, tmp_path, name):
    source = snapshot / name
    tensorpack.pack(source, tmp_path / "out.tpk")
    assert run("verify", source).exit_code == 0
    damage(snapshot / "b.safetensors")
    with refused("bad_source", "b.safetensors", "SHA-256"):
        tensorpack.pack(source, tmp_path / "out.tpk", dtype="float16")
    for target, options in (("out.npz", {}), ("out", {}), ("m.safetensors", {"shard_size": 9})):
        with refused("bad_source", "SHA-256"):
            tensorpack.unpack(source, tmp_path / target, **options)
    assert tensorpack.load(tmp_path / "out.tpk")["b"].tolist() == [1] * 9
    assert {path.name for path in tmp_path.iterdir()} == {"blobs", "models--org--model", "out.tpk"}
    assert run("verify", source).exit_code == 1


def test_a_filter_checks_the_shards_that_it_reads_whole(snapshot, tmp_path):
    damage(snapshot / "b.safetensors")
    assert tensorpack.pack(snapshot, tmp_path / "out.tpk", include="a").tensors == 1
    with refused("bad_source", "SHA-256"):
        tensorpack.pack(snapshot, tmp_path / "out.tpk", include="b")
