"""TensorFlow Lite's models (.tflite): the constant tensors of every subgraph.

- `flatbuffer` reads the encoding, and `graph` the tensors and operators that are in it.
- `values` makes a constant's lazy tensor, with `sparsity` for one that is sparse.
- `layers` says what a constant is to the operator that uses it.

Field numbers are the positions in TensorFlow Lite's schema.fbs.
"""

from collections.abc import Container

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Topic
from tensorpack._formats.table import Abilities
from tensorpack._formats.tflite import values
from tensorpack._formats.tflite.flatbuffer import Table, root_table
from tensorpack._formats.tflite.graph import Buffers, Subgraph, Variable, subgraphs
from tensorpack._formats.tflite.layers import uses_of_constants
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, Tensor, stored

_IDENTIFIER = b"TFL3"
_VERSION = 3
_MODEL_VERSION = 0
_DESCRIPTION = 3
_METADATA = 6
_METADATA_NAME = 0
_METADATA_BUFFER = 1
_RUNTIME_VERSION = "min_runtime_version"
_ZIP_END = b"PK\x05\x06"
_ZIP_END_SIZE = 22
_LONGEST_SETTINGS = 1024  # A custom operator with more bytes than this has a model in them.

_TAKEN = Topic(
    "renamed",
    "Changed 1 name that was already taken",
    "Changed {count} names that were already taken",
)
_RECORDS = Topic(
    "scratch",
    "Left out 1 binary record of metadata (--all keeps it as uint8)",
    "Left out {count} binary records of metadata (--all keeps them as uint8)",
)
_APPENDED = Topic(
    "scratch",
    "Left out the files that are zipped onto the model, such as labels (unzip gives them)",
    "Left out the files that are zipped onto {count} models",
)
_ACTIVATIONS = Topic(
    "scratch",
    "Left out the scale and zero point of 1 activation (--all keeps them)",
    "Left out the scales and zero points of {count} activations (--all keeps them)",
)
_COMPILED = Topic(
    "left_out",
    "Left out the data of 1 custom operator, which may hold weights, as an Edge TPU's does",
    "Left out the data of {count} custom operators, which may hold weights, as an Edge TPU's does",
)


def read(source: Source) -> None:
    model = root_table(source)
    if source.file.head(8)[4:] != _IDENTIFIER and model.number(_MODEL_VERSION, "I") != _VERSION:
        cause = "this is not a TensorFlow Lite model"
        raise source.error(cause, "wrong_format", "Name its format with --format.")
    buffers = Buffers(source, model)
    graphs = list(subgraphs(source, model, buffers))
    own_names = {variable.name for graph in graphs for variable in graph.constants()}
    for graph in graphs:
        _Adder(source, graph, own_names).add_all()
    _add_metadata(source, model, buffers)


ABILITIES = Abilities(read=read)


class _Adder:
    """Adds one subgraph. A name that it makes up is never one of the file's `own_names`."""

    def __init__(self, source: Source, graph: Subgraph, own_names: Container[str]) -> None:
        self._source = source
        self._graph = graph
        self._made_up = UniqueNames(lambda name: name in own_names or name in source.tensors)
        self._names: dict[Variable, str] = {}

    def add_all(self) -> None:
        source = self._source
        for constant in self._graph.constants():
            name = constant.name
            if name in source.tensors:
                name = self._made_up.free(name)
                source.report(_TAKEN, f"{constant.name!r} to {name!r}")
            self._names[constant] = source.add(name, values.tensor_of(source, constant))
        for constant, name in self._names.items():
            self._describe(name, self._quantizer(constant, name))
        self._describe_layers()

        for variable in self._graph.variables:
            if variable not in self._names and values.scale_and_zero_point(source, variable):
                if source.options.all:
                    self._quantizer(variable, variable.name)
                else:
                    source.report(_ACTIVATIONS, variable.name)
        for operator in self._graph.operators:
            if operator.custom_size > _LONGEST_SETTINGS:
                source.report(_COMPILED, operator.name)

    def _describe(self, name: str, attrs: Attrs) -> None:
        self._source.tensors[name] = self._source.tensors[name].with_attrs(**attrs)

    def _add_beside(self, name: str, tensor: Tensor) -> str:
        return self._source.add(self._made_up.free(name), tensor)

    def _quantizer(self, variable: Variable, name: str) -> Attrs:
        """Add a tensor's scale and zero point, and give the attributes that lead to them."""
        quantizer = values.scale_and_zero_point(self._source, variable)
        if quantizer is None:
            return self._block_quantizer(variable)
        scale, zero_point = quantizer
        attrs = {"quant_scale": self._add_beside(f"{name}.scale", scale)}
        if zero_point is not None:
            attrs["quant_zero_point"] = self._add_beside(f"{name}.zero_point", zero_point)
        return attrs | ({"quant_axis": values.quantized_axis(variable)} if scale.shape else {})

    def _block_quantizer(self, variable: Variable) -> Attrs:
        """The scales of blocks are tensors of the subgraph."""
        blocks = values.blocks_of(variable)
        if blocks is None:
            has_scheme = values.has_other_scheme(variable)
            return {"quant_scheme": "a scheme of TensorFlow Lite's"} if has_scheme else {}
        scale, zero_point = map(self._name_at, (blocks.scales, blocks.zero_points))
        if scale is None:
            return {"quant_scheme": "TensorFlow Lite's blocks"}
        self._describe(scale, {"role": "scale"})
        attrs: Attrs = {
            "quant_scale": scale,
            "quant_axis": len(variable.shape) - 1,
            "quant_block_size": blocks.size,
            "quant_dtype": "float32",
        }
        return attrs if zero_point is None else {**attrs, "quant_zero_point": zero_point}

    def _name_at(self, index: int) -> str | None:
        variable = self._graph.at(index)
        return None if variable is None else self._names.get(variable)

    def _describe_layers(self) -> None:
        """Layers that share a constant, as a bias of zeros often is, each get a name for it."""
        tensors = self._source.tensors
        plain = {constant: tensors[name] for constant, name in self._names.items()}
        described = set()
        for uses in uses_of_constants(self._graph):
            layer_name = ""
            for constant, attrs in uses:
                name = self._names[constant]
                if constant in described:
                    wanted = f"{layer_name or name}.{attrs['role']}"
                    name = self._add_beside(wanted, plain[constant])
                described.add(constant)
                layer_name = layer_name or name
                self._describe(name, {**attrs, "layer_name": layer_name})

        for constant, tensor in plain.items():
            is_plain_integer = tensor.dtype.name in ("int32", "int64") and not tensor.attrs
            if is_plain_integer and constant not in described:
                self._describe(self._names[constant], {"role": "constant"})


def _add_metadata(source: Source, model: Table, buffers: Buffers) -> None:
    if model.text(_DESCRIPTION):
        source.add_metadata("description", model.text(_DESCRIPTION))
    for entry in model.tables(_METADATA):
        name = entry.text(_METADATA_NAME)
        start, size = buffers.place(entry.number(_METADATA_BUFFER, "I"))
        if name == _RUNTIME_VERSION:
            source.add_metadata(name, bytes(source.file.read(start, size)).rstrip(b"\0"))
        elif source.options.all:
            record = stored(source.file.read_into, start, BY_NAME["uint8"], (size,))
            source.add(name, record.with_attrs(role="constant"))
        else:
            source.report(_RECORDS, name)
    end = max(source.file.size - _ZIP_END_SIZE, 0)
    if source.file.read(end, len(_ZIP_END)) == _ZIP_END:
        source.report(_APPENDED, source.stem)
