"""Tensor subclasses that have no values of their own, only other tensors as attributes.

Only the class's code could make the tensor that such a wrapper stands for. So its parts are kept
under their own names, and a note says what they are parts of.
"""

import math
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.modes import STATE
from tensorpack._formats._shared.unpickling.records import (
    Record,
    fields_of,
    integers,
    name_of,
    pairs_of,
)
from tensorpack._formats.pytorch.dense import DENSE_MAKERS
from tensorpack._source.graph import Edge, Omitted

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


def wrapper_edges(args: tuple[Any, ...], state: Any) -> list[Edge]:
    """The edges of a wrapper, from the arguments of `_rebuild_wrapper_subclass` and its state."""
    wrapper_class, _dtype, shape = args[:3]
    class_path = name_of(wrapper_class)
    class_name = class_path.rpartition(".")[2] or "unknown"

    edges = [Edge(None, state, STATE)]
    if _is_quantized(class_path) and pairs_of(state):
        marked = {"quant_scheme": class_name}
        edges = [Edge(key, part, STATE, marked) for key, part in fields_of(state).items()]

    topic = _kept_as_parts(class_name)
    if is_distributed(class_path) and not _is_whole_on_this_rank(integers(shape), state):
        topic = _ONE_RANKS_PART
    return [*edges, Edge(None, Omitted(topic))]


def old_sharded_tensor_edges(state: Any) -> list[Edge]:
    """The edges of a ShardedTensor from the releases in which it was not a tensor subclass."""
    return [Edge(None, state), Edge(None, Omitted(_ONE_RANKS_PART))]


def is_distributed(class_path: str) -> bool:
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
