"""Mutated fixtures: each parser reads them or raises a TensorPackError, and nothing else."""

import random
import tracemalloc

import pytest

from fuzz.target import FIXTURES, TARGETS, exercise, seeds

MUTANTS_PER_FORMAT = 300
MUTANTS_FOR_DOCTOR = 8  # It weighs dozens of readings of each, which takes far longer.
NEEDS = {"hdf5": "h5py", "tensorflow": "google_crc32c", "graph": "google_crc32c"}
MEMORY_LIMIT = 100_000_000
HEADER_SIZE = 300  # Most formats keep their sizes and offsets within this many bytes of the start.

# Bytes that tend to break a parser when they land on a size, a count or a delimiter.
AWKWARD_BYTES = [
    *(b"\0", b"\1", b"\x7f", b"\x80", b"\xff"),
    *(b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x40", b"\0\0\0\0\1", b"\xff" * 8),
    *(b"9" * 12, b"-1", b"\n"),
]


def edit_once(data, rng):
    """Overwrite, insert or delete a few bytes of `data`, or cut it short."""
    reach = min(len(data), rng.choice([HEADER_SIZE, len(data)]))
    position = rng.randint(0, reach)

    copy_start = rng.randint(0, len(data))
    copied = data[copy_start : copy_start + rng.randrange(40)]
    inserted = rng.choice([rng.randbytes(1), rng.choice(AWKWARD_BYTES), copied])

    # Most edits keep the file's size, so that the parser gets past its check of the length.
    (removed_size,) = rng.choices([len(inserted), 0, 7, len(data)], weights=[5, 1, 1, 1])
    data[position : position + removed_size] = inserted


def mutants(originals, count):
    """Yield edited copies of the files. They are the same on every run."""
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.choice([1, 1, 2, 4])):
            edit_once(data, rng)
        yield bytes(data)


def exercise_in_little_memory(name, data):
    tracemalloc.start()
    try:
        accepted = exercise(name, data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MEMORY_LIMIT
    return accepted


@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_file_is_read_or_refused_in_little_memory(name):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    originals = seeds(name)
    # This also imports the parser, whose memory should not count against a mutant.
    assert any(exercise(name, data) for data in originals)
    for finding in FIXTURES.glob(f"findings/{name}/*"):  # whatever fuzz/run.py has turned up
        exercise(name, finding.read_bytes())

    count = MUTANTS_FOR_DOCTOR if name == "doctor" else MUTANTS_PER_FORMAT
    outcomes = {exercise_in_little_memory(name, data) for data in mutants(originals, count)}
    assert outcomes == {True, False}
