import shutil

import pytest

from tensorpack._cli.matlab import export
from tests.matlab.driver import CHOSEN_EXECUTABLE, EXECUTABLE, SOURCES, Octave, SharedProcess


def pytest_generate_tests(metafunc):
    """Tests run on the self-contained files that users get, and with --everything on the sources.

    The two forms hold the same text, and the self-test runs on the sources in any case.
    """
    if "functions" in metafunc.fixturenames:
        forms = ["bundled"]
        if metafunc.config.getoption("--everything"):
            forms.append("sources")
        metafunc.parametrize("functions", forms, indirect=True, scope="session")


@pytest.fixture(scope="session")
def octave_installed():
    if shutil.which(EXECUTABLE):
        return
    if CHOSEN_EXECUTABLE:
        pytest.fail(f"TENSORPACK_OCTAVE is {CHOSEN_EXECUTABLE}, which is not a program")
    pytest.skip("GNU Octave is not installed (octave-cli is not on the PATH)")


@pytest.fixture(scope="session")
def bundled(tmp_path_factory):
    """A folder as `tensorpack matlab` leaves it."""
    folder = tmp_path_factory.mktemp("bundled")
    export(folder)
    return folder


@pytest.fixture(scope="session")
def functions(request, octave_installed):
    """The folder with the functions under test."""
    if request.param == "sources":
        return SOURCES
    return request.getfixturevalue("bundled")


@pytest.fixture(scope="session")
def shared_process(functions):
    """Under pytest-xdist, each worker has its own."""
    process = SharedProcess(functions)
    yield process
    process.close()


@pytest.fixture
def octave(functions, shared_process, tmp_path):
    return Octave(functions, tmp_path, shared_process)


@pytest.fixture
def as_matlab(octave_installed, tmp_path, tmp_path_factory):
    """Octave on a copy of the sources that takes the branches meant for MATLAB."""
    copy = tmp_path_factory.mktemp("as_matlab") / "matlab"
    shutil.copytree(SOURCES, copy)
    switch = copy / "private/is_octave.m"
    source = switch.read_text()
    is_octave = "exist('OCTAVE_VERSION', 'builtin')"
    assert is_octave in source
    switch.write_text(source.replace(is_octave, "false"))
    return Octave(copy, tmp_path)
