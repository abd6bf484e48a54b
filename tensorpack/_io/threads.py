"""Run jobs on a few threads.

Ctrl-C, or a signal's handler that saves, can come between any two steps of the main thread. It
could leave a lock of `concurrent.futures` or of a `threading.Condition` held for ever. So the
caller's side here uses only steps that cannot be split: those of a list and of a `SimpleQueue`.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from queue import SimpleQueue

from tensorpack._io.process_local import ProcessLocal

Job = Callable[[], object]
MOST_WORKERS = 8  # Beyond this many, the speed of memory is the limit.

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_BEFORE_EVERY_JOB = -1


def cores() -> int:
    """How many threads are worth using on local data."""
    if hasattr(os, "sched_getaffinity"):
        usable = len(os.sched_getaffinity(0))
    else:
        usable = os.cpu_count() or 1
    return min(usable, MOST_WORKERS, *_cpu_quotas())


@cache
def _cpu_quotas() -> tuple[int, ...]:
    """The limits, in whole cores, of this process's control groups and of the groups above them.

    A container sees all the cores of its host, and is paused whenever it has used up its quota.
    """
    quotas = []
    with suppress(OSError, ValueError):  # Only Linux has control groups.
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            group = PurePosixPath(group_name.lstrip("/"))
            for level in (group, *group.parents):
                quotas.append(_quota_in(_CGROUP_ROOT / controllers / level))
    return tuple(quota for quota in quotas if quota is not None)


def _quota_in(folder: Path) -> int | None:
    """A control group's quota in whole cores. Version 2 has one file for it, and version 1 two."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                return math.ceil(int(quota) / int(period))
    return None


def start_thread(job: Job, name: str, *, daemon: bool) -> bool:
    """Start a thread, and say whether there was one to spare."""
    has_started: SimpleQueue[bool] = SimpleQueue()

    def start() -> None:
        try:
            threading.Thread(target=job, name=name, daemon=daemon).start()
        except RuntimeError:
            has_started.put(False)
        else:
            has_started.put(True)

    # `Thread.start` waits on a Condition, so it is called where no signal is handled.
    return _start_bare_thread(start) and has_started.get()


def _start_bare_thread(job: Job) -> bool:
    if sys.is_finalizing():  # A new thread would never run.
        return False
    try:
        _thread.start_new_thread(job, ())
    except RuntimeError:
        return False
    return True


class Errand:
    """A job for another thread, which its caller can take back until it has begun."""

    def __init__(self, job: Job) -> None:
        self._not_begun = [job]
        self._has_ended = False
        self._end_signal: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        try:
            job = self._not_begun.pop()
        except IndexError:
            return
        try:
            job()
        finally:
            del job  # The caller expects its buffers and files to be free once it wakes.
            self._has_ended = True
            self._end_signal.put(None)

    def wait(self) -> None:
        if not self._has_ended:
            self._end_signal.get()

    def take_back_or_wait(self) -> None:
        try:
            self._not_begun.pop()
        except IndexError:
            self.wait()
        else:
            self._has_ended = True


def may_run_signal_handlers() -> bool:
    """Whether the program has a handler of its own for any signal."""
    # The public `signal.getsignal` wraps this one, and takes twenty times as long.
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    return any(handler is not _signal.default_int_handler for handler in handlers)


def run_undisturbed(job: Job) -> None:
    """Run a short job where neither Ctrl-C nor a signal's handler can come between its steps."""
    if threading.get_ident() != threading.main_thread().ident:
        job()
        return
    failures: list[BaseException] = []

    def attempt() -> None:
        try:
            job()
        except BaseException as error:
            failures.append(error)

    errand = Errand(attempt)
    try:
        if not _start_bare_thread(errand.run):
            errand.run()
        errand.wait()
    finally:
        errand.take_back_or_wait()
    if failures:
        raise failures.pop()


class _Pool:
    """Threads that are kept, because starting one for each tensor would cost what it gains."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Errand] = SimpleQueue()
        self._thread_count = 0
        self.errands: set[Errand] = set()  # those that a caller still wants

    def submit(self, errand: Errand) -> None:
        self.errands.add(errand)
        if self._thread_count < min(len(self.errands), MOST_WORKERS - 1):
            self._thread_count += start_thread(self._serve, "tensorpack", daemon=True)
        if self._thread_count:
            self._queue.put(errand)

    def _serve(self) -> None:
        while True:
            self._queue.get().run()


_pool = ProcessLocal(_Pool)


def run_jobs(jobs: Sequence[Job], workers: int) -> None:
    """Run every job, or raise the error of the earliest job that fails.

    The caller is one of the workers, and waits only for helpers that have begun. So a job can run
    jobs of its own, and nothing writes to a buffer once this has returned.
    """
    pending = deque(enumerate(jobs))
    failures: dict[int, BaseException] = {}

    def work() -> None:
        while True:
            try:
                position, job = pending.popleft()
            except IndexError:
                return
            try:
                job()
            except Exception as error:
                failures[position] = error
                pending.clear()
            except BaseException as interruption:  # Ctrl-C matters more than any job's error.
                failures[_BEFORE_EVERY_JOB] = interruption
                pending.clear()

    pool = _pool.get()
    helpers = [Errand(work) for _ in range(min(workers, len(jobs)) - 1)]
    try:
        for helper in helpers:
            pool.submit(helper)
        work()
    finally:
        pending.clear()
        pool.errands.difference_update(helpers)
        for helper in helpers:
            helper.take_back_or_wait()
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()  # A cycle through the traceback would keep the file open.
