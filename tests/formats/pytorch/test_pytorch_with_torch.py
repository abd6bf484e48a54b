"""Files that torch writes, read as torch reads them, and files that we write, read by torch."""

import io
import pickle
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorpack
from tests.formats.pytorch.test_pytorch import old_tar, packed, view
from tests.support import all_facts, facts, peak_megabytes

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]
TYPES = [
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "int8"),
    *("int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float8_e4m3fn"),
    *("float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def torch_facts(tensor):
    """`facts`, by torch's own means."""
    import torch

    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    raw = dense.reshape(-1).view(torch.uint8).numpy().tobytes() if dense.numel() else b""
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), raw


def saved(torch, value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    file.seek(0)
    return file


def leaves(value, path=()):
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, str(key)))
    else:
        yield ".".join(path), value


def random_tensor(torch, name, count, seed=0):
    dtype = getattr(torch, name)
    raw = np.random.default_rng(seed).integers(0, 2 if name == "bool" else 256, count * 16, "u1")
    return torch.from_numpy(raw).view(dtype)[:count].clone()


@settings(max_examples=150)
@given(data=st.data())
def test_any_nest_of_views_is_read_as_torch_reads_it(torch, data):
    zipped = data.draw(st.booleans())
    # torch cannot load its newer types from its older format.
    kinds = st.sampled_from(TYPES if zipped else TYPES[:12])
    bases = [random_tensor(torch, data.draw(kinds), 200, seed) for seed in range(2)]

    @st.composite
    def views(draw):
        axes = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), max_size=4))
        base = bases[draw(st.integers(0, 1))]
        tensor = base.as_strided(
            [n for n, _ in axes], [s for _, s in axes], draw(st.integers(0, 9))
        )
        wrap = draw(st.sampled_from(["view", "copy", "parameter"]))
        if wrap == "parameter":
            return torch.nn.Parameter(tensor, requires_grad=False)
        return tensor.clone() if wrap == "copy" else tensor

    keys = st.text("abé", min_size=1, max_size=3) | st.integers(0, 9)
    nests = st.recursive(
        views(),
        lambda x: st.lists(x, max_size=3) | st.tuples(x) | st.dictionaries(keys, x, max_size=3),
        max_leaves=6,
    )
    file = saved(
        torch,
        {"root": data.draw(nests)},
        _use_new_zipfile_serialization=zipped,
        pickle_protocol=data.draw(st.integers(2, 5)),
    )
    want = {name: torch_facts(t) for name, t in leaves(torch.load(file, weights_only=False))}
    assert list(all_facts(tensorpack.load(file)).items()) == list(want.items())


@settings(max_examples=80)
@given(
    layout=st.sampled_from(["coo", "csr", "csc", "bsr", "bsc"]),
    batch=st.sampled_from([(), (2,), (2, 3)]),
    tail=st.sampled_from([(), (2,)]),
    seed=st.integers(0, 99),
)
def test_sparse_tensors_become_dense(torch, layout, batch, tail, seed):
    random = np.random.default_rng(seed)
    mask = (random.random((4, 6)) < seed / 150).reshape(4, 6, *[1] * len(tail))
    dense = torch.from_numpy(np.where(mask, 1 + random.random((*batch, 4, 6, *tail)), 0))
    blocks = (2, 3) if layout[0] == "b" else None
    kind = getattr(torch, f"sparse_{layout}")
    sparse = dense.to_sparse(layout=kind, blocksize=blocks, dense_dim=len(tail))
    assert facts(tensorpack.load(saved(torch, {"s": sparse}))["s"]) == torch_facts(dense)


