"""Classes that rearrange a tensor, take a part of it, or reduce one of its axes.

A free first size is taken for a batch of more than one sample.
"""

import math

from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, on_tensor
from tensorpack._formats.torch7.export.faults import BadModule, Inexpressible, Misfit, NeedsSizes
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import (
    Free,
    Size,
    Sizes,
    product,
    sizes_text,
    with_size,
)
from tensorpack._formats.torch7.objects import View, positions


@on_tensor
def copy(_module: Module, x: Value) -> Value:
    return x.copy()


@on_tensor
def copy_to_type(module: Module, x: Value) -> Value:
    """The model has one type throughout, so a copy into a narrower type only rounds."""
    output = module.get("output")
    dtype = module.graph.dtype
    if not isinstance(output, View):
        return x.copy()
    if output.dtype.kind == "float" and output.dtype.bits >= dtype.bits:
        return x.copy()
    return ops.apply("Cast", ops.apply("Cast", x, to=output.dtype.code), to=dtype.code)


@on_tensor
def convert(module: Module, x: Value) -> Value:
    """Each letter of the two layouts names an axis, as in "bchw"."""
    before = str(module.get("inputShape"))
    after = str(module.get("outputShape"))
    if before == after:
        return x.copy()
    is_flattening = after == "bf" and before.startswith("b")
    is_transposition = sorted(before) == sorted(after) == sorted(set(before))
    if not is_flattening and not is_transposition:
        raise Inexpressible(f"converts {before!r:.20} to {after!r:.20}")
    expect.shape(x, tuple("N" if letter == "b" else "D" for letter in before))
    if is_flattening:
        return ops.reshape(x, (x.shape[0], product(x.shape[1:])))
    return ops.transpose(x, [before.index(letter) for letter in after])


def _viewed(x: Value, shape: Sizes) -> Value:
    return ops.reshape(x, shape).view_of(x)


@on_tensor
def view(module: Module, x: Value) -> Value:
    """Elements beyond those of `size` make a batch axis, as do axes before `numInputDims`."""
    sizes = module.sizes("size")
    sample_rank = module.sample_rank("numInputDims")
    if x.known_shape is None:
        _learn_sample(x, sizes, sample_rank)
    batch_rank = 0 if sample_rank is None else x.rank - sample_rank
    if batch_rank < 0:
        raise Misfit(f"at least {sample_rank} dimensions", str(x))
    times = _times_within(x, x.shape[batch_rank:], abs(math.prod(sizes)), sizes)
    count = product(x.shape[:batch_rank])
    shape: Sizes = tuple(times if size == -1 else size for size in sizes)
    if -1 not in sizes:
        if batch_rank == 0 and isinstance(times, Free) and not isinstance(x.shape[0], Free):
            raise NeedsSizes(f"the sizes of its input, {x}, to tell a batch from one sample")
        count = count * times
    if count != 1 or batch_rank:
        shape = (count, *shape)
    return _viewed(x, shape)


def _learn_sample(x: Value, sizes: list[int], sample_rank: int | None) -> None:
    """A network that starts by reshaping takes samples with that many elements, as one row."""
    if -1 not in sizes and sample_rank in (None, 1):
        expect.samples(x, math.prod(sizes))
    elif sample_rank is not None:
        expect.any_sample(x, sample_rank)


def _times_within(x: Value, shape: Sizes, count: int, sizes: list[int]) -> Size:
    """How many times `count` elements go into a part of the shape of `x`."""
    total = product(shape)
    if isinstance(total, int):
        if total % count:
            raise Misfit(f"a whole number of {sizes_text(sizes)}", str(x))
        return total // count
    per_sample = product(shape[1:])
    if per_sample == count:
        return shape[0]
    if isinstance(per_sample, int) and per_sample % count and count % per_sample:
        raise Misfit(f"a whole number of {sizes_text(sizes)}", str(x))
    return Free()


@on_tensor
def reshape(module: Module, x: Value) -> Value:
    """Without `batchMode`, the count of elements tells one sample from a batch."""
    sizes = module.sizes("size")
    if x.known_shape is None:
        _learn_sample(x, sizes, None)
    count = math.prod(sizes)
    first = x.shape[0]
    if module.get("batchMode") is not None:
        is_batch = module.flag("batchMode")
    elif isinstance(first, Free) or first == 1 or count < 0:
        is_batch = True
    elif isinstance(product(x.shape), Free):
        raise NeedsSizes(f"the sizes of its input, {x}, to tell a batch from one sample")
    else:
        is_batch = product(x.shape) != count
    batch = x.shape[:1] if is_batch else ()
    total = product(x.shape[len(batch) :])
    fits = isinstance(total, Free) or total == count or (count < 0 and total % count == 0)
    if not fits:
        raise Misfit(f"samples of {sizes_text(sizes)} elements", str(x))
    rest = total // abs(count)
    return _viewed(x, (*batch, *[rest if size == -1 else size for size in sizes]))


@on_tensor
def collapse(module: Module, x: Value) -> Value:
    sample_rank = module.sample_rank("nInputDim") or 0
    expect.any_sample(x, sample_rank)
    batch = x.shape[:1] if x.rank > sample_rank else ()
    return _viewed(x, (*batch, product(x.shape[len(batch) :])))


