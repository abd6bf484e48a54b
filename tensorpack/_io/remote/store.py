"""`StoreInput`: an object in S3, a member of an archive, or a file in any other fsspec system."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from tensorpack._base.errors import FileError, folder_error
from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.remote.base import FIRST_READ, RemoteInput
from tensorpack._io.remote.connection import LONGEST_SILENCE, Connection, retrying, was_slow

# The fields of fsspec's `info` in which one store or another shows that an object has changed.
_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "blob_id", "mtime", "created")

# A file system such as tar:// has one file position, and fsspec may give it to several inputs.
_one_request_at_a_time = ProcessLocal(threading.RLock)

_Result = TypeVar("_Result")


class StoreInput(RemoteInput):
    """A file that fsspec's own `info` and `cat_file` read."""

    def __init__(self, connection: Connection, path: str | None = None) -> None:
        super().__init__(connection)
        self._path = path or connection.path
        if not _is_thread_safe(connection):
            self.workers = 1
        self._version = self._current_version()
        size = int(self._version["size"])
        first_bytes = self._fetch(0, min(FIRST_READ, size)) if size else b""
        self._begin(size, first_bytes)

    def _request(self, request: Callable[[Any], _Result]) -> _Result:
        """Call `request` with the file system, alone if need be, and again if it fails."""

        def attempt() -> _Result:
            with _one_request_at_a_time.get() if self.workers == 1 else nullcontext():
                return request(self._connection.system)

        return retrying(self.name, attempt, client_retries=True)

    def _info(self, system: Any) -> Any:
        system.invalidate_cache(self._path)
        return system.info(self._path)

    def _current_version(self) -> dict[str, Any]:
        info = self._request(self._info)
        if info["type"] == "directory":
            raise folder_error(self.name, self._connection.url)
        return {field: info.get(field) for field in _VERSION_FIELDS}

    def _read_range(self, system: Any, start: int, stop: int) -> bytes:
        return bytes(system.cat_file(self._path, start=start, end=stop))

    def _fetch(self, start: int, stop: int) -> bytes:
        def whole_range(system: Any) -> bytes:
            data = self._read_range(system, start, stop)
            if len(data) != stop - start:
                raise OSError(f"{len(data):,} bytes came in place of {stop - start:,}")
            return data

        started = time.monotonic()
        try:
            data = self._request(whole_range)
        except FileError:
            # A range past the end of a new, shorter object is refused. But after a silence,
            # asking for the object's version would only mean waiting again.
            with suppress(FileError):
                if not was_slow(started) and self.changed():
                    raise self.changed_error() from None
            raise
        if self.watched and self.changed():
            raise self.changed_error()
        return data

    def changed(self) -> bool:
        return self._current_version() != self._version


def list_folder(url: str, options: dict[str, Any]) -> tuple[str, list[str]]:
    """What messages call a folder, and the names of what it holds."""
    connection = Connection(url, options)
    if connection.is_chain:  # A name cannot simply be put at the end of such a URL.
        raise folder_error(connection.name, url)

    def listed_paths() -> list[str]:
        connection.system.invalidate_cache(connection.path)
        return list(connection.system.ls(connection.path, detail=False))

    paths = retrying(connection.name, listed_paths, client_retries=True)
    return connection.name, [path.rstrip("/").rpartition("/")[2] for path in paths]


def time_of_change(url: str, options: dict[str, Any]) -> float | None:
    """When a file was last written, if its store says."""
    connection = Connection(url, options)
    try:
        return float(connection.system.modified(connection.path).timestamp())
    except Exception:  # Each store has errors of its own, and many keep no times.
        return None


def _is_thread_safe(connection: Connection) -> bool:
    """fsspec promises this of no file system, but an asynchronous one runs in a single thread.

    A chain is only as safe as each of its links.
    """
    if connection.is_chain:
        return False
    return bool(connection.system.async_impl or "hf" in connection.protocols)


# `_HubInput`: a file on the Hugging Face Hub, at the commit that it had on opening.

_COMMIT = re.compile(r"[0-9a-f]{40}")


def open_on_hub(connection: Connection) -> StoreInput:
    pinned = retrying(connection.name, lambda: _pinned_path(connection), client_retries=True)
    if pinned is None:
        return StoreInput(connection)
    return _HubInput(connection, pinned)


def _pinned_path(connection: Connection) -> str | None:
    """The path with a commit in place of its branch or tag. A bucket has no commits."""
    from huggingface_hub import HfApi

    system = connection.system
    place = system.resolve_path(connection.path)
    if not hasattr(place, "revision"):
        return None
    commit = place.revision
    if not _COMMIT.fullmatch(commit):
        api = HfApi(endpoint=system.endpoint, token=system.token)
        repository = api.repo_info(
            place.repo_id,
            repo_type=place.repo_type,
            revision=place.revision,
            timeout=LONGEST_SILENCE,
        )
        commit = repository.sha
    kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    return f"{kind}{place.repo_id}@{commit}/{place.path_in_repo}"


class _HubInput(StoreInput):
    """A commit never changes, so the Hub's API is asked only on opening."""

    def __init__(self, connection: Connection, pinned_path: str) -> None:
        super().__init__(connection, pinned_path)
        # The model's other shards, and other processes, then read the same commit.
        self.location = f"hf://{pinned_path}"

    def _info(self, system: Any) -> Any:
        # Older clients would also ask for the history of the file.
        info = system.info(self._path, expand_info=False)
        large_file = info.get("lfs")  # Only a large file has a SHA-256.
        self._sha256: str | None = large_file["sha256"] if large_file else None
        return info

    def published_sha256(self) -> str | None:
        return self._sha256

    def _read_range(self, system: Any, start: int, stop: int) -> bytes:
        # `cat_file` would fetch five more megabytes for a cache that it then throws away.
        with system.open(self._path, "rb", cache_type="none") as file:
            file.seek(start)
            return bytes(file.read(stop - start))

    def changed(self) -> bool:
        return False
