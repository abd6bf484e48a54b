"""`tensorpack.torch`, on small modules and on two published models."""

import io
import tracemalloc
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tensorpack
from tensorpack._tensor import slabs
from tensorpack._tpk.writing import compress
from tensorpack.torch import load_file, load_model, safe_open, save_file, save_model
from tests.formats.pytorch.test_pytorch_with_torch import TYPES, random_tensor, torch_facts
from tests.support import refused
from tests.values.same import assert_same

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def state(tensors):
    return {name: torch_facts(tensor) for name, tensor in tensors.items()}


def language_model(torch, tied=True):
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
    if tied:
        model[1].weight = model[0].weight
    return model


def test_every_type_and_layout_comes_back(torch, tmp_path):
    tensors = {name: random_tensor(torch, name, 24).reshape(4, 6).T[::2] for name in TYPES}
    tensors |= {
        "scalar": torch.tensor(2, dtype=torch.bfloat16),
        "none": torch.ones(0, 2).bfloat16(),
    }
    save_file(tensors, tmp_path / "a.tpk", metadata={"format": "pt"})
    assert list(state(load_file(tmp_path / "a.tpk")).items()) == list(state(tensors).items())
    assert tensorpack.read(tmp_path / "a.tpk").metadata == {"format": "pt"}


def test_a_strided_bfloat16_tensor_is_not_copied(torch, tmp_path):
    tensor = torch.ones(4096, 4096, dtype=torch.bfloat16).T
    save_file({"w": tensor[:2]}, tmp_path / "a.tpk")  # so that imports are not counted
    tracemalloc.start()
    try:
        save_file({"w": tensor}, tmp_path / "a.tpk")
        saving = tracemalloc.get_traced_memory()[1]
        load_file(tmp_path / "a.tpk")
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < tensor.nbytes / 3
    assert loading < tensor.nbytes * 1.3


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_ties_come_back_tied_on_the_device(torch, device, tmp_path):
    save_model(language_model(torch), tmp_path / "a.tpk")
    found = load_file(tmp_path / "a.tpk", device=device)
    assert found["0.weight"] is found["1.weight"]
    assert found["0.weight"].device.type == device


def test_one_name_of_a_tie_is_enough(torch, tmp_path):
    save_file({"1.weight": torch.ones(5, 3)}, tmp_path / "a.tpk")
    assert load_model(model := language_model(torch), tmp_path / "a.tpk") == ([], [])
    assert model[0].weight.eq(1).all()


def test_different_values_for_a_tie_are_reported(torch, tmp_path):
    save_model(language_model(torch, tied=False), tmp_path / "a.tpk")
    with pytest.raises(RuntimeError, match=r"different in the file: 1\.weight"):
        load_model(language_model(torch), tmp_path / "a.tpk")
    assert load_model(language_model(torch), tmp_path / "a.tpk", strict=False) == ([], ["1.weight"])


def test_strict_names_what_does_not_fit(torch, tmp_path):
    save_file({"weight": torch.ones(2, 2), "extra": torch.ones(1)}, tmp_path / "a.tpk")
    with pytest.raises(RuntimeError, match="missing: bias; unexpected: extra"):
        load_model(torch.nn.Linear(2, 2), tmp_path / "a.tpk")


def test_a_type_that_torch_lacks_is_refused(torch, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"words": ["a"]})
    with refused("cannot_represent", "words", "string"):
        load_file(tmp_path / "a.tpk")


def float4_values(*values):
    return np.array(values, np.float32).astype(ml_dtypes.float4_e2m1fn)


def test_float4_is_loaded_in_pairs_with_the_first_in_the_low_bits(torch, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"w": float4_values([0.5, 1, -6, 0], [2, 3, 4, 6])})
    pairs = load_file(tmp_path / "a.tpk")["w"]
    assert pairs.dtype == torch.float4_e2m1fn_x2
    assert pairs.view(torch.uint8).tolist() == [[0x21, 0x0F], [0x54, 0x76]]


def test_float4_that_does_not_come_in_pairs_is_refused(torch, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"w": float4_values([1, 2, 3], [1, 2, 3])})
    with refused("cannot_represent", "'w'", "even"):
        load_file(tmp_path / "a.tpk")


