"""An ONNX model's linear weights are as nn.Linear has them, wherever they have its names."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorpack
from tests.layouts.support import LAYOUTS, messages, noise
from tests.support import all_facts, refused

MODEL = LAYOUTS / "onnx_legacy_lstm.onnx"
NAME = "proj.weight"  # a MatMul's, of 20×20


def stored():
    return tensorpack.load(MODEL)[NAME]


@pytest.mark.parametrize("target", ["out.pt", "out.safetensors"])
@pytest.mark.parametrize("packed_with", [None, {}, {"names": "layer"}, {"include": "proj.*"}])
def test_pytorchs_files_get_out_by_in(target, packed_with):
    source = MODEL
    if packed_with is not None:
        tensorpack.pack(MODEL, source := "model.tpk", **packed_with)
    assert "Transposed 1 linear weight" in messages(tensorpack.unpack(source, target))
    assert np.array_equal(tensorpack.load(target)[NAME], stored().T)
    assert "No tensor differs" in messages(tensorpack.unpack(target, "new.onnx", into=MODEL))


def test_other_targets_and_names_keep_the_models_orientation():
    tensorpack.unpack(MODEL, "a.npz")
    tensorpack.unpack(MODEL, "b.pt", layout="stored")
    tensorpack.unpack(MODEL, "c.pt", names="source")
    for path, name in [("a.npz", NAME), ("b.pt", NAME), ("c.pt", "onnx::MatMul_136")]:
        assert np.array_equal(tensorpack.load(path)[name], stored())
    assert "No tensor differs" in messages(tensorpack.unpack("c.pt", "new.onnx", into=MODEL))


@pytest.mark.parametrize("training", [0, 0.02, 0.2])
def test_a_matrix_that_plainly_fits_the_other_way_round_is_refused(training):
    tuned = stored() + np.float32(training) * noise(20, 20)
    tensorpack.write("tuned.tpk", {NAME: tuned})
    tensorpack.unpack("tuned.tpk", "old.pt")
    with refused("cannot_represent", NAME, "--layout stored"):
        tensorpack.unpack("old.pt", "new.onnx", into=MODEL)
    tensorpack.unpack("old.pt", "new.onnx", into=MODEL, layout="stored")
    assert np.array_equal(tensorpack.load("new.onnx")[NAME], tuned)

    np.savez("state.npz", **{NAME: tuned.T})
    with refused("cannot_represent", NAME, "--layout torch"):
        tensorpack.unpack("state.npz", "new.onnx", into=MODEL)


@pytest.mark.parametrize("weight", [noise(20, 20), np.eye(20, dtype="f"), np.zeros((20, 20), "f")])
def test_a_matrix_that_fits_neither_way_is_taken_as_pytorchs(weight):
    tensorpack.write("new.tpk", {NAME: weight})
    tensorpack.unpack("new.tpk", "new.pt")
    tensorpack.unpack("new.pt", "new.onnx", into=MODEL)
    assert np.array_equal(tensorpack.load("new.onnx")[NAME], weight.T)


def test_a_file_that_says_its_orientation_is_believed():
    tensorpack.pack(MODEL, "torch.tpk", layout="torch", include="proj.*")
    assert "No tensor differs" in messages(tensorpack.unpack("torch.tpk", "new.onnx", into=MODEL))


def test_another_exporters_model_gets_layer_names_and_torchs_flattening():
    """This is how a model from TensorFlow looks."""
    nodes = [
        helper.make_node("Conv", ["x", "conv1_w_0", "conv1_b_0"], ["a"]),
        helper.make_node("Transpose", ["a"], ["b"], perm=[0, 2, 3, 1]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("MatMul", ["c", "m/fc/MatMul/Read:0"], ["d"], name="fc"),
        helper.make_node("Add", ["d", "m/fc/BiasAdd/Read:0"], ["y"], name="add"),
    ]
    arrays = {"conv1_w_0": noise(2, 1, 1, 1), "conv1_b_0": noise(2)}
    arrays |= {"m/fc/MatMul/Read:0": noise(24, 5), "m/fc/BiasAdd/Read:0": noise(5)}
    initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], [], initializers)), "m.onnx")

    with refused("bad_argument", "--flatten fc=CxHxW"):
        tensorpack.load("m.onnx", layout="torch")
    want = {"conv1.weight": noise(2, 1, 1, 1), "conv1.bias": noise(2), "fc.bias": noise(5)}
    want["fc.weight"] = noise(24, 5).reshape(3, 4, 2, 5).transpose(3, 2, 0, 1).reshape(5, 24)
    got = tensorpack.load("m.onnx", layout="torch", flatten={"fc": (2, 3, 4)})
    assert all_facts(got) == all_facts(want)


@pytest.mark.torch
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("packed_with", [None, {}, {"compress": True, "order": "F"}])
def test_every_call_of_the_torch_bridge_gives_out_by_in(packed_with, mmap):
    import torch

    import tensorpack.torch

    source = MODEL
    if packed_with is not None:
        tensorpack.pack(MODEL, source := "model.tpk", **packed_with)
    want = torch.from_numpy(stored().T)
    tensors = tensorpack.torch.load_file(source, mmap=mmap)
    assert torch.equal(tensors[NAME], want)
    assert tensors[NAME].is_contiguous()
    assert torch.equal(tensors["onnx::MatMul_136"], want.T)
    with tensorpack.torch.safe_open(source) as file:
        assert torch.equal(file.get_tensor(NAME), want)
        assert torch.equal(file.get_slice(NAME)[2:5, 1], want[2:5, 1])
    model = torch.nn.ModuleDict({"proj": torch.nn.Linear(20, 20)})
    tensorpack.torch.load_model(model, source, strict=False, assign=mmap, mmap=mmap)
    assert torch.equal(model["proj"].weight, want)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_module_gives_its_own_state_dict_and_takes_a_tuned_one(dynamo):
    import onnxruntime
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(9, 4)
            self.up = nn.ConvTranspose1d(4, 4, 2, groups=2)
            self.plain = nn.InstanceNorm1d(4)
            self.slope = nn.PReLU(4)
            self.rnn = nn.RNN(4, 2, nonlinearity="relu", bidirectional=True)
            self.lstm = nn.LSTM(4, 48, num_layers=2)  # Only its first matrix is a small one.
            self.down = nn.Linear(48, 4, bias=False)
            self.attend = nn.MultiheadAttention(4, 2)
            self.norm = nn.LayerNorm(4)

        def forward(self, words):
            x = self.slope(self.plain(self.up(self.words(words).transpose(1, 2)))).permute(2, 0, 1)
            x = self.down(self.lstm(self.rnn(x)[0])[0])
            return self.norm(self.attend(x, x, x)[0])

    def randomized(seed):
        torch.manual_seed(seed)
        network = Network().eval()
        if dynamo:  # This exporter unrolls a plain RNN, so the graph has no such layer.
            network.rnn = nn.GRU(4, 2, bidirectional=True)
        for parameter in network.parameters():
            nn.init.normal_(parameter, std=0.5)
        return network

    network, tuned, words = randomized(0), randomized(1), torch.tensor([[1, 5, 2], [3, 3, 8]])
    torch.onnx.export(network, (words,), "m.onnx", dynamo=dynamo, input_names=["words_in"])
    want = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    assert all_facts(tensorpack.load("m.onnx", layout="torch")) == all_facts(want)

    torch.save(tuned.state_dict(), "tuned.pt")
    tensorpack.unpack("tuned.pt", "new.onnx", into="m.onnx", layout="torch")
    (got,) = onnxruntime.InferenceSession("new.onnx").run(None, {"words_in": words.numpy()})
    np.testing.assert_allclose(got, tuned(words).detach(), atol=1e-4)
