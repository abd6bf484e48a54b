"""A .tpk as a source."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Note, summarize
from tensorpack._formats.table import Abilities
from tensorpack._io.input import Input
from tensorpack._source.source import Inventory, Source, SourceOptions
from tensorpack._tensor.core import AttrValue, Tensor
from tensorpack._tpk.reading.tpk_file import LATER_ATTRIBUTES_LEFT_OUT, Contents, TpkFile
from tensorpack._tpk.tree.nodes import TreeNode
from tensorpack._tpk.tree.table import stored_tree

_HAS_TREE = Note("left_out", "These tensors are parts of a nested value, which --tree shows")


class _TpkSource(Source):
    """A .tpk has an index, so it needs no reader to fill it in.

    Its lazy tensors are made only if they are asked for. `arrays` does without them, which is the
    fast path of `load` and `restore`.
    """

    def __init__(self, file: Input, options: SourceOptions) -> None:
        super().__init__(file, options)
        file.watched = False  # the file's checksums show any change
        self._tpk = TpkFile(file)
        self._known_contents: Contents | None = None
        self.has_structure = self._tpk.index.tree_entry() is not None
        if options.tree:
            self.tree = stored_tree(self._tpk.index)

    @property
    def _contents(self) -> Contents:
        # In Python 3.11 a `cached_property` holds a lock, which a forked child could inherit.
        if self._known_contents is None:
            self._known_contents = self._tpk.contents()
        return self._known_contents

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self._contents.tensors

    @property
    def metadata(self) -> dict[str, AttrValue]:
        return self._contents.metadata

    @property
    def listed(self) -> Mapping[str, Tensor]:
        return self._contents.listed

    @property
    def undecodable(self) -> Mapping[str, TensorPackError]:
        return self._contents.undecodable

    @property
    def notes(self) -> list[Note]:
        later = summarize(LATER_ATTRIBUTES_LEFT_OUT, self._contents.later_attributes)
        return self.log.notes() + later

    def own_tree(self) -> TreeNode | None:
        return self.tree or stored_tree(self._tpk.index)

    def may_have_attribute(self, key: str) -> bool:
        return self._tpk.index.mentions(key)

    def names(self) -> list[str]:
        return self._tpk.index.names.as_list()

    def arrays(self, names: Sequence[str] | None) -> dict[str, Array]:
        return self._tpk.load(names)

    def lazy(self, names: Sequence[str]) -> Mapping[str, Tensor]:
        return dict(zip(names, map(self._tpk.tensor, self._tpk.entries(names)), strict=True))

    def take(self, tensor: Tensor, index: Any) -> Any:
        return self._tpk.take(tensor, index)

    def views(self, names: Sequence[str]) -> dict[str, Array]:
        return self._tpk.private_views(names)

    def check(self, names: Sequence[str]) -> None:
        self._tpk.rehearse(names)

    def inventory(self) -> Inventory:
        infos = {name: self._tpk.info(entry) for name, entry in self._tpk.named_entries()}
        notes = [_HAS_TREE] if self.has_structure else []
        return Inventory(infos, self._tpk.index.attributes(None), notes)


ABILITIES = Abilities(open=_TpkSource)
