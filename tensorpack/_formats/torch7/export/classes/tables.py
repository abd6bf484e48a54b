"""Classes that take a table apart, put one together, or combine its tensors."""

import functools

from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, on_tensor
from tensorpack._formats.torch7.export.faults import BadModule, Inexpressible, Misfit
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.inputs import Length
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Free, may_be_equal, product

_COSINE_EPSILON = 1e-12


def identity(_module: Module, flow: Flow) -> Flow:
    return flow


def _combined(op: str, items: list[Flow]) -> Value:
    first, *others = expect.alike(*items)
    return functools.reduce(functools.partial(first.graph.broadcast, op), others, first.copy())


def combine_all(op: str) -> Forward:
    return lambda _module, flow: _combined(op, expect.table(flow))


def combine_two(op: str) -> Forward:
    return lambda _module, flow: _combined(op, list(expect.pair(flow)))


def add_table(module: Module, flow: Flow) -> Flow:
    items = expect.table(flow)
    total = _combined("Add", items)
    return expect.tensor(items[0]).overwrite(total) if module.flag("inplace") else total


def add_tensor_table(_module: Module, flow: Flow) -> Flow:
    addend, items = expect.table(flow, 2, Length.EXACT)[:2]
    return [_combined("Add", [addend, item]) for item in expect.table(items)]


def join_table(module: Module, flow: Flow) -> Flow:
    values = [expect.tensor(item) for item in expect.table(flow)]
    sample_rank = module.sample_rank("nInputDims")
    axes = [expect.axis(value, module.integer("dimension"), sample_rank) for value in values]
    return expect.concatenated(values, axes[0])


@on_tensor
def split_table(module: Module, x: Value) -> Flow:
    axis = expect.axis(x, module.integer("dimension"), module.sample_rank("nInputDims"))
    indices = range(expect.known(x, axis))
    return [ops.select(x, axis, index).view_of(x, is_slice=True) for index in indices]


def select_table(module: Module, flow: Flow) -> Flow:
    if isinstance(module.get("index"), str):
        raise Inexpressible("takes a table that has names for keys")
    index = module.integer("index")
    if index == 0:
        raise BadModule("has 0 for its index")
    if index < 0:
        return expect.table(flow, -index)[index]
    return expect.table(flow, index, Length.AT_LEAST)[index - 1]


def narrow_table(module: Module, flow: Flow) -> Flow:
    start = module.count("offset") - 1
    stop = start + module.count("length", 1)
    return expect.table(flow, stop, Length.AT_LEAST)[start:stop]


def flatten_table(module: Module, flow: Flow) -> Flow:
    return list(module.trace.flattened(expect.table(flow)))


def reverse_table(_module: Module, flow: Flow) -> Flow:
    return expect.table(flow)[::-1]


def zip_table(module: Module, flow: Flow) -> Flow:
    rows = [expect.table(item) for item in expect.table(flow)]
    if len({len(row) for row in rows}) > 1:
        raise Misfit("tables of one length", expect.flow_text(flow))
    module.graph.spend(len(rows) * len(rows[0]))
    return [list(column) for column in zip(*rows, strict=True)]


def zip_one_to_many(module: Module, flow: Flow) -> Flow:
    one, many = expect.table(flow, 2, Length.EXACT)[:2]
    items = expect.table(many)
    module.graph.spend(len(items))
    return [[one, item] for item in items]


def just_element(_module: Module, flow: Flow) -> Flow:
    return expect.table(flow, 1, Length.EXACT)[0]


def just_table(_module: Module, flow: Flow) -> Flow:
    return [flow]


def _vector_pair(flow: Flow) -> tuple[Value, Value]:
    first, second = expect.pair(flow)
    if second.known_shape is None:
        expect.samples(first, "D")
    first, second = expect.alike(first, second)
    return expect.samples(first, "D"), second


def _dot(first: Value, second: Value) -> Value:
    return ops.reduce("ReduceSum", first * second, first.rank - 1)


def dot_product(_module: Module, flow: Flow) -> Flow:
    return _dot(*_vector_pair(flow))


def cosine_distance(_module: Module, flow: Flow) -> Flow:
    first, second = _vector_pair(flow)
    first_length = ops.apply("Sqrt", _dot(first, first) + _COSINE_EPSILON)
    second_length = ops.apply("Sqrt", _dot(second, second) + _COSINE_EPSILON)
    return _dot(first, second) / (first_length * second_length)


def pairwise_distance(module: Module, flow: Flow) -> Flow:
    first, second = _vector_pair(flow)
    power = module.number("norm", 2)
    if not 0 < power < float("inf"):
        raise Inexpressible(f"has the norm {power:g}")
    powers = ops.apply("Abs", first - second) ** power
    return ops.reduce("ReduceSum", powers, first.rank - 1) ** (1 / power)


def matrix_product(module: Module, flow: Flow) -> Flow:
    first, second = expect.pair(flow)
    if expect.samples(first, "R", "C").rank != expect.samples(second, "R", "C").rank:
        raise Misfit("two matrices or two batches of them", expect.flow_text(flow))
    if module.flag("transA"):
        first = ops.swap_last_axes(first)
    if module.flag("transB"):
        second = ops.swap_last_axes(second)
    return ops.matmul(first, second)


def matrix_vector_product(module: Module, flow: Flow) -> Flow:
    matrix, vector = expect.pair(flow)
    if expect.samples(matrix, "R", "C").rank != expect.samples(vector, "D").rank + 1:
        raise Misfit("a matrix and a vector, or a batch of each", expect.flow_text(flow))
    if module.flag("trans"):
        matrix = ops.swap_last_axes(matrix)
    return ops.squeeze(ops.matmul(matrix, ops.unsqueeze(vector, vector.rank)), vector.rank)


def mixture_table(module: Module, flow: Flow) -> Flow:
    """The sum of the experts, each weighted by its gate."""
    gates, experts = expect.table(flow, 2, Length.EXACT)[:2]
    gates = expect.samples(expect.tensor(gates), "E")
    axis = module.count("dim", gates.rank) - 1
    if not isinstance(experts, Value):
        parts = expect.alike(*expect.table(experts))
        axis = gates.rank - 1
        experts = ops.concat([ops.unsqueeze(part, axis) for part in parts], axis)
    wanted_gates = experts.shape[: gates.rank - 1] + experts.shape[axis : axis + 1]
    if axis < gates.rank - 1 or not may_be_equal(gates.shape, wanted_gates):
        raise Misfit("one gate for each expert", f"{gates} and {experts}")
    for other_axis in range(gates.rank - 1, experts.rank):
        if other_axis != axis:
            gates = ops.unsqueeze(gates, other_axis)
    return ops.reduce("ReduceSum", experts * gates, axis)


def index(module: Module, flow: Flow) -> Flow:
    x, indices = expect.pair(flow)
    expect.shape(indices, ("L",))
    return ops.take(x, expect.axis(x, module.count("dimension")), indices)


def masked_select(module: Module, flow: Flow) -> Flow:
    x, mask = expect.alike(*expect.pair(flow))
    is_chosen = ops.greater(ops.reshape(mask, [product(mask.shape)]), 0)
    return module.graph.add("Compress", [x, is_chosen], (Free(),))
