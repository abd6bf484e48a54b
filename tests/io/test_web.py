"""The rules of HTTP, against servers that use the freedom which those rules give them."""

import collections
import gzip
import io
import itertools
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

import tensorpack
from tensorpack._io.remote import connection
from tests.api.test_write import written
from tests.support import all_facts, refused

aiohttp = pytest.importorskip("aiohttp")
safetensors = pytest.importorskip("safetensors.numpy")

TENSORS = {"w": np.arange(200_000, dtype="f4")}
SAFETENSORS = safetensors.save(TENSORS)
TAG = '"a"'


def tpk_of(tensors):
    file = io.BytesIO()
    tensorpack.write(file, tensors)
    return file.getvalue()


TPK = tpk_of(TENSORS)
in_both_formats = pytest.mark.parametrize("data", [TPK, SAFETENSORS], ids=["tpk", "safetensors"])


def assert_loads(url, **options):
    assert all_facts(tensorpack.load(url, storage_options=options)) == all_facts(TENSORS)


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which are recorded and not taken."""
    asked = []
    clock = SimpleNamespace(sleep=asked.append, monotonic=time.monotonic)
    monkeypatch.setattr(connection, "time", clock)
    return asked


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(serve, pauses, status, as_date):
    def answer(request):
        when = formatdate(time.time() + 40, usegmt=True) if as_date else "40"
        if pauses:
            request.reply_in_part(TPK, ETag=TAG)
        else:
            request.reply(status, Retry_After=when)

    assert_loads(serve(answer).url)
    assert pauses == [pytest.approx(40, abs=10 if as_date else 0)]


def test_a_long_retry_after_is_reported_and_not_waited_for(serve, pauses):
    server = serve(lambda request: request.reply(429, Retry_After="3600"))
    with refused("io", "429", "3,600 seconds"):
        tensorpack.load(server.url)
    assert pauses == []


@pytest.mark.parametrize(
    ("status", "tries", "advice"),
    [(400, 1, "options"), (403, 1, "credentials"), (404, 1, "URL"), (500, 5, "later")],
)
def test_each_status_gets_its_own_advice(serve, status, tries, advice):
    server = serve(lambda request: request.reply(status, Retry_After="soon"))
    with refused("io", status, advice) as caught:
        tensorpack.load(f"{server.url}/m?key=secret")
    assert len(server.sent) == tries
    assert ("credentials" in str(caught.value)) == (status == 403)
    assert "secret" not in str(caught.value)


def test_a_silent_server_is_given_up_on_within_two_minutes(serve, monkeypatch):
    real_silence = connection.LONGEST_SILENCE
    monkeypatch.setattr(connection, "LONGEST_SILENCE", 0.2)
    over = threading.Event()
    requests = []
    server = serve(lambda request: (requests.append(request), over.wait(20)))
    with refused("io", "stopped answering"):
        tensorpack.load(server.url, storage_options={"skip_instance_cache": True})
    over.set()
    assert 0 < len(requests) * real_silence < 120


def test_threads_that_wait_for_one_stalled_request_all_give_up_with_it(serve, monkeypatch):
    monkeypatch.setattr(connection, "LONGEST_SILENCE", 0.3)
    data = safetensors.save({f"t{number}": np.zeros(300_000, "f4") for number in range(6)})
    over = threading.Event()
    stalled = collections.Counter()

    def answer(request):
        if request.server.sent:
            stalled[request.headers["Range"]] += 1
            over.wait(20)
        else:
            request.reply_in_part(data, ETag=TAG)

    with refused("io", "stopped answering"):
        tensorpack.load(serve(answer).url, storage_options={"skip_instance_cache": True})
    over.set()
    assert max(stalled.values()) == 2


def test_a_403_that_asks_for_a_wait_is_not_blamed_on_the_credentials(serve, pauses):
    server = serve(lambda request: request.reply(403, Retry_After="7"))
    with refused("io", "403", "later"):
        tensorpack.load(server.url)
    assert pauses == [7] * 4


def test_a_circle_of_redirects_is_named(serve):
    with refused("io", "redirects again and again"):
        tensorpack.load(serve(lambda request: request.reply(302, Location="/")).url)


@in_both_formats
def test_an_error_page_sent_as_a_success_is_not_called_a_changed_file(serve, data):
    def answer(request):
        if request.server.sent:
            request.reply(200, b"<html>Busy</html>", Content_Type="text/html")
        else:
            request.reply_in_part(data, ETag=TAG)

    with refused("io", "web page"):
        tensorpack.load(serve(answer).url)


def serve_with_tags(serve, versions, tags):
    """A URL whose first answer has the first version and tag, and the others the last."""

    def answer(request):
        turn = -1 if request.server.sent else 0
        request.reply_in_part(versions[turn], **tags[turn])

    return serve(answer).url


@pytest.mark.parametrize(
    ("data", "tags"),
    [
        (TPK, [{"ETag": TAG}, {"ETag": '"b"'}]),
        (TPK, [{"ETag": TAG}, {}]),
        (SAFETENSORS, [{"ETag": TAG}, {"ETag": f"W/{TAG}"}]),
        (SAFETENSORS, [{"ETag": 'W/"a"'}, {"ETag": 'W/"b"'}]),
    ],
    ids=["another tag", "no tag", "weakened tag", "another weak tag"],
)
def test_a_tag_that_varies_over_the_same_bytes_is_no_change(serve, data, tags):
    assert_loads(serve_with_tags(serve, [data], tags))


@pytest.mark.parametrize("verify", [True, False])
def test_another_tag_over_other_bytes_is_a_change(serve, verify):
    versions = [TPK, tpk_of({"w": -TENSORS["w"]})]
    url = serve_with_tags(serve, versions, [{"ETag": TAG}, {"ETag": '"b"'}])
    with refused("file_changed"):
        tensorpack.read(url, verify=verify)["w"]


def test_another_tag_that_nothing_can_check_is_refused_with_both_causes(serve):
    url = serve_with_tags(serve, [SAFETENSORS], [{"ETag": TAG}, {"ETag": '"b"'}])
    with refused("file_changed", "replaced", "several copies"):
        tensorpack.load(url)


def test_a_slow_but_steady_download_finishes(serve, monkeypatch):
    monkeypatch.setattr(connection, "LONGEST_SILENCE", 1.0)

    def trickle(request):
        request.send_response(200)
        request.send_header("Content-Length", str(len(TPK)))
        request.end_headers()
        for start in range(0, len(TPK), 32_000):
            request.wfile.write(TPK[start : start + 32_000])
            time.sleep(0.05)

    assert_loads(serve(trickle).url, skip_instance_cache=True)


def test_the_proxy_variables_are_honoured(serve, monkeypatch):
    origin = serve(lambda request: request.reply(403))
    proxy = serve(lambda request: request.reply_in_part(TPK, ETag=TAG))
    monkeypatch.setenv("http_proxy", proxy.url)
    assert_loads(origin.url)
    assert origin.sent == []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with refused("io", "403"):
        tensorpack.load(origin.url)


def test_aiohttps_own_options_reach_it(serve):
    seen = []

    def answer(request):
        seen.append((request.path, request.headers["Cookie"], request.headers["X-Key"]))
        request.reply_in_part(TPK, ETag=TAG)

    session = {"headers": {"X-Key": "k"}, "timeout": aiohttp.ClientTimeout(total=30)}
    assert_loads(serve(answer).url, params={"v": "2"}, cookies={"c": "1"}, client_kwargs=session)
    assert set(seen) == {("/?v=2", "c=1", "k")}


@in_both_formats
@pytest.mark.parametrize("habit", ["unknown size", "short ranges", "gzip", "whole file later"])
def test_any_lawful_answer_to_a_range_gives_the_values(serve, data, habit):
    def answer(request):
        if habit == "unknown size":
            request.reply_in_part(data, size="*", ETag=TAG)
        elif habit == "short ranges":
            request.reply_in_part(data, most=50_000, ETag=TAG)
        elif habit == "gzip":
            request.reply_in_part(gzip.compress(data, 1), Content_Encoding="gzip", ETag=TAG)
        elif request.server.sent:
            request.reply(200, data, ETag=TAG)
        else:
            request.reply_in_part(data, ETag=TAG)

    assert_loads(serve(answer).url)


@pytest.fixture
def mirrors(serve, data):
    """A URL that redirects to two mirrors in turn, which have tags of their own."""
    turn = itertools.cycle("ab")

    def answer(request):
        if request.path == "/":
            request.reply(302, Location=f"/{next(turn)}")
        else:
            request.reply_in_part(data, ETag=f'"{request.path}"')

    return serve(answer).url


@in_both_formats
def test_reads_stay_with_the_first_mirror(mirrors):
    assert_loads(mirrors)


@in_both_formats
def test_credentials_are_never_sent_straight_to_a_mirror(mirrors):
    with refused("io", "several copies"):
        assert_loads(mirrors, headers={"Authorization": "Bearer x"})


@pytest.mark.parametrize(
    "tags",
    [{}, {"ETag": 'W/"a"'}, {"Last_Modified": formatdate(time.time() + 3600, usegmt=True)}],
    ids=["no tag", "weak tag", "unsettled time"],
)
@pytest.mark.parametrize("kept", [0, 100_000], ids=["all new", "same start"])
@pytest.mark.parametrize("old_answers", [1, 2])
def test_a_source_with_no_exact_tag_is_never_a_mixture(serve, tags, kept, old_answers):
    old = {"w": np.zeros(3_000_000, "f4")}
    new = {"w": np.concatenate([old["w"][:kept], np.ones(3_000_000 - kept, "f4")])}

    def answer(request):
        current = old if len(request.server.sent) < old_answers else new
        request.reply_in_part(safetensors.save(current), **tags)

    url = serve(answer).url
    if old_answers == 1 and not kept:
        with refused("file_changed"):
            tensorpack.load(url)
    else:
        expected = new if old_answers == 1 else old
        assert np.array_equal(tensorpack.load(url)["w"], expected["w"])


def test_a_settled_time_of_change_allows_ranges(serve):
    data = safetensors.save({"a": np.zeros(1_000_000), "b": np.ones(10)})
    server = serve(
        lambda request: request.reply_in_part(data, Last_Modified=formatdate(0, usegmt=True))
    )
    assert tensorpack.load(server.url, names=["b"])["b"].tolist() == [1] * 10
    assert sum(server.sent) < len(data) / 10


@pytest.mark.parametrize("save", [tpk_of, safetensors.save], ids=["tpk", "safetensors"])
def test_packing_reads_neighbours_together(serve, tmp_path, save):
    tensors = {f"t{number:03}": np.full(5000, number, "f4") for number in range(400)}
    data = save(tensors)
    server = serve(lambda request: request.reply_in_part(data, ETag=TAG))
    tensorpack.pack(server.url, tmp_path / "m.tpk")
    assert all_facts(tensorpack.load(tmp_path / "m.tpk")) == all_facts(tensors)
    assert len(server.sent) < 20
    assert sum(server.sent) < 1.1 * len(data)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/a%2Fb%7e/m[1]*.tpk?x=%27%2f&y=a+b", "/a%2Fb%7e/m[1]*.tpk?x=%27%2f&y=a+b"),
        ("/my model 100%.tpk", "/my%20model%20100%25.tpk"),
    ],
)
@pytest.mark.parametrize("redirected", [False, True])
def test_a_url_is_sent_as_it_is_written(serve, given, sent, redirected):
    def answer(request):
        if request.path == "/latest":
            request.reply(302, Location=given)
        elif request.path == sent:
            request.reply_in_part(written({"w": np.ones(1)}))
        else:
            request.reply(403)

    assert list(tensorpack.load(serve(answer).url + ("/latest" if redirected else given))) == ["w"]
