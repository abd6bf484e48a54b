"""The writer and the reader in one process: types, planners, stores and refusals."""

import io
import os
import pickle
import weakref
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest

import tensorpack
from tests.support import all_facts, refused
from tests.values.same import assert_same
from tests.values.test_training_values import Task

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
    pytest.mark.filterwarnings("ignore:ComplexHalf"),
]

TYPES = [
    *("bool", "uint8", "uint16", "int64", "float16", "bfloat16", "float64", "float8_e4m3fn"),
    *("complex32", "complex64", "float4_e2m1fn_x2"),
]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def dcp():
    return pytest.importorskip("torch.distributed.checkpoint")


@pytest.fixture
def save(dcp, tmp_path):
    def save(state, folder=tmp_path, planner=None, **options):
        writer = tensorpack.distributed.StorageWriter(folder, **options)
        dcp.save(state, storage_writer=writer, planner=planner)

    return save


@pytest.fixture
def load(dcp, tmp_path):
    def load(state, folder=tmp_path, **options):
        dcp.load(state, storage_reader=tensorpack.distributed.StorageReader(folder, **options))
        return state

    return load


@pytest.mark.filterwarnings("ignore::tensorpack.TensorPackWarning")
@pytest.mark.parametrize("name", TYPES)
def test_each_type_comes_back_bit_for_bit(name, torch, dcp, save, load, tmp_path):
    highest = 2 if name == "bool" else 256
    generator = torch.Generator().manual_seed(0)
    raw = torch.randint(highest, (3, 16), dtype=torch.uint8, generator=generator)
    tensor = raw.view(getattr(torch, name))
    save({"x": tensor})
    loaded = load({"x": torch.zeros_like(raw).view(tensor.dtype)})
    assert torch.equal(loaded["x"].view(torch.uint8), raw)

    torch.save({"x": tensor}, tmp_path / "whole.pt")
    dcp.save({"x": tensor}, checkpoint_id=tmp_path / "stock")
    expected = all_facts(tensorpack.load(tmp_path / "whole.pt"))
    assert all_facts(tensorpack.load(tmp_path)) == expected
    assert all_facts(tensorpack.load(tmp_path / "stock")) == expected


def test_a_target_may_have_another_layout_or_type(torch, save, load):
    values = torch.arange(24.0).reshape(4, 6)
    save({"transposed": values, "narrower": values, "strided": values.T.contiguous().T})
    targets = {
        "transposed": torch.zeros(6, 4).T,
        "narrower": torch.zeros(4, 6, dtype=torch.bfloat16),
        "strided": torch.nn.Parameter(torch.zeros(4, 6)),
    }
    for tensor in load(targets).values():
        assert tensor.tolist() == values.tolist()


def test_autograd_notices_a_load_between_forward_and_backward(torch, save, load):
    weight = torch.ones(2, requires_grad=True)
    save({"w": weight})
    loss = (weight * weight).sum()
    load({"w": weight})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_plain_values_come_back_and_no_file_holds_a_pickle(torch, save, load, tmp_path):
    state = {
        "rng": np.random.RandomState(0).get_state(),
        "losses": [number / 7 for number in range(100)],
        "args": Namespace(lr=0.1, milestones=Counter({30: 1})),
        "others": (None, 2**70, b"\0\xff", {"a"}, torch.bfloat16),
    }
    save(state)
    np.testing.assert_equal(load(dict.fromkeys(state), classes=[Namespace]), state)
    for path in tmp_path.iterdir():
        tensorpack.read(path).close()
        assert b"data.pkl" not in path.read_bytes()
    with pytest.warns(tensorpack.TensorPackWarning, match="Namespace"):
        assert load({"args": None}) == {"args": vars(state["args"])}


def test_a_value_that_cannot_be_saved_is_named_and_the_older_checkpoint_stays(dcp, save, load):
    save({"run": {"hook": 1}})
    with pytest.raises(dcp.CheckpointException, match=r'state\["run.hook"\] is of type'):
        save({"run": {"hook": os.getcwd}})
    assert load({"run": {"hook": 0}}) == {"run": {"hook": 1}}


def test_torchs_own_tools_can_rebuild_the_nesting(torch, dcp, save, tmp_path):
    state = {"groups": [{"lr": 0.5, "w": torch.ones(1)}], "empty": torch.ones(0, 3)}
    save(state)
    reader = tensorpack.distributed.StorageReader(tmp_path)
    rebuilt = dcp.state_dict_loader._load_state_dict_from_keys(storage_reader=reader)
    torch.testing.assert_close(rebuilt, state)


