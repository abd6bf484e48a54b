"""Names under which a model has the same memory, of which a file needs only one."""

from collections import defaultdict
from collections.abc import Container, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorpack._tensor.chunks import are_tied_or_identical
from tensorpack._tensor.core import Tensors
from tensorpack._tensor.torch_values import is_torch_tensor, view_key
from tensorpack._tensor.views import elements_reached
from tensorpack.torch._slots import is_plain

if TYPE_CHECKING:
    import torch


def place_of(tensor: Any) -> Hashable:
    """A key that is equal where a model has the same view of the same memory."""
    return view_key(tensor) if _has_plain_memory(tensor) else id(tensor)


def _has_plain_memory(value: Any) -> bool:
    """Whether a value is a dense tensor with an address. Meta and empty tensors have none."""
    return is_plain(value) and value.data_ptr() != 0


def origins_in_file(state: dict[str, Any], stored: Tensors) -> tuple[dict[str, str], list[str]]:
    """For each name that gets a value, the name of that value in the file.

    Tied names all get the first tensor that the file has for them. The second result is the names
    for which the file has different values.
    """
    groups: defaultdict[Hashable, list[str]] = defaultdict(list)
    for name, value in state.items():
        if is_torch_tensor(value):
            groups[place_of(value)].append(name)
    origins = {name: name for name in stored}
    conflicting = []
    for names in groups.values():
        present = [name for name in names if name in stored]
        if present:
            first = stored[present[0]]
            conflicting += [
                name for name in present[1:] if not are_tied_or_identical(first, stored[name])
            ]
            origins.update(dict.fromkeys(names, present[0]))
    return origins, conflicting


class _Extent(NamedTuple):
    """The addresses from a tensor's first byte to the end of its last element."""

    start: int
    stop: int


def not_filled_through_others(
    state: dict[str, Any], not_given: list[str], loaded: Container[str]
) -> list[str]:
    """The names in `not_given`, less those whose memory lies wholly within a loaded tensor.

    `safetensors.torch.save_model` leaves such a name out of its file.
    """
    if not not_given:
        return []
    filled: defaultdict[Hashable, list[_Extent]] = defaultdict(list)
    for name, value in state.items():
        if name in loaded and _has_plain_memory(value) and _has_no_gaps(value):
            filled[_storage_key(value)].append(_extent(value))

    def is_filled(value: Any) -> bool:
        if not _has_plain_memory(value):
            return False
        part = _extent(value)
        wholes = filled[_storage_key(value)]
        return any(whole.start <= part.start and part.stop <= whole.stop for whole in wholes)

    return [name for name in not_given if not is_filled(state.get(name))]


def _storage_key(tensor: "torch.Tensor") -> Hashable:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _extent(tensor: "torch.Tensor") -> _Extent:
    size = elements_reached(tuple(tensor.shape), tensor.stride()) * tensor.element_size()
    return _Extent(tensor.data_ptr(), tensor.data_ptr() + size)


def _has_no_gaps(tensor: "torch.Tensor") -> bool:
    """Whether writing all of a tensor writes every byte of its extent."""
    axes_by_stride = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(axes_by_stride).is_contiguous()
