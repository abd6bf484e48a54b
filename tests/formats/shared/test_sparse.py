"""Sparse entries become the dense tensor that plain NumPy builds from them."""

import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorpack._formats._shared import sparse
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import read_elements, to_array
from tests.support import facts, refused


def new_source():
    return Source(ObjectInput(io.BytesIO(b"x")), SourceOptions())


def lazy(values, dtype=np.int64):
    return from_array(np.array(values, dtype))


@given(st.data(), st.lists(st.integers(1, 4), max_size=4), st.booleans(), st.integers(1, 12))
def test_any_range_equals_adding_the_entries_up(data, shape, in_order, block):
    dense_axes = data.draw(st.integers(0, len(shape)))
    places = math.prod(shape[: len(shape) - dense_axes])
    row = math.prod(shape) // places
    positions = data.draw(st.lists(st.integers(0, places - 1), max_size=12))
    positions = sorted(positions) if in_order else positions
    values = np.arange(1.0, len(positions) * row + 1).reshape(-1, row)
    want = np.zeros((places, row))
    for position, value in zip(positions, values, strict=True):
        want[position] += value
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_BLOCK", block)
        tensor = sparse.dense(
            new_source(), "w", tuple(shape), lazy(positions), from_array(values), dense_axes
        )
    start = data.draw(st.integers(0, want.size))
    stop = data.draw(st.integers(start, want.size))
    assert read_elements(tensor, start, stop).tolist() == want.ravel()[start:stop].tolist()
    assert facts(to_array(tensor)) == facts(want.reshape(shape))


def test_row_pointers_and_columns_place_each_value():
    source = new_source()
    rows = sparse.expand_pointers(source, "w", lazy([0, 2, 2, 3]), 3)
    positions = sparse.flat_positions(source, "w", (3, 2), [rows, lazy([1, 0, 1], np.int32)])
    tensor = sparse.dense(source, "w", (3, 2), positions, lazy([5, -0.0, 7], np.float32))
    assert facts(to_array(tensor)) == facts(np.float32([[-0.0, 5], [0, 0], [0, 7]]))
    assert [(note.kind, note.names) for note in source.notes] == [("converted", ("w",))]


def test_missing_strings_are_empty():
    tensor = sparse.dense(new_source(), "w", (3,), lazy([2]), lazy(["a"], object))
    assert to_array(tensor).tolist() == ["", "", "a"]


@pytest.mark.parametrize("column", [-1, 2])
def test_an_index_past_its_own_axis_is_refused(column):
    source = new_source()
    positions = sparse.flat_positions(source, "w", (3, 2), [lazy([1]), lazy([column])])
    with refused("bad_source", "'w'", "outside its shape"):
        to_array(sparse.dense(source, "w", (3, 2), positions, lazy([1])))


@pytest.mark.parametrize("pointers", [[], [1, 2], [0, 1], [0, 2, 1, 2]])
def test_bad_row_pointers_are_refused(pointers):
    with refused("bad_source", "row pointers"):
        to_array(sparse.expand_pointers(new_source(), "w", lazy(pointers), 2))


def test_more_values_than_indices_are_refused():
    with refused("bad_source", "differ in number"):
        sparse.dense(new_source(), "w", (3,), lazy([0]), lazy([1, 2]))
