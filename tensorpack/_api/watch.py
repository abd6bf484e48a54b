"""Notice NaN and Inf in tensors while they are being read anyway.

This compares bit patterns as integers, which is fast for every floating type and byte order.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorpack._base.arithmetic import align_up
from tensorpack._tensor.core import Tensor

# With the sign bit off, the patterns from Inf upward are Inf and the NaNs.
_INFINITY = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF0 << 48,
}


def watch_non_finite(tensor: Tensor, found: Callable[[], object]) -> Tensor:
    """The same tensor, which calls `found` when a read meets NaN or Inf.

    A graph's constants are not watched, since a mask holds Inf on purpose.
    """
    infinity = _INFINITY.get(tensor.dtype.name)
    if infinity is None or tensor.attrs.get("role") == "constant":
        return tensor
    size = tensor.dtype.word
    sign_bit = 1 << (8 * size - 1)
    signed = np.dtype(f"i{size}").newbyteorder(tensor.byteorder)
    unsigned = np.dtype(f"u{size}").newbyteorder(tensor.byteorder)

    def read(start: int, buffer: memoryview) -> None:
        tensor.read_into(start, buffer)
        from_first_element = buffer[align_up(start, size) - start :]
        patterns = np.frombuffer(from_first_element, signed, len(from_first_element) // size)
        # As signed integers the positive floats sort last, and as unsigned ones the negative do.
        largest_positive = int(patterns.max(initial=0))
        largest_negative = int(patterns.view(unsigned).max(initial=0)) - sign_bit
        if max(largest_positive, largest_negative) >= infinity:
            found()

    return replace(tensor, read_into=read)
