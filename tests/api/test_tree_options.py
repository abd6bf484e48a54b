"""`--tree` in `pack`, `unpack` and `info`."""

import copy
import pickle
import warnings
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, refused, run, run_json
from tests.values.same import assert_same
from tests.values.test_sources import matlab_values

W = np.arange(6, dtype=np.float32).reshape(2, 3)
STATE = {
    "model": OrderedDict({"fc.weight": W, "fc.bias": W[0] + 1}),
    "history": [W + 2, None, [0.1] * 64],
    "betas": (0.9, 0.999),
    7: "seven",
}


@dataclass
class Config:
    lr: float


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensorpack.save("in.tpk", STATE)


def packed(**options):
    tensorpack.pack("in.tpk", "out.tpk", tree=True, **options)
    return tensorpack.restore("out.tpk")


# pack


def test_a_tpk_keeps_its_tree_unasked():
    for flags in ((), ("--tree",)):
        assert "--tree" not in run("pack", "in.tpk", "out.tpk", *flags).stdout
        assert Path("out.tpk").read_bytes() == Path("in.tpk").read_bytes()
    tensorpack.pack("in.tpk", "out.tpk", compress=True, order="F")
    assert_same(tensorpack.restore("out.tpk"), STATE)


@pytest.mark.parametrize("options", [{"add": "more.tpk"}, {"rename": {"history.0": "h"}}])
def test_plain_values_become_metadata_where_an_option_cannot_keep_the_tree(options):
    tensorpack.write("more.tpk", {"more": W})
    report = tensorpack.pack("in.tpk", "out.tpk", **options)
    assert tensorpack.read("out.tpk").metadata == {"betas": [0.9, 0.999], "7": "seven"}
    assert report.flattened
    assert ("history.1",) in [note.names for note in report.notes]


@pytest.mark.parametrize("length", [63, 64])
@pytest.mark.parametrize("options", [{"include": "w"}, {"exclude": "l*"}, {"no_constants": True}])
def test_a_filter_does_not_see_a_list_of_any_length(length, options):
    state = {"w": W, "losses": [0.5] * length, "log": b"x" * (length * 17)}
    tensorpack.save("in.tpk", state | {"lone": W[0] + 1})
    assert_same({key: packed(**options)[key] for key in state}, state)


@pytest.mark.parametrize(
    ("name", "is_lost"),
    [
        ("pytorch/training_checkpoint.pth.tar", True),
        ("pytorch/sparse_layouts.pt", True),
        ("torch7/training_checkpoint.t7", True),
        ("mat/scipy_v5_struct.mat", True),
        ("pytorch/state_dict_zip.pt", False),
        ("pytorch/whole_module_legacy.pth", False),
        ("torch7/nested_containers.t7", False),
        ("numpy/stored_dtypes.npz", False),
    ],
)
def test_the_summary_mentions_the_tree_only_where_structure_is_lost(name, is_lost):
    assert tensorpack.pack(SOURCES / name, "out.tpk").flattened == is_lost


def test_a_source_with_only_names_has_no_tree_to_keep():
    source = SOURCES / "onnx/constant_nodes.onnx"
    assert "no tree to keep" in run("pack", source, "tree.tpk", "--tree").stdout
    tensorpack.pack(source, "flat.tpk")
    assert Path("tree.tpk").read_bytes() == Path("flat.tpk").read_bytes()


def test_a_tensor_that_is_left_out_leaves_a_dict_and_is_none_in_a_list():
    expected = STATE | {"model": OrderedDict({"fc.weight": W}), "history": [None, None, [0.1] * 64]}
    assert_same(packed(exclude=["*.bias", "history.0"]), expected)


def test_a_stripped_dict_gives_its_items_to_the_root():
    expected = dict(STATE["model"]) | {key: STATE[key] for key in ("history", "betas", 7)}
    assert_same(packed(strip_prefix="model."), expected)
    assert list(tensorpack.read("out.tpk")) == ["fc.weight", "fc.bias", "history.0", "history.2"]


