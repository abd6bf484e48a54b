"""`pack`: a file of any format, through the transforms, to a .tpk."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from tensorpack._api.conversion import (
    Report,
    check_target,
    count,
    with_sound_sources,
)
from tensorpack._api.layout import checked_layout
from tensorpack._api.pipeline import Transforms, as_tuple
from tensorpack._api.structure import Structure, refuse_with_tree, structure_of, transform
from tensorpack._base.arithmetic import align_up
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, NoteLog, Topic, summarize
from tensorpack._base.signatures import resembles_tpk
from tensorpack._formats.opening import open_source
from tensorpack._formats.table import extension_notes
from tensorpack._io.locate import Location, StorageOptions, name_of
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._source.source import RawLayout, Source, SourceOptions
from tensorpack._tensor.core import Attrs, ByteOrder, Order, Tensor, Tensors, is_constant
from tensorpack._tensor.orders import arranged
from tensorpack._tensor.transforms.cast import float_type
from tensorpack._tensor.transforms.merge import merge
from tensorpack._tensor.transforms.names import aliases, one_name_each
from tensorpack._tpk.layout.header import ALIGNMENT
from tensorpack._tpk.layout.plan import plan_file
from tensorpack._tpk.tree.table import with_tree
from tensorpack._tpk.writing.assemble import Progress, check_orders, write_tensors

_ALIASED = Topic(
    "aliased",
    "Gave 1 tensor a second name, after its layer",
    "Gave {count} tensors a second name, after their layers",
)
_FOLDED = Topic(
    "folded",
    "A BatchNorm is folded into 1 tensor, so it differs from the checkpoint's",
    "A BatchNorm is folded into {count} tensors, so they differ from the checkpoint's",
)
_NON_FINITE = Topic(
    "non_finite",
    "1 tensor holds NaN or Inf ('tensorpack stats' shows where)",
    "{count} tensors hold NaN or Inf ('tensorpack stats' shows where)",
)


def pack(
    source: Location,
    target: Location,
    *,
    add: Location | Sequence[Location] = (),
    format: str | None = None,
    tree: bool = False,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    no_constants: bool = False,
    strip_prefix: str | Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    names: Literal["both", "source", "layer"] = "both",
    layout: Literal["stored", "torch"] = "stored",
    flatten: Mapping[str, Sequence[int]] | None = None,
    meta: Mapping[str, Any] | None = None,
    all: bool = False,
    dequantize: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    ungroup: bool = False,
    groups: Mapping[str, int] | None = None,
    order: Order = "C",
    byteorder: ByteOrder = "little",
    align: int = ALIGNMENT,
    compress: bool = False,
    raw: str | Sequence[str] = (),
    raw_offset: int = 0,
    raw_byteorder: ByteOrder = "little",
    raw_order: Order = "C",
    raw_ascii: bool = False,
    raw_crlf: bool = False,
    no_limit: bool = False,
    force: bool = False,
    storage_options: StorageOptions = None,
    progress: Progress | None = None,
) -> Report:
    """Convert a file of any source format to a .tpk, streaming and atomically.

    The keywords are the options of `tensorpack pack`. `progress` is called with the bytes written
    so far and the bytes to write. A .tpk keeps its tree unasked, where the options allow.

    >>> tensorpack.pack("model.onnx", "out.tpk", include="conv2.*").tensors
    2
    """
    destination = Target(target, storage_options)
    source_name = name_of(source)
    dump = RawLayout(as_tuple(raw), raw_offset, raw_byteorder, raw_order, raw_ascii, raw_crlf)
    if not dump.tensors and dump != RawLayout(()):
        advice = "Name the dump's tensors with it."
        raise refusal("bad_argument", source_name, "the --raw-* options need --raw", advice)
    reads_all = not include and not exclude
    options = SourceOptions(
        format, all, no_limit, dump if raw else None, storage_options, tree, reads_all
    )
    # These change which tensors there are, which no tree can follow.
    against_trees = {"--add": add, "--dequantize": dequantize, "--layout torch": layout == "torch"}
    if tree:
        advice = "Leave one of them out. tensorpack.update can add or replace tensors in a tree."
        refuse_with_tree(source_name, against_trees, advice)
    transforms = Transforms(
        dequantize=dequantize,
        names=names,
        layout=checked_layout(source_name, layout, flatten),
        groups=groups or {},
        include=as_tuple(include),
        exclude=as_tuple(exclude),
        no_constants=no_constants,
        ungroup=ungroup,
        strip_prefix=as_tuple(strip_prefix),
        rename=rename or {},
        dtype=None if dtype is None else float_type(dtype),
        saturate=saturate,
    )
    transforms.check(source_name)
    check_orders(source_name, order, byteorder)

    with ExitStack() as stack:
        first = stack.enter_context(open_source(source, options))
        later = [stack.enter_context(_open_added(other, options)) for other in _as_list(add)]
        inputs = [file for opened in (first, *later) for file in opened.inputs]
        destination.line.wait_for_background()
        check_target(destination, inputs, resembles_tpk, force)
        structure = structure_of(first, keep=not any(against_trees.values()))
        content = _combine(first, structure, later)
        result = transform(
            first, content.structure, content.tensors, transforms, content.undecodable
        )
        pipeline = result.pipeline
        non_finite: dict[str, None] = {}  # an ordered set, which fills as the values are read
        tensors = {}
        for name, tensor in result.tensors.items():
            watched = _watch_non_finite(tensor, partial(non_finite.setdefault, name))
            tensors[name] = arranged(watched, order, byteorder)
        metadata = {**result.structure.metadata, **(meta or {})}
        root = result.structure.root
        if root is not None:
            metadata = with_tree(first.name, metadata, root)
        sound_sources = with_sound_sources(destination, (first, *later), pipeline.not_chosen)
        with destination.turn(), sound_sources, Output(destination) as output:
            size = write_tensors(
                output, tensors, metadata, align=align, compress=compress, progress=progress
            )
        saving = [_saving(output.name, tensors, metadata, align, size)] if compress else []

        notes = (
            *content.notes,
            *result.structure.notes,
            *(_observations(content.tensors, tensors) if root is None or tensors else ()),
            *pipeline.notes(),
            *saving,
            *summarize(_NON_FINITE, non_finite),
            *extension_notes(output.name),
        )
        bytes_in = sum(opened.bytes_in for opened in (first, *later))
        flattened = result.structure.is_flattened
        return Report(first.format, *count(tensors), bytes_in, size, notes, flattened)


def _as_list(add: Location | Sequence[Location]) -> Sequence[Location]:
    return [add] if isinstance(add, str) or not isinstance(add, Sequence) else add


def _open_added(location: Location, options: SourceOptions) -> Source:
    """Open a source of `--add`. `--format` and `--raw` describe only the first source."""
    return open_source(location, replace(options, format=None, raw=None))


def _saving(
    file: str, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any], align: int, size: int
) -> Note:
    """How much smaller a compressed file of `size` bytes is than the raw file would be."""
    raw_size = plan_file(file, tensors, metadata, align).header.file_size
    if size == raw_size:
        return Note("compressed", "Compression saved nothing")
    saved = raw_size - size
    return Note("compressed", f"Compression saved {saved / raw_size:.1%} ({saved:,} bytes)")


def _observations(offered: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> list[Note]:
    """What the attributes of the written tensors say that a user should not miss."""
    if not tensors:
        cause = "no tensor was chosen" if offered else "the source has no tensors"
        return [Note("empty", f"Warning: {cause}, so the file holds none")]
    named = one_name_each(tensors)
    folded = (name for name, tensor in named.items() if tensor.attrs.get("folded_batch_norm"))
    return summarize(_ALIASED, aliases(tensors)) + summarize(_FOLDED, folded)


# `pack --add`: the content of several sources as one.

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
class _Combined:
    """What some sources hold together. The notes on each later source start with its name."""

    tensors: Tensors
    structure: Structure
    notes: list[Note]
    undecodable: dict[str, TensorPackError]


def _combine(first: Source, structure: Structure, later_sources: Sequence[Source]) -> _Combined:
    """Lay each source over those before it. A tensor or a key replaces any of the same name."""
    tensors: Tensors = first.listed
    metadata = dict(structure.metadata)
    is_flattened = structure.is_flattened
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
        added = structure_of(source, keep=False)
        is_flattened |= added.is_flattened
        for key, value in added.metadata.items():
            if repr(metadata.get(key, value)) != repr(value):  # so 1 is not True, and NaN is NaN
                log.add(_REPLACED_METADATA, key)
            metadata[key] = value
        for note in (*source.notes, *added.notes, *log.notes(), *merged.notes):
            notes.append(replace(note, message=f"{source.name}: {note.message}"))
    structure = replace(structure, metadata=metadata, is_flattened=is_flattened)
    return _Combined(tensors, structure, notes, undecodable)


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


# Notice NaN and Inf in tensors while they are being read anyway.
#
# This compares bit patterns as integers, which is fast for every floating type and byte order.

# With the sign bit off, the patterns from Inf upward are Inf and the NaNs.
_INFINITY = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF0 << 48,
}


def _watch_non_finite(tensor: Tensor, found: Callable[[], object]) -> Tensor:
    """The same tensor, which calls `found` when a read meets NaN or Inf.

    A graph's constants are not watched, since a mask holds Inf on purpose.
    """
    infinity = _INFINITY.get(tensor.dtype.name)
    if infinity is None or is_constant(tensor.attrs):
        return tensor
    size = tensor.dtype.word
    sign_bit = 1 << (8 * size - 1)
    signed = np.dtype(f"i{size}").newbyteorder(tensor.byteorder)
    unsigned = np.dtype(f"u{size}").newbyteorder(tensor.byteorder)

    def read(start: int, buffer: memoryview) -> None:
        tensor.read_into(start, buffer)
        from_first_element = buffer[align_up(start, size) - start :]
        patterns = np.frombuffer(from_first_element, signed, len(from_first_element) // size)
        # As signed integers the positive floats sort last, and as unsigned ones the negative do.
        largest_positive = int(patterns.max(initial=0))
        largest_negative = int(patterns.view(unsigned).max(initial=0)) - sign_bit
        if max(largest_positive, largest_negative) >= infinity:
            found()

    return replace(tensor, read_into=read)
