"""Find many tensors in a dump, in every form, with at most two passes over the dump.

Each form of each tensor is stood for by a key: eight varied bytes from within it. A pass notes
where every key occurs, and only those places are then compared with whole tensors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tensorpack._analysis.doctor.forms import Form, Match, forms_of
from tensorpack._analysis.values import HASH_MULTIPLIER
from tensorpack._base.dtypes import Array, DType
from tensorpack._io.input import MIB, Input
from tensorpack._tensor.core import Tensor

_KEY_BYTES = 8
# A key is chosen from a sample of this many bytes of its tensor.
_SAMPLE_BYTES = 512
# A key's variety is its number of distinct bytes. With too little, as in zeros and ones, it would
# match all over the dump. A float32 that was cast to float64 reaches 6, which is ample.
_LEAST_VARIETY = 3
_AMPLE_VARIETY = 6

# A key that occurs more often than this is not worth following further.
_MOST_PLACES_PER_KEY = 4096
# The filter has a flag for each hash of this many bits. It is small enough to stay in the cache,
# and sparse enough to pass few words that are not keys.
_FILTER_BITS = 22


@dataclass(frozen=True)
class _Key:
    word: int  # the key's bytes as a little-endian number
    position: int  # where those bytes lie within the tensor's


def find_distinctive(
    file: Input, tensors: Mapping[str, Tensor], only_type: DType | None
) -> dict[str, Match]:
    """Find the tensors that have a key, and that the file holds byte for byte in some form."""

    def likeliest_form(name: str) -> Iterator[Form]:
        return islice(forms_of(tensors[name], only_type), 1)

    def other_forms(name: str) -> Iterator[Form]:
        return islice(forms_of(tensors[name], only_type), 1, None)

    # Most dumps hold their tensors as the model does, and a tensor has up to 16 forms.
    matches = _search(file, list(tensors), likeliest_form)
    missing = [name for name in tensors if name not in matches]
    if missing:
        matches |= _search(file, missing, other_forms)
    return matches


def _search(
    file: Input, names: list[str], forms_named: Callable[[str], Iterator[Form]]
) -> dict[str, Match]:
    """Match each name's first form that the file holds, with one pass over the file."""
    keys_by_name = {name: [_choose_key(form) for form in forms_named(name)] for name in names}
    words = [key.word for keys in keys_by_name.values() for key in keys if key is not None]
    if not words:
        return {}
    places = _places_of_words(file, np.array(words, np.uint64))

    matches = {}
    for name in names:
        # The forms are made again, since keeping them would hold a part of every tensor in memory.
        for form, key in zip(forms_named(name), keys_by_name[name], strict=True):
            if key is None or key.word not in places:
                continue
            starts = [place - key.position for place in places[key.word]]
            offsets = [start for start in starts if form.lies_at(file, start)]
            if offsets:
                matches[name] = form.found_at(offsets)
                break
    return matches


def _choose_key(form: Form) -> _Key | None:
    """A key from the tensor's start, or else its middle, or else its end. None if all are dull."""
    nbytes = form.nbytes
    for start in dict.fromkeys((0, nbytes // 2, max(nbytes - _SAMPLE_BYTES, 0))):
        sample = form.read(start, min(start + _SAMPLE_BYTES, nbytes))
        position = _varied_position(sample)
        if position is not None and not _is_short_pattern(sample):
            word = int.from_bytes(sample[position : position + _KEY_BYTES], "little")
            return _Key(word, start + position)
    return None


def _key_positions(sample: bytes) -> range:
    return range(len(sample) - _KEY_BYTES + 1)


def _varied_position(sample: bytes) -> int | None:
    """Where the first key of ample variety starts, or else the most varied key that will do."""
    most_possible = len(set(sample))
    if most_possible < _LEAST_VARIETY:
        return None
    enough = min(most_possible, _AMPLE_VARIETY)
    best_position = None
    best_variety = _LEAST_VARIETY - 1
    for position in _key_positions(sample):
        variety = len(set(sample[position : position + _KEY_BYTES]))
        if variety >= enough:
            return position
        if variety > best_variety:
            best_position = position
            best_variety = variety
    return best_position


def _is_short_pattern(sample: bytes) -> bool:
    """Whether the sample repeats within a key's length, as a tensor of one constant does."""
    positions = _key_positions(sample)
    # A pattern of up to 8 bytes gives at most 8 distinct keys, however long it goes on.
    enough = min(_KEY_BYTES + 1, len(positions))
    distinct_keys = set()
    for position in positions:
        distinct_keys.add(sample[position : position + _KEY_BYTES])
        if len(distinct_keys) == enough:
            return False
    return True


def _places_of_words(file: Input, wanted: Array) -> Mapping[int, Sequence[int]]:
    """For each of the wanted words that occurs in the file, the offsets at which it does."""
    may_be_wanted = np.zeros(1 << _FILTER_BITS, bool)
    may_be_wanted[_hashes(wanted)] = True
    places: defaultdict[int, list[int]] = defaultdict(list)
    for start in range(0, file.size, MIB):
        # The pieces overlap, so that a word may straddle two of them.
        piece = file.read(start, min(MIB + _KEY_BYTES - 1, file.size - start))
        words = _word_at_each_byte(piece)
        hits = np.flatnonzero(may_be_wanted[_hashes(words)])
        hits = hits[np.isin(words[hits], wanted)]
        # Sorting brings the hits of each word together, and a stable sort keeps them in order.
        hits = hits[np.argsort(words[hits], kind="stable")]
        found, firsts, counts = np.unique(words[hits], return_index=True, return_counts=True)
        for word, first, count in zip(found.tolist(), firsts, counts, strict=True):
            room = _MOST_PLACES_PER_KEY - len(places[word])
            places[word] += (start + hits[first : first + min(count, room)]).tolist()
    return places


def _word_at_each_byte(piece: bytearray) -> Array:
    """A view of the piece in which element i is bytes i to i + 7, as a little-endian number."""
    word_count = max(len(piece) - _KEY_BYTES + 1, 0)
    return np.ndarray(word_count, "<u8", piece, strides=(1,))


def _hashes(words: Array) -> Array:
    top_bits: Array = (words * HASH_MULTIPLIER) >> (64 - _FILTER_BITS)
    # NumPy indexes faster with signed integers.
    return top_bits.view(np.int64)
