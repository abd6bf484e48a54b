"""`unpack --into`: copy a file, and replace some of its values where they lie.

This needs to know no format. A tensor's `read_into` shows which bytes of the file it is.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

from tensorpack._base.checksum import crc32
from tensorpack._base.dtypes import STRING
from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import Note
from tensorpack._formats._shared.edits import Changes, find_changes
from tensorpack._formats._shared.zip import places_of_crc
from tensorpack._formats._shared.zip_member import Member, MemberInput
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import Input
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target
from tensorpack._source.source import Source
from tensorpack._tensor.chunks import CHUNK_BYTES, are_identical, copy_bytes
from tensorpack._tensor.core import Shape, Shifted, Tensor, Tensors, stored
from tensorpack._tensor.orders import arranged, transposed
from tensorpack._tensor.views import (
    Gathered,
    axis_order,
    dense_strides,
    elements_reached,
    is_dense,
    strided,
)

_CRC = struct.Struct("<I")


@dataclass(frozen=True)
class _Place:
    """Where in the file a tensor lies."""

    start: int
    stop: int
    strides: Shape
    storage: Tensor  # whose type and byte order the elements have
    member: Member | None  # of a zip


def write_patched(target: Target, model: Source, given: Tensors) -> list[Note]:
    """Write the model's file as `target`, with the values of `given`, which has its names."""
    places = {name: _place_of(tensor, model.file) for name, tensor in model.listed.items()}
    _check_is_one_file(model, places)
    changes = find_changes(model, given)
    edited = {name: _writable_place(model, name, places[name]) for name in changes.new}

    with atomic_file(target) as file:
        position = 0
        for name, place in sorted(edited.items(), key=lambda item: item[1].start):
            _copy(file, model.file, position, place.start)
            file.seek(place.start)
            in_file_order = _in_file_order(changes.new[name], place)
            copy_bytes(file, in_file_order.read_into, in_file_order.nbytes)
            position = max(position, place.stop)
        _copy(file, model.file, position, model.file.size)

        file.flush()
        written = ObjectInput(file)
        _check_shared_storage(model, written, places, changes)
        members = {place.member: None for place in edited.values()}
        for member in members:
            if member is not None and member.has_crc:
                _renew_crc(file, written, member)
    return changes.notes()


def _copy(file: IO[bytes], model: Input, start: int, stop: int) -> None:
    if start < stop:
        file.seek(start)
        copy_bytes(file, Shifted(model.read_into, start), stop - start)


def _place_of(tensor: Tensor, file: Input) -> _Place | None:
    """None stands for a tensor that is computed from the file, as by inflating or parsing."""
    if tensor.dtype is STRING:
        return None
    storage, start, strides = tensor, 0, dense_strides(tensor.shape, tensor.order)
    if type(tensor.read_into) is Gathered:
        storage, strides = tensor.read_into.storage, tensor.read_into.strides
        start = storage.dtype.nbytes(tensor.read_into.offset)

    read_into = storage.read_into
    while type(read_into) is Shifted:
        start += read_into.offset
        read_into = read_into.base
    holder: Any = getattr(read_into, "__self__", None)
    if isinstance(holder, MemberInput):
        holder = holder.member
    member = holder if isinstance(holder, Member) else None
    if member is not None and member.is_stored:
        start += member.data_offset()
        holder = member.file
    if holder is not file:
        return None
    size = tensor.dtype.nbytes(elements_reached(tensor.shape, strides))
    return _Place(start, start + size, strides, storage, member)


def _check_is_one_file(model: Source, places: Mapping[str, _Place | None]) -> None:
    if model.opens_other_files and len(model.inputs) > 1 and not any(places.values()):
        cause = "this model's values are in other files, and --into writes one file"
        raise model.error(cause, "unsupported", "Give --into each of its shards in turn.")


def _writable_place(model: Source, name: str, place: _Place | None) -> _Place:
    if place is None:
        raise _cannot_replace(model, name, "it is compressed, sparse, in chunks or written as text")
    shape = model.listed[name].shape
    if not is_dense(shape, place.strides, "C") and axis_order(shape, place.strides, 1) is None:
        raise _cannot_replace(model, name, "it is a view with gaps or repeats")
    if place.member is not None:
        place.member.verify()  # A new CRC must not vouch for old damage.
    return place


def _cannot_replace(model: Source, name: str, reason: str) -> TensorPackError:
    cause = f"{name!r} was edited, but cannot be replaced where it lies, since {reason}"
    advice = "Leave it out with --exclude, or save the model again with plain arrays of their own."
    return model.error(cause, "cannot_represent", advice)


def _in_file_order(tensor: Tensor, place: _Place) -> Tensor:
    axes = axis_order(tensor.shape, place.strides, 1)
    if axes is not None:
        tensor = transposed(tensor, axes, is_read_whole=True)
    return arranged(tensor, "C", place.storage.byteorder)


def _check_shared_storage(
    model: Source, written: Input, places: Mapping[str, _Place | None], changes: Changes
) -> None:
    """Where tensors overlap an edit, each must still read back as it should."""
    found = {name: places[name] for name in changes.all_names}
    known = {name: place for name, place in found.items() if place and place.start < place.stop}
    for names in _overlapping(known):
        edited = [name for name in names if name in changes.new]
        for name in names if edited else ():
            old = model.listed[name]
            if not are_identical(_read_back(written, old, known[name]), changes.new.get(name, old)):
                others = [other for other in (*edited, *names) if other != name]
                reason = f"it shares its storage with {name!r}, whose values would then be wrong"
                raise _cannot_replace(model, others[0], reason)


def _overlapping(places: Mapping[str, _Place]) -> Iterator[list[str]]:
    """Each run of several tensors in which every one starts inside an earlier one."""
    run: list[str] = []
    stop = 0
    for name in sorted(places, key=lambda name: places[name].start):
        if places[name].start >= stop:
            if len(run) > 1:
                yield run
            run = []
        run.append(name)
        stop = max(stop, places[name].stop)
    if len(run) > 1:
        yield run


def _read_back(written: Input, old: Tensor, place: _Place) -> Tensor:
    length = elements_reached(old.shape, place.strides)
    storage = stored(written.read_into, place.start, old.dtype, (length,), place.storage.byteorder)
    return strided(storage, 0, old.shape, place.strides)


def _renew_crc(file: IO[bytes], written: Input, member: Member) -> None:
    start = member.data_offset()
    stop = start + member.size
    crc = 0
    for offset in range(start, stop, CHUNK_BYTES):
        crc = crc32(written.read(offset, min(CHUNK_BYTES, stop - offset)), crc)
    for offset in places_of_crc(member):
        file.seek(offset)
        file.write(_CRC.pack(crc))
