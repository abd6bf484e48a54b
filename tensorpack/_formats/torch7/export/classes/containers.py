"""Classes that run other modules."""

from dataclasses import replace
from functools import partial

from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import on_tensor
from tensorpack._formats.torch7.export.faults import BadModule, Misfit, NeedsSizes
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.inputs import Length
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Size, difference, product
from tensorpack._formats.torch7.modules import BadWiring, GraphNode, wiring

_WEIGHT_NORM_EPSILON = 1e-4


def sequential(module: Module, flow: Flow) -> Flow:
    for child in module.children():
        flow = child.forward(flow)
    return flow


def decorator(module: Module, flow: Flow) -> Flow:
    """Also the wrappers that spread a batch over GPUs, whose replicas are all alike."""
    return module.wrapped().forward(flow)


def concat_table(module: Module, flow: Flow) -> Flow:
    return [child.forward(flow) for child in module.children()]


def parallel_table(module: Module, flow: Flow) -> Flow:
    children = module.children()
    items = expect.table(flow, len(children), Length.EXACT)
    return [child.forward(item) for child, item in zip(children, items, strict=False)]


def map_table(module: Module, flow: Flow) -> Flow:
    """Items beyond the stored modules go through clones of the first, which own their outputs."""
    children = module.children() or [module.child("module")]
    results: list[Flow] = []
    for number, item in enumerate(expect.table(flow)):
        child = children[number] if number < len(children) else children[0]
        module.trace.forget_outputs()
        results.append(child.forward(item))
    return results


def _branches(module: Module, flow: Flow) -> tuple[list[Value], int]:
    """Each branch's output, and the axis along which they are joined."""
    results = [child.forward(flow) for child in module.children()]
    if not results:
        raise BadModule("has no modules")
    outputs = [expect.tensor(result) for result in results]
    return outputs, expect.axis(outputs[0], module.count("dimension"))


def concat(module: Module, flow: Flow) -> Flow:
    return expect.concatenated(*_branches(module, flow))


def depth_concat(module: Module, flow: Flow) -> Flow:
    """As Concat, with each smaller branch centred among zeros."""
    outputs, axis = _branches(module, flow)
    first = outputs[0]
    margins: list[dict[int, tuple[int, int]]] = [{} for _ in outputs]
    for output in outputs:
        if output.rank != first.rank:
            raise Misfit("branches of one rank", f"{first} and {output}")
    for other_axis in range(first.rank):
        if other_axis != axis:
            gaps = _gaps([output.shape[other_axis] for output in outputs])
            for margin, gap in zip(margins, gaps, strict=True):
                margin[other_axis] = (gap // 2, gap - gap // 2)
    return ops.concat(list(map(ops.pad, outputs, margins)), axis)


def _gaps(sizes: list[Size]) -> list[int]:
    """How far each size falls short of the largest."""
    excesses = []
    for size in sizes:
        excess = difference(size, sizes[0])
        if excess is None:
            raise NeedsSizes("the sizes of its input, to centre its branches")
        excesses.append(excess)
    largest = max(excesses)
    return [largest - excess for excess in excesses]


@on_tensor
def parallel(module: Module, x: Value) -> Value:
    axis = expect.axis(x, module.count("inputDimension"))
    children = module.children()
    count = expect.known(x, axis)
    if count > len(children):
        raise Misfit(f"at most {len(children)} slices in dimension {axis + 1}", str(x))
    slices = [ops.select(x, axis, index).view_of(x, is_slice=True) for index in range(count)]
    outputs = [expect.tensor(result) for result in map(Module.forward, children, slices)]
    return expect.concatenated(outputs, expect.axis(outputs[0], module.count("outputDimension")))


@on_tensor
def bottle(module: Module, x: Value) -> Flow:
    """Run a module with the leading axes of its input folded into one."""
    folded = x.rank - module.count("nInputDim", 2) + 1
    if folded <= 1:
        return module.wrapped().forward(x)
    flat = ops.reshape(x, (product(x.shape[:folded]), *x.shape[folded:])).view_of(x)
    y = expect.tensor(module.wrapped().forward(flat))
    shape = (*x.shape[:folded], *y.shape[1:])
    sizes = ops.sizes_of(x, 0, folded)
    if y.rank > 1:
        sizes = ops.concat([sizes, ops.sizes_of(y, 1)], 0)
    return module.graph.add("Reshape", [y, sizes], shape)


@on_tensor
def inception(module: Module, x: Value) -> Value:
    batch = expect.batch(x, "C", "H", "W")
    return ops.in_rank_of(expect.tensor(module.wrapped().forward(batch)), x)


def weight_norm(module: Module, flow: Flow) -> Flow:
    """The inner module's weight is not stored, but is the direction `v` times the length `g`."""
    outputs, _ = module.stored_shape("v", rank=2)
    shape = module.sizes("viewOut")  # the weight's shape, with the axis of the outputs first
    axis = module.count("outputDim", 1) - 1
    if axis >= len(shape) or shape[0] != outputs:
        raise BadModule("has an outputDim or a viewOut that does not fit its weight")
    direction = module.weight("v")
    squares = ops.reduce("ReduceSum", direction * direction, 1, keep=True)
    scale = module.weight("g", [outputs, 1]) / ops.apply("Sqrt", squares + _WEIGHT_NORM_EPSILON)
    order = list(range(1, len(shape)))
    order.insert(axis, 0)
    weight = ops.transpose(module.weight("v", shape), order)
    weight = weight * ops.along(ops.reshape(scale, [outputs]), axis, len(shape))
    return replace(module.wrapped(), given_weights={"weight": weight}).forward(flow)


def graph_module(module: Module, flow: Flow) -> Flow:
    try:
        links = wiring(module.table)
    except BadWiring as error:
        raise BadModule(f"is not a sound graph ({error})") from None
    if links.input_count > 1:
        _check_length(flow, links.input_count)
    children = {child.table: child for child in reversed(module.children())}
    results: list[Flow] = []
    for number, node in enumerate(links.nodes):
        module.graph.spend(1)
        inputs = [flow] if number == links.input_node else [results[at] for at in node.inputs]
        result = inputs[0] if len(inputs) == 1 else inputs
        if node.module is not None:
            child = children.get(node.module) or module.inner(f"<node {number + 1}>", node.module)
            result = child.forward(result)
        results.append(module.trace.attempt(partial(_split, node, result)))
    return results[links.output_node]


def _split(node: GraphNode, flow: Flow) -> Flow:
    """What a node passes on, if it is one of those that `split` adds."""
    if node.select is not None:
        flow = expect.table(flow, node.select, Length.AT_LEAST)[node.select - 1]
    if node.split_count is not None:
        _check_length(flow, node.split_count)
    return flow


def _check_length(flow: Flow, count: int) -> None:
    if len(expect.table(flow, count, Length.EXACT)) != count:
        raise Misfit(f"a table of {count}", expect.flow_text(flow))