@settings(max_examples=60)
@given(
    name=st.sampled_from(["qint8", "quint8", "qint32", "quint4x2", "quint2x4"]),
    axis=st.sampled_from([None, 0, 1, 2]),
    seed=st.integers(0, 99),
)
def test_dequantizing_equals_torchs(torch, name, axis, seed):
    torch.manual_seed(seed)
    values, dtype = torch.randn(3, 5, 7), getattr(torch, name)
    if axis is None:
        tensor = torch.quantize_per_tensor(values, 0.013 * (seed + 1), seed % 3, dtype)
    else:
        count = values.shape[axis]
        floating = "x" in name or (name == "quint8" and seed % 2)
        zeros = torch.rand(count) if floating else torch.randint(0, 9, (count,))
        scales = torch.rand(count, dtype=torch.float32 if floating else torch.float64) / 9
        tensor = torch.quantize_per_channel(values, scales, zeros, axis, dtype)
    tensorpack.pack(saved(torch, {"w": tensor}), out := io.BytesIO(), dequantize=True)
    assert all_facts(tensorpack.load(out)) == {"w": torch_facts(tensor.dequantize())}


def quantized_model(torch):
    nn, tools = torch.nn, torch.ao.quantization
    layers = tools.QuantStub(), nn.Conv2d(2, 4, 1, groups=2), nn.Flatten(), nn.Linear(4, 3)
    model = nn.Sequential(*layers).eval()
    model.qconfig = tools.get_default_qconfig(torch.backends.quantized.engine)
    tools.prepare(model, inplace=True)(torch.randn(5, 2, 1, 1))
    return tools.convert(model)


def in_form(torch, model, form):
    if form == "script":
        torch.jit.save(torch.jit.script(model), file := io.BytesIO())
        return file
    return saved(torch, model.state_dict() if form == "state" else model)


@pytest.mark.parametrize("form", ["state", "module", "script"])
def test_a_quantized_model_gives_its_state_dict_in_every_form(torch, form, tmp_path):
    model = quantized_model(torch)
    state = {name: t for name, t in leaves(model.state_dict()) if isinstance(t, torch.Tensor)}
    file, _ = packed(in_form(torch, model, form), tmp_path)
    for name in "1.weight", "3._packed_params._packed_params.0":
        assert facts(file[name]) == torch_facts(state[name].int_repr())
        assert file.info(name).attrs["quant_scale"] == f"{name}.scale"
        assert file.info(name).attrs["quant_zero_point"] == f"{name}.zero_point"
    assert file.info("1.weight").attrs.get("groups") == (None if form == "state" else 2)
    file, _ = packed(in_form(torch, model, form), tmp_path, dequantize=True)
    floats = {name: t.dequantize() if t.is_quantized else t for name, t in state.items()}
    assert all_facts(file) == {name: torch_facts(t) for name, t in floats.items()}


def test_a_dynamically_quantized_lstm_keeps_its_weights(torch, tmp_path):
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.LSTM(2, 3)))
    file, _ = packed(saved(torch, model.state_dict()), tmp_path, dequantize=True)
    for weight in model[0].get_weight().values():
        assert torch_facts(weight.dequantize()) in all_facts(file).values()


@pytest.mark.parametrize("form", ["module", "script"])
def test_known_layers_are_described(torch, form, tmp_path):
    nn = torch.nn
    model = nn.ModuleList(
        [
            nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), dilation=(1, 2), groups=2),
            nn.ConvTranspose1d(4, 6, 3, groups=2),
            nn.BatchNorm2d(3, eps=1e-3),
            nn.Linear(2, 2),
            nn.LSTM(2, 3, bidirectional=True),
            nn.Embedding(3, 2),
        ]
    )
    file, report = packed(in_form(torch, model, form), tmp_path)
    assert all_facts(file) == {name: torch_facts(t) for name, t in model.state_dict().items()}
    assert not report.notes
    assert not file.metadata
    assert file.info("0.weight").attrs == {
        "layer": "conv",
        "role": "weight",
        "op": "Conv2d",
        "groups": 2,
        "spatial_axes": 2,
        "kernel_shape": [3, 2],
        "strides": [2, 2],
        "pads": [1, 0, 1, 0],
        "dilations": [1, 2],
    }
    for name, want in {
        "1.bias": {"layer": "conv_transpose", "role": "bias", "groups": 2, "spatial_axes": 1},
        "2.running_var": {"layer": "batch_norm", "role": "running_var", "epsilon": 1e-3},
        "3.weight": {"layer": "linear", "in_out": False},
        "4.weight_hh_l0_reverse": {"role": "recurrent_weight", "gate_order": "ifco"},
        "5.weight": {"layer": "embedding"},
    }.items():
        assert want.items() <= file.info(name).attrs.items()


