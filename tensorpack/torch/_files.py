"""`save_file` and `load_file`: a dict of tensors."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorpack._api.write import write
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._base.notes import warn_of
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source
from tensorpack._tensor.torch_values import from_array
from tensorpack.torch._oriented import open_oriented

if TYPE_CHECKING:
    import torch

_IF_TORCH_LACKS_A_TYPE = (
    "Read the file with tensorpack.load, or pack it with --dequantize or --exclude."
)


def save_file(
    tensors: Mapping[str, "torch.Tensor"],
    filename: Location,
    metadata: Mapping[str, Any] | None = None,
    *,
    compress: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write tensors of any device and strides to a .tpk, atomically. Tied ones are stored once.

    `compress` is as in `tensorpack.write`.

    >>> import torch
    >>> tensorpack.torch.save_file({"w": torch.ones(2, 3).T}, "w.tpk", {"epoch": 7})
    >>> tensorpack.read("w.tpk").info("w").shape
    (3, 2)
    """
    write(filename, tensors, metadata=metadata, compress=compress, storage_options=storage_options)


def load_file(
    filename: Location,
    device: "str | int | torch.device" = "cpu",
    *,
    names: str | Iterable[str] | None = None,
    mmap: bool = False,
    storage_options: StorageOptions = None,
) -> dict[str, "torch.Tensor"]:
    """Read all tensors, or those in `names`, from a .tpk, verified, or from any source format.

    Tied names get one tensor. `mmap=True` gives views of a local file, wherever its bytes allow.
    They are writable, and no write reaches the file.

    >>> tensorpack.torch.load_file("model.tpk")["conv2.weight"].shape
    torch.Size([6, 2, 3, 3])
    """
    target_device = checked_device(device)
    if isinstance(names, str):
        names = [names]
    wanted = None if names is None else list(names)
    with open_oriented(filename, storage_options) as source:
        chosen = source.names() if wanted is None else wanted
        tensors = read_tensors(source, chosen, target_device, mmap)
    warn_of(source.name, source.losses_among(wanted))
    return tensors


def checked_device(device: Any) -> "torch.device":
    """A wrong device is refused before the file is read."""
    try:
        import torch
    except ImportError as error:
        cause = "the module tensorpack.torch needs PyTorch"
        raise refusal("missing_extra", None, cause, "Install it with: pip install torch") from error
    return torch.device(device)


def read_tensors(
    source: Source, names: Sequence[str], device: "torch.device", mmap: bool
) -> dict[str, "torch.Tensor"]:
    """Each tensor goes to the device as it is read. Tied names get one tensor."""
    feed = source.feed(names, mmap=mmap, in_batches=device.type != "cpu")
    tensors_by_tie: dict[Hashable, torch.Tensor] = {}
    for name in names:
        if feed.tie(name) not in tensors_by_tie:
            tensors_by_tie[feed.tie(name)] = as_torch(source, name, feed.take(name)).to(device)
    return {name: tensors_by_tie[feed.tie(name)] for name in names}


def as_torch(source: Source, name: str, array: Array) -> "torch.Tensor":
    """A CPU tensor that shares the memory of a source's array."""
    tensor: torch.Tensor = from_array(source.name, name, array, _IF_TORCH_LACKS_A_TYPE)
    return tensor
