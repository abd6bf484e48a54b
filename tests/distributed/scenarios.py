"""What the ranks do in test_ranks.py. This module imports torch."""

import os
import resource
import signal
from unittest import mock

import torch
import torch._dynamo  # An optimizer imports this, and the ranks should not each pay for it.
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.testing._internal.two_tensor import TwoTensor

from tensorpack._io.local import LocalInput
from tensorpack._io.output import Output
from tensorpack.distributed._load import StorageReader
from tensorpack.distributed._save import StorageWriter


def _mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


class Run:
    """A small model in training. Every rank sees the same batches, however many ranks there are."""

    def __init__(self, wrapping, seed):
        torch.manual_seed(seed)
        # The last layer has fewer rows than there are ranks, so some pieces are empty.
        self.model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1))
        if wrapping == "ddp":
            self.model = nn.parallel.DistributedDataParallel(self.model)
        elif wrapping == "rows":
            fully_shard(self.model, mesh=_mesh())
        else:  # by columns
            fully_shard(self.model, mesh=_mesh(), shard_placement_fn=lambda p: Shard(p.ndim - 1))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1 / (1 + seed))
        self.step = 0

    def train(self):
        self.step += 1
        batch = torch.randn(8, 6, generator=torch.Generator().manual_seed(self.step))
        self.model(batch).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "step": self.step}

    def load_state_dict(self, state):
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)
        self.step = state["step"]


def whole(value):
    """A copy of a state, with a NumPy array of the whole of each tensor, as torch gathers it."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return value.detach().numpy().copy() if isinstance(value, torch.Tensor) else value


def train_and_save(rank, folder):
    results = {}
    for wrapping in ("rows", "ddp"):
        run = Run(wrapping, seed=0)
        run.train()
        run.train()
        saved = whole(run.state_dict())
        dcp.save({"run": run}, storage_writer=StorageWriter(folder / wrapping))
        dcp.save({"run": run}, checkpoint_id=folder / f"{wrapping}-stock")
        writer = StorageWriter(folder / f"{wrapping}-async", compress=True)
        # The save's collectives run on a thread, so they need a group of their own.
        saving = dcp.async_save({"run": run}, storage_writer=writer, process_group=dist.new_group())
        run.train()
        saving.result()
        results[wrapping] = {"saved": saved, "next": whole(run.state_dict())}
    dcp.save(table(1, Shard(0)), storage_writer=StorageWriter(folder / "table"))
    return results


def resume(rank, folder, checkpoints):
    results = {}
    for name, wrapping in checkpoints:
        run = Run(wrapping, seed=1)
        dcp.load({"run": run}, storage_reader=StorageReader(folder / name))
        loaded = whole(run.state_dict())
        run.train()
        results[name, wrapping] = {"saved": loaded, "next": whole(run.state_dict())}
    return results


def table(version, placement):
    """A state with one tensor of 6 MiB."""
    values = torch.arange(1536 * 1024, dtype=torch.float32).reshape(1536, 1024) * version
    return {"table": distribute_tensor(values, _mesh(), [placement]), "version": version}


def _failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (dcp.CheckpointException, RuntimeError) as error:
        return str(error)
    return None


def load_tables(rank, folder, broken):
    """The bytes that a load reads, its values by columns, and each broken folder's error."""
    real_read = LocalInput._read_some
    sizes = []

    def counting(file, offset, buffer):
        sizes.append(len(buffer))
        return real_read(file, offset, buffer)

    with mock.patch.object(LocalInput, "_read_some", counting):
        dcp.load(table(0, Shard(0)), storage_reader=StorageReader(folder / "table"))
    failures = {
        name: _failure(dcp.load, table(0, Shard(0)), storage_reader=StorageReader(folder / name))
        for name in broken
    }
    mixed = StorageReader(folder / ("table" if rank else "rows"))
    failures["mixed"] = _failure(dcp.load, {}, storage_reader=mixed)
    state = table(0, Shard(1))
    dcp.load(state, storage_reader=StorageReader(folder / "table"))
    return {"bytes": sum(sizes), "failures": failures, "state": whole(state)}


def save_to_a_full_disk(rank, folder):
    if rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    return _failure(dcp.save, table(2, Shard(0)), storage_writer=StorageWriter(folder))


def die_while_saving(rank, folder, victim, file_start):
    """One rank is killed as it is about to commit the file whose name has this start."""
    real_commit = Output.commit

    def commit(output):
        if rank == victim and os.path.basename(output.target.path).startswith(file_start):
            os.kill(os.getpid(), signal.SIGKILL)
        real_commit(output)

    with mock.patch.object(Output, "commit", commit):
        return _failure(dcp.save, table(2, Shard(0)), storage_writer=StorageWriter(folder))


def save_with_cached_plans(rank, folder):
    """With caching, DCP gives a rank the plan of the first save again."""
    listings = []
    for version in (3, 4):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save(table(version, Shard(0)), storage_writer=StorageWriter(folder), planner=planner)
        listings.append(set(os.listdir(folder)))
    return listings


def fsdp1_resumes(rank, folder):
    """Whether FSDP1's sharded state, saved in the background, comes back into another model."""

    def wrapped(seed):
        torch.manual_seed(seed)
        model = FullyShardedDataParallel(nn.Linear(6, 12), device_id=torch.device("cpu"))
        FullyShardedDataParallel.set_state_dict_type(model, StateDictType.SHARDED_STATE_DICT)
        return model

    saved, loaded = wrapped(0), wrapped(1)
    dcp.async_save(saved.state_dict(), storage_writer=StorageWriter(folder)).result()
    state = loaded.state_dict()
    dcp.load(state, storage_reader=StorageReader(folder))
    loaded.load_state_dict(state)
    return torch.equal(saved(torch.ones(6)), loaded(torch.ones(6)))


def _in_parts(values):
    """A DTensor whose own piece is two tensors, as a quantized weight is."""
    own = values.chunk(dist.get_world_size())[dist.get_rank()]
    return DTensor.from_local(TwoTensor(own.clone(), -own), _mesh(), [Shard(0)], run_check=False)


def save_in_parts(rank, folder):
    state = {"w": _in_parts(torch.arange(12.0))}
    dcp.save(state, storage_writer=StorageWriter(folder / "ours"))
    dcp.save(state, checkpoint_id=folder / "stock")


def load_in_parts(rank, folder):
    parts = []
    for name in ("ours", "stock"):
        state = {"w": _in_parts(torch.zeros(12))}
        dcp.load(state, storage_reader=StorageReader(folder / name))
        own = state["w"].to_local()
        parts.append((own.a.tolist(), own.b.tolist()))
    return parts
