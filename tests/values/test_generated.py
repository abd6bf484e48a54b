"""Generated trees come back as they were."""

from collections import Counter, OrderedDict
from pathlib import PurePosixPath

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tensorpack
from tests.values.same import assert_same, saved

# Few letters, so that different paths often give one name.
TEXTS = st.text("ab._2\0é\udc80", max_size=4)
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), TEXTS, st.binary()
)
KEYS = st.one_of(TEXTS, SCALARS, st.tuples(SCALARS, SCALARS))
SHAPES = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
SIMPLE_TYPES = st.one_of(
    npst.scalar_dtypes(),
    npst.unicode_string_dtypes(max_len=3),
    npst.byte_string_dtypes(max_len=3),
)
TYPES = st.one_of(SIMPLE_TYPES, npst.array_dtypes(SIMPLE_TYPES, max_size=2, allow_subarrays=True))
ARRAYS = npst.arrays(TYPES, SHAPES)
RUNS = st.builds(lambda item, last: [item] * 64 + [last], SCALARS, SCALARS)
LEAVES = st.one_of(
    SCALARS,
    ARRAYS,
    ARRAYS.map(np.transpose),
    SIMPLE_TYPES.flatmap(npst.from_dtype),
    RUNS,
    st.sets(KEYS, max_size=3),
    st.lists(KEYS, max_size=3).map(Counter),
    TEXTS.map(PurePosixPath),
)


def object_array(items):
    array = np.empty((len(items), 2), object)
    for position, item in enumerate(items):
        array[position, 0] = item
    return array


def containers(children):
    lists = st.lists(children, max_size=4)
    dicts = st.dictionaries(KEYS, children, max_size=4)
    twice = children.map(lambda child: [child, child])
    return st.one_of(
        lists, lists.map(tuple), lists.map(object_array), dicts, dicts.map(OrderedDict), twice
    )


@settings(max_examples=100)
@given(st.recursive(LEAVES, containers, max_leaves=12), st.booleans())
def test_a_generated_tree_comes_back_as_it_was(value, background):
    file = saved(value, background=background)
    assert_same(tensorpack.restore(file), value)
    tensorpack.verify(file)
