"""`save_model` and `load_model`."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpack._api.restore import restore_paths
from tensorpack._api.save import save
from tensorpack._api.write import write
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import warn_of
from tensorpack._base.text import safe_message
from tensorpack._io.locate import Location, StorageOptions, name_of
from tensorpack._source.source import Source
from tensorpack._tensor.slabs import slabs
from tensorpack._tensor.torch_values import is_torch_tensor
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_nodes import classes_in
from tensorpack._values.torch_subclasses import is_in_parts
from tensorpack.torch._files import as_torch, checked_device, read_tensors
from tensorpack.torch._oriented import open_oriented
from tensorpack.torch._slots import Slot, Slots, is_plain
from tensorpack.torch._ties import not_filled_through_others, origins_in_file, place_of

if TYPE_CHECKING:
    import torch

_EXTRA_STATE = "_extra_state"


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
    store = save if any(map(_needs_a_tree, state.values())) else write
    store(filename, state, metadata=metadata, compress=compress, storage_options=storage_options)


def _needs_a_tree(value: Any) -> bool:
    """A module's extra state may be any value, and a quantized weight is several tensors."""
    return not is_torch_tensor(value) or is_in_parts(value)


def load_model(
    model: "torch.nn.Module",
    filename: Location,
    strict: bool = True,
    device: "str | int | torch.device" = "cpu",
    *,
    assign: bool = False,
    mmap: bool = False,
    storage_options: StorageOptions = None,
) -> tuple[list[str], list[str]]:
    """Copy a file's tensors into a model, and return the missing and the unexpected names.

    The file is checked first, so damage leaves the model untouched. With `assign`, the model gets
    new tensors on `device` in place of its own, as it always does for those on the meta device.
    With `mmap` too, those are views of the file, as in `load_file`.

    Where the model ties several names, the file needs only one of them. A second name with other
    values is unexpected, and is not loaded. Nor does the file need a tensor that is a part of
    another tensor that it has. With `strict`, a missing or an unexpected name raises a
    RuntimeError, as it does in `load_state_dict`.

    >>> import torch
    >>> tensorpack.torch.save_model(torch.nn.Linear(2, 3, bias=False), "linear.tpk")
    >>> tensorpack.torch.load_model(torch.nn.Linear(2, 3), "linear.tpk", strict=False)
    (['bias'], [])
    """
    target_device = checked_device(device)
    state = model.state_dict(keep_vars=True)
    extra_states = _extra_states(state, filename, device, storage_options)
    inside_extra_states = tuple(f"{name}." for name in extra_states)
    with open_oriented(filename, storage_options) as source:
        warn_of(source.name, source.losses_among(None))
        names = [name for name in source.names() if not f"{name}.".startswith(inside_extra_states)]
        load = _Load(model, state, source, names, assign)
        load.read(target_device, mmap)
        missing, unexpected = load.apply(extra_states)

    faults = {
        "missing": missing,
        "unexpected": unexpected,
        "tied in the model but different in the file": load.conflicting,
    }
    if strict and any(faults.values()):
        details = [f"{fault}: {', '.join(names)}" for fault, names in faults.items() if names]
        message = (
            f"{name_of(filename)}: the tensors do not fit this {type(model).__name__} "
            f"({'; '.join(details)}). Give strict=False to load the tensors that do fit."
        )
        raise RuntimeError(safe_message(message))
    return missing, [*unexpected, *load.conflicting]


