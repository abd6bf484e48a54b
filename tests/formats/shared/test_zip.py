"""Files that hold several zips, or more than a zip."""

import io
import pickle

import numpy as np
import pytest

import tensorpack
from tests.formats.pytorch.test_pytorch import archive, packed
from tests.support import all_facts, refused

ONES, ZEROS = np.ones(3), np.zeros(2)


def saved_zip(value):
    """A zip as `torch.save` writes it, whose offsets count from its own start."""
    return archive(io.BytesIO(), pickle.dumps(value)).getvalue()


def names_by_kind(report):
    return {note.kind: note.names for note in report.notes}


def test_every_zip_of_a_file_is_read_and_the_last_keeps_its_names(tmp_path):
    joined = saved_zip({"w": ONES}) + saved_zip(ONES + 1) + saved_zip({"w": ZEROS})
    file, report = packed(io.BytesIO(joined), tmp_path)
    assert all_facts(file) == all_facts({"zip_0.w": ONES, "zip_1": ONES + 1, "w": ZEROS})
    assert names_by_kind(report) == {"renamed": ("zip_0", "zip_1")}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("name", ["a.npz", "a.bin"])
def test_two_saves_of_numpy_to_one_open_file_are_both_read(save, name, tmp_path):
    with open(tmp_path / name, "wb") as file:
        save(file, w=ONES)
        save(file, w=ZEROS)
    with pytest.warns(tensorpack.TensorPackWarning, match="several zip archives"):
        found = tensorpack.load(tmp_path / name)
    assert all_facts(found) == all_facts({"zip_0.w": ONES, "w": ZEROS})


def test_a_later_save_that_was_cut_short_is_reported(tmp_path):
    whole = saved_zip({"w": ONES})
    file, report = packed(io.BytesIO(whole + whole[:100]), tmp_path)
    assert list(file) == ["w"]
    assert names_by_kind(report) == {"left_out": (f"bytes {len(whole)} to {len(whole) + 99}",)}


def test_an_earlier_save_that_was_cut_short_is_reported(tmp_path):
    whole = saved_zip({"w": ONES})
    file, report = packed(io.BytesIO(whole[:100] + whole), tmp_path)
    assert list(file) == ["w"]
    assert names_by_kind(report) == {"left_out": ("bytes 0 to 99",)}


def test_damage_in_an_earlier_zip_stops_the_pack():
    damaged = saved_zip({"weight": ONES}).replace(b"weight", b"height")
    with refused("bad_source", "CRC-32"):
        tensorpack.load(io.BytesIO(damaged + saved_zip({"w": ZEROS})))
