"""`update`: change some of a .tpk, and keep all the rest as it is stored."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorpack._api.memory import name_values
from tensorpack._api.read import Reader, contents_of
from tensorpack._api.update_tree import with_true_tree
from tensorpack._api.write import AttrsByName, as_tensor
from tensorpack._base.errors import not_found, refusal, system_calls
from tensorpack._base.notes import Note, NoteLog, Topic, warn_of
from tensorpack._io.background import in_turn
from tensorpack._io.local import LocalInput
from tensorpack._io.locate import PathLike, is_url
from tensorpack._io.output import Output
from tensorpack._io.rewrite import turn_to_rewrite
from tensorpack._tensor.core import Attrs, Tensor, arranged
from tensorpack._tensor.transforms.merge import merge
from tensorpack._tensor.transforms.names import QUANTIZER, Tensors, aliases, keep
from tensorpack._tpk.layout.attributes import RESERVED_PREFIX
from tensorpack._tpk.layout.frames import FRAME_TABLE_KEY
from tensorpack._tpk.layout.header import COMPRESSED_ENCODING, RECORD_DTYPE
from tensorpack._tpk.layout.index import Index
from tensorpack._tpk.layout.plan import AsStored, attribute_run, plan_file
from tensorpack._tpk.layout.rules import read_index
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
    key. Everything else stays as it is stored, under its old checksums. A tree that `save` wrote
    is kept true, and a change that it cannot follow is refused.

    >>> tensorpack.write("out.tpk", {"w": np.ones(3), "b": np.zeros(3)}, metadata={"epoch": 7})
    >>> tensorpack.update("out.tpk", {"mean": np.ones(2)}, remove="b", metadata={"epoch": 8})
    >>> file = tensorpack.read("out.tpk")
    >>> list(file), file.metadata
    (['w', 'mean'], {'epoch': 8})
    """
    file = _local_path(path)
    removed = [remove] if isinstance(remove, str) else list(remove)

    with _opened_in_turn(file) as old:
        index = read_index(old)
        old_tensors = carried_tensors(index)
        kept = _without(file, old_tensors, removed)
        given, notes = _given_tensors(file, tensors, kept)
        log = NoteLog()
        merged = merge(file, kept, given, partial(_attrs_after_replacement, log))
        new_tensors = _with_attrs_changed(file, merged.tensors, attrs)
        _check_scales_remain(file, old_tensors, new_tensors)
        new_metadata = _changed(file, None, index.stored_attributes(None), metadata)
        new_metadata = with_true_tree(index, new_metadata, old_tensors, new_tensors, tensors)

        # A caller who turns warnings into errors keeps the old file.
        warn_of(file, [*notes, *merged.notes, *log.notes(), *_lost_record_fields(index)])
        with _compressed_like(index, new_tensors) as as_stored:
            _write_new_version(old, index, as_stored, new_metadata)


def _local_path(path: object) -> str:
    if isinstance(path, str | os.PathLike) and not is_url(path):
        return os.fsdecode(path)
    file = path if isinstance(path, str) else None
    raise refusal("bad_argument", file, "only a local file can be updated", "Give its path.")


@contextmanager
def _opened_in_turn(file: str) -> Iterator[LocalInput]:
    """Open the file after this process's earlier saves to it, and any other process's update."""
    with in_turn(file):
        LocalInput(file).close()  # this refuses a missing file, a folder or a pipe by its kind
        with system_calls(file, "read"), turn_to_rewrite(file), LocalInput(file) as old:
            yield old


def _without(file: str, tensors: Tensors, names: list[str]) -> Tensors:
    """The tensors that are left. As in `pack --exclude`, an alias takes its original with it."""
    if not names:
        return tensors
    for name in names:
        if not isinstance(name, str) or name not in tensors:
            raise not_found(file, name, tensors)
    gone = set(names)
    gone |= {original for alias, original in aliases(tensors).items() if alias in gone}
    return keep(tensors, (name for name in tensors if name not in gone))


def _given_tensors(file: str, given: Any, old: Tensors) -> tuple[dict[str, Tensor], list[Note]]:
    """The caller's tensors, each in the orders of the tensor that it replaces."""
    if given is None:
        return {}, []
    if isinstance(given, Reader):
        contents = contents_of(given)
        tensors = contents.tensors
        notes = contents.notes
    else:
        values, notes = name_values(file, given)
        tensors = {
            name: as_tensor(file, name, value, "C", "little") for name, value in values.items()
        }
    # Tied tensors are stored once, so all of them take the orders of one.
    models = {tensor.tie: old[name] for name, tensor in tensors.items() if name in old}
    for name, tensor in tensors.items():
        model = old.get(name) if tensor.tie is None else models.get(tensor.tie)
        if model is not None:
            tensors[name] = arranged(tensor, model.order, model.byteorder)
    return tensors, notes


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
def _compressed_like(index: Index, tensors: Tensors) -> Iterator[Tensors]:
    """The tensors, of which the new ones are compressed if the old file had any that were."""
    new = {name: tensor for name, tensor in tensors.items() if not isinstance(tensor, AsStored)}
    if not new or COMPRESSED_ENCODING not in index.records["encoding"]:
        yield tensors
        return
    raw_plan = plan_file(index.file, new, {}, index.header.alignment, index.header.block_size)
    with Output(index.file) as temporary:
        compressed, offsets = compress_all(temporary, raw_plan, new, None)
        with read_back(temporary, compressed, offsets) as placed:
            yield {**tensors, **placed}


def _write_new_version(
    old: LocalInput, index: Index, tensors: Tensors, metadata: Mapping[str, Any]
) -> None:
    header = index.header
    plan = plan_file(old.name, tensors, metadata, header.alignment, header.block_size)
    with Output(old.name) as output:
        with system_calls(old.name, "write"):
            output.reserve(plan.header.file_size)
        checksums = copy_carried(old, index, output, plan, tensors)
        with system_calls(old.name, "write"):
            output.file.seek(0)  # where an assembler takes the file to be
        assembler = Assembler(output, header.block_size, untouched_from=plan.header.file_size)
        for name, offset in plan.offsets.items():
            if name not in checksums:
                checksums[name] = assembler.write_tensor(tensors[name], offset)
        if old.replaced():  # by a program that did not wait for its turn
            raise old.changed_error()
        assembler.finish(plan, tensors, checksums)
