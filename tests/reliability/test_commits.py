"""A seeded state machine: whatever happens to its writers, a target holds its last version whole.

Each step writes the next version in some way, and may have one system call or request fail, or be
killed at one. A write that returned must be there. Any other leaves the version before, or its own.
"""

import errno
import itertools
import json
import os
import random
import signal
import stat
from contextlib import suppress

import numpy as np
import pytest

import tensorpack
from tensorpack._io import local_output
from tests.values.same import saved

pytestmark = [
    pytest.mark.linux,
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
]

NAMES = "abc"
SYSTEM_CALLS = ("open", "mkdir", "listdir", "fsync", "link", "replace", "unlink", "rmdir", "chown")


def tensors_of(version):
    return {name: np.full(100, version, np.int32) for name in NAMES}


def version_in(tensors):
    assert sorted(tensors) == list(NAMES)
    (version,) = {number for array in tensors.values() for number in array.tolist()}
    return version


class OneFile:
    def __init__(self, folder, **options):
        self.where = f"{folder}/run.tpk"
        self.options = options

    def writers(self):
        where, options = self.where, self.options

        def by_writer(tensors):
            with tensorpack.Writer(where, **options) as writer:
                for name, array in tensors.items():
                    writer.add(name, array)

        def behind_an_earlier_save(tensors):
            earlier = tensorpack.save(where, tensors, background=True, **options)
            try:
                tensorpack.write(where, tensors, **options)
            finally:
                earlier.exception()

        yield lambda tensors: tensorpack.write(where, tensors, **options)
        yield lambda tensors: tensorpack.save(where, tensors, compress=True, **options)
        yield lambda tensors: tensorpack.save(where, tensors, background=True, **options).result()
        yield lambda tensors: tensorpack.pack(saved(tensors), where, **options)
        yield by_writer
        yield behind_an_earlier_save
        if not options:
            yield lambda tensors: tensorpack.update(where, tensors)

    def versions(self):
        tensorpack.verify(self.where, **self.options)
        yield version_in(tensorpack.restore(self.where, **self.options))
        yield version_in(tensorpack.read(self.where, **self.options))

    def is_tidy(self, names):
        return names == ["run.tpk"]


class Shards:
    def __init__(self, folder, **options):
        self.folder = str(folder)
        self.options = options

    def writers(self):
        for size in (None, 400, 400, 800, 5000):
            yield lambda tensors, size=size: tensorpack.unpack(
                saved(tensors), f"{self.folder}/model.safetensors", shard_size=size, **self.options
            )

    def versions(self):
        yield version_in(tensorpack.load(self.folder, **self.options))
        if not self.options:
            yield version_in(self.as_transformers_reads())

    def as_transformers_reads(self):
        from safetensors.numpy import load_file

        if os.path.exists(f"{self.folder}/model.safetensors"):
            return load_file(f"{self.folder}/model.safetensors")
        with open(f"{self.folder}/model.safetensors.index.json") as index:
            shards = json.load(index)["weight_map"]
        return {name: load_file(f"{self.folder}/{shards[name]}")[name] for name in shards}

    def is_tidy(self, names):
        count = len(names) - 1
        shards = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
        return names in (["model.safetensors"], [*shards, "model.safetensors.index.json"])


class Checkpoint:
    def __init__(self, folder, **options):
        self.folder = str(folder)
        self.options = options

    def writers(self):
        import torch
        import torch.distributed.checkpoint as dcp

        def save(tensors):
            state = {name: torch.from_numpy(array) for name, array in tensors.items()}
            writer = tensorpack.distributed.StorageWriter(self.folder, **self.options)
            try:
                dcp.save(state, storage_writer=writer, no_dist=True)
            except dcp.CheckpointException as error:
                raise error.failures[0][0] from None

        yield save

    def versions(self):
        yield version_in(tensorpack.load(self.folder, **self.options))

    def is_tidy(self, names):
        return len(names) == 2


def at_system_call(patch, number, event):
    calls = itertools.count(1)

    def watched(real):
        def call(*arguments, **options):
            if next(calls) == number:
                event()
            return real(*arguments, **options)

        return call

    for name in SYSTEM_CALLS:
        patch.setattr(os, name, watched(getattr(os, name)))


def fail():
    raise OSError(errno.EIO, "Input/output error")


class Disk:
    """The ways in which a local write goes wrong. Each says whether the write returned."""

    def __init__(self, folder):
        self.folder = folder

    def names(self):
        return sorted(os.listdir(self.folder))

    def failing(self, number, write):
        with pytest.MonkeyPatch.context() as patch, suppress(tensorpack.TensorPackError):
            at_system_call(patch, number, fail)
            write()
            return True
        return False

    def killed(self, number, write):
        child = os.fork()
        if child == 0:
            try:
                at_system_call(pytest.MonkeyPatch(), number, lambda: signal.raise_signal(9))
                write()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status == 0


class Store:
    """To a store, a killed writer is one whose requests all fail from some point on."""

    def __init__(self, server, folder):
        self.server = server
        self.folder = folder

    def names(self):
        return sorted(
            path.removeprefix(f"{self.folder}/") for path in self.server.system.find(self.folder)
        )

    def failing(self, number, write):
        requests = itertools.count(1)
        assert self.attempt(lambda *_: next(requests) == number, write)  # It is tried again.
        return True

    def killed(self, number, write):
        requests = itertools.count(1)
        self.server.status = "403 Forbidden"
        return self.attempt(lambda *_: next(requests) >= number, write)

    def attempt(self, fails, write):
        self.server.fails = fails
        try:
            write()
        except tensorpack.TensorPackError:
            return False
        finally:
            self.server.reset()
        return True


def run_machine(target, place, steps, most_calls):
    choices = random.Random(0)
    writers = list(target.writers())
    writers[0](tensors_of(0))
    current = 0
    lost_count = 0
    for version in range(1, steps):
        writer = choices.choice(writers)

        def write(writer=writer, version=version):
            writer(tensors_of(version))

        mishap = choices.choice([None, place.failing, place.killed, place.killed])
        has_returned = True
        if mishap is None:
            write()
            assert target.is_tidy(place.names()), place.names()
        else:
            has_returned = mishap(choices.randint(1, most_calls), write)
        (found,) = set(target.versions())
        assert found == version if has_returned else found in (current, version)
        lost_count += found != version
        current = found
        yield
    assert 0 < lost_count < steps - 1


KINDS = [
    (OneFile, 14),
    (Shards, 80),
    pytest.param(Checkpoint, 50, marks=pytest.mark.torch),
]


@pytest.mark.parametrize("temporaries", ["nameless", "named"])
@pytest.mark.parametrize(("kind", "most_calls"), KINDS)
def test_a_disk_always_has_the_last_version(kind, most_calls, temporaries, tmp_path, monkeypatch):
    if kind is Shards:
        pytest.importorskip("safetensors")
    if temporaries == "named":
        monkeypatch.setattr(local_output, "_DESCRIPTORS", str(tmp_path / "absent"))
    is_private = False
    for _ in run_machine(kind(tmp_path), Disk(tmp_path), 100, most_calls):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        if is_private:
            assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
        for path in files:
            path.chmod(0o600)
        is_private = True


@pytest.mark.parametrize(("kind", "most_calls"), KINDS)
def test_a_store_always_has_the_last_version(kind, most_calls, s3_server):
    folder = f"models/{kind.__name__}[1]"
    target = kind(f"s3://{folder}", storage_options=s3_server.options)
    assert len(list(run_machine(target, Store(s3_server, folder), 16, most_calls // 3))) == 15
