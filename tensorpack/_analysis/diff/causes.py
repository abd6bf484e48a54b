"""The usual porting mistakes. Each is a guess at how B came from A, checked on every value."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tensorpack._analysis.diff.compare import EXACT, Tolerance, agree, rounding_tolerance
from tensorpack._analysis.diff.finding import Finding
from tensorpack._analysis.diff.scale import find_scale
from tensorpack._analysis.diff.shift import find_shift
from tensorpack._analysis.values import rounded
from tensorpack._base.dtypes import BY_NAME, STRING
from tensorpack._tensor.arrays import from_array
from tensorpack._tensor.core import CHUNK, ByteOrder, Shape, Tensor, to_array
from tensorpack._tensor.orders import column_major, row_major

# Every order of six axes of one length. More axes than that would take too long to go through.
_MOST_PERMUTATIONS = 720
# The types that values often pass through, on their way between two files of a wider type.
_INTERMEDIATE_TYPES = (BY_NAME["float32"], BY_NAME["float16"], BY_NAME["bfloat16"])


def find_cause(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    """The first of the usual mistakes that turns A into B, if any does."""
    if a.size != b.size or not a.size or a.dtype is STRING:
        return None
    if a.size <= CHUNK:
        # Each guess reads the tensors again, so small tensors are kept in memory.
        a = from_array(to_array(a))
        b = from_array(to_array(b))
    if a.dtype is not b.dtype:
        # There was a cast, and its rounding must not hide a second mistake.
        rounding_a = rounding_tolerance(a.dtype)
        rounding_b = rounding_tolerance(b.dtype)
        tolerance = Tolerance(
            atol=max(tolerance.atol, rounding_a.atol, rounding_b.atol),
            rtol=max(tolerance.rtol, rounding_a.rtol, rounding_b.rtol),
        )
    return (
        _find_cast(a, b, tolerance)
        or _find_rearrangement(a, b, tolerance)
        or _find_swapped_bytes(a, b)
        or find_shift(a, b, tolerance)
        or find_scale(a, b)
    )


def _find_cast(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    if a.shape != b.shape:
        return None
    a = row_major(a)
    b = row_major(b)
    types_differ = a.dtype is not b.dtype
    types = f"{a.dtype.name} in A and {b.dtype.name} in B"
    if types_differ and agree(a, b, EXACT):
        return Finding("cast", f"cast: the same values, as {types}")
    if a.dtype.kind != "float" or b.dtype.kind != "float":
        return None
    for original, result, statement in ((a, b, "B is A"), (b, a, "A is B")):
        type_name = _type_rounded_to(original, result)
        if type_name is not None:
            return Finding("cast", f"cast: {statement} rounded to {type_name}")
    if types_differ and agree(a, b, tolerance):
        return Finding("cast", f"cast: {types}, but the values were not rounded to nearest")
    return None


def _type_rounded_to(original: Tensor, result: Tensor) -> str | None:
    """The name of a type such that rounding `original` to it gives exactly `result`."""
    for dtype in dict.fromkeys((result.dtype, *_INTERMEDIATE_TYPES)):
        if dtype is not original.dtype and agree(rounded(original, dtype), result, EXACT):
            return dtype.name
    return None


def _find_rearrangement(a: Tensor, b: Tensor, tolerance: Tolerance) -> Finding | None:
    """Look for a reshape, a permutation of the axes, or a mix-up of the memory orders."""
    rows_a = row_major(a)
    rows_b = row_major(b)
    shapes_differ = a.shape != b.shape
    if shapes_differ and agree(rows_a, rows_b, tolerance):
        return Finding(
            "reshaped", "reshaped: B has A's values in row-major order, in another shape"
        )
    for axes in islice(_permutations(a.shape, b.shape), _MOST_PERMUTATIONS):
        is_identity = list(axes) == sorted(axes)
        if not is_identity and agree(row_major(a, axes), rows_b, tolerance):
            if len(axes) == 2:
                return Finding("permuted", "transposed: B is A.T")
            return Finding("permuted", f"permuted axes: B is A.transpose{axes}")
    if agree(rows_a, column_major(b), tolerance):
        return Finding(
            "memory_order", "memory order: B is A's row-major values read as column-major"
        )
    if agree(column_major(a), rows_b, tolerance):
        return Finding(
            "memory_order", "memory order: B is A's column-major values read as row-major"
        )
    if shapes_differ and agree(column_major(a), column_major(b), tolerance):
        return Finding(
            "reshaped", "reshaped: B has A's values in column-major order, in another shape"
        )
    return None


def _permutations(shape: Shape, wanted: Shape) -> Iterator[Shape]:
    """Each order of the axes that turns `shape` into `wanted`."""

    def completions(chosen: Shape) -> Iterator[Shape]:
        if len(chosen) == len(wanted):
            yield chosen
            return
        length = wanted[len(chosen)]
        fitting = [axis for axis in range(len(shape)) if shape[axis] == length]
        unused = [axis for axis in fitting if axis not in chosen]
        if length == 1:
            # Swapping two axes of length 1 moves no value, so one order of them is enough.
            unused = unused[:1]
        for axis in unused:
            yield from completions((*chosen, axis))

    if sorted(shape) == sorted(wanted):
        yield from completions(())


def _find_swapped_bytes(a: Tensor, b: Tensor) -> Finding | None:
    if a.dtype is not b.dtype or a.dtype.word == 1:
        return None
    other_order: ByteOrder = "big" if b.byteorder == "little" else "little"
    swapped_b = replace(b, byteorder=other_order)
    if agree(row_major(a), row_major(swapped_b), EXACT):
        return Finding("byte_order", "swapped bytes: A or B was read in the wrong byte order")
    return None
