"""Recognize the record of a tensor of any kind, by the function that torch would call."""

import math
from typing import Any

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.objects import ATTRIBUTE, SCRATCH, STATE
from tensorpack._formats._shared.unpickling.records import (
    Record,
    fields_of,
    integers,
    name_of,
    pairs_of,
)
from tensorpack._formats.pytorch import dense
from tensorpack._formats.pytorch.dense import DENSE_MAKERS, REBUILD
from tensorpack._formats.pytorch.sparse import sparse_leaf
from tensorpack._formats.pytorch.storages import Storage, checked_count
from tensorpack._source.graph import Edge, Omitted, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import Tensor, stored, to_array
from tensorpack._tensor.overlaps import View
from tensorpack._tensor.views import is_dense, strided
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import Kind, TreeNode, record_items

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
        return _subclass_edges(source, *value.args)
    if maker in _MAKERS_WITHOUT_VALUES:
        return [Edge(None, Omitted(_NO_VALUES))]
    if maker in _SPARSE_MAKERS:
        return [Edge(None, sparse_leaf(source, *value.args))]
    if maker == f"{REBUILD}qtensor":
        return [Edge(None, _quantized_leaf(source, value.args))]
    if maker == f"{REBUILD}nested_tensor":
        return _nested_edges(source, *value.args)
    if _is_distributed(maker):
        return _old_sharded_tensor_edges(value.state)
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
    if _is_distributed(value.name):
        return labels.instance(value.name, record_items(builder.fields(edges)))
    if value.name in dense.SUBCLASS_MAKERS and name_of(value.args[0]) == _WRAPPER_MAKER:
        _maker, cls, (_cls, dtype, shape, strides, *_), _state = value.args
        class_name = name_of(cls) or "torch.Tensor"
        attributes = record_items(builder.fields(edges))
        if _is_distributed(class_name):
            return labels.instance(class_name, attributes)
        form = (name_of(dtype), integers(shape), integers(strides))
        return labels.pickled_subclass(class_name, attributes, *form)

    node = builder.first(edges)
    if value.name in dense.DENSE_MAKERS and node.kind is Kind.TENSOR:
        storage, offset, shape, strides = value.args[:4]
        # The views of one storage have one type, so its elements can stand in for bytes.
        memory = (storage.blob, storage.start) if isinstance(storage, Storage) else id(storage)
        builder.views.add(memory, View(offset, integers(shape), integers(strides), 1), builder.path)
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


def _subclass_edges(
    source: Source, maker: Any, _subclass: Any, args: Any, attributes: Any
) -> list[Edge]:
    if name_of(maker) in dense.SUBCLASS_MAKERS or type(args) is not tuple:
        raise ValueError("a tensor subclass wraps no tensor")
    if name_of(maker) == _WRAPPER_MAKER:
        return _wrapper_edges(source, args, attributes)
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


# Tensor subclasses that have no values of their own, only other tensors as attributes.
#
# Only the class's code could make the tensor that such a wrapper stands for. So its parts are kept
# under their own names, and a note says what they are parts of.

_QUANTIZING_LIBRARIES = ("torchao.", "optimum.quanto.", "quanto.")
_SPARSITY_IN_TORCHAO = "torchao.sparsity."

_ONE_RANKS_PART = Topic(
    "left_out",
    "The file has only one rank's part of 1 distributed tensor (gather it before saving)",
    "The file has only one rank's part of {count} distributed tensors (gather them before saving)",
)


def _kept_as_parts(class_name: str) -> Topic:
    return Topic(
        "converted",
        f"Kept 1 tensor of class {class_name} as its parts",
        f"Kept {{count}} tensors of class {class_name} as their parts",
    )


def _wrapper_edges(source: Source, args: tuple[Any, ...], state: Any) -> list[Edge]:
    """The edges of a wrapper, from the arguments of `_rebuild_wrapper_subclass` and its state."""
    wrapper_class, _dtype, shape = args[:3]
    class_path = name_of(wrapper_class)
    class_name = class_path.rpartition(".")[2] or "unknown"

    edges = [Edge(None, state, STATE)]
    if _is_quantized(class_path) and pairs_of(state):
        marked = {"quant_scheme": class_name}
        edges = [Edge(key, part, STATE, marked) for key, part in fields_of(state).items()]

    if _is_distributed(class_path) and not _is_whole_on_this_rank(integers(shape), state):
        return [*edges, Edge(None, Omitted(_ONE_RANKS_PART))]
    if source.options.tree:  # A tree keeps the class, which `restore` may be able to rebuild.
        return edges
    return [*edges, Edge(None, Omitted(_kept_as_parts(class_name)))]


def _old_sharded_tensor_edges(state: Any) -> list[Edge]:
    """The edges of a ShardedTensor from the releases in which it was not a tensor subclass."""
    return [Edge(None, state), Edge(None, Omitted(_ONE_RANKS_PART))]


