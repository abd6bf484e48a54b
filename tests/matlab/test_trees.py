"""`tpk_save` and `tpk_restore`, on their own and with Python's `save` and `restore`."""

import datetime
import json
import warnings
from collections import OrderedDict
from pathlib import PurePosixPath

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tensorpack
from tensorpack._values.matlab import LabelledDict
from tests.matlab.driver import FIXTURES, add_stand_ins, literal
from tests.matlab.samples import bytes_file, entry
from tests.values.same import assert_same
from tests.values.test_generated import LEAVES, containers
from tests.values.test_training_values import CLASSES as TRAINING_CLASSES
from tests.values.test_training_values import VALUES as TRAINING_VALUES

pytestmark = pytest.mark.octave
MATRIX = np.arange(6.0).reshape(2, 3)
INTEGERS = np.array([[1, 2]], np.int16)


def mismatches(octave, pairs, setup=""):
    """The expressions that differ from the expected expression beside them."""
    checks = (f"emit(isequal(described({got}), described({want})));" for got, want in pairs.items())
    answers = octave(setup + "\n".join(checks))
    return [got for got, is_same in zip(pairs, answers, strict=True) if not is_same.item()]


def edited_in_octave(octave, folder, state, edit):
    """What Python restores after Octave has restored `state` as s, edited it and saved it."""
    tensorpack.save(folder / "s.tpk", state)
    (outcome,) = octave.outcomes(
        ["tpk_save('s.tpk', s, 'Like', 's.tpk')"], setup=f"s = tpk_restore('s.tpk'); {edit};"
    )
    assert outcome.message == ""
    return tensorpack.restore(folder / "s.tpk")


def test_generated_values_survive_octave_to_python_and_back(octave, tmp_path):
    count = 30
    loop = f"rand('state', 1); randn('state', 1); for n = 1:{count}, value = random_value(2);"
    octave(f"{loop} tpk_save(sprintf('%d.tpk', n), value); end")
    for n in range(1, count + 1):
        tensorpack.verify(tmp_path / f"{n}.tpk")
        tensorpack.save(tmp_path / f"again{n}.tpk", tensorpack.restore(tmp_path / f"{n}.tpk"))
    answers = octave(f"""{loop}
        is_same = @(name) isequal(described(tpk_restore(sprintf(name, n))), described(value));
        emit([is_same('%d.tpk'), is_same('again%d.tpk')]); end; assert(isempty(lastwarn()));""")
    assert [answer.tolist() for answer in answers] == [[[True, True]]] * count


def test_generated_values_survive_python_to_octave_and_back_with_like(octave, tmp_path):
    values = []

    @settings(max_examples=60, derandomize=True, database=None, phases=[Phase.generate])
    @given(st.recursive(LEAVES, containers, max_leaves=12))
    def collect(value):
        tensorpack.save(tmp_path / f"{len(values)}.tpk", value)
        values.append(value)

    collect()
    octave(f"""
        for n = 0:{len(values) - 1}
          file = sprintf('%d.tpk', n); tpk_save(['again' file], tpk_restore(file), 'Like', file);
        end""")
    for n, value in enumerate(values):
        again = tmp_path / f"again{n}.tpk"
        assert_same(tensorpack.restore(again), value)
        assert again.read_bytes() == (tmp_path / f"{n}.tpk").read_bytes(), value


