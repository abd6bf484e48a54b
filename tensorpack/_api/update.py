"""`update`: change some of a .tpk, and keep all the rest as it is stored."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._api.read import Reader, contents_of
from tensorpack._api.update_tree import Change, change_with_tree, without
from tensorpack._api.write import AttrsByName, as_tensor, name_values
from tensorpack._base.errors import not_found, refusal, system_calls
from tensorpack._base.notes import Note, NoteLog, Topic, warn_of
from tensorpack._io.local import LocalInput
from tensorpack._io.locate import PathLike, local_path
from tensorpack._io.output import Output
from tensorpack._io.rewrite import opened_to_rewrite
from tensorpack._io.target import Target
from tensorpack._tensor.core import Attrs, Tensor, Tensors
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.merge import merge
from tensorpack._tensor.transforms.names import QUANTIZER
from tensorpack._tpk.layout.attributes import RESERVED_PREFIX
from tensorpack._tpk.layout.frames import FRAME_TABLE_KEY
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING, RECORD_DTYPE
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.layout.plan import EncodedRanges, attribute_run, plan_file
from tensorpack._tpk.layout.rules import read_index
from tensorpack._tpk.tree.table import with_tree
from tensorpack._tpk.writing.assemble import Assembler, compress_all, read_back
from tensorpack._tpk.writing.carry import carried_tensors, copy_carried

_QUANTIZATION_PREFIX = "quant_"
_WIDEST_QUANTIZED_FLOAT = 8  # bits

_OUTDATED = Topic(
    "left_out",
    "Left out 1 attribute that described the old values",
    "Left out {count} attributes that described the old values",
)
_LATER_FIELDS = Note(
    "left_out", "Left out the record fields that only a later version of tensorpack can write"
)


def update(
    path: PathLike,
    tensors: Mapping[Any, Any] | None = None,
    *,
    remove: str | Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
    attrs: AttrsByName | None = None,
) -> None:
    """Add, replace or remove tensors, metadata and attributes of a .tpk, atomically.

    `tensors` is as in `write`. A tensor that the file has keeps its place and its attributes, and
    its alias changes with it. `remove` names tensors. In `metadata` and `attrs`, None removes a
    key. Everything else stays as it is stored, under its old checksums.

    In a file that `save` wrote, `tensors` may hold any value that `save` takes, and each goes to
    its path in the tree. `remove` then takes the paths of plain values too.

    >>> tensorpack.write("out.tpk", {"w": np.ones(3), "b": np.zeros(3)}, metadata={"epoch": 7})
    >>> tensorpack.update("out.tpk", {"mean": np.ones(2)}, remove="b", metadata={"epoch": 8})
    >>> file = tensorpack.read("out.tpk")
    >>> list(file), file.metadata
    (['w', 'mean'], {'epoch': 8})
    """
    target = _local_target(path)
    file = target.name
    removed = [remove] if isinstance(remove, str) else list(remove)

    with target.turn(), opened_to_rewrite(target) as old:
        index = read_index(old)
        old_tensors, old_ranges = carried_tensors(index)
        if index.tree_entry() is None or (tensors is None and not removed):
            change = _flat_change(file, old_tensors, tensors, removed)
        else:
            change = change_with_tree(old, index, old_tensors, tensors, removed)
        kept = change.kept
        log = NoteLog()
        given = _in_old_orders(change.given, kept)
        merged = merge(file, kept, given, partial(_attrs_after_replacement, log))
        replaced = set(merged.replaced)
        new_tensors = _with_attrs_changed(file, merged.tensors, attrs)
        _check_scales_remain(file, old_tensors, new_tensors)
        new_metadata = _changed(file, None, index.stored_attributes(None), metadata)
        carried = {name: old_ranges[name] for name in kept if name not in replaced}
        if change.root is not None:
            new_metadata = with_tree(file, new_metadata, change.root)

        # A caller who turns warnings into errors keeps the old file.
        warn_of(file, [*change.notes, *merged.notes, *log.notes(), *_lost_record_fields(index)])
        _write_new_version(target, old, index, new_tensors, carried, new_metadata)


def _local_target(path: Any) -> Target:
    if not isinstance(path, str | os.PathLike) or local_path(path) is None:
        file = path if isinstance(path, str) else None
        raise refusal("bad_argument", file, "only a local file can be updated", "Give its path.")
    target = Target(path)
    if target.line.is_this_threads_turn():
        cause = "this update interrupts a write to the same file, which would then undo it"
        raise refusal("bad_argument", target.name, cause, "In a signal's handler, use save.")
    return target


def _flat_change(file: str, old: Tensors, given: Any, removed: list[str]) -> Change:
    kept = without(file, old, removed)
    if given is None:
        return Change(kept, {}, [])
    if isinstance(given, Reader):
        contents = contents_of(given)
        return Change(kept, contents.tensors, contents.notes)
    named = name_values(file, given)
    tensors = {
        name: as_tensor(file, name, value, "C", "little") for name, value in named.values.items()
    }
    return Change(kept, tensors, named.notes)


def _in_old_orders(given: Tensors, old: Tensors) -> dict[str, Tensor]:
    """Each tensor in the orders of the tensor that it replaces."""
    tensors = dict(given)
    # Tied tensors are stored once, so all of them take the orders of one.
    models = {tensor.tie: old[name] for name, tensor in tensors.items() if name in old}
    for name, tensor in tensors.items():
        model = old.get(name) if tensor.tie is None else models.get(tensor.tie)
        if model is not None:
            tensors[name] = arranged(tensor, model.order, model.byteorder)
    return tensors


def _attrs_after_replacement(log: NoteLog, name: str, old: Tensor, new: Tensor) -> Attrs:
    """A tensor's old attributes, less those that would misdescribe its new values."""
    is_real = new.dtype.kind == "float" and new.dtype.bits > _WIDEST_QUANTIZED_FLOAT
    was_dequantized = is_real and new.dtype is not old.dtype
    attrs = {}
    for key, value in old.attrs.items():
        if key == FRAME_TABLE_KEY:  # new values that are compressed get their own
            continue
        is_old_quantization = was_dequantized and key.startswith(_QUANTIZATION_PREFIX)
        if is_old_quantization or key.startswith(RESERVED_PREFIX):
            log.add(_OUTDATED, f"{key} of {name}")
        else:
            attrs[key] = value
    return {**attrs, **new.attrs}


