"""Parts of a file: globs, `tpk_restore`'s 'Only' and 'Class', and `tpk_save`'s 'Append'."""

from collections import OrderedDict

import numpy as np
import pytest
import scipy.sparse

import tensorpack
from tests.matlab.samples import flip
from tests.matlab.test_trees import mismatches
from tests.values.same import assert_same

pytestmark = pytest.mark.octave
MATRIX = np.arange(6.0).reshape(2, 3)
STATE = {
    "fs": 1000,
    "model": OrderedDict({"fc.weight": MATRIX, "fc.bias": np.ones(2), "fc2.weight": MATRIX + 1}),
    "groups": [{"lr": 0.5, "ids": (1, 2)}, {"lr": 0.25}],
    "by_id": {3: "three", 4: "four"},
}


def codes(outcomes):
    return [outcome.identifier.removeprefix("tensorpack:") for outcome in outcomes]


def listed(path):
    return {tensor.name: tensor for tensor in tensorpack.info(path).tensors}


def flip_last_byte(path):
    flip(path, path.stat().st_size - 1)


def test_a_glob_gives_a_map_and_a_name_is_never_a_glob(octave, tmp_path):
    names = ["b.w", "a.w", "a.b", "x[0]", "x0"]
    tensorpack.write(tmp_path / "a.tpk", dict.fromkeys(names, MATRIX))
    calls = ["'*.w'", "{'a.b', 'a.*'}", "'b.?'", "{'x[0]'}", "'x[0-1]'"]
    found = octave(
        "".join(f"[m, n] = tpk_read('a.tpk', {call}); emit([{{class(m)}}, n]);" for call in calls)
    )
    expected = [["b.w", "a.w"], ["a.b", "a.w"], ["b.w"], ["x[0]"], ["x0"]]
    assert [list(row.flat) for row in found] == [["containers.Map", *row] for row in expected]
    calls = ["{'a.*', 'c.*'}", "'b.*', 'Start', [1 1]", "'x[z-a]'"]
    outcomes = octave.outcomes(f"tpk_read('a.tpk', {call})" for call in calls)
    assert codes(outcomes) == ["not_found", "bad_argument", "not_found"]


def test_only_gives_the_part_that_python_gives(octave, tmp_path):
    tensorpack.save(tmp_path / "a.tpk", STATE)
    choices = [
        ["fs"],
        ["model.fc"],
        ["model.fc2.weight", "groups.1"],
        ["groups.0.ids.1", "by_id.4"],
    ]
    choices += [["groups", "groups.0.lr"], []]
    pairs = {}
    for number, paths in enumerate(choices):
        tensorpack.save(
            tmp_path / f"{number}.tpk", tensorpack.restore(tmp_path / "a.tpk", only=paths)
        )
        quoted = ", ".join(f"'{path}'" for path in paths)
        pairs[f"tpk_restore('a.tpk', 'Only', {{{quoted}}})"] = f"tpk_restore('{number}.tpk')"
    pairs["tpk_restore('s.tpk', 'Only', '1.x')"] = "struct('x', {[], [3 4]}, 'y', [])"
    setup = "tpk_save('s.tpk', struct('x', {[1 2], [3 4]}, 'y', 5));"
    assert mismatches(octave, pairs, setup) == []

    calls = [
        "'Only', 'model.f'",
        "'Only', 'fs.0'",
        "'Only', 'groups.2'",
        "'Only', 3",
        "'Olny', 'fs'",
    ]
    outcomes = octave.outcomes(f"tpk_restore('a.tpk', {call})" for call in calls)
    assert codes(outcomes) == ["not_found"] * 3 + ["bad_argument"] * 2
    assert "'fs', 'model'" in outcomes[0].message


def test_only_reads_no_other_tensor(octave, tmp_path):
    tensorpack.save(tmp_path / "a.tpk", STATE)
    flip_last_byte(tmp_path / "a.tpk")
    calls = ["", ", 'Only', 'model.fc'"]
    outcomes = octave.outcomes(f"x = tpk_restore('a.tpk'{call})" for call in calls)
    assert codes(outcomes) == ["damaged_tensor", ""]


def test_class_converts_numbers_and_nothing_else(octave, tmp_path):
    value = {
        "fs": 1000,
        "half": np.float16(0.5),
        "ints": np.int8([[1, 2]]),
        "run": list(range(70)),
        "z": np.complex64([[1]]),
        "on": True,
        "raw": b"ab",
        "long": bytes(5000),
        "text": "a",
        "by_id": {1000: 7},
        "sparse": scipy.sparse.csr_array(np.int32([[0, 2]])),
    }
    tensorpack.save(tmp_path / "a.tpk", value)
    pairs = {
        "s.fs": "1000",
        "s.half": "0.5",
        "s.ints": "[1 2]",
        "s.run": "num2cell(0:69)",
        "s.z": "complex(1, 0)",
        "{s.on, s.raw, s.long, s.text}": "{true, uint8('ab'), zeros(1, 5000, 'uint8'), 'a'}",
        "{keys(s.by_id), values(s.by_id)}": "{{int64(1000)}, {7}}",
        "s.sparse": "sparse([0 2])",
        "{t.fs, t.run{2}, t.sparse}": "{single(1000), single(1), sparse([0 2])}",
    }
    setup = (
        "s = tpk_restore('a.tpk', 'Class', 'double'); t = tpk_restore('a.tpk', 'class', 'single');"
    )
    assert mismatches(octave, pairs, setup) == []

    assert codes(octave.outcomes(["tpk_save('b.tpk', s, 'Like', 'a.tpk')"], setup)) == [""]
    assert_same(tensorpack.restore(tmp_path / "b.tpk"), value)


