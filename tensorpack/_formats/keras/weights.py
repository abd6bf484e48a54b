"""Add the weights that either layout has found to a source, and then the rest of the file."""

from dataclasses import dataclass, replace

from tensorpack._base.dtypes import BY_NAME
from tensorpack._base.names import dotted
from tensorpack._formats._shared.hdf5.objects import Dataset, Group, Member, add_objects
from tensorpack._formats._shared.numpy_arrays import RAW_BYTES
from tensorpack._formats.keras.classes import Half, weight_attributes
from tensorpack._formats.keras.config import Config
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor

_BFLOAT16 = BY_NAME["bfloat16"]


@dataclass(frozen=True)
class LayerWeights:
    """One layer's weights, by their own names. A model's own weights have no layer name."""

    name: str
    config: Config
    weights: dict[str, Tensor]
    half: Half | None = None  # of a Bidirectional


def take_tensor(group: Group, name: str) -> Tensor | None:
    """The weight that a member holds. The member is removed, but for any attributes that it has."""
    dataset = group.members.get(name)
    tensor = _weight_in(dataset)
    if tensor is not None and isinstance(dataset, Dataset):
        other_attributes = dict(dataset.attributes)
        if tensor.dtype is _BFLOAT16:
            other_attributes.pop("dtype", None)
        group.members[name] = Group(other_attributes)
    return tensor


def _weight_in(member: Member | None) -> Tensor | None:
    if not isinstance(member, Dataset) or member.tensor is None:
        return None
    tensor = member.tensor
    # HDF5 lacks bfloat16, so Keras stores pairs of untyped bytes. Only some files note their type.
    is_byte_pairs = tensor.dtype.name == "uint8" and tensor.shape[-1:] == (2,)
    type_if_none = "bfloat16" if member.fields[0].topic == RAW_BYTES else None
    if is_byte_pairs and member.attributes.get("dtype", type_if_none) == "bfloat16":
        return replace(tensor, dtype=_BFLOAT16, shape=tensor.shape[:-1], byteorder="little")
    return tensor if member.fields[0].topic is None else None


def add_weights(source: Source, layers: list[LayerWeights]) -> None:
    for layer in layers:
        attrs = weight_attributes(layer.config, layer.name, layer.weights, layer.half)
        for name, tensor in layer.weights.items():
            source.add(dotted(layer.name, name), tensor.with_attrs(**attrs[name]))


def add_rest(source: Source, root: Group) -> None:
    """Add what no layer took, as in any HDF5 file. Groups that are now empty need no note."""
    groups = [root]
    seen = {root}
    for group in groups:  # The list grows during the loop.
        for member in group.members.values():
            if isinstance(member, Group) and member not in seen:
                seen.add(member)
                groups.append(member)
    for group in reversed(groups):
        group.members = {name: part for name, part in group.members.items() if _has_content(part)}
    # The weights are a flat list, so a tree of the rest would stand for the file without them.
    source.options = replace(source.options, tree=False)
    add_objects(source, root)
    source.has_structure = False


def _has_content(member: Member) -> bool:
    return not isinstance(member, Group) or bool(member.members or member.attributes)