def _is_distributed(class_path: str) -> bool:
    """Whether this is DTensor or ShardedTensor, both of which have moved between modules."""
    in_package = class_path.startswith("torch.distributed.")
    return in_package and class_path.endswith((".DTensor", ".ShardedTensor"))


def _is_quantized(class_path: str) -> bool:
    in_library = class_path.startswith(_QUANTIZING_LIBRARIES)
    return in_library and not class_path.startswith(_SPARSITY_IN_TORCHAO)


def _is_whole_on_this_rank(shape: tuple[int, ...], state: Any) -> bool:
    """Whether the state shows that no other rank holds values of this tensor."""
    match state:
        case ([Record() as only_shard], *_):  # a ShardedTensor
            local = _attributes(only_shard.state).get("tensor")
        case _:  # a DTensor
            attributes = _attributes(state)
            if _awaits_reduction(attributes.get("_spec")):
                return False
            local = attributes.get("_local_tensor")
    if type(local) is not Record or local.name not in DENSE_MAKERS:
        return False
    _storage, _offset, local_shape = local.args[:3]
    return math.prod(integers(local_shape)) == math.prod(shape)


def _awaits_reduction(spec: Any) -> bool:
    """Whether each rank has a term of a sum, or the like, in the shape of the whole tensor."""
    if type(spec) is not Record:
        return True
    placements = _attributes(spec.state).get("placements", ())
    return any(type(place) is not Record or "Partial" in place.name for place in placements)


def _attributes(state: Any) -> dict[str, Any]:
    """An object's attributes, whether they are in its dict or in its slots."""
    if type(state) is tuple and len(state) == 2:
        return fields_of(state[0]) | fields_of(state[1])
    return fields_of(state)


# Torch's own quantized tensors: integers, with a scale and a zero point.

_PACKED_TYPES = {"quint4x2": "uint4", "quint2x4": "uint2"}
# The schemes that have a scale for each channel, and the type of their zero points.
_PER_CHANNEL_SCHEMES = {
    "torch.per_channel_affine": "int64",
    "torch.per_channel_affine_float_qparams": "float32",
}

_PACKED_VIEWS = Topic(
    "left_out",
    "Left out 1 view of a packed 4-bit or 2-bit tensor",
    "Left out {count} views of packed 4-bit or 2-bit tensors",
)


def _quantized_leaf(source: Source, args: tuple[Any, ...]) -> TensorLeaf | Omitted:
    """The tensor that `_rebuild_qtensor` would make of these arguments."""
    storage = dense.storage_of(source, args[0])
    place = args[1:4]
    scheme, *parameters = args[4]
    if storage.torch_type in _PACKED_TYPES:
        tensor = _packed_integers(source, storage, place)
    else:
        tensor = dense.view(source, storage, storage.dtype, place)
    if tensor is None:
        return Omitted(_PACKED_VIEWS)

    match name_of(scheme), parameters:
        case "torch.per_tensor_affine", [float() | int() as number, int() as zero]:
            scale = dense.from_numbers(number, "float64")
            zero_point = dense.from_numbers(zero, "int64")
        case name, [scales, zeros, axis] if name in _PER_CHANNEL_SCHEMES:
            scale = _per_channel(source, scales, "float64")
            zero_point = _per_channel(source, zeros, _PER_CHANNEL_SCHEMES[name])
            has_axis = checked_count(axis) < len(tensor.shape)
            if not has_axis or not scale.shape == zero_point.shape == (tensor.shape[axis],):
                raise ValueError("a quantized tensor's scales do not fit its shape")
            tensor = tensor.with_attrs(quant_axis=axis)
        case _:
            raise ValueError("a quantized tensor has an unknown scheme")
    # Torch has no plain tensors of the packed types.
    add_label = None if tensor.dtype.packed else labels.torch_tensor
    return TensorLeaf(tensor, scale_and_zero_point=(scale, zero_point), add_label=add_label)


def _per_channel(source: Source, values: Any, dtype_of_list: str) -> Tensor:
    """Scales or zero points. Early releases wrote a list, and later ones write a tensor."""
    if type(values) is list:
        return dense.from_numbers(values, dtype_of_list)
    return dense.dense_part(source, values)


def _packed_integers(source: Source, storage: Storage, place: tuple[Any, ...]) -> Tensor | None:
    """Torch packs small integers without regard to rows, so a view of them has no meaning."""
    dtype = BY_NAME[_PACKED_TYPES[storage.torch_type]]
    offset = checked_count(place[0])
    shape = integers(place[1])
    strides = integers(place[2])
    dense.check_view(source, offset, shape, strides, storage.count(dtype))
    if offset != 0 or not is_dense(shape, strides, "C"):
        return None
    packed = storage.elements(BY_NAME["uint8"])
    return packed.derive(stored(packed.read_into, 0, dtype, shape), dtype, shape)
