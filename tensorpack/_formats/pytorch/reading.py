"""Tell which of its layouts a PyTorch file has, and find the pickled value in it."""

from typing import Any

from tensorpack._formats._shared.zip.archive import Archive, open_archives
from tensorpack._formats.pytorch import legacy, zipped
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.pytorch.modules import ClassConstants
from tensorpack._formats.pytorch.other_zips import other_zip_error
from tensorpack._source.source import Source

_ZIP_START = b"PK"
_TAR_MARK = b"ustar"
_TAR_MARK_OFFSET = 257


def read(source: Source) -> None:
    """Read one of the layouts from before PyTorch used zips."""
    add_value(source, "", _value_without_zip(source))


def _value_without_zip(source: Source) -> Any:
    head = source.file.head()
    is_pickle_for_sure = head.startswith(legacy.PROTOCOL_OPCODE)
    if head.startswith(_TAR_MARK, _TAR_MARK_OFFSET) and not is_pickle_for_sure:
        return legacy.read_tar(source)
    if head.startswith(legacy.PICKLE_STARTS):
        return legacy.read_stream(source, source.file)
    cause = "this is not a PyTorch file (it is not a zip, a pickle or a tar)"
    raise source.error(cause, "wrong_format", "Name its format with --format.")


def claims(archive: Archive) -> bool:
    """Whether a zip is one that `torch.save` or TorchScript wrote."""
    return zipped.top_folder(archive) is not None


def read_archive(archive: Archive) -> None:
    """Add a PyTorch zip's content to its source. Any other zip is refused by its kind."""
    if not claims(archive):
        raise other_zip_error(archive)
    saved = zipped.SavedZip(archive)
    add_value(archive.source, archive.name, saved.content(), saved.class_constants)


def saved_value(source: Source) -> tuple[Any, ClassConstants | None]:
    """The pickled value in a file of any layout, and the constants of its scripted classes."""
    if not source.file.head().startswith(_ZIP_START):
        return _value_without_zip(source), None
    archive = open_archives(source)[-1]
    if not claims(archive):
        return None, None  # It is a zip of another format.
    saved = zipped.SavedZip(archive)
    return saved.content().edges[0].child, saved.class_constants
