"""Recognize the record of a tensor of any kind, by the function that torch would call."""

from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.modes import ATTRIBUTE, SCRATCH
from tensorpack._formats._shared.unpickling.records import Record, integers, name_of
from tensorpack._formats.pytorch import dense, wrappers
from tensorpack._formats.pytorch.dense import REBUILD
from tensorpack._formats.pytorch.quantized import quantized_leaf
from tensorpack._formats.pytorch.sparse import sparse_leaf
from tensorpack._formats.pytorch.storages import Storage, checked_count
from tensorpack._source.graph import Edge, Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import to_array
from tensorpack._tensor.views import strided
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, record_items

_MAKERS_WITHOUT_VALUES = (
    f"{REBUILD}meta_tensor_no_storage",
    "torch.nn.parameter.UninitializedParameter",
    "torch.nn.parameter.UninitializedBuffer",
)
_SPARSE_MAKERS = (f"{REBUILD}sparse_tensor", f"{REBUILD}sparse_csr_tensor")
_WRAPPER_MAKER = f"{REBUILD}wrapper_subclass"
_PARAMETER_MAKERS = (
    f"{REBUILD}parameter",
    f"{REBUILD}parameter_with_state",
    "torch.nn.parameter.Parameter",
)
_BYTES_FOR_A_MEMBER = 1000  # roughly what each member of a nested tensor takes in memory

_NO_VALUES = Topic(
    "left_out",
    "Left out 1 meta or uninitialized tensor, which has no values",
    "Left out {count} meta or uninitialized tensors, which have no values",
)


def tensor_edges(source: Source, value: Record | Storage) -> list[Edge] | None:
    """The edges of a tensor or a storage, or None for any other record."""
    if isinstance(value, Storage) or value.name == dense.STORAGE_FROM_BYTES:
        return [Edge(None, _whole_storage(source, value))]
    maker = value.name
    if not maker.startswith("torch."):
        return None
    if maker in dense.DENSE_MAKERS:
        return [Edge(None, dense.dense_leaf(source, maker, value.args))]
    if maker in dense.PASS_THROUGH_MAKERS:
        return _parameter_edges(value)
    if maker in dense.SUBCLASS_MAKERS:
        return _subclass_edges(*value.args)
    if maker in _MAKERS_WITHOUT_VALUES:
        return [Edge(None, Omitted(_NO_VALUES))]
    if maker in _SPARSE_MAKERS:
        return [Edge(None, sparse_leaf(source, *value.args))]
    if maker == f"{REBUILD}qtensor":
        return [Edge(None, quantized_leaf(source, value.args))]
    if maker == f"{REBUILD}nested_tensor":
        return _nested_edges(source, *value.args)
    if wrappers.is_distributed(maker):
        return wrappers.old_sharded_tensor_edges(value.state)
    match value.state:
        case (_storage, _offset, _shape, _strides) if maker.endswith("Tensor"):
            # The first releases pickled a tensor as an object of a class such as FloatTensor.
            return [Edge(None, dense.dense_leaf(source, maker, tuple(value.state)))]
    return None


def tensor_form(value: Record | Storage, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """The stored node of the value whose edges `tensor_edges` gave."""
    if isinstance(value, Storage):
        return builder.first(edges)
    if value.name == f"{REBUILD}nested_tensor":
        return builder.sequence([edge.child for edge in edges])
    if wrappers.is_distributed(value.name):
        return labels.instance(value.name, record_items(builder.fields(edges)))
    if value.name in dense.SUBCLASS_MAKERS and name_of(value.args[0]) == _WRAPPER_MAKER:
        return labels.instance(
            name_of(value.args[1]) or "torch.Tensor", record_items(builder.fields(edges))
        )

    node = builder.first(edges)
    if value.name not in _PARAMETER_MAKERS:
        return node
    return labels.torch_parameter(node, requires_grad=value.args[1:2] != (False,))


def _whole_storage(source: Source, value: Record | Storage) -> TensorLeaf:
    storage = dense.storage_of(source, value)
    place = (0, (storage.count(storage.dtype),), (1,))
    return TensorLeaf(
        dense.view(source, storage, storage.dtype, place), add_label=labels.torch_tensor
    )


def _parameter_edges(record: Record) -> list[Edge]:
    match record.state:
        case (data, gradient, _hooks, _requires_grad, _volatile):  # a Variable, before PyTorch 0.4
            return [Edge(None, data), Edge("grad", gradient, SCRATCH)]
    attributes = record.args[3] if record.name.endswith("with_state") else record.state
    return [Edge(None, record.args[0]), Edge(None, attributes, ATTRIBUTE)]


def _subclass_edges(maker: Any, _subclass: Any, args: Any, attributes: Any) -> list[Edge]:
    if name_of(maker) in dense.SUBCLASS_MAKERS or type(args) is not tuple:
        raise ValueError("a tensor subclass wraps no tensor")
    if name_of(maker) == _WRAPPER_MAKER:
        return wrappers.wrapper_edges(args, attributes)
    return [Edge(None, Record(maker, args)), Edge(None, attributes, ATTRIBUTE)]


def _nested_edges(source: Source, values: Any, *table_records: Any) -> list[Edge]:
    """Each member of a nested tensor, from tables of the members' shapes, strides and offsets."""
    buffer = dense.dense_part(source, values)
    tables = [dense.dense_part(source, record) for record in table_records]
    # A table of no elements can still have any number of rows.
    cell_count = sum(table.size + sum(table.shape) for table in tables)
    source.check_expansion(_BYTES_FOR_A_MEMBER * cell_count)

    members = zip(*(to_array(table).tolist() for table in tables), strict=True)
    edges = []
    for position, (stated_shape, stated_strides, offset) in enumerate(members):
        shape = integers(stated_shape)
        strides = integers(stated_strides)
        dense.check_view(source, checked_count(offset), shape, strides, buffer.size)
        member = TensorLeaf(strided(buffer, offset, shape, strides), add_label=labels.torch_tensor)
        edges.append(Edge(str(position), member))
    return edges
