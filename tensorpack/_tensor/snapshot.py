"""Copy tensors' values, so that a caller may change them while the copies are being written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._io.input import MIB
from tensorpack._io.threads import Job, cores, run_jobs
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tensor.arrays import InMemory, OnCallersThread
from tensorpack._tensor.codec import as_bytes
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import ties

_JOB_SIZE = 16 * MIB


class Buffers:
    """The memory of one snapshot, kept for the next. New pages take longer than the copy itself."""

    def __init__(self) -> None:
        self._by_size: defaultdict[int, list[Array]] = defaultdict(list)

    def for_sizes(self, sizes: Sequence[int]) -> list[Array]:
        """A buffer of each size. Those of the last call are used again, or are freed first."""
        kept = [self._by_size[size].pop() if self._by_size[size] else None for size in sizes]
        self._by_size.clear()
        buffers = []
        for size, buffer in zip(sizes, kept, strict=True):
            buffers.append(allocate_bytes(size) if buffer is None else buffer)
            self._by_size[size].append(buffers[-1])
        return buffers


def snapshot(tensors: Mapping[str, Tensor], buffers: Buffers | None = None) -> dict[str, Tensor]:
    """The same tensors, reading from other memory. Tied tensors are copied once, and stay tied.

    The last snapshot into the same `buffers` is overwritten.
    """
    earlier_names = ties(tensors)
    owners = [name for name in tensors if earlier_names.get(name, name) == name]
    sizes = [tensors[name].nbytes for name in owners]
    memory = dict(zip(owners, (buffers or Buffers()).for_sizes(sizes), strict=True))
    copies = {}
    jobs: list[Job] = []
    fetches: list[Job] = []
    for name, tensor in tensors.items():
        owner = earlier_names.get(name, name)
        if owner == name:
            copy = InMemory(memory[name])
            if isinstance(tensor.read_into, OnCallersThread):
                fetches += _copy_jobs(tensor, copy)
            else:
                jobs += _copy_jobs(tensor, copy)
            # A tie's old key may hold the caller's array, which need not live on.
            copies[name] = replace(tensor, read_into=copy, tie=name)
        else:
            copies[name] = replace(copies[owner], attrs=tensor.attrs)
    run_jobs(fetches, workers=1)
    run_jobs(jobs, cores())
    return copies


def _copy_jobs(tensor: Tensor, copy: InMemory) -> list[Job]:
    if tensor.nbytes == 0:
        return []
    if not isinstance(tensor.read_into, InMemory):
        return [partial(tensor.read_into, 0, copy.array.data)]
    source = as_bytes(tensor.read_into.array)
    parts = (slice(start, start + _JOB_SIZE) for start in range(0, tensor.nbytes, _JOB_SIZE))
    # Unlike a copy between memoryviews, `np.copyto` lets other threads run.
    return [partial(np.copyto, copy.array[part], source[part]) for part in parts]
