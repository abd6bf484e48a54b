"""A key gives one name, whichever call meets it."""

import io
import pickle

import numpy as np
import pytest

import tensorpack

NAMES = {"w": "w", 3: "3", True: "True", b"k": "k", (1, 2): "1.2", ("a", b"b", 0.5): "a.b.0.5"}
NAMES |= {2**100: str(2**100), np.int8(7): "7"}


def names_from(call, state):
    file = io.BytesIO()
    if call is tensorpack.pack:
        call(io.BytesIO(pickle.dumps(state)), file, format="pickle")
    else:
        call(file, state)
    return list(tensorpack.load(file))


@pytest.mark.parametrize("call", [tensorpack.save, tensorpack.write, tensorpack.pack])
def test_save_write_and_pack_give_a_key_the_same_name(call):
    assert names_from(call, {key: np.ones(1) for key in NAMES}) == list(NAMES.values())


@pytest.mark.parametrize("call", [tensorpack.save, tensorpack.pack])
def test_a_key_with_no_text_is_known_by_its_position(call):
    keys = [((1,), 2), 10**5000, frozenset(), (None, 1), 1j]
    assert names_from(call, {key: np.ones(1) for key in keys}) == ["0", "1", "2", "3", "4"]