def test_frozen_and_graph_modules_keep_their_weights(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3)).eval()
    want = {name: torch_facts(t) for name, t in model.state_dict().items()}
    assert all_facts(tensorpack.load(saved(torch, torch.fx.symbolic_trace(model)))) == want
    torch.jit.save(torch.jit.freeze(torch.jit.script(model)), file := io.BytesIO())
    assert sorted(all_facts(tensorpack.load(file)).values()) == sorted(want.values())


def test_rare_tensors_are_kept_or_noted(torch, tmp_path):
    halves = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]]).to(torch.complex32)
    given = {
        "z": halves.T,
        "pairs": torch.tensor([0x21], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "nested": torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)]),
        "storage": torch.tensor([7], dtype=torch.uint8).untyped_storage(),
        "meta": torch.empty(2, device="meta"),
    }
    file, report = packed(saved(torch, given), tmp_path)
    assert {name: array.tolist() for name, array in file.items()} == {
        "z": [[1 + 2j, 5j], [3 - 4j, 6]],
        "pairs": [0.5, 1],
        "nested.0": [1],
        "nested.1": [0, 0],
        "storage": [7],
    }
    assert [note.names for note in report.notes if note.kind == "left_out"] == [("meta",)]


def test_a_plain_pickle_of_tensors_is_read(torch, tmp_path):
    data = pickle.dumps({"w": torch.arange(6.0).reshape(2, 3).T})
    file, _ = packed(io.BytesIO(data), tmp_path, format="pytorch")
    assert file["w"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_file_saved_without_crcs_is_read_and_one_without_data_is_not(torch):
    torch.serialization.set_crc32_options(False)
    try:
        assert tensorpack.load(saved(torch, {"w": torch.ones(2)}))["w"].tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)
    with torch.serialization.skip_data(), pytest.raises(tensorpack.TensorPackError):
        tensorpack.load(saved(torch, {"w": torch.ones(2)}))


def test_the_oldest_format_is_read_as_torch_reads_it(torch, tmp_path):
    path = old_tar(tmp_path / "a.pth")
    want = torch.load(path, weights_only=False)["w"]
    assert facts(tensorpack.load(path)["w"]) == torch_facts(want)


@pytest.mark.parametrize("mmap", [False, True])
def test_torch_loads_what_unpack_writes(torch, mmap, tmp_path):
    tensors = {name: random_tensor(torch, name, 6).reshape(2, 3) for name in TYPES}
    tensors |= {"tied": tensors["float32"], "é": torch.tensor(3), "none": torch.empty(2, 0, 3)}
    small = {"int4": np.array([-8, 7, 1], ml_dtypes.int4)}
    tensorpack.write(tmp_path / "a.tpk", tensors | small, order="F", byteorder="big")
    report = tensorpack.unpack(tmp_path / "a.tpk", tmp_path / "a.pt")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = torch.load(tmp_path / "a.pt", weights_only=True, mmap=mmap)
    assert found.pop("int4").tolist() == [-8, 7, 1]
    assert [note.names for note in report.notes] == [("int4",)]
    assert {n: torch_facts(t) for n, t in found.items()} == {
        n: torch_facts(t) for n, t in tensors.items()
    }
    assert found["tied"].data_ptr() == found["float32"].data_ptr()


