"""Find many tensors in a dump, in every form, with at most two passes over the dump.

Each form of each tensor is stood for by a key: eight varied bytes from within it. A pass notes
where every key occurs, and only those places are then compared with whole tensors.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from tensorpack._analysis.doctor.evidence import MANTISSA_BITS
from tensorpack._analysis.doctor.readings import byte_orders_of
from tensorpack._analysis.values import HASH_MULTIPLIER, rounded_values
from tensorpack._base.arithmetic import align_down, ceil_div
from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._io.input import MIB, Input
from tensorpack._tensor.codec import encode, group_size
from tensorpack._tensor.core import (
    ByteOrder,
    Order,
    ReadElements,
    Tensor,
    order_matters,
    read_elements,
)
from tensorpack._tensor.orders import column_major, row_major

# The forms that a tensor may take in a dump: each a type, a byte order and a memory order.

# Every form of a tensor is sampled at its start, so this many elements are read once and shared.
_SHARED_ELEMENTS = 512
# A place that does not hold the tensor nearly always differs from it within the first few bytes.
_GLANCE_BYTES = 256
_COMPARED_AT_ONCE = 8 * MIB


@dataclass(frozen=True)
class Match:
    """Where a dump holds a tensor, and in which form."""

    dtype: DType
    byteorder: ByteOrder
    order: Order
    nbytes: int
    offsets: tuple[int, ...]  # one for each copy, in rising order


@dataclass(frozen=True)
class Form:
    """A tensor as a dump might hold it."""

    dtype: DType
    byteorder: ByteOrder
    order: Order
    size: int  # in elements
    elements: ReadElements  # gives the model's values, counted in `order` and not yet cast

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    def read(self, start: int, stop: int) -> bytes:
        """A range of the bytes that the dump would hold."""
        dtype = self.dtype
        # Elements of less than a byte are encoded from the start of a whole byte.
        first = align_down(start * 8 // dtype.bits, group_size(dtype))
        last = min(ceil_div(stop * 8, dtype.bits), self.size)
        values = self.elements(first, last)
        if values.dtype != dtype.numpy:
            values = rounded_values(values, dtype)
        origin = dtype.nbytes(first)
        return encode(values, dtype, self.byteorder)[start - origin : stop - origin].tobytes()

    def lies_at(self, file: Input, offset: int) -> bool:
        """Whether the file holds exactly these bytes at `offset`."""
        nbytes = self.nbytes
        if not 0 <= offset <= file.size - nbytes:
            return False
        cuts = [0, *range(_GLANCE_BYTES, nbytes, _COMPARED_AT_ONCE), nbytes]
        return all(
            file.read(offset + start, stop - start) == self.read(start, stop)
            for start, stop in pairwise(cuts)
        )

    def found_at(self, offsets: list[int]) -> Match:
        return Match(self.dtype, self.byteorder, self.order, self.nbytes, tuple(offsets))


def _forms_of(tensor: Tensor, only_type: DType | None) -> Iterator[Form]:
    """The forms of a tensor, likeliest first. With `only_type`, just that type, little-endian."""
    orders: tuple[Order, ...] = ("C", "F") if order_matters(tensor.shape) else ("C",)
    for order in orders:
        elements = _elements_in_order(tensor, order)
        if only_type is not None:
            yield Form(only_type, "little", order, tensor.size, elements)
            continue
        for dtype in _possible_types(tensor.dtype):
            for byteorder in byte_orders_of(dtype):
                yield Form(dtype, byteorder, order, tensor.size, elements)


def _possible_types(own_type: DType) -> list[DType]:
    """A tensor's own type, and then the types that it may have been cast to."""
    if own_type.kind != "float":
        return [own_type]
    return [own_type, *(BY_NAME[name] for name in MANTISSA_BITS if name != own_type.name)]


def _elements_in_order(tensor: Tensor, order: Order) -> ReadElements:
    in_order = row_major(tensor) if order == "C" else column_major(tensor)
    leading = read_elements(in_order, 0, min(tensor.size, _SHARED_ELEMENTS))

    def elements(start: int, stop: int) -> Array:
        if stop <= len(leading):
            return leading[start:stop]
        return read_elements(in_order, start, stop)

    return elements


