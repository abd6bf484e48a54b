"""NumPy's .npz, a zip of .npy files, as a source and a target."""

import io
from collections.abc import Collection, Mapping
from typing import IO

from tensorpack._base.errors import TensorPackError
from tensorpack._base.names import UniqueNames
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._formats._shared.zip import Archive, new_archive, new_member, open_archives
from tensorpack._formats._shared.zip_member import Member
from tensorpack._formats.npy.source import MAGIC, add_array, add_object_array, read_header
from tensorpack._formats.npy.target import write_arrays
from tensorpack._formats.table import Abilities
from tensorpack._io.target import Target
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, Tensor

_SUFFIX = ".npy"

_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 file in the zip that is not a NumPy array",
    "Left out {count} files in the zip that are not NumPy arrays",
)
_RENAMED = Topic(
    "renamed",
    "Renamed 1 tensor that np.load would confuse with another",
    "Renamed {count} tensors that np.load would confuse with others",
)


def read(source: Source) -> None:
    """Read a file that is given as an .npz, but that does not start as a zip does."""
    for archive in open_archives(source):
        read_archive(archive)


def claims(archive: Archive) -> bool:
    """Whether a zip is an .npz. An empty zip is what `np.savez` writes when given no arrays."""
    return not archive.members or any(path.endswith(_SUFFIX) for path in archive.members)


def read_archive(archive: Archive) -> None:
    """Add each array of an .npz to the archive's source."""
    source = archive.source
    prefix = f"{archive.name}." if archive.name else ""  # Only one of several zips has a name.
    for path, member in archive.members.items():
        # As in np.load, a member's content says whether it is an array, and its name does not.
        if member.peek(len(MAGIC)) == MAGIC:
            _add_member(source, prefix + path.removesuffix(_SUFFIX), member)
        else:
            member.verify()  # A damaged array must not pass for another kind of file.
            source.report(_OTHER_FILES, prefix + path)


def _add_member(source: Source, name: str, member: Member) -> None:
    try:
        header = read_header(source, name, member.peek)
    except TensorPackError:
        member.verify()  # Damage is the likelier cause, and has the plainer message.
        raise
    if header.dtype.hasobject:
        add_object_array(source, name, io.BytesIO(member.read()), header.data_start, member.size)
        return
    if header.data_end != member.size:
        raise source.error(
            f"the array {name!r:.200} is damaged (it has {member.size:,} bytes, "
            f"and its header says {header.data_end:,})"
        )
    # A member's checksum is tested when a read reaches its end, which these two may never do.
    is_empty = header.data_end == header.data_start
    is_structured = header.dtype.names is not None
    if is_empty or is_structured:
        member.verify()
    add_array(source, name, header, member.read_into)


def write(target: Target, tensors: Mapping[str, Tensor], metadata: Attrs) -> list[Note]:
    keys = _keys(tensors)
    with new_archive(target) as archive:

        def create_file(name: str, size: int) -> IO[bytes]:
            return new_member(archive, keys[name] + _SUFFIX, size)

        notes = write_arrays(target.name, tensors, metadata, create_file)
    renamed = [f"{name!r} to {key!r}" for name, key in keys.items() if key != name]
    return summarize(_RENAMED, renamed) + notes


def _keys(names: Collection[str]) -> dict[str, str]:
    """A key for each name, which differs from the name only where `np.load` would be confused.

    `np.load(path)["w.npy"]` gives the array `w`, and on Windows a backslash reads as a slash.
    """
    all_as_read = {_as_read(name) for name in names}
    taken = set(all_as_read)
    unique = UniqueNames(lambda key: _as_read(key) in taken or _as_read(key) + _SUFFIX in taken)
    earlier: set[str] = set()
    keys = {}
    for name in names:
        as_read = _as_read(name)
        names_a_member = as_read.endswith(_SUFFIX) and as_read.removesuffix(_SUFFIX) in all_as_read
        if names_a_member or as_read in earlier:
            keys[name] = unique.free(name)
            taken.add(_as_read(keys[name]))
        else:
            keys[name] = name
        earlier.add(as_read)
    return keys


def _as_read(key: str) -> str:
    """A key as `np.load` reads it on Windows."""
    return key.replace("\\", "/")


ABILITIES = Abilities(read=read, claims_zip=claims, read_zip=read_archive, write=write)
