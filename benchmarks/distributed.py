"""Race tensorpack.distributed against torch's own storage, and print docs/distributed.md's tables.

Linux only. The ranks are processes of this machine, in a gloo group on loopback.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem, metadata, planner, storage
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from benchmarks import models
from tensorpack._formats.dcp.manifest import ListedFile, new_file_name
from tensorpack.distributed import _save
from tensorpack.distributed._load import StorageReader
from tensorpack.distributed._save import StorageWriter
from tests.distributed.ranks import run_ranks

WRITERS = {"tensorpack": StorageWriter, "torch": dcp.FileSystemWriter}
READERS = {"tensorpack": StorageReader, "torch": dcp.FileSystemReader}
TARGETS = {"save, no sync": 2, "save, sync": 2, "load": 1}


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _race_on_rank(rank: int, folder: Path, scale: float, rounds: int) -> dict:
    """The median seconds of each work and contestant, for GPT-2 cut into rows."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    arrays = models.gpt2(scale)
    size = sum(array.nbytes for array in arrays.values())
    state = {
        name: distribute_tensor(torch.from_numpy(arrays.pop(name)), mesh, [Shard(0)]).clone()
        for name in list(arrays)
    }
    samples = defaultdict(list)

    def sample(work: str, name: str, call: Callable[[], object]) -> None:
        dist.barrier()
        samples[work, name].append(_seconds(call))  # the call ends when all ranks have finished

    for number in range(1 + rounds):  # the first round pays for lazy imports, and is dropped
        for name in sorted(WRITERS, reverse=number % 2 == 1):
            path = folder / name
            for work, sync in ("save, no sync", False), ("save, sync", True):
                if rank == 0:
                    shutil.rmtree(path, ignore_errors=True)
                    os.sync()  # so that no sample pays for another's writing
                    np.ones(2 * size, np.uint8)  # `measure.race` says why
                writer = WRITERS[name](path, sync_files=sync)
                sample(work, name, partial(dcp.save, state, storage_writer=writer))
            sample("load", name, partial(dcp.load, state, storage_reader=READERS[name](path)))
    return {key: statistics.median(seconds[1:]) for key, seconds in samples.items()}


def print_races(scale: float, rounds: int) -> None:
    print("| Work | Ranks | tensorpack, ms | torch, ms | Speed, as a multiple | Target | Met |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
    for ranks in (1, 2, 4):
        with tempfile.TemporaryDirectory() as folder:
            medians = run_ranks(ranks, _race_on_rank, Path(folder), scale, rounds)[0]
        for work, least in TARGETS.items():
            ours = medians[work, "tensorpack"]
            theirs = medians[work, "torch"]
            met = "yes" if theirs / ours >= least else "**no**"
            times = f"{ours * 1e3:,.0f} | {theirs * 1e3:,.0f} | {theirs / ours:.2f}"
            print(f"| {work} | {ranks} | {times} | {least} | {met} |", flush=True)


def _llama_shapes() -> dict[str, tuple[int, ...]]:
    """The 291 tensors of a transformer of 8 billion parameters."""
    width = 4096
    block = dict.fromkeys(("q", "o"), (width, width)) | dict.fromkeys(("k", "v"), (1024, width))
    block |= dict.fromkeys(("gate", "up"), (14336, width)) | {"down": (width, 14336)}
    block |= dict.fromkeys(("norm1", "norm2"), (width,))
    shapes = {f"layers.{i}.{name}": shape for i in range(32) for name, shape in block.items()}
    return shapes | dict.fromkeys(("embedding", "head"), (131072, width)) | {"norm": (width,)}


def _local_plan(rank: int, ranks: int) -> planner.SavePlan:
    properties = metadata.TensorProperties(torch.bfloat16)
    shapes = _llama_shapes()
    items = []
    for key, (rows, *others) in shapes.items():
        start = torch.Size([rows * rank // ranks, *(0 for _ in others)])
        sizes = torch.Size([rows * (rank + 1) // ranks - start[0], *others])
        chunk = metadata.ChunkStorageMetadata(start, sizes)
        data = planner.TensorWriteData(chunk, properties, torch.Size([rows, *others]))
        index = metadata.MetadataIndex(key, start)
        items.append(planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data))
    return planner.SavePlan(items, planner_data={key: (key,) for key in shapes})


def _reports(name: str, folder: Path, rank: int, plan: planner.SavePlan) -> list:
    """What a rank would report of its writes. No values are written."""
    megabyte = 1 << 20
    if name == "torch":
        file = f"__{rank}_0.distcp"
        offsets = range(0, megabyte * len(plan.items), megabyte)
        places = [filesystem._StorageInfo(file, offset, megabyte) for offset in offsets]
    else:
        file = new_file_name(rank)
        listed = ListedFile(file, megabyte * len(plan.items), int.from_bytes(os.urandom(4)))
        places = [_save._Written(listed, "bfloat16")] * len(plan.items)
    (folder / file).touch()
    pairs = zip(plan.items, places, strict=True)
    return [storage.WriteResult(item.index, megabyte, place) for item, place in pairs]


def print_planning(ranks: int) -> None:
    local_plans = [_local_plan(rank, ranks) for rank in range(ranks)]
    start = time.perf_counter()
    plans, planned = dcp.DefaultSavePlanner().create_global_plan(local_plans)
    seconds = time.perf_counter() - start
    pieces = sum(len(plan.items) for plan in plans)
    print(f"{ranks:,} ranks, {pieces:,} pieces. DCP's planner takes {seconds:.2f} s for both.\n")
    print("| Storage | Listing, kB | Plan and commit, ms | Read the listing, ms |")
    print("| --- | ---: | ---: | ---: |")
    for name, listing in ("tensorpack", "dcp-manifest.tpk"), ("torch", ".metadata"):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            writer = WRITERS[name](folder)
            saving = _seconds(partial(writer.prepare_global_plan, plans))
            results = [_reports(name, folder, rank, plan) for rank, plan in enumerate(plans)]
            saving += _seconds(partial(writer.finish, planned, results))
            loading = _seconds(READERS[name](folder).read_metadata)
            size = (folder / listing).stat().st_size
        print(f"| {name} | {size / 1e3:,.0f} | {saving * 1e3:,.0f} | {loading * 1e3:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a fraction of GPT-2's 498 MB")
    parser.add_argument("--simulated-ranks", type=int, default=1024)
    options = parser.parse_args()
    print_races(options.scale, options.rounds)
    print()
    print_planning(options.simulated_ranks)


if __name__ == "__main__":
    main()
