"""A folder of `torch.distributed.checkpoint` (DCP), as whole tensors. Nothing here needs torch.

Both kinds of folder list *items*: tensors that lie in pieces across the ranks' files, and plain
values. `items` has that record, and nests the items as the state was nested.

- `manifest` and `rank_file` read and write the two kinds of file of `tensorpack.distributed`, and
  `checked` makes a source of them.
- `stock` makes a source of what torch's own `FileSystemWriter` writes.
"""

from tensorpack._base.signature_checks import resembles_tpk
from tensorpack._formats.dcp import checked, stock
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source


def read(source: Source) -> None:
    if _is_stock(source):
        stock.read(source)
    else:
        checked.read(source)


def verify(source: Source) -> None:
    """Make every check that the folder's files allow. The source need not have been read."""
    if _is_stock(source):
        stock.verify(source)
    else:
        checked.verify(source)


def _is_stock(source: Source) -> bool:
    return not source.name.endswith(".tpk") and not resembles_tpk(source.file.head())


ABILITIES = Abilities(read=read)