def test_stripping_keeps_the_order_of_keys_and_the_versions_of_modules():
    state = OrderedDict({"step": 1, "module.fc.w": W, "module.n": 2})
    state._metadata = OrderedDict({"": {"version": 1}, "module.fc": {"version": 2}})
    tensorpack.save("in.tpk", state)
    got = packed(strip_prefix="module.")
    assert list(got) == ["step", "fc.w", "n"]
    assert got._metadata["fc"] == {"version": 2}


def test_a_renamed_tensor_goes_where_its_new_name_says():
    got = packed(rename={"model.fc.weight": "model.head", "model.fc.bias": "bias"})
    assert_same(got, STATE | {"model": OrderedDict(head=W), "bias": W[0] + 1})


def test_two_tensors_can_exchange_their_keys():
    got = packed(rename={"model.fc.weight": "model.fc.bias", "model.fc.bias": "model.fc.weight"})
    assert_same(got["model"], OrderedDict({"fc.bias": W, "fc.weight": W[0] + 1}))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rename": {"model.fc.bias": "betas"}}, "another value is in the place of 'betas'"),
        ({"rename": {"history.0": "h"}}, "'h' is not an item of a dict"),
        ({"strip_prefix": "history."}, "leads through a value that is not a dict"),
    ],
)
def test_a_name_that_no_key_can_follow_is_refused(options, words):
    with refused("bad_argument", words):
        packed(**options)


def test_a_cast_changes_arrays_and_not_lists_of_numbers():
    got = packed(dtype="float16")
    assert_same(got["history"], [(W + 2).astype(np.float16), None, [0.1] * 64])


def test_a_shared_container_follows_the_name_that_is_left():
    shared = {"w": W}
    Path("in.tpk").write_bytes(pickle.dumps({"a": shared, "b": shared}))
    assert_same(packed(exclude="a.w")["b"], shared)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exclude": "m.mask"}, "'m.mask' is a part of a larger value"),
        ({"dtype": "float16"}, "'m.data' cannot change from float32"),
        ({"dequantize": True}, "--dequantize cannot be used with --tree"),
        ({"add": "in.tpk"}, "--add cannot be used with --tree"),
    ],
)
def test_options_that_would_make_the_tree_untrue_are_refused(options, words):
    tensorpack.save("in.tpk", {"m": np.ma.masked_less(W, 2)})
    with refused("bad_argument", words):
        packed(**options)
    assert not Path("out.tpk").exists()


# unpack


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("out.npz", {}, "only a .pt or a .mat"),
        ("out.onnx", {}, "only a .pt or a .mat"),
        ("out.pt", {"rename": {"history.0": "h"}}, "no key to change"),
        ("out.pt", {"dequantize": True}, "--dequantize cannot"),
    ],
)
def test_unpack_refuses_what_a_tree_has_no_place_for(target, options, words):
    with refused("bad_argument", words):
        tensorpack.unpack("in.tpk", target, tree=True, **options)


def test_unpack_without_the_flag_mentions_it():
    assert "--tree keeps it" in run("unpack", "in.tpk", "out.pt").stdout


def test_a_nested_pt_holds_the_tree():
    assert run("unpack", "in.tpk", "out.pt", "--tree").exit_code == 0
    assert_same(tensorpack.restore("out.pt", numpy=True), STATE)


def test_a_nested_pt_gets_the_new_keys():
    tensorpack.unpack("in.tpk", "out.pt", tree=True, strip_prefix="model.fc.")
    assert list(tensorpack.restore("out.pt", numpy=True))[:2] == ["weight", "bias"]


def test_a_flat_target_gets_the_plain_values_as_metadata():
    tensorpack.unpack("in.tpk", "out.safetensors")
    assert tensorpack.info("out.safetensors").metadata["7"] == "seven"


@pytest.mark.parametrize("text", ["é", "日本語", "a\U0001f600b", "a\0b"])
def test_any_text_goes_to_a_mat_file_as_text(text):
    scipy_io = pytest.importorskip("scipy.io")
    tensorpack.save("in.tpk", {"inner": {"text": text}})
    assert tensorpack.unpack("in.tpk", "out.mat", tree=True).notes == ()
    assert scipy_io.loadmat("out.mat", simplify_cells=True)["inner"] == {"text": text}
    assert tensorpack.restore("out.mat") == {"inner": {"text": text}}


