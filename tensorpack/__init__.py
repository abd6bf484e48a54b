"""A tensor comes back with its name, shape, type and exact values, or you get an error.

>>> report = tensorpack.pack("model.onnx", "out.tpk")
>>> tensorpack.read("out.tpk")["conv2.weight"].shape
(6, 2, 3, 3)

This module is public, and so are its modules `torch`, `lightning`, `dask` and `distributed`.
docs/architecture.md shows how the private packages fit together.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tensorpack._base.errors import TensorPackError, TensorPackWarning

__version__ = "1.0.0"

if TYPE_CHECKING:
    from tensorpack._analysis.diff import diff
    from tensorpack._analysis.doctor import doctor
    from tensorpack._analysis.show import show
    from tensorpack._analysis.stats import stats
    from tensorpack._api.checkpoints import Checkpoints
    from tensorpack._api.conversion import Report
    from tensorpack._api.dataset import Dataset, numpy_collate
    from tensorpack._api.info import info
    from tensorpack._api.load import load
    from tensorpack._api.pack import pack
    from tensorpack._api.read import Reader, read
    from tensorpack._api.restore import restore
    from tensorpack._api.save import save
    from tensorpack._api.unpack import unpack
    from tensorpack._api.update import update
    from tensorpack._api.verify import verify
    from tensorpack._api.write import write
    from tensorpack._api.writer import Writer
    from tensorpack._base.notes import Note
    from tensorpack._tpk.reading.tpk_file import TensorInfo

__all__ = [
    "Checkpoints",
    "Dataset",
    "Note",
    "Reader",
    "Report",
    "TensorInfo",
    "TensorPackError",
    "TensorPackWarning",
    "Writer",
    "diff",
    "doctor",
    "info",
    "load",
    "numpy_collate",
    "pack",
    "read",
    "restore",
    "save",
    "show",
    "stats",
    "unpack",
    "update",
    "verify",
    "write",
]

# Each name's module is imported on first use, so a program pays only for what it calls.
_HOMES = {
    "Checkpoints": "_api.checkpoints",
    "Dataset": "_api.dataset",
    "Note": "_base.notes",
    "Reader": "_api.read",
    "Report": "_api.conversion",
    "TensorInfo": "_api.read",
    "Writer": "_api.writer",
    "diff": "_analysis.diff",
    "doctor": "_analysis.doctor",
    "info": "_api.info",
    "load": "_api.load",
    "numpy_collate": "_api.dataset",
    "pack": "_api.pack",
    "read": "_api.read",
    "restore": "_api.restore",
    "save": "_api.save",
    "show": "_analysis.show",
    "stats": "_analysis.stats",
    "unpack": "_api.unpack",
    "update": "_api.update",
    "verify": "_api.verify",
    "write": "_api.write",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("torch", "lightning", "dask", "distributed"):
            return _import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tensorpack' has no attribute {name!r}")
        home = _import_module(f"{__name__}.{_HOMES[name]}")
        value = getattr(home, name)
        globals()[name] = value  # Python finds it there from now on
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING
