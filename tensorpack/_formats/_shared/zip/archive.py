"""The zips of a source, each as its members by name."""

import sys
import zipfile

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.zip.directory import Directory, find_directories
from tensorpack._formats._shared.zip.member import Member, Spool
from tensorpack._io.input import Input
from tensorpack._source.source import Source

_EARLIER_ZIPS = Topic(
    "renamed",
    "The file joins several zip archives. Put a prefix on the names in 1 earlier archive",
    "The file joins several zip archives. Put a prefix on the names in {count} earlier archives",
)
_STRAY_BYTES = Topic(
    "left_out",
    "Left out 1 part of the file that is not a whole zip archive",
    "Left out {count} parts of the file that are not whole zip archives",
)


class Archive:
    """One zip's files by name. They can be read until the source is closed.

    A format gives `name` to the whole of the content, so that the names in the zip come after it
    and a dot. It is empty for a file's last or only zip.
    """

    def __init__(
        self, source: Source, file: Input, directory: Directory, spool: Spool, name: str = ""
    ) -> None:
        self.source = source
        self.name = name
        files = [entry for entry in directory.entries if not _is_folder(entry)]
        source.check_expansion(sum(entry.file_size for entry in files))
        self.members = {entry.orig_filename: Member(source, file, entry, spool) for entry in files}
        if len(self.members) != len(files):
            raise source.error("its zip directory lists a name twice")
        source.resources.callback(self._verify_half_read_members)

    def _verify_half_read_members(self) -> None:
        """A caller that took only the start of a member must still hear that it is damaged."""
        if sys.exception() is not None:
            return
        for member in self.members.values():
            if member.half_read:
                member.verify()


def _is_folder(entry: zipfile.ZipInfo) -> bool:
    return entry.orig_filename.endswith("/") and entry.file_size == 0


def open_archives(source: Source) -> list[Archive]:
    """Every zip in a source, in the file's order. Bytes that belong to no zip are reported.

    The last zip is the one that other programs read, so its content keeps its own names.
    """
    file = source.file
    directories = find_directories(source, file)
    spool = Spool(source)
    archives = []
    covered = 0
    for position, directory in enumerate(directories):
        _report_stray_bytes(source, covered, directory.start)
        covered = directory.stop
        name = ""
        if directory is not directories[-1]:
            name = f"zip_{position}"
            source.report(_EARLIER_ZIPS, name)
        archives.append(Archive(source, file, directory, spool, name))
    _report_stray_bytes(source, covered, file.size)
    return archives


def _report_stray_bytes(source: Source, start: int, stop: int) -> None:
    if start < stop:
        source.report(_STRAY_BYTES, f"bytes {start} to {stop - 1}")


def open_only_archive(source: Source, file: Input) -> Archive | None:
    """The zip that fills `file`, which the source holds, or None if `file` has more than a zip."""
    directory = find_directories(source, file)[-1]
    if directory.start != 0 or directory.stop != file.size:
        return None
    # Zips inside zips multiply, so each counts towards the limit on expansion.
    source.count_output(sum(entry.file_size for entry in directory.entries))
    return Archive(source, file, directory, Spool(source))
