"""Reading from real servers, which these tests start on loopback."""

import pickle
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import tensorpack
from tensorpack._io.remote import connection
from tests.api.test_write import written
from tests.support import SOURCES, all_facts, facts, refused, run

fsspec = pytest.importorskip("fsspec")

BLOCK = 256 << 10
RNG = np.random.default_rng(0)
TENSORS = {f"layer{i}.weight": RNG.random((100, 101), np.float32) for i in range(150)}
TENSORS["wte"] = RNG.random((5000, 1024), np.float32)
DATA = written(TENSORS)
OTHER = written({name: array + 1 for name, array in TENSORS.items()})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        data = server.files.get(self.path.partition("?")[0])
        if data is None or self.headers.get("Authorization") != server.password:
            self.send_error(404 if data is None else 401)
            return
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data[start : last + 1] if server.ranges else data
        with server.lock:
            server.sent.append(len(body))
            drop = server.drops(len(server.sent))
        if server.together:
            server.together.wait(20)
        self.send_response(200 if not server.ranges else 206 if body else 416)
        if server.ranges:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(data)}")
        if server.tags:
            self.send_header("ETag", f'"{zlib.crc32(data[:64])}-{zlib.adler32(data[:64])}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if drop else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connection, "BACKOFF_FACTOR", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.files, http.sent, http.lock = {"/m.tpk": DATA}, [], threading.Lock()
        http.ranges = http.tags = True
        http.password = http.together = None
        http.drops = lambda number: False
        http.handle_error = lambda *_: None  # a client may hang up once it has seen the headers
        http.root = f"http://127.0.0.1:{http.server_port}"
        http.url = f"{http.root}/m.tpk"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


def test_opening_takes_one_request_and_a_large_index_two(server):
    assert len(tensorpack.read(server.url)) == 151
    assert len(server.sent) == 1
    server.files["/m.tpk"] = written({f"tensor{i}": np.zeros(0) for i in range(20_000)})
    assert len(tensorpack.info(server.url).tensors) == 20_000
    assert len(server.sent) == 1 + 2


def test_a_tensor_or_a_slice_costs_only_its_own_blocks(server):
    file = tensorpack.read(server.url)
    assert facts(file["layer99.weight"]) == facts(TENSORS["layer99.weight"])
    assert facts(file.slice("wte")[1000:1100]) == facts(TENSORS["wte"][1000:1100])
    assert facts(file.slice("wte")[::2000, 3]) == facts(TENSORS["wte"][::2000, 3])
    assert server.sent[1:] == [40400, 3 * BLOCK, BLOCK, BLOCK, BLOCK]


def test_neighbours_are_merged_and_fetched_at_the_same_time(server):
    assert all_facts(tensorpack.load(server.url)) == all_facts(TENSORS)
    tensorpack.verify(server.url)
    assert len(server.sent) == 2 * (1 + 1 + 3)  # the index, all the layers, and wte in 8 MiB parts
    file = tensorpack.read(server.url)
    server.together = threading.Barrier(3)  # answers only once three requests wait
    assert facts(file.slice("wte")[::2000]) == facts(TENSORS["wte"][::2000])


def test_a_server_without_ranges_is_asked_once(server):
    server.ranges = False
    with tensorpack.read(server.url) as file:
        assert all_facts(file) == all_facts(TENSORS)
    assert server.sent == [len(DATA)]


@pytest.mark.parametrize("ranges", [True, False])
def test_dropped_connections_are_tried_again_and_then_named(server, ranges):
    server.ranges, server.drops = ranges, lambda number: number in (1, 3, 4)
    assert all_facts(tensorpack.load(server.url)) == all_facts(TENSORS)
    server.drops = lambda number: True
    with refused("io", server.url, "connection"):
        tensorpack.load(server.url)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("new", [OTHER, DATA[:1000]], ids=["same size", "shorter"])
def test_a_file_that_changes_during_a_read_is_an_error(server, verify, new):
    file = tensorpack.read(server.url, verify=verify)
    server.files["/m.tpk"] = new
    with refused("file_changed"):
        file["wte"]


@pytest.mark.parametrize("verify", [True, False])
def test_a_change_is_noticed_where_the_server_gives_no_tag(server, verify):
    server.tags = False
    file = tensorpack.read(server.url, verify=verify)
    server.files["/m.tpk"] = OTHER
    with refused("file_changed"):
        file["wte"]


def test_storage_options_reach_the_server_and_a_pickled_reader(server):
    server.password = "Bearer x"
    with refused("io", "401") as caught:
        tensorpack.read(f"{server.url}?token=secret")
    assert "secret" not in str(caught.value)
    file = tensorpack.read(server.url, storage_options={"headers": {"Authorization": "Bearer x"}})
    assert facts(pickle.loads(pickle.dumps(file))["wte"]) == facts(TENSORS["wte"])


def test_bad_urls_and_their_content_are_named(server):
    server.files |= {"/empty": b"", "/page": b"<html>Sign in</html>", "/cut": DATA[:-1]}
    for path, code in (
        ("no", "io"),
        ("empty", "empty_file"),
        ("page", "html_page"),
        ("cut", "truncated"),
    ):
        with refused(code, path):
            tensorpack.read(f"{server.root}/{path}")
    with refused("bad_argument", "nosuch"):
        tensorpack.read("nosuch://a/b.tpk")
    with refused("bad_argument", "mmap"):
        tensorpack.read(server.url, mmap=True)
    with refused("bad_argument", "cannot write to a web server"):
        tensorpack.write(server.url, {})


def test_the_command_takes_urls_of_any_format(server, tmp_path):
    folder = SOURCES / "onnx/external_data_one_file"
    server.files |= {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}
    assert run("verify", server.url).exit_code == 0
    assert "layer149.weight" in run("info", server.url).stdout
    assert run("pack", f"{server.root}/{folder.name}.onnx", tmp_path / "x.tpk").exit_code == 0
    local = tensorpack.load(folder / f"{folder.name}.onnx")
    assert all_facts(tensorpack.load(tmp_path / "x.tpk")) == all_facts(local)


def test_s3_is_written_through_a_file_object_and_read_by_url(s3, monkeypatch):
    url, system = "s3://models/m.tpk", fsspec.filesystem("s3", **s3)
    with fsspec.open(url, "wb", **s3) as target:
        tensorpack.write(target, TENSORS)
    calls, real = [], type(system)._call_s3

    async def counting(self, method, *arguments, **options):
        calls.append(method)
        return await real(self, method, *arguments, **options)

    monkeypatch.setattr(type(system), "_call_s3", counting)
    file = tensorpack.read(url, storage_options=s3)
    assert calls == ["head_object", "get_object"]
    assert facts(file.slice("wte")[1000:1100]) == facts(TENSORS["wte"][1000:1100])
    assert len(calls) == 3
    assert all_facts(tensorpack.load(url, storage_options=s3)) == all_facts(TENSORS)
    assert all_facts(tensorpack.restore(url, storage_options=s3)) == all_facts(TENSORS)
    tensorpack.verify(url, storage_options=s3)
    with refused("io", "absent"):
        tensorpack.read("s3://models/absent", storage_options=s3)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("new", [OTHER, DATA[:1000]], ids=["same size", "shorter"])
def test_an_s3_object_that_changes_during_a_read_is_an_error(s3, verify, new, monkeypatch):
    monkeypatch.setattr(connection, "BACKOFF_FACTOR", 0)
    system = fsspec.filesystem("s3", **s3)
    system.pipe_file("models/c.tpk", DATA)
    file = tensorpack.read("s3://models/c.tpk", verify=verify, storage_options=s3)
    system.pipe_file("models/c.tpk", new)
    with refused("file_changed"):
        file["layer99.weight"]
