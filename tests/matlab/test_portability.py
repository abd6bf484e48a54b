"""Only Octave can be run here, so these checks keep out what MATLAB would not accept."""

import re
import subprocess
import sys

import pytest

from tensorpack._cli.matlab import code_only
from tests.matlab.driver import FIXTURES, SOURCES, add_stand_ins, literal

FILES = sorted(set(SOURCES.rglob("*.m")) - {SOURCES / "Contents.m"})
OCTAVE_SYNTAX = {
    "an Octave keyword": r"\b(end(if|for|while|function|switch|_try_catch|_unwind_protect)"
    r"|unwind_protect\w*|do|until)\b",
    "an assigning operator": r"[-+*/^|&]=|\+\+|--|\*\*",
    "! for not": r"!",
    "a # comment": r"#",
    "a double-quoted string": r'"',
    "indexing a result": r"[)\]][({]|'[({]",
    "a default argument": r"^function .*\(.*=",
    "a chained assignment": r"^\s*\w+ = \w+ = ",
    "a name that starts with _": r"(?<!\w)_",
    "a hexadecimal number (R2019b)": r"\b0[xXbB]\d",
    "an arguments block (R2019b)": r"^\s*arguments\b",
    "an Octave function": r"(?<![\w.])(printf|puts|fputs|fdisp|fflush|stdout|stderr|columns|rows"
    r"|numfields|ifelse|merge|print_usage|nthargout|isargout|iscomplex|isbool|postpad|prepad"
    r"|lookup|substr|ostrsplit|tolower|toupper|sizeof|vec|bitpack|unlink|rename|stat|umask"
    r"|SEEK_\w+)\b",
}
# Every function that the sources call. Each is in MATLAB R2016b with no toolbox: look a function
# up in MathWorks' reference before adding it.
MATLAB_FUNCTIONS = """
    Inf NaN abs accumarray addpath all any arrayfun bitand bitor bitshift bitxor blanks cast ceil
    cell cell2mat cell2struct cellfun cellstr char class complex containers cummax cumprod cumsum
    deal dec2base delete diff dir double error evalc evalin exist eye false fclose feval fieldnames
    fileparts filesep filter2 find fix flipud floor fopen fprintf fread fseek ftell full fullfile
    fwrite hex2dec horzcat imag int16 int32 int64 int8 intersect intmax ipermute isKey isa iscell
    iscellstr ischar iscolumn isempty isequal isequaln isfield isfinite isfloat isinf isinteger
    islogical ismatrix ismember ismissing isnan isnumeric isreal isrow isscalar issparse isstruct
    isvector jsondecode keys lcm load log2 lower mat2cell mat2str max mean mfilename min mkdir mod
    movefile namelengthmax nargin nargout native2unicode ndims nnz num2cell num2str numel onCleanup
    ones permute prod pwd real regexp regexprep repmat reshape rethrow rmdir rmfield rmpath round
    single size sort sortrows sparse sprintf sscanf str2double strcmp strcmpi strfind string strjoin
    strncmp strrep strtrim struct struct2cell structfun subsasgn sum swapbytes tempname true
    typecast uint16 uint32 uint64 uint8 unicode2native union unique unzip upper values vertcat
    warning zeros
"""
KEYWORDS = """
    break case catch continue else elseif end for function if otherwise persistent return switch
    try while varargin
"""


def octave_only(source):
    # The brackets of an anonymous function or a dynamic field may be followed by more.
    code = re.sub(r"[@.]\([^()]*\)", "", code_only(source))
    return {what for what, pattern in OCTAVE_SYNTAX.items() if re.search(pattern, code, re.M)}


def free_names(source):
    """The names that a file uses and never assigns: the functions that it calls."""
    code = code_only(source).replace("...\n", " ")
    binders = [
        r"^function (.*)",
        r"^\s*(?:for |persistent |catch )(\w+)",
        r"^\s*(\w+)(?:[.({].*?)? = ",
        r"^\s*\[(.*?)\] = ",
        r"@\((.*?)\)",
    ]
    bound = " ".join(name for pattern in binders for name in re.findall(pattern, code, re.M))
    return set(re.findall(r"(?<![\w.])[A-Za-z]\w*", code)) - set(re.findall(r"\w+", bound))


