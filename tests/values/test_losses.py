"""What cannot come back as it was is refused or reported, in the same words by every call."""

import contextlib
import io
import warnings
from dataclasses import dataclass, make_dataclass

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, refused
from tests.values.same import round_trip, saved
from tests.values.test_sources import warns_of


@contextlib.contextmanager
def messages():
    """A list, which after the block has the text of each of our warnings."""
    texts = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield texts
    ours = (item for item in caught if item.category is tensorpack.TensorPackWarning)
    texts += [str(item.message) for item in ours]


@pytest.mark.parametrize(
    "name",
    [
        "mxnet/module_checkpoint-0003.params",
        "onnx/constant_nodes.onnx",
        "pytorch/sparse_layouts.pt",
        "pytorch/training_checkpoint.pth.tar",
    ],
)
def test_load_warns_of_each_loss_that_pack_notes(name):
    notes = tensorpack.pack(SOURCES / name, io.BytesIO()).notes
    losses = [note.message for note in notes if note.kind in ("left_out", "renamed", "converted")]
    with messages() as said:
        tensorpack.load(SOURCES / name)
    assert losses
    assert said == [f"{SOURCES / name}: {loss}" for loss in losses]


def test_every_cast_names_the_tensors_that_it_flushed_to_zero(tmp_path):
    path = tmp_path / "a.tpk"
    tensors = {
        "w": np.float32([0, 1, 3.3]),
        "half": np.float32([1e-9, 1]),
        "all": np.float32([1e-9]),
    }
    tensorpack.write(path, tensors)
    flushed = "Flushed up to 100% of the values of 2 tensors to zero, the worst first: all, half"
    report = tensorpack.pack(path, tmp_path / "b.tpk", dtype="float16")
    assert flushed in [note.message for note in report.notes]
    with warns_of(flushed):
        tensorpack.load(path, dtype="float16")
    with tensorpack.read(path, dtype="float16") as file:
        with warns_of(flushed):
            tensorpack.write(tmp_path / "c.tpk", file)
        with warns_of("Flushed 50% of the values of 1 tensor to zero: half"):
            assert file["half"].tolist() == [0, 1]


GRID = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        (GRID, GRID[1], True),
        (GRID[::-1], GRID.T, True),
        (GRID[:, :2], GRID[2, 1:], True),
        (GRID[:, 0], GRID[:, 1], False),
        (GRID[0], GRID[1], False),
        (GRID[1], GRID[1], False),
        (GRID, GRID[:0], False),
    ],
)
def test_save_warns_of_views_that_it_parts(first, second, overlap):
    with messages() as said:
        saved([first, second])
    assert ["overlaps another" in text for text in said] == [True] * overlap


@pytest.mark.torch
def test_views_and_attributes_of_torch_tensors_are_reported(tmp_path):
    torch = pytest.importorskip("torch")
    flat = torch.zeros(8)
    weight = torch.nn.Parameter(torch.ones(2))
    weight.no_decay = True
    with warns_of('own: state["part"]', 'attached to 1 tensor or array: state["w"]'):
        saved({"flat": flat, "part": flat[:4], "w": weight})
    torch.save({"flat": flat, "part": flat[:4]}, tmp_path / "a.pt")
    with warns_of("a copy of its own: part"):
        tensorpack.restore(tmp_path / "a.pt")


@pytest.mark.torch
@pytest.mark.filterwarnings("error")
def test_one_tensor_in_two_places_is_not_called_left_out(tmp_path):
    torch = pytest.importorskip("torch")
    best = torch.tensor(0.5)
    torch.save({"best": best, "last": best}, tmp_path / "a.pt")
    tensorpack.pack(tmp_path / "a.pt", tmp_path / "a.tpk", tree=True)
    assert tensorpack.restore(tmp_path / "a.tpk") == {"best": 0.5, "last": 0.5}


class Encoder:
    @dataclass
    class Config:
        width: int = 1


class Decoder:
    @dataclass
    class Config:
        width: int = 2


def test_a_class_does_not_stand_in_for_a_namesake():
    with warns_of("Decoder.Config"):
        got = round_trip([Encoder.Config(5), Decoder.Config(9)], classes=[Encoder.Config])
    assert got == [Encoder.Config(5), {"width": 9}]
    with warns_of("Decoder.Config"):
        assert round_trip(Decoder.Config(9), classes=[Encoder.Config]) == {"width": 9}


def test_a_field_that_seems_renamed_is_reported():
    old = make_dataclass("Config", ["depth", "lr"])
    new = make_dataclass("Config", ["depth", ("rate", float, 1.0)])
    with warns_of("Config has rate, and was saved with lr"):
        got = round_trip(old(2, 0.5), classes=[new])
    assert (got.rate, got.lr) == (1.0, 0.5)


class Counted:
    __slots__ = ("step",)


@dataclass
class Run(Counted):
    lr: float


def test_an_inherited_slot_is_kept():
    run = Run(0.1)
    run.step = 5
    assert round_trip(run, classes=[Run]).step == 5


def bad_index():
    sparse = pytest.importorskip("scipy.sparse")
    return sparse.csr_array((np.ones(1), [9], [0, 1]), shape=(1, 3))


@pytest.mark.parametrize(
    "make",
    [
        bad_index,
        lambda: dict.fromkeys(2 ** (61 * n) for n in range(300)),
        lambda: {2 ** (61 * n) for n in range(300)},
    ],
)
def test_a_value_that_could_not_be_restored_is_refused_and_the_old_file_stays(make, tmp_path):
    value = make()
    tensorpack.save(tmp_path / "run.tpk", {"epoch": 1})
    with refused("cannot_represent", 'state["value"] could not be restored'):
        tensorpack.save(tmp_path / "run.tpk", {"epoch": 2, "value": value})
    assert tensorpack.restore(tmp_path / "run.tpk") == {"epoch": 1}
