"""Read many tensors at once: large ones on threads, and small neighbours in one read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._io.threads import run_jobs
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tensor.core import Shifted, Tensor, is_stored_as_array, to_array
from tensorpack._tensor.transforms.names import ties

_BATCH_BYTES = 256 << 10  # less work than this is not worth handing to another thread
_WIDEST_GAP = 4096  # between two tensors that share a read


def to_arrays(tensors: Sequence[Tensor], workers: int) -> list[Array]:
    """What `to_array` gives for each tensor."""
    batches = list(_batches(tensors))
    arrays_by_batch: dict[int, list[Array]] = {}

    def read(number: int) -> None:
        arrays_by_batch[number] = _read_batch(batches[number])

    numbers = range(len(batches))
    run_jobs([partial(read, number) for number in numbers], workers)
    return [array for number in numbers for array in arrays_by_batch[number]]


def _batches(tensors: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """Cut the tensors, in their order, into runs of about `_BATCH_BYTES`. A large one is alone."""
    first = 0
    size = 0
    for position, tensor in enumerate(tensors):
        size += tensor.nbytes
        if size > _BATCH_BYTES and position > first:
            yield tensors[first:position]
            first = position
            size = tensor.nbytes
    yield tensors[first:]


def _read_batch(tensors: Sequence[Tensor]) -> list[Array]:
    places = _places_in_one_source(tensors)
    if len(places) < 2:
        return [to_array(tensor) for tensor in tensors]
    start = min(place.offset for place in places)
    stop = max(place.offset + tensor.nbytes for place, tensor in zip(places, tensors, strict=True))
    wanted = sum(tensor.nbytes for tensor in tensors)
    if stop - start > wanted + _WIDEST_GAP * len(tensors):
        return [to_array(tensor) for tensor in tensors]

    span = allocate_bytes(stop - start)
    places[0].base(start, span.data)
    return [
        np.ndarray(tensor.shape, tensor.dtype.numpy, span, place.offset - start).copy()
        for place, tensor in zip(places, tensors, strict=True)
    ]


def _places_in_one_source(tensors: Sequence[Tensor]) -> list[Shifted]:
    """Where each tensor lies, if all lie in one file or storage as arrays do. Otherwise nothing."""
    places: list[Shifted] = []
    for tensor in tensors:
        place = tensor.read_into
        if type(place) is not Shifted or not tensor.nbytes or not is_stored_as_array(tensor):
            return []
        if places and place.base != places[0].base:
            return []
        places.append(place)
    return places


def read_all(tensors: Mapping[str, Tensor], workers: int) -> dict[str, Array]:
    """Read on threads, and read tied tensors only once."""
    earlier_names = ties(tensors)
    own_names = [name for name in tensors if name not in earlier_names]
    own_arrays = to_arrays([tensors[name] for name in own_names], workers)
    arrays = dict(zip(own_names, own_arrays, strict=True))
    if not earlier_names:
        return arrays
    return {name: arrays[earlier_names.get(name, name)] for name in tensors}
