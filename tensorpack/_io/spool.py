"""`Spool`: a temporary file for what is slow to get from a source a second time."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

from tensorpack._base.errors import system_calls
from tensorpack._io.input import Input


class Spool:
    """It is made on first use, and closes with `resources`. Threads can share it.

    `origin` is the file that it stands in for. It lies in `folder`, or in the system's own.
    """

    def __init__(
        self, origin: Input | None, resources: ExitStack, folder: str | None = None
    ) -> None:
        self._origin = origin
        self._folder = folder
        self._resources = resources
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._size = 0

    def reserve(self, size: int) -> int:
        """Set aside room, and give the offset at which it starts."""
        with self._lock:
            self._size += size
            return self._size - size

    def write(self, offset: int, chunks: Iterable[memoryview]) -> None:
        import tempfile

        for chunk in chunks:
            with self._lock, system_calls(self._folder_name(), "write"):
                if self._file is None:
                    file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                    self._file = self._resources.enter_context(file)
                self._file.seek(offset)
                offset += self._file.write(chunk)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if self._origin is not None:
            self._origin.check_open()
        if not len(buffer):
            return
        assert self._file is not None
        with self._lock, system_calls(self._folder_name(), "read"):
            self._file.seek(offset)
            buffer[:] = self._file.read(len(buffer))

    def _folder_name(self) -> str:
        import tempfile

        return self._folder or tempfile.gettempdir()
