"""Weights of a Torch7 network that were edited in Octave go back into the network."""

import numpy as np
import pytest

import tensorpack
from tests.formats.torch7.export.support import NETWORKS, assert_close, run_model, torch7_run

pytestmark = pytest.mark.octave


def test_two_classes_that_are_swapped_in_octave_are_swapped_in_the_model(octave, tmp_path):
    source = NETWORKS / "cudnn_alexnet.t7"
    tensorpack.pack(source, tmp_path / "model.tpk")
    octave("""
        net = tpk_read('model.tpk');
        order = [2 1 3 4 5];
        weight = net('fc7.weight'); net('fc7.weight') = weight(order, :);
        bias = net('fc7.bias'); net('fc7.bias') = bias(order);
        tpk_write('edited.tpk', net);""")
    report = tensorpack.unpack(tmp_path / "edited.tpk", tmp_path / "new.onnx", into=source)
    [changed] = [note.names for note in report.notes if note.kind == "changed"]
    assert sorted(changed) == ["fc7.bias", "fc7.weight"]
    [images], [scores] = torch7_run("cudnn_alexnet")
    [got] = run_model(images, path=tmp_path / "new.onnx")
    assert_close(got, scores[:, [1, 0, 2, 3, 4]])
    assert not np.allclose(got, scores, atol=1e-3)
