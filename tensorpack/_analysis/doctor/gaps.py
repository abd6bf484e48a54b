"""Place the tensors that `search` cannot find, in the gaps between those that it found.

A bias of zeros or a single value would match all over a dump. The only sign of its true place is
that it lies right next to another tensor, or at an end of the file.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from tensorpack._analysis.doctor.forms import Form, Match, forms_of
from tensorpack._base.dtypes import DType
from tensorpack._io.input import Input
from tensorpack._tensor.core import Tensor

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
        for form in forms_of(tensor, only_type):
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
