"""Checked checkpoints for Lightning's Trainer and Fabric. docs/training.md is the guide."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tensorpack._api.restore import restore
from tensorpack._api.save import content_of, write_content
from tensorpack._base.errors import refusal, system_calls
from tensorpack._base.notes import Topic, summarize, warn_of
from tensorpack._io.locate import PathLike, StorageOptions
from tensorpack._io.shared_folder import folder_of
from tensorpack._io.target import Target
from tensorpack._values.classes import checked_classes
from tensorpack._values.to_nodes import can_be_saved

__all__ = ["CheckpointIO"]

# Lightning comes as two distributions, and each has a base class of its own for this plugin.
_PACKAGES = ("lightning.fabric", "lightning_fabric")
_HYPERPARAMETERS = ("hyper_parameters", "datamodule_hyper_parameters")
_LEFT_OUT = Topic(
    "left_out",
    "Left out 1 hyperparameter that cannot be saved, and that resuming does not need",
    "Left out {count} hyperparameters that cannot be saved, and that resuming does not need",
)


class CheckpointIO:
    """A plugin that has Lightning write each checkpoint as a .tpk, and read it back verified.

    `classes` is as in `tensorpack.restore`. The plugin also resumes from a checkpoint that
    `torch.save` wrote, and runs nothing in it.

    >>> from lightning import Trainer
    >>> trainer = Trainer(plugins=[tensorpack.lightning.CheckpointIO()], logger=False)
    """

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self._classes = checked_classes("CheckpointIO", classes)
        _register(type(self))

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathLike, storage_options: StorageOptions = None
    ) -> None:
        # Lightning removes an older checkpoint next, so this one has to be on the disk.
        target = Target(path, storage_options, durable=True)
        savable, left_out = _without_unsavable_hyperparameters(checkpoint)
        content = content_of(target.name, savable, None, _as_dict)
        warn_of(target.name, summarize(_LEFT_OUT, left_out) + content.notes)
        folder_of(target)[0].create()
        with target.turn():
            write_content(target, content, compress=False)

    def load_checkpoint(
        self, path: PathLike, map_location: Any = None, weights_only: bool | None = None
    ) -> Any:
        """Tensors go to `map_location` if that is a device, and otherwise to the CPU."""
        is_device = not callable(map_location) and not isinstance(map_location, Mapping)
        return restore(path, device=map_location if is_device else None, classes=self._classes)

    def remove_checkpoint(self, path: PathLike) -> None:
        target = Target(path)
        folder, name = folder_of(target)
        with target.turn(), system_calls(target.name, "remove"):
            folder.remove(name)

    def teardown(self) -> None:
        """Nothing is left pending between calls."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A strategy that spawns its processes sends the plugin to each of them."""
        vars(self).update(state)
        _register(type(self))


def _register(cls: type) -> None:
    """Make the class a plugin of whichever Lightning the caller has imported, or else installed."""
    packages = [name for name in _PACKAGES if name in sys.modules]
    packages = packages or [name for name in _PACKAGES if find_spec(name.partition(".")[0])]
    if not packages:
        advice = "Install it with: pip install lightning"
        raise refusal("missing_extra", None, "CheckpointIO needs the package 'lightning'", advice)
    for name in packages:
        import_module(f"{name}.plugins").CheckpointIO.register(cls)


def _as_dict(value: Any) -> Any:
    """Lightning's own `AttributeDict` is no more than its items."""
    return dict(value) if type(value).__name__ == "AttributeDict" else value


def _without_unsavable_hyperparameters(
    checkpoint: dict[str, Any],
) -> tuple[dict[str, Any], list[str]]:
    """A function or a module among them must not end a run at its first checkpoint."""
    savable = dict(checkpoint)
    left_out = []
    for key in _HYPERPARAMETERS:
        given = checkpoint.get(key)
        if isinstance(given, Mapping) and not can_be_saved(given, _as_dict):
            kept = {name: item for name, item in given.items() if can_be_saved(item, _as_dict)}
            left_out += [f"{key}.{name}" for name in given if name not in kept]
            savable[key] = kept
    return savable, left_out
