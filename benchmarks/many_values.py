"""Races in which the work for each plain value or record counts, and its bytes do not."""

import random
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import torch

import tensorpack
from benchmarks.measure import Entrant, Races, forked


def _dicts(scale: float) -> list[dict]:
    draw = random.Random(0).random
    return [{"step": step, "loss": draw(), "split": "train"} for step in range(round(1e5 * scale))]


def _floats(scale: float) -> list[float | None]:
    return [*np.random.default_rng(0).random(round(1e6 * scale)).tolist(), None]


def plain_values(folder: Path, scale: float) -> Races:
    ours, theirs = folder / "values.tpk", folder / "values.pt"
    save, torch_save = partial(tensorpack.save, ours), partial(torch.save, f=theirs)

    def clear() -> None:
        ours.unlink(missing_ok=True)
        theirs.unlink(missing_ok=True)

    for title, make in ("100,000 small dicts", _dicts), ("A million floats and a None", _floats):
        save(make(0.01))  # No sample should pay for a lazy import.
        torch_save(make(0.01))
        assert tensorpack.restore(ours) == torch.load(theirs)
        given = partial(make, scale)
        savers = [
            Entrant("tensorpack", "checksums, atomic", save, clear, given=given),
            Entrant("torch", "", torch_save, clear, given=given),
        ]
        yield f"{title}: save", savers

        forked(save, given)
        forked(torch_save, given)
        with_pickle = partial(torch.load, theirs, weights_only=False)
        loaders = [
            Entrant("tensorpack", "verifies", partial(tensorpack.restore, ours), file=str(ours)),
            Entrant("torch", "", partial(torch.load, theirs), file=str(theirs)),
            Entrant("torch, weights_only=False", "runs the file's code", with_pickle),
        ]
        yield f"{title}: restore", loaders


def _save_records(path: Path, scale: float) -> None:
    numbers = np.random.default_rng(0).integers(0, 1000, (round(1e6 * scale), 32)).astype("f4")
    rows = numbers.view([(f"c{number}", "f4") for number in range(32)]).ravel()
    with h5py.File(path, "w") as file:
        file.create_dataset("table", data=rows, compression="gzip")


def _save_datasets(path: Path, scale: float) -> None:
    rows = np.random.default_rng(0).random((round(1e4 * scale), 100), np.float32)
    with h5py.File(path, "w") as file:
        for number, row in enumerate(rows):
            file.create_dataset(f"d{number}", data=row, compression="gzip")


def _save_structs(path: Path, scale: float) -> None:
    rows = np.random.default_rng(0).random((round(3e4 * scale), 1, 8))
    trials = np.empty((1, len(rows)), [("id", object), ("name", object), ("x", object)])
    for number, row in enumerate(rows):
        trials[0, number] = (float(number), f"trial{number}", row)
    scipy.io.savemat(path, {"trials": trials})


def _with_h5py(path: Path) -> dict:
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def records(folder: Path, scale: float) -> Races:
    races = [
        ("A million gzip HDF5 records", "records.h5", _save_records, "h5py", _with_h5py),
        ("10,000 gzip HDF5 datasets", "datasets.h5", _save_datasets, "h5py", _with_h5py),
        ("A MAT file of 30,000 structs", "structs.mat", _save_structs, "SciPy", scipy.io.loadmat),
    ]
    for title, name, save, peer, load in races:
        path = folder / name
        save(path, 0.001)
        tensorpack.load(path)  # No sample should pay for a lazy import.
        forked(partial(save, path, scale))
        ours = Entrant("tensorpack", "", partial(tensorpack.load, path), file=str(path))
        yield f"{title}: read", [ours, Entrant(peer, "", partial(load, path))]
