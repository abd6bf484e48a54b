"""Follow a network's `forward`, first to learn what it takes, and then to build its graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorpack._base.dtypes import DType
from tensorpack._base.errors import TensorPackError
from tensorpack._formats.torch7.export.classes import CLASSES
from tensorpack._formats.torch7.export.faults import (
    Fault,
    Inexpressible,
    Misfit,
    NeedsSizes,
    TooLarge,
)
from tensorpack._formats.torch7.export.find import Network
from tensorpack._formats.torch7.export.graph import Flow, Graph, Node, Value
from tensorpack._formats.torch7.export.inputs import Assumption, Inputs
from tensorpack._formats.torch7.export.module import Module, title
from tensorpack._formats.torch7.export.sizes import Sizes, sizes_text
from tensorpack._formats.torch7.export.weights import Weights
from tensorpack._formats.torch7.objects import Function, Table
from tensorpack._source.names import valid_name

MAX_DEPTH = 80  # each level takes up to ten of Python's thousand frames
# A step is a module that runs or a node that is added. A few kilobytes of shared containers can
# hold more of those than any machine can trace.
MAX_STEPS = 200_000
_ENTRIES_PER_STEP = 100  # of a module's fields, and of a table that it takes


@dataclass(frozen=True)
class Traced:
    """A finished graph, with its tables of inputs and outputs flattened depth first."""

    graph: Graph
    inputs: list[Value]
    outputs: list[Value]


class Budget:
    """The work that all the traces of one network may take together."""

    def __init__(self, is_unlimited: bool) -> None:
        self._is_unlimited = is_unlimited
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS and not self._is_unlimited:
            raise TooLarge(f"takes the export past its limit of {MAX_STEPS:,} steps")


class Trace:
    """One pass through a network."""

    def __init__(self, network: Network, weights: Weights, graph: Graph) -> None:
        self.network = network
        self.weights = weights
        self.graph = graph
        # For unpooling: the input, the output and the node of each max pooling.
        self.poolings: dict[Table, tuple[Value, Value, Node]] = {}
        self._outputs: dict[Table, Value] = {}
        self._depth = 0

    def run(self) -> Traced:
        flow, inputs = self.graph.inputs.enter(self.graph)
        result = Module(self, self.network.root, self.network.place).forward(flow)
        return Traced(self.graph, inputs, self.flattened(result))

    def forward(self, module: Module, flow: Flow) -> Flow:
        outer_scope = self.graph.scope
        self.graph.scope = valid_name(module.place)
        self._depth += 1
        try:
            return self.attempt(lambda: self._run_class(module, flow))
        except Fault as fault:
            fault.module = fault.module or title(module.place, module.table)
            raise
        finally:
            self._depth -= 1
            self.graph.scope = outer_scope

    def attempt(self, step: Callable[[], Flow]) -> Flow:
        """While the inputs are being learned, a step that fails gives a value of no known shape.

        The trace goes on, since the modules in other branches may have something to teach.
        """
        try:
            return step()
        except Fault as fault:
            if isinstance(fault, TooLarge) or not self.graph.inputs.is_learning:
                raise
            return Value(self.graph, "", None)

    def _run_class(self, module: Module, flow: Flow) -> Flow:
        entries = len(module.table.pairs) + (len(flow) if isinstance(flow, list) else 0)
        self.graph.spend(1 + entries // _ENTRIES_PER_STEP)
        if self._depth > MAX_DEPTH:
            raise TooLarge(f"lies more than {MAX_DEPTH} containers deep")
        if module.kind not in CLASSES:
            raise Inexpressible("is of a class that tensorpack cannot export")
        has_own_code = any(
            isinstance(module.get(name), Function) for name in ("forward", "updateOutput")
        )
        if has_own_code and module.kind != "nn.Copy":  # Copy's own function changes nothing
            raise Inexpressible("has a Lua function in place of the forward pass of its class")
        start = self.graph.next_serial()
        result = CLASSES[module.kind](module, flow)
        if isinstance(result, Value) and result.serial > start and result.base is None:
            return self._in_own_output(module.table, result)
        return result

    def _in_own_output(self, table: Table, result: Value) -> Value:
        """A module has one output tensor, so a second run overwrites the result of the first."""
        output = self._outputs.setdefault(table, result)
        return result if output is result else output.overwrite(result)

    def forget_outputs(self) -> None:
        """Let the modules that run next act as clones, which have output tensors of their own."""
        self._outputs.clear()

    def flattened(self, flow: Flow) -> list[Value]:
        """The tensors in nested tables, depth first."""
        values = []
        pending = [flow]
        while pending:
            self.graph.spend(1)
            item = pending.pop()
            if isinstance(item, Value):
                values.append(item)
            else:
                pending += reversed(item)
        return values


class Tracer:
    """Makes as many traces of a network as it takes."""

    def __init__(self, network: Network, weights: Weights, dtype: DType) -> None:
        self._network = network
        self._weights = weights
        self._source = weights.source
        self._dtype = dtype
        self._budget = Budget(self._source.options.no_limit)

    def with_shapes(self, shapes: Sequence[Sizes]) -> Traced:
        """The graph for inputs of these shapes."""
        try:
            inputs = self._learn(Assumption.BATCH)
            inputs.assign(self._source.name, shapes)
            return self._finish(inputs)
        except Fault as fault:
            raise self._refusal(fault, shapes) from None

    def without_shapes(self) -> Traced:
        """The graph under the first assumption about the inputs that the network allows."""
        errors = []
        for assumption in Assumption:
            shapes: list[Sizes] = []
            try:
                inputs = self._learn(assumption)
                shapes = [slot.shape for slot in inputs.tensors() if slot.shape]
                inputs.check_lengths()
                return self._finish(inputs)
            except Fault as fault:
                errors.append(self._refusal(fault, shapes))
                if not isinstance(fault, Misfit):
                    break
        raise errors[0]

    def _trace(self, inputs: Inputs) -> Traced:
        graph = Graph(self._dtype, inputs, self._source.tensors, self._budget.spend)
        return Trace(self._network, self._weights, graph).run()

    def _learn(self, assumption: Assumption) -> Inputs:
        inputs = Inputs(assumption)
        lessons = -1
        while inputs.lessons > lessons:
            lessons = inputs.lessons
            self._trace(inputs)
        inputs.is_learning = False
        return inputs

    def _finish(self, inputs: Inputs) -> Traced:
        traced = self._trace(inputs)
        if any(value.known_shape is None for value in traced.inputs):
            raise NeedsSizes("the shape of its input")
        if not traced.outputs:
            raise Inexpressible("gives an empty table")
        if any(value.is_overwritten for value in traced.outputs):
            raise Inexpressible("gives a tensor that was changed in place through another view")
        return traced

    def _refusal(self, fault: Fault, shapes: Sequence[Sizes]) -> TensorPackError:
        module = fault.module or title(self._network.place, self._network.root)
        cause = f"{module} {fault.clause}"
        if shapes and isinstance(fault, Misfit):
            cause += f" when the network's input is {', '.join(map(sizes_text, shapes))}"
        return self._source.error(cause, fault.code, fault.advice)
