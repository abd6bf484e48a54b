"""The races of `layout="torch"` and of `--into`, against the scripts that they replace."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tensorpack
from benchmarks.measure import Entrant, forked

_CHANNELS = 512
_MAP = (7, 7, _CHANNELS)


def _write_models(folder: Path, scale: float) -> None:
    """The large layers of VGG-16 as Keras stores them, 550 MB, and twice those as an edit."""
    random = np.random.default_rng(0)
    units = max(int(4096 * scale), 1)
    kernel = (3, 3, _CHANNELS, max(units // 8, 1))
    shapes = {f"conv{number}.kernel": kernel for number in range(8)}
    conv = {"layer_kind": "conv", "axes": "12io", "axis_sizes": list(kernel)}
    attrs = dict.fromkeys(shapes, conv)
    shapes |= {"fc1.kernel": (int(np.prod(_MAP)), units), "fc2.kernel": (4096, units)}
    dense = {"layer": "linear", "in_out": True, "flatten_order": "none"}
    after_map = {"flatten_order": "channels_last", "feature_map": [_CHANNELS, *_MAP[:2]]}
    attrs |= {"fc1.kernel": dense | after_map, "fc2.kernel": dense}

    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    tensorpack.write(folder / "model.tpk", weights, attrs=attrs)
    tensorpack.write(folder / "edit.tpk", {name: 2 * array for name, array in weights.items()})
    tensorpack.unpack(folder / "model.tpk", folder / "model.pt")


def layouts(folder: Path, scale: float) -> Iterator[tuple[str, list[Entrant]]]:
    import torch

    forked(partial(_write_models, folder, scale))
    model, checkpoint, edit = (folder / name for name in ("model.tpk", "model.pt", "edit.tpk"))
    result = folder / "result.pt"
    clear = partial(result.unlink, missing_ok=True)

    def by_hand() -> dict[str, "torch.Tensor"]:
        state = {}
        for name, array in tensorpack.load(model).items():
            tensor = torch.from_numpy(array.reshape(*_MAP, -1) if name == "fc1.kernel" else array)
            state[name] = (
                tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T
            ).contiguous()
        return state

    def edit_by_hand() -> None:
        state = torch.load(checkpoint)
        state |= {name: torch.from_numpy(array) for name, array in tensorpack.load(edit).items()}
        torch.save(state, result)

    yield (
        "Keras's VGG-16: load as a state dict",
        [
            Entrant("tensorpack", "verifies", partial(tensorpack.load, model, layout="torch")),
            Entrant("load, permute", "verifies", by_hand),
        ],
    )
    to_file = partial(tensorpack.unpack, model, result, layout="torch")
    yield (
        "Keras's VGG-16: unpack as a state dict",
        [
            Entrant("tensorpack", "streams", to_file, clear),
            Entrant(
                "load, permute, torch.save",
                "in memory",
                lambda: torch.save(by_hand(), result),
                clear,
            ),
        ],
    )
    into = partial(tensorpack.unpack, edit, result, into=checkpoint)
    yield (
        "Keras's VGG-16: put weights into a .pt",
        [
            Entrant("tensorpack", "streams", into, clear),
            Entrant("torch.load, torch.save", "in memory", edit_by_hand, clear),
        ],
    )
