"""Tell which of its layouts a PyTorch file has, and find the pickled value in it."""

import re
from typing import Any, NamedTuple

from tensorpack._base.errors import TensorPackError
from tensorpack._base.notes import first_few
from tensorpack._formats._shared.zip import Archive, open_archives
from tensorpack._formats.pytorch import legacy, zipped
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.pytorch.modules import ClassConstants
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
        raise _other_zip_error(archive)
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


# Say what a zip is that no format reads.

_NAMES_SHOWN = 3
_SAVE_STATE = "Load it with PyTorch, save its state_dict() with torch.save, and pack that file."
_EXPORT = "Export the weights as ONNX, safetensors or npz, and pack that file."


class _KnownZip(NamedTuple):
    title: str
    member_pattern: str  # a member that only this kind of zip has
    advice: str


_KNOWN_ZIPS = (
    _KnownZip("a torch.package archive", r"[^/]+/\.data/extern_modules", _SAVE_STATE),
    _KnownZip("a TorchScript archive from before PyTorch 1.3", r"[^/]+/model\.json", _SAVE_STATE),
    _KnownZip(
        "a Keras model with pickled weights",
        r"model\.weights\.npz",
        "Load it with Keras, and save it again in the default format.",
    ),
    _KnownZip("a Zarr store", r"(.*/)?(\.zarray|\.zgroup|zarr\.json)", _EXPORT),
    _KnownZip("an Office document", r"\[Content_Types\]\.xml", "Give a file of tensors."),
)


def _other_zip_error(archive: Archive) -> TensorPackError:
    """The error for a zip that no format claims."""
    for known in _KNOWN_ZIPS:
        if any(re.fullmatch(known.member_pattern, path) for path in archive.members):
            cause = f"this is {known.title}, which tensorpack does not read"
            return archive.source.error(cause, "wrong_format", known.advice)
    shown = first_few(list(archive.members), _NAMES_SHOWN, "{!r:.80}".format)
    return archive.source.error(
        f"this is a zip archive of {shown}, and neither a PyTorch nor an .npz file",
        "wrong_format",
        "Extract it first, and give the file that is inside.",
    )
