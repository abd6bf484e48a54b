"""The features in seams.py with each other, through Python and through the command."""

import sys
import uuid

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import tensorpack
from tests import seams
from tests.formats.onnx.test_onnx import model_of
from tests.support import all_facts, facts, refused

CALLS = [seams.in_python, seams.by_command]


@pytest.mark.parametrize("pair", seams.PAIRS, ids=" + ".join)
@pytest.mark.parametrize("call", CALLS)
def test_a_pair_gives_the_right_values(pair, call, tmp_path):
    target = seams.packed(pair, tmp_path, call)
    want = all_facts(seams.expected(pair))
    got = tensorpack.load(target)
    assert all_facts(got) == want
    assert all_facts(tensorpack.restore(target, mmap="to a URL" not in pair)) == want
    with tensorpack.read(target, mmap="to a URL" not in pair) as file:
        assert all_facts(file) == want

    # A .safetensors has no ties.
    assert np.shares_memory(got["fc.weight"], got["twin.weight"]) == ("shards" not in pair)


def test_a_layout_is_refused_with_a_tree(tmp_path):
    with refused("bad_argument", "--layout torch cannot be used with --tree"):
        seams.packed(seams.REFUSED_PAIR, tmp_path)


@pytest.mark.parametrize("feature", ["background", "shards"])
def test_a_layout_says_so_where_the_source_does_not_know_its_layers(feature, tmp_path):
    pair = ("layout", feature)
    report = seams.in_python("pack", seams.make_source(pair, tmp_path), tmp_path / "out.tpk", pair)
    assert any("fc.weight" in note.names for note in report.notes), report.notes


# Changing a file, and mapping it.


@pytest.mark.parametrize("pair", seams.LOCAL_PAIRS, ids=" + ".join)
def test_an_update_leaves_the_rest_and_an_open_mapping_as_they_were(pair, tmp_path):
    target = seams.packed(pair, tmp_path)
    want = seams.expected(pair)
    mapped = tensorpack.restore(target, mmap=sys.platform != "win32")  # Windows locks it.
    tensorpack.update(target, {"extra": np.ones(3)})
    assert all_facts(mapped) == all_facts(want)
    assert all_facts(tensorpack.restore(target)) == all_facts(want | {"extra": np.ones(3)})


def test_a_url_is_neither_mapped_nor_updated(tmp_path):
    target = seams.packed(["to a URL"], tmp_path)
    with refused("bad_argument", "local"):
        tensorpack.restore(target, mmap=True)
    with refused("bad_argument", "local"):
        tensorpack.update(target, {"extra": np.ones(3)})


@pytest.mark.torch
@pytest.mark.parametrize("pair", seams.PAIRS, ids=" + ".join)
def test_torch_gets_the_right_values_of_a_pair(pair, tmp_path):
    from tensorpack.torch import load_file, safe_open

    target = seams.packed(pair, tmp_path)
    want = seams.expected(pair)
    assert all_facts(load_file(target, mmap="to a URL" not in pair)) == all_facts(want)
    with safe_open(target) as file:
        assert facts(file.get_slice("twin.weight")[3:9, 1]) == facts(want["twin.weight"][3:9, 1])


# Going back out.


@pytest.fixture(params=seams.TARGETS)
def target(request):
    if request.param.endswith(".mat"):
        pytest.importorskip("scipy")
    return request.param


def unpacked(target):
    """A MAT file has no dots in its names, and no vectors."""
    tensors = tensorpack.load(target)
    if str(target).endswith(".mat"):
        return {name.replace("_", "."): array.squeeze() for name, array in tensors.items()}
    return tensors


def expected_in(target, features):
    """A MAT file has no float16."""
    want = seams.expected(features)
    if str(target).endswith(".mat"):
        return {name: array.astype("float32") for name, array in want.items()}
    return want


@pytest.mark.parametrize("feature", seams.FEATURES)
def test_a_file_with_each_feature_unpacks_to_each_target(feature, target, tmp_path):
    tensorpack.unpack(seams.packed([feature], tmp_path), tmp_path / target)
    assert all_facts(unpacked(tmp_path / target)) == all_facts(expected_in(target, [feature]))


@pytest.mark.parametrize("pair", seams.UNPACK_PAIRS, ids=" + ".join)
@pytest.mark.parametrize("call", CALLS)
def test_a_pair_of_options_unpacks_to_each_target(pair, target, call, tmp_path):
    source = seams.make_source(pair, tmp_path)
    if "tree" in pair and target not in ("a.pt", "a.mat"):
        with refused("bad_argument", "--tree"):
            seams.in_python("unpack", source, tmp_path / target, pair)
        return
    call("unpack", source, tmp_path / target, pair)
    assert all_facts(unpacked(tmp_path / target)) == all_facts(expected_in(target, pair))


@pytest.mark.parametrize("feature", [f for f in seams.FEATURES if f != "to a URL"])
def test_each_feature_unpacks_to_shards_at_a_url(feature, tmp_path):
    pytest.importorskip("fsspec")
    folder = f"memory://{uuid.uuid4()}"
    source = seams.packed([feature], tmp_path)
    tensorpack.unpack(source, f"{folder}/model.safetensors", shard_size=1000)
    assert all_facts(tensorpack.load(folder)) == all_facts(seams.expected([feature]))


# Aliases. An exporter has lost the name of fc.weight, which `pack` gives back.


@pytest.fixture
def exported(tmp_path):
    nodes = [
        make_node("MatMul", ["x", "onnx::MatMul_1"], ["product"], "/fc/MatMul"),
        make_node("Add", ["fc.bias", "product"], ["y"], "/fc/Add"),
    ]
    weights = {"onnx::MatMul_1": seams.WEIGHT, "fc.bias": seams.BIAS, "spare": seams.MODEL["spare"]}
    model = model_of(nodes, weights, ["x"], ["y"])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "model.onnx"


OPTION_PAIRS = [pair for pair in seams.PAIRS if seams.OPTIONS.keys() >= set(pair)]


@pytest.mark.parametrize("pair", OPTION_PAIRS, ids=" + ".join)
def test_an_alias_stays_tied_and_goes_to_torch_out_by_in(pair, exported, tmp_path):
    seams.in_python("pack", exported, tmp_path / "out.tpk", pair)
    got = tensorpack.load(tmp_path / "out.tpk")
    weight = seams.expected(pair)["fc.weight"]
    assert facts(got["fc.weight"]) == facts(weight)
    if "layout" in pair:  # A state dict has no generated names.
        assert "onnx::MatMul_1" not in got
    else:
        assert got["onnx::MatMul_1"] is got["fc.weight"]

    tensorpack.unpack(tmp_path / "out.tpk", tmp_path / "out.safetensors")
    state_dict = tensorpack.load(tmp_path / "out.safetensors")
    assert "onnx::MatMul_1" not in state_dict
    assert facts(state_dict["fc.weight"]) == facts(seams.WEIGHT.T.astype(weight.dtype))


@pytest.mark.parametrize("feature", ["tree", "compression", "filter", "columns", "big-endian"])
def test_an_edit_under_an_alias_goes_back_into_the_model(feature, exported, tmp_path):
    seams.in_python("pack", exported, tmp_path / "out.tpk", [feature])
    tensorpack.update(tmp_path / "out.tpk", {"fc.weight": seams.WEIGHT + 1})
    tensorpack.unpack(tmp_path / "out.tpk", tmp_path / "new.onnx", into=exported)
    weight = onnx.load(tmp_path / "new.onnx").graph.initializer[0]
    assert facts(onnx.numpy_helper.to_array(weight)) == facts(seams.WEIGHT + 1)
