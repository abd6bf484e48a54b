"""Checked storage for `torch.distributed.checkpoint` (DCP). docs/distributed.md is the guide.

DCP plans, removes duplicates and reshards. `StorageWriter` and `StorageReader` only store: each
rank writes one .tpk of its pieces, and a manifest that is written last makes them a checkpoint.
The layout of those files is in `_formats.dcp`, which needs no torch.
"""

from tensorpack.distributed._load import StorageReader
from tensorpack.distributed._save import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