@on_tensor
def squeeze(module: Module, x: Value) -> Value:
    sample_rank = module.sample_rank("numInputDims")
    if module.has("dim"):
        candidates = [expect.axis(x, module.count("dim"), sample_rank)]
    else:
        has_batch = sample_rank is not None and x.rank == sample_rank + 1
        candidates = list(range(int(has_batch), x.rank))
    if isinstance(x.shape[0], Free) and 0 in candidates:
        candidates.remove(0)
    axes = [axis for axis in candidates if expect.known(x, axis) == 1]
    if len(axes) == x.rank:  # Torch7 has no tensor of rank 0
        axes = axes[1:]
    return ops.squeeze(x, *axes).view_of(x)


@on_tensor
def unsqueeze(module: Module, x: Value) -> Value:
    axis = module.count("pos") - 1 + _batch_rank(x, module.sample_rank("numInputDims"))
    if axis > x.rank:
        raise Misfit(f"at least {axis} dimensions", str(x))
    return ops.unsqueeze(x, axis).view_of(x)


def _batch_rank(x: Value, sample_rank: int | None) -> int:
    """How many axes come before those of a sample."""
    if sample_rank is None:
        return 0
    expect.any_sample(x, sample_rank)
    if x.rank < sample_rank:
        raise Misfit(f"at least {sample_rank} dimensions", str(x))
    return x.rank - sample_rank


@on_tensor
def transpose(module: Module, x: Value) -> Value:
    skipped = _batch_rank(x, module.sample_rank("numInputDims"))
    order = list(range(x.rank))
    for swap in positions(module.get("permutations")):
        dimensions = [one for one in positions(swap) if isinstance(one, float) and one.is_integer()]
        if len(dimensions) != 2 or min(dimensions) < 1:
            raise BadModule("has a permutation that is not a pair of dimensions")
        first = expect.axis(x, int(dimensions[0]) + skipped)
        second = expect.axis(x, int(dimensions[1]) + skipped)
        order[first], order[second] = order[second], order[first]
    return ops.transpose(x, order)


@on_tensor
def replicate(module: Module, x: Value) -> Value:
    axis = module.count("dim", 1) - 1
    sample_rank = module.sample_rank("ndim")
    if sample_rank is not None:
        expect.any_sample(x, sample_rank)
        if x.rank > sample_rank:
            axis += 1
    if axis > x.rank:
        raise Misfit(f"at least {axis} dimensions", str(x))
    return ops.repeat(x, axis, module.count("nfeatures")).view_of(x)


@on_tensor
def select(module: Module, x: Value) -> Value:
    index = module.integer("index")
    if index == 0:
        raise BadModule("has 0 for its index")
    axis = expect.axis(x, module.integer("dimension"))
    return ops.select(x, axis, index if index < 0 else index - 1)


@on_tensor
def narrow(module: Module, x: Value) -> Value:
    axis = expect.axis(x, module.integer("dimension"))
    index = module.integer("index")
    length = module.integer("length", 1)
    if index >= 0 and length >= 0:
        return ops.narrow(x, axis, index - 1, length)
    if index >= 0:  # a length of -1 runs to the end
        return ops.narrow(x, axis, index - 1, x.shape[axis] - index + length + 2)
    # With a negative index, nn drops `length` slices from the end, whatever the index is.
    if length < 0:
        length = expect.known(x, axis) - index + length + 2
    return ops.narrow(x, axis, 0, x.shape[axis] - length)


def _reduced_axis(module: Module, x: Value) -> int:
    return expect.axis(x, module.integer("dimension", 1), module.sample_rank("nInputDims"))


def extreme(op: str) -> Forward:
    return on_tensor(lambda module, x: ops.reduce(op, x, _reduced_axis(module, x)))


@on_tensor
def sum_or_mean(module: Module, x: Value) -> Value:
    is_mean = module.flag("sizeAverage", default=module.kind == "nn.Mean")
    keep = not module.flag("squeeze", default=True)
    return ops.reduce("ReduceMean" if is_mean else "ReduceSum", x, _reduced_axis(module, x), keep)


@on_tensor
def arg_max(module: Module, x: Value) -> Value:
    dimension = module.count("dim", 1)
    if x.rank > module.count("nInputDim", x.rank):
        dimension += 1
    axis = expect.axis(x, dimension)
    shape = with_size(x.shape, axis) or (1,)
    from_zero = module.graph.add("ArgMax", [x], shape, axis=axis, keepdims=int(x.rank == 1))
    return ops.apply("Cast", from_zero, to=module.graph.dtype.code) + 1


@on_tensor
def constant(module: Module, x: Value) -> Value:
    value = module.weight("value")
    sample_rank = module.sample_rank("nInputDim")
    if sample_rank is None or _batch_rank(x, sample_rank) == 0:
        return value
    sizes = ops.concat([ops.sizes_of(x, 0, 1), ops.sizes_of(value)], 0)
    return module.graph.add("Expand", [value, sizes], (x.shape[0], *value.shape))
