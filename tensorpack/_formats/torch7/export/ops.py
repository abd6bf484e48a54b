"""ONNX's operators on `Value`s, each with the shape of its result. Axes count from 0."""

from collections.abc import Sequence
from typing import Any

from tensorpack._formats.torch7.export.faults import Inexpressible, Misfit, NeedsSizes
from tensorpack._formats.torch7.export.graph import INT64, Value
from tensorpack._formats.torch7.export.sizes import Free, Size, difference, may_be_equal, with_size

_TO_THE_END = 2**31 - 1
_NO_SUCH_INDEX = 2**31 - 1
_LARGEST_EXACT_IN_FLOAT16 = 2048


def apply(op: str, x: Value, *others: Value | None, **attributes: Any) -> Value:
    """An operator whose result has the shape of `x`."""
    result = x.graph.add(op, [x, *others], x.known_shape, **attributes)
    result.slot = x.slot
    return result


def where(condition: Value, then: Value | float, otherwise: Value | float) -> Value:
    graph = condition.graph
    choices = [one if isinstance(one, Value) else graph.constant(one) for one in (then, otherwise)]
    return apply("Where", condition, *choices)


def greater(x: Value, limit: float) -> Value:
    return x.graph.broadcast("Greater", x, limit)


def clip(x: Value, low: float, high: float) -> Value:
    return apply("Clip", x, x.graph.constant(low), x.graph.constant(high))


def filled_like(x: Value, number: float) -> Value:
    return x.graph.add("Expand", [x.graph.constant(number), sizes_of(x)], x.shape)


def sizes_of(x: Value, start: int = 0, stop: int | None = None) -> Value:
    """Some sizes of `x`, as a tensor that is computed when the model runs."""
    sizes = x.graph.add("Shape", [x], (x.rank,))
    return narrow(sizes, 0, start, len(x.shape[start:stop]))


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """`x` in another shape, which may have one free size besides those that stay in place."""
    if tuple(shape) == x.shape:
        return x.copy()
    target = []
    for axis, size in enumerate(shape):
        if isinstance(size, int):
            target.append(size)
        elif axis < x.rank and x.shape[axis] == size:
            target.append(0)  # ONNX keeps this size
        else:
            target.append(-1)  # ONNX works this size out
    if target.count(-1) > 1:
        raise NeedsSizes(f"the sizes of its input, {x}")
    return x.graph.add("Reshape", [x, x.graph.integers(target)], tuple(shape))


def reshape_like(x: Value, other: Value) -> Value:
    if sum(isinstance(size, Free) for size in other.shape) <= 1:
        return reshape(x, other.shape)
    return x.graph.add("Reshape", [x, sizes_of(other)], other.shape)


def unsqueeze(x: Value, axis: int) -> Value:
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return x.graph.add("Unsqueeze", [x, x.graph.integers([axis])], shape)


def squeeze(x: Value, *axes: int) -> Value:
    if not axes:
        return x.copy()
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return x.graph.add("Squeeze", [x, x.graph.integers(axes)], shape)


def in_rank_of(y: Value, x: Value) -> Value:
    """`y` without its batch axis, if `x` had none."""
    return squeeze(y, 0) if y.rank > x.rank else y


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(vector, (*vector.shape, *[1] * (rank - axis - 1)))


