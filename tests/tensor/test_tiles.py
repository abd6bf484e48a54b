import itertools

import numpy as np
import pytest

from tensorpack._tensor.tiles import contiguous


@pytest.mark.parametrize("shape", [(515, 1100), (3, 150, 1, 700), (40, 7, 9, 70), (2, 90_000)])
def test_a_copy_in_tiles_has_numpys_values_for_every_order_of_axes(shape):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for axes in itertools.permutations(range(len(shape))):
        copy = contiguous(array.transpose(axes))
        assert copy.flags.c_contiguous
        assert np.array_equal(copy, array.transpose(axes))