def test_a_planner_may_cast_what_it_hands_over(torch, dcp, save, load, tmp_path):
    class Halving(dcp.DefaultSavePlanner):
        def transform_object(self, write_item, value):
            return value.half()

    save({"w": torch.tensor([0.5, 3])}, planner=Halving())
    assert load({"w": torch.zeros(2)})["w"].tolist() == [0.5, 3]
    assert tensorpack.load(tmp_path)["w"].dtype == np.float16


def test_bytes_that_are_not_torchs_are_never_stored(dcp, save, tmp_path):
    class Pickling(dcp.DefaultSavePlanner):
        def transform_object(self, write_item, value):
            return io.BytesIO(pickle.dumps(value))

    with pytest.raises(dcp.CheckpointException, match="the planner gave bytes for 'step'"):
        save({"step": 1}, planner=Pickling())
    assert not os.listdir(tmp_path)


def test_a_save_without_collectives_is_refused(dcp, tmp_path):
    writer = tensorpack.distributed.StorageWriter(tmp_path)
    with pytest.raises(tensorpack.TensorPackError, match="use_collectives=False"):
        dcp.save({"step": 1}, storage_writer=writer, use_collectives=False)


def test_stock_folders_of_other_layouts_are_refused_with_the_reason(torch, dcp, tmp_path):
    state = {"w": torch.ones(3)}
    dcp.save(state, checkpoint_id=tmp_path / "alone", use_collectives=False)
    with refused("unsupported", "use_collectives=False"):
        tensorpack.load(tmp_path / "alone")
    safetensors = dcp.filesystem.SerializationFormat.SAFETENSORS
    writer = dcp.FileSystemWriter(tmp_path / "other", serialization_format=safetensors)
    dcp.save(state, storage_writer=writer)
    with refused("unsupported", "safetensors"):
        tensorpack.load(tmp_path / "other")


def test_a_file_that_the_coordinator_cannot_see_is_not_committed(dcp, save, load, tmp_path):
    class Unshared(tensorpack.distributed.StorageWriter):
        def finish(self, metadata, results):
            (tmp_path / results[0][0].storage_data.file.name).unlink()
            super().finish(metadata, results)

    save({"step": 1})
    with pytest.raises(dcp.CheckpointException, match="must share the folder"):
        dcp.save({"step": 2}, storage_writer=Unshared(tmp_path))
    assert load({"step": 0}) == {"step": 1}


def test_a_folder_with_no_checkpoint_is_named(dcp, load, tmp_path):
    with pytest.raises(dcp.CheckpointException, match="no save to this folder has finished"):
        load({"step": 0})


def test_a_save_removes_only_the_files_of_older_saves(save, tmp_path):
    others = {"config.json", "rank-0.tpk", "model.tpk"}
    for name in others:
        (tmp_path / name).touch()
    save({"step": 1})
    save({"step": 2})
    assert len(set(os.listdir(tmp_path)) - others) == 2
    assert others < set(os.listdir(tmp_path))


def test_checkpoint_id_chooses_the_folder_of_a_writer_that_was_pickled(dcp, load, tmp_path):
    writer = pickle.loads(pickle.dumps(tensorpack.distributed.StorageWriter(tmp_path / "unused")))
    for step in (1, 2):
        dcp.save({"step": step}, storage_writer=writer, checkpoint_id=tmp_path / str(step))
    assert [load({"step": 0}, tmp_path / name)["step"] for name in "12"] == [1, 2]


