"""Real runs of Lightning, stopped and resumed."""

import enum
from argparse import Namespace
from datetime import timedelta

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.plugins import AsyncCheckpointIO
from omegaconf import DictConfig, OmegaConf

import tensorpack
from tensorpack.lightning import CheckpointIO
from tests.support import refused
from tests.values.same import assert_same

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning"),
]


class Act(enum.Enum):
    RELU = 1
    GELU = 2


CLASSES = [Act, DictConfig, Namespace, torch.nn.GELU]
CONFIG = {"data": {"width": 4}, "model": {"width": "${data.width}", "act": Act.GELU}}
SETTINGS = {
    "enum": Act.GELU,
    "class": torch.nn.GELU,
    "namespace": Namespace(every=timedelta(minutes=5)),
    "config": OmegaConf.create(CONFIG),
    "part of a config": OmegaConf.create(CONFIG).model,
}


def model_class(package):
    class Model(package.LightningModule):
        def __init__(self, settings):
            super().__init__()
            self.save_hyperparameters(logger=False)
            torch.manual_seed(0)
            layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)]
            self.layers = torch.nn.Sequential(*layers)

        def training_step(self, batch):
            loss = self.layers(batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.1)
            return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])]

    return Model


Model = model_class(lightning.pytorch)


def fit(model, epochs, folder, plugin, package=lightning.pytorch, extras=(), **options):
    keeper = package.callbacks.ModelCheckpoint(folder, monitor="loss", save_last=True)
    trainer = package.Trainer(
        max_epochs=epochs,
        plugins=plugin and [plugin],
        callbacks=[keeper, *extras],
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    data = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
    trainer.fit(model, torch.utils.data.DataLoader(data, 4), **options)
    return model.state_dict(), trainer.optimizers[0].state_dict()["state"], trainer.global_step


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return fit(Model(None), 4, tmp_path_factory.mktemp("unbroken"), None)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_resumed_run_is_bit_identical(name, unbroken, tmp_path):
    def extras():
        return [callbacks.Timer(timedelta(hours=1)), callbacks.EarlyStopping("loss", patience=9)]

    plugin = CheckpointIO(CLASSES)
    last = tmp_path / "last.ckpt"
    fit(Model(SETTINGS[name]), 2, tmp_path, plugin, extras=extras())
    resumed = fit(Model(SETTINGS[name]), 4, tmp_path, plugin, extras=extras(), ckpt_path=last)
    assert_same(resumed, unbroken)
    assert len(list(tmp_path.iterdir())) == 2  # the best and the last
    assert tensorpack.read(last)["state_dict.layers.0.weight"].shape == (8, 4)
    settings = tensorpack.restore(last, classes=CLASSES)["hyper_parameters"]["settings"]
    assert (type(settings), settings) == (type(SETTINGS[name]), SETTINGS[name])


@pytest.mark.parametrize(
    ("first", "package"),
    [
        (lambda: None, lightning.pytorch),
        (lambda: AsyncCheckpointIO(CheckpointIO()), lightning.pytorch),
        (CheckpointIO, pytorch_lightning),
    ],
    ids=["from torch.save", "async", "pytorch_lightning"],
)
def test_other_set_ups_resume_too(first, package, unbroken, tmp_path):
    model = model_class(package)
    fit(model(SETTINGS["config"]), 2, tmp_path, first(), package)
    last = tmp_path / "last.ckpt"
    resumed = fit(model(None), 4, tmp_path, CheckpointIO(CLASSES), package, ckpt_path=last)
    assert_same(resumed, unbroken)


def test_a_config_that_is_all_the_hyperparameters_comes_back(tmp_path):
    model = Model(None)
    model._set_hparams(SETTINGS["config"])
    fit(model, 1, tmp_path, CheckpointIO())
    checkpoint = CheckpointIO(CLASSES).load_checkpoint(tmp_path / "last.ckpt")
    assert checkpoint["hparams_type"] is DictConfig
    assert checkpoint["hyper_parameters"].model.width == 4


def test_a_hyperparameter_that_is_code_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(tensorpack.TensorPackWarning, match="hyper_parameters.settings"):
        fit(Model(torch.nn.functional.gelu), 1, tmp_path, CheckpointIO())
    assert tensorpack.restore(tmp_path / "last.ckpt")["hyper_parameters"] == {}


def test_a_damaged_checkpoint_is_not_resumed(tmp_path):
    fit(Model(None), 1, tmp_path, CheckpointIO())
    last = tmp_path / "last.ckpt"
    data = bytearray(last.read_bytes())
    data[-1] ^= 1
    last.write_bytes(data)
    with refused("damaged_tensor", last):
        fit(Model(None), 2, tmp_path, CheckpointIO(), ckpt_path=last)


def test_fabric_saves_and_loads_behind_a_url():
    fabric = lightning.Fabric(accelerator="cpu", plugins=[CheckpointIO()])
    saved, loaded = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    fabric.save("memory://fabric/a.ckpt", {"model": saved, "step": 7})
    assert fabric.load("memory://fabric/a.ckpt", {"model": loaded}) == {"step": 7}
    assert_same(loaded.state_dict(), saved.state_dict())
