"""Web servers on loopback, whose answers each test scripts."""

import os
import re
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Request(BaseHTTPRequestHandler):
    """One request, with the two ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key.replace("_", "-"), value)
        self.send_header("Content-Length", str(len(body)))
        self.server.sent.append(len(body))  # before the client can have its answer
        self.end_headers()
        self.wfile.write(body)

    def reply_in_part(self, data, size=None, most=None, **headers):
        """Send the range that was asked for, or `most` bytes of it. With no range, send all."""
        if "Range" not in self.headers:
            self.reply(200, data, **headers)
            return
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data[first : last + 1][:most]
        where = f"bytes {first}-{first + len(body) - 1}/{size or len(data)}"
        self.reply(206, body, Content_Range=where, **headers)


@pytest.fixture
def serve(monkeypatch):
    """`serve(answer)` starts a server that calls `answer(request)`. It has `url` and `sent`."""
    pytest.importorskip("fsspec")
    from tensorpack._io.remote import connection

    monkeypatch.setattr(connection, "BACKOFF_FACTOR", 0)
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)

    with ExitStack() as running:

        def start(answer):
            server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Request))
            server.answer = answer
            server.sent = []
            server.url = f"http://127.0.0.1:{server.server_port}"
            server.handle_error = lambda *_: None  # A client may hang up at any time.
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            running.callback(server.shutdown)
            return server

        yield start
