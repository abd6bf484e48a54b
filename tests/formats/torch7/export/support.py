"""Builds small networks as Torch7 would save them, exports them, and runs the models."""

import io

import numpy as np
import onnx
import pytest

import tensorpack
from tests.formats.torch7.torch7_writer import Object, Storage, dumps
from tests.support import ROOT

NETWORKS = ROOT / "fixtures/networks"
TOLERANCE = 1e-5  # of an output's largest magnitude


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def nn(name, /, *modules, **fields):
    """A module. A name with no package is nn's."""
    if modules:
        fields["modules"] = list(modules)
    fields.setdefault("output", np.float32([]))
    return Object(name if "." in name else f"nn.{name}", **fields)


def chain(*modules):
    return nn("Sequential", *modules)


def linear(inputs, outputs, **fields):
    return nn("Linear", weight=noise(outputs, inputs), bias=noise(outputs), **fields)


def view(*sizes, **fields):
    return nn("View", size=Storage(np.int64(sizes)), **fields)


def export(network, /, **options):
    """Write a built network, or a file, as model.onnx, and return the report."""
    if isinstance(network, Object | dict):
        network = io.BytesIO(dumps(network))
        network.name = "net.t7"
    return tensorpack.unpack(network, "model.onnx", **options)


def run_model(*inputs, path="model.onnx"):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    types = {"float": "f4", "double": "f8", "float16": "f2", "int64": "i8"}
    feed = {}
    for declared, values in zip(session.get_inputs(), inputs, strict=True):
        feed[declared.name] = values.astype(types[declared.type.removeprefix("tensor(")[:-1]])
    return session.run(None, feed)


def forward(network, *inputs, **options):
    """The first output of a network that is exported for exactly these inputs."""
    export(network, inputs=[x.shape for x in inputs], **options)
    return run_model(*inputs)[0]


def assert_close(got, want, tolerance=TOLERANCE):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def assert_all_close(got, want):
    assert len(got) == len(want)
    for pair in zip(got, want, strict=True):
        assert_close(*pair)


def torch7_run(name):
    """The inputs of a network in the fixtures, and the outputs that Torch7 gave."""
    with np.load(NETWORKS / f"{name}.t7.io.npz") as arrays:
        return [
            [arrays[f"{prefix}{n}"] for n in range(sum(key.startswith(prefix) for key in arrays))]
            for prefix in ("input", "output")
        ]


def declared_inputs():
    """The shape of each of the model's inputs, as `--input` would give it."""
    shapes = [value.type.tensor_type.shape.dim for value in onnx.load("model.onnx").graph.input]
    return ["x".join(str(size.dim_param or size.dim_value) for size in shape) for shape in shapes]
