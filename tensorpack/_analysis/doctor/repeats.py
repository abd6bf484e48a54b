"""Find out whether a dump holds the same values several times over."""

from tensorpack._analysis.doctor.report import Candidate
from tensorpack._base.dtypes import BY_NAME
from tensorpack._io.input import MIB, Input

# A copy stands for a model's whole storage, written once for each weight or bias. No model has
# fewer values than this, or more layers.
_FEWEST_VALUES_PER_COPY = 64
_MOST_COPIES = 4096

# A wrong number of copies is nearly always refuted by the first bytes of the second copy.
_GLANCE_BYTES = 4096
# A constant or a short pattern also repeats, but has no more distinct bytes than one double.
_MOST_BYTES_IN_PATTERN = 8


def count_repeats(file: Input, reading: Candidate) -> int:
    """How many equal copies the reading's values are. A constant or a short pattern counts as 1."""
    size = BY_NAME[reading.dtype].nbytes(reading.count)
    most_copies = min(reading.count // _FEWEST_VALUES_PER_COPY, _MOST_COPIES)
    for copies in range(most_copies, 1, -1):
        if reading.count % copies == 0 and _has_period(file, reading.offset, size, size // copies):
            return copies
    return 1


def _has_period(file: Input, offset: int, size: int, period: int) -> bool:
    """Whether the `size` bytes at `offset` are varied, and repeat every `period` bytes."""
    glance = file.read(offset, min(period, _GLANCE_BYTES))
    if len(set(glance)) <= _MOST_BYTES_IN_PATTERN:
        return False
    if glance != file.read(offset + period, len(glance)):
        return False
    last_copy_start = offset + size - period
    for start in range(offset, last_copy_start, MIB):
        length = min(MIB, last_copy_start - start)
        if file.read(start, length) != file.read(start + period, length):
            return False
    return True
