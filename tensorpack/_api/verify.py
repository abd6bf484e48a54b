"""`verify`: check a .tpk, every file of a distributed checkpoint, or a download."""

from tensorpack._base.errors import folder_error
from tensorpack._base.signatures import resembles_tpk
from tensorpack._formats.model_path import (
    is_checkpoint_listing,
)
from tensorpack._formats.opening import open_file, read_source
from tensorpack._io.digest import Digest
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tpk.reading.tpk_file import TpkFile


def verify(path: Location, *, storage_options: StorageOptions = None) -> None:
    """Check every byte of a .tpk, padding included, and raise on any damage.

    The path may also be the folder of a distributed checkpoint. A model of another format is taken
    if the Hugging Face Hub gives its SHA-256, as it does over hf:// and in its cache.

    >>> tensorpack.verify("model.tpk")
    """
    options = SourceOptions(storage_options=storage_options)
    with open_file(path, options) as file:
        if is_checkpoint_listing(file):
            from tensorpack._formats import dcp

            with Source(file, options) as source:
                dcp.verify(source)
        elif isinstance(file, Folder):
            raise folder_error(file.name, file.location)
        elif resembles_tpk(file.head()) or not _verify_published(file, options):
            TpkFile(file).verify()


def _verify_published(file: Input, options: SourceOptions) -> bool:
    """Check a file and those that it names against the Hub. False if it has no SHA-256 to give."""
    is_published = file.published_sha256() is not None
    if is_published:
        Digest(file).check()
    # An index is a small file, for which the Hub has no SHA-256.
    names_others = file.name.endswith(".onnx" if is_published else ".index.json")
    if not names_others:
        return is_published
    source = read_source(file, options)
    with source.resources:
        others = source.inputs[1:]
        if any(other.published_sha256() is None for other in others):
            return False
        for other in others:
            Digest(other).check()
    return True
