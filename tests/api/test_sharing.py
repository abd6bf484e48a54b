"""A Reader and a Dataset that threads share, or that a forked child inherits."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorpack
from tests.api.test_read import damage
from tests.support import python

THREADS = 4
ROWS = np.arange(400 * 1000, dtype=np.int32).reshape(400, 1000)
ROWS_IN_FIRST_BLOCK = 66  # 256 KiB, in rows of 4,000 bytes


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(work):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def test_threads_go_through_a_mapped_file_together(tmp_path):
    tensorpack.write(tmp_path / "x.tpk", {f"t{i}": np.full(9, i) for i in range(300)})
    file = tensorpack.read(tmp_path / "x.tpk", mmap=True)
    found = in_threads(lambda _: [int(array[8]) for array in file.values()])
    assert found == [list(range(300))] * THREADS


@pytest.mark.parametrize("local", [True, False])
def test_no_thread_gets_a_row_of_a_damaged_block(tmp_path, local):
    path = tmp_path / "x.tpk"
    tensorpack.write(path, {"x": ROWS})
    damage(path, "x")
    dataset = tensorpack.Dataset(path if local else io.BytesIO(path.read_bytes()), "x")

    def refused_rows(seed):
        refused = []
        for number in np.random.default_rng(seed).permutation(len(ROWS)).tolist():
            try:
                assert np.array_equal(dataset[number][0], ROWS[number])
            except tensorpack.TensorPackError:
                refused.append(number)
        return sorted(refused)

    assert in_threads(refused_rows) == [list(range(ROWS_IN_FIRST_BLOCK))] * THREADS


@pytest.mark.linux
def test_a_child_forked_while_a_thread_is_reading_gets_its_rows(tmp_path):
    tensorpack.write(tmp_path / "x.tpk", {"words": np.array(["a", "b"], object)})
    code = """if True:
        import os, signal, sys, threading, tensorpack
        dataset = tensorpack.Dataset(sys.argv[1], "words")
        is_reading, may_go_on, preadv = threading.Event(), threading.Event(), os.preadv

        def stalled_preadv(*arguments):
            os.preadv = preadv
            is_reading.set()
            may_go_on.wait()
            return preadv(*arguments)

        os.preadv = stalled_preadv
        threading.Thread(target=dataset.__getitem__, args=[0], daemon=True).start()
        assert is_reading.wait(20)
        if os.fork() == 0:
            signal.alarm(10)
            os._exit(0 if dataset[1] == ("b",) else 1)
        may_go_on.set()
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"""
    done = python(code, tmp_path / "x.tpk")
    assert done.returncode == 0, done.stderr
