"""Use a source's tensors where they lie in local files, through private mappings."""

from collections.abc import Hashable

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._io.local import LocalInput
from tensorpack._tensor.core import Shifted, Tensor, Tensors, is_stored_as_array


def file_of(tensor: Tensor) -> LocalInput | None:
    """The local file of which a tensor is a plain range. Such a range has no checksum."""
    place = tensor.read_into
    holder = getattr(place.base, "__self__", None) if type(place) is Shifted else None
    return holder if isinstance(holder, LocalInput) else None


def views_in_files(tensors: Tensors) -> dict[str, Array]:
    """A writable view of each tensor that lies in a local file as an aligned array does."""
    mappings = {}
    views_by_tie: dict[Hashable, Array] = {}
    views = {}
    for name, tensor in tensors.items():
        file, place = file_of(tensor), tensor.read_into
        if file is None or not isinstance(place, Shifted) or not is_stored_as_array(tensor):
            continue
        if not tensor.nbytes or place.offset % tensor.dtype.numpy.itemsize:
            continue
        file.check_range(place.offset, tensor.nbytes)
        if file not in mappings:
            mappings[file] = file.map(private=True)
        view = np.ndarray(tensor.shape, tensor.dtype.numpy, mappings[file], place.offset)
        views[name] = view if tensor.tie is None else views_by_tie.setdefault(tensor.tie, view)
    return views