@pytest.mark.parametrize("store", ["memory", "s3", "file"])
def test_the_folder_may_be_a_url(store, torch, save, load, request, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    url = (tmp_path / "run").as_uri() if store == "file" else f"{store}://models/run/"
    options = request.getfixturevalue("s3") if store == "s3" else {}
    for step in (1, 2):
        save({"w": torch.full((3,), step), "step": step}, url, storage_options=options)
    loaded = load({"w": torch.zeros(3, dtype=torch.int64), "step": 0}, url, storage_options=options)
    assert (loaded["w"].tolist(), loaded["step"]) == ([2, 2, 2], 2)
    tensorpack.verify(url, storage_options=options)
    assert tensorpack.load(url, storage_options=options)["w"].tolist() == [2, 2, 2]
    system, path = fsspec.core.url_to_fs(url, **options)
    system.invalidate_cache()
    assert len(system.ls(path)) == 2
    system.rm(path, recursive=True)


def test_a_save_replaces_torchs_own_checkpoint_even_if_it_is_stopped(dcp, save, load, tmp_path):
    dcp.save({"step": 1}, checkpoint_id=tmp_path)
    stock = {path: path.read_bytes() for path in tmp_path.iterdir()}
    save({"step": 2})
    assert stock.keys().isdisjoint(tmp_path.iterdir())
    for path, content in stock.items():  # as a kill just after the commit leaves them
        path.write_bytes(content)
    assert load({"step": 0}) == tensorpack.restore(tmp_path) == {"step": 2}


def test_a_folder_that_torchs_writer_has_used_since_is_refused(dcp, save, load, tmp_path):
    save({"step": 1})
    dcp.save({"step": 2}, checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointException, match="nothing says which is newer"):
        load({"step": 0})


@pytest.mark.parametrize("later_succeeds", [False, True])
def test_of_two_overlapping_saves_a_whole_one_stays(later_succeeds, dcp, save, load, tmp_path):
    class Overtaken(tensorpack.distributed.StorageWriter):
        def finish(self, metadata, results):
            with suppress(dcp.CheckpointException):
                save({"step": 3 if later_succeeds else os.getcwd})
            super().finish(metadata, results)

    save({"step": 1})
    with suppress(dcp.CheckpointException):
        dcp.save({"step": 2}, storage_writer=Overtaken(tmp_path))
    assert load({"step": 0})["step"] == (3 if later_succeeds else 1)


@pytest.mark.parametrize("is_ours", [True, False])
def test_restore_gives_integer_keys_back_or_says_that_it_cannot(torch, dcp, tmp_path, is_ours):
    from tensorpack.distributed import StorageWriter

    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2])
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"o": optimizer.state_dict(), "s": schedule.state_dict(), "labels": {3: "cat"}}
    dcp.save(state, storage_writer=(StorageWriter if is_ours else dcp.FileSystemWriter)(tmp_path))
    with pytest.warns(tensorpack.TensorPackWarning, match="keys of 1 dict as text.*: labels$"):
        got = tensorpack.restore(tmp_path)
    assert (list(got["o"]["state"]), got["s"]["milestones"]) == ([0, 1], {2: 1})
    assert got["labels"] == {"3": "cat"}


class Pair(NamedTuple):
    first: int
    second: int


def test_an_asynchronous_save_stores_what_a_plain_one_does(torch, dcp, save, tmp_path):
    z = torch.tensor([[1 + 2j, 3 - 4j]])
    weight = torch.nn.Parameter(torch.ones(3))
    state = {"z": z, "conj": z.conj(), "hermitian": z.mH, "negated": z.conj().imag, "imag": z.imag}
    state |= {"w": weight, "inner": (z.conj(), 1), "pair": Pair(1, 2), "nested": [1, {"a": {2}}]}
    save(state, tmp_path / "now")
    writer = tensorpack.distributed.StorageWriter(tmp_path / "later")
    future = dcp.async_save(state, storage_writer=writer)
    z.zero_()
    weight.data.zero_()
    future.result()

    now, later = (tensorpack.restore(tmp_path / name, classes=[Pair]) for name in ("now", "later"))
    assert later["conj"].tolist() == [[1 - 2j, 3 + 4j]]
    assert repr(later) == repr(now)


