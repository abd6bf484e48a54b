"""`restore`: the nested value that a file holds."""

from collections.abc import Iterable
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, Topic, summarize, warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tpk.tree.draft import Draft
from tensorpack._tpk.tree.edit import outside_tree
from tensorpack._tpk.tree.labels import torch_tensor
from tensorpack._tpk.tree.nodes import TreeNode, record_node, tensor_names, tensor_node
from tensorpack._values import objects
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values
from tensorpack._values.torch_types import check_device

_OUTSIDE_THE_TREE = Topic(
    "left_out",
    "Left out 1 tensor that is not a part of the file's tree (tensorpack.load gives it)",
    "Left out {count} tensors that are not a part of the file's tree (tensorpack.load gives them)",
)


def restore(
    path: Location,
    *,
    device: Any = None,
    numpy: bool = False,
    classes: Iterable[type] = (),
    storage_options: StorageOptions = None,
) -> Any:
    """Read back what `save` wrote, verified, or the nested content of a file of any source format.

    A PyTorch checkpoint, a pickle, a Torch7 table, a MAT file or an .npz gives its own nesting. A
    file that has none, such as a .tpk with no tree, gives a flat dict.

    Torch tensors come back on `device`, or on the CPU. `numpy=True` gives arrays in their place,
    and never imports torch. A named tuple, a dataclass or a Namespace comes back as its class if
    `classes` lists that, and otherwise as a dict, with a warning. Nothing in the file is run.

    >>> from argparse import Namespace
    >>> tensorpack.save("out.tpk", {"args": Namespace(lr=0.1), 3: [None, {"a"}]})
    >>> tensorpack.restore("out.tpk", classes=[Namespace])
    {'args': Namespace(lr=0.1), 3: [None, {'a'}]}
    """
    with open_source(path, SourceOptions(storage_options=storage_options, tree=True)) as source:
        options = _checked_options(source.name, device, numpy, classes)
        if source.tree is None:
            value, notes = _flat(source.name, source.arrays(None), options)
        else:
            value, notes = _nested(source, source.tree, options)
    warn_of(source.name, source.losses_among(None) + notes)
    return value


def restore_paths(
    path: Location, paths: Iterable[str], options: RestoreOptions, storage_options: StorageOptions
) -> dict[str, Any]:
    """The values at those of some dotted paths that a file's tree has. Nothing else is read."""
    with open_source(path, SourceOptions(storage_options=storage_options, tree=True)) as source:
        if source.tree is None:
            return {}
        draft = Draft(source.tree)
        nodes = {path: draft.node_at(path) for path in paths}
        wanted = record_node({path: node for path, node in nodes.items() if node is not None})
        arrays = source.arrays(tensor_names(wanted))
        values, notes = to_values(source.name, wanted, arrays, options)
    warn_of(source.name, notes)
    return dict(values)


def _checked_options(
    file: str, device: Any, numpy: bool, classes: Iterable[type]
) -> RestoreOptions:
    """Refuse a wrong option before any values are read."""
    if device is not None:
        if numpy:
            cause = "NumPy arrays cannot be put on a device"
            raise refusal("bad_argument", file, cause, "Give either device or numpy=True.")
        check_device(file, device)
    return RestoreOptions(device, numpy, objects.checked_classes(file, classes))


def _nested(source: Source, root: TreeNode, options: RestoreOptions) -> tuple[Any, list[Note]]:
    """A tree's value, and notes on the parts that could not be given as the tree has them."""
    arrays = source.arrays(tensor_names(root))
    try:
        value, notes = to_values(source.name, root, arrays, options)
    except TensorPackError as error:
        if error.code != "bad_tree" or source.format == "tpk":
            raise
        raise source.error(error.cause) from error  # The tree is only our reading of the file.

    if len(arrays) < len(source.names()):
        notes += summarize(_OUTSIDE_THE_TREE, outside_tree(root, source.listed))
    return value, notes


def _flat(file: str, arrays: dict[str, Array], options: RestoreOptions) -> tuple[Any, list[Note]]:
    """Arrays by name. A caller who names a device wants torch tensors, which hold no strings."""
    if options.device is None:
        return arrays, []
    nodes = {
        name: tensor_node(name) if array.dtype == object else torch_tensor(tensor_node(name))
        for name, array in arrays.items()
    }
    return to_values(file, record_node(nodes), arrays, options)