def test_mh_lint_accepts_the_sources_and_the_bundles_as_matlab(bundled):
    # R2017b is the oldest language that it knows.
    lint = "from miss_hit.mh_lint import main; main()"
    command = [sys.executable, "-c", lint, "--single", "--matlab", "2017b", SOURCES, bundled]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    count = len([*SOURCES.rglob("*.m"), *bundled.glob("*.m")])
    assert f"{count} file(s) analysed, everything seems fine" in run.stdout


@pytest.mark.octave
def test_octave_finds_no_language_extension(octave, tmp_path):
    (tmp_path / "planted.m").write_text("function planted(x)\n x += 1;\nend\n")
    files = [
        tmp_path / "planted.m",
        *sorted(set(octave.functions.rglob("*.m")) - {octave.functions / "Contents.m"}),
    ]
    planted, *outcomes = octave.alone.outcomes(
        [f"__parse_file__({literal(file)})" for file in files],
        setup="warning('error', 'Octave:language-extension');",
    )
    assert "language extension" in planted.message
    assert [outcome.message for outcome in outcomes if outcome.message] == []


def test_the_sources_hold_nothing_on_the_deny_list():
    found = {file.name: octave_only(file.read_text(encoding="ascii")) for file in FILES}
    assert {name: faults for name, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    "line",
    [
        "endif",
        "x += 1;",
        "a != b",
        "printf('x')",
        "f(x)(1)",
        "[1 2](1)",
        'y = x\'; z = "a";',
        "# c",
    ],
)
def test_the_deny_list_catches(line):
    assert octave_only(line)
    assert not octave_only(f"x = y'; % {line}")


def test_the_sources_call_only_functions_that_matlab_r2016b_has():
    called = set().union(*(free_names(file.read_text()) for file in FILES))
    ours = {file.stem for file in FILES}
    assert called - ours - set(KEYWORDS.split()) == set(MATLAB_FUNCTIONS.split())


@pytest.mark.octave
def test_nothing_relies_on_what_matlab_leaves_undocumented(octave):
    # The stand-ins refuse to cast an empty array, and drop zeros when they convert text.
    names = ["no_tensors", "shapes", "attributes", "names"]
    files = [FIXTURES / f"valid/{name}.tpk" for name in names]
    statements = [
        f"f = {literal(file)}; info = tpk_info(f); tpk_write('{file.name}', tpk_read(f), 'Like', f)"
        for file in files
    ]
    statements.append("""
        text = ['é' char(0) ' a']; tpk_write('t.tpk', struct('t', text));
        assert(tpk_read('t.tpk', 't'), {text});
        value = {text, {}, struct(), cell(1, 0), sparse(0, 0)}; tpk_save('t.tpk', value);
        assert(isequal(tpk_restore('t.tpk'), value))""")
    planted, *outcomes = octave.alone.outcomes(
        ["typecast(zeros(0, 1), 'uint8')", *statements], setup=add_stand_ins("undocumented")
    )
    assert planted.identifier == "stand_in:empty"
    assert [outcome.message for outcome in outcomes if outcome.identifier] == []
    for file in files:
        assert (octave.folder / file.name).read_bytes() == file.read_bytes(), file.name


def test_every_file_starts_with_help_text_under_its_own_name():
    second_lines = {file.stem: file.read_text().splitlines()[1] for file in FILES}
    assert [n for n, line in second_lines.items() if not line.startswith(f"%{n.upper()} ")] == []


def test_octaves_system_calls_stay_in_one_file():
    assert [file.name for file in FILES if "feval" in file.read_text()] == ["file_system.m"]


@pytest.mark.octave
def test_the_example_in_each_functions_help_runs(octave):
    names = ["read", "info", "write", "save", "restore"]
    helps = [(SOURCES / f"tpk_{name}.m").read_text() for name in names]
    examples = [re.search(r"Example:\n((?:%     .*\n)+)", text)[1] for text in helps]
    outcomes = octave.outcomes(re.sub(r"(?m)^%", "", example) for example in examples)
    assert [outcome.message for outcome in outcomes] == [""] * len(names)
