"""Read a source's tensors into arrays."""

from collections.abc import Mapping

from tensorpack._base.dtypes import Array
from tensorpack._tensor.batches import to_arrays
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import ties


def read_all(tensors: Mapping[str, Tensor], workers: int) -> dict[str, Array]:
    """Read on threads, and read tied tensors only once."""
    earlier_names = ties(tensors)
    own_names = [name for name in tensors if name not in earlier_names]
    own_arrays = to_arrays([tensors[name] for name in own_names], workers)
    arrays = dict(zip(own_names, own_arrays, strict=True))
    if not earlier_names:
        return arrays
    return {name: arrays[earlier_names.get(name, name)] for name in tensors}