def transpose(x: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return x.copy()
    shape = tuple(x.shape[axis] for axis in order)
    return x.graph.add("Transpose", [x], shape, perm=list(order))


def swap_last_axes(x: Value) -> Value:
    *leading, rows, columns = range(x.rank)
    return transpose(x, [*leading, columns, rows])


def repeat(x: Value, axis: int, count: int) -> Value:
    """`x` with a new axis, along which it is repeated."""
    widened = unsqueeze(x, axis)
    counts = [1] * widened.rank
    counts[axis] = count
    shape = with_size(widened.shape, axis, count)
    return x.graph.add("Expand", [widened, x.graph.integers(counts)], shape)


def select(x: Value, axis: int, index: int) -> Value:
    """One slice of `x`, without the axis. A negative index counts from the end."""
    size = x.shape[axis]
    if x.rank == 1 or (isinstance(size, int) and not -size <= index < size):
        position = index + 1 if index >= 0 else index
        wanted = f"a matrix or more that has slice {position} in dimension {axis + 1}"
        raise Misfit(wanted, str(x))
    return x.graph.add("Gather", [x, x.graph.integers(index)], with_size(x.shape, axis), axis=axis)


def narrow(x: Value, axis: int, start: int, length: Size, step: int = 1) -> Value:
    """`length` slices of `x`. A free length must end at a fixed distance from the end of `x`."""
    size = x.shape[axis]
    end = start + (length - 1) * step + 1
    margin = difference(size, end)
    is_empty = isinstance(length, int) and length < 1
    if start < 0 or is_empty or (margin is not None and margin < 0):
        wanted = f"a tensor that has slices {start + 1} to {end} in dimension {axis + 1}"
        raise Misfit(wanted, str(x))
    if length == size:
        return x.copy()
    if isinstance(end, int):
        stop = end
    elif margin is not None:
        stop = -margin or _TO_THE_END
    else:
        raise NeedsSizes(f"the sizes of its input, {x}")
    settings = [x.graph.integers([number]) for number in (start, stop, axis, step)]
    return x.graph.add("Slice", [x, *settings], with_size(x.shape, axis, length))


def pad(
    x: Value, margins: dict[int, tuple[int, int]], mode: str = "constant", fill: float = 0
) -> Value:
    """Add elements before and after each axis in `margins`. A negative margin crops."""
    before = [0] * x.rank
    after = [0] * x.rank
    for axis, (first, last) in margins.items():
        before[axis] = max(first, 0)
        after[axis] = max(last, 0)
    result = x.copy()
    if any(before + after):
        shape = tuple(size + before[axis] + after[axis] for axis, size in enumerate(x.shape))
        inputs = [x, x.graph.integers(before + after)]
        if fill:
            inputs.append(x.graph.constant(fill))
        result = x.graph.add("Pad", inputs, shape, mode=mode)
    for axis, (first, last) in margins.items():
        result = narrow(result, axis, max(-first, 0), x.shape[axis] + first + last)
    return result


def concat(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    total: Size = 0
    for value in values:
        fits = may_be_equal(with_size(value.shape, axis), with_size(first.shape, axis))
        if value.rank != first.rank or not fits:
            wanted = f"tensors that differ only in dimension {axis + 1}"
            raise Misfit(wanted, f"{first} and {value}")
        total = total + value.shape[axis]
    return first.graph.add("Concat", values, with_size(first.shape, axis, total), axis=axis)


def reduce(op: str, x: Value, axis: int, keep: bool = False) -> Value:
    """Reduce one axis. A vector keeps its axis, as Torch7 has no tensor of rank 0."""
    keep = keep or x.rank == 1
    shape = with_size(x.shape, axis, 1) if keep else with_size(x.shape, axis)
    if op == "ReduceSum":  # the only reduction whose axes are an input in this opset
        return x.graph.add(op, [x, x.graph.integers([axis])], shape, keepdims=int(keep))
    return x.graph.add(op, [x], shape, axes=[axis], keepdims=int(keep))


def matmul(first: Value, second: Value) -> Value:
    """The product of two matrices, or of two stacks of them."""
    stacks = max(first.shape[:-2], second.shape[:-2], key=len)
    same_stacks = first.rank != second.rank or may_be_equal(first.shape[:-2], second.shape[:-2])
    if not same_stacks or not may_be_equal(first.shape[-1:], second.shape[-2:-1]):
        raise Misfit("matrices that can be multiplied", f"{first} and {second}")
    return first.graph.add("MatMul", [first, second], (*stacks, first.shape[-2], second.shape[-1]))


def _as_indices(x: Value, count: Size) -> Value:
    """Numbers that choose among `count` things, as int64. They still count from 1."""
    may_be_rounded = isinstance(count, Free) or count > _LARGEST_EXACT_IN_FLOAT16
    is_input = x.name in x.graph.input_names  # the model declares such an input as int64
    if x.graph.dtype.name == "float16" and may_be_rounded and not is_input:
        raise Inexpressible("takes indices that float16 cannot hold")
    return apply("Cast", x, to=INT64.code)


def take(x: Value, axis: int, indices: Value, first: int = 1) -> Value:
    """The slices of `x` that `indices` chooses, counting from `first`.

    An index that is out of range is an error when the model runs, as it is in Torch7.
    """
    graph = x.graph
    from_zero = _as_indices(indices, x.shape[axis]) - graph.integers(first)
    # Gather counts a negative index from the end, and refuses only one that is too large.
    is_negative = apply("Less", from_zero, graph.integers(0))
    checked = where(is_negative, graph.integers(_NO_SUCH_INDEX), from_zero)
    shape = with_size(x.shape, axis, *indices.shape)
    return graph.add("Gather", [x, checked], shape, axis=axis)
