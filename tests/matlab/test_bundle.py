import re
from collections import Counter

import pytest
from click.testing import CliRunner

import tensorpack
from tensorpack._cli.matlab import bundle, command, export
from tests.matlab.driver import FIXTURES, SOURCES, defined_functions, literal

PUBLIC = [
    "tpk_info.m",
    "tpk_read.m",
    "tpk_restore.m",
    "tpk_save.m",
    "tpk_selftest.m",
    "tpk_write.m",
]


def test_the_command_writes_the_functions_and_fixtures_and_can_run_again(tmp_path):
    folder = tmp_path / "new" / "it's here"
    for _ in range(2):
        result = CliRunner().invoke(command, [str(folder)])
        assert result.exit_code == 0, result.output
    assert "it''s here'); tpk_selftest" in result.output
    assert sorted(path.name for path in folder.iterdir()) == sorted(
        ["Contents.m", "tpk_selftest.tpk", *PUBLIC]
    )
    example = "valid/example.tpk"
    packed = tensorpack.load(folder / "tpk_selftest.tpk")
    assert packed[example].tobytes() == (FIXTURES / example).read_bytes()


@pytest.mark.octave
def test_help_on_the_folder_lists_the_functions_and_the_release(octave):
    printed = octave.printed(f"help({literal(octave.functions.name)})")
    assert f"Version {tensorpack.__version__}\n" in printed
    assert sorted(re.findall(r"(tpk_\w+) +- ", printed)) == [file[:-2] for file in PUBLIC]


def test_somebody_elses_list_of_functions_stays(tmp_path):
    (tmp_path / "Contents.m").write_text("% mine")
    assert export(tmp_path) == PUBLIC
    assert (tmp_path / "Contents.m").read_text() == "% mine"


def test_the_command_names_the_current_folder_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f" to {tmp_path.resolve()}\n" in CliRunner().invoke(command, ["."]).output


def test_somebody_elses_file_is_not_replaced_and_nothing_is_written(tmp_path):
    (tmp_path / "tpk_write.m").write_text("% mine")
    with pytest.raises(tensorpack.TensorPackError, match=r"tpk_write\.m") as caught:
        export(tmp_path)
    assert caught.value.code == "would_overwrite"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["% mine"]


def test_a_bundle_has_the_helpers_that_it_reaches_and_no_others(tmp_path):
    (tmp_path / "private").mkdir()
    bodies = {"a": "b(); a();", "b": "", "c": "", "unused": ""}
    for name, body in bodies.items():
        (tmp_path / f"private/{name}.m").write_text(f"function {name}()\n{body}\nend\n")
    (tmp_path / "main.m").write_text(
        "function main()\nx = a()'; y = @c; s.unused = 'unused'; % unused\nend\n"
    )
    assert defined_functions(bundle(tmp_path / "main.m")) == ["main", "a", "c", "b"]


def test_no_two_functions_share_a_name_since_a_bundle_is_one_scope():
    files = [*SOURCES.glob("*.m"), *SOURCES.glob("private/*.m")]
    names = Counter(name for file in files for name in defined_functions(file.read_text()))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_helper_is_used(bundled):
    used = {name for file in PUBLIC for name in defined_functions((bundled / file).read_text())}
    assert {file.stem for file in SOURCES.glob("private/*.m")} <= used
