"""The examples of docs/training.md run, and its recipe for transformers resumes a run."""

import pytest
import torch
import transformers

from tests.pages import follow, read_page
from tests.values.same import assert_same

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning"),
]


def trained(trainer_class, folder, resume_from=None):
    torch.manual_seed(0)
    sizes = {"vocab_size": 9, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(9, (32, 4))]
    arguments = transformers.TrainingArguments(folder, max_steps=4, save_steps=2, use_cpu=True)
    trainer_class(model, arguments, train_dataset=data).train(resume_from)
    return model.state_dict()


def test_the_examples_run_and_the_recipe_resumes_bit_identically(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = follow(read_page("docs/training.md"))["Trainer"]
    unbroken = trained(recipe, "first")
    assert (tmp_path / "first/checkpoint-2/optimizer.tpk").exists()
    assert not (tmp_path / "first/checkpoint-2/optimizer.pt").exists()
    assert_same(trained(recipe, "second", "first/checkpoint-2"), unbroken)
