import io
import os
import pickle
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import tensorpack
from fixtures.make import written
from fixtures.valid_cases import Case
from tensorpack._tpk.reading import stored
from tests.api.test_read import damage
from tests.strategies import arrays, orders
from tests.support import facts, refused

X = np.arange(3000 * 100, dtype=np.float32).reshape(3000, 100)
Y = np.arange(3000, dtype=np.int16)
Point = namedtuple("Point", "x y")


@pytest.fixture
def path(tmp_path):
    tensorpack.write(tmp_path / "data.tpk", {"x": X, "y": Y, "scalar": 1, "short": Y[:5]})
    return tmp_path / "data.tpk"


@given(arrays(array_shapes(max_dims=3, max_side=9)), orders, st.booleans())
def test_rows_of_any_tensor_are_right(tmp_path_factory, array, orders, local):
    source = io.BytesIO(written(Case({"x": array}, block_size=64, **orders)))
    if local:
        (path := tmp_path_factory.mktemp("rows") / "x.tpk").write_bytes(source.getvalue())
    dataset = tensorpack.Dataset(path if local else source, "x")
    assert facts(tensorpack.numpy_collate(list(dataset))[0]) == facts(array)
    batch = dataset.__getitems__([-1, 0, np.int64(0)])
    assert facts(tensorpack.numpy_collate(batch)[0]) == facts(array[[-1, 0, 0]])


def test_a_row_is_a_writable_copy(path):
    dataset = pickle.loads(pickle.dumps(tensorpack.Dataset(path, ["x", "y"])))
    dataset[7][0][:] = 0
    assert len(dataset) == 3000
    assert [facts(part) for part in dataset[7]] == [facts(X[7]), facts(Y[7])]


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("local", [True, False])
def test_a_shuffled_epoch_checks_each_block_once(path, monkeypatch, local, batched):
    dataset = tensorpack.Dataset(path if local else io.BytesIO(path.read_bytes()), ["x"])
    checked, real = [], stored.crc32
    monkeypatch.setattr(stored, "crc32", lambda data: checked.append(len(data)) or real(data))
    for batch in np.random.default_rng(0).permutation(3000).reshape(-1, 4):
        dataset.__getitems__(batch) if batched else [dataset[index] for index in batch]
    assert sum(checked) == X.nbytes


@pytest.mark.parametrize("indices", [[], [5, -1], range(3), np.uint8([9, 2]), [np.uint64(4), 1]])
def test_a_batch_takes_any_sequence_of_integers(path, indices):
    batch = tensorpack.Dataset(path, "y").__getitems__(indices)
    assert batch == [(Y[index],) for index in indices]


@pytest.mark.parametrize(
    ("index", "error"),
    [(3000, IndexError), (-3001, IndexError), (2**70, IndexError), (1.0, TypeError)],
)
def test_a_batch_refuses_what_is_no_row(path, index, error):
    with pytest.raises(error):
        tensorpack.Dataset(path, "y").__getitems__([0, index])


def test_a_row_in_a_damaged_block_is_refused_and_others_are_not(path):
    damage(path, "x", 1 << 18)
    dataset = tensorpack.Dataset(path, ["x"])
    assert facts(dataset[654][0]) == facts(X[654])
    assert facts(dataset.__getitems__([0, 2999])[1][0]) == facts(X[2999])
    for fetch in lambda: dataset[655], lambda: dataset.__getitems__([0, 655]):  # it straddles
        with refused("damaged_tensor", "'x'"):
            fetch()


@pytest.mark.linux
def test_a_batch_from_a_file_that_was_cut_is_an_error(path):
    dataset = tensorpack.Dataset(path, ["x"])
    dataset[2999]
    os.truncate(path, 100)
    with refused("file_changed"):
        dataset.__getitems__([2999])


@pytest.mark.parametrize("names", [[], ["scalar"], ["x", "short"]])
def test_tensors_must_have_the_same_rows(path, names):
    with refused("bad_argument", "same number of rows"):
        tensorpack.Dataset(path, names)


def test_collate_keeps_structure_and_types():
    def sample(i):
        return {"p": Point(np.float16(i), [i, i / 2]), "s": "é" * i, "b": i > 1, "none": None}

    batch = tensorpack.numpy_collate([sample(1), sample(2)])
    assert (type(batch["p"]), type(batch["p"].y), batch["none"]) == (Point, list, None)
    assert [facts(a) for a in (batch["p"].x, *batch["p"].y, batch["s"], batch["b"])] == [
        facts(np.float16([1, 2])),
        facts(np.int64([1, 2])),
        facts(np.float64([0.5, 1])),
        facts(np.array(["é", "éé"], object)),
        facts([False, True]),
    ]


@pytest.mark.parametrize(
    "batch",
    [[], [(1,), (1, 2)], [{"a": 1}, {"b": 1}], [X[0], X[0, :5]], [Y, Y.astype(int)], [1, "a"]],
)
def test_collate_refuses_samples_that_disagree(batch):
    with refused("bad_argument", "numpy_collate"):
        tensorpack.numpy_collate(batch)


@pytest.mark.torch
@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_data_loader_yields_numpy_batches(path, start):
    import torch

    loader = torch.utils.data.DataLoader(
        tensorpack.Dataset(path, ["x", "y"]),
        batch_size=512,
        shuffle=True,
        collate_fn=tensorpack.numpy_collate,
        num_workers=2 if start else 0,
        multiprocessing_context=start,
    )
    xs, ys = map(np.concatenate, zip(*loader, strict=True))
    assert facts(xs) == facts(X[ys])
    assert facts(np.sort(ys)) == facts(Y)


@pytest.mark.torch
def test_collate_takes_torch_tensors():
    import torch

    samples = torch.utils.data.TensorDataset(torch.eye(2).bfloat16(), torch.arange(2).int())
    x, y = tensorpack.numpy_collate(list(samples))
    assert (x.dtype.name, x.tolist()) == ("bfloat16", [[1, 0], [0, 1]])
    assert facts(y) == facts(np.int32([0, 1]))


@pytest.mark.linux
@pytest.mark.parametrize("rows", [0, 10, 1000])
@pytest.mark.parametrize("compress", [False, True])
def test_a_copy_over_the_file_is_noticed_even_with_the_same_time(tmp_path, rows, compress):
    path = tmp_path / "a.tpk"
    tensorpack.write(path, {"x": np.zeros((1000, 400), "f4")}, compress=compress)
    tensorpack.write(tmp_path / "b.tpk", {"x": np.ones((rows, 400), "f4")}, compress=compress)
    before = path.stat()
    dataset = tensorpack.Dataset(path, "x")
    assert not dataset[0][0].any()
    path.write_bytes((tmp_path / "b.tpk").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + compress))
    with refused("file_changed"):
        dataset[999 if compress else 1]
