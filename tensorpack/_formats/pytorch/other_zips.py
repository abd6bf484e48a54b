"""Say what a zip is that no format reads."""

import re
from typing import NamedTuple

from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared.zip.archive import Archive

_NAMES_SHOWN = 3
_SAVE_STATE = "Load it with PyTorch, save its state_dict() with torch.save, and pack that file."
_EXPORT = "Export the weights as ONNX, safetensors or npz, and pack that file."


class _KnownZip(NamedTuple):
    title: str
    member_pattern: str  # a member that only this kind of zip has
    advice: str


_KNOWN_ZIPS = (
    _KnownZip(
        "a torch.export archive",
        r"[^/]+/archive_format|serialized_exported_program\.json",
        _SAVE_STATE,
    ),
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


def other_zip_error(archive: Archive) -> TensorPackError:
    """The error for a zip that no format claims."""
    for known in _KNOWN_ZIPS:
        if any(re.fullmatch(known.member_pattern, path) for path in archive.members):
            cause = f"this is {known.title}, which tensorpack does not read"
            return archive.source.error(cause, "wrong_format", known.advice)
    shown = [f"{path!r:.80}" for path in list(archive.members)[:_NAMES_SHOWN]]
    if len(archive.members) > _NAMES_SHOWN:
        shown.append("...")
    return archive.source.error(
        f"this is a zip archive of {', '.join(shown)}, and neither a PyTorch nor an .npz file",
        "wrong_format",
        "Extract it first, and give the file that is inside.",
    )
