"""A network's tensors, under the names that `pack` gives them, with any edits."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from tensorpack._base.dtypes import DType
from tensorpack._base.notes import Note
from tensorpack._formats._shared.edits import find_changes
from tensorpack._formats.torch7.describe import view_tensor
from tensorpack._formats.torch7.objects import View
from tensorpack._source.names import valid_name
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, Tensors, is_constant
from tensorpack._tensor.transforms.cast import cast


class Weights:
    """The tensors of a Torch7 source. Equal views of one storage are one tensor."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._names: dict[Hashable, list[str]] = defaultdict(list)
        self._chosen_names: dict[Hashable, str] = {}
        self._edits: dict[Hashable, Tensor] = {}
        self._settings: set[Hashable] = set()
        for name, tensor in source.tensors.items():
            self._names[tensor.tie or name].append(name)

    def edit(self, given: Tensors, dtype: DType) -> list[Note]:
        """Use the `given` tensors in place of those that have their names.

        A tensor may come in its stored type, or in `dtype`, which the model is to have.
        """
        held = dict(self.source.tensors)
        for names in self._names.values():
            if any(name in given and given[name].dtype is dtype for name in names):
                old = cast(held[names[0]], dtype, self.source.name, f"tensor {names[0]!r}")
                held[names[0]] = old
        changes = find_changes(self.source, given, held)
        for name, new in changes.new.items():
            self._edits[self.source.tensors[name].tie or name] = new.with_attrs(**held[name].attrs)
        return changes.notes()

    def named(self, path: str, view: View) -> tuple[str, Tensor]:
        """The name and the values of the tensor that a module has at `path`.

        A shared tensor has several names, and keeps the one under which it is first asked for.
        """
        tensor = view_tensor(self.source, path, view)
        tie = tensor.tie
        if tie not in self._chosen_names:
            self._chosen_names[tie] = self._name(path, tensor)
        name = self._chosen_names[tie]
        return name, self._edits.get(tie) or self.source.tensors[name]

    def _name(self, path: str, tensor: Tensor) -> str:
        names = self._names[tensor.tie]
        if not names:  # `pack` took it for scratch
            names.append(self.source.add(path, tensor))
        return valid_name(path) if valid_name(path) in names else names[0]

    def setting(self, path: str, view: View) -> Tensor:
        """A tensor whose values shape the graph, such as a table of connections."""
        _, tensor = self.named(path, view)
        self._settings.add(view_tensor(self.source, path, view).tie)
        return tensor

    def unused(self, used: Mapping[str, Tensor]) -> list[str]:
        """One name of each parameter or buffer that has no part in the model."""
        return [
            names[0]
            for tie, names in self._names.items()
            if tie not in self._settings
            and not any(name in used for name in names)
            and not is_constant(self.source.tensors[names[0]].attrs)
            and self.source.tensors[names[0]].size
        ]
