"""What PyTorch adds to the meaning of a pickle. Its objects can turn up in any pickle.

Libraries often save a part of their state first, and put the resulting bytes in the checkpoint.
Those bytes are read as inertly as the file around them, and count towards the same limits.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared.unpickling.describe import add_pickled
from tensorpack._formats._shared.unpickling.objects import object_edges, object_form
from tensorpack._formats._shared.unpickling.records import Global, Record, integers
from tensorpack._formats._shared.zip import open_only_archive
from tensorpack._formats.pytorch import legacy, zipped
from tensorpack._formats.pytorch.modules import ClassConstants, module_edges, module_form
from tensorpack._formats.pytorch.storages import Storage, dtype_for
from tensorpack._formats.pytorch.tensors import tensor_edges, tensor_form
from tensorpack._source.graph import Branch, Edge, ObjectGraph, Plain, Vertex
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import read_bytes
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, scalar_node

_SMALL_VALUES = ("torch.torch_version.TorchVersion", "torch.Size", "torch.device")
_ZIP_START = b"PK\x03\x04"


def add_value(
    source: Source, name: str, value: Any, class_constants: ClassConstants | None = None
) -> ObjectGraph:
    """Add the tensors and metadata in an unpickled value, with `name` in front of their paths."""
    return add_pickled(source, name, value, _Torch(source, class_constants))


@dataclass(frozen=True)
class _Torch:
    """PyTorch as a `Library` of pickled values."""

    source: Source
    class_constants: ClassConstants | None

    def describe(self, value: Any) -> Vertex | None:
        if type(value) is Global:
            return _element_type(value)
        if type(value) not in (Record, Storage):
            return None
        edges = tensor_edges(self.source, value)
        if edges is not None:
            return Branch(edges, form=partial(tensor_form, value, edges))
        edges = module_edges(value, self.class_constants)
        if edges is not None:
            return Branch(edges, form=partial(module_form, value, edges))
        if value.name == "torch._C.Generator" and self.source.options.tree:
            return Branch([], form=partial(_generator_form, value))
        if value.name in _SMALL_VALUES:
            edges = object_edges(value)
            return Branch(edges, form=partial(_small_value_form, value, edges))
        return None

    def saved_content(self, data: bytes) -> Branch | None:
        return _saved_content(self.source, data)


def _element_type(value: Global) -> Plain | None:
    torch_type = value.name.removeprefix("torch.")
    if torch_type == value.name or dtype_for(torch_type) is None:
        return None
    return Plain(value.name, lambda _: labels.torch_dtype(torch_type))


def _small_value_form(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    match record.name, record.args:
        case "torch.torch_version.TorchVersion", (str(version),):
            return scalar_node(version)
        case "torch.Size", _:
            return labels.torch_size(integers(record))
        case "torch.device", (str(kind), *index):
            return labels.torch_device(":".join([kind, *map(str, integers(index))]))
    return object_form(record, edges, builder)


def _generator_form(record: Record, builder: TreeBuilder) -> TreeNode:
    device = builder.node(record.args[0])
    _seed, _offset, state = record.state
    return labels.torch_generator(str(device.value), read_bytes(builder.tensor(state)).tobytes())


def _saved_content(source: Source, data: bytes) -> Branch | None:
    """What the bytes hold, if they are exactly one pickle or one file of `torch.save`."""
    try:
        if data.startswith(_ZIP_START):
            return _zip_content(source, data)
        if data.startswith(legacy.PICKLE_STARTS):
            return _pickle_content(source, data)
    except TensorPackError as error:
        # Any bytes can start like a pickle, so a failure to read them shows no damage.
        if error.code in ("limit", "missing_extra"):
            raise
    return None


def _zip_content(source: Source, data: bytes) -> Branch | None:
    file = legacy.memory_file(source, data)
    archive = open_only_archive(source, file)
    if archive is None:
        return None
    if zipped.top_folder(archive) is not None:
        return zipped.SavedZip(archive).content()
    from tensorpack._formats import keras  # Few pickles hold a zip of any other kind.

    return keras.pickled_model(source, file) if keras.claims(archive) else None


def _pickle_content(source: Source, data: bytes) -> Branch | None:
    value = legacy.read_stream(source, legacy.memory_file(source, data))
    # The oldest protocols have no mark at their start, and a few lines of text can pass for one.
    if not data.startswith(legacy.PROTOCOL_OPCODE) and type(value) not in (Record, list, tuple):
        return None
    source.count_output(len(data))  # Each level of nesting holds another copy in memory.
    return Branch([Edge(None, value)])