def test_class_never_changes_an_integer(octave, tmp_path):
    values = [2**53 + 1, 2**64 - 1, 2**70, np.array([2**53 + 1]), [2**53 + 1] * 70]
    for number, value in enumerate(values):
        tensorpack.save(tmp_path / f"{number}.tpk", {"seed": value})
    calls = (f"tpk_restore('{number}.tpk', 'Class', 'double')" for number in range(len(values)))
    assert codes(octave.outcomes(calls)) == ["cannot_represent"] * len(values)


def test_append_replaces_and_adds_fields_and_copies_the_rest_as_stored(octave, tmp_path):
    path = tmp_path / "a.tpk"
    tied = np.arange(40_000, dtype="f2")
    old = STATE | {
        "one": tied,
        "two": tied,
        "three": tied,
        "words": np.array(["é"]),
        "e": MATRIX[:0],
    }
    tensorpack.save(path, old, compress=True, metadata={"by": "me"})
    before = listed(path)
    statement = """
        s = struct('one', 5, 'model', struct('w', [1 2]), 'new', 'text');
        tpk_save('a.tpk', s, 'Append', true, 'Metadata', struct('n', 2))"""
    assert codes(octave.outcomes([statement])) == [""]

    tensorpack.verify(path)
    new = {"one": 5.0, "model": {"w": np.array([[1.0, 2]])}, "new": "text"}
    assert_same(tensorpack.restore(path), old | new)
    after = listed(path)
    assert dict(tensorpack.info(path).metadata) == {"by": "me", "n": 2.0}
    assert list(after) == ["two", "three", "words", "e", "model.w"]
    assert after["two"].nbytes == before["two"].nbytes
    assert after["two"].encoding == before["two"].encoding == 1
    assert after["three"].tied_to == "two"


def test_append_makes_a_missing_file_and_adds_to_one_of_plain_tensors(octave, tmp_path):
    tensorpack.write(tmp_path / "flat.tpk", {"a.w": MATRIX, "b": MATRIX + 1})
    octave("""
        tpk_save('new.tpk', struct('a', 1), 'Append', true);
        tpk_save('new.tpk', containers.Map({'b c'}, {2}), 'Append', true);
        tpk_save('new.tpk', struct(), 'Append', true);
        tpk_save('flat.tpk', struct('a', struct('w', [1 2]), 'b', 3), 'Append', true);""")
    assert tensorpack.restore(tmp_path / "new.tpk") == {"a": 1.0, "b c": 2.0}
    expected = {"a.w": MATRIX, "b": 3.0, "a": {"w": np.array([[1.0, 2]])}}
    assert_same(tensorpack.restore(tmp_path / "flat.tpk"), expected)


def test_append_hides_no_damage(octave, tmp_path):
    tensorpack.save(tmp_path / "a.tpk", {"w": MATRIX})
    flip_last_byte(tmp_path / "a.tpk")
    statements = ["tpk_save('a.tpk', struct('n', 1), 'Append', true)", "tpk_restore('a.tpk')"]
    assert codes(octave.outcomes(statements)) == ["", "damaged_tensor"]


def test_an_append_that_is_refused_leaves_the_file(octave, tmp_path):
    tensorpack.save(tmp_path / "a.tpk", STATE)
    tensorpack.save(tmp_path / "list.tpk", [1])
    np.savez(tmp_path / "a.npz", w=MATRIX)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    calls = {
        "'a.tpk', {1}": "bad_argument",
        "'a.tpk', struct('f', @sin)": "cannot_represent",
        "'a.tpk', struct('n', 1), 'Like', 'a.tpk'": "bad_argument",
        "'list.tpk', struct('n', 1)": "bad_argument",
        "'a.npz', struct('n', 1)": "wrong_format",
    }
    outcomes = octave.outcomes(f"tpk_save({call}, 'Append', true)" for call in calls)
    assert codes(outcomes) == list(calls.values())
    assert {file: file.read_bytes() for file in before} == before


def test_saving_the_name_of_a_variable_warns(octave):
    texts = ["'results'", "'other'", "'results'' + 1'", "'sin'", "results"]
    statements = (f"tpk_save('a.tpk', {text})" for text in texts)
    outcomes = octave.outcomes(statements, setup="results = magic(4);")
    assert codes(outcomes) == ["variable_name", "", "", "", ""]


def test_records_that_go_together_give_what_each_gives_alone(octave, tmp_path):
    script = """
        rand('state', 2); randn('state', 2);
        records = cell(1, 24);
        for n = 1:numel(records)
          r = struct('id', int32(n), 'x', rand(1, mod(n, 3)), 'any', {random_value(1)});
          r.inner = struct('tags', {{'a', single(n), n > [1 9]}}, 'none', struct());
          if mod(n, 5) == 0, r = orderfields(r); end
          records{n} = r;
          tpk_save(sprintf('%d.tpk', n - 1), r);
        end
        tpk_save('all.tpk', records);"""
    assert mismatches(octave, {"tpk_restore('all.tpk')": "records"}, script) == []
    names = []
    for number, record in enumerate(tensorpack.restore(tmp_path / "all.tpk")):
        assert_same(record, tensorpack.restore(tmp_path / f"{number}.tpk"))
        names += [f"{number}.{name}" for name in listed(tmp_path / f"{number}.tpk")]
    assert list(listed(tmp_path / "all.tpk")) == names
