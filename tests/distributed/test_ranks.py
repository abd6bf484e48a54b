"""Saving and loading in several processes, with gloo on loopback."""

import os
import shutil

import numpy as np
import pytest

import tensorpack
from tests.distributed.ranks import run_ranks

pytestmark = [pytest.mark.torch, pytest.mark.linux]

MANIFEST = "dcp-manifest.tpk"
TABLE = np.arange(1536 * 1024, dtype=np.float32).reshape(1536, 1024)
# Each checkpoint of two ranks, and how the three ranks that resume it hold the model.
RESUMES = [("rows", "columns"), ("rows", "ddp"), ("rows-async", "rows"), ("ddp", "rows")]
RESUMES += [("rows-stock", "columns"), ("rows.tpk", "rows")]
BREAKAGES = ["flipped", "cut", "missing", "swapped", "manifest"]


@pytest.fixture(scope="module")
def scenarios():
    return pytest.importorskip("tests.distributed.scenarios")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def trained(scenarios, folder):
    return run_ranks(2, scenarios.train_and_save, folder)[0]


@pytest.fixture(scope="module")
def resumed(scenarios, folder, trained):
    tensorpack.pack(folder / "rows", folder / "rows.tpk", tree=True)
    return run_ranks(3, scenarios.resume, folder, RESUMES)


@pytest.mark.parametrize(("name", "wrapping"), RESUMES)
def test_three_ranks_resume_the_run_of_two(name, wrapping, trained, resumed):
    expected = trained[name.removesuffix(".tpk").partition("-")[0]]
    for results in resumed:
        np.testing.assert_equal(results[name, wrapping]["saved"], expected["saved"])
        # Averaging three gradients rounds in another way than averaging two.
        for key, weight in results[name, wrapping]["next"]["model"].items():
            np.testing.assert_allclose(weight, expected["next"]["model"][key], atol=1e-6)


@pytest.mark.parametrize("name", ["rows", "rows-async", "rows-stock", "ddp", "ddp-stock"])
def test_the_folder_restores_to_the_state_that_torch_gathers(name, folder, trained):
    restored = tensorpack.restore(folder / name, numpy=True)
    np.testing.assert_equal(restored, {"run": trained[name.partition("-")[0]]["saved"]})


def break_copy(folder, how):
    """Break a copy of the table's checkpoint, and give the name of the file at fault."""
    copy = shutil.copytree(folder / "table", folder / how)
    first, second = sorted(copy.glob("rank-*"))
    victim = copy / MANIFEST if how == "manifest" else second
    data = bytearray(victim.read_bytes())
    if how == "missing":
        victim.unlink()
    elif how == "swapped":
        victim.write_bytes(first.read_bytes())
    elif how == "cut":
        victim.write_bytes(data[:-1])
    else:
        data[-100] ^= 1
        victim.write_bytes(data)
    return victim.name


@pytest.fixture(scope="module")
def tables(scenarios, folder, trained):
    victims = {how: break_copy(folder, how) for how in BREAKAGES}
    return victims, run_ranks(3, scenarios.load_tables, folder, BREAKAGES)


def test_rows_are_loaded_as_columns(tables):
    for results in tables[1]:
        np.testing.assert_equal(results["state"], {"table": TABLE, "version": 1})


def test_a_rank_reads_little_more_than_its_own_third(tables):
    for results in tables[1]:
        assert TABLE.nbytes / 3 <= results["bytes"] < TABLE.nbytes / 3 * 1.1


@pytest.mark.parametrize("how", BREAKAGES)
def test_every_rank_hears_which_file_is_broken(how, tables):
    victims, ranks = tables
    for results in ranks:
        assert victims[how] in results["failures"][how]


def test_ranks_that_find_different_checkpoints_load_neither(tables):
    for results in tables[1]:
        assert "the ranks found different checkpoints" in results["failures"]["mixed"]


@pytest.fixture
def older(folder, trained, tmp_path):
    return shutil.copytree(folder / "table", tmp_path / "table")


def assert_holds_version(folder, version):
    tensorpack.verify(folder)
    expected = {"table": TABLE * version, "version": version}
    np.testing.assert_equal(tensorpack.restore(folder, numpy=True), expected)


def test_a_full_disk_is_reported_to_every_rank_and_leaves_the_older_checkpoint(scenarios, older):
    for failure in run_ranks(2, scenarios.save_to_a_full_disk, older):
        assert "rank-00001" in failure
        assert "free space" in failure
    assert_holds_version(older, 1)


@pytest.mark.parametrize(("victim", "file_start"), [(1, "rank"), (0, MANIFEST)])
def test_a_killed_rank_leaves_the_older_checkpoint(victim, file_start, scenarios, older):
    results = run_ranks(2, scenarios.die_while_saving, older, victim, file_start)
    assert results[victim] is None
    assert results[1 - victim], "the other rank's save must fail"
    assert_holds_version(older, 1)
    left_behind = set(os.listdir(older))
    assert len(left_behind) > 3

    first, second = run_ranks(2, scenarios.save_with_cached_plans, older)[0]
    assert len(first) == len(second) == 3
    assert left_behind & first == first & second == {MANIFEST}
    assert_holds_version(older, 4)


def test_fsdp1_resumes_from_a_save_in_the_background(scenarios, tmp_path):
    assert run_ranks(2, scenarios.fsdp1_resumes, tmp_path) == [True, True]


def test_pieces_that_are_several_tensors_are_cut_anew(scenarios, tmp_path):
    run_ranks(2, scenarios.save_in_parts, tmp_path)
    for rank, parts in enumerate(run_ranks(3, scenarios.load_in_parts, tmp_path)):
        own = np.arange(4.0) + 4 * rank
        assert parts == [(own.tolist(), (-own).tolist())] * 2
    with pytest.warns(tensorpack.TensorPackWarning, match="TwoTensor"):
        assert list(tensorpack.restore(tmp_path / "ours")["w"]) == ["[0:6]", "[6:12]"]
