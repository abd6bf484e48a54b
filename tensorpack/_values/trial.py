"""Try to restore the parts of a tree that could be written and yet never come back.

Most nodes can always be built, so only the few that have rules of their own are tried.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.feed import Feed
from tensorpack._tpk.tree.labels import ARRAYS_IN_PARTS, VALUES_IN_PARTS
from tensorpack._tpk.tree.nodes import (
    Label,
    TreeNode,
    dict_node,
    scalar_node,
    tensor_names,
    unpacked,
)
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values

_NOTHING = scalar_node(None)
LABELS_WITH_RULES = (
    *ARRAYS_IN_PARTS,
    *VALUES_IN_PARTS,
    Label.SET,
    Label.FROZENSET,
    Label.TORCH_SIZE,
    Label.MATLAB_STRING,
)


def try_keys(
    keys: Iterable[TreeNode], tensor_of: Callable[[Any], Tensor], classes: Iterable[type] = ()
) -> None:
    """Refuse the keys of a dict unless they come back hashable, and all different."""
    try_node(dict_node((key, _NOTHING) for key in keys), tensor_of, classes)


def try_node(
    node: TreeNode, tensor_of: Callable[[Any], Tensor], classes: Iterable[type] = ()
) -> None:
    """Refuse a node that `restore` would refuse. `tensor_of` takes the value of a tensor's node.

    The cause of the error lacks its subject, and the error its file. The caller adds both.
    """
    node = unpacked(node)
    feed = Feed({name: tensor_of(name) for name in tensor_names(node)})
    options = RestoreOptions(numpy="torch" not in sys.modules, classes=tuple(classes))
    try:
        to_values("", node, feed, options)
    except TensorPackError as error:
        cause = f"could not be restored ({error.__cause__ or error.cause})"
        raise refusal("cannot_represent", None, cause, "Correct it, or leave it out.") from None
