"""The order of this process's writes to one target.

Each call that writes takes a number. It waits for the target's background saves, and then for the
target's lock. A signal's handler cannot wait for the call that it has interrupted, so it goes
first, and the number then keeps the earlier call from landing on top of it.

As in `threads`, Ctrl-C at any step leaves nothing held.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import NamedTuple
from weakref import WeakValueDictionary

from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.threads import Job, start_thread


class BackgroundJob(NamedTuple):
    """Neither step raises."""

    write: Job
    announce: Job  # This runs the caller's callbacks, so the next job does not wait for it.


class Line:
    """The calls that are writing one target, or are waiting to."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.landed = 0  # the number of the call whose version the target has
        self.is_being_rewritten = False  # whether `update` holds the lock on the file itself
        self._numbers = itertools.count(1)
        self._switching = threading.Lock()
        self._background: deque[BackgroundJob] = deque()
        self._working = threading.Lock()  # held by the thread that runs the first job

    def next_number(self) -> int:
        return next(self._numbers)

    def is_this_threads_turn(self) -> bool:
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def turn(self) -> AbstractContextManager[object]:
        """Wait for the earlier background saves, and give the lock for a `with` statement."""
        self.wait_for_background()
        return self.lock

    def land(self, number: int, switch: Job) -> None:
        """Call `switch`, unless a later call has landed, which would have replaced this one."""
        with self._switching:
            if number >= self.landed:
                switch()
                self.landed = number

    def wait_for_background(self) -> None:
        # In this thread's own turn, whatever is still waiting cannot begin until the turn ends.
        if self._background and not self.is_this_threads_turn():
            reached: SimpleQueue[None] = SimpleQueue()
            self.add_to_background(BackgroundJob(lambda: reached.put(None), lambda: None))
            reached.get()

    def add_to_background(self, job: BackgroundJob) -> None:
        self._background.append(job)
        if not self._working.locked() and not self._start_worker():
            self._work()

    def _start_worker(self) -> bool:
        return start_thread(self._work, "tensorpack-save", daemon=False)

    def _work(self) -> None:
        """Run jobs until there are none, or until another thread has taken over."""
        while self._background and self._working.acquire(blocking=False):
            try:
                if not self._background:
                    continue
                self._background[0].write()
                announce = self._background.popleft().announce
            finally:
                self._working.release()
            if self._background:
                self._start_worker()
            announce()


# A line lasts as long as some call holds it.
_lines: ProcessLocal[WeakValueDictionary[Hashable, Line]] = ProcessLocal(WeakValueDictionary)
_finding_lock = ProcessLocal(threading.RLock)


def line_of(key: Hashable) -> Line:
    with _finding_lock.get():
        return _lines.get().setdefault(key, Line())


def wait_for_saves(key_of_target: Callable[[], Hashable]) -> None:
    """Wait until the background saves that have been begun for a target have ended.

    A key takes time to work out, so it is asked for only while something is being written.
    """
    lines = _lines.get()
    line = lines.get(key_of_target()) if lines else None
    if line is not None:
        line.wait_for_background()


def wait_for_all_saves() -> None:
    with _finding_lock.get():
        lines = list(_lines.get().values())
    for line in lines:
        line.wait_for_background()
