"""The file of one rank: an ordinary .tpk of its pieces, with its plain values as the tree."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._formats.dcp.items import Item
from tensorpack._formats.pytorch.storages import dtype_for
from tensorpack._io.input import Input
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.layout.faults import invalid
from tensorpack._tpk.layout.header import HEADER, HEADER_SIZE
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.decode import stored_tree
from tensorpack._tpk.tree.nodes import Kind, TreeNode

RANK_FILE_NAME = re.compile(r"rank-\d+-[0-9a-f]{16}\.tpk")


class ListedFile(NamedTuple):
    """What the manifest knows of a file. The header's checksum covers all that the file holds."""

    name: str
    size: int
    checksum: int


def new_file_name(rank: int) -> str:
    """A name that no other save has used, so that a save never replaces the file of another."""
    return f"rank-{rank:05}-{os.urandom(8).hex()}.tpk"


def piece_name(key: str, start: Sequence[int], sizes: Sequence[int]) -> str:
    """The name of a piece in its rank's file.

    >>> piece_name("model.weight", (4, 0), (2, 3))
    'model.weight[4:6,0:3]'
    """
    ranges = (f"{at}:{at + size}" for at, size in zip(start, sizes, strict=True))
    return f"{key}[{','.join(ranges)}]"


def listing_of(name: str, file: Input) -> ListedFile:
    """The manifest's row for a sound .tpk."""
    return ListedFile(name, file.size, HEADER.parse(file.head(HEADER_SIZE)).header_crc)


class RankFile:
    """A rank's file that has been shown to be the file that the manifest lists."""

    def __init__(self, file: Input, listed: ListedFile) -> None:
        self.tpk = TpkFile(file)
        if listing_of(listed.name, file) != listed:
            cause = "this is not the file that the manifest lists, but a swapped or changed one"
            advice = "Copy the checkpoint's folder again, with every file under its own name."
            raise refusal("damaged_header", file.name, cause, advice)

    def piece(self, item: Item, number: int) -> Tensor:
        """The lazy tensor of a row of an item's pieces."""
        sizes = tuple(item.sizes[number].tolist())
        name = piece_name(item.key, item.starts[number].tolist(), sizes)
        position = self.tpk.index.names.find(name)
        if position is None:
            raise self._lacks(name)
        tensor = self.tpk.tensor(self.tpk.index.entry(position))
        if tensor.shape != sizes or tensor.dtype is not dtype_for(item.torch_type or ""):
            raise self._lacks(name)
        return tensor

    def value(self, key: str) -> TreeNode:
        """The node of a plain value, which may name tensors of this file."""
        if key not in self._values:
            raise self._lacks(key)
        return self._values[key]

    @cached_property
    def _values(self) -> dict[str, TreeNode]:
        root = stored_tree(self.tpk.index)
        if root is None or root.kind is not Kind.DICT:
            return {}
        return {key.value: value for key, value in root.items() if key.kind is Kind.TEXT}

    def _lacks(self, name: str) -> TensorPackError:
        cause = f"it does not hold {name!r:.200} as the manifest describes it"
        return invalid("bad_layout", self.tpk.name, cause)
