"""Reading a source in a second process."""

import io
import os

import pytest

from tensorpack import TensorPackError
from tensorpack._formats._shared import child
from tensorpack._formats._shared.child import read_in_child
from tensorpack._io.locate import open_input
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.core import to_array
from tests.formats.shared import child_readers
from tests.support import refused


def new_source(**options):
    file = io.BytesIO(b"\1\r\n\x1a")
    file.name = "model.bin"
    return Source(open_input(file), SourceOptions(**options))


def test_tensors_metadata_and_topics_come_back_from_another_process():
    with new_source(all=True) as source:
        read_in_child(source, child_readers.read_bytes, "somelib")
        assert to_array(source.tensors["bytes"]).tolist() == [1, 13, 10, 26]
        assert source.metadata["process"] != os.getpid()
        assert source.metadata["all"] is True
        assert list(source.log.entries()) == [
            (child_readers.ODD_TOPIC, "a (1): b"),
            (child_readers.ODD_TOPIC, "line\nbreak \udcff"),
        ]


def test_an_error_comes_back_with_its_fields():
    with new_source() as source, pytest.raises(TensorPackError) as caught:
        read_in_child(source, child_readers.refuse, "somelib")
    error = caught.value
    assert (error.code, error.file) == ("unsupported", "model.bin")
    assert (error.cause, error.advice) == ("it is odd. Very: odd", "Try again. Or do not.")


@pytest.mark.parametrize(
    ("read", "code", "words"),
    [
        (child_readers.stumble, "bad_source", "damaged"),
        (child_readers.exhaust_memory, "limit", "more memory"),
        (child_readers.crash, "bad_source", "crashed somelib"),
    ],
)
def test_each_way_for_the_child_to_fail_is_an_error(read, code, words):
    with new_source() as source, refused(code, "model.bin", words):
        read_in_child(source, read, "somelib")


def test_a_child_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(child, "_FREE_SECONDS", 0.2)
    with new_source() as source, refused("limit", "somelib did not finish"):
        read_in_child(source, child_readers.hang, "somelib")


def test_a_broken_installation_is_not_called_damage(monkeypatch):
    monkeypatch.setattr(child, "_PROGRAM", "import absent")
    with new_source() as source, refused("io", "No module named 'absent'"):
        read_in_child(source, child_readers.read_bytes, "somelib")
