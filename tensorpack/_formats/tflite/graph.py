"""A model's subgraphs, with their tensors and their operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tensorpack._formats.tflite.flatbuffer import Table
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape

# The fields of Model.
_OPERATOR_CODES = 1
_SUBGRAPHS = 2
_BUFFERS = 4
# The operators that say something of their constants, by their codes.
_OPERATORS = {
    3: "CONV_2D",
    4: "DEPTHWISE_CONV_2D",
    6: "DEQUANTIZE",
    7: "EMBEDDING_LOOKUP",
    9: "FULLY_CONNECTED",
    22: "RESHAPE",
    39: "TRANSPOSE",
    67: "TRANSPOSE_CONV",
    114: "QUANTIZE",
    124: "DENSIFY",
    132: "CONV_3D",
}


class Buffers:
    """The runs of bytes that hold the constants and the metadata."""

    def __init__(self, source: Source, model: Table) -> None:
        self._file = source.file
        self._model = model

    def place(self, index: int) -> tuple[int, int]:
        """A buffer's start and size. In a model of over 2 GB, it lies after the flatbuffer."""
        if index == 0:  # This one is kept empty, for tensors that have no values.
            return 0, 0
        buffer = self._model.table_at(_BUFFERS, index)
        offset, size = buffer.number(1, "Q"), buffer.number(2, "Q")
        if offset <= 1:
            return buffer.vector(0, 1)
        self._file.check_range(offset, size)
        return offset, size


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor of a subgraph, which is a constant if the file has its values."""

    name: str
    type_code: int
    shape: Shape
    start: int
    size: int
    quantization: Table
    sparsity: Table
    is_in_another_file: bool


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # "" for most built-in operators
    inputs: tuple[int, ...]  # positions among the variables; -1 is an input that is not given
    outputs: tuple[int, ...]
    options: Table
    custom_size: int


@dataclass(frozen=True)
class Subgraph:
    variables: list[Variable]
    operators: list[Operator]
    inputs: tuple[int, ...]

    def at(self, index: int) -> Variable | None:
        return self.variables[index] if 0 <= index < len(self.variables) else None

    def input_of(self, operator: Operator, position: int) -> Variable | None:
        return self.at(operator.inputs[position]) if position < len(operator.inputs) else None

    @cached_property
    def makers(self) -> dict[Variable | None, Operator]:
        """The operator that computes each variable."""
        makers = {self.at(index): op for op in self.operators for index in op.outputs}
        makers.pop(None, None)
        return makers

    def constants(self) -> list[Variable]:
        """A constant with no elements has no bytes, but nothing else gives it a value either."""
        given = {*self.makers, *map(self.at, self.inputs)}
        return [
            variable
            for variable in self.variables
            if variable.size
            or variable.is_in_another_file
            or ((0 in variable.shape or variable.sparsity) and variable not in given)
        ]


def subgraphs(source: Source, model: Table, buffers: Buffers) -> Iterator[Subgraph]:
    operator_names = dict(enumerate(map(_operator_name, model.tables(_OPERATOR_CODES))))
    for number, subgraph in enumerate(model.tables(_SUBGRAPHS)):
        prefix = f"subgraph_{number}/" if number else ""
        variables = [
            _variable(tensor, f"{prefix}tensor_{index}", buffers)
            for index, tensor in enumerate(subgraph.tables(0))
        ]
        operators = [_operator(operator, operator_names) for operator in subgraph.tables(3)]
        yield Subgraph(variables, operators, inputs=subgraph.integers(1))


def _operator_name(code: Table) -> str:
    """Codes outgrew their first field, of one byte. The larger of the two fields is true."""
    return code.text(1) or _OPERATORS.get(max(code.number(0, "b"), code.number(3, "i")), "")


def _variable(tensor: Table, name_if_none: str, buffers: Buffers) -> Variable:
    start, size = buffers.place(tensor.number(2, "I"))
    return Variable(
        name=tensor.text(3) or name_if_none,
        type_code=tensor.number(1, "b"),
        shape=tensor.integers(0),
        start=start,
        size=size,
        quantization=tensor.table(4),
        sparsity=tensor.table(6),
        is_in_another_file=tensor.number(10, "I") != 0,
    )


def _operator(operator: Table, names: dict[int, str]) -> Operator:
    _, custom_size = operator.vector(5, 1)
    return Operator(
        name=names.get(operator.number(0, "I"), ""),
        inputs=operator.integers(1),
        outputs=operator.integers(2),
        options=operator.table(4),
        custom_size=max(custom_size, operator.number(10, "Q")),
    )
