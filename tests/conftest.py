"""Fixtures that tests in several folders use."""

import logging
import threading

import pytest


class FlakyS3:
    """moto's S3. While `fails(method, query)` is true of a request, that gets an error status."""

    def __init__(self, application):
        self._application = application
        self.reset()

    def reset(self):
        self.requests = []
        self.fails = lambda method, query: False
        self.status = "500 Internal Server Error"

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["QUERY_STRING"]
        self.requests.append(request)
        if not self.fails(*request):
            return self._application(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        body = b"<Error><Code>InternalError</Code><Message>Try again.</Message></Error>"
        start_response(self.status, [("Content-Length", str(len(body)))])
        return [body]


@pytest.fixture(scope="session")
def _s3_on_loopback():
    moto = pytest.importorskip("moto.server")
    fsspec = pytest.importorskip("fsspec")
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = FlakyS3(moto.DomainDispatcherApplication(moto.create_backend_app))
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    store.options = {
        "endpoint_url": f"http://127.0.0.1:{server.server_port}",
        "key": "test",
        "secret": "test",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # the client talks to moto alone
        store.system = fsspec.filesystem("s3", use_listings_cache=False, **store.options)
        store.system.mkdir("models")
        yield store
    server.shutdown()


@pytest.fixture
def s3_server(_s3_on_loopback, monkeypatch):
    """A `FlakyS3` with the bucket "models", and with `options` and a `system` that reach it."""
    from tensorpack._io.remote import connection

    monkeypatch.setattr(connection, "BACKOFF_FACTOR", 0)
    _s3_on_loopback.reset()
    return _s3_on_loopback


@pytest.fixture
def s3(s3_server):
    return s3_server.options
