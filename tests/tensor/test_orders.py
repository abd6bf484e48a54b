"""A change of memory order gives NumPy's values, and streams a tensor that is over one slab."""

import os
import tempfile
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tensorpack._tensor import orders
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import read_elements, to_array
from tests.support import facts, refused

SLAB_BYTES = 256


@pytest.fixture(autouse=True)
def _small_slabs(monkeypatch):
    monkeypatch.setattr(orders, "_SLAB_BYTES", SLAB_BYTES)


def sample(shape, dtype="f4"):
    return np.random.default_rng(0).integers(0, 8, shape).astype(dtype)


def in_pieces(tensor, length):
    starts = range(0, tensor.size, length)
    return np.concatenate(
        [read_elements(tensor, at, min(at + length, tensor.size)) for at in starts]
    )


@pytest.mark.parametrize("dtype", ["f4", "c16", "?", ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(3, 5), (41, 37), (2, 901), (901, 2), (7, 1, 11, 13)])
@pytest.mark.parametrize(("stored", "wanted"), ["CF", "FC"])
def test_the_elements_come_in_the_new_order(stored, wanted, shape, dtype):
    array = sample(shape, dtype)
    turned = orders.arranged(from_array(array, stored), wanted, "big")
    assert facts(in_pieces(turned, 29)) == facts(array.ravel(wanted))
    assert facts(read_elements(turned, 3, 9)) == facts(array.ravel(wanted)[3:9])
    assert facts(to_array(turned)) == facts(array)


def test_the_stored_bytes_are_read_once_and_in_order():
    tensor = from_array(sample((41, 37)), "F")
    ranges = []

    def read_into(start, buffer):
        ranges.append((start, start + len(buffer)))
        tensor.read_into(start, buffer)

    in_pieces(orders.arranged(replace(tensor, read_into=read_into)), 29)
    assert ranges == [(0, tensor.nbytes)]


def test_a_large_tensor_is_never_held_whole():
    array = np.zeros((4000, 4000), np.float32)
    turned = orders.arranged(from_array(array.T, "F"))
    tracemalloc.start()
    for start in range(0, array.size, 1 << 16):
        read_elements(turned, start, min(start + (1 << 16), array.size))
    held_at_the_end, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 2
    assert held_at_the_end < 1 << 20


@pytest.mark.linux
def test_the_temporary_copy_is_closed_after_the_last_element():
    turned = orders.arranged(from_array(sample((41, 37)), "F"))
    before = len(os.listdir("/proc/self/fd"))
    read_elements(turned, 0, 10)
    assert len(os.listdir("/proc/self/fd")) == before + 1
    to_array(turned)
    assert len(os.listdir("/proc/self/fd")) == before


def test_damage_in_a_large_column_major_array_is_found(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.asfortranarray(sample((41, 37))))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with refused("bad_source", "CRC-32"):
        tensorpack.pack(tmp_path / "a.npz", tmp_path / "out.tpk")


def test_a_temporary_folder_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    np.save(tmp_path / "w.npy", np.asfortranarray(sample((41, 37))))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with refused("io", "absent"):
        tensorpack.pack(tmp_path / "w.npy", tmp_path / "out.tpk")
    assert not (tmp_path / "out.tpk").exists()
