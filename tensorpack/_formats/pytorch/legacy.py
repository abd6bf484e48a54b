"""The two layouts from before PyTorch 1.6. Both are little-endian and have no checksums."""

import io
import struct
from typing import Any

from tensorpack._formats._shared.unpickling.machine import Cursor, load
from tensorpack._formats._shared.unpickling.records import Global, Record
from tensorpack._formats.pytorch.storages import (
    Blob,
    Storage,
    checked_count,
    checked_key,
    storage_type,
)
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shifted

PROTOCOL_OPCODE = b"\x80"  # the first byte of a pickle of protocol 2 or later
# Older pickles start with a long integer, a mark, a class, a dict or a list.
PICKLE_STARTS = (PROTOCOL_OPCODE, b"L", b"(", b"c", b"}", b"]")
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_VERSION = 1001
_ELEMENT_COUNT = struct.Struct("<Q")  # what comes before the values of each storage
_TAR_RANK = struct.Struct("<I4x")
_TAR_MEMBERS = ("storages", "tensors", "pickle")


def memory_file(source: Source, data: bytes) -> Input:
    """Bytes from a source's pickle as a file. Errors about them name the source."""
    file = ObjectInput(io.BytesIO(data))
    file.name = source.name
    return file


def read_stream(source: Source, file: Input) -> Any:
    """The value in a file that `torch.save` wrote without a zip, or that is one plain pickle."""
    cursor = Cursor(file.stream(), 0, file.size)
    first = load(source, cursor)
    if type(first) is not int or first != _MAGIC_NUMBER:
        if cursor.tell() != file.size:
            cause = "this is neither a PyTorch file nor one plain pickle"
            raise source.error(cause, "wrong_format", "Check the format, or copy it again.")
        return first

    with source.parsing("the file"):
        value = _read_after_magic_number(source, file, cursor)
    unread = file.size - cursor.tell()
    if unread:
        # With no checksum, the length is the only sign that bytes were put in along the way.
        raise source.error(
            f"{unread:,} bytes follow its last storage, so it is damaged or holds several saves",
            "trailing_data",
            "Copy it again, or save each object to a file of its own.",
        )
    return value


def _read_after_magic_number(source: Source, file: Input, cursor: Cursor) -> Any:
    """Four more pickles (a version, the system, the value, the storages' keys), then the values."""
    version = load(source, cursor)
    if type(version) is not int or version != _VERSION:
        raise ValueError("its version is unknown")
    load(source, cursor)  # Nothing depends on the writer's system.

    blobs: dict[str, Blob] = {}
    element_sizes: dict[str, int] = {}

    def resolve(persistent_id: Any) -> Any:
        match persistent_id:
            case ("module", Global() as module_class, *_source_code):
                return module_class
            case ("storage", storage_class, key, _device, count, *view):
                torch_type, element_size = storage_type(storage_class)
                nbytes = element_size * checked_count(count)
                blob = blobs.setdefault(checked_key(key), Blob(nbytes))
                element_sizes.setdefault(checked_key(key), element_size)
                if blob.nbytes != nbytes:
                    raise ValueError("a storage has two sizes")
                storage = Storage(blob, torch_type, 0, nbytes)
                if not view or view[0] is None:
                    return storage
                _view_key, offset, view_count = view[0]
                return storage.part(offset, view_count)
        raise ValueError("it has a persistent id of an unknown kind")

    value = load(source, cursor, resolve)
    keys = [checked_key(key) for key in _load_list(source, cursor)]
    if sorted(keys) != sorted(blobs):
        raise ValueError("its list of storages disagrees with its pickle")
    for key in keys:
        found = _next_blob(file, cursor, element_sizes[key])
        if found.nbytes != blobs[key].nbytes:
            raise ValueError("a storage's size disagrees with its pickle")
        blobs[key].read_all = found.read_all
        blobs[key].read_part = found.read_part
    return value


def _next_blob(file: Input, cursor: Cursor, element_size: int) -> Blob:
    """The counted elements at the cursor, which moves past them."""
    (count,) = _ELEMENT_COUNT.unpack(file.read(cursor.tell(), _ELEMENT_COUNT.size))
    start = cursor.tell() + _ELEMENT_COUNT.size
    nbytes = element_size * count
    file.check_range(start, nbytes)
    cursor.seek(start + nbytes)

    read_into = Shifted(file.read_into, start)
    return Blob(nbytes, "little", read_into, read_into)


def _load_list(source: Source, cursor: Cursor) -> list[Any]:
    value = load(source, cursor)
    if type(value) is not list:
        raise ValueError("its list of storages is missing")
    return value


def read_tar(source: Source) -> Any:
    """The oldest layout: a tar of storages, tensors, and a pickle that refers to both by key."""
    with source.parsing("the file"):
        members = _tar_members(source)
        storages = _tar_storages(source, members["storages"])
        by_key = storages | _tar_tensors(source, members["tensors"], storages)

    def resolve(persistent_id: Any) -> Any:
        if type(persistent_id) is tuple:  # a module's class, and then its source code
            return persistent_id[0]
        return by_key[checked_key(persistent_id)]

    return load(source, members["pickle"], resolve)


def _tar_storages(source: Source, cursor: Cursor) -> dict[str, Storage]:
    storages = {}
    for _ in range(checked_count(load(source, cursor))):
        key, _device, storage_class = load(source, cursor)
        torch_type, element_size = storage_type(storage_class)
        blob = _next_blob(source.file, cursor, element_size)
        storages[checked_key(key)] = Storage(blob, torch_type, 0, blob.nbytes)
    for key, viewed_key, offset, count in _load_list(source, cursor):
        storages[checked_key(key)] = storages[checked_key(viewed_key)].part(offset, count)
    return storages


def _tar_tensors(source: Source, cursor: Cursor, storages: dict[str, Storage]) -> dict[str, Record]:
    """Each tensor as the record that a later release of torch would have pickled."""
    tensors = {}
    for _ in range(checked_count(load(source, cursor))):
        key, storage_key, _tensor_class = load(source, cursor)
        (rank,) = _TAR_RANK.unpack(cursor.read(_TAR_RANK.size))
        shape = _read_int64s(cursor, rank)
        strides = _read_int64s(cursor, rank)
        (offset,) = _read_int64s(cursor, 1)
        storage = None if storage_key is None else storages[checked_key(storage_key)]
        rebuild = Global("torch._utils._rebuild_tensor")
        tensors[checked_key(key)] = Record(rebuild, (storage, offset, shape, strides))
    return tensors


def _read_int64s(cursor: Cursor, count: int) -> tuple[int, ...]:
    layout = struct.Struct(f"<{count}q")
    return layout.unpack(cursor.read(layout.size))


def _tar_members(source: Source) -> dict[str, Cursor]:
    import tarfile

    file = source.file
    whole_file: Any = Cursor(file.stream(), 0, file.size)
    members = {}
    previous_start = 0
    with tarfile.TarFile(fileobj=whole_file) as archive:
        for member in archive:
            start = member.offset_data
            if start <= previous_start:  # A negative size would make the listing go on for ever.
                raise ValueError("its members overlap")
            previous_start = start
            file.check_range(start, member.size)
            if member.name in _TAR_MEMBERS:
                members[member.name] = Cursor(file.stream(), start, start + member.size)
    if len(members) != len(_TAR_MEMBERS):
        raise source.error(
            "this tar archive lacks the storages, tensors and pickle of a PyTorch file",
            "wrong_format",
            "If it is not cut short, extract it and give the file that is inside.",
        )
    return members
