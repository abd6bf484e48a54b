"""torch.export's archives. test_sources.py compares the samples' values."""

import io
import zipfile

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, all_facts, refused

VIEWS = SOURCES / "pt2/views.pt2"
W = np.arange(6, dtype="float32").reshape(2, 3)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def saved_by_torch(value):
    torch = pytest.importorskip("torch")
    file = io.BytesIO()
    torch.save({name: torch.tensor(array) for name, array in value.items()}, file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("marker", "weights", "constants"),
    [
        ("m/archive_format", "m/data/weights/model.pt", "m/data/constants/model.pt"),
        ("serialized_exported_program.json", "serialized_state_dict.pt", "serialized_constants.pt"),
    ],
)
@pytest.mark.torch
def test_an_archive_from_before_torch_2_9_is_read(marker, weights, constants, tmp_path):
    members = {
        marker: "pt2",
        weights: saved_by_torch({"fc.weight": W}),
        constants: saved_by_torch({"table": W + 1}),
    }
    got = tensorpack.load(zipped(tmp_path / "a.pt2", members))
    assert all_facts(got) == all_facts({"fc.weight": W, "table": W + 1})


@pytest.mark.torch
def test_several_models_are_told_apart_by_their_names(tmp_path):
    members = {
        "m/archive_format": "pt2",
        "m/data/weights/encoder.pt": saved_by_torch({"w": W}),
        "m/data/weights/decoder.pt": saved_by_torch({"w": W + 1}),
    }
    got = tensorpack.load(zipped(tmp_path / "a.pt2", members))
    assert all_facts(got) == all_facts({"encoder.w": W, "decoder.w": W + 1})


def test_compiled_code_is_reported_because_it_may_hold_weights(tmp_path):
    members = members_of(VIEWS)
    top = next(iter(members)).partition("/")[0]
    path = zipped(tmp_path / "a.pt2", {**members, f"{top}/data/aotinductor/model.so": "x"})
    with pytest.warns(tensorpack.TensorPackWarning, match="compiled code"):
        tensorpack.load(path)


def test_a_missing_storage_is_named(tmp_path):
    members = {name: data for name, data in members_of(VIEWS).items() if "weight_0" not in name}
    with refused("bad_source", "weight_0"):
        tensorpack.load(zipped(tmp_path / "a.pt2", members))
