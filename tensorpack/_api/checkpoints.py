"""`Checkpoints`: the folder of one training run."""

import errno
import math
import operator
import os
import re
import warnings
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple, Self

from tensorpack._api.restore import restore
from tensorpack._api.save import Content, content_of, write_content
from tensorpack._base.errors import (
    DAMAGE_CODES,
    FileError,
    MissingFileError,
    TensorPackError,
    TensorPackWarning,
    refusal,
    refusal_of_type,
    reworded,
    system_calls,
)
from tensorpack._base.notes import Topic, first_few, summarize, warn_of
from tensorpack._io.background import can_wait, finished_future, raise_failure, start_in_turn
from tensorpack._io.locate import PathLike, StorageOptions, is_url, name_of
from tensorpack._io.shared_folder import folder_of, target_in
from tensorpack._io.target import Target
from tensorpack._tensor.snapshot import Buffers, snapshot
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._values.to_nodes import Default

_FILE_NAME = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,17})\.tpk")
_STEPS = range(10**18)
_STEP_KEY = "checkpoint_step"
_SCORE_KEY = "checkpoint_score"
_STEPS_SHOWN = 8
_LATER_STEPS = Topic(
    "left_out",
    "Kept 1 checkpoint of a later step than the one saved, which restore() will prefer",
    "Kept {count} checkpoints of later steps than the one saved, which restore() will prefer",
)


class _Own(NamedTuple):
    """What the metadata says of a file that this class has written."""

    score: float | None


