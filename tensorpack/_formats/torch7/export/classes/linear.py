"""Classes that multiply by a weight, add one, or look a row of one up."""

import math

from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import on_tensor
from tensorpack._formats.torch7.export.faults import Inexpressible, Misfit, NeedsSizes
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.inputs import BATCH, Assumption
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Free, may_be_equal, product, sizes_text

_COSINE_EPSILON = 1e-12
_RENORM_EPSILON = 1e-7


def _affine(module: Module, x: Value, weight: Value, outputs: int, inputs: int) -> Value:
    rows = expect.batch(x, inputs)
    bias = module.optional_weight("bias", [outputs])
    operands = [rows, weight] if bias is None else [rows, weight, bias]
    y = module.graph.add("Gemm", operands, (rows.shape[0], outputs), transB=1)
    return ops.in_rank_of(y, x)


@on_tensor
def linear(module: Module, x: Value) -> Value:
    return _affine(module, x, module.weight("weight"), *module.stored_shape("weight", rank=2))


@on_tensor
def linear_weight_norm(module: Module, x: Value) -> Value:
    outputs, inputs = module.stored_shape("v", rank=2)
    if not module.flag("train", default=True):  # `evaluate` has stored the weight
        return _affine(module, x, module.weight("weight", [outputs, inputs]), outputs, inputs)
    direction = module.weight("v")
    length = ops.clip(_length(direction, 1), module.number("eps", 1e-16), math.inf)
    weight = direction * (module.weight("g", [outputs, 1]) / length)
    return _affine(module, x, weight, outputs, inputs)


def _length(x: Value, axis: int, keep: bool = True) -> Value:
    return ops.apply("Sqrt", ops.reduce("ReduceSum", x * x, axis, keep))


@on_tensor
def partial_linear(module: Module, x: Value) -> Value:
    """Only the outputs that `partition` lists. The weight is that of an inner LookupTable."""
    expect.shape(x, (BATCH, module.count("inputsize")))
    module.stored_shape("partition", rank=1)
    chosen = module.weight("partition")
    y = expect.tensor(module.child("network").forward([x, chosen]))
    if not module.has("bias"):
        return y
    return y + ops.take(module.weight("bias", [module.count("outputsize")]), 0, chosen)


def bilinear(module: Module, flow: Flow) -> Flow:
    outputs, first_size, second_size = module.stored_shape("weight", rank=3)
    first, second = expect.pair(flow)
    expect.shape(first, (BATCH, first_size))
    expect.shape(second, (BATCH, second_size))
    if not may_be_equal(first.shape[:1], second.shape[:1]):
        raise Misfit("batches of one size", f"{first} and {second}")
    products = ops.matmul(first, module.weight("weight")) * second
    y = ops.swap_last_axes(ops.reduce("ReduceSum", products, 2))
    return y + module.weight("bias", [outputs]) if module.has("bias") else y


@on_tensor
def cosine(module: Module, x: Value) -> Value:
    _, inputs = module.stored_shape("weight", rank=2)
    rows = expect.batch(x, inputs)
    columns = ops.swap_last_axes(module.weight("weight"))
    y = ops.matmul(rows, columns) / (_length(columns, 0) + _COSINE_EPSILON)
    return ops.in_rank_of(y / (_length(rows, 1) + _COSINE_EPSILON), x)


@on_tensor
def euclidean(module: Module, x: Value) -> Value:
    """Also WeightedEuclidean, which has a `diagCov`."""
    shape = module.stored_shape("weight", rank=2)
    gaps = ops.unsqueeze(expect.samples(x, shape[0]), x.rank) - module.weight("weight")
    if module.has("diagCov"):
        gaps = gaps * module.weight("diagCov", shape)
    return _length(gaps, x.rank - 1, keep=False)


@on_tensor
def mul(module: Module, x: Value) -> Value:
    return ops.apply("Mul", x, module.weight("weight", [1]))


@on_tensor
def add(module: Module, x: Value) -> Value:
    if module.flag("scalar"):
        return ops.apply("Add", x, module.weight("bias", [1]))
    return x + _for_each_sample(module, "bias", x)


