"""Find where a dump's header ends and its values begin. Scores are in bits, as in `readings`."""

import math
import re
from dataclasses import replace

from tensorpack._analysis.doctor.likeness import header_evidence
from tensorpack._analysis.doctor.scored import BYTE_ORDERS, Scored, decode_whole_elements, rescored
from tensorpack._base.dtypes import BY_NAME

# Room for a header of 4 kB, and for enough values after it to show their scale.
HEAD_BYTES = 4096 + 512
# The runner-up is kept so that `doctor` can say when the header's length is in doubt.
_OFFSETS_KEPT = 2

# What a header costs a reading, besides the bits that it takes to give the header's length.
_HEADER_COST = 4.0
# Random bytes would hardly ever end in the number of values that follow them.
_COUNT_IN_HEADER_EVIDENCE = 24.0
# A header may hold that number, or the dimensions, as integers of these sizes.
_INTEGER_SIZES = (4, 8)
_MOST_DIMENSIONS = 5

# The class name of a storage, and then its length in 4 or 8 bytes.
_TORCH7_STORAGE_HEADER = re.compile(rb"torch\.\w+Storage(.{4}|.{8})\Z", re.DOTALL)


def is_torch7_storage_header(header: bytes) -> bool:
    """Whether these are the bytes that Torch7's writeObject puts before a storage's values."""
    return _TORCH7_STORAGE_HEADER.search(header) is not None


def with_likeliest_headers(reading: Scored, head: bytes, *, search: bool) -> list[Scored]:
    """The reading with its likeliest offsets, which differ from its own by whole elements.

    `head` is the start of the file. Without `search`, the reading keeps its offset, and is only
    scored in the same way as the others.
    """
    first = reading.candidate
    dtype = BY_NAME[first.dtype]
    values = decode_whole_elements(head[first.offset :], dtype, first.byteorder)
    gains = header_evidence(values if search else values[:1], dtype)
    choices = []
    for skipped, gain in enumerate(gains.tolist()):
        offset = first.offset + skipped * dtype.word
        count = first.count - skipped
        score = reading.score + gain + _round_count_evidence(count)
        if offset:
            score += _header_content_evidence(head[:offset], count)
        choices.append((score, offset, count))
    choices.sort(reverse=True)
    likeliest = []
    for score, offset, count in choices[:_OFFSETS_KEPT]:
        candidate = replace(first, offset=offset, count=count)
        likeliest.append(rescored(replace(reading, candidate=candidate), score))
    return likeliest


def _round_count_evidence(count: int) -> float:
    """Layers tend to have a multiple of 16 or 64 values.

    The model is that 40% of dumps have any count, 20% a multiple of 16, and 40% a multiple of 64.
    A count that is known to be a multiple of n is n times as likely to be this particular multiple.
    """
    likelihood = 0.4
    if count % 16 == 0:
        likelihood += 0.2 * 16
    if count % 64 == 0:
        likelihood += 0.4 * 64
    return math.log2(likelihood)


def _header_content_evidence(header: bytes, count: int) -> float:
    """The evidence that these bytes are a header, given that `count` values follow them."""
    evidence = -_HEADER_COST - math.log2(len(header))
    # The high bytes of a header's last integer are zero, and would pass for weights of zero. So
    # each counts a bit in the header's favour, unless there are too many for one integer.
    final_zeros = len(header) - len(header.rstrip(b"\0"))
    if final_zeros < min(max(_INTEGER_SIZES), len(header)):
        evidence += final_zeros
    if _ends_with_count(header, count):
        evidence += _COUNT_IN_HEADER_EVIDENCE
    return evidence


def _ends_with_count(header: bytes, count: int) -> bool:
    """Whether the header ends with the count, or with integers whose product is the count."""
    if count <= 1:
        return False
    for size in _INTEGER_SIZES:
        integer_count = min(len(header) // size, _MOST_DIMENSIONS)
        for byteorder in BYTE_ORDERS:
            product = 1
            for from_end in range(integer_count):
                end = len(header) - from_end * size
                product *= int.from_bytes(header[end - size : end], byteorder)
                if product == count:
                    return True
                if not 0 < product < count:
                    break
    return False
