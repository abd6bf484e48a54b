"""What `--tree` adds to `pack` and `unpack`."""

from functools import partial
from typing import Any

from tensorpack._api.pipeline import Pipeline, Transforms
from tensorpack._base.errors import refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats.table import abilities_of
from tensorpack._source.source import Source
from tensorpack._tensor.read_all import read_all
from tensorpack._tensor.transforms.names import Tensors
from tensorpack._tpk.tree.edit import TreeConflict, outside_tree, with_changed_tensors
from tensorpack._tpk.tree.nodes import TreeNode, tensor_names
from tensorpack._values.context import RestoreOptions
from tensorpack._values.to_values import to_values

_NO_TREE = Note("converted", "The source has only names, so there is no tree to keep")
_OUTSIDE_THE_TREE = Topic(
    "left_out",
    "Left out 1 tensor that is not a part of the tree",
    "Left out {count} tensors that are not a part of the tree",
)
_METADATA = Topic(
    "left_out",
    "Left out 1 metadata value, which is not a part of the tree",
    "Left out {count} metadata values, which are not a part of the tree",
)


def refuse_with_tree(file: str, options: dict[str, Any], advice: str) -> None:
    """Refuse any of these options that is given. Each is under the name of its flag."""
    for flag, value in options.items():
        if value:
            raise refusal("bad_argument", file, f"{flag} cannot be used with --tree", advice)


def check_nested_target(path: str, format: str, transforms: Transforms) -> None:
    """Refuse what `unpack --tree` cannot do."""
    if abilities_of(format).write_tree is None:
        cause = "only a .pt or a .mat can hold a tree"
        raise refusal("bad_argument", path, cause, "Choose one of those, or leave out --tree.")
    renames = {"--rename": transforms.rename, "--strip-prefix": transforms.strip_prefix}
    refuse_with_tree(path, renames, "A tree is written under its own keys, so leave one out.")
    refuse_with_tree(path, {"--dequantize": transforms.dequantize}, "Leave one of them out.")


def is_flattened(source: Source) -> bool:
    """Whether a source has structure that was not asked for."""
    return source.has_structure and not source.options.tree


def no_tree_notes(source: Source) -> list[Note]:
    """A note if a source's structure was asked for, and it has none."""
    return [_NO_TREE] if source.options.tree and source.tree is None else []


def transformed_tree(source: Source, pipeline: Pipeline) -> TreeNode | None:
    """The source's tree, if it was asked for and there is one, made true of the new tensors."""
    if source.tree is None:
        return None
    try:
        return with_changed_tensors(
            source.tree, source.listed, pipeline.tensors, pipeline.new_names()
        )
    except TreeConflict as error:
        advice = "Change the options that choose or cast it, or leave out --tree."
        raise refusal("bad_argument", source.name, f"in the tree, {error}", advice) from None


def write_nested(
    path: str, format: str, source: Source, root: TreeNode, tensors: Tensors
) -> list[Note]:
    """Write a tree in a format that `check_nested_target` has passed."""
    write_tree = abilities_of(format).write_tree
    assert write_tree is not None
    value_of = partial(_numpy_value, source, tensors)
    return [
        *write_tree(path, root, tensors, value_of),
        *summarize(_OUTSIDE_THE_TREE, outside_tree(root, tensors)),
        *summarize(_METADATA, source.metadata),
    ]


def _numpy_value(source: Source, tensors: Tensors, node: TreeNode) -> Any:
    """What `restore` would make of a part of the tree, with `numpy=True`."""
    needed = {name: tensors[name] for name in tensor_names(node)}
    arrays = read_all(needed, source.file.workers)
    value, _ = to_values(source.name, node, arrays, RestoreOptions(numpy=True))
    return value
