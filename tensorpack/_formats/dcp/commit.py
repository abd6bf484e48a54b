"""Replace a folder's checkpoint, of either kind, with the files that the ranks have written.

A rank's file has a name of its own, so it needs no staging. The manifest is the switch.
"""

import os
from functools import partial

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.signatures import RANK_FILE_NAME, STOCK_RANK_FILE_NAME
from tensorpack._formats.dcp.manifest import Manifest, read_manifest, write_manifest
from tensorpack._formats.model_path import MANIFEST_NAME, STOCK_LISTING, stock_checksum
from tensorpack._io.file_set import FileSet
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._io.temporary import is_temporary, remove_if_abandoned


def rank_target(manifest: Target, name: str, durable: bool) -> Target:
    """Where a rank writes its file, which gets the permissions of the older checkpoint's."""
    files = FileSet(manifest, durable=durable)
    older = [] if manifest.path is None else _older_files(files.folder.names())
    return files.member(name, older, shown_as=f"{manifest.name}/{name}")


def _older_files(names: set[str]) -> list[str]:
    """The files of any checkpoint among these, those that hold its values first."""
    ranks = sorted(filter(RANK_FILE_NAME.fullmatch, names))
    stock_ranks = sorted(filter(STOCK_RANK_FILE_NAME.fullmatch, names))
    return [*ranks, *stock_ranks, MANIFEST_NAME, STOCK_LISTING]


class CheckpointCommit:
    """The coordinator's part in one save. Make it before any rank writes."""

    def __init__(self, manifest: Target, durable: bool) -> None:
        self._target = manifest
        self._files = FileSet(manifest, durable=durable)
        self._folder = self._files.folder
        self._folder.create()
        self._older_ranks: set[str] = set()
        self._files.alone(self._find_older_files)

    def _find_older_files(self, is_locked: bool) -> None:
        """Note what the commit will remove, and free at once the space that failed saves took."""
        names = self._folder.names()
        self._older_ranks = set(filter(RANK_FILE_NAME.fullmatch, names))
        # The lock shows that no other save is about to list these. If one that is still under way
        # loses a file here, it fails at its own commit, and changes nothing.
        if not is_locked:
            return
        listed = self._listed_files(names)
        if listed is not None:
            self._files.remove_outdated(self._older_ranks - listed)
        temporaries = map(self._folder.location_of, filter(is_temporary, names))
        for path in filter(os.path.isfile, temporaries):
            remove_if_abandoned(path)

    def _listed_files(self, names: set[str]) -> set[str] | None:
        """The files of the folder's own checkpoint, or None if its manifest cannot be read."""
        if MANIFEST_NAME not in names:
            return set()
        try:
            with self._folder.open(MANIFEST_NAME) as file:
                return {listed.name for listed in read_manifest(file).files}
        except TensorPackError:
            return None

    def commit(self, manifest: Manifest) -> None:
        names = self._folder.names()
        replaced_stock = None
        if STOCK_LISTING in names:
            with self._folder.open(STOCK_LISTING) as stock:
                replaced_stock = stock_checksum(stock)
        with self._files as files:
            with Output(files.stage(MANIFEST_NAME, like=[STOCK_LISTING])) as output:
                write_manifest(output, manifest, replaced_stock)
            files.commit(partial(self._switch, {file.name for file in manifest.files}))

    def _switch(self, new_ranks: set[str]) -> None:
        names = self._folder.names()
        for missing in sorted(new_ranks - names):
            cause = f"a rank wrote {missing}, but that file is not in the folder"
            advice = "All ranks must share the folder, and a later save to it ends this one."
            raise refusal("io", self._target.name, cause, advice)
        replaced_ranks = filter(RANK_FILE_NAME.fullmatch, self._listed_files(names) or ())
        self._files.publish(MANIFEST_NAME)
        self._files.sync()
        if STOCK_LISTING in names:  # torch's reader would go on giving the older checkpoint.
            self._folder.remove(STOCK_LISTING)
        self._files.remove_outdated(filter(STOCK_RANK_FILE_NAME.fullmatch, names))
        self._files.remove_outdated(self._older_ranks.union(replaced_ranks) & names)
