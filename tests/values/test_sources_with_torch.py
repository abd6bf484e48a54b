"""A .pt through `restore`, and through `pack --tree` and `unpack --tree`, as torch sees it."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES
from tests.values.same import assert_same
from tests.values.test_with_torch import Run

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:Sparse")]


@pytest.fixture
def torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("torch")


def through_a_tpk(source):
    tensorpack.pack(source, "tree.tpk", tree=True)
    return tensorpack.unpack("tree.tpk", "again.pt", tree=True).notes


def torch_values(torch):
    values = torch.arange(8.0).reshape(2, 4)
    names = "bool uint8 uint32 float16 bfloat16 float8_e4m3fn float64 complex64"
    state = [values.to(getattr(torch, name)) for name in names.split()]
    state += [values[:, ::2], values.T, values[:0], values[0, 1], (values * 1j).conj()]
    state += [torch.nn.Parameter(values + 1), torch.nn.Parameter(values + 2, requires_grad=False)]
    state += [(values + 3).requires_grad_(), torch.nn.Parameter(values.to_sparse())]
    state += [values.to_sparse(), values.to_sparse(1), values.bfloat16().to_sparse_csr()]
    state += [values.to_sparse_csc(), values.to_sparse_bsr((1, 2)), values.to_sparse_bsc((2, 2))]
    state += [torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3])]
    return {"list": state, 3: (None, {"a"}, 1j, b"\xff", 2**70, [0.5] * 100)}


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_run_resumed_from_a_pt_is_bit_identical_to_one_that_never_stopped(torch, is_zip):
    run = Run(seed=1).train(5)
    torch.save(run.state(), "checkpoint.pt", _use_new_zipfile_serialization=is_zip)
    never_stopped = run.train(5).state()
    state = tensorpack.restore("checkpoint.pt")
    assert_same(state, torch.load("checkpoint.pt", weights_only=False))
    assert_same(Run(seed=2).resume(state).train(5).state(), never_stopped)


def test_a_checkpoint_survives_a_tpk(torch):
    state = Run(seed=1).train(2).state() | {"args": Namespace(out=Path("a"), lr=np.float32(1))}
    torch.save(state, "checkpoint.pt")
    notes = through_a_tpk("checkpoint.pt")
    assert_same(torch.load("again.pt", weights_only=False), state)
    assert [note.names for note in notes] == [("rng.1.1", "args.out", "args.lr", "args")]


@pytest.mark.filterwarnings("ignore:.*overlap others")
def test_torchs_values_come_back_and_need_no_unsafe_load(torch):
    state = torch_values(torch)
    torch.save(state, "values.pt")
    assert_same(tensorpack.restore("values.pt"), state)
    assert through_a_tpk("values.pt") == ()
    assert_same(torch.load("again.pt", weights_only=True), state)


def test_ties_and_strides_are_kept(torch):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.Conv2d(2, 3, 2))
    model.to(memory_format=torch.channels_last)
    model[1].weight = model[0].weight
    torch.save(model.state_dict(), "tied.pt")
    got = tensorpack.restore("tied.pt")
    assert got["0.weight"] is got["1.weight"]
    assert got["0.weight"].stride() == model[0].weight.stride()
    through_a_tpk("tied.pt")
    again = torch.load("again.pt", weights_only=True)
    assert again["0.weight"].data_ptr() == again["1.weight"].data_ptr()


def test_a_whole_module_is_a_dict_of_what_its_user_sees(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3, bias=False))
    torch.save(model, "model.pt")
    with pytest.warns(tensorpack.TensorPackWarning, match="linear.Linear"):
        got = tensorpack.restore("model.pt")
    layer = {"weight": model[0].weight, "bias": None, "training": True}
    assert_same(got, {"0": layer | {"in_features": 2, "out_features": 3}, "training": True})


def test_a_quantized_tensor_never_passes_for_its_integers(torch):
    path = SOURCES / "pytorch/quantized_tensors.pt"
    with pytest.warns(tensorpack.TensorPackWarning, match="Quantized"):
        got = tensorpack.restore(path)
    found = [value for value in got.values() if isinstance(value, dict)]
    assert found
    assert all(list(value) == ["values", "scale", "zero_point", "axis"] for value in found)


def test_the_arrays_of_other_sources_become_torch_tensors(torch):
    scipy_io = pytest.importorskip("scipy.io")
    sparse = pytest.importorskip("scipy.sparse")
    w = np.arange(6.0).reshape(2, 3)
    cell = np.array([[1.0, "b"], ["c", 4.0]], object)
    scipy_io.savemat("net.mat", {"net": {"w": w, "s": sparse.csc_array(w)}, "cell": cell})
    tensorpack.unpack("net.mat", "net.pt", tree=True)
    net = {"w": torch.from_numpy(w), "s": torch.from_numpy(w).to_sparse_csc()}
    assert_same(torch.load("net.pt", weights_only=True), {"net": net, "cell": cell.tolist()})
