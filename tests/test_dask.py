import os
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tests.api.test_read import damage
from tests.api.test_write import written
from tests.strategies import arrays, orders
from tests.support import facts, refused

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=3,
        threads_per_worker=1,
        memory_limit="400MB",
        host="127.0.0.1",
        dashboard_address=None,
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(3)
        yield connected


@settings(max_examples=80)
@given(arrays(), orders, st.integers(1, 4))
def test_any_array_goes_out_as_write_would_and_comes_back(tmp_path_factory, array, orders, chunk):
    path = tmp_path_factory.mktemp("dask") / "x.tpk"
    chunks = [chunk, 3, 4, 6, 6][: array.ndim]
    lazy = array if array.dtype == object else da.from_array(array, tuple(chunks), name=False)
    options = {"metadata": {"k": 1}, "attrs": {"x": {"role": "bias"}}, **orders}
    tensorpack.dask.to_tpk(path, {"x": lazy, "n": 3, "tied": lazy}, **options)
    assert path.read_bytes() == written({"x": array, "n": 3, "tied": array}, **options)
    found = tensorpack.dask.from_tpk(path, "x")
    assert facts(np.asarray(found.compute(), found.dtype)) == facts(array)


def test_chunks_that_split_blocks_give_the_right_checksums(client, tmp_path):
    array = np.random.default_rng(0).random((1500, 701))
    for chunks in (7, 701), (400, 300):
        tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": da.from_array(array, chunks)})
        assert (tmp_path / "x.tpk").read_bytes() == written({"x": array})
    found = tensorpack.dask.from_tpk(tmp_path / "x.tpk", "x", chunks=(500, 200))
    assert facts(found[::3, [1, 400]].compute()) == facts(array[::3, [1, 400]])


def test_workers_refuse_damaged_and_replaced_files(client, tmp_path):
    tensorpack.write(path := tmp_path / "x.tpk", {"x": np.ones(100_000)})
    damage(path, "x", 700_000)
    lazy = tensorpack.dask.from_tpk(path, "x", chunks=30_000)
    assert lazy[:30_000].sum().compute() == 30_000
    with refused("damaged_tensor"):
        lazy.sum().compute()
    tensorpack.write(path, {"x": np.zeros(100_000)})
    with refused("file_changed"):
        lazy[:10].compute()


def test_a_failed_computation_leaves_the_old_file(tmp_path):
    (path := tmp_path / "x.tpk").write_bytes(old := written({"x": 1}))
    wrong = da.ones(10, chunks=5).map_blocks(lambda a: a.astype("f4"), dtype="f8")
    with refused("bad_argument", "declares float64"):
        tensorpack.dask.to_tpk(path, {"x": wrong})
    with refused("cannot_represent", "compute_chunk_sizes"):
        tensorpack.dask.to_tpk(path, {"x": wrong[wrong > 0]})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def test_a_worker_killed_halfway_changes_nothing(client, tmp_path):
    mark = tmp_path / "killed"

    def die_once(block, block_id=None):
        if block_id == (10,) and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    lazy = da.arange(2_000_000, chunks=100_000).map_blocks(die_once, dtype=int)
    tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": lazy})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "x.tpk"]
    assert (tmp_path / "x.tpk").read_bytes() == written({"x": np.arange(2_000_000)})


@pytest.mark.large
def test_an_array_larger_than_all_the_workers_memory(client, tmp_path):
    count = 200_000_000  # 1.6 GB, against three workers of 400 MB
    tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": da.arange(count, chunks=3_000_000)})
    tensorpack.verify(tmp_path / "x.tpk")
    assert (
        tensorpack.dask.from_tpk(tmp_path / "x.tpk", "x").sum().compute()
        == count * (count - 1) // 2
    )
    (tmp_path / "x.tpk").unlink()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("chunks", [(1, 4), (3, 2)])
def test_a_lazy_masked_array_is_refused_only_if_it_masks_an_element(tmp_path, chunks, order):
    values = np.arange(12.0).reshape(3, 4)
    lazy = da.from_array(values, chunks)
    for masked in da.ma.masked_equal(lazy, 7), da.ma.masked_greater(lazy, -1).mean():
        with refused("cannot_represent", "'x'", "masked"):
            tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": masked}, order=order)
    assert not (tmp_path / "x.tpk").exists()
    tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": da.ma.masked_equal(lazy, 99)}, order=order)
    assert (tmp_path / "x.tpk").read_bytes() == written({"x": values}, order=order)


def test_a_chunk_of_another_type_is_refused_before_rechunking_casts_it(tmp_path):
    def halve_the_second(block, block_id=None):
        return block / 2 if block_id == (0, 1) else block

    lazy = da.ones((4, 4), dtype="int64", chunks=(4, 2)).map_blocks(halve_the_second, dtype="int64")
    with refused("bad_argument", "float64", "declares int64"):
        tensorpack.dask.to_tpk(tmp_path / "x.tpk", {"x": lazy})


def test_a_change_of_folder_during_the_computation_does_not_move_the_file(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)

    def change_folder(block):
        os.chdir(tmp_path / "other")
        return block

    lazy = da.arange(4, chunks=2, dtype="int64").map_blocks(change_folder, meta=np.int64([]))
    tensorpack.dask.to_tpk("x.tpk", {"x": lazy})
    assert (tmp_path / "x.tpk").read_bytes() == written({"x": np.int64([0, 1, 2, 3])})
    assert list((tmp_path / "other").iterdir()) == []
