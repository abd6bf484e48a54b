"""Python's and NumPy's generators of random numbers, to nodes and back."""

import sys
from typing import Any

import numpy as np

from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._values.context import Details, Restoring, expect, unsavable

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_WORDS_OF_MT19937 = 624
_WORDS_OF_PHILOX = 4
# A SeedSequence takes quadratic time in both of these.
_LARGEST_POOL = 1024
_MOST_SEED_BITS = 1 << 16


def is_generator(value: Any) -> bool:
    """A caller who has a generator has imported its module."""
    python = sys.modules.get("random")
    if python is not None and type(value) is python.Random:
        return True
    numpy = sys.modules.get("numpy.random")
    if numpy is None:
        return False
    names = ("Generator", "RandomState", *_BIT_GENERATORS)
    return any(type(value) is getattr(numpy, name) for name in names)


def to_node(value: Any) -> TreeNode:
    class_name = type(value).__name__
    if class_name == "Random":
        return labels.python_generator(*value.getstate())
    seed = None
    if class_name == "RandomState":
        state = value.get_state(legacy=False)
    else:
        bits = value.bit_generator if class_name == "Generator" else value
        state = bits.state
        if type(bits.seed_seq) is np.random.SeedSequence:  # `spawn` draws on it.
            seed = _with_lists(bits.seed_seq.state)
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise unsavable(value, "Save the state of its bit generator instead.")
    if class_name in _BIT_GENERATORS:
        class_name = "BitGenerator"
    return labels.numpy_generator(class_name, _with_lists(state), seed)


def _with_lists(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _with_lists(item) for key, item in part.items()}
    if isinstance(part, list | tuple | range):
        return [_with_lists(item) for item in part]
    return part.tolist() if isinstance(part, np.ndarray | np.generic) else part


def restore_python(parts: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    import random

    generator = random.Random(0)
    generator.setstate((parts["version"], tuple(parts["state"]), parts["gauss_next"]))
    return generator


def restore_numpy(state: dict[str, Any], details: Details, restoring: Restoring) -> Any:
    name = expect(state["bit_generator"], str)
    if name not in _BIT_GENERATORS:
        raise ValueError(f"NumPy has no bit generator {name!r}")
    _check_position(state)
    seed = state.pop("seed_sequence", None)
    bits = getattr(np.random, name)(None if seed is None else _seed_sequence(seed))
    if details["class"] == "RandomState":
        generator = np.random.RandomState(bits)
        generator.set_state(state)
        return generator
    bits.state = state
    return np.random.Generator(bits) if details["class"] == "Generator" else bits


def _check_position(state: dict[str, Any]) -> None:
    """NumPy takes a position on trust, and would read outside the generator's memory."""
    if state["bit_generator"] == "MT19937":
        position, words = state["state"]["pos"], _WORDS_OF_MT19937
    else:
        position, words = state.get("buffer_pos", 0), _WORDS_OF_PHILOX
    if not 0 <= expect(position, int) <= words:
        raise ValueError("its position is outside its state")


def _seed_sequence(seed: dict[str, Any]) -> Any:
    entropy = seed["entropy"]
    numbers = [*(entropy if isinstance(entropy, list) else [entropy]), *seed["spawn_key"]]
    most_bits = max((expect(number, int).bit_length() for number in numbers), default=0)
    if seed["pool_size"] > _LARGEST_POOL or most_bits > _MOST_SEED_BITS:
        raise ValueError("its seed is impossibly large")
    return np.random.SeedSequence(**seed)
