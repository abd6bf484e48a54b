"""`restore`: the nested value that a file holds."""

from collections.abc import Iterable
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, NoteLog, Topic, summarize, warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import NAME_CHANGES, Source, SourceOptions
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
            notes = source.losses_among(None) + notes
        else:
            value, notes = _nested(source, source.tree, options)
    warn_of(source.name, notes)
    return value


def _checked_options(
    file: str, device: Any, numpy: bool, classes: Iterable[type]
) -> RestoreOptions:
    """Refuse a wrong option before any values are read."""
    if device is not None:
        if numpy:
            cause = "NumPy arrays cannot be put on a device"
            raise refusal("bad_argument", file, cause, "Give either device or numpy=True.")
        check_device(file, device)
    return RestoreOptions(device, numpy, tuple(objects.by_name(file, classes).values()))


def _nested(source: Source, root: TreeNode, options: RestoreOptions) -> tuple[Any, list[Note]]:
    """A tree's value, and notes on all that differs from what was saved."""
    arrays = source.arrays(tensor_names(root))
    try:
        value, notes = to_values(source.name, root, arrays, options)
    except TensorPackError as error:
        if error.code != "bad_tree" or source.format == "tpk":
            raise
        raise source.error(error.cause) from error  # The tree is only our reading of the file.

    changes = NoteLog()
    for topic, name in source.log.entries():
        # Scratch is left out by design, as in `load`, and the value shows no tensor's name.
        if topic.kind != "scratch" and topic not in NAME_CHANGES:
            changes.add(topic, name)
    if len(arrays) < len(source.names()):
        notes += summarize(_OUTSIDE_THE_TREE, outside_tree(root, source.listed))
    return value, changes.notes() + notes


def _flat(file: str, arrays: dict[str, Array], options: RestoreOptions) -> tuple[Any, list[Note]]:
    """Arrays by name. A caller who names a device wants torch tensors, which hold no strings."""
    if options.device is None:
        return arrays, []
    nodes = {
        name: tensor_node(name) if array.dtype == object else torch_tensor(tensor_node(name))
        for name, array in arrays.items()
    }
    return to_values(file, record_node(nodes), arrays, options)
