"""The races. Each group makes its files in a folder, and yields titles with their entrants."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import onnx
import safetensors.torch
from safetensors import safe_open

import tensorpack
from benchmarks import models
from benchmarks.busy import busy
from benchmarks.checkpoints import checkpoint
from benchmarks.compression import compression
from benchmarks.contestants import FORMATS, unchecked_read, use_all
from benchmarks.filling import filling, transformers_model
from benchmarks.layouts import layouts
from benchmarks.many_values import plain_values, records
from benchmarks.measure import Entrant, Races, evict, forked
from benchmarks.small import small
from benchmarks.updating import update

COMMAND = "import sys; from tensorpack._cli import main; sys.argv[1:] = {!r}; main()"


def _clear(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        path.unlink()
    os.sync()  # so that no sample pays for another's writing


def _files(label: str, model: partial[models.Tensors], folder: Path) -> Races:
    """Writing and loading in every format. The files stay, as model.SUFFIX."""
    new = partial(_clear, folder, "new.*")

    def save(name: str, stem: str, tensors: models.Tensors) -> str:
        FORMATS[name].save(tensors, path := f"{folder}/{stem}{FORMATS[name].suffix}")
        return path

    def save_all(tensors: models.Tensors, stem: str = "model") -> None:
        last = next(reversed(tensors))
        for name, it in FORMATS.items():
            assert np.array_equal(it.load(save(name, stem, tensors))[last], tensors[last])

    save_all(models.tiny(0.0001), "new")  # so that no sample pays for a lazy import
    yield (
        f"{label}: write",
        [Entrant(name, "", partial(save, name, "new"), new, given=model) for name in FORMATS],
    )
    forked(save_all, model)
    new()
    paths = {name: f"{folder}/model{it.suffix}" for name, it in FORMATS.items()}
    loads = [
        Entrant(name, it.how, partial(it.load, paths[name]), file=paths[name])
        for name, it in FORMATS.items()
    ]
    ours = paths["tensorpack"]
    extra = [Entrant("dict(read())", "copies, verifies", lambda: dict(tensorpack.read(ours)))]
    if model.func is not models.tiny:
        with tensorpack.read(ours) as file:
            places = [(file.info(name).offset, file.info(name).nbytes) for name in file]
        for name, aligned in ("unchecked read", False), ("unchecked read, aligned", True):
            extra.append(Entrant(name, "copies", partial(unchecked_read, ours, places, aligned)))
    yield f"{label}: load", loads + extra


def gpt2(folder: Path, scale: float) -> Races:
    yield from _files("GPT-2", partial(models.gpt2, scale), folder)
    ours, theirs, pt = (f"{folder}/model.{suffix}" for suffix in ("tpk", "safetensors", "pt"))

    def mapped(verify: bool) -> object:
        return use_all(tensorpack.read(ours, mmap=True, verify=verify))

    yield (
        "GPT-2: map and sum every value",
        [
            Entrant("tensorpack", "maps, verifies", partial(mapped, True)),
            Entrant("tensorpack, unverified", "maps", partial(mapped, False)),
            Entrant(
                "safetensors.torch", "maps", lambda: use_all(safetensors.torch.load_file(theirs))
            ),
        ],
    )
    yield (
        "Start-up",
        [
            Entrant("import numpy", "whole process", "import numpy"),
            Entrant("import tensorpack", "whole process", "import tensorpack"),
            Entrant(
                "import and read", "whole process", f"import tensorpack as t; t.read({ours!r})"
            ),
            Entrant("tensorpack info", "whole process", COMMAND.format(["info", ours])),
        ],
    )
    recipe = "import torch, safetensors.torch as s; s.save_file(torch.load({!r}), {!r})"
    yield "pack, 500 MB .pt", _packing(folder, pt, "torch.load, save_file", recipe)
    paths = {name: f"{folder}/model{it.suffix}" for name, it in FORMATS.items()}
    yield (
        "GPT-2: load, cold cache",
        [
            Entrant(name, it.how, partial(it.load, paths[name]), partial(evict, paths[name]))
            for name, it in FORMATS.items()
        ],
    )


def _packing(folder: Path, source: str, name: str, recipe: str) -> list[Entrant]:
    new = partial(_clear, folder, "new.*")
    return [
        Entrant(
            "tensorpack",
            "whole process",
            COMMAND.format(["pack", source, f"{folder}/new.tpk"]),
            new,
        ),
        Entrant(name, "whole process", recipe.format(source, f"{folder}/new.safetensors"), new),
    ]


def single(folder: Path, scale: float) -> Races:
    yield from _files("One 2 GB tensor", partial(models.single, scale), folder)


def tiny(folder: Path, scale: float) -> Races:
    yield from _files("100,000 tensors", partial(models.tiny, scale), folder)
    name = models.tiny_name(round(75_000 * scale))
    yield (
        "100,000 tensors: open and read one",
        [
            Entrant(
                "tensorpack",
                "copies, verifies",
                lambda: tensorpack.read(folder / "model.tpk")[name],
            ),
            Entrant(
                "safetensors",
                "copies",
                lambda: safe_open(folder / "model.safetensors", "np").get_tensor(name),
            ),
        ],
    )


def _save_onnx(path: str, scale: float) -> None:
    model = onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], []))
    for copy in range(3):
        for name, array in models.gpt2(scale).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{copy}.{name}"))
    onnx.save(model, path)


def pack_onnx(folder: Path, scale: float) -> Races:
    forked(partial(_save_onnx, source := f"{folder}/model.onnx", scale))
    recipe = (
        "import onnx, safetensors.numpy as s; graph = onnx.load({!r}).graph\n"
        "s.save_file({{t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}}, {!r})"
    )
    yield "pack, 1.5 GB ONNX", _packing(folder, source, "onnx.load, save_file", recipe)


def _save_table(folder: Path, tensors: models.Tensors) -> None:
    tensorpack.write(folder / "table.tpk", tensors)
    FORMATS["HDF5"].save(tensors, f"{folder}/table.h5")
    for name, array in tensors.items():
        np.save(folder / name, array)


def epoch(folder: Path, scale: float) -> Races:
    forked(partial(_save_table, folder), partial(models.table, scale))
    order = (
        np.random.default_rng(0)
        .permutation(len(tensorpack.Dataset(folder / "table.tpk", "y")))
        .tolist()
    )
    batches = [order[at : at + 256] for at in range(0, len(order), 256)]

    def ours(batched: bool) -> None:
        dataset = tensorpack.Dataset(folder / "table.tpk", ["x", "y"])
        for batch in batches:
            dataset.__getitems__(batch) if batched else [dataset[i] for i in batch]

    def mapped(batched: bool) -> None:
        x, y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy")
        for batch in batches:
            if batched:
                list(zip(np.asarray(x[batch]), np.asarray(y[batch]), strict=True))
            else:
                [(np.array(x[i]), y[i]) for i in batch]

    def hdf5() -> None:
        with h5py.File(folder / "table.h5") as file:
            x, y = file["x"], file["y"]
            for batch in batches:
                [(x[i], y[i]) for i in batch]

    for title, batched in ("a row at a time", False), ("256 rows at a time", True):
        entrants = [
            Entrant("tensorpack", "maps, copies, verifies", partial(ours, batched)),
            Entrant("np.load(mmap_mode)", "maps, copies", partial(mapped, batched)),
        ]
        yield (
            f"Shuffled epoch, {title}",
            entrants + [Entrant("HDF5", "copies", hdf5)] * (not batched),
        )


# Each group, with the most gigabytes that one of its samples takes, its page cache included.
GIGABYTES: dict[Callable[[Path, float], Races], float] = {
    filling: 2.1,
    transformers_model: 1.1,
    gpt2: 1.6,
    busy: 1.6,
    single: 6.2,
    tiny: 0.4,
    small: 0.1,
    pack_onnx: 5,
    checkpoint: 4.6,
    update: 3.2,
    layouts: 2.8,
    plain_values: 0.4,
    records: 0.6,
    compression: 1.0,
    epoch: 0.1,
}
GROUPS = {group.__name__: group for group in GIGABYTES}
