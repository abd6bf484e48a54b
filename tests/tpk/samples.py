"""Arrays that compress, and one that does not."""

import ml_dtypes
import numpy as np

FRAME = 256 << 10


def weights(shape, dtype="float32", seed=0):
    """Values that are spread as trained weights are."""
    values = np.random.default_rng(seed).standard_normal(shape, np.float32) * 0.02
    return values.astype(getattr(ml_dtypes, dtype, dtype))


def pruned(shape, dtype="float32", zeros=0.9):
    """Weights of which a share, chosen at random, are zero."""
    values = weights(shape, dtype)
    values[np.random.default_rng(1).random(shape) < zeros] = 0
    return values


def noise(count, dtype="uint32"):
    return np.frombuffer(np.random.default_rng(2).bytes(count * np.dtype(dtype).itemsize), dtype)
