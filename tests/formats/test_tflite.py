"""TensorFlow Lite's models. The files in `truth` hold what TensorFlow itself had or computed."""

import io

import numpy as np
import pytest

import tensorpack
from tests.support import SOURCES, refused

TFLITE = SOURCES / "tflite"


def packed(name, **options):
    file = io.BytesIO()
    tensorpack.pack(TFLITE / name, file, **options)
    return tensorpack.read(file)


def test_dequantize_applies_each_channels_scale():
    stored = packed("cnn_int8.tflite")
    real = packed("cnn_int8.tflite", dequantize=True)
    kernels = [name for name in stored if stored[name].ndim == 4]
    assert kernels
    for name in kernels:
        attrs = stored.info(name).attrs
        shape = [-1 if axis == attrs.get("quant_axis") else 1 for axis in range(4)]
        want = stored[name].astype("float32") * stored[attrs["quant_scale"]].reshape(shape)
        np.testing.assert_array_equal(real[name], want, strict=True)


def test_sparse_weights_come_dense():
    got = [array for array in packed("sparse.tflite").values() if array.ndim > 1]
    with np.load(TFLITE / "truth/sparse.npz") as truth:
        kernels = [array for array in truth.values() if array.ndim > 1]
    assert kernels
    for kernel in kernels:
        want = np.moveaxis(kernel, -1, 0)  # The converter puts the outputs first.
        assert any(np.array_equal(array, want) for array in got)


@pytest.mark.torch
def test_layout_torch_computes_what_tensorflow_computed():
    """The sample's buffers lie after its FlatBuffer, as those of a model of over 2 GB do."""
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    file = packed("grouped_offsets.tflite", layout="torch")

    def layer(*shape):
        (name,) = (name for name in file if file[name].shape == shape)
        bias = file.get(name.replace(".weight", ".bias"))
        return torch.tensor(file[name]), None if bias is None else torch.tensor(bias)

    with np.load(TFLITE / "truth/grouped_offsets.npz") as truth:
        x = torch.tensor(truth["x"]).permute(0, 3, 1, 2)
        want = truth["y"]
    x = functional.conv2d(x, *layer(6, 2, 3, 2), stride=(1, 2), groups=2)
    x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), *layer(12, 1, 2, 2), groups=6)
    x = functional.conv_transpose2d(x, *layer(12, 4, 2, 3), stride=2)
    x = functional.linear(x.flatten(1), *layer(16, 160))
    x = functional.linear(x, *layer(4, 16))
    np.testing.assert_allclose(x.numpy(), want, rtol=1e-4, atol=1e-4)


def test_a_cut_model_is_refused(tmp_path):
    whole = (TFLITE / "cnn_int8.tflite").read_bytes()
    (tmp_path / "a.tflite").write_bytes(whole[: len(whole) // 2])
    with refused("truncated", "a.tflite"):
        tensorpack.load(tmp_path / "a.tflite")