def _with_attrs_changed(
    file: str, tensors: dict[str, Tensor], changes: AttrsByName | None
) -> dict[str, Tensor]:
    """Apply the caller's `attrs`. This changes `tensors`."""
    if changes is not None and not isinstance(changes, Mapping):
        raise refusal("bad_argument", file, "attrs is not a mapping", "Give a dict of dicts.")
    for name, its_changes in (changes or {}).items():
        if name not in tensors:
            raise not_found(file, name, tensors)
        attrs = _changed(file, name, tensors[name].attrs, its_changes)
        tensors[name] = replace(tensors[name], attrs=attrs)
    return tensors


def _changed(
    file: str, name: str | None, old: Mapping[str, Any], changes: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The attributes of the tensor `name`, or for None the metadata, after the caller's changes."""
    if changes is None:
        return dict(old)
    checked = changes
    if isinstance(changes, Mapping):  # a key to remove must be one that a caller could have set
        checked = {key: "" if value is None else value for key, value in changes.items()}
    attribute_run(file, name, checked)  # this refuses what cannot be stored
    return {key: value for key, value in {**old, **changes}.items() if value is not None}


def _check_scales_remain(file: str, old: Tensors, new: Tensors) -> None:
    """Refuse to remove a scale or a zero point that a quantized tensor still needs."""
    for name, tensor in new.items():
        for key in QUANTIZER:
            needed = tensor.attrs.get(key)
            if isinstance(needed, str) and needed in old and needed not in new:
                cause = f"{needed!r} cannot be removed, because it is the {key} of {name!r}"
                advice = f"Remove {name!r} too, or set its {key} to None in attrs."
                raise refusal("bad_argument", file, cause, advice)


def _lost_record_fields(index: Index) -> list[Note]:
    """A note if a later writer put anything in the records that this version does not write."""
    header = index.header
    is_longer = header.tensor_count > 0 and header.record_size > RECORD_DTYPE.itemsize
    return [_LATER_FIELDS] if is_longer or np.any(index.records["reserved"]) else []


@contextmanager
def _compressed_like(
    target: Target, index: Index, new: Tensors
) -> Iterator[tuple[EncodedRanges, Tensors]]:
    """The ranges and the bytes of the new tensors that shrink, if the old file was compressed."""
    if not new or COMPRESSED_ENCODING not in index.records["encoding"]:
        yield {}, {}
        return
    raw_plan = plan_file(index.file, new, {}, index.header.alignment, index.header.block_size)
    with Output(target) as temporary:
        ranges = compress_all(temporary, raw_plan, new, None)
        with read_back(temporary, ranges) as stored_bytes:
            yield ranges, stored_bytes


def _write_new_version(
    target: Target,
    old: LocalInput,
    index: Index,
    tensors: Tensors,
    carried: EncodedRanges,
    metadata: Mapping[str, Any],
) -> None:
    header = index.header
    new = {name: tensor for name, tensor in tensors.items() if name not in carried}
    with _compressed_like(target, index, new) as (compressed, compressed_bytes):
        ranges = {**carried, **compressed}
        plan = plan_file(old.name, tensors, metadata, header.alignment, header.block_size, ranges)
        to_write = {**new, **compressed_bytes}

        with Output(target) as output:
            with system_calls(old.name, "write"):
                output.reserve(plan.header.file_size)
            checksums = copy_carried(old, index, output, plan, carried)
            with system_calls(old.name, "write"):
                output.file.seek(0)  # where an assembler takes the file to be

            assembler = Assembler(output, header.block_size, untouched_from=plan.header.file_size)
            for name, offset in plan.offsets.items():
                if name not in carried:
                    checksums[name] = assembler.write_tensor(to_write[name], offset)
            assembler.finish(plan, {}, checksums)
