"""The job that PyTorch users time: filling a model from a file, each library in its own way."""

import os
from functools import partial
from pathlib import Path

import fsspec
import safetensors.torch
import torch

import tensorpack
import tensorpack.torch
from benchmarks import models
from benchmarks.contestants import use_all
from benchmarks.measure import Entrant, Races, forked
from benchmarks.slow_server import slow_server


def _module(scale: float) -> torch.nn.Module:
    """A module with GPT-2's parameters, in memory that torch has allocated and written."""
    root = torch.nn.Module()
    for name, array in models.gpt2(scale).items():
        *steps, attribute = name.split(".")
        module = root
        for step in steps:
            if not hasattr(module, step):
                module.add_module(step, torch.nn.Module())
            module = getattr(module, step)
        module.register_parameter(attribute, torch.nn.Parameter(torch.from_numpy(array).clone()))
    return root


def _save_all(folder: Path, model: torch.nn.Module) -> None:
    from moonclip import CheckpointManager

    tensorpack.torch.save_model(model, folder / "model.tpk")
    safetensors.torch.save_model(model, f"{folder}/model.safetensors")
    torch.save(model.state_dict(), folder / "model.pt")
    manager = CheckpointManager(f"{folder}/moonclip", async_save=False)
    manager.save(step=0, model=model)
    manager.flush()
    os.sync()


def _with_fastsafetensors(model: torch.nn.Module, path: str) -> None:
    from fastsafetensors import fastsafe_open

    with fastsafe_open([path], nogds=True, device="cpu") as file:
        model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118


def _with_streamer(model: torch.nn.Module, path: str) -> None:
    from runai_model_streamer import SafetensorsStreamer

    state = model.state_dict()
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        for name, tensor in streamer.get_tensors():
            state[name].copy_(tensor)


def _with_moonclip(model: torch.nn.Module, path: str) -> None:
    from moonclip import CheckpointManager

    CheckpointManager(path).resume(model=model)


def _ways_to_fill(folder: Path) -> dict[str, tuple[str, partial]]:
    ours = partial(tensorpack.torch.load_model, filename=folder / "model.tpk")
    path = f"{folder}/model.safetensors"
    theirs = partial(safetensors.torch.load_model, filename=path)

    def with_torch(model: torch.nn.Module, assign: bool) -> None:
        model.load_state_dict(torch.load(folder / "model.pt", mmap=True), assign=assign)

    return {
        "tensorpack": ("verifies, copies", ours),
        "tensorpack, assigned": ("verifies, maps", partial(ours, assign=True, mmap=True)),
        "safetensors.torch": ("copies", theirs),
        "safetensors.torch, pread": ("copies", partial(theirs, backend="pread")),
        "torch.load(mmap=True)": ("copies", partial(with_torch, assign=False)),
        "torch.load(mmap=True), assigned": (
            "maps, reads nothing",
            partial(with_torch, assign=True),
        ),
        "fastsafetensors": ("copies", partial(_with_fastsafetensors, path=path)),
        "Run:ai streamer": ("copies", partial(_with_streamer, path=path)),
        "moonclip": ("verifies, inflates", partial(_with_moonclip, path=f"{folder}/moonclip")),
    }


def _ready_model(folder: Path, scale: float, name: str) -> torch.nn.Module:
    """The model, after a check of this way on a small one, which also pays for its imports."""
    small = _module(0.001)
    expected = small.wte.weight.detach().clone()
    small.wte.weight.detach().zero_()
    _ways_to_fill(folder / "small")[name][1](small)
    assert torch.equal(small.wte.weight, expected)
    # Assigning is for a model that has no values yet.
    return _module(scale).to("meta" if name.endswith("assigned") else "cpu")


def filling(folder: Path, scale: float) -> Races:
    (folder / "small").mkdir()
    forked(partial(_save_all, folder / "small"), partial(_module, 0.001))
    forked(partial(_save_all, folder), partial(_module, scale))
    entrants = [
        Entrant(name, how, fill, given=partial(_ready_model, folder, scale, name), anonymous=True)
        for name, (how, fill) in _ways_to_fill(folder).items()
    ]
    yield "GPT-2: fill a model", entrants
    with slow_server(folder) as url:
        yield from _over_a_slow_link(url)


def _over_a_slow_link(url: str) -> Races:
    def with_safetensors(folder_url: str) -> object:
        with fsspec.open(f"{folder_url}/model.safetensors", block_size=0) as file:
            return safetensors.torch.load(file.read())

    def with_torch(folder_url: str) -> object:
        with fsspec.open(f"{folder_url}/model.pt") as file:
            return torch.load(file)

    def ours(folder_url: str) -> object:
        return tensorpack.torch.load_file(f"{folder_url}/model.tpk")

    def after_a_small_load(load: partial) -> str:
        load(f"{url}/small")
        return url

    ways = {
        "tensorpack": ("verifies", ours),
        "safetensors.torch": ("one download", with_safetensors),
        "torch.load": ("through fsspec", with_torch),
    }
    entrants = [
        Entrant(name, how, load, given=partial(after_a_small_load, load))
        for name, (how, load) in ways.items()
    ]
    yield "GPT-2: load from a server with 20 ms of delay", entrants


def transformers_model(folder: Path, scale: float) -> Races:
    """The recipe of docs/torch.md. Every weight is then used, since both ways only map the file."""
    from transformers import GPT2Config, GPT2LMHeadModel
    from transformers.utils.logging import disable_progress_bar, set_verbosity_error

    def save(path: Path, layers: int, words: int) -> None:
        GPT2LMHeadModel(GPT2Config(n_layer=layers, vocab_size=words)).save_pretrained(path)
        tensorpack.pack(path, path / "model.tpk")

    def ours(path: Path) -> object:
        weights = tensorpack.torch.load_file(path / "model.tpk", mmap=True)
        config = GPT2Config.from_pretrained(path)
        return use_all(
            GPT2LMHeadModel.from_pretrained(None, config=config, state_dict=weights).state_dict()
        )

    def theirs(path: Path) -> object:
        return use_all(GPT2LMHeadModel.from_pretrained(path).state_dict())

    def after_a_small_load(load: partial) -> Path:
        load(folder / "small")
        return folder / "full"

    disable_progress_bar()
    set_verbosity_error()
    forked(partial(save, folder / "small", 1, 50257 // 100))
    forked(partial(save, folder / "full", max(round(12 * scale), 1), round(50257 * scale)))
    ways = {"tensorpack": ("verifies, maps", ours), "from_pretrained": ("maps", theirs)}
    entrants = [
        Entrant(name, how, load, given=partial(after_a_small_load, load), anonymous=True)
        for name, (how, load) in ways.items()
    ]
    yield "GPT-2: a transformers model", entrants
