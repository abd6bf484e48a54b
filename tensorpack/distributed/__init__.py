"""Checked storage for `torch.distributed.checkpoint` (DCP). docs/distributed.md is the guide.

DCP plans, removes duplicates and reshards. `StorageWriter` and `StorageReader` only store: each
rank writes one .tpk of its pieces, and a manifest that is written last makes them a checkpoint.
The layout of those files is in `_formats.dcp`, which needs no torch.

- `_save` takes a rank's items from the planner with `_content`, after `_stage` has copied them.
- `_load` finds them with `_own_folder` or `_any_source`, and `_loader` gives them to the planner.
"""

from tensorpack.distributed._load import StorageReader
from tensorpack.distributed._save import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
