"""The races of `save` and `restore` against torch's own, on GPT-2 with Adam's state."""

import os
import shutil
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import tensorpack
from benchmarks import models
from benchmarks.measure import Entrant, forked


def _checkpoint(scale: float) -> dict:
    """What a training loop saves: 1.5 GB of weights and moments, and the settings around them."""

    def tensors() -> OrderedDict[str, torch.Tensor]:
        arrays = models.gpt2(scale)
        return OrderedDict((name, torch.from_numpy(a).clone()) for name, a in arrays.items())

    weights = tensors()
    moments = zip(tensors().values(), tensors().values(), strict=True)
    optimizer = torch.optim.AdamW(weights.values())
    for weight, (mean, variance) in zip(weights.values(), moments, strict=True):
        optimizer.state[weight] = {"step": torch.ones(()), "exp_avg": mean, "exp_avg_sq": variance}
    return {"epoch": 7, "model": weights, "optimizer": optimizer.state_dict()}


def _copy_values(state: dict) -> list[torch.Tensor]:
    tensors = list(state["model"].values())
    for moments in state["optimizer"]["state"].values():
        tensors += moments.values()
    return [tensor.clone() for tensor in tensors]


def checkpoint(folder: Path, scale: float) -> Iterator[tuple[str, list[Entrant]]]:
    ours = folder / "checkpoint.tpk"
    theirs = folder / "checkpoint.pt"
    save = partial(tensorpack.save, ours)
    torch_save = partial(torch.save, f=theirs)
    given = partial(_checkpoint, scale)

    def clear() -> None:
        ours.unlink(missing_ok=True)
        theirs.unlink(missing_ok=True)
        os.sync()  # so that no sample pays for another's writing

    # No sample should pay for a lazy import, and making an optimizer has many.
    small = {"optimizer": torch.optim.AdamW([torch.ones(1)]).state_dict(), "w": torch.ones(1)}
    save(small)
    torch_save(small)
    tensorpack.restore(ours)
    torch.load(theirs)

    entrants = [
        Entrant("tensorpack", "checksums, atomic", save, clear, given=given),
        Entrant("torch", "", torch_save, clear, given=given),
    ]
    yield "Checkpoint: save", entrants

    # Each sample's process ends when the call returns, and the unfinished file goes with it.
    in_background = partial(save, background=True)
    entrants = [
        Entrant("tensorpack", "until it returns", in_background, clear, given=given),
        Entrant("clone each tensor", "copies", _copy_values, clear, given=given),
    ]
    yield "Checkpoint: save in the background", entrants

    def after_a_first_save() -> tuple[tensorpack.Checkpoints, dict]:
        state = given()
        run = tensorpack.Checkpoints(folder / "run", keep=1)
        run.save(0, state).result()
        return run, state

    def save_again(run_and_state: tuple[tensorpack.Checkpoints, dict]) -> object:
        run, state = run_and_state
        return run.save(1, state)

    def clear_run() -> None:
        shutil.rmtree(folder / "run", ignore_errors=True)
        clear()

    entrants = [
        Entrant("tensorpack", "until it returns", save_again, clear_run, given=after_a_first_save),
        Entrant("clone each tensor", "copies", _copy_values, clear_run, given=given),
    ]
    yield "Checkpoint: a later save by Checkpoints", entrants
    clear_run()

    forked(save, given)
    forked(torch_save, given)
    os.sync()
    entrants = [
        Entrant(
            "tensorpack", "copies, verifies", partial(tensorpack.restore, ours), file=str(ours)
        ),
        Entrant("torch", "copies", partial(torch.load, theirs), file=str(theirs)),
    ]
    yield "Checkpoint: restore", entrants

    def step_from_torch() -> int:
        return torch.load(theirs, mmap=True)["epoch"]

    entrants = [
        Entrant("tensorpack", "verifies", partial(tensorpack.restore, ours, only="epoch")),
        Entrant("torch.load(mmap=True)", "maps", step_from_torch),
    ]
    yield "Checkpoint: restore only the epoch", entrants
