"""Torch's values, and a training run that is stopped and resumed."""

import random
import sys
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tests.support import VALID, python, refused
from tests.values.same import assert_same, round_trip, saved

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:Sparse")]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Run:
    """A small training run, in which every kind of state affects the weights."""

    def __init__(self, seed):
        import torch
        from torch import nn

        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        self.model = nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3), nn.Flatten(), nn.Linear(16, 1)
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 6])
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=3)

    def parts(self):
        return {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "scaler")}

    def train(self, steps):
        import torch

        for _ in range(steps):
            images = torch.from_numpy(np.random.randn(3, 2, 4, 4)).float() * random.gauss(1, 0.1)
            loss = (self.model(images) - torch.randn(3, 1)).square().mean()
            self.optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.scheduler.step()
        return self

    def state(self):
        import torch

        generators = (random.getstate(), np.random.get_state(), torch.get_rng_state())
        return {name: part.state_dict() for name, part in self.parts().items()} | {
            "rng": generators
        }

    def resume(self, state):
        import torch

        for name, part in self.parts().items():
            part.load_state_dict(state[name])
        random.setstate(state["rng"][0])
        np.random.set_state(state["rng"][1])
        torch.set_rng_state(state["rng"][2])
        return self


@pytest.mark.parametrize("options", [{}, {"background": True, "compress": True}])
def test_a_resumed_run_is_bit_identical_to_one_that_never_stopped(torch, tmp_path, options):
    run = Run(seed=1).train(5)
    tensorpack.save(tmp_path / "run.tpk", run.state(), **options)
    never_stopped = run.train(5).state()
    resumed = Run(seed=2).resume(tensorpack.restore(tmp_path / "run.tpk")).train(5).state()
    assert_same(resumed, never_stopped)


def test_a_checkpoint_comes_back_with_its_types_and_metadata(torch):
    state = Run(seed=1).train(1).state()
    assert state["model"]._metadata["1"] == {"version": 2}
    assert_same(round_trip(state), state)


def dense_values(torch):
    values = torch.arange(6.0).reshape(2, 3)
    names = "bool uint8 int16 uint32 float16 bfloat16 float8_e4m3fn float64 complex64"
    state = [values.to(getattr(torch, name)) for name in names.split()]
    state += [
        values[:, ::2],
        values[0].expand(4, 3),
        (values * 1j).conj(),
        values[:0],
        values[0, 1],
    ]
    state += [torch.nn.Parameter(values + 1), torch.nn.Parameter(values + 2, requires_grad=False)]
    state += [(values + 3).requires_grad_(), values.byte()[:, :2].view(torch.float4_e2m1fn_x2)]
    return [*state, torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3])]


@pytest.mark.filterwarnings("ignore:.*overlaps another")
def test_torch_values_come_back_as_they_were(torch):
    state = dense_values(torch)
    assert_same(round_trip(state), state)
    assert round_trip(torch.__version__) == torch.__version__


def test_a_channels_last_tensor_keeps_its_strides(torch):
    tensor = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    got = round_trip(tensor)
    assert got.stride() == tensor.stride()
    assert torch.equal(got, tensor)


def test_tied_weights_come_back_as_one_tensor(torch):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    got = round_trip(model.state_dict())
    assert got["0.weight"] is got["1.weight"]


def sparse_values(torch):
    dense = torch.tensor([[0.0, 1, 0, 0], [2, 0, 3, 0]])
    state = [dense.to_sparse(), dense.to_sparse(1), dense.bfloat16().to_sparse_csr()]
    state += [dense.to_sparse_csc(), dense.to_sparse_bsr((1, 2)), dense.to_sparse_bsc((2, 2))]
    state += [torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (4,), check_invariants=True)]
    state += [torch.stack([dense, dense]).to_sparse_csr(), torch.nn.Parameter(dense.to_sparse())]
    return state


def test_a_sparse_tensor_keeps_its_layout(torch):
    state = sparse_values(torch)
    assert_same(round_trip(state), state)

    with pytest.warns(tensorpack.TensorPackWarning, match="dicts of parts for 5 sparse arrays"):
        as_numpy = round_trip(state, numpy=True)
    assert (
        as_numpy[0].toarray().tolist()
        == as_numpy[4].toarray().tolist()
        == [[0, 1, 0, 0], [2, 0, 3, 0]]
    )
    assert_same(round_trip(as_numpy[2]), state[2])


def test_a_sparse_tensor_that_could_not_be_restored_is_not_saved(torch):
    tensor = torch.sparse_coo_tensor([[9]], [1.0], (4,), check_invariants=False)
    with refused("cannot_represent", "state[0] could not be restored", "found index 9"):
        saved([tensor])


def test_tensors_go_to_the_device_and_arrays_stay(torch):
    got = round_trip([torch.nn.Parameter(torch.ones(2)), np.ones(2)], device="meta")
    assert (type(got[0]), got[0].device.type) == (torch.nn.Parameter, "meta")
    assert type(got[1]) is np.ndarray
    assert tensorpack.restore(VALID / "example.tpk", device="meta")["fc.weight"].is_meta


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": "cpu", "numpy": True}])
def test_a_device_that_cannot_be_used_is_refused(torch, options):
    with refused("bad_argument", "device"):
        round_trip(1, **options)


def test_numpy_gives_arrays_and_never_imports_torch(torch, tmp_path):
    state = OrderedDict(w=torch.ones(2).bfloat16(), t=torch.int8, d=torch.device("cpu"))
    state["s"] = torch.Size([2])
    tensorpack.save(tmp_path / "a.tpk", state)
    want = OrderedDict(w=np.ones(2, ml_dtypes.bfloat16), t="int8", d="cpu", s=(2,))
    assert_same(tensorpack.restore(tmp_path / "a.tpk", numpy=True), want)
    code = "import sys, tensorpack; tensorpack.restore('a.tpk', numpy=True); print(*sys.modules)"
    modules = python(code, cwd=tmp_path).stdout.split()
    assert "numpy" in modules
    assert "torch" not in modules


def test_without_torch_the_error_points_to_numpy(torch, monkeypatch):
    file = saved(torch.ones(2))
    monkeypatch.setitem(sys.modules, "torch", None)
    with refused("missing_extra", "numpy=True"):
        tensorpack.restore(file)


def test_a_module_or_a_tensor_without_values_is_refused_with_its_path(torch):
    with refused("cannot_represent", 'state["model"] is of type Linear', "state_dict()"):
        saved({"model": torch.nn.Linear(1, 1)})
    with refused("cannot_represent", 'state["w"] is a', "meta"):
        saved({"w": torch.ones(1, device="meta")})
