"""The explanations that `doctor` gives for more than one kind of dump."""

import numpy as np

from tensorpack._base.dtypes import Array

# The figures in an explanation come from at most this many values at the start of a dump.
SAMPLE_LENGTH = 1 << 16


def range_sentence(sample: Array) -> str:
    """The range of a dump's first values, from which a user can judge whether they are weights."""
    which = f"first {SAMPLE_LENGTH:,} values" if len(sample) == SAMPLE_LENGTH else "values"
    finite = sample[np.isfinite(sample)]
    if not len(finite):
        return f"None of the {which} is finite."
    return f"The {which} run from {finite.min():.3g} to {finite.max():.3g}."


def text_mode_sentences(added_count: int) -> str:
    return (
        f"A text-mode transfer put a CR byte before each LF byte, {added_count:,} in all. Each CR "
        "shifts all the values after it. --raw-crlf removes them."
    )


def repeats_sentences(repeats: int, value_count: int) -> str:
    return (
        f"The dump holds the same {value_count:,} values {repeats} times, so it is bigger than the "
        "model. This happens when the layers are views of one flat storage, as they are after "
        "getParameters(), and the whole storage is written once for each layer's weight or bias."
    )
