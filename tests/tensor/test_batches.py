"""Many tensors that are read at once give what each gives alone."""

import gc

import numpy as np
import pytest

import tensorpack
from tensorpack._base.dtypes import BY_NAME
from tensorpack._tensor.batches import to_arrays
from tensorpack._tensor.core import stored
from tests.support import refused

DATA = np.random.default_rng(0).integers(0, 256, 1 << 20, np.uint8)


@pytest.fixture
def reads():
    return []


@pytest.fixture
def read_into(reads):
    def read(start, buffer):
        reads.append(len(buffer))
        buffer[:] = DATA[start : start + len(buffer)].data

    return read


def test_small_neighbours_share_a_read_and_no_memory(read_into, reads):
    offsets = [41, 1, 21]
    arrays = to_arrays([stored(read_into, at, BY_NAME["int32"], (2, 2)) for at in offsets], 2)
    assert reads == [56]
    for array, at in zip(arrays, offsets, strict=True):
        assert array.shape == (2, 2) and array.tobytes() == DATA[at : at + 16].tobytes()
        assert array.flags.owndata and array.flags.aligned and array.flags.writeable


def test_tensors_that_lie_far_apart_are_read_apart(read_into, reads):
    to_arrays([stored(read_into, at, BY_NAME["int32"], (4,)) for at in (0, 900_000)], 2)
    assert reads == [16, 16]


def test_a_mixture_of_sizes_and_orders_keeps_its_values_and_its_order(read_into):
    random = np.random.default_rng(1)
    tensors = []
    expected = []
    offset = 0
    for rows in random.choice([0, 1, 3, 3, 3, 3, 20_000], 30).tolist():
        byteorder = random.choice(["little", "big"], p=[0.9, 0.1])
        order = random.choice(["C", "F"], p=[0.9, 0.1])
        tensors.append(stored(read_into, offset, BY_NAME["int16"], (rows, 2), byteorder, order))
        dtype = np.dtype("i2").newbyteorder(byteorder)
        expected.append(np.ndarray((rows, 2), dtype, DATA, offset, order=order).tolist())
        offset += 4 * rows
    assert [array.tolist() for array in to_arrays(tensors, 2)] == expected


def test_a_refused_listing_leaves_the_cycle_collector_on(tmp_path):
    path = tmp_path / "x.safetensors"
    path.write_bytes((7).to_bytes(8, "little") + b'{"a":1}')
    with refused("bad_source", "lacks a valid dtype"):
        tensorpack.load(path)
    assert gc.isenabled()