def test_each_python_value_has_the_form_that_the_docs_give(octave, tmp_path):
    dense = np.array([[0, 2.0], [3, 0], [0, 0]])
    cases = [
        (None, "[]"),
        (True, "true"),
        (-7, "int64(-7)"),
        (2**64 - 1, "intmax('uint64')"),
        (2**64 + 5, "uint64([5 1])"),
        (0.5, "0.5"),
        (2 + 0j, "complex(2, 0)"),
        ("é", "'é'"),
        (b"ab", "uint8('ab')"),
        (bytes(2000), "zeros(1, 2000, 'uint8')"),
        (PurePosixPath("a/b"), "'a/b'"),
        ((1.0, [], {"x"}), "{1, cell(1, 0), {'x'}}"),
        (list(range(100)), "num2cell(int64(0:99))"),
        ({"b": 1.0, "a": {}}, "struct('b', 1, 'a', struct())"),
        ({"a.b": 1.0}, "containers.Map({'a.b'}, {1}, 'UniformValues', false)"),
        ({3: "x"}, "by_number"),
        ({(1.0,): "x", None: "y"}, "{{1}, 'x'; [], 'y'}"),
        (np.float16(1.5), "single(1.5)"),
        (np.uint8(3), "uint8(3)"),
        (MATRIX, "[0 1 2; 3 4 5]"),
        (np.ones(2, ml_dtypes.bfloat16), "single([1; 1])"),
        (np.array(["a", "bc"]), "{'a'; 'bc'}"),
        (np.array([[None], [1.0]]), "{[]; 1}"),
        (np.array([["a", "b"]]), "'ab'"),
        (scipy.sparse.csr_matrix(dense.astype(np.float32)), "sparse([0 2; 3 0; 0 0])"),
        (scipy.sparse.coo_array(([1, 1], ([0, 0], [1, 1]))), "sparse([0 2])"),
        (scipy.sparse.csc_array(dense > 0), "sparse(logical([0 1; 1 0; 0 0]))"),
    ]
    tensorpack.save(tmp_path / "s.tpk", [value for value, _ in cases])
    setup = """s = tpk_restore('s.tpk'); assert(isempty(lastwarn()));
        by_number = containers.Map('KeyType', 'int64', 'ValueType', 'any'); by_number(3) = 'x';"""
    pairs = {f"s{{{n}}}": want for n, (_, want) in enumerate(cases, start=1)}
    assert [pairs[got] for got in mismatches(octave, pairs, setup)] == []


def test_python_gets_plain_values_and_every_reader_gets_the_arrays(octave, tmp_path):
    octave("""
        s.epoch = int64(3); s.notes = {0.5, 'é', true, single(2)};
        s.runs = struct('w', {[0 1 2; 3 4 5], int8([1 2])}); s.big = speye(3000);
        s.by_name = containers.Map({'a.b', 'a'}, {[1 2], struct('b', [3 4])});
        s.losses = num2cell(1:64);
        tpk_save('s.tpk', s, 'Metadata', struct('by', 'me'));""")
    state = tensorpack.restore(tmp_path / "s.tpk")
    assert_same([state["epoch"], state["notes"]], [3, [0.5, "é", True, np.float32(2)]])
    assert_same(state["losses"], [float(n) for n in range(1, 65)])
    assert state["runs"]["w"][0, 0].tolist() == MATRIX.tolist()
    assert (state["big"] != scipy.sparse.eye(3000)).nnz == 0
    assert (state["by_name"]["a"]["b"].tolist(), state["by_name"]["a.b"].tolist()) == (
        [[3, 4]],
        [[1, 2]],
    )
    with tensorpack.read(tmp_path / "s.tpk") as file:
        assert list(file) == [
            *("runs.0.w", "runs.1.w", "big.pointers", "big.indices", "big.values"),
            *("by_name.a.b", "by_name.a.b_2", "losses"),
        ]
        assert (dict(file.metadata), file.info("losses").attrs) == (
            {"by": "me"},
            {"role": "constant"},
        )
    assert (tmp_path / "s.tpk").stat().st_size < 60_000


def test_like_gives_each_edit_the_type_of_what_it_replaced(octave, tmp_path):
    shared = np.ones(2, np.float32)
    state = {
        "model": OrderedDict({"z.w": np.ones((2, 1, 1), ml_dtypes.bfloat16), "a.b": np.zeros(3)}),
        "tied": [shared, shared],
        "state": {1: {"step": 5}, 0: {"step": 6}},
        "betas": (0.9, 0.99),
        "best": None,
        "rate": np.float32(0.5),
        "order": tuple(range(64)),
        "mixed": tuple(range(64)),
        "gone": MATRIX,
        "text": np.array(["ab"]),
        "graph": scipy.sparse.csr_matrix(np.eye(2, dtype=np.float32)),
    }
    edit = """
        s.model('z.w') = [2; 3; 4]; s.model('new') = [1 2]; s.tied = {[5; 6], [5; 6]};
        s.state(0) = struct('step', 7); s.betas{2} = 0.5; s.best = 'now'; s.rate = single(2);
        s.order{1} = 9; s.mixed{1} = 0.5; s = rmfield(s, 'gone'); s.text = {'longer'};
        s.graph(1, 2) = 4; s.added = {1}; s = orderfields(s)"""
    got = edited_in_octave(octave, tmp_path, state, edit)
    assert got["tied"][0] is got["tied"][1]
    del state["gone"]
    state["model"]["z.w"] = np.array([2, 3, 4], ml_dtypes.bfloat16).reshape(3, 1, 1)
    state["model"]["new"] = np.array([[1.0, 2.0]])
    state |= {
        "tied": [np.array([5, 6], np.float32)] * 2,
        "state": {1: {"step": 5}, 0: {"step": 7}},
        "betas": (0.9, 0.5),
        "best": "now",
        "rate": np.float32(2),
        "order": (9, *range(1, 64)),
        "mixed": (0.5, *range(1, 64)),
        "text": np.array(["longer"], object),
        "graph": scipy.sparse.csr_matrix(np.array([[1, 4], [0, 1]], np.float32)),
        "added": [1.0],
    }
    assert_same(got, state)


