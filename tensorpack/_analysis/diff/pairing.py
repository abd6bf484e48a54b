"""Decide which tensor of one file stands for which tensor of the other."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensorpack._analysis.values import HASH_MULTIPLIER, to_double
from tensorpack._base.dtypes import STRING, Array
from tensorpack._tensor.core import Tensor, element_chunks
from tensorpack._tensor.transforms.names import aliases, one_name_each

Tensors: TypeAlias = Mapping[str, Tensor]

# The characters that frameworks put between the parts of a name.
_SEPARATOR = re.compile(r"[./:_]")


@dataclass(frozen=True)
class Pairing:
    pairs: dict[str, str]  # from a name in A to its counterpart in B
    only_a: dict[str, Tensor]
    only_b: dict[str, Tensor]


def pair_tensors(a: Tensors, b: Tensors) -> Pairing:
    """Pair tensors by name, then the rest by a prefix of their names, then the rest by value."""
    pairing = _pair_by_name(a, b)
    pairing = _extended(pairing, _pair_by_prefix(pairing.only_a, pairing.only_b))
    return _extended(pairing, pair_by_values(pairing.only_a, pairing.only_b))


def _extended(pairing: Pairing, new_pairs: dict[str, str]) -> Pairing:
    paired_in_b = set(new_pairs.values())
    return Pairing(
        pairs=pairing.pairs | new_pairs,
        only_a={name: tensor for name, tensor in pairing.only_a.items() if name not in new_pairs},
        only_b={name: tensor for name, tensor in pairing.only_b.items() if name not in paired_in_b},
    )


def _pair_by_name(a: Tensors, b: Tensors) -> Pairing:
    """Pair equal names. A tensor that has an alias is paired once, under either of its names."""
    unique_a = one_name_each(a)
    unique_b = one_name_each(b)
    pairs = {name: name for name in unique_a if name in b}
    # An original's name is only a fallback. Exporters number those names, so two files may give the
    # same name to different layers.
    for alias, original in aliases(a).items():
        if alias not in pairs and original in unique_b:
            pairs[original] = original
            del unique_a[alias]
    for alias, original in aliases(b).items():
        if original in pairs and alias not in pairs:
            del unique_b[alias]
    return _extended(Pairing({}, unique_a, unique_b), pairs)


def _pair_by_prefix(a: Tensors, b: Tensors) -> dict[str, str]:
    """Pair the names that differ by the commonest prefix, such as DataParallel's `module.`."""
    with_prefix_in_a = _pair_prefixed(a, b)
    with_prefix_in_b = _pair_prefixed(b, a)
    if len(with_prefix_in_a) >= len(with_prefix_in_b):
        return with_prefix_in_a
    return {name_a: name_b for name_b, name_a in with_prefix_in_b.items()}


def _pair_prefixed(prefixed: Tensors, plain: Tensors) -> dict[str, str]:
    """Map names of `prefixed` to names of `plain`, by removing the prefix that pairs the most."""
    votes: Counter[str] = Counter()
    for name, tensor in prefixed.items():
        for separator in _SEPARATOR.finditer(name):
            counterpart = plain.get(name[separator.end() :])
            if counterpart is not None and counterpart.size == tensor.size:
                votes[name[: separator.end()]] += 1
    if not votes:
        return {}
    prefix, _ = votes.most_common(1)[0]
    return {prefix + name: name for name in plain if prefix + name in prefixed}


def pair_by_values(a: Tensors, b: Tensors) -> dict[str, str]:
    """Pair tensors that hold the same values, in whatever order and shape."""
    # A tensor is read only if the other side has a tensor of its size.
    sizes_in_a = {tensor.size for tensor in a.values() if tensor.size}
    shared_sizes = sizes_in_a & {tensor.size for tensor in b.values()}
    unpaired_in_b: defaultdict[tuple[int, int], deque[str]] = defaultdict(deque)
    for name, tensor in b.items():
        if tensor.size in shared_sizes:
            unpaired_in_b[_fingerprint(tensor)].append(name)
    pairs = {}
    for name, tensor in a.items():
        if tensor.size in shared_sizes:
            counterparts = unpaired_in_b[_fingerprint(tensor)]
            if counterparts:
                pairs[name] = counterparts.popleft()
    return pairs


def _fingerprint(tensor: Tensor) -> tuple[int, int]:
    """The number of elements and the sum of their hashes, which no reordering changes."""
    total = 0
    for chunk in element_chunks(tensor):
        if tensor.dtype is STRING:
            total += sum(map(hash, chunk))
        else:
            total += int(_hashes(chunk).sum())
    return tensor.size, total % 2**64


def _hashes(values: Array) -> Array:
    """A 64-bit hash of each value, which is the same whichever type holds the value."""
    bits: Array = to_double(values).view(np.uint64)
    # A product carries a change only upward, so each round first folds the high half down.
    for _ in range(2):
        bits = (bits ^ (bits >> 32)) * HASH_MULTIPLIER
    return bits
