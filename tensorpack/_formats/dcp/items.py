"""The items of a distributed checkpoint, and the nested state that they came from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

from tensorpack._base.dtypes import Array
from tensorpack._formats.pytorch.dense import converted, unknown_type
from tensorpack._formats.pytorch.storages import dtype_for
from tensorpack._source.graph import Branch, Edge, Omitted, Plain, TensorLeaf
from tensorpack._source.source import Source
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.pieces import Pieces, from_pieces, overlap
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, list_node

Steps: TypeAlias = tuple[str | int, ...]  # keys of dicts, and positions in lists

_BYTES_FOR_A_GAP = 4096  # what a place in a list that no item fills counts towards the limits


@dataclass(frozen=True)
class Item:
    """One entry of DCP's flattened state: a tensor, or with no `torch_type` a plain value.

    Each row of `pieces` is a file's number, then a piece's start on each axis, and then its size on
    each axis. A plain value has one row, and no axes.
    """

    key: str
    path: Steps | None  # where the item was in the nested state, if the planner flattened that
    torch_type: str | None  # such as "bfloat16"
    shape: Shape
    pieces: Array

    @property
    def files(self) -> Array:
        return self.pieces[:, 0]

    @cached_property
    def starts(self) -> Array:
        return self.pieces[:, 1 : 1 + len(self.shape)]

    @cached_property
    def sizes(self) -> Array:
        return self.pieces[:, 1 + len(self.shape) :]


def piece_name(key: str, start: Sequence[int], sizes: Sequence[int]) -> str:
    """The name of a piece in its rank's file.

    >>> piece_name("model.weight", (4, 0), (2, 3))
    'model.weight[4:6,0:3]'
    """
    ranges = (f"{at}:{at + size}" for at, size in zip(start, sizes, strict=True))
    return f"{key}[{','.join(ranges)}]"


def joined_parts(item: Item, pieces: Sequence[Any]) -> Any:
    """The vertex of a tensor whose pieces are each several tensors.

    Only the tensor's class could join such pieces, so several stay apart, under their ranges.
    """
    if len(pieces) == 1:
        return pieces[0]
    names = map(partial(piece_name, ""), item.starts.tolist(), item.sizes.tolist())
    return Branch(list(map(Edge, names, pieces)))


def whole_tensor(source: Source, item: Item, piece: Callable[[int], Tensor]) -> Any:
    """The vertex of a tensor whose pieces have passed `misfit`. `piece` takes a row's number."""
    torch_type = item.torch_type or ""
    dtype = dtype_for(torch_type)
    if dtype is None:
        return Omitted(unknown_type(torch_type))
    pieces = Pieces(item.starts, item.sizes, piece, partial(_overlap_error, source, item))
    tensor = from_pieces(dtype, item.shape, pieces)
    tensor, topic = converted(tensor, torch_type, "little")
    return TensorLeaf(tensor, topic, add_label=labels.torch_tensor)


def check_no_overlap(source: Source, items: Iterable[Item]) -> None:
    """Refuse pieces that overlap, as reading them would. Their values need not be read."""
    for item in {id(item.pieces): item for item in items}.values():
        if overlap(item.starts, item.sizes):
            raise _overlap_error(source, item)


def _overlap_error(source: Source, item: Item) -> Exception:
    return source.error(f"the pieces of {item.key!r:.200} overlap")


def nested(source: Source, values: Iterable[tuple[Item, Any]]) -> Branch:
    """The dicts and lists of the saved state, with each item's value in its place."""
    nester = _Nester(source)
    for item, value in values:
        nester.place(item, value)
    return nester.finish()


class _Nester:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._root = Branch([])
        self._children: dict[Branch, dict[str | int, Any]] = {self._root: {}}

    def place(self, item: Item, value: Any) -> None:
        # A planner of the user's own may rename an item, and then only its key is true.
        is_true_path = item.path is not None and ".".join(map(str, item.path)) == item.key
        *outer_steps, last_step = item.path if item.path and is_true_path else (item.key,)
        children = self._children[self._root]
        for step in outer_steps:
            if step not in children:
                children[step] = Branch([])
                self._children[children[step]] = {}
            branch = children[step]
            if not isinstance(branch, Branch) or branch not in self._children:
                raise self._clash(item)
            children = self._children[branch]
        if last_step in children:
            raise self._clash(item)
        children[last_step] = value

    def _clash(self, item: Item) -> Exception:
        return self._source.error(f"{item.key!r:.200} is in the place of another item")

    def finish(self) -> Branch:
        for branch, children in self._children.items():
            positions = [step for step in children if isinstance(step, int) and step >= 0]
            if positions and len(positions) == len(children):
                self._make_list(branch, children, max(positions) + 1)
            else:
                branch.edges += [Edge(str(step), child) for step, child in children.items()]
        return self._root

    def _make_list(self, branch: Branch, children: dict[str | int, Any], length: int) -> None:
        """DCP saves nothing of an empty dict, which leaves a gap in the list that held it."""
        self._source.count_output(_BYTES_FOR_A_GAP * (length - len(children)))
        branch.edges += [Edge(str(at), children.get(at, Plain(None))) for at in range(length)]
        branch.form = partial(_list_form, branch.edges)


def _list_form(edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    return list_node(builder.nodes(edge.child for edge in edges))