class Checkpoints:
    """Saves a run's states in the background, keeps the newest and the best, and resumes.

    Each is an ordinary .tpk, such as `step-00001000.tpk`. After a save is on the disk, the files of
    earlier steps are removed, other than the `keep` newest and the `keep_best` with the lowest
    scores. `folder` may be an fsspec URL. Leaving the `with` statement waits for the last save.

    >>> with tensorpack.Checkpoints("run", keep=2) as run:
    ...     for step in (10, 20, 30):
    ...         _ = run.save(step, {"w": np.ones(3), "step": step})
    ...     run.steps(), run.restore()["step"]
    ([20, 30], 30)
    """

    def __init__(
        self,
        folder: PathLike,
        keep: int = 3,
        keep_best: int = 0,
        compress: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        self._name = name_of(folder)
        self._where = folder if is_url(folder) else os.path.join(os.getcwd(), folder)
        self._keep = self._integer("keep", keep, _STEPS[1:])
        self._keep_best = self._integer("keep_best", keep_best, _STEPS)
        self._compress = compress
        self._storage_options = storage_options
        self._folder, _ = folder_of(self._target(0))
        # There is one of each, unless a signal's handler saves while a save is taking its copy.
        self._pending: deque[Future[None]] = deque()
        self._spare_buffers: list[Buffers] = []
        self._own: dict[int, _Own] = {}
        self._damaged: set[int] = set()
        self._warned_of: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait()
        finally:
            self._spare_buffers.clear()

    def steps(self) -> list[int]:
        """The steps that have a file, from the oldest to the newest. None of the files is checked.

        >>> tensorpack.Checkpoints("new").steps()
        []
        """
        self._wait()
        return self._listed_steps()

    def save(
        self, step: int, state: Any, score: Any = None, *, default: Default | None = None
    ) -> Future[None]:
        """Copy a state, and return while it is written. A lower `score` is better.

        The call first waits for the last save, and raises its error if it failed. `default` is as
        in `tensorpack.save`.

        >>> tensorpack.Checkpoints("run", keep_best=1).save(7, {"epoch": 1}, score=0.25).result()
        """
        step = self._integer("the step", step, _STEPS)
        metadata: dict[str, Any] = {_STEP_KEY: step}
        if score is not None:
            metadata[_SCORE_KEY] = self._number(score)
        self._wait()
        target = self._target(step)
        content = content_of(target.name, state, metadata, default)
        warn_of(target.name, content.notes)
        if not can_wait(target):
            with target.turn():
                self._write(target, content, step)
            return finished_future()

        buffers = self._spare_buffers.pop() if self._spare_buffers else Buffers()
        copy = content._replace(tensors=snapshot(content.tensors, buffers))
        future = start_in_turn(target, partial(self._write, target, copy, step, buffers))
        self._pending.append(future)
        return future

    def restore(self, step: int | Literal["best"] | None = None, **options: Any) -> Any:
        """The state of a step, or else the newest that is sound. "best" has the lowest score.

        Each damaged file that is passed over gives a warning. `options` are those of
        `tensorpack.restore`, such as `like` and `classes`.

        >>> run = tensorpack.Checkpoints("run", keep_best=1)
        >>> _ = run.save(1, {"epoch": 1}, score=0.25), run.save(2, {"epoch": 2}, score=0.5)
        >>> run.restore(), run.restore("best")
        ({'epoch': 2}, {'epoch': 1})
        """
        steps = self.steps()
        options.setdefault("storage_options", self._storage_options)
        if step is None:
            return self._first_sound(steps[::-1], "it has no checkpoint", options)
        if isinstance(step, str) and step == "best":
            return self._first_sound(self._by_score(steps), "no checkpoint has a score", options)
        step = self._integer("the step", step, _STEPS)
        if step not in steps:
            listed = first_few(steps[::-1], _STEPS_SHOWN) or "none"
            raise self._missing(f"step {step} has no checkpoint", f"Choose among these: {listed}.")
        return restore(self._location(step), **options)

    # Arguments and names.

    def _integer(self, what: str, given: Any, allowed: range) -> int:
        with suppress(TypeError):
            if not isinstance(given, bool) and operator.index(given) in allowed:
                return operator.index(given)
        advice = f"Give an integer of {allowed.start} or more."
        raise refusal("bad_argument", self._name, f"{what} is {given!r:.80}", advice)

    def _number(self, score: Any) -> float:
        with suppress(TypeError, ValueError, RuntimeError):
            if not isinstance(score, str | bytes):
                return float(score.item() if hasattr(score, "item") else score)
        cause = f"the score is {score!r:.80}"
        raise refusal("bad_argument", self._name, cause, "Give one number, or None.")

    def _missing(self, cause: str, advice: str) -> TensorPackError:
        return refusal_of_type(MissingFileError, "not_found", self._name, cause, advice)

    def _target(self, step: int) -> Target:
        return target_in(self._where, _file_name(step), self._storage_options, durable=True)

    def _location(self, step: int) -> str:
        return self._folder.location_of(_file_name(step))

    def _listed_steps(self) -> list[int]:
        try:
            matches = map(_FILE_NAME.fullmatch, self._folder.names())
        except MissingFileError:
            return []
        return sorted(int(match[1]) for match in matches if match)

    # Saving.

    def _wait(self) -> None:
        for future in list(self._pending):
            future.exception()  # If Ctrl-C ends this wait, the next call waits again.
            with suppress(ValueError):
                self._pending.remove(future)
            raise_failure(future)

    def _write(
        self, target: Target, content: Content, step: int, buffers: Buffers | None = None
    ) -> None:
        try:
            self._folder.create()
            write_content(target, content, self._compress)
        finally:
            if buffers is not None:
                self._spare_buffers.append(buffers)
        self._damaged.discard(step)
        self._own.pop(step, None)  # It may have been saved before, with another score.
        try:
            self._remove_outdated(step)
        except FileError as error:  # The run is safe, and the next save tries again.
            message = f"{self._name}: Kept checkpoints that were due to go: {error}"
            warnings.warn(message, TensorPackWarning, stacklevel=1)

    def _remove_outdated(self, saved_step: int) -> None:
        """Later steps neither count nor go. They may be the damaged files that a resume passed."""
        steps = self._listed_steps()
        self._warn_of_later([step for step in steps if step > saved_step])
        own = [step for step in steps if step <= saved_step and self._as_own(step) is not None]
        sound = [step for step in own if step not in self._damaged]
        kept = {*sound[-self._keep :], *self._by_score(sound)[: self._keep_best]}
        for step in own:
            if step not in kept:
                with system_calls(name_of(self._location(step)), "remove"):
                    self._folder.remove(_file_name(step))
                self._own.pop(step, None)

    def _warn_of_later(self, later_steps: list[int]) -> None:
        """A run that was begun again, or rolled back, would resume from the path that it left."""
        unexplained = set(later_steps) - self._damaged - self._warned_of
        self._warned_of |= unexplained
        warn_of(self._name, summarize(_LATER_STEPS, map(_file_name, sorted(unexplained))))

    def _as_own(self, step: int) -> _Own | None:
        """None for a file that only has such a name. A .tpk that does not open counts as ours."""
        if step not in self._own:
            try:
                with self._folder.open(_file_name(step)) as file:
                    metadata = TpkFile(file).index.attributes(None)
            except TensorPackError as error:
                if error.code not in DAMAGE_CODES:
                    return None
                self._damaged.add(step)
                return _Own(None)
            if metadata.get(_STEP_KEY) != step:
                return None
            score = metadata.get(_SCORE_KEY)
            self._own[step] = _Own(score if isinstance(score, float) else None)
        return self._own[step]

    def _by_score(self, steps: list[int]) -> list[int]:
        """Those that have a score, the best first. Of equal scores, the earlier step is better."""
        scores = {}
        for step in steps:
            own = self._as_own(step)
            if own is not None and own.score is not None and not math.isnan(own.score):
                scores[step] = own.score
        return sorted(scores, key=scores.__getitem__)

    # Resuming.

    def _first_sound(self, steps: list[int], if_none: str, options: dict[str, Any]) -> Any:
        if not steps:
            raise self._missing(if_none, "Check the path, and ask steps() before restoring.")
        *newer, oldest = steps
        for step in newer:
            try:
                return self._checked_state(step, options)
            except TensorPackError as error:
                if not _is_fault_of_the_file(error):
                    raise
                self._damaged.add(step)
                message = f"{error.file}: Passed over this checkpoint, since {error.cause}"
                warnings.warn(message, TensorPackWarning, stacklevel=3)
        try:
            return self._checked_state(oldest, options)
        except TensorPackError as error:
            if not _is_fault_of_the_file(error):
                raise
            cause = f"no checkpoint in the folder is sound, and in this one {error.cause}"
            raise reworded(error, cause=cause) from error

    def _checked_state(self, step: int, options: dict[str, Any]) -> Any:
        """A part must come from the same step as the whole would, so all the file is verified."""
        with self._folder.open(_file_name(step)) as file:
            checkpoint = TpkFile(file)
            if options.get("only") is not None:
                checkpoint.verify()
        return restore(self._location(step), **options)


def _file_name(step: int) -> str:
    return f"step-{step:08}.tpk"


def _is_fault_of_the_file(error: TensorPackError) -> bool:
    """A failing network or a wrong option is no reason to go back to an older state."""
    if isinstance(error, FileError):
        return isinstance(error, MissingFileError) or error.errno == errno.EIO
    return error.code in (*DAMAGE_CODES, "wrong_format", "lfs_pointer", "html_page")
