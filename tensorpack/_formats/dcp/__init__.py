"""A folder of `torch.distributed.checkpoint` (DCP), as whole tensors. Nothing here needs torch.

Both kinds of folder list *items*: tensors that lie in pieces across the ranks' files, and plain
values. `items` has that record, and nests the items as the state was nested.

- `manifest` reads and writes the two kinds of file of `tensorpack.distributed`, and this module
  makes a source of them.
- `keys` deals with the integer keys that DCP turns into text.
- `commit` replaces a folder's checkpoint with a new one.
- `stock` makes a source of what torch's own `FileSystemWriter` writes.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from tensorpack._base.signatures import resembles_tpk
from tensorpack._formats._shared.stored_nodes import describe_node
from tensorpack._formats.dcp import stock
from tensorpack._formats.dcp.items import (
    Item,
    check_no_overlap,
    joined_parts,
    nested,
    piece_name,
    whole_tensor,
)
from tensorpack._formats.dcp.keys import mend_keys
from tensorpack._formats.dcp.manifest import Manifest, RankFile, read_manifest
from tensorpack._formats.table import Abilities
from tensorpack._source.graph import Plain
from tensorpack._source.nested import add_graph, read_graph
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import Tensor
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.nodes import TreeNode, all_nodes, replace_tensors


def read(source: Source) -> None:
    if _is_stock(source):
        stock.read(source)
    else:
        _read_checked(source)
    source.tree_parts[:] = [(name, mend_keys(source, root)) for name, root in source.tree_parts]


def verify(source: Source) -> None:
    """Make every check that the folder's files allow. The source need not have been read."""
    if _is_stock(source):
        stock.verify(source)
    else:
        _verify_checked(source)


def _is_stock(source: Source) -> bool:
    return not source.name.endswith(".tpk") and not resembles_tpk(source.file.head())


ABILITIES = Abilities(read=read)


# A folder that `tensorpack.distributed.StorageWriter` wrote, as a source.

_BYTES_FOR_A_NODE = 200  # roughly, in memory


def _read_checked(source: Source) -> None:
    manifest, files = _open_all(source)
    values = ((item, _value(source, files, item)) for item in manifest.items.values())
    add_graph(source, read_graph(source, nested(source, values), describe_node))


def _verify_checked(source: Source) -> None:
    """Check every byte of each file, and that each piece and value is where the manifest says."""
    manifest, files = _open_all(source)
    TpkFile(source.file).verify()
    check_no_overlap(source, manifest.items.values())
    for file in files:
        file.tpk.verify()
    for item in manifest.items.values():
        for number, file_number in enumerate(item.files.tolist()):
            if item.torch_type is None:
                files[file_number].value(item.key)
            elif files[file_number].piece_in_parts(item, number) is None:
                files[file_number].piece(item, number)


def _open_all(source: Source) -> tuple[Manifest, list[RankFile]]:
    manifest = read_manifest(source.file)
    return manifest, [RankFile(source.open_beside(file.name), file) for file in manifest.files]


def _value(source: Source, files: list[RankFile], item: Item) -> Any:
    def piece(number: int) -> Tensor:
        file: RankFile = files[item.files.item(number)]
        return file.piece(item, number)

    homes: list[RankFile] = [files[number] for number in item.files.tolist()]
    if item.torch_type is None:
        return _stored_value(source, homes[0], homes[0].value(item.key))
    if not homes or homes[0].piece_in_parts(item, 0) is None:
        return whole_tensor(source, item, piece)
    names = map(partial(piece_name, item.key), item.starts.tolist(), item.sizes.tolist())
    pieces = zip(homes, names, strict=True)
    return joined_parts(
        item, [_stored_value(source, file, file.value(name)) for file, name in pieces]
    )


def _stored_value(source: Source, file: RankFile, stored: TreeNode) -> Any:
    # Many values may share one large part, which is then copied for each of them.
    source.count_output(_BYTES_FOR_A_NODE * len(all_nodes(stored)))
    node = replace_tensors(stored, partial(_with_lazy_tensor, file))
    if source.options.tree:
        return Plain(None, partial(_as_it_is, node))
    return node


def _with_lazy_tensor(file: RankFile, node: TreeNode) -> TreeNode:
    entry = file.tpk.entry(node.value)
    attrs = file.tpk.index.attributes(entry.position)
    return replace(node, value=file.tpk.tensor(entry).with_attrs(**attrs))


def _as_it_is(node: TreeNode, builder: TreeBuilder) -> TreeNode:
    return node
