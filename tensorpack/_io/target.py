"""`Target`: where one call writes, and the one way in which what it wrote takes effect."""

import os
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import IO, TYPE_CHECKING

from tensorpack._base.errors import FileError, refusal, refusal_of_type, system_calls
from tensorpack._io.locate import Location, StorageOptions, local_path, name_of, target_key
from tensorpack._io.locks import locked
from tensorpack._io.threads import Job, may_run_signal_handlers, run_undisturbed
from tensorpack._io.turns import line_of

if TYPE_CHECKING:
    from tensorpack._io.remote.connection import Connection


class Target:
    """A path, a URL or a file object. Make it as the call begins, which fixes its place in line.

    A path is resolved once, here. A later change of working folder or of a link does not move it.
    Exactly one of `path`, `connection` and `stream` is set.
    """

    path: str | None = None  # Free of links: a link stays, and the file that it leads to changes.
    absolute: str = ""  # The path with its links, and with any final slash.
    connection: "Connection | None" = None
    stream: IO[bytes] | None = None

    def __init__(
        self,
        where: Location,
        storage_options: StorageOptions = None,
        *,
        name: str | None = None,
        like: str | None = None,
        durable: bool = False,
    ) -> None:
        """`name` is for messages. The last two options concern only a local file.

        A new file gets the permissions of the file at the path `like`. A `durable` file is on the
        disk when it has landed, as otherwise only a file that replaces another is.
        """
        self.name = name or name_of(where)
        self.like = like
        self.durable = durable
        self.size = 0  # of all that has been written for it, in bytes
        # Each is called just before the switch, and may refuse it.
        self.checks: list[Callable[[], object]] = []
        if isinstance(where, str | os.PathLike):
            self._locate(where, storage_options)
        else:
            self.stream = where
        self.line = line_of(os.path.normcase(self.path) if self.path else target_key(where))
        self.number = self.line.next_number()

    def _locate(self, where: str | os.PathLike[str], storage_options: StorageOptions) -> None:
        path = local_path(where)
        if path is None:
            from tensorpack._io.remote.upload import connect_for_writing

            connection = connect_for_writing(str(where), dict(storage_options or {}))
            if "file" not in connection.protocols:
                self.connection = connection
                return
            path = connection.path
        if not path or "\0" in path:
            advice = "Give the path of a file."
            raise refusal("bad_argument", None, f"{path!r} is not a path", advice)
        with system_calls(self.name, "write"):
            self.absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            self.path = os.path.realpath(self.absolute)

    @property
    def location(self) -> str:
        """The path or the whole URL."""
        return self.absolute if self.connection is None else self.connection.url

    @property
    def storage_options(self) -> StorageOptions:
        return None if self.connection is None else self.connection.options

    def refuse_folder(self) -> None:
        """Refuse a target that is anything but a file, or a free name for one."""
        is_other = False
        with suppress(OSError):  # Nothing is there, or else writing will give the error.
            is_other = not stat.S_ISREG(os.stat(self.absolute).st_mode)
        if is_other or self.location.endswith(("/", os.sep)):
            cause = "this is a folder, a pipe or a device"
            advice = "Give the path of a file."
            raise refusal_of_type(FileError, "io", self.name, cause, advice)

    def turn(self) -> AbstractContextManager[object]:
        """Run a `with` statement after this process's earlier writes to the target."""
        return self.line.turn()

    def land(self, switch: Job, lock: AbstractContextManager[object] | None = None) -> None:
        """Call `switch`, which makes a version that is ready the target's content.

        `lock` keeps other processes out meanwhile. By default it is that of the file.
        """
        for check in self.checks:
            check()

        def switch_under_lock() -> None:
            with lock or self._lock_of_file():
                switch()

        land_in_order = partial(self.line.land, self.number, switch_under_lock)
        # Ctrl-C cannot split one rename. But a handler could save just before that rename.
        is_one_rename = lock is None and self.path is not None
        with self.turn(), system_calls(self.name, "write"):
            if self.stream is not None:  # A stream takes every version, on the caller's thread.
                switch()
            elif is_one_rename and not may_run_signal_handlers():
                land_in_order()
            else:
                run_undisturbed(land_in_order)

    def _lock_of_file(self) -> AbstractContextManager[object]:
        if self.path is None or self.line.is_being_rewritten:
            return nullcontext()
        # Two renames need not wait for each other. They wait only for a rewrite.
        return locked(self.path, shared=True)
