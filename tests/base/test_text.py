"""No message holds a URL's secrets, or a file's control characters."""

import io
import traceback

import numpy as np
import pytest

import tensorpack
from tensorpack._base.errors import TensorPackWarning, refusal
from tensorpack._base.notes import Note
from tests.api.test_write import written
from tests.io.conftest import serve  # noqa: F401
from tests.support import run


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:SECRET@example.org:8443/m.pt?key=SECRET", "https://example.org:8443/m.pt"),
        ("https://SECRET@example.org/m.pt", "https://example.org/m.pt"),
        ("https://me:a@SECRET@example.org/m.pt", "https://example.org/m.pt"),
        ("https://example.org:8443?mail=a@SECRET", "https://example.org:8443"),
        ("s3://key:SEC/RET@bucket/m.pt", "s3://bucket/m.pt"),
        ("zip://m.pt::sftp://me:SECRET@example.org/a.zip", "zip://m.pt::sftp://example.org/a.zip"),
        ("hf://org/model@v2/m.pt", "hf://org/model@v2/m.pt"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("C:/runs/a:b@c", "C:/runs/a:b@c"),
        ("runs/why?.pt", "runs/why?.pt"),
    ],
)
def test_each_kind_of_message_leaves_secrets_out(url, shown):
    error = refusal("io", url, f"it needs {url!r}", f"Try {url}.")
    assert str(error) == f"{shown}: it needs {shown!r}. Try {shown}."
    assert error.file == shown
    assert Note("renamed", f"{url}: a").message == f"{shown}: a"
    assert str(TensorPackWarning(f"({url})")) == f"({shown})"


def test_each_kind_of_message_spells_out_control_characters():
    text = "é\x1b[2J\n\u202e"
    made = [refusal("io", text, "a", ""), Note("renamed", text).message, TensorPackWarning(text)]
    assert all(str(message).startswith(r"é\x1b[2J\n\u202e") for message in made)
    with pytest.warns(TensorPackWarning, match=r"\\x1b"):
        tensorpack.write(io.BytesIO(), {text: {}})


def test_no_command_and_no_traceback_shows_a_secret(serve, tmp_path):  # noqa: F811
    def answer(request):
        if request.path.startswith("/loop"):
            request.reply(302, Location=request.path)
        else:
            request.reply_in_part(written({"w": np.ones(1)}))

    root = serve(answer).url.replace("//", "//me:SECRET@")
    url = f"{root}/m.tpk?key=SECRET"
    tensorpack.write(tmp_path / "other.tpk", {"v": 1})
    for arguments in (
        *([name, url] for name in ("info", "verify", "stats", "doctor")),
        *(["info", url, flag] for flag in ("--tree", "--layers", "--json")),
        ["verify", url, "--json"],
        ["verify", url, url],
        ["show", url, "w"],
        ["diff", url, tmp_path / "other.tpk"],
        ["pack", url, tmp_path / "out.tpk", "--saturate"],
        ["pack", url, url],
    ):
        result = run(*arguments)
        assert result.stdout + result.stderr
        assert "SECRET" not in result.stdout + result.stderr, arguments
    looping = f"{root}/loop?key=SECRET"
    with pytest.raises(tensorpack.TensorPackError) as caught:
        tensorpack.load(looping)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