@pytest.mark.parametrize(
    "edit",
    ["s.dtype = 'single'", "s.ids{1} = [1 2]", "s.pairs{2, 1} = s.pairs{1, 1}", "s.pairs{1} = 1:3"],
)
def test_like_refuses_an_edit_that_python_could_not_restore(octave, tmp_path, edit):
    state = {"dtype": np.dtype("f8"), "ids": {1, 2}, "pairs": {(1, 2): "a", (3, 4): "b"}}
    tensorpack.save(tmp_path / "s.tpk", state)
    setup = f"s = tpk_restore('s.tpk'); {edit};"
    (outcome,) = octave.outcomes(["tpk_save('s.tpk', s, 'Like', 's.tpk')"], setup=setup)
    assert outcome.identifier == "tensorpack:cannot_represent"
    assert_same(tensorpack.restore(tmp_path / "s.tpk"), state)


def test_the_calls_for_tensors_point_to_tpk_restore_where_there_is_more(octave, tmp_path):
    tensorpack.save(tmp_path / "more.tpk", {"w": np.ones(2), "fs": 1000})
    tensorpack.save(tmp_path / "only.tpk", {"model": {"w": np.ones(2)}})
    calls = ["tpk_read('more.tpk')", "tpk_read('more.tpk', 'fs')"]
    calls += ["tpk_read('more.tpk', 'w')", "tpk_read('only.tpk')"]
    outcomes = octave.outcomes(f"m = {call}" for call in calls)
    assert ["tpk_restore" in outcome.message for outcome in outcomes] == [True, True, False, False]
    assert "tpk_restore" in octave.printed("tpk_info('more.tpk')")


def test_an_empty_struct_array_keeps_its_size(octave, tmp_path):
    scipy_io = pytest.importorskip("scipy.io")
    (is_same,) = octave("""s.none = struct([]); s.wide = repmat(struct(), 0, 3);
        tpk_save('s.tpk', s); emit(isequal(tpk_restore('s.tpk'), s))""")
    assert is_same.item()
    tensorpack.unpack(tmp_path / "s.tpk", tmp_path / "s.mat", tree=True)
    sizes = {name: size for name, size, _ in scipy_io.whosmat(tmp_path / "s.mat")}
    assert sizes == {"none": (0, 0), "wide": (0, 3)}


def test_one_array_in_two_places_can_be_edited_in_one_of_them(octave, tmp_path):
    graph = scipy.sparse.coo_array(np.eye(2))
    got = edited_in_octave(octave, tmp_path, [graph, graph, graph], "s{2}(2, 2) = 3")
    assert_same(got, [graph, scipy.sparse.coo_array(np.diag([1.0, 3.0])), graph])


def test_like_keeps_the_values_of_a_training_run_unless_they_are_edited(octave, tmp_path):
    state = {"w": np.zeros(1), "day": datetime.date.min, "rest": list(TRAINING_VALUES.values())}
    tensorpack.save(tmp_path / "s.tpk", state)
    octave("s = tpk_restore('s.tpk'); s.w = 1; s.day = 'x'; tpk_save('t.tpk', s, 'Like', 's.tpk')")
    edited = tensorpack.restore(tmp_path / "t.tpk", classes=TRAINING_CLASSES)
    assert_same(edited, {**state, "w": np.ones(1), "day": "x"})


def test_like_keeps_a_masked_array_only_while_its_parts_fit_each_other(octave, tmp_path):
    state = [np.ma.array([1.0, 2.0], mask=[False, True]) for _ in range(2)]
    edited, resized = edited_in_octave(octave, tmp_path, state, "s{1}.data(1) = 5; s{2}.data = 1")
    assert_same(edited, np.ma.array([5.0, 2.0], mask=[False, True]))
    assert list(resized) == ["data", "mask", "fill_value"]


