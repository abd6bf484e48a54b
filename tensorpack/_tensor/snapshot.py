"""Copy tensors' values, so that a caller may change them while the copies are being written."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tensorpack._io.input import MIB
from tensorpack._io.threads import Job, cores, run_jobs
from tensorpack._tensor.allocation import allocate_bytes
from tensorpack._tensor.arrays import InMemory, OnCallersThread
from tensorpack._tensor.codec import as_bytes
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import ties

_JOB_SIZE = 16 * MIB


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors, reading from new memory. Tied tensors are copied once, and stay tied."""
    earlier_names = ties(tensors)
    copies = {}
    jobs: list[Job] = []
    fetches: list[Job] = []
    for name, tensor in tensors.items():
        owner = earlier_names.get(name, name)
        if owner == name:
            copy = InMemory(allocate_bytes(tensor.nbytes))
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