# Find the distinctive tensors by their keys.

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
        return islice(_forms_of(tensors[name], only_type), 1)

    def other_forms(name: str) -> Iterator[Form]:
        return islice(_forms_of(tensors[name], only_type), 1, None)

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


# Place the tensors that have no key, in the gaps between those that were found.
#
# A bias of zeros or a single value would match all over a dump. The only sign of its true place is
# that it lies right next to another tensor, or at an end of the file.

# A gap keeps this many bytes from each of its ends, so that a small tensor is tried with no read.
_EDGE_BYTES = 4096


@dataclass(frozen=True)
class _Gap:
    """A range of the file that no tensor found so far covers."""

    start: int
    stop: int
    first_bytes: bytearray
    last_bytes: bytearray


def find_in_gaps(
    file: Input, tensors: Mapping[str, Tensor], found: Mapping[str, Match], only_type: DType | None
) -> dict[str, Match]:
    """Find the tensors that are not among those already `found`, at the ends of the gaps."""
    if not found:
        return {}
    gaps = _gaps_between(file, found.values())
    known_types = {(match.dtype, match.byteorder) for match in found.values()}
    repeats = min(len(match.offsets) for match in found.values())
    matches = {}
    for name, tensor in tensors.items():
        if name in found:
            continue
        for form in _forms_of(tensor, only_type):
            # Zeros fit as any floating type, so only the types that the dump is known to use count.
            if form.dtype.kind == "float" and (form.dtype, form.byteorder) not in known_types:
                continue
            offsets = _one_for_each_copy(_fitting_offsets(file, form, gaps), repeats)
            if offsets:
                matches[name] = form.found_at(offsets)
                for offset in offsets:
                    _fill(file, gaps, offset, offset + form.nbytes)
                break
    return matches


def _gaps_between(file: Input, matches: Iterable[Match]) -> list[_Gap]:
    """The gaps before, between and after the matches, in the file's order."""
    spans = sorted((offset, offset + match.nbytes) for match in matches for offset in match.offsets)
    gap_starts = [0, *(stop for _, stop in spans)]
    gap_stops = [*(start for start, _ in spans), file.size]
    return _read_gaps(file, zip(gap_starts, gap_stops, strict=True))


def _read_gaps(file: Input, ranges: Iterable[tuple[int, int]]) -> list[_Gap]:
    """A gap for each range that is not empty."""
    gaps = []
    for start, stop in ranges:
        edge = min(stop - start, _EDGE_BYTES)
        if edge > 0:
            gaps.append(_Gap(start, stop, file.read(start, edge), file.read(stop - edge, edge)))
    return gaps


def _fitting_offsets(file: Input, form: Form, gaps: list[_Gap]) -> Iterator[int]:
    """For each gap that starts with the form's bytes, or else ends with them, where they lie."""
    nbytes = form.nbytes
    edge = min(nbytes, _EDGE_BYTES)
    first_bytes = form.read(0, edge)
    last_bytes = form.read(nbytes - edge, nbytes)

    def rest_lies_at(offset: int) -> bool:
        return edge == nbytes or form.lies_at(file, offset)

    for gap in gaps:
        if gap.stop - gap.start < nbytes:
            continue
        if gap.first_bytes.startswith(first_bytes) and rest_lies_at(gap.start):
            yield gap.start
        elif gap.last_bytes.endswith(last_bytes) and rest_lies_at(gap.stop - nbytes):
            yield gap.stop - nbytes


def _one_for_each_copy(fitting: Iterator[int], repeats: int) -> list[int]:
    """Of the offsets that fit, the first in each of the dump's copies of the model."""
    if repeats == 1:
        return list(islice(fitting, 1))
    offsets = list(fitting)
    offsets_per_copy = max(len(offsets) // repeats, 1)
    return offsets[::offsets_per_copy][:repeats]


def _fill(file: Input, gaps: list[_Gap], start: int, stop: int) -> None:
    """Take a range out of the gap that holds it."""
    position = bisect_right(gaps, start, key=lambda gap: gap.start) - 1
    gap = gaps[position]
    gaps[position : position + 1] = _read_gaps(file, [(gap.start, start), (stop, gap.stop)])
