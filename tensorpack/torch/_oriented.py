"""Open a file with its linear weights as nn.Linear has them, wherever they have its names."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.notes import Note
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.batches import read_all
from tensorpack._tensor.core import AttrValue, Tensor
from tensorpack._tensor.transforms.orientation import names_to_turn, with_turned


def open_oriented(filename: Location, storage_options: StorageOptions) -> Source:
    source = open_source(filename, SourceOptions(storage_options=storage_options))
    try:
        names = names_to_turn(source.listed) if source.may_have_attribute("in_out") else []
        return _Oriented(source, names) if names else source
    except BaseException:
        source.close()
        raise


class _Oriented(Source):
    """A source with some matrices transposed. All its other tensors keep their fast paths."""

    def __init__(self, stored: Source, names: Sequence[str]) -> None:
        was_watched = stored.file.watched
        super().__init__(stored.file, stored.options)
        stored.file.watched = was_watched
        self.inputs = stored.inputs
        self._stored = self.resources.enter_context(stored)
        self._turned = with_turned(stored.lazy(names), names)

    @property
    def metadata(self) -> dict[str, AttrValue]:
        return self._stored.metadata

    def names(self) -> list[str]:
        return self._stored.names()

    def lazy(self, names: Sequence[str]) -> Mapping[str, Tensor]:
        tensors = self._stored.lazy(names)
        return {name: self._turned.get(name, tensor) for name, tensor in tensors.items()}

    def arrays(self, names: Sequence[str] | None) -> dict[str, Array]:
        names = self.names() if names is None else names
        turned = {name: self._turned[name] for name in names if name in self._turned}
        return self._stored.arrays(self._others(names)) | read_all(turned, self.file.workers)

    def views(self, names: Sequence[str]) -> dict[str, Array]:
        return self._stored.views(self._others(names))

    def checked_views(self, names: Sequence[str]) -> dict[str, Array]:
        """These are only copied from, so they need not be contiguous."""
        views = self._stored.checked_views(names)
        return {name: view.T if name in self._turned else view for name, view in views.items()}

    def take(self, tensor: Tensor, index: Any) -> Any:
        return self._stored.take(tensor, index)

    def losses_among(self, names: Sequence[str] | None) -> list[Note]:
        return self._stored.losses_among(names)

    def _others(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._turned]
