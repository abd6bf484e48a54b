import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import tensorpack
from fixtures.make import written
from fixtures.valid_cases import Case
from tests.strategies import arrays, orders
from tests.support import VALID, facts


class Recording(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.touched = set()

    def read(self, size=-1):
        self.touched.update(range(self.tell(), self.tell() + size))
        return super().read(size)


@settings(max_examples=100)
@given(arrays(), orders, st.data())
def test_a_slice_is_what_numpy_gives(array, orders, data):
    file = tensorpack.read(io.BytesIO(written(Case({"x": array}, block_size=64, **orders))))
    indices = basic_indices(array.shape, allow_newaxis=True)
    for _ in range(4):
        index = data.draw(indices)
        assert_same_as_numpy(file.slice("x")[index], array, index)


def assert_same_as_numpy(found, array, index):
    assert type(found) is type(array[index])
    assert found == array[index] if isinstance(found, str) else facts(found) == facts(array[index])
    assert not isinstance(found, np.ndarray) or (found.flags.c_contiguous and found.flags.writeable)


@settings(max_examples=150)
@given(st.sampled_from("CF"), basic_indices((7, 9, 40)))
def test_a_slice_reads_only_the_blocks_that_it_touches(order, index):
    array = np.arange(7 * 9 * 40, dtype=np.int32).reshape((7, 9, 40), order=order)
    source = Recording(written(Case({"x": array}, order=order, block_size=64)))
    file = tensorpack.read(source)
    source.touched.clear()
    file.slice("x")[index]
    read = {(at - file.info("x").offset) // 64 for at in source.touched}
    assert read == set(np.ravel(array[index]) * 4 // 64)  # each value is its own position


def test_slices_of_a_large_tensor_cross_jobs_and_blocks(tmp_path):
    array = np.arange(6000 * 1001, dtype=np.int32).reshape(6000, 1001)
    tensorpack.write(tmp_path / "x.tpk", {"x": array})
    sliced = tensorpack.read(tmp_path / "x.tpk").slice("x")
    for index in np.s_[1:-1], np.s_[:, 5], np.s_[::-500, 3:900:7], np.s_[4321, -1]:
        assert np.array_equal(sliced[index], array[index])


@pytest.mark.parametrize("index", [2, (0, 0, 0), [0], True, np.array([1]), 0.5, (..., ...)])
def test_what_is_not_a_basic_index_in_range_is_an_index_error(index):
    with pytest.raises(IndexError):
        tensorpack.read(VALID / "example.tpk").slice("fc.weight")[index]
