"""The ONNX graph that a trace builds, and the values that flow through it."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import NoteLog
from tensorpack._formats.torch7.export.faults import Inexpressible, NeedsSizes, TooLarge
from tensorpack._formats.torch7.export.sizes import (
    MAX_ELEMENTS,
    MAX_RANK,
    Size,
    Sizes,
    known_product,
    sizes_text,
)
from tensorpack._tensor.core import Tensor

if TYPE_CHECKING:
    from tensorpack._formats.torch7.export.inputs import Inputs, Slot

INT64 = BY_NAME["int64"]
_SIBLINGS_PER_STEP = 100
_INPUTS_PER_STEP = 10
_ELEMENTS_PER_STEP = 100


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Value:
    """A Torch7 tensor during a trace. `+`, `-`, `*` and `/` add nodes, and broadcast.

    Torch7's tensors can be overwritten, and ONNX's cannot. So a value stands for a tensor, and its
    `name` for what the tensor holds by now.
    """

    graph: "Graph"
    name: str
    known_shape: Sizes | None  # None until the rank is known
    slot: "Slot | None" = None  # the network's input whose shape this value has
    # The tensor whose memory this is a view of, and the views of this tensor's memory.
    base: "Value | None" = None
    views: list["Value"] = field(default_factory=list)
    is_slice: bool = False  # the slices of one base do not overlap
    is_overwritten: bool = False  # through another view, so that `name` is out of date
    serial: int = field(init=False)  # later values have higher numbers

    def __post_init__(self) -> None:
        self.serial = self.graph.next_serial()

    @property
    def shape(self) -> Sizes:
        if self.known_shape is None:
            raise NeedsSizes("the shape of its input")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def read(self) -> str:
        """The name under which a node can read the tensor."""
        if self.is_overwritten:
            raise Inexpressible("reads a tensor that was changed in place through another view")
        return self.name

    def copy(self) -> "Value":
        """A tensor with the same elements in memory of its own. It takes no node."""
        return Value(self.graph, self.read(), self.known_shape, self.slot)

    def view_of(self, base: "Value", is_slice: bool = False) -> "Value":
        """Mark this new value as sharing the memory of `base`, and return it."""
        self.base = base
        self.is_slice = is_slice
        base.views.append(self)
        return self

    def overwrite(self, new: "Value") -> "Value":
        """Give this tensor the elements of `new`, as a module that works in place does."""
        self.name = new.read()
        self.known_shape = new.known_shape
        self.slot = new.slot
        self.is_overwritten = False
        outdated = list(self.views)
        view = self
        while view.base is not None:
            view.base.is_overwritten = True
            siblings = [other for other in view.base.views if other is not view]
            self.graph.spend(1 + len(siblings) // _SIBLINGS_PER_STEP)
            outdated += [other for other in siblings if not (other.is_slice and view.is_slice)]
            view = view.base
        while outdated:
            self.graph.spend(1)
            other = outdated.pop()
            other.is_overwritten = True
            outdated += other.views
        return self

    def __add__(self, other: "Value | float") -> "Value":
        return self.graph.broadcast("Add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.graph.broadcast("Sub", self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.graph.broadcast("Mul", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.graph.broadcast("Div", self, other)

    def __pow__(self, other: float) -> "Value":
        return self.graph.broadcast("Pow", self, other)

    def __str__(self) -> str:
        return "a tensor" if self.known_shape is None else sizes_text(self.known_shape)


# What passes between modules: a tensor, or a table of such things.
Flow: TypeAlias = "Value | list[Flow]"


class Graph:
    """Nodes in the order in which they run, and the weights that they read.

    No value gets a `reserved` name. `spend` is told of all work, and raises when there has been
    too much.
    """

    def __init__(
        self, dtype: DType, inputs: "Inputs", reserved: Container[str], spend: Callable[[int], None]
    ) -> None:
        self.dtype = dtype
        self.inputs = inputs
        self.spend = spend
        self.input_names: set[str] = set()
        self.nodes: list[Node] = []
        self.producers: dict[str, str] = {}  # the operator that gives each value
        self.weights: dict[str, Tensor] = {}
        self.log = NoteLog()
        self.scope = ""  # the place of the running module, with which new names start
        self._names: set[str] = set()
        self._unique = UniqueNames(lambda name: name in self._names or name in reserved)
        self._constants: dict[Hashable, str] = {}
        self._serial = 0

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def new_name(self, wanted: str) -> str:
        name = self._unique.free(wanted)
        self._names.add(name)
        return name

    def add(
        self, op: str, inputs: Sequence[Value | None], shape: Sizes | None, **attributes: Any
    ) -> Value:
        """Add a node whose output has `shape`. None stands for an optional input left out."""
        self.spend(1 + len(inputs) // _INPUTS_PER_STEP)
        if shape is not None and (len(shape) > MAX_RANK or known_product(shape) > MAX_ELEMENTS):
            raise TooLarge(f"would make a tensor of {sizes_text(shape):.200}")
        names = ["" if value is None else value.read() for value in inputs]
        output = self.new_name(f"{self.scope}/{op}")
        self.nodes.append(Node(op, names, [output], attributes))
        self.producers[output] = op
        return Value(self, output, shape)

    def second_output(self, node: Node, shape: Sizes) -> Value:
        """The indices that MaxPool and TopK can give beside their values."""
        if len(node.outputs) == 1:
            node.outputs.append(self.new_name(f"{node.outputs[0]}/indices"))
        return Value(self, node.outputs[1], shape)

    def broadcast(self, op: str, first: Value, second: Value | float) -> Value:
        """Add a node of two operands, whose shapes the caller has checked."""
        if isinstance(second, Value):
            return self.add(op, [first, second], _broadcast_shape(first.shape, second.shape))
        result = self.add(op, [first, self.constant(second)], first.known_shape)
        result.slot = first.slot
        return result

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Value:
        """A Constant node, of the network's type unless another is given."""
        self.spend(np.size(values) // _ELEMENTS_PER_STEP)
        array = _in_type(np.asarray(values), dtype or self.dtype)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.add("Constant", [], array.shape, value=array).name
        return Value(self, self._constants[key], array.shape)

    def integers(self, values: ArrayLike) -> Value:
        return self.constant(values, INT64)


def _in_type(values: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        result = values.astype(dtype.numpy)
    # Torch7 itself rounds a module's settings to float32, but never to float16.
    if dtype.name == "float16" and (np.isinf(result) != np.isinf(values)).any():
        raise Inexpressible("has a setting that is too large for float16")
    return result


def _broadcast_shape(first: Sizes, second: Sizes) -> Sizes:
    rank = max(len(first), len(second))
    padded_first = (1,) * (rank - len(first)) + first
    padded_second = (1,) * (rank - len(second)) + second
    return tuple(map(_broadcast_size, padded_first, padded_second))


def _broadcast_size(first: Size, second: Size) -> Size:
    second_says_more = first == 1 or (isinstance(second, int) and second != 1)
    return second if second_says_more else first
