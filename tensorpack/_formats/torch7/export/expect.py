"""Check that a module's input is what the module takes, or learn it from the module."""

from tensorpack._formats.torch7.export import ops
from tensorpack._formats.torch7.export.faults import Misfit, NeedsSizes
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.inputs import BATCH, InputTable, Length, Pattern
from tensorpack._formats.torch7.export.sizes import (
    Free,
    Size,
    are_equal_in_count,
    may_be_equal,
    sizes_text,
    with_size,
)

_LONGEST_TABLE_SHOWN = 4


def flow_text(flow: Flow) -> str:
    """An input as an error shows it."""
    if isinstance(flow, Value):
        return str(flow)
    if len(flow) > _LONGEST_TABLE_SHOWN:
        return f"a table of {len(flow)}"
    items = [str(item) if isinstance(item, Value) else "{...}" for item in flow]
    return f"the table {{{', '.join(items)}}}"


def tensor(flow: Flow) -> Value:
    if not isinstance(flow, Value):
        raise Misfit("a tensor", flow_text(flow))
    return flow


def table(flow: Flow, count: int = 1, length: Length = Length.UNKNOWN) -> list[Flow]:
    """A table of at least `count` items. `length` says how many the module means to take."""
    if isinstance(flow, InputTable | Value) and flow.slot is not None:
        flow.slot.inputs.learn_table(flow.slot, count, length)
    if isinstance(flow, Value) or len(flow) < count:
        wanted = "a table" if length is Length.UNKNOWN else f"a table of {count}"
        raise Misfit(wanted, flow_text(flow))
    return flow


def pair(flow: Flow) -> tuple[Value, Value]:
    items = table(flow, 2, Length.EXACT)
    return tensor(items[0]), tensor(items[1])


def shape(x: Value, *patterns: Pattern) -> Value:
    """`x`, which must fit one of the patterns. They have different ranks."""
    if x.known_shape is None and x.slot is not None:
        x.graph.inputs.learn_pattern(x.slot, patterns)
    of_its_rank = [pattern for pattern in patterns if len(pattern) == x.rank]
    if not of_its_rank:
        raise Misfit(" or ".join(map(sizes_text, patterns)), str(x))
    for size, wanted in zip(x.shape, of_its_rank[0], strict=True):
        if isinstance(wanted, str):
            continue
        if isinstance(size, Free):
            x.graph.inputs.learn_size(size, wanted)
        elif size != wanted:
            raise Misfit(sizes_text(of_its_rank[0]), str(x))
    return x


def samples(x: Value, *sample: int | str) -> Value:
    """`x`, which must be one sample of this shape or a batch of them."""
    return shape(x, (BATCH, *sample), sample)


def batch(x: Value, *sample: int | str) -> Value:
    """As `samples`, but one sample becomes a batch of one. `ops.in_rank_of` undoes that."""
    if samples(x, *sample).rank == len(sample):
        return ops.unsqueeze(x, 0)
    return x


def axis(x: Value, dimension: int, sample_rank: int | None = None) -> int:
    """ONNX's number for a dimension that counts from 1, or from the end if it is negative.

    Where `x` has one axis more than `sample_rank`, the count starts after that batch axis.
    """
    if sample_rank is not None and x.known_shape is None:
        any_sample(x, sample_rank)
    if dimension < 0:
        result = x.rank + dimension
    elif sample_rank is not None and x.rank == sample_rank + 1:
        result = dimension
    else:
        result = dimension - 1
    if not 0 <= result < x.rank:
        raise Misfit(f"a tensor that has a dimension {dimension}", str(x))
    return result


def any_sample(x: Value, sample_rank: int) -> None:
    """If nothing is known of `x` yet, learn that its samples have this rank."""
    if x.known_shape is None and x.slot is not None:
        samples(x, *["D"] * sample_rank)


def known(x: Value, axis: int) -> int:
    """The size of an axis, which must not be free."""
    size = x.shape[axis]
    if isinstance(size, Free):
        raise NeedsSizes(f"the size of dimension {axis + 1} of its input, {x}")
    return size


def positive(size: Size, x: Value, wanted: str) -> Size:
    """A size of the module's output, which an input that is too small would take below 1."""
    if isinstance(size, int) and size < 1:
        raise Misfit(wanted, str(x))
    return size


def alike(*flows: Flow) -> list[Value]:
    """Tensors to combine element by element, each in the shape of the first.

    Torch7 does not broadcast, and asks only that they have equally many elements.
    """
    values = [tensor(flow) for flow in flows]
    shapes = [value.known_shape for value in values if value.known_shape is not None]
    for value in values:
        if shapes and value.known_shape is None and value.slot is not None:
            value.graph.inputs.learn_shape(value.slot, shapes[0])
    return [_in_shape_of(value, values[0]) for value in values]


def _in_shape_of(x: Value, first: Value) -> Value:
    if x.shape == first.shape:
        return x
    if are_equal_in_count(x.shape, first.shape):
        return ops.reshape_like(x, first)
    if may_be_equal(x.shape, first.shape):
        return x
    raise Misfit("tensors of one size", f"{first} and {x}")


def concatenated(values: list[Value], axis: int) -> Value:
    """Concatenate as Torch7 does, where a part need only have as many elements as its place."""
    parts = []
    for value in values:
        if axis < value.rank:
            place = with_size(values[0].shape, axis, value.shape[axis])
            if are_equal_in_count(value.shape, place):
                value = ops.reshape(value, place)
        parts.append(value)
    return ops.concat(parts, axis)