def test_an_asynchronous_save_takes_a_sharded_tensor(torch, dcp, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    sharded = pytest.importorskip("torch.distributed._shard.sharded_tensor")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        shard = sharded.Shard.from_tensor_and_offsets(torch.arange(4.0), [0], rank=0)
        state = {"w": sharded.init_from_local_shards([shard], 4)}
        future = dcp.async_save(
            state, storage_writer=tensorpack.distributed.StorageWriter(tmp_path)
        )
        shard.tensor.zero_()
        future.result()
    finally:
        torch.distributed.destroy_process_group()
    assert tensorpack.load(tmp_path)["w"].tolist() == [0, 1, 2, 3]


def test_a_plan_that_was_cached_for_another_storage_serves(torch, dcp, save, tmp_path):
    class Planner(dcp.DefaultSavePlanner):
        """Plans are cached under the name of the planner's class."""

    state = {"w": torch.ones(2)}
    dcp.save(state, checkpoint_id=tmp_path / "stock", planner=Planner(enable_plan_caching=True))
    save(state, tmp_path / "ours", Planner(enable_plan_caching=True))
    assert tensorpack.load(tmp_path / "ours")["w"].tolist() == [1, 1]


def test_damaged_bytes_never_reach_the_state(torch, dcp, save, load, tmp_path):
    saved = torch.arange(3_000_000.0).reshape(3000, 1000)
    save({"w": saved})
    assert torch.equal(load({"w": torch.empty(3000, 1000)})["w"], saved)

    (file,) = tmp_path.glob("rank*")
    content = bytearray(file.read_bytes())
    content[-1] ^= 0x40
    file.write_bytes(content)
    state = {"w": torch.full((3000, 1000), -1.0)}
    with pytest.raises(dcp.CheckpointException, match="damaged"):
        load(state)
    assert ((state["w"] == saved) | (state["w"] == -1)).all()


def test_an_asynchronous_save_takes_a_computed_tensor_inside_an_object(torch, dcp, tmp_path):
    loss = (torch.ones(2, requires_grad=True) * 2).sum()
    writer = tensorpack.distributed.StorageWriter(tmp_path)
    dcp.async_save({"log": Namespace(loss=loss)}, storage_writer=writer).result()
    assert tensorpack.restore(tmp_path, classes=[Namespace])["log"].loss.item() == 4


# Whatever torch's own storage takes, and a job that changes over from it.


def varied_state(torch, seed):
    torch.manual_seed(seed)
    layers = torch.nn.Sequential(torch.nn.Linear(3, 2))
    return {
        "model": torch.ao.quantization.quantize_dynamic(layers).state_dict(),
        "integers": torch.quantize_per_tensor(torch.randn(3), 0.1 * (seed + 1), seed, torch.qint8),
        "groups": [{"betas": (0.9, seed), "params": [0, seed]}, torch.randn(2)],
        "loader": {"stream": io.BytesIO(bytes([seed])), "seen": np.full(2, seed)},
        "generator": torch.Generator().manual_seed(seed),
        "task": list(Task)[seed],
    }


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize("way", ["ours", "async", "stock", "one .tpk", "one .pt"])
def test_the_reader_loads_a_varied_state_from(way, torch, dcp, save, load, tmp_path):
    state = varied_state(torch, 0)
    path = tmp_path / "saved"
    writer = tensorpack.distributed.StorageWriter(path)
    {
        "ours": lambda: save(state, path),
        "async": lambda: dcp.async_save(state, storage_writer=writer, no_dist=True).result(),
        "stock": lambda: dcp.save(state, checkpoint_id=path),
        "one .tpk": lambda: tensorpack.save(path, state),
        "one .pt": lambda: torch.save(state, path),
    }[way]()
    assert_same(load(varied_state(torch, 1), path, classes=[Task]), state)


def test_the_reader_takes_a_flat_files_metadata_for_its_plain_values(torch, load, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"model.w": np.ones(2)}, metadata={"step": 7})
    state = load({"model": {"w": torch.zeros(2)}, "step": 0}, tmp_path / "a.tpk")
    assert (state["model"]["w"].tolist(), state["step"]) == ([1, 1], 7)


def test_the_reader_turns_a_linear_weight_as_load_model_does(torch, load, tmp_path):
    attrs = {"layer": "linear", "role": "weight", "in_out": True, "recovered_name": True}
    weight = np.array([[1, 2], [3, 4]], "f4")
    tensorpack.write(tmp_path / "a.tpk", {"weight": weight}, attrs={"weight": attrs})
    state = load({"weight": torch.zeros(2, 2)}, tmp_path / "a.tpk")
    assert state["weight"].tolist() == [[1, 3], [2, 4]]


@pytest.fixture
def halving(torch, dcp):
    """A planner that casts each tensor, and counts how many of its copies are alive at once."""

    class Halving(dcp.DefaultSavePlanner):
        def __init__(self):
            super().__init__()
            self.alive = weakref.WeakSet()
            self.counts = []

        def resolve_data(self, item):
            half = super().resolve_data(item).to(torch.bfloat16)
            self.alive.add(half.untyped_storage())
            self.counts.append(len(self.alive))
            return half

    return Halving()


def test_each_item_is_resolved_once_and_its_copy_is_not_held(torch, save, halving, tmp_path):
    save({f"w{n}": torch.full((99,), n) for n in range(8)}, planner=halving)
    assert halving.counts == [1] * 8
    assert [w.tolist() for w in tensorpack.load(tmp_path).values()] == [[n] * 99 for n in range(8)]


def test_a_stock_folder_of_cast_pieces_is_not_called_damaged(torch, dcp, load, halving, tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path, planner=halving)
    tensorpack.verify(tmp_path)
    assert tensorpack.load(tmp_path)["w"].dtype.name == "bfloat16"
    assert load({"w": torch.zeros(2)})["w"].tolist() == [1, 1]
