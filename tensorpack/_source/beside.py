"""Open a file that a source names, such as a shard or a model's external data.

The name comes from the source, so it may lead nowhere but into the source's own folder.
"""

import os
import re
from pathlib import Path

from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import StorageOptions, open_input


def open_beside(file: Input, relative: str, storage_options: StorageOptions) -> Input:
    """Open the file at the path `relative`, counted from the folder that holds `file`."""
    location = _location_beside(file, relative)
    try:
        return open_input(location, storage_options)
    except TensorPackError as error:
        if not isinstance(error, FileNotFoundError):
            raise
        raise reworded(
            error,
            file=file.name,
            cause=f"it needs the file {relative!r:.200}, which is missing",
            advice="Copy that file into the same folder.",
        ) from error


def _location_beside(file: Input, relative: str) -> str:
    if isinstance(file, Folder):
        return file.location_of(relative)  # The name is from the folder's own listing.
    parts = re.split(r"[/\\]", relative)
    is_absolute = not parts[0] or re.match(r"[A-Za-z]:", relative)
    if is_absolute or ".." in parts or "\0" in relative:
        raise _outside_the_folder(file, relative)
    if file.path is not None:
        if not _stays_in_folder(file.path, parts):
            raise _outside_the_folder(file, relative)
        return os.path.join(os.path.dirname(file.name), *parts)
    if file.location is not None:
        url_without_query = file.location.partition("?")[0]
        folder_url = url_without_query.rpartition("/")[0]
        return "/".join([folder_url, *parts])
    cause = f"it needs {relative!r:.200}, and a file object has no folder"
    raise refusal("bad_argument", file.name, cause, "Give its path instead.")


def _stays_in_folder(source_path: Path, parts: list[str]) -> bool:
    """Whether a path stays in the source's folder once links are followed.

    A link may also lead to where the source's own link leads, as in a Hugging Face cache.
    """
    target = Path(os.path.realpath(source_path.parent.joinpath(*parts)))
    own_folder = os.path.realpath(source_path.parent)
    linked_folder = os.path.dirname(os.path.realpath(source_path))
    return target.is_relative_to(own_folder) or target.is_relative_to(linked_folder)


def _outside_the_folder(file: Input, relative: str) -> TensorPackError:
    return refusal(
        "bad_source",
        file.name,
        f"it refers to {relative!r:.200}, which is outside its folder",
        "Put the data in the same folder, and save the model again.",
    )
