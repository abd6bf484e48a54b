"""`RemoteInput`: what all kinds of URL share."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field

from tensorpack._base.errors import TensorPackError
from tensorpack._io.input import MIB, Input
from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.remote.connection import Connection

# Serve small reads that follow each other from a few large requests.
#
# A request costs a round trip whatever its size. When a read starts where a recent request ended,
# the next request is made twice as large, as a kernel does for a disk. Scattered reads fetch only
# their own bytes, and a run of reads fetches at most about twice what it uses.

_LARGEST_WINDOW = 8 * MIB
_LARGEST_SMALL_READ = 2 * MIB
_PADDING = 4096  # A gap of this size between two reads still leaves them neighbours.
_REQUESTS_REMEMBERED = 16
_WINDOWS_KEPT = 8

Fetch = Callable[[int, int], bytes]


@dataclass
class _Window:
    """A range that is fetched in one request, by the first thread to need it."""

    owner: "ReadAhead"
    span: range
    data: bytes | None = None
    failure: TensorPackError | None = None  # why the latest request for the range failed
    fetching: threading.Lock = field(default_factory=threading.Lock)

    def fetched(self, fetch: Fetch) -> bytes:
        """The window's bytes. Threads that wait for one request share its result or its failure.

        If each of them tried in turn, a silent server would be waited for once for each thread.
        """
        earlier_failure = self.failure
        with self.fetching:
            if self.data is not None:
                return self.data
            if self.failure is not None and self.failure is not earlier_failure:
                raise copy(self.failure)
            try:
                self.data = fetch(self.span.start, self.span.stop)
            except TensorPackError as error:
                self.failure = copy(error)  # A copy has no traceback to keep buffers alive.
                raise
            return self.data


@dataclass
class _Windows:
    """All files share one small set of windows, since a model may have hundreds of shards."""

    kept: deque[_Window] = field(default_factory=lambda: deque(maxlen=_WINDOWS_KEPT))
    lock: threading.Lock = field(default_factory=threading.Lock)


_windows = ProcessLocal(_Windows)


class ReadAhead:
    """Plans the requests for one file."""

    def __init__(self, file_size: int, first_request: range) -> None:
        self._file_size = file_size
        self._requests: deque[range] = deque([first_request], maxlen=_REQUESTS_REMEMBERED)

    def read(self, start: int, stop: int, fetch: Fetch) -> memoryview:
        """The bytes from `start` on, up to `stop` or to the end of a window."""
        window = self._window_for(range(start, stop))
        if window is None:
            return memoryview(fetch(start, stop))
        first = window.span.start
        data = memoryview(window.fetched(fetch))[start - first : stop - first]
        # A server may send only the start of a range.
        return data if len(data) else memoryview(fetch(start, stop))

    def _window_for(self, wanted: range) -> _Window | None:
        """The window that holds the start of `wanted`, or None to fetch exactly `wanted`."""
        windows = _windows.get()
        with windows.lock:
            for window in windows.kept:
                if window.owner is self and wanted.start in window.span:
                    return window
            span = self._extended(wanted)
            self._requests.append(span)
            if span == wanted:
                return None
            windows.kept.append(_Window(self, span))
            return windows.kept[-1]

    def _extended(self, wanted: range) -> range:
        """`wanted`, made longer if it continues a recent request."""
        if len(wanted) > _LARGEST_SMALL_READ:
            return wanted
        size = 0
        limit = self._file_size
        for request in self._requests:
            gap = wanted.start - request.stop
            if 0 <= gap <= max(_PADDING, len(request) // 4):
                size = max(size, min(2 * len(request), _LARGEST_WINDOW))
            elif request.start >= wanted.stop:  # Another thread is ahead, and has those bytes.
                limit = min(limit, request.start)
        stop = min(wanted.start + size, limit)
        return range(wanted.start, max(stop, wanted.stop))

    def forget(self) -> None:
        """Let go of this file's windows."""
        windows = _windows.get()
        with windows.lock:
            others = [window for window in windows.kept if window.owner is not self]
            windows.kept.clear()
            windows.kept.extend(others)


# The input itself.

# The first request takes this much, which holds the whole index of a usual model.
FIRST_READ = 128 << 10


class RemoteInput(Input):
    """A file that is read by requests for ranges. A subclass calls `_begin` as it opens."""

    workers = 8
    _read_ahead: ReadAhead | None = None

    def __init__(self, connection: Connection) -> None:
        self.name = connection.name
        self.location = connection.url
        self._connection = connection

    def _begin(self, size: int, first_bytes: bytes) -> None:
        self.size = size
        self._first_bytes = first_bytes
        self._read_ahead = ReadAhead(size, range(len(first_bytes)))

    @abstractmethod
    def _fetch(self, start: int, stop: int) -> bytes:
        """Request a range. If the input is `watched`, the bytes are of the version first seen."""

    def read_into(self, offset: int, buffer: memoryview) -> None:
        # Looking for a change may cost a request, so it is done for each fetch, not for each read.
        self._fill(offset, buffer)

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        assert self._read_ahead is not None
        stop = offset + len(buffer)
        if offset < len(self._first_bytes):
            data = memoryview(self._first_bytes)[offset:stop]
        else:
            data = self._read_ahead.read(offset, stop, self._fetch)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        super().close()
        if self._read_ahead is not None:
            self._read_ahead.forget()