class _Load:
    """One load into a model. Only `apply` changes the model.

    Most tensors go straight from the file to their slots. A module that loads in a way of its own
    gets its tensors through `load_state_dict`, which needs them all in memory.
    """

    def __init__(
        self,
        model: "torch.nn.Module",
        state: dict[str, Any],
        source: Source,
        names: list[str],
        assign: bool,
    ) -> None:
        self._model = model
        self._state = state
        self._source = source
        self._assign = assign
        self._slots = Slots(model)
        self._stored = source.lazy(names)
        self._origins, self.conflicting = origins_in_file(state, self._stored)
        self._direct = {
            name: slot
            for name, slot in self._slots.by_name.items()
            if slot.is_direct and self._fits(name, slot)
        }
        self._indirect = [name for name in self._origins if name not in self._direct]
        # These are by the names in the file.
        self._held: dict[str, torch.Tensor] = {}
        self._views: dict[str, torch.Tensor] = {}
        # This is by `place_of` a slot's old tensor.
        self._replacements: dict[Hashable, torch.Tensor] = {}

    def _fits(self, name: str, slot: Slot) -> bool:
        if name not in self._origins:
            return False
        stored = self._stored[self._origins[name]]
        return stored.shape == slot.tensor.shape and not stored.dtype.packed

    def _is_replaced(self, slot: Slot) -> bool:
        return (self._assign or slot.tensor.is_meta) and is_plain(slot.tensor)

    def read(self, device: "torch.device", mmap: bool) -> None:
        """Check the file, and read the tensors that cannot be copied straight from it."""
        source = self._source
        to_assign = [name for name, slot in self._direct.items() if self._is_replaced(slot)]
        to_hand_over = list(filter(self._slots.may_be_used, self._indirect))
        self._held = read_tensors(source, self._names_in_file(to_assign), device, mmap)
        self._make_replacements(device)
        self._held = read_tensors(source, self._names_in_file(to_hand_over), device, False)

        kept = (name for name, slot in self._direct.items() if not self._is_replaced(slot))
        to_copy = self._names_in_file(kept)
        if source.is_remote:  # A second pass would be a second download.
            self._held |= read_tensors(source, to_copy, device, False)
            return
        for name in to_copy:  # This refuses a type that torch lacks.
            self._type_for(name)
        views = source.checked_views(to_copy)
        self._views = {name: as_torch(source, name, view) for name, view in views.items()}

    def _names_in_file(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._origins[name] for name in names))

    def _make_replacements(self, device: "torch.device") -> None:
        """The new tensors are tied where the model's are, whatever the file's ties."""
        import torch

        used = set()
        for name, slot in self._slots.by_name.items():
            place = place_of(slot.tensor)
            if not self._is_replaced(slot) or place in self._replacements:
                continue
            may_be_filled = name in self._origins or not slot.is_direct  # by `load_state_dict`
            if name in self._direct:
                tensor = self._held[self._origins[name]]
                tensor = tensor.clone() if id(tensor) in used else tensor
                used.add(id(tensor))
            elif may_be_filled and (slot.tensor.is_meta or self._fits(name, slot)):
                tensor = torch.empty(slot.tensor.shape, dtype=self._type_for(name), device=device)
            else:
                continue
            self._replacements[place] = slot.fitted(tensor)

    def _type_for(self, name: str) -> "torch.dtype":
        if name not in self._origins:
            return self._slots.by_name[name].tensor.dtype
        stored = self._stored[self._origins[name]]
        return as_torch(self._source, name, np.empty(0, stored.dtype.numpy)).dtype

    def apply(self, extra_states: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Change the model, and give the missing and the unexpected names."""
        import torch

        filled = set(self._replacements)
        for name, slot in self._slots.by_name.items():
            place = place_of(slot.tensor)
            if place in self._replacements:
                slot.put(self._replacements[place])
            elif name in self._direct and place not in filled:
                self._copy(self._origins[name], slot.tensor.detach())
                filled.add(place)
        self._source.check_unchanged()

        unused = torch.empty(0)
        rest = {name: self._held.get(self._origins[name], unused) for name in self._indirect}
        not_given, unexpected = self._model.load_state_dict(rest | extra_states, strict=False)
        not_given = [name for name in not_given if name not in self._direct]
        for name in self._slots.by_name.keys() & not_given:  # A missing tensor stays as it was.
            self._slots.by_name[name].put(self._slots.by_name[name].tensor)
        copied = {name for name in self._origins if name in self._state}
        copied -= {name for name, slot in self._slots.by_name.items() if self._is_replaced(slot)}
        return not_filled_through_others(self._state, not_given, copied), unexpected

    def _copy(self, name: str, target: "torch.Tensor") -> None:
        whole = self._views.get(name, self._held.get(name))
        if whole is not None:
            target.copy_(whole)
            return
        for index, slab in slabs(self._stored[name]):
            target[index].copy_(as_torch(self._source, name, slab))


def _extra_states(
    state: dict[str, Any], filename: Location, device: Any, storage_options: StorageOptions
) -> dict[str, Any]:
    """What a file's tree has for each extra state, and for each other value that needs a tree."""
    own = {
        name: value
        for name, value in state.items()
        if name.endswith(_EXTRA_STATE) or _needs_a_tree(value)
    }
    if not own:
        return {}
    classes: list[type] = []
    with suppress(TensorPackError):  # The model's own state shows which classes to expect.
        classes = classes_in(own)
    options = RestoreOptions(device=device, classes=classes)
    values = restore_paths(filename, own, options, storage_options)
    # A plain tensor in the place of one in parts is left to the usual load.
    return {
        name: value
        for name, value in values.items()
        if name.endswith(_EXTRA_STATE) or _needs_a_tree(value)
    }
