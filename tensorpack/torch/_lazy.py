"""`safe_open`: a file whose tensors are read one at a time, or in slices."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import refusal
from tensorpack._base.notes import warn_of
from tensorpack._io.locate import Location, StorageOptions, name_of
from tensorpack._tensor.core import AttrValue, Tensor, to_array
from tensorpack.torch._files import as_torch, checked_device
from tensorpack.torch._oriented import open_oriented

if TYPE_CHECKING:
    import torch

_TORCH_NAMES = ("pt", "torch", "pytorch")
_NUMPY_NAMES = ("np", "numpy")


class safe_open:
    """Open a .tpk or any source, as `safetensors.safe_open` does. Every read is verified.

    `framework` is "pt" for torch tensors, or "np" for arrays.

    >>> with tensorpack.torch.safe_open("model.tpk") as file:
    ...     file.get_tensor("conv2.bias").shape, file.get_slice("conv2.weight")[:2, 0].shape
    (torch.Size([6]), torch.Size([2, 3, 3]))
    """

    def __init__(
        self,
        filename: Location,
        framework: str = "pt",
        device: "str | int | torch.device" = "cpu",
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        if framework not in _TORCH_NAMES and (framework not in _NUMPY_NAMES or device != "cpu"):
            cause = f"tensors cannot be given for {framework!r} on the device {device!r}"
            advice = 'Give the framework "pt", or "np" with no device.'
            raise refusal("bad_argument", name_of(filename), cause, advice)
        self._device = checked_device(device) if framework in _TORCH_NAMES else None
        self._source = open_oriented(filename, storage_options)
        warn_of(self._source.name, self._source.losses_among(None))

    def keys(self) -> list[str]:
        """The names of the tensors, in the file's order."""
        return self._source.names()

    def metadata(self) -> dict[str, AttrValue]:
        """The file's own attributes."""
        return dict(self._source.metadata)

    def get_tensor(self, name: str) -> Any:
        """A new tensor of all the values."""
        return self._finished(name, to_array(self._source.lazy([name])[name]))

    def get_slice(self, name: str) -> "LazySlice":
        """Index the result to read only the blocks that the index touches."""
        return LazySlice(self, name, self._source.lazy([name])[name])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def _finished(self, name: str, array: Array) -> Any:
        if self._device is None:
            return array
        return as_torch(self._source, name, array).to(self._device)


class LazySlice:
    """What `get_slice` gives."""

    def __init__(self, _file: safe_open, _name: str, _tensor: Tensor) -> None:
        self._file = _file
        self._name = _name
        self._tensor = _tensor

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        """The type as safetensors names it, such as "BF16", or else as tensorpack does."""
        from tensorpack._formats.safetensors.source import DTYPE_CODES

        return DTYPE_CODES.get(self._tensor.dtype.name, self._tensor.dtype.name)

    def __getitem__(self, index: Any) -> Any:
        part = self._file._source.take(self._tensor, index)
        return self._file._finished(self._name, np.asarray(part))