def module_with_views(torch, whole, part):
    """A module whose parameter and buffer are the given views of one 4x6 tensor."""
    memory = torch.rand(4, 6)
    module = torch.nn.Module()
    module.whole = torch.nn.Parameter(whole(memory))
    module.register_buffer("part", part(memory))
    return module


def test_a_buffer_that_is_a_slice_of_a_parameter_is_loaded_through_it(torch, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    saved, model = (module_with_views(torch, lambda m: m, lambda m: m[1:, ::2]) for _ in range(2))
    safetensors.save_model(saved, tmp_path / "a.safetensors")
    assert list(load_file(tmp_path / "a.safetensors")) == ["whole"]
    assert load_model(model, tmp_path / "a.safetensors") == ([], [])
    assert state(model.state_dict()) == state(saved.state_dict())


@pytest.mark.parametrize(
    ("whole", "part"),
    [(lambda m: m[:2], lambda m: m[1:3]), (lambda m: m[:, ::2], lambda m: m[1])],
    ids=["sticks out", "lies in the gaps"],
)
def test_a_buffer_that_a_parameter_only_partly_covers_is_missing(torch, tmp_path, whole, part):
    model = module_with_views(torch, whole, part)
    save_file({"whole": model.whole}, tmp_path / "a.tpk")
    assert load_model(model, tmp_path / "a.tpk", strict=False) == (["part"], [])


def module_like(torch, tensors, tie):
    """A module of zeros with these names, in which the two names of `tie` share a parameter."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        *path, last = name.split(".")
        module = root
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        if last in ("weight", "bias"):
            module.register_parameter(last, torch.nn.Parameter(torch.zeros_like(tensor)))
        else:
            module.register_buffer(last, torch.zeros_like(tensor))
    if tie:
        root.add_module(tie[0], torch.nn.Module())
        getattr(root, tie[0]).weight = root.get_parameter(tie[1])
    return root


@pytest.mark.network
@pytest.mark.parametrize(
    ("repository", "tie"),
    [
        ("timm/resnet18.a1_in1k", None),
        ("distilbert/distilgpt2", ("lm_head", "transformer.wte.weight")),
    ],
)
def test_a_published_model_has_the_same_state_after_a_round_trip(torch, repository, tie, tmp_path):
    path = pytest.importorskip("huggingface_hub").hf_hub_download(repository, "model.safetensors")
    published = pytest.importorskip("safetensors.torch").load_file(path)
    first, second = module_like(torch, published, tie), module_like(torch, published, tie)
    assert load_model(first, path) == ([], [])
    save_model(first, tmp_path / "a.tpk")
    assert load_model(second, tmp_path / "a.tpk") == ([], [])
    after = second.state_dict()
    assert list(after) == list(first.state_dict())
    assert all(torch_facts(after[name]) == torch_facts(t) for name, t in published.items())
    assert (tmp_path / "a.tpk").stat().st_size < 1.001 * sum(t.nbytes for t in published.values())
    if tie:
        found = load_file(tmp_path / "a.tpk")
        assert found[f"{tie[0]}.weight"] is found[tie[1]]
    (tmp_path / "a.tpk").unlink()


@dataclass
class Recipe:
    margin: int


@pytest.mark.filterwarnings("error")
def test_a_modules_extra_state_comes_back(torch, tmp_path):
    class Scaled(torch.nn.Linear):
        def __init__(self, margin):
            super().__init__(2, 2)
            self.extra = {"amax": torch.full((2,), margin), "recipe": Recipe(margin), "none": None}

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    saved, fresh = (torch.nn.Sequential(Scaled(margin)) for margin in (3, 0))
    save_model(saved, tmp_path / "m.tpk")
    assert load_model(fresh, tmp_path / "m.tpk") == ([], [])
    assert_same(fresh[0].extra, saved[0].extra)
    assert torch.equal(fresh[0].weight, saved[0].weight)


def test_a_pickled_modules_buffer_outside_its_state_dict_is_loaded(torch, tmp_path):
    saved, fresh = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    saved.register_buffer("mean", torch.ones(2), persistent=False)
    fresh.register_buffer("mean", torch.zeros(2), persistent=False)
    torch.save(saved, tmp_path / "m.pt")
    assert load_model(fresh, tmp_path / "m.pt") == ([], [])
    assert fresh.mean.tolist() == [1, 1]


# Loading with no second copy, and from mappings.


def network(torch, seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(30, 40), torch.nn.BatchNorm1d(40), torch.nn.GRU(40, 2)
    )
    model[1].running_mean.normal_()
    return model


def written(torch, model, path):
    """A model's state in the format that `path` names."""
    if path.suffix == ".pt":
        torch.save(model.state_dict(), path)
    elif path.suffix == ".safetensors":
        pytest.importorskip("safetensors.torch").save_file(model.state_dict(), path)
    else:
        save_model(model, path, compress=path.stem == "small")
    return path


FILES = ["model.tpk", "small.tpk", "model.pt", "model.safetensors"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("how", ["copy", "cast", "assign", "map", "meta", "url", "file object"])
def test_every_way_of_loading_gives_the_saved_model(torch, tmp_path, monkeypatch, name, how):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1000)
    saved, model = network(torch, 0), network(torch, 1)
    where = written(torch, saved, tmp_path / name)
    if how == "url":
        pytest.importorskip("fsspec").filesystem("memory").pipe(name, where.read_bytes())
    where = {"url": f"memory://{name}", "file object": io.BytesIO(where.read_bytes())}.get(
        how, where
    )
    model = model.to({"meta": "meta", "cast": torch.float64}.get(how, "cpu"))
    weight = model[0].weight
    assign = how in ("assign", "map")
    assert load_model(model, where, assign=assign, mmap=how == "map") == ([], [])
    assert (model[0].weight is weight) == (not assign and how != "meta")
    expected = saved.double() if how == "cast" else saved
    assert state(model.state_dict()) == state(expected.state_dict())
    inputs = torch.ones(3, 30, dtype=model[0].weight.dtype)
    assert torch.equal(model(inputs)[0], expected(inputs)[0])
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("name", ["model.tpk", "small.tpk", "model.pt"])
@pytest.mark.parametrize("options", [{}, {"assign": True, "mmap": True}], ids=str)
def test_damage_leaves_the_model_untouched(torch, tmp_path, name, options):
    saved, model = network(torch, 0), network(torch, 1)
    path = written(torch, saved, tmp_path / name)
    data = bytearray(path.read_bytes())
    data[data.rindex(saved[2].bias_hh_l0.detach().numpy().tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(tensorpack.TensorPackError, match=r"damaged|checksum"):
        load_model(model, path, **options)
    assert state(model.state_dict()) == state(network(torch, 1).state_dict())


def test_a_faulty_writers_stream_leaves_the_model_untouched(torch, tmp_path, monkeypatch):
    """The stream is cut before its checksums are worked out, so only inflating it shows that."""
    store = compress._store
    monkeypatch.setattr(compress, "_store", lambda *arguments: store(*arguments)[:-1])
    tensors = {"bias": torch.zeros(1), "weight": torch.zeros(1, 10_000, dtype=torch.uint8)}
    save_file(tensors, tmp_path / "a.tpk", compress=True)
    model = torch.nn.Module()
    for name, tensor in tensors.items():
        model.register_buffer(name, tensor + 7)
    with refused("bad_stream", "'weight'"):
        load_model(model, tmp_path / "a.tpk")
    assert model.bias.item() == 7


@pytest.mark.parametrize("tied_in_file", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_assigning_keeps_the_models_own_ties(torch, tmp_path, tied, tied_in_file):
    weight = torch.ones(5, 3)
    second = weight if tied_in_file else weight.clone()
    save_file({"0.weight": weight, "1.weight": second}, tmp_path / "m.tpk")
    model = language_model(torch, tied)
    load_model(model, tmp_path / "m.tpk", assign=True, mmap=True)
    assert (model[0].weight is model[1].weight) == tied
    assert (model[0].weight.data_ptr() == model[1].weight.data_ptr()) == tied


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_modules_own_way_of_loading_is_followed(torch, tmp_path, device):
    def from_old_name(module, state, prefix, *_):
        state[f"{prefix}weight"] = state.pop(f"{prefix}kernel").T

    model = torch.nn.Sequential(torch.nn.Linear(2, 3, device=device))
    model[0].register_load_state_dict_pre_hook(from_old_name)
    kernel = torch.arange(6.0).reshape(2, 3)
    save_file({"0.kernel": kernel, "other": kernel + 1}, tmp_path / "m.tpk")
    assert load_model(model, tmp_path / "m.tpk", strict=False) == (["0.bias"], ["other"])
    assert torch.equal(model[0].weight, kernel.T)
    assert model[0].bias.device.type == device


@pytest.mark.parametrize("name", FILES)
def test_a_mapped_tensor_is_writable_and_the_file_stays(torch, tmp_path, name):
    saved = network(torch, 0)
    path = written(torch, saved, tmp_path / name)
    before = path.read_bytes()
    tensors = load_file(path, names="0.weight", mmap=True)
    assert state(tensors) == state({"0.weight": saved[0].weight.detach()})
    tensors["0.weight"].zero_()
    assert path.read_bytes() == before
    with refused("bad_argument", "mmap=True"):
        load_file(io.BytesIO(before), mmap=True)
    with refused("not_found", "0.weight"):
        load_file(path, names=["weight"])


@pytest.mark.parametrize("name", FILES)
def test_safe_open_reads_tensors_and_slices_of_any_source(torch, tmp_path, name):
    saved = network(torch, 0).bfloat16()
    weight = saved[0].weight.detach()
    with safe_open(written(torch, saved, tmp_path / name)) as file:
        assert (sorted(file.keys()), file.metadata()) == (sorted(saved.state_dict()), {})
        assert torch_facts(file.get_tensor("0.weight")) == torch_facts(weight)
        part = file.get_slice("0.weight")
        assert (part.get_shape(), part.get_dtype()) == ([40, 30], "BF16")
        for index in (np.s_[2:9:3], np.s_[:, 5], np.s_[..., -2:], np.s_[1, 2]):
            assert torch_facts(part[index]) == torch_facts(weight[index])
    assert safe_open(tmp_path / name, "np").get_tensor("0.bias").dtype == ml_dtypes.bfloat16
    with refused("bad_argument", "flax"):
        safe_open(tmp_path / name, "flax")


@pytest.mark.parametrize(
    ("name", "call", "most_megabytes"),
    [
        *((name, "load_model(model, path)", 40) for name in FILES),
        ("model.tpk", "load_model(model, path, assign=True, mmap=True)", 1),
        ("model.safetensors", "load_file(path, mmap=True)", 1),
        ("model.tpk", "tensorpack.restore(path, mmap=True)", 1),
        ("model.tpk", "load_file(path, 'meta')", 80),
        ("model.tpk", "tensorpack.restore(path, device='meta')", 80),
    ],
)
def test_no_second_copy_is_held(torch, tmp_path, monkeypatch, name, call, most_megabytes):
    monkeypatch.setattr("tensorpack._io.local.cores", lambda: 1)
    model = torch.nn.ParameterList([torch.ones(size, 1000, 250) for size in (60, 30, *[4] * 20)])
    path = written(torch, model, tmp_path / name)
    run = partial(eval, call, globals(), {"model": model, "path": path})
    run()  # This does the imports.
    tracemalloc.start()
    try:
        run()
        assert tracemalloc.get_traced_memory()[1] < most_megabytes * 1e6  # of 170
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["lazy", "scripted", "weight_norm", "shared"])
def test_modules_that_keep_their_tensors_in_other_ways_are_filled(torch, tmp_path, kind):
    def make():
        layer = torch.nn.Linear(3, 3)
        if kind == "weight_norm":
            return torch.nn.Sequential(torch.nn.utils.parametrizations.weight_norm(layer))
        if kind == "scripted":
            return torch.jit.script(torch.nn.Sequential(layer))
        return torch.nn.Sequential(*[layer] * (2 if kind == "shared" else 1))

    saved = make()
    model = torch.nn.Sequential(torch.nn.LazyLinear(3)) if kind == "lazy" else make()
    save_model(saved, tmp_path / "m.tpk")
    assert load_model(model, tmp_path / "m.tpk") == ([], [])
    assert torch.equal(model(torch.ones(3)), saved(torch.ones(3)))
