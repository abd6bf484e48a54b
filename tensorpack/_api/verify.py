"""`verify`: check a .tpk, or every file of a distributed checkpoint."""

from tensorpack._base.errors import FolderError
from tensorpack._formats.model_path import (
    checkpoint_listing,
    is_checkpoint_listing,
    refuse_unfinished_checkpoint,
)
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions, open_input
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tpk.reading.tpk_file import TpkFile


def verify(path: Location, *, storage_options: StorageOptions = None) -> None:
    """Check every byte of a .tpk, padding included, and raise on any damage.

    The path may also be the folder of a distributed checkpoint.

    >>> tensorpack.verify("model.tpk")
    """
    with _open(path, storage_options) as file:
        if not is_checkpoint_listing(file):
            TpkFile(file).verify()
            return

        from tensorpack._formats import dcp

        with Source(file, SourceOptions(storage_options=storage_options)) as source:
            dcp.verify(source)


def _open(path: Location, storage_options: StorageOptions) -> Input:
    """The file at `path`, or the file that lists the checkpoint in that folder."""
    try:
        return open_input(path, storage_options)
    except FolderError as error:
        folder = Folder(error.location, storage_options)
        listing = checkpoint_listing(folder)
        if listing is None:
            refuse_unfinished_checkpoint(folder)
            raise
    return open_input(listing, storage_options)