def test_a_tpk_cannot_put_a_class_in_a_pt():
    tensorpack.save("in.tpk", {"config": Config(0.5)}, metadata={"note": "x"})
    report = tensorpack.unpack("in.tpk", "out.pt", tree=True)
    assert [note.names for note in report.notes] == [("config",), ("note",)]
    with zipfile.ZipFile("out.pt") as archive:
        assert pickle.loads(archive.read("archive/data.pkl")) == {"config": {"lr": 0.5}}


def test_a_mat_file_survives_a_tpk():
    scipy_io = pytest.importorskip("scipy.io")
    scipy_io.savemat("in.mat", matlab_values()[0])
    tensorpack.pack("in.mat", "out.tpk", tree=True)
    assert tensorpack.unpack("out.tpk", "out.mat", tree=True).notes == ()
    before, after = (scipy_io.loadmat(name) for name in ("in.mat", "out.mat"))
    del before["__header__"], after["__header__"]
    assert_same(after, before)


def test_an_axis_that_is_too_long_for_a_mat_file_is_refused():
    pytest.importorskip("scipy.io")
    tensorpack.save("in.tpk", {"cell": np.empty((0, 2**40), [("a", object)])})
    with refused("cannot_represent", "'cell'", "tpk_restore"):
        tensorpack.unpack("in.tpk", "out.mat", tree=True)


@pytest.mark.octave
def test_octave_loads_a_nested_mat_file(tmp_path):
    from tests.formats.mat.test_mat import octave  # importing it skips the test without SciPy

    sparse = pytest.importorskip("scipy.sparse")
    extras = {"s": sparse.csr_array(W), "mask": sparse.coo_array(W > 3), "name": "é", "empty": {}}
    extras |= {"half": np.float16(1.5), "big": 2**70, "list": [], "k" * 63: {"f" * 63: 1}}
    tensorpack.save("in.tpk", STATE | extras)
    report = tensorpack.unpack("in.tpk", "out.mat", tree=True)
    assert "'model.fc.weight' to 'fc_weight'" in report.notes[0].names
    script = """
        v = load('out.mat'); w = single([0 1 2; 3 4 5]);
        assert(v.model, struct('fc_weight', w, 'fc_bias', single([1; 2; 3])));
        assert(v.history, {w + 2, [], num2cell(0.1 * ones(1, 64))});
        assert(v.betas, {0.9, 0.999}); assert(v.x7, 'seven'); assert(v.half, single(1.5));
        assert(v.s, sparse(double(w))); assert(issparse(v.mask) && isequal(v.mask, w > 3));
        assert(v.name, 'é'); assert(v.empty, struct()); assert(v.list, cell(1, 0));
        assert(v.big, '0x400000000000000000');
        assert(v.(repmat('k', 1, 63)).(repmat('f', 1, 63)), int64(1));
    """
    octave(script, tmp_path)


# info


def test_info_prints_the_tree():
    assert run("info", "in.tpk", "--tree").stdout.splitlines() == [
        "in.tpk: tpk, dict of 4",
        "  model: OrderedDict of 2",
        "    fc.weight: float32 2x3",
        "    fc.bias: float32 3",
        "  history: list of 3",
        "    0: float32 2x3",
        "    1: None",
        "    2: list of 64 float64",
        "  betas: (0.9, 0.999)",
        "  7: 'seven'",
    ]
    assert "--tree" in run("info", "in.tpk").stdout


def test_info_cuts_long_lists_short_and_shows_a_shared_container_once():
    shared = [{"\x1b": W}] * 30
    Path("in.pkl").write_bytes(pickle.dumps({"a": shared}))
    lines = run("info", "in.pkl", "--tree").stdout.splitlines()
    assert lines[3:5] == ["      \\x1b: float32 2x3", "    1: the same as a.0"]
    assert lines[-1] == "    and 10 more, which --all lists"
    assert len(run_json("info", "in.pkl", "--tree")["root"]["parts"][0]["parts"]) == 30


# update


