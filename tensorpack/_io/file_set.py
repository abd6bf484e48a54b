"""`FileSet`: several files in one folder, which become its content together.

One file of a set, its *listing*, names the others. So a reader sees a new version from the moment
that the listing is replaced. The files are written in a hidden *staging* folder first.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

from tensorpack._base.errors import system_calls
from tensorpack._io.shared_folder import SharedFolder, folder_of
from tensorpack._io.target import Target
from tensorpack._io.temporary import discard, is_temporary_of, keep, remember, temporary_name
from tensorpack._io.threads import run_undisturbed

# Gives the names of the files that a folder's listing has now.
ListedNames = Callable[[SharedFolder], Iterable[str]]


class FileSet:
    """Stage the files, and then `commit`. Leaving the `with` statement removes what is staged."""

    def __init__(
        self, target: Target, listed_names: ListedNames | None = None, *, durable: bool = True
    ) -> None:
        """`target` stands for the set in every one of its forms, and need not be the listing.

        `listed_names` is for a kind of listing that may name staged files: see `keep_staged`.
        """
        self.folder, self.name = folder_of(target)
        self._target = target
        self._listed_names = listed_names
        self._durable = durable
        self._set_name = f"{self.name}/"  # A writer of the one file must leave these folders alone.
        self._staging = temporary_name(self._set_name)
        self._members: dict[str, Target] = {}
        self._staging_lock: ExitStack | None = None

    def staged(self, name: str) -> str:
        """The name, within the set's folder, of a file that has been staged."""
        return f"{self._staging}/{name}"

    def stage(self, name: str, like: Iterable[str] = ()) -> Target:
        """Where to write a file. It takes the permissions of its namesake, or else as in `like`."""
        if self._staging_lock is None:
            self._staging_lock = ExitStack()
            remember(self._staging, partial(self.folder.remove_folder, self._staging))
            # Until it is locked, the new folder looks abandoned.
            self.alone(partial(self._create_staging, self._staging_lock))
        self._members[name] = self.member(self.staged(name), [name, *like], self._target.name)
        return self._members[name]

    def _create_staging(self, held: ExitStack, _is_locked: bool) -> None:
        self.folder.create(self._staging)
        held.enter_context(self.folder.lock(self._staging))

    def alone(self, job: Callable[[bool], object]) -> None:
        """Run a short job under the folder's lock. It is told whether there is such a lock."""

        def job_under_lock() -> None:
            with system_calls(self._target.name, "write"), self.folder.lock() as is_locked:
                job(is_locked)

        run_undisturbed(job_under_lock)

    def member(self, name: str, like: Iterable[str], shown_as: str) -> Target:
        """Where to write a file that need not be staged, since no other has had its name."""
        return Target(
            self.folder.location_of(name),
            self._target.storage_options,
            name=shown_as,
            like=self.folder.first_path(like),
            durable=self._durable,
        )

    def commit(self, switch: Callable[[], object]) -> None:
        """Call `switch` while no other writer changes the folder, and then clear up.

        Whenever `switch` stops, the folder must hold a whole version, old or new.
        """

        def switch_and_clear() -> None:
            switch()
            if self._staging_lock is not None:
                keep(self._staging)
                self.folder.remove_folder(self._staging)
            self._remove_abandoned()

        self._target.land(switch_and_clear, self.folder.lock())

    def publish(self, name: str, staged_name: str | None = None) -> None:
        """Put a staged file in its place. Only a `switch` may call this.

        With `staged_name`, that file takes the place for the time being.
        """
        self.folder.copy(self.staged(staged_name or name), name)
        if staged_name is None:
            self._target.size += self._members[name].size

    def sync(self) -> None:
        """Have the steps so far reach the disk before the next step does."""
        if self._durable:
            self.folder.sync()

    def keep_staged(self) -> None:
        """Leave the staged files if the switch stops, since a listing is about to name them."""
        if not keep(self._staging):
            raise InterruptedError("the write was given up")

    def remove_outdated(self, names: Iterable[str]) -> None:
        """Remove files that nothing lists any more. One that stays does no harm."""
        for name in names:
            with suppress(OSError):
                self.folder.remove(name)

    def _free_space(self, is_locked: bool) -> None:
        # Without a lock, only a commit shows that whatever else is staged is out of date.
        if is_locked:
            self._remove_abandoned()

    def _remove_abandoned(self) -> None:
        """Remove what other writers have staged and given up, unless the listing names it."""
        with suppress(OSError):
            staged = set(filter(self._is_temporary, self.folder.names()))
            if staged and self._listed_names is not None:
                staged -= {name.partition("/")[0] for name in self._listed_names(self.folder)}
            for name in staged:
                self.folder.remove_folder(name, unless_locked=True)

    def _is_temporary(self, name: str) -> bool:
        return is_temporary_of(self._set_name, name) or is_temporary_of(self.name, name)

    def __enter__(self) -> Self:
        self.alone(self._free_space)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        discard(self._staging)
        if self._staging_lock is not None:
            self._staging_lock.close()
        if error_type is not None:
            self.alone(self._free_space)
