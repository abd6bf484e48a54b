"""`restore`: the nested value that a file holds."""

from collections.abc import Iterable
from typing import Any

from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import TensorPackError, not_found, refusal, reworded
from tensorpack._base.names import is_within
from tensorpack._base.notes import Note, Topic, summarize, warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tpk.tree.choose import chosen_part
from tensorpack._tpk.tree.draft import Draft
from tensorpack._tpk.tree.edit import outside_tree
from tensorpack._tpk.tree.labels import torch_tensor
from tensorpack._tpk.tree.nodes import TreeNode, record_node, tensor_names, tensor_node
from tensorpack._values.classes import checked_classes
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
    only: str | Iterable[str] | None = None,
    like: Any = None,
    mmap: bool = False,
    device: Any = None,
    numpy: bool = False,
    classes: Iterable[type] = (),
    storage_options: StorageOptions = None,
) -> Any:
    """Read back what `save` wrote, verified, or the nested content of a file of any source format.

    A PyTorch checkpoint, a pickle, a Torch7 table, a MAT file or an .npz gives its own nesting. A
    file that has none, such as a .tpk with no tree, gives a flat dict.

    `only` takes dotted paths, and reads nothing else. The nesting stays, so `only="step"` gives
    `{"step": 7}`. `mmap=True` gives writable views of a local file, wherever its bytes allow. No
    write reaches the file.

    Torch tensors come back on `device`, or on the CPU. `numpy=True` gives arrays in their place,
    and never imports torch. An object, such as a dataclass or an enum's member, comes back as its
    class if `classes` lists that, and otherwise as plain values, with a warning. Nothing in the
    file is run.

    `like` is an example of the state, such as a fresh one. The result has its structure, its
    classes, and its arrays' libraries, devices and shardings. A path, a shape or a type that does
    not fit is refused.

    >>> from argparse import Namespace
    >>> tensorpack.save("out.tpk", {"args": Namespace(lr=0.1), 3: [None, {"a"}]})
    >>> tensorpack.restore("out.tpk", classes=[Namespace])
    {'args': Namespace(lr=0.1), 3: [None, {'a'}]}
    """
    if isinstance(only, str | int):
        only = [str(only)]
    paths = None if only is None else list(map(str, only))
    reading = SourceOptions(storage_options=storage_options, tree=True, reads_all=only is None)
    with open_source(path, reading) as source:
        options = _checked_options(source.name, device, numpy, classes, like)
        if source.tree is None:
            value, notes = _flat(source, paths, mmap, options)
        elif paths is None:
            value, notes = _value_of(source, source.tree, mmap, options)
            notes += _notes_on_other_tensors(source, source.tree)
        else:
            root, found = chosen_part(source.tree, paths)
            _check_found(source, paths, found, (step for step, _ in source.tree.entries()))
            value, notes = _value_of(source, root, mmap, options)
    warn_of(source.name, source.losses_within(paths) + notes)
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
        values, notes = _value_of(source, wanted, False, options)
    warn_of(source.name, notes)
    return dict(values)


def _checked_options(
    file: str, device: Any, numpy: bool, classes: Iterable[type], like: Any
) -> RestoreOptions:
    """Refuse a wrong option before any values are read."""
    if like is not None and numpy:
        cause = "like already says of which library each array is to be"
        raise refusal("bad_argument", file, cause, "Give either like or numpy=True.")
    if device is not None:
        if numpy:
            cause = "NumPy arrays cannot be put on a device"
            raise refusal("bad_argument", file, cause, "Give either device or numpy=True.")
        check_device(file, device)
    return RestoreOptions(device, numpy, checked_classes(file, classes), like)


def _value_of(
    source: Source, root: TreeNode, mmap: bool, options: RestoreOptions
) -> tuple[Any, list[Note]]:
    """A tree's value, and notes on the parts that could not be given as the tree has them."""
    if options.like is not None:
        from tensorpack._values.like import Fitting

        fitting = Fitting(source.name, root, source.lazy(tensor_names(root)), options)
        leaves, notes = _value_of(source, fitting.leaves, mmap, fitting.options)
        return fitting.build(leaves), notes
    feed = source.feed(tensor_names(root), mmap=mmap, in_batches=_leaves_the_host(options))
    try:
        return to_values(source.name, root, feed, options)
    except TensorPackError as error:
        if error.code != "bad_tree" or source.format == "tpk":
            raise
        raise source.error(error.cause) from error  # The tree is only our reading of the file.


def _leaves_the_host(options: RestoreOptions) -> bool:
    return options.device is not None and str(options.device) != "cpu"


def _flat(
    source: Source, paths: list[str] | None, mmap: bool, options: RestoreOptions
) -> tuple[Any, list[Note]]:
    """Arrays by name. A caller who names a device wants torch tensors, which hold no strings."""
    names = source.names()
    if paths is not None:
        found = {path for path in paths if any(is_within(name, path) for name in names)}
        _check_found(source, paths, found, ())
        names = [name for name in names if any(is_within(name, path) for path in paths)]
    if options.device is None and options.like is None and not mmap:
        return source.arrays(None if paths is None else names), []
    nodes = {}
    for name, tensor in source.lazy(names).items():
        is_torch = options.device is not None and tensor.dtype is not STRING
        nodes[name] = torch_tensor(tensor_node(name)) if is_torch else tensor_node(name)
    return _value_of(source, record_node(nodes), mmap, options)


def _check_found(source: Source, paths: list[str], found: set[str], keys: Iterable[str]) -> None:
    for path in paths:
        if path not in found:
            error = not_found(source.name, path, [*keys, *source.names()])
            raise reworded(error, cause=f"no value has the path {path!r}")


def _notes_on_other_tensors(source: Source, root: TreeNode) -> list[Note]:
    if len(tensor_names(root)) == len(source.names()):
        return []
    return summarize(_OUTSIDE_THE_TREE, outside_tree(root, source.listed))