@pytest.mark.torch
def test_a_training_checkpoint_that_was_edited_in_octave_loads_again(octave, tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(4, 3).bfloat16()).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    state |= {"random": torch.get_rng_state(), "graph": torch.eye(3).to_sparse()}
    edit = """s.model('0.weight') *= 2; s.optimizer.param_groups{1}.lr = 0.5;
        s.graph(1, 3) = 2"""
    got = edited_in_octave(octave, tmp_path, state, edit)
    state["model"]["0.weight"] *= 2
    state["optimizer"]["param_groups"][0]["lr"] = 0.5
    state["graph"] = torch.tensor([[1.0, 0, 2], [0, 1, 0], [0, 0, 1]]).to_sparse()
    assert_same(got, state)
    optimizer.load_state_dict(got["optimizer"])


def test_what_matlab_cannot_hold_comes_with_a_warning_and_goes_back(octave, tmp_path):
    cases = {
        "struct of parts": scipy.sparse.dia_array(np.eye(2)),
        "codes of a char array": np.array([["é"], ["a"]]),
        "complex integers": LabelledDict({"real": INTEGERS, "imag": -INTEGERS}, "matlab.complex"),
        "renamed fields": np.array([(1, 2), (3, 4)], [("a b", object), ("a_b", object)]),
    }
    for n, value in enumerate(cases.values()):
        tensorpack.save(tmp_path / f"{n}.tpk", value)
    outcomes = octave.outcomes(
        f"tpk_save('again{n}.tpk', tpk_restore('{n}.tpk'), 'Like', '{n}.tpk')"
        for n in range(len(cases))
    )
    for n, (words, outcome) in enumerate(zip(cases, outcomes, strict=True)):
        assert outcome.identifier == "tensorpack:converted"
        assert words in outcome.message
        assert (tmp_path / f"again{n}.tpk").read_bytes() == (tmp_path / f"{n}.tpk").read_bytes()


def test_strings_are_saved_as_strings(octave, tmp_path):
    script = """
        tpk_save('s.tpk', {string({'a'; ''})}); s = tpk_restore('s.tpk');
        emit(class(s{1})); emit(cellstr(s{1}));"""
    kind, texts = octave.alone(add_stand_ins("strings") + script)
    assert (kind, texts.tolist()) == ("string", [["a"], [""]])
    assert tensorpack.restore(tmp_path / "s.tpk")[0].tolist() == [["a"], [""]]


def test_what_cannot_be_saved_is_refused_with_its_place_and_the_old_file_stays(octave, tmp_path):
    (tmp_path / "s.tpk").write_bytes(b"old")
    cases = {
        "@sin": ("cannot_represent", "s.tpk: value is a function_handle"),
        "struct('opt', {{1, struct('fn', {1, @sin})}})": ("cannot_represent", ".opt{2}(2).fn is"),
        "containers.Map({'a b'}, {{inputParser}})": ("cannot_represent", "('a b'){1} is a input"),
        "containers.Map({char(255)}, {1})": ("cannot_represent", "not Unicode"),
        "setfield(struct(), 'a b', 1)": ("cannot_represent", "containers.Map"),
        "{zeros([ones(1, 32), 2])}": ("limit", "value{1} has over 32 dimensions"),
        "deep": ("limit", "more than 100 deep"),
        "cycle": ("limit", "holds itself"),
        "1, 'Colour', 1": ("bad_argument", "not an option"),
        "1, 'Like', 'absent.tpk'": ("io", "absent.tpk"),
    }
    setup = """deep = 1; for n = 1:100, deep = {deep}; end; tpk_save('deep.tpk', deep{1});
        assert(isequal(tpk_restore('deep.tpk'), deep{1}));
        cycle = containers.Map(); cycle('self') = cycle;"""
    outcomes = octave.outcomes((f"tpk_save('s.tpk', {value})" for value in cases), setup=setup)
    for (value, (code, words)), outcome in zip(cases.items(), outcomes, strict=True):
        assert outcome.identifier == f"tensorpack:{code}", value
        assert words in outcome.message, value
    assert (tmp_path / "s.tpk").read_bytes() == b"old"


