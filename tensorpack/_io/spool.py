"""`Spool`: a temporary file for what is slow to get from a source a second time."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

from tensorpack._base.errors import system_calls
from tensorpack._io.input import Input


class Spool:
    """It is made on first use, and closes with `resources`. Threads can share it."""

    def __init__(self, origin: Input, resources: ExitStack) -> None:
        self._origin = origin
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
            with self._lock, system_calls(tempfile.gettempdir(), "write"):
                if self._file is None:
                    self._file = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._file.seek(offset)
                offset += self._file.write(chunk)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._origin.check_open()
        if not len(buffer):
            return
        assert self._file is not None
        with self._lock, system_calls(self._origin.name, "read"):
            self._file.seek(offset)
            buffer[:] = self._file.read(len(buffer))
