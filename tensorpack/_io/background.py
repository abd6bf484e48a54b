"""Writes that go on in the background, and that reach each target in the order of their calls."""

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tensorpack._base.errors import TensorPackError
from tensorpack._io.locate import Location
from tensorpack._io.process_local import ProcessLocal


class _Queues:
    """For each target, the turns that have been taken and have not ended, oldest first."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.turns: dict[Hashable, list[_Turn]] = {}


_queues = ProcessLocal(_Queues)


class _Turn:
    """A place in a target's queue. Creating it joins the queue."""

    def __init__(self, target: Location, caller: int | None = None) -> None:
        """`caller` is the thread that waits for the turn, unless the turn is in the background."""
        self._caller = caller
        self._key = _key_of(target)
        self._queues = _queues.get()
        with self._queues.changed:
            self._queue = self._queues.turns.setdefault(self._key, [])
            self._queue.append(self)

    def wait(self) -> None:
        with self._queues.changed:
            self._queues.changed.wait_for(self._may_begin)

    def _may_begin(self) -> bool:
        # A signal's handler may save while its own thread is in the middle of a save.
        first = self._queue[0]
        return first is self or (self._caller is not None and first._caller == self._caller)

    def end(self) -> None:
        with self._queues.changed:
            self._queue.remove(self)
            if not self._queue:
                del self._queues.turns[self._key]
            self._queues.changed.notify_all()


def _key_of(target: Location) -> Hashable:
    """A key that is equal for all the ways to spell one path."""
    if not isinstance(target, str | os.PathLike):
        return id(target)
    path = os.fsdecode(target)
    try:
        return os.path.normcase(os.path.realpath(path))
    except (OSError, ValueError):  # opening the file will give the error
        return path


@contextmanager
def in_turn(target: Location) -> Iterator[None]:
    """Run the body after every earlier write to the target, and before every later one."""
    turn = _Turn(target, threading.get_ident())
    try:
        turn.wait()
        yield
    finally:
        turn.end()


def wait_for_writes(target: Location) -> None:
    """Wait until this process's earlier writes to a target have ended, well or badly."""
    with in_turn(target):
        pass


def start_in_turn(target: Location, write: Callable[[], None]) -> Future[None]:
    """Call `write` on a thread, in its turn. Python waits for the thread before it exits."""
    future = _WatchedFuture()
    if threading.main_thread().is_alive():
        job = _Job(_Turn(target), write, future)
        try:
            threading.Thread(target=job.run, name="tensorpack-save", daemon=False).start()
            return future
        except RuntimeError:  # there is no thread to spare
            job.turn.end()
    # Once Python is exiting, it would neither wait for a new thread nor print the thread's error.
    with in_turn(target):
        write()
    future.set_result(None)
    return future


class _WatchedFuture(Future[None]):
    """A Future whose error is printed if nobody asks for it: when it is dropped, or at exit."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # a write cannot be cancelled
        self._report: weakref.finalize[..., _WatchedFuture] | None = None

    def set_exception(self, exception: BaseException | None) -> None:
        self._report = weakref.finalize(self, _print_error, os.getpid(), _describe(exception))
        super().set_exception(exception)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self._report is not None:
            self._report.detach()
        return error

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()


def _describe(error: BaseException | None) -> str:
    if isinstance(error, TensorPackError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def _print_error(process: int, text: str) -> None:
    if os.getpid() == process:  # a forked child has a copy of the Future
        print(f"tensorpack: a background save failed: {text}", file=sys.stderr, flush=True)


class _Job:
    """One write and its Future. It lets go of both as soon as it can.

    An error's traceback refers to the job. If the job kept them, the copied values would stay in
    memory, and a Future that the caller dropped would not report its error until much later.
    """

    def __init__(self, turn: _Turn, write: Callable[[], None], future: Future[None]) -> None:
        self.turn = turn
        self._write = write
        self._future = future

    def run(self) -> None:
        error = self._attempt()
        del self._write
        self.turn.end()  # first, because a callback of the Future may save to the same target
        if error is None:
            self._future.set_result(None)
        else:
            _release_locals(error)
            self._future.set_exception(error)
        del self._future

    def _attempt(self) -> BaseException | None:
        try:
            self.turn.wait()
            self._write()
        except BaseException as error:
            return error
        return None


def _release_locals(error: BaseException | None) -> None:
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
