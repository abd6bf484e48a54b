"""torchao's quantized weights, through each way to save a model."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torchao import quantization

import tensorpack
from tensorpack.distributed import StorageReader, StorageWriter
from tests.support import refused

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning"),
]

INPUT = torch.linspace(-1, 1, 128).reshape(2, 64)
WEIGHT_ONLY = quantization.Int8WeightOnlyConfig
DYNAMIC = quantization.Int8DynamicActivationInt8WeightConfig


def quantized(seed, config=WEIGHT_ONLY):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32))
    quantization.quantize_(model, config())
    return model


def by_like(saved, model, path):
    tensorpack.save(path, saved.state_dict(), background=True).result()
    model.load_state_dict(tensorpack.restore(path, like=model.state_dict()))


def from_a_pickle(saved, model, path):
    torch.save(saved.state_dict(), path)
    model.load_state_dict(tensorpack.restore(path, like=model.state_dict()))


def by_load_model(saved, model, path):
    tensorpack.torch.save_model(saved, path)
    assert tensorpack.torch.load_model(model, path) == ([], [])


def by_dcp(saved, model, path):
    dcp.async_save(saved.state_dict(), storage_writer=StorageWriter(path), no_dist=True).result()
    tensorpack.verify(path)
    dcp.load(model.state_dict(), storage_reader=StorageReader(path))


def from_a_stock_folder(saved, model, path):
    dcp.save(saved.state_dict(), checkpoint_id=path)
    tensorpack.verify(path)
    dcp.load(model.state_dict(), storage_reader=StorageReader(path))


def from_a_packed_folder(saved, model, path):
    dcp.save(saved.state_dict(), storage_writer=StorageWriter(path))
    tensorpack.pack(path, f"{path}.tpk", tree=True)
    dcp.load(model.state_dict(), storage_reader=StorageReader(f"{path}.tpk"))


@pytest.mark.parametrize("config", [WEIGHT_ONLY, DYNAMIC])
@pytest.mark.parametrize(
    "move",
    [by_like, from_a_pickle, by_load_model, by_dcp, from_a_stock_folder, from_a_packed_folder],
)
def test_a_quantized_model_gives_the_same_bits(move, config, tmp_path):
    saved, model = quantized(0, config), quantized(1, config)
    assert not torch.equal(model(INPUT), saved(INPUT))
    move(saved, model, tmp_path / "saved")
    assert torch.equal(model(INPUT), saved(INPUT))


def test_the_class_comes_back_only_if_it_is_listed(tmp_path):
    weight = quantized(0)[0].weight
    tensorpack.save(tmp_path / "a.tpk", weight)
    with pytest.warns(tensorpack.TensorPackWarning, match="not listed in classes.*Int8Tensor"):
        assert torch.equal(tensorpack.restore(tmp_path / "a.tpk")["qdata"], weight.qdata)
    got = tensorpack.restore(tmp_path / "a.tpk", classes=[type(weight)])
    assert type(got) is type(weight) and isinstance(got, torch.nn.Parameter)
    assert torch.equal(got.dequantize(), weight.dequantize())


def test_it_is_never_built_around_plain_values_in_place_of_its_settings(tmp_path):
    weight = quantized(0, DYNAMIC)[0].weight
    tensorpack.save(tmp_path / "a.tpk", weight)
    with refused("bad_argument", "MappingType", "PerRow", "List those in classes too"):
        tensorpack.restore(tmp_path / "a.tpk", classes=[type(weight)])


def test_a_model_that_is_not_quantized_is_told_so(tmp_path):
    dcp.save(quantized(0).state_dict(), storage_writer=StorageWriter(tmp_path))
    state = torch.nn.Sequential(torch.nn.Linear(64, 32)).state_dict()
    with pytest.raises(dcp.CheckpointException, match="Quantize the model as it was"):
        dcp.load(state, storage_reader=StorageReader(tmp_path))
