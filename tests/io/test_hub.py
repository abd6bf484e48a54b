"""`hf://`, against a stand-in for the Hub on loopback."""

import hashlib
import io
import json
from urllib.parse import unquote

import numpy as np
import pytest

import tensorpack
from tensorpack._io.digest import checked_before_landing
from tensorpack._io.locate import open_input
from tensorpack._io.target import Target
from tests.support import all_facts, refused

pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.numpy")

COMMIT = "b" * 40
SHARDS = {
    f"{shard}.safetensors": {f"{shard}{n:03}": np.full(5000, n, "f4") for n in range(200)}
    for shard in "ab"
}
HOMES = {name: shard for shard, tensors in SHARDS.items() for name in tensors}
FILES = {shard: safetensors.save(tensors) for shard, tensors in SHARDS.items()}
FILES["m.safetensors.index.json"] = json.dumps({"weight_map": HOMES}).encode()


@pytest.fixture
def hub(serve):
    listing = [
        {"type": "file", "path": name, "size": len(data), "oid": "a" * 40}
        for name, data in FILES.items()
    ]
    for file in listing[: len(SHARDS)]:
        digest = hashlib.sha256(FILES[file["path"]]).hexdigest()
        file["lfs"] = {"oid": digest, "size": file["size"], "pointerSize": 130}

    def answer(request):
        request.server.paths.append(request.path)
        if "/resolve/" in request.path:
            request.reply_in_part(FILES[request.path.rpartition("/")[2]])
        elif "/paths-info/" in request.path:
            asked = unquote(request.body.decode())
            named = [file for file in listing if file["path"] in asked]
            request.reply(200, json.dumps(named).encode())
        elif "/tree/" in request.path:
            request.reply(200, json.dumps(listing).encode())
        else:
            request.reply(200, json.dumps({"id": "o/r", "sha": COMMIT}).encode())

    server = serve(answer)
    server.paths = []
    server.options = {"endpoint": server.url, "token": False}
    return server


def test_all_shards_come_from_one_commit_in_a_few_requests(hub, tmp_path):
    url = "hf://o/r/m.safetensors.index.json"
    tensorpack.pack(url, tmp_path / "m.tpk", storage_options=hub.options)
    expected = SHARDS["a.safetensors"] | SHARDS["b.safetensors"]
    assert all_facts(tensorpack.load(tmp_path / "m.tpk")) == all_facts(expected)
    downloads = [path for path in hub.paths if "/resolve/" in path]
    assert all(f"/resolve/{COMMIT}/" in path for path in downloads)
    assert len(downloads) < 20
    assert len(hub.paths) - len(downloads) <= 5
    assert sum(hub.sent) < 1.1 * sum(map(len, FILES.values()))


def test_a_repository_stands_for_its_model(hub):
    loaded = tensorpack.load("hf://o/r", storage_options=hub.options)
    assert all_facts(loaded) == all_facts(SHARDS["a.safetensors"] | SHARDS["b.safetensors"])


def test_a_file_that_the_repository_lacks_is_named(hub):
    with refused("io", "absent.tpk", "no such file", "Check the URL"):
        tensorpack.read("hf://o/r/absent.tpk", storage_options=hub.options)


def test_a_download_that_differs_from_its_sha256_is_refused(hub, tmp_path, monkeypatch):
    tensorpack.verify("hf://o/r", storage_options=hub.options)
    monkeypatch.setitem(FILES, "b.safetensors", FILES["b.safetensors"][:-1] + b"@")
    with refused("bad_source", "b.safetensors", "SHA-256"):
        tensorpack.pack("hf://o/r", tmp_path / "m.tpk", storage_options=hub.options)
    with refused("bad_source", "SHA-256"):
        tensorpack.verify("hf://o/r/b.safetensors", storage_options=hub.options)
    assert not (tmp_path / "m.tpk").exists()


def test_reads_in_any_order_are_hashed_without_a_second_download(hub):
    with open_input("hf://o/r/a.safetensors", hub.options) as file:
        target = Target(io.BytesIO())
        with checked_before_landing(target, [file]):
            for start in (3_000_000, 1_500_000, 0):
                file.read(start, min(1_500_000, file.size - start))
            hub.sent.clear()
            target.land(lambda: None)
    assert hub.sent == []
