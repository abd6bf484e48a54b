"""A .tpk that is written under another format's extension is written, with a warning."""

import numpy as np
import pytest

import tensorpack


@pytest.mark.parametrize("name", ["m.onnx", "m.SafeTensors", "m.pth"])
def test_write_warns_of_another_formats_extension(name, tmp_path):
    with pytest.warns(tensorpack.TensorPackWarning, match="tensorpack unpack"):
        tensorpack.write(tmp_path / name, {"w": np.ones(2)})
    assert list(tensorpack.read(tmp_path / name)) == ["w"]


@pytest.mark.parametrize(("name", "kinds"), [("b.npz", ["extension"]), ("b.tpk", []), ("b", [])])
def test_pack_notes_another_formats_extension(name, kinds, tmp_path):
    tensorpack.write(tmp_path / "a.tpk", {"w": np.ones(2)})
    report = tensorpack.pack(tmp_path / "a.tpk", tmp_path / name)
    assert [note.kind for note in report.notes] == kinds
