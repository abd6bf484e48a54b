"""Time contestants in turn, each sample in a process of its own. Linux only."""

import json
import os
import re
import statistics
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_PRINT_PEAK = (
    "import atexit, sys\n"
    "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))\n"
)


@dataclass(frozen=True)
class Entrant:
    """`run` is a function, timed in a forked copy of this process, or a program's code.

    `before` runs first, untimed. So does `given`, in the fork, to make the function's argument.
    With `anonymous`, the peak memory leaves mapped files out, and takes a further, untimed sample.
    """

    name: str
    how: str
    run: Callable[..., object] | str
    before: Callable[[], object] = lambda: None
    file: str | None = None
    given: Callable[[], object] | None = None
    anonymous: bool = False


Races = Iterator[tuple[str, list[Entrant]]]


@dataclass(frozen=True)
class Result:
    how: str
    seconds: float
    peak_mb: float
    file_mb: float | None


def _megabytes(status: str, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", status)[-1]) * 1024 / 1e6


class _AnonymousPeak:
    """Linux keeps no peak of anonymous memory, so a thread looks every millisecond."""

    def __init__(self) -> None:
        self._samples: list[float] = []
        self._look()
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def _look(self) -> None:
        self._samples.append(_megabytes(Path("/proc/self/status").read_text(), "RssAnon"))

    def _keep_looking(self) -> None:
        while True:
            self._look()
            time.sleep(0.001)

    def growth(self) -> float:
        self._look()
        return max(self._samples) - self._samples[0]


def forked(
    function: Callable[..., object],
    given: Callable[[], object] | None = None,
    anonymous: bool = False,
) -> tuple[float, float]:
    """Seconds and peak megabytes. All large work is forked, so no sample inherits freed pages."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            arguments = [given()] if given else []
            status = Path("/proc/self/status")
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            watch = _AnonymousPeak() if anonymous else None
            base, start = _megabytes(status.read_text(), "VmRSS"), time.perf_counter()
            kept = function(*arguments)
            seconds = time.perf_counter() - start
            peak = _megabytes(status.read_text(), "VmHWM") - base
            os.write(writing, json.dumps([seconds, watch.growth() if watch else peak]).encode())
            del kept
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        seconds, peak = json.load(pipe)
    os.waitpid(child, 0)
    return seconds, peak


def _program(code: str) -> tuple[float, float]:
    start = time.perf_counter()
    command = [sys.executable, "-c", _PRINT_PEAK + code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, _megabytes(done.stderr, "VmHWM")


def race(entrants: list[Entrant], rounds: int, warm: int) -> dict[str, Result]:
    """Medians over interleaved rounds. An entrant that takes over 3 s gets three rounds.

    A virtual machine hands idle free pages back to its host, and getting them again can take longer
    than the work. So before each sample, another process touches and frees `warm` bytes.
    """
    samples: dict[str, list[tuple[float, float]]] = {entrant.name: [] for entrant in entrants}
    for number in range(rounds):
        turn = number % len(entrants)
        for entrant in entrants[turn:] + entrants[:turn]:
            taken = samples[entrant.name]
            if len(taken) < 3 or min(taken)[0] < 3:
                entrant.before()
                forked(lambda: np.ones(warm, np.uint8))
                run = entrant.run
                taken.append(_program(run) if isinstance(run, str) else forked(run, entrant.given))
    return {entrant.name: _result(entrant, samples[entrant.name]) for entrant in entrants}


def _result(entrant: Entrant, samples: list[tuple[float, float]]) -> Result:
    seconds, peak_mb = map(statistics.median, zip(*samples, strict=True))
    if entrant.anonymous:
        _, peak_mb = forked(entrant.run, entrant.given, anonymous=True)
    file_mb = os.path.getsize(entrant.file) / 1e6 if entrant.file else None
    return Result(entrant.how, seconds, peak_mb, file_mb)


def evict(path: str) -> None:
    """Take a file out of the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
