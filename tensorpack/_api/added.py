"""`pack --add`: the content of several sources as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, AttrValue, Tensor
from tensorpack._tensor.transforms.merge import merge
from tensorpack._tensor.transforms.names import Tensors

_REPLACED = Topic(
    "changed",
    "Replaced 1 tensor of an earlier source",
    "Replaced {count} tensors of earlier sources",
)
_REPLACED_METADATA = Topic(
    "changed",
    "Replaced 1 metadata value of an earlier source",
    "Replaced {count} metadata values of earlier sources",
)
_WITHOUT_OLD_ATTRIBUTES = Topic(
    "left_out",
    "Left out the attributes of 1 tensor that was replaced",
    "Left out the attributes of {count} tensors that were replaced",
)


@dataclass(frozen=True)
class Combined:
    """What some sources hold together. The notes on each later source start with its name."""

    tensors: Tensors
    metadata: dict[str, AttrValue]
    notes: list[Note]
    undecodable: dict[str, TensorPackError]


def combine(first: Source, later_sources: Sequence[Source]) -> Combined:
    """Lay each source over those before it. A tensor or a key replaces any of the same name."""
    tensors: Tensors = first.listed
    metadata = dict(first.metadata)
    notes = first.notes
    undecodable = dict(first.undecodable)
    for source in later_sources:
        log = NoteLog()
        merged = merge(source.name, tensors, _with_own_ties(source), partial(_own_attrs, log))
        tensors = merged.tensors
        log.extend(_REPLACED, merged.replaced)
        for name in merged.replaced:
            undecodable.pop(name, None)
        undecodable |= source.undecodable
        for key, value in source.metadata.items():
            if repr(metadata.get(key, value)) != repr(value):  # so 1 is not True, and NaN is NaN
                log.add(_REPLACED_METADATA, key)
            metadata[key] = value
        for note in (*source.notes, *log.notes(), *merged.notes):
            notes.append(replace(note, message=f"{source.name}: {note.message}"))
    return Combined(tensors, metadata, notes, undecodable)


def _with_own_ties(source: Source) -> Tensors:
    """A source's tensors, under tie keys that no other source can have."""
    return {
        name: tensor if tensor.tie is None else replace(tensor, tie=(source, tensor.tie))
        for name, tensor in source.listed.items()
    }


def _own_attrs(log: NoteLog, name: str, old: Tensor, new: Tensor) -> Attrs:
    """Another source may store the weight transposed or unquantized, so the old attributes go."""
    if any(key not in new.attrs and key != "alias_of" for key in old.attrs):
        log.add(_WITHOUT_OLD_ATTRIBUTES, name)
    return new.attrs
