"""`OwnFolder`: what `StorageWriter` wrote, as DCP's items."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import ReadItem

from tensorpack._formats.dcp.items import Item
from tensorpack._formats.dcp.manifest import RankFile, listing_of, read_manifest
from tensorpack._formats.model_path import MANIFEST_NAME
from tensorpack._io.locate import StorageOptions, open_input
from tensorpack._source.source import open_beside
from tensorpack._tensor.feed import Feed
from tensorpack.distributed._loader import Loader, StoredNode
from tensorpack.distributed._types import torch_dtype


class OwnFolder:
    """A rank opens only the files that hold its pieces."""

    def __init__(self, manifest: str, storage_options: StorageOptions) -> None:
        self._storage_options = storage_options
        # Once it is closed, the file still serves to find the files beside it.
        with open_input(manifest, storage_options) as self._file:
            self._manifest = read_manifest(self._file)
            self.checksum = listing_of(MANIFEST_NAME, self._file).checksum
        self.name = self._file.name
        self.metadata = self._metadata()

    def _metadata(self) -> Metadata:
        """Items that share a table share their chunks."""
        items = self._manifest.items
        described: dict[str, TensorStorageMetadata | BytesStorageMetadata] = {}
        chunks_by_table: dict[int, list[ChunkStorageMetadata]] = {}
        for key, item in items.items():
            if item.torch_type is None:
                described[key] = BytesStorageMetadata()
                continue
            table = id(item.pieces)
            if table not in chunks_by_table:
                starts = map(torch.Size, item.starts.tolist())
                sizes = map(torch.Size, item.sizes.tolist())
                chunks_by_table[table] = list(map(ChunkStorageMetadata, starts, sizes))
            properties = TensorProperties(torch_dtype(self.name, key, item.torch_type))
            shape = torch.Size(item.shape)
            described[key] = TensorStorageMetadata(properties, shape, list(chunks_by_table[table]))
        paths = {key: item.path for key, item in items.items() if item.path}
        return Metadata(described, planner_data=paths or None)

    def load(self, requests: Sequence[ReadItem], loader: Loader) -> None:
        requests_by_file = defaultdict(list)
        for request in requests:
            item, number = self._find(request)
            requests_by_file[item.files.item(number)].append((request, item, number))

        for file_number, found in requests_by_file.items():
            listed = self._manifest.files[file_number]
            with open_beside(self._file, listed.name, self._storage_options) as file:
                rank_file = RankFile(file, listed)
                for request, item, number in found:
                    _load_from_rank(rank_file, item, number, request, loader)

    def _find(self, request: ReadItem) -> tuple[Item, int]:
        """The item that a request reads from, and the row of that item's pieces."""
        index = request.storage_index
        item = self._manifest.items[index.fqn]
        if item.torch_type is None:
            return item, 0
        start = np.array(index.offset or (), np.int64)
        return item, np.flatnonzero((item.starts == start).all(axis=1)).item(0)


def _load_from_rank(
    file: RankFile, item: Item, number: int, request: ReadItem, loader: Loader
) -> None:
    name = file.tpk.name
    feed = partial(_feed_of, file)
    if item.torch_type is None:
        loader.load_value(request, StoredNode(name, file.value(item.key), feed))
    elif (node := file.piece_in_parts(item, number)) is not None:
        loader.load_piece_in_parts(request, StoredNode(name, node, feed))
    else:
        dtype = torch_dtype(name, item.key, item.torch_type)
        loader.load_piece(request, name, file.piece(item, number), dtype)


def _feed_of(file: RankFile, names: Sequence[str]) -> Feed:
    return Feed({name: file.tpk.tensor(file.tpk.entry(name)) for name in names}, file.tpk.load)