def test_invalid_fixtures_give_pythons_codes(octave):
    paths = sorted((FIXTURES / "invalid").glob("4*.tpk"))
    assert paths
    outcomes = octave.outcomes(f"tpk_restore({literal(path)})" for path in paths)
    for path, outcome in zip(paths, outcomes, strict=True):
        code = json.loads(path.with_suffix(".json").read_text())["code"]
        assert outcome.identifier == f"tensorpack:{code}", path.name
        assert outcome.message.startswith(f"{path}: ")


def test_a_table_from_a_faulty_writer_gives_a_value_or_a_named_error(octave, tmp_path):
    value = {"a": (1, 2.0, None), "b": [True, b"x", 1j], 3: np.float32(1), "c": {"t": "u"}}
    value["d"] = [np.array([(1,)], [("f", object)]), np.array([[None]])]
    tensorpack.save(tmp_path / "sound.tpk", value)
    content = (tmp_path / "sound.tpk").read_bytes()
    table = content[content.index(b"tpk.tree") + len(b"tpk.tree") :]
    random = np.random.default_rng(9)
    paths = [tmp_path / f"{n}.tpk" for n in range(60)]
    for path in paths:
        copy = bytearray(table)
        copy[4 * random.integers(len(copy) // 4)] = random.integers(14)
        path.write_bytes(bytes_file(b"x", metadata=entry(32, b"tpk.tree", bytes(copy))))
    outcomes = octave.outcomes(f"tpk_restore('{path.name}')" for path in paths)
    verdicts = set()
    for path, outcome in zip(paths, outcomes, strict=True):
        try:
            tensorpack.verify(path)
            allowed = {"left_out", "bad_tree"}  # A label that does not fit passes verify.
        except tensorpack.TensorPackError as error:
            allowed = {error.code}
        verdicts.add(outcome.identifier.removeprefix("tensorpack:"))
        assert outcome.identifier.removeprefix("tensorpack:") in allowed, outcome.message
    assert verdicts == {"left_out", "bad_tree"}


def test_a_file_with_no_tree_is_a_dict_of_its_tensors(octave, tmp_path):
    tensors = {"b.w": np.ones(2, np.float16), "a": MATRIX}
    tensorpack.write(tmp_path / "m.tpk", tensors, attrs={"a": {"layer": "linear"}})
    (names,) = octave(
        "m = tpk_restore('m.tpk'); emit(keys(m)); tpk_save('s.tpk', m, 'Like', 'm.tpk')"
    )
    assert list(names.flat) == ["a", "b.w"]
    assert_same(tensorpack.restore(tmp_path / "s.tpk"), tensors)
    assert tensorpack.read(tmp_path / "s.tpk").info("a").attrs == {"layer": "linear"}


def test_tpk_write_keeps_a_tree_only_while_it_is_true(octave, tmp_path):
    state = {"w": np.ones(2), "text": np.array(["ab"]), "graph": scipy.sparse.csr_array(np.eye(2))}
    tensorpack.save(tmp_path / "s.tpk", state | {"epoch": 3}, metadata={"by": "me"})
    edits = {  # Each edit, and whether the tree is still true after it.
        "m('w') = [1; 2; 3]; m('graph.values') = [4; 5]; m('new') = 1": True,
        "remove(m, 'w')": False,
        "m('graph.values') = 1": False,
        "m('text') = {'longer'}": False,
    }
    outcomes = octave.outcomes(
        f"m = tpk_read('s.tpk'); lastwarn(''); {edit}; tpk_write('{n}.tpk', m, 'Like', 's.tpk')"
        for n, edit in enumerate(edits)
    )
    for n, (is_true, outcome) in enumerate(zip(edits.values(), outcomes, strict=True)):
        assert outcome.identifier == ("" if is_true else "tensorpack:tree_dropped")
        with warnings.catch_warnings(action="ignore"):  # 'new' is outside the tree.
            assert ("epoch" in tensorpack.restore(tmp_path / f"{n}.tpk")) == is_true
        assert tensorpack.read(tmp_path / f"{n}.tpk").metadata == {"by": "me"}
    invalid = literal(FIXTURES / "invalid/41-cycle.tpk")
    (outcome,) = octave.outcomes([f"tpk_write('m.tpk', tpk_read({invalid}), 'Like', {invalid})"])
    assert outcome.identifier == "tensorpack:tree_dropped"
    tensorpack.verify(tmp_path / "m.tpk")
