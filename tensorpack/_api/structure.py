"""What becomes of a source's nested structure and its plain values in `pack` and `unpack`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorpack._api.pipeline import Pipeline, Transforms
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Note
from tensorpack._source.source import Source
from tensorpack._tensor.core import AttrValue, Tensor, Tensors
from tensorpack._tpk.tree.edit import TreeConflict, run_names, with_changed_tensors
from tensorpack._tpk.tree.nodes import TreeNode

_NO_TREE = Note("converted", "The source has only names, so there is no tree to keep")


def refuse_with_tree(file: str, options: dict[str, Any], advice: str) -> None:
    """Refuse any of these options that is given. Each is under the name of its flag."""
    for flag, value in options.items():
        if value:
            raise refusal("bad_argument", file, f"{flag} cannot be used with --tree", advice)


@dataclass(frozen=True)
class Structure:
    """A source's metadata, and its tree if that is kept. If not, the metadata has its values."""

    metadata: Mapping[str, AttrValue]
    root: TreeNode | None
    notes: list[Note]
    is_flattened: bool  # whether the source has structure that is not kept


def structure_of(source: Source, *, keep: bool) -> Structure:
    """`keep` is for a .tpk, whose tree can be had without `--tree`."""
    if source.options.tree:
        return Structure(source.metadata, source.tree, [] if source.tree else [_NO_TREE], False)
    try:
        root = source.own_tree()
    except TensorPackError as error:  # The tensors are sound without it.
        note = Note("left_out", f"Left out the nested structure, since {error.cause}")
        return Structure(source.metadata, None, [note], False)
    if root is None:
        return Structure(source.metadata, None, [], source.has_structure)
    return Structure(source.metadata, root, [], False) if keep else _flattened(source, root)


def _flattened(source: Source, root: TreeNode) -> Structure:
    from tensorpack._formats._shared.stored_nodes import flattened

    flat = flattened(source, root)
    return Structure(flat.metadata, None, flat.notes, True)


@dataclass(frozen=True)
class Transformed:
    """Tensors after the transforms, and the structure around them."""

    pipeline: Pipeline
    tensors: Tensors
    structure: Structure


def transform(
    source: Source,
    structure: Structure,
    tensors: Tensors,
    transforms: Transforms,
    undecodable: Mapping[str, TensorPackError],
) -> Transformed:
    """Apply the transforms, and keep the tree true. If it cannot be, only `--tree` refuses that."""
    root = structure.root
    if root is None:
        pipeline = Pipeline(source.name, tensors, transforms, undecodable)
        return Transformed(pipeline, pipeline.tensors, structure)

    # A long list is no more a tensor to the user than a short one, so no transform sees it.
    runs = run_names(root)
    arrays = {name: tensor for name, tensor in tensors.items() if name not in runs}
    pipeline = Pipeline(source.name, arrays, transforms, undecodable)
    new_names, result = _with_runs(tensors, runs, pipeline, transforms)
    try:
        with_new_names = with_changed_tensors(root, tensors, result, new_names)
        new_root = _with_new_keys(with_new_names, transforms)
    except TreeConflict as error:
        if source.options.tree:
            advice = "Change the options that choose, rename or cast it, or leave out --tree."
            raise refusal("bad_argument", source.name, f"in the tree, {error}", advice) from None
        flat = _flattened(source, root)
        reason = Note("left_out", f"Left out the nested structure, since there {error}")
        return Transformed(pipeline, result, replace(flat, notes=[reason, *flat.notes]))
    return Transformed(pipeline, result, replace(structure, root=new_root))


def _with_runs(
    tensors: Tensors, runs: set[str], pipeline: Pipeline, transforms: Transforms
) -> tuple[dict[str, str], dict[str, Tensor]]:
    """The new name of each tensor that is left, and those tensors in their old order."""
    names_of_arrays = pipeline.new_names()
    new_names = {}
    result: dict[str, Tensor] = {}
    free_names = UniqueNames(lambda name: name in result or name in pipeline.tensors)
    for name, tensor in tensors.items():
        if name in runs:
            new_names[name] = free_names.free(_stripped(name, transforms) or name)
            result[new_names[name]] = tensor
        elif name in names_of_arrays:
            new_names[name] = names_of_arrays[name]
            result[new_names[name]] = pipeline.tensors[new_names[name]]
    return new_names, result


def _stripped(name: str, transforms: Transforms) -> str:
    for prefix in transforms.strip_prefix:
        name = name.removeprefix(prefix)
    return name


def _with_new_keys(root: TreeNode, transforms: Transforms) -> TreeNode:
    if not transforms.strip_prefix and not transforms.rename:
        return root

    from tensorpack._tpk.tree.rekey import with_tensors_moved, without_prefixes

    root = without_prefixes(root, transforms.strip_prefix)
    return with_tensors_moved(root, transforms.rename.values())
