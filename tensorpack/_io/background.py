"""Run a write in the background, and see to it that its failure is noticed."""

import atexit
import io
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

from tensorpack._base.errors import TensorPackError
from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.target import Target
from tensorpack._io.turns import BackgroundJob, wait_for_all_saves

_FAILED_AT_EXIT = 120  # Python's own exit status for a failure while it cleans up
_AFTER_EVERY_FINALIZER = -1000

# For each failure that nobody has asked a Future for, the call that prints it, once.
_unseen_failures: ProcessLocal[set[Callable[[], object]]] = ProcessLocal(set)


def can_wait(target: Target) -> bool:
    """Whether a write to the target may be left for later. If not, it has to be made at once."""
    # The caller may close a file object at any time. Closing a BytesIO discards it in any case.
    may_be_closed = target.stream is not None and not isinstance(target.stream, io.BytesIO)
    # A signal's handler that waited for its Future would never let the interrupted write end.
    interrupts_a_write = target.line.is_this_threads_turn()
    is_exiting = not threading.main_thread().is_alive()
    return not (may_be_closed or interrupts_a_write or is_exiting)


def start_in_turn(target: Target, write: Callable[[], None]) -> Future[None]:
    """Call `write` on a thread, in its turn. Python waits for the thread before it exits."""
    _watch_exit(os.getpid())
    future = _WatchedFuture()
    job = _Job(target, write, future)
    target.line.add_to_background(BackgroundJob(job.write, job.announce))
    return future


def raise_failure(future: Future[None]) -> None:
    """Wait for a write, and raise its error, unless its Future's `result` has already done so."""
    future.exception()
    if not getattr(future, "was_raised", False):
        future.result()


def finished_future() -> Future[None]:
    future: Future[None] = Future()
    future.set_result(None)
    return future


class _Job:
    """One write and its Future. It lets go of both as soon as it can.

    An error's traceback refers to the job. If the job kept them, the copied values would stay in
    memory, and a Future that the caller dropped would not report its error until much later.
    """

    def __init__(self, target: Target, write: Callable[[], None], future: "_WatchedFuture") -> None:
        self._line = target.line
        self._write = write
        self._future = future
        self._errors: list[BaseException] = []

    def write(self) -> None:
        try:
            with self._line.lock:
                self._write()
        except BaseException as error:
            self._future.note_failure(error)
            self._errors.append(error)
        del self._write

    def announce(self) -> None:
        if self._errors:
            _release_locals(self._errors[0])
            self._future.set_exception(self._errors.pop())
        else:
            self._future.set_result(None)
        del self._future


def _release_locals(error: BaseException | None) -> None:
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class _WatchedFuture(Future[None]):
    """A Future whose error is printed if nobody asks for it: when it is dropped, or at exit."""

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # a write cannot be cancelled
        self.was_raised = False
        self._report: weakref.finalize[..., _WatchedFuture] | None = None

    def note_failure(self, error: BaseException) -> None:
        self._report = weakref.finalize(self, _print_error, os.getpid(), _describe(error))
        _unseen_failures.get().add(self._report)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self._report is not None:
            self._report.detach()
            _unseen_failures.get().discard(self._report)
        return error

    def result(self, timeout: float | None = None) -> None:
        self.was_raised = self.exception(timeout) is not None
        super().result()


def _describe(error: BaseException) -> str:
    if isinstance(error, TensorPackError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def _print_error(process: int, text: str) -> None:
    if os.getpid() == process:  # a forked child has a copy of the Future
        print(f"tensorpack: a background save failed: {text}", file=sys.stderr, flush=True)


# The exit status of a process that has had an unseen failure.


@cache
def _watch_exit(_process: int) -> None:
    atexit.register(_fail_last_flush)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    if multiprocessing.get_start_method() != "spawn":  # A forked worker skips Python's own exit.
        from multiprocessing.util import Finalize

        Finalize(None, _end_forked_worker, exitpriority=_AFTER_EVERY_FINALIZER)


def _fail_last_flush() -> None:
    """An exit handler cannot set the status, and `os._exit` would skip the program's clean-up.

    But Python changes the status by itself if its last flush of a standard stream fails.
    """
    if _unseen_failures.get():
        sys.stderr = _FailsLastFlush(sys.stderr)


class _FailsLastFlush:
    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._failures = _unseen_failures.get()  # A later exit handler may yet ask for them.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing() and self._failures:
            raise OSError("a background save failed")


def _end_forked_worker() -> None:
    wait_for_all_saves()
    reports = list(_unseen_failures.get())
    if reports:
        for report in reports:
            report()
        sys.stdout.flush()
        os._exit(_FAILED_AT_EXIT)