@on_tensor
def cadd(module: Module, x: Value) -> Value:
    return x + _expandable(module, "bias", x)


@on_tensor
def cmul(module: Module, x: Value) -> Value:
    return x * _expandable(module, "weight", x)


def _expandable(module: Module, name: str, x: Value) -> Value:
    """A weight of the input's rank is repeated along its axes of size 1."""
    shape = module.stored_shape(name)
    pattern = tuple("D" if size == 1 else size for size in shape)
    if x.known_shape is None and shape[0] == 1 < len(shape):
        expect.shape(x, (BATCH, *pattern[1:]))
    if x.known_shape is None or len(shape) != x.rank or product(x.shape) == math.prod(shape):
        return _for_each_sample(module, name, x)
    expect.shape(x, pattern)
    return module.weight(name)


def _for_each_sample(module: Module, name: str, x: Value) -> Value:
    """A weight with as many elements as the input or as each of its samples, in that shape."""
    shape = module.stored_shape(name)
    if x.known_shape is None or may_be_equal(x.shape[1:], shape):
        expect.samples(x, *shape)
        return module.weight(name)
    for sizes in (x.shape, x.shape[1:]):
        if product(sizes) == math.prod(shape):
            return ops.reshape(module.weight(name), sizes or [1])
    if math.prod(shape) == 1:
        return module.weight(name, [1])
    if isinstance(product(x.shape[1:]), Free):
        raise NeedsSizes(f"the sizes of its input, {x}")
    raise Misfit(f"{sizes_text((BATCH, *shape))} or {sizes_text(shape)}", str(x))


def _indices(module: Module, x: Value) -> Value:
    if module.graph.inputs.assumption is Assumption.BATCH_OF_SINGLE_INDICES:
        return expect.shape(x, (BATCH,), (BATCH, "L"))
    return expect.samples(x, "L")


@on_tensor
def lookup_table(module: Module, x: Value) -> Value:
    module.stored_shape("weight", rank=2)
    return _within_max_norm(module, ops.take(module.weight("weight"), 0, _indices(module, x)))


@on_tensor
def lookup_table_mask_zero(module: Module, x: Value) -> Value:
    """The index 0 gives zeros, whatever the weight's first row holds."""
    rows, _ = module.stored_shape("weight", rank=2)
    weight = ops.pad(ops.narrow(module.weight("weight"), 0, 1, rows - 1), {0: (1, 0)})
    return _within_max_norm(module, ops.take(weight, 0, _indices(module, x), first=0))


def _within_max_norm(module: Module, rows: Value) -> Value:
    if not module.has("maxNorm"):
        return rows
    limit = module.number("maxNorm")
    power = module.number("normType", 2)
    if not 0 < power < math.inf:
        raise Inexpressible(f"has the norm {power:g}")
    powers = ops.apply("Abs", rows) ** power
    norms = ops.reduce("ReduceSum", powers, rows.rank - 1, keep=True) ** (1 / power)
    shrinkage = module.graph.constant(limit) / (norms + _RENORM_EPSILON)
    return rows * ops.where(ops.greater(norms, limit), shrinkage, 1)


@on_tensor
def one_hot(module: Module, x: Value) -> Value:
    count = module.count("outputSize")
    if x.known_shape is None:
        _indices(module, x)
    graph = module.graph
    # OneHot takes any index without complaint, so each is first looked up among the valid ones.
    bounds = [graph.integers(0), graph.integers(count), graph.integers(1)]
    from_zero = ops.take(graph.add("Range", bounds, (count,)), 0, x)
    settings = [graph.integers(count), graph.integers([0, 1])]
    ones = graph.add("OneHot", [from_zero, *settings], (*x.shape, count))
    return ops.apply("Cast", ones, to=graph.dtype.code)


def char_rnn_one_hot(module: Module, flow: Flow) -> Flow:
    """char-rnn's own class takes only a vector, with an index for each sample."""
    return one_hot(module, expect.shape(expect.tensor(flow), (BATCH,)))
