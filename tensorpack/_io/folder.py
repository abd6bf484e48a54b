"""`Folder`: the list of a local or remote folder's files."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from tensorpack._base.errors import system_calls
from tensorpack._io.input import Input
from tensorpack._io.locate import StorageOptions, is_url, open_input


class Folder(Input):
    """A folder, with the sorted names of its files and of its own folders.

    It is an `Input` of no bytes, so that a `Source` can be made of it, and open its files.
    """

    size = 0

    def __init__(self, location: str, storage_options: StorageOptions = None) -> None:
        self.location: str = location
        self.storage_options = storage_options
        if is_url(location):
            from tensorpack._io.remote.store import list_folder

            self.name, names = list_folder(location, dict(storage_options or {}))
        else:
            self.name = location
            self.path = Path(location).absolute()
            with system_calls(location, "read"):
                names = os.listdir(location)
        self.names = sorted(names)

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        return 0

    def location_of(self, relative: str) -> str:
        """The path or URL of a file in the folder. `relative` separates its parts with "/"."""
        if self.path is not None:
            return os.path.join(self.location, *relative.split("/"))
        return f"{self.location.rstrip('/')}/{relative}"

    def open(self, relative: str) -> Input:
        return open_input(self.location_of(relative), self.storage_options)

    def matching(self, pattern: str) -> list[str]:
        """The relative paths that match a glob, which may start with the name of a folder."""
        inner_name, slash, inner_pattern = pattern.partition("/")
        if not slash:
            # As in a shell, a glob leaves out hidden files, such as macOS's "._model.safetensors".
            shows_hidden = pattern.startswith(".")
            visible = (name for name in self.names if shows_hidden or not name.startswith("."))
            return [name for name in visible if fnmatchcase(name, pattern)]
        location = self.location_of(inner_name)
        if inner_name not in self.names or os.path.isfile(location):
            return []
        inner = Folder(location, self.storage_options)
        return [f"{inner_name}/{name}" for name in inner.matching(inner_pattern)]

    def time_of_change(self, name: str) -> float | None:
        """When one of the files was last written, if that is known."""
        location = self.location_of(name)
        if self.path is not None:
            with system_calls(location, "read"):
                return os.path.getmtime(location)

        from tensorpack._io.remote.store import time_of_change

        return time_of_change(location, dict(self.storage_options or {}))
