"""OmegaConf's containers, saved or from a pickle."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from omegaconf import DictConfig, ListConfig, OmegaConf

import tensorpack
from tests.values.same import assert_same, round_trip, saved
from tests.values.test_sources import unpickled, warns_of
from tests.values.test_training_values import Task

pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")

CLASSES = [DictConfig, ListConfig, Task]
CONTENT = {
    "lr": 0.01,
    "model": {"lr": "${lr}", "dims": [8, {"n": None}], 3: b"x"},
    "seed": "???",
    "out": Path("runs"),
    "task": Task.MASKED,
    "steps": list(range(100)),
}


@dataclass
class Schema:
    size: int | str = 3
    inner: dict[str, int] | None = None
    names: list[str] = field(default_factory=lambda: ["a"])


@pytest.fixture(params=[round_trip, unpickled])
def read(request):
    return request.param


def test_a_listed_config_comes_back_with_its_interpolations(read):
    config = read(OmegaConf.create(CONTENT), classes=CLASSES)
    assert_same(OmegaConf.to_container(config), CONTENT)
    config.lr = 0.5
    assert config.model.lr == 0.5


def test_otherwise_it_is_its_content_with_one_warning(read):
    with warns_of("1 class that is not listed in classes: omegaconf.dictconfig.DictConfig"):
        assert_same(read(OmegaConf.create(CONTENT), classes=[Task]), CONTENT)


def test_a_part_of_a_config_still_finds_what_it_refers_to(read):
    config = OmegaConf.create(CONTENT)
    model, steps = read([config.model, config.steps], classes=CLASSES)
    assert (model.lr, type(steps), steps) == (0.01, ListConfig, CONTENT["steps"])


def test_a_structured_config_is_its_values(read):
    got = read(OmegaConf.structured(Schema), classes=CLASSES)
    assert OmegaConf.to_container(got) == {"size": 3, "inner": None, "names": ["a"]}


def test_nothing_from_the_environment_reaches_the_file(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    config = OmegaConf.create({"log": {"token": "${oc.env:TOKEN}"}})
    assert config.log.token == "hunter2"
    assert b"hunter2" not in saved([config, config.log]).getvalue()


def test_pack_makes_metadata_of_a_pickled_configs_values():
    packed = io.BytesIO()
    config = OmegaConf.create({"lr": 0.01, "model": {"dims": [8, 16]}})
    tensorpack.pack(io.BytesIO(pickle.dumps({"cfg": config})), packed)
    metadata = tensorpack.read(packed).metadata
    ours = {key: value for key, value in metadata.items() if key.startswith("cfg")}
    assert ours == {"cfg.lr": 0.01, "cfg.model.dims": [8, 16]}


def test_an_update_of_a_part_is_what_comes_back(tmp_path):
    path = tmp_path / "a.tpk"
    tensorpack.save(path, {"model": OmegaConf.create({"a": 1, "b": {"c": "${a}", "d": 2}}).b})
    tensorpack.update(path, {"model.d": 5})
    assert tensorpack.restore(path, classes=CLASSES)["model"] == {"c": 1, "d": 5}
