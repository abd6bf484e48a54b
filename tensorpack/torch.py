"""Save and load torch tensors and models, with the names and arguments of `safetensors.torch`."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorpack._api.load import load as _load
from tensorpack._api.restore import restore_paths
from tensorpack._api.save import save as _save
from tensorpack._api.write import write as _write
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.text import safe_message
from tensorpack._io.locate import Location, StorageOptions, name_of
from tensorpack._tensor.torch_values import from_array, is_torch_tensor, view_key
from tensorpack._tensor.views import elements_reached
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_nodes import to_nodes

if TYPE_CHECKING:
    import torch

__all__ = ["load_file", "load_model", "save_file", "save_model"]

_EXTRA_STATE = "_extra_state"
_IF_TORCH_LACKS_A_TYPE = (
    "Read the file with tensorpack.load, or pack it with --dequantize or --exclude."
)


def save_file(
    tensors: Mapping[str, "torch.Tensor"],
    filename: Location,
    metadata: Mapping[str, Any] | None = None,
    *,
    compress: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write tensors of any device and strides to a .tpk, atomically. Tied ones are stored once.

    `compress` is as in `tensorpack.write`.

    >>> import torch
    >>> tensorpack.torch.save_file({"w": torch.ones(2, 3).T}, "w.tpk", {"epoch": 7})
    >>> tensorpack.read("w.tpk").info("w").shape
    (3, 2)
    """
    _write(filename, tensors, metadata=metadata, compress=compress, storage_options=storage_options)


def load_file(
    filename: Location,
    device: "str | int | torch.device" = "cpu",
    *,
    storage_options: StorageOptions = None,
) -> dict[str, "torch.Tensor"]:
    """Read every tensor of a .tpk, verified, or of any source format. Tied names get one tensor.

    >>> tensorpack.torch.load_file("model.tpk")["conv2.weight"].shape
    torch.Size([6, 2, 3, 3])
    """
    try:
        import torch
    except ImportError as error:
        cause = "the module tensorpack.torch needs PyTorch"
        raise refusal("missing_extra", None, cause, "Install it with: pip install torch") from error

    target_device = torch.device(device)  # a wrong device is refused before the file is read
    arrays = _load(filename, storage_options=storage_options)
    return _as_tensors(name_of(filename), arrays, target_device)


def _as_tensors(file: str, arrays: dict[str, Any], device: Any) -> dict[str, Any]:
    """The arrays as tensors on a device. This empties `arrays`."""
    names_by_array: defaultdict[int, list[str]] = defaultdict(list)
    for name, array in arrays.items():
        names_by_array[id(array)].append(name)

    tensors: dict[str, Any] = dict.fromkeys(arrays)  # this keeps the file's order
    for tied_names in names_by_array.values():
        first_name = tied_names[0]
        tensor = from_array(file, first_name, arrays[first_name], _IF_TORCH_LACKS_A_TYPE)
        tensor = tensor.to(device)
        for name in tied_names:
            tensors[name] = tensor
            del arrays[name]  # if the tensor is on another device, this frees the copy here
    return tensors


