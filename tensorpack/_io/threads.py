"""Run jobs on a few threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tensorpack._io.process_local import ProcessLocal

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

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


def _new_pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MOST_WORKERS - 1, "tensorpack")


# The pool is kept, because starting a thread for each tensor would cost as much as it gains.
_pool = ProcessLocal(_new_pool)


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

    helpers = []
    try:
        with suppress(RuntimeError):  # There is no thread to spare, or Python is exiting.
            for _ in range(min(workers, len(jobs)) - 1):
                helpers.append(_pool.get().submit(work))
        work()
    finally:
        pending.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()  # A cycle through the traceback would keep the file open.