@pytest.mark.large
def test_one_tensor_of_two_gigabytes_goes_in_and_out_in_little_memory(torch, tmp_path):
    rows, block = 520, np.arange(1 << 20, dtype="<f4")
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as file:
        shape = rows, block.size
        file.writestr("a/data.pkl", view(rows * block.size, 0, shape, (block.size, 1)) + b".")
        with file.open("a/data/0", "w", force_zip64=True) as member:
            for row in range(rows):
                member.write((block + row).tobytes())
    assert peak_megabytes("pack", tmp_path / "a.pt", tmp_path / "a.tpk") < 200
    (tmp_path / "a.pt").unlink()
    assert peak_megabytes("unpack", tmp_path / "a.tpk", tmp_path / "b.pt") < 200
    (tmp_path / "a.tpk").unlink()
    last = torch.load(tmp_path / "b.pt", weights_only=True, mmap=True)["a"][-1]
    assert np.array_equal(last.numpy(), block + rows - 1)
    (tmp_path / "b.pt").unlink()


def reparametrized(torch, method):
    from torch.nn.utils import prune

    layer = torch.nn.Linear(3, 2)
    if method == "prune":
        return prune.l1_unstructured(layer, "weight", 2)
    return getattr(torch.nn.utils, method)(layer)


@pytest.mark.parametrize("method", ["weight_norm", "spectral_norm", "prune"])
def test_a_weight_that_is_only_a_cache_is_left_out_with_a_note(torch, method, tmp_path):
    model = torch.nn.Sequential(reparametrized(torch, method))
    file, report = packed(saved(torch, model), tmp_path)
    assert all_facts(file) == {name: torch_facts(t) for name, t in model.state_dict().items()}
    assert [(note.kind, note.names) for note in report.notes] == [("left_out", ("0.weight",))]


def test_a_parameter_is_kept_whatever_its_neighbours_are_called(torch):
    model = torch.nn.ParameterDict({name: torch.ones(1) for name in ("w", "w_g", "w_v")})
    assert sorted(tensorpack.load(saved(torch, model))) == ["w", "w_g", "w_v"]


def test_the_extra_files_of_torchscript_are_reported(torch, tmp_path):
    script = torch.jit.script(torch.nn.Linear(2, 2))
    torch.jit.save(script, file := io.BytesIO(), _extra_files={"labels.txt": "cat"})
    _, report = packed(file, tmp_path)
    assert [note.names for note in report.notes] == [("extra/labels.txt",)]


@pytest.fixture
def rank_1_of_2(torch):
    """A process group that needs no other process."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    yield
    torch.distributed.destroy_process_group()


def distributed_tensor(torch, form, local):
    from torch.distributed import tensor as dt
    from torch.distributed._shard import sharded_tensor, sharding_spec

    if form.startswith("sharded"):
        ranks = [1] if form == "sharded on one rank" else [0, 1]
        spec = sharding_spec.ChunkShardingSpec(0, [f"rank:{rank}/cpu" for rank in ranks])
        return sharded_tensor.ones(spec, len(ranks) * len(local))
    placement = {"shard": dt.Shard(0), "partial": dt.Partial(), "replica": dt.Replicate()}[form]
    mesh = dt.init_device_mesh("cpu", (2,))
    return dt.DTensor.from_local(local, mesh, [placement], run_check=False)


@pytest.mark.parametrize(
    ("form", "is_whole"),
    [
        ("shard", False),
        ("partial", False),
        ("replica", True),
        ("sharded", False),
        ("sharded on one rank", True),
    ],
)
def test_one_ranks_part_of_a_tensor_is_reported(torch, rank_1_of_2, form, is_whole, tmp_path):
    local = torch.ones(4)
    file, report = packed(saved(torch, {"w": distributed_tensor(torch, form, local)}), tmp_path)
    assert torch_facts(local) in all_facts(file).values()
    (note,) = report.notes
    assert note.names == ("w",)
    assert ("one rank's part" in note.message) != is_whole
    assert note.kind == ("converted" if is_whole else "left_out")


def test_a_traced_module_gives_its_state_dict(torch, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    torch.jit.save(torch.jit.trace(model, torch.ones(2)), source := io.BytesIO())
    file, report = packed(source, tmp_path)
    assert all_facts(file) == {name: torch_facts(t) for name, t in model.state_dict().items()}
    assert not report.notes
