"""Check a file of another format against the SHA-256 that the Hugging Face Hub gives for it.

Most formats have no checksums, so this is all that keeps a damaged download from being converted
into a file that verifies. The hash is taken while the values are copied.
"""

import heapq
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from tensorpack._base.errors import TensorPackError, refusal, system_calls
from tensorpack._io.input import MIB, Input
from tensorpack._io.target import Target
from tensorpack._io.threads import Errand, start_thread

_STEP = 8 * MIB
_WIDEST_FETCHED_GAP = MIB


class Digest:
    """The hash of one file, which has to be taken from its first byte to its last."""

    def __init__(self, file: Input) -> None:
        import hashlib

        self._file = file
        self._hash = hashlib.sha256()
        self._position = 0
        self._is_closed = False

    def hash_up_to(self, stop: int) -> None:
        """Read and hash all that is left before `stop`."""
        if self._position >= stop:
            return
        buffer = memoryview(bytearray(min(_STEP, stop - self._position)))
        while self._position < stop and not self._is_closed:
            part = buffer[: stop - self._position]
            self._file.read_into(self._position, part)
            self._add(self._position, part)

    def _add(self, offset: int, data: memoryview) -> None:
        """Hash what is new in bytes that begin at or before the position."""
        new = data[self._position - offset :]
        self._hash.update(new)
        self._position += len(new)

    def check(self) -> None:
        """Hash the rest, and refuse a file that is not the published one."""
        self.hash_up_to(self._file.size)
        if self._hash.hexdigest() != self._file.published_sha256():
            cause = "the file is damaged (its SHA-256 is not the one that the Hub gives for it)"
            advice = "Download it again, with force_download=True if it is in the Hub's cache."
            raise refusal("bad_source", self._file.name, cause, advice)

    def close(self) -> None:
        self._is_closed = True


class _DigestOfReads(Digest):
    """Hashes a remote file as others read it, so that it is downloaded only once.

    A range that comes before its turn waits in a temporary file.
    """

    _waiting_room: IO[bytes] | None = None

    def __init__(self, file: Input) -> None:
        super().__init__(file)
        self._early: list[tuple[int, int]] = []  # a heap of offsets and sizes
        self._lock = threading.RLock()
        self._is_hashing = False  # whether the reads that are seen are this object's own
        file.on_read = self._see

    def _see(self, offset: int, data: memoryview) -> None:
        with self._lock:
            if self._is_hashing or offset + len(data) <= self._position:
                return
            if offset > self._position + _WIDEST_FETCHED_GAP:
                self._set_aside(offset, data)
                return
            self._is_hashing = True
            try:
                self.hash_up_to(offset)
                self._add(offset, data)
                self._take_early(reach=_WIDEST_FETCHED_GAP)
            finally:
                self._is_hashing = False

    def _set_aside(self, offset: int, data: memoryview) -> None:
        import tempfile

        with system_calls(tempfile.gettempdir(), "write"):
            if self._waiting_room is None:
                self._waiting_room = tempfile.TemporaryFile()  # noqa: SIM115 - `close` ends it.
            self._waiting_room.seek(offset)
            self._waiting_room.write(data)
        heapq.heappush(self._early, (offset, len(data)))

    def _take_early(self, reach: int) -> None:
        """Hash the waiting ranges, and fetch any gap of up to `reach` bytes before each."""
        while self._early and self._early[0][0] <= self._position + reach:
            assert self._waiting_room is not None
            offset, size = heapq.heappop(self._early)
            self.hash_up_to(offset)
            self._waiting_room.seek(offset)
            self._add(offset, memoryview(self._waiting_room.read(size)))

    def check(self) -> None:
        self._file.on_read = None
        self._take_early(reach=self._file.size)
        super().check()

    def close(self) -> None:
        self._file.on_read = None
        if self._waiting_room is not None:
            self._waiting_room.close()


@contextmanager
def checked_before_landing(target: Target, files: Iterable[Input]) -> Iterator[None]:
    """Hash the files that have a SHA-256 during the body. `target` lands only if all are sound."""
    published = [file for file in files if file.published_sha256() is not None]
    local = [Digest(file) for file in published if file.path is not None]
    remote = [_DigestOfReads(file) for file in published if file.path is None]

    def hash_local() -> None:
        with suppress(TensorPackError):  # `check` meets the same error, on the caller's thread.
            for digest in local:
                digest.check()

    errand = Errand(hash_local)

    def check_all() -> None:
        errand.take_back_or_wait()
        for digest in (*local, *remote):
            digest.check()

    target.checks.append(check_all)
    try:
        if local:
            start_thread(errand.run, "tensorpack-hash", daemon=True)
        yield
    finally:
        for digest in (*local, *remote):
            digest.close()
        errand.take_back_or_wait()
