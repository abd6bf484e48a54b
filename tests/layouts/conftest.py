import pytest

from tensorpack._formats._shared import child

_CHILDREN_RUN = {}


@pytest.fixture(autouse=True)
def _one_child_for_each_file(monkeypatch):
    """These tests open the same HDF5 files often, and a child process takes a tenth of a second."""
    run = child._run

    def run_once(source, job, library, packed):
        key = job, bytes(source.file.read(0, source.file.size))
        if key in _CHILDREN_RUN:
            report, output = _CHILDREN_RUN[key]
            packed.write(output)
            packed.flush()
            return report
        report = run(source, job, library, packed)
        packed.seek(0)
        _CHILDREN_RUN[key] = report, packed.read()
        return report

    monkeypatch.setattr(child, "_run", run_once)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")