def save_model(
    model: "torch.nn.Module",
    filename: Location,
    metadata: Mapping[str, Any] | None = None,
    force_contiguous: bool = True,
    *,
    compress: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write a model's `state_dict`, with every name and any extra state.

    `force_contiguous` changes nothing.

    >>> import torch
    >>> tensorpack.torch.save_model(torch.nn.Linear(2, 3), "linear.tpk")
    >>> list(tensorpack.read("linear.tpk"))
    ['weight', 'bias']
    """
    state = model.state_dict()
    # A module's extra state may be any value, which only a tree can hold.
    store = _write if all(map(is_torch_tensor, state.values())) else _save
    store(filename, state, metadata=metadata, compress=compress, storage_options=storage_options)


def load_model(
    model: "torch.nn.Module",
    filename: Location,
    strict: bool = True,
    device: "str | int | torch.device" = "cpu",
    *,
    storage_options: StorageOptions = None,
) -> tuple[list[str], list[str]]:
    """Copy a file's tensors into a model, and return the missing and the unexpected names.

    Where the model ties several names, the file needs only one of them. A second name with other
    values is unexpected, and is not loaded. Nor does the file need a tensor that is a part of
    another tensor that it has. With `strict`, a missing or an unexpected name raises a
    RuntimeError, as it does in `load_state_dict`.

    >>> import torch
    >>> tensorpack.torch.save_model(torch.nn.Linear(2, 3, bias=False), "linear.tpk")
    >>> tensorpack.torch.load_model(torch.nn.Linear(2, 3), "linear.tpk", strict=False)
    (['bias'], [])
    """
    extra_states = _extra_states(model, filename, device, storage_options)
    arrays = _load(filename, storage_options=storage_options)
    inside = tuple(f"{name}." for name in extra_states)
    for name in [name for name in arrays if f"{name}.".startswith(inside)]:
        del arrays[name]
    loaded = _as_tensors(name_of(filename), arrays, device) | extra_states
    conflicting = _spread_over_ties(loaded, _tied_names(model))
    not_given, unexpected = model.load_state_dict(loaded, strict=False)
    unexpected = _not_copied_to_buffers(model, unexpected, loaded)
    missing = _not_filled_through_others(model, not_given, loaded)

    faults = {
        "missing": missing,
        "unexpected": unexpected,
        "tied in the model but different in the file": conflicting,
    }
    if strict and any(faults.values()):
        details = [f"{fault}: {', '.join(names)}" for fault, names in faults.items() if names]
        message = (
            f"{name_of(filename)}: the tensors do not fit this {type(model).__name__} "
            f"({'; '.join(details)}). Give strict=False to load the tensors that do fit."
        )
        raise RuntimeError(safe_message(message))
    return missing, [*unexpected, *conflicting]


def _extra_states(
    model: "torch.nn.Module", filename: Location, device: Any, storage_options: StorageOptions
) -> dict[str, Any]:
    """The extra state that a file's tree has for each module that takes one."""
    state = model.state_dict(keep_vars=True)
    own = {name: value for name, value in state.items() if name.endswith(_EXTRA_STATE)}
    if not own:
        return {}
    classes: list[type] = []
    with suppress(TensorPackError):  # The model's own extra state shows which classes to expect.
        classes = to_nodes(name_of(filename), own).classes
    options = RestoreOptions(device=device, classes=classes)
    return restore_paths(filename, own, options, storage_options)


def _not_copied_to_buffers(
    model: "torch.nn.Module", unexpected: list[str], loaded: Mapping[str, Any]
) -> list[str]:
    """Fill the buffers that a pickled module has beyond its state dict. Give the other names."""
    buffers = dict(model.named_buffers(remove_duplicate=False))
    others = []
    for name in unexpected:
        if name in buffers and buffers[name].shape == loaded[name].shape:
            buffers[name].detach().copy_(loaded[name])
        else:
            others.append(name)
    return others


def _tied_names(model: "torch.nn.Module") -> list[list[str]]:
    """Each group of names under which a model has the same view of the same memory."""
    import torch

    groups: defaultdict[Hashable, list[str]] = defaultdict(list)
    for name, value in model.state_dict(keep_vars=True).items():
        if _has_plain_memory(value):
            groups[view_key(value)].append(name)
        elif isinstance(value, torch.Tensor):
            groups[id(value)].append(name)
    return [names for names in groups.values() if len(names) > 1]


def _has_plain_memory(value: Any) -> bool:
    """Whether a value is a dense tensor with an address. Meta and empty tensors have none."""
    import torch

    is_plain_class = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain_class and value.layout == torch.strided and value.data_ptr() != 0


def _spread_over_ties(loaded: dict[str, "torch.Tensor"], groups: list[list[str]]) -> list[str]:
    """Give every name of a group the first tensor that the file has for the group.

    The result is the names for which the file had different values.
    """
    conflicting = []
    for names in groups:
        present = [name for name in names if name in loaded]
        if not present:
            continue
        first = loaded[present[0]]
        conflicting += [name for name in present[1:] if not _same_bits(first, loaded[name])]
        loaded.update(dict.fromkeys(names, first))
    return conflicting


def _same_bits(first: "torch.Tensor", second: "torch.Tensor") -> bool:
    """Whether two tensors are equal, where NaN equals NaN."""
    import torch

    if first is second:
        return True
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    return torch.equal(first.reshape(-1).view(torch.uint8), second.reshape(-1).view(torch.uint8))


class _Extent(NamedTuple):
    """The addresses from a tensor's first byte to the end of its last element."""

    start: int
    stop: int


def _not_filled_through_others(
    model: "torch.nn.Module", not_given: list[str], loaded: Mapping[str, Any]
) -> list[str]:
    """The names in `not_given`, less those whose memory lies wholly within a loaded tensor.

    `safetensors.torch.save_model` leaves such a name out of its file.
    """
    if not not_given:
        return []
    state = model.state_dict(keep_vars=True)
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