def test_update_keeps_the_tree_true():
    new = {"model": {"fc.weight": W.T, "head.bias": W + 5}, "ema": {0: {"w": W + 6}}, "a.b": W + 7}
    tensorpack.update("in.tpk", new, remove=["model.fc.bias", "history.0"], metadata={"n": 1})
    model = OrderedDict({"fc.weight": W.T.copy(), "head.bias": W + 5})
    history = [None, None, [0.1] * 64]
    assert_same(tensorpack.restore("in.tpk"), STATE | new | {"model": model, "history": history})


def test_update_follows_a_dotted_name_into_the_tree():
    tensorpack.update("in.tpk", {"model.head.weight": W + 1})
    assert list(tensorpack.restore("in.tpk")["model"]) == ["fc.weight", "fc.bias", "head.weight"]


def test_update_lands_after_a_background_save():
    tensorpack.save("in.tpk", {"big": np.zeros(1 << 20)}, background=True)
    tensorpack.update("in.tpk", {"w": W})
    assert list(tensorpack.restore("in.tpk")) == ["big", "w"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tensors": {"history.5": W}}, "not a dict"),
        ({"tensors": {"history.2.5": 1.0}}, "'history.2' is not a dict"),
    ],
)
def test_update_refuses_to_make_the_tree_untrue(arguments, words):
    before = Path("in.tpk").read_bytes()
    with refused("bad_argument", words, "save it again"):
        tensorpack.update("in.tpk", **arguments)
    assert Path("in.tpk").read_bytes() == before


@pytest.mark.parametrize(
    "value", [8, None, "text", (1, 2), [0.5] * 3, [0.5] * 64, {1, 2}, b"x", W, np.float16(2), {}]
)
@pytest.mark.parametrize("path", ["betas", "history.0", "history.2", "model.fc.bias", "new"])
def test_update_takes_any_value_that_save_takes(path, value):
    tensorpack.update("in.tpk", {path: value})
    expected = copy.deepcopy(STATE)
    match path.split(".", 1):
        case ["history", position]:
            expected["history"][int(position)] = value
        case ["model", key]:
            expected["model"][key] = value
        case _:
            expected[path] = value
    with warnings.catch_warnings(action="error"):  # No tensor is left outside the tree.
        assert_same(tensorpack.restore("in.tpk"), expected)


def test_update_merges_a_dict_unless_the_old_one_is_removed():
    tensorpack.update("in.tpk", {"model": {"n": 1}})
    assert list(tensorpack.restore("in.tpk")["model"]) == ["fc.weight", "fc.bias", "n"]
    tensorpack.update("in.tpk", {"model": {"n": 2}}, remove="model")
    assert tensorpack.restore("in.tpk")["model"] == {"n": 2}


def test_update_tells_two_paths_with_one_name_apart():
    tensorpack.save("in.tpk", {"a.b": W, "a": {"b": W + 1}})
    tensorpack.update("in.tpk", {"a": {"b": W + 2}})
    assert_same(tensorpack.restore("in.tpk"), {"a.b": W, "a": {"b": W + 2}})


def test_update_removes_a_plain_value_and_a_whole_container():
    tensorpack.update("in.tpk", remove=["betas", "model", "history.2"])
    assert_same(tensorpack.restore("in.tpk"), {"history": [W + 2, None, None], 7: "seven"})
    assert list(tensorpack.read("in.tpk")) == ["history.0"]
    with refused("not_found", "betas"):
        tensorpack.update("in.tpk", remove="betas")


@pytest.mark.parametrize(
    "change",
    [{"graph.indices": np.int32([0, 9])}, {"graph.shape": [1, 1]}, {"masked.mask": W}],
)
def test_update_refuses_a_part_that_its_array_could_not_be_restored_with(change):
    sparse = pytest.importorskip("scipy.sparse")
    tensorpack.save("in.tpk", {"graph": sparse.csr_array(np.eye(2)), "masked": np.ma.array([1])})
    before = Path("in.tpk").read_bytes()
    with refused("cannot_represent", "could not be restored"):
        tensorpack.update("in.tpk", change)
    assert Path("in.tpk").read_bytes() == before
