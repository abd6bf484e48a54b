"""Normalizations, as they are after `evaluate`."""

import math

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, on_tensor
from tensorpack._formats.torch7.export.faults import BadModule
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.inputs import BATCH
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import product

_LEAST_ADAPTIVE_THRESHOLD = 1e-3
_NOT_NORMALIZING = Topic(
    "converted",
    "1 InstanceNormalization only scales and shifts, as it did in the nn that last ran it "
    "(one of August 2017 or later)",
    "{count} InstanceNormalizations only scale and shift, as they did in the nn that last ran them "
    "(one of August 2017 or later)",
)
_MAY_NOT_NORMALIZE = Topic(
    "converted",
    "1 InstanceNormalization normalizes, as in nn before August 2017. The file does not show "
    "which nn trained it, so compare the outputs",
    "{count} InstanceNormalizations normalize, as in nn before August 2017. The file does not show "
    "which nn trained them, so compare the outputs",
)


def batch_normalization(axes: str) -> Forward:
    """As in nn, one sample comes out as a batch of one."""

    def forward(module: Module, x: Value) -> Value:
        planes = math.prod(module.stored_shape("running_mean"))
        batch = expect.batch(x, planes, *axes)
        mean = module.weight("running_mean", [planes])
        scale = module.optional_weight("weight", [planes]) or _all(module, 1, planes)
        bias = module.optional_weight("bias", [planes]) or _all(module, 0, planes)
        if module.has("running_var"):
            variance = module.weight("running_var", [planes])
            epsilon = module.number("eps", 1e-5)
        else:  # an old `running_std` is 1 / sqrt(variance + eps)
            scale = scale * module.weight("running_std", [planes])
            variance = _all(module, 1, planes)
            epsilon = 0.0
        return ops.apply("BatchNormalization", batch, scale, bias, mean, variance, epsilon=epsilon)

    return on_tensor(forward)


def _all(module: Module, number: float, count: int) -> Value:
    return module.graph.constant(np.broadcast_to(number, count))


@on_tensor
def instance_normalization(module: Module, x: Value) -> Value:
    """The class of fast-neural-style, or that of texture_nets, which may have no weights."""
    if module.flag("affine", default=True):
        planes = math.prod(module.stored_shape("weight"))
        scale = module.weight("weight", [planes])
        bias = module.weight("bias", [planes])
    else:
        planes = math.prod(module.stored_shape("running_mean"))
        scale = _all(module, 1, planes)
        bias = _all(module, 0, planes)
    expect.shape(x, (BATCH, planes, "H", "W"))
    epsilon = module.number("eps", 1e-5)
    if not _ran_without_statistics(module):
        if module.has("bn") and module.child("bn").number("momentum", 0) == 0:
            module.graph.log.add(_MAY_NOT_NORMALIZE, module.place)
        return ops.apply("InstanceNormalization", x, scale, bias, epsilon=epsilon)
    module.graph.log.add(_NOT_NORMALIZING, module.place)
    gain = scale / ops.apply("Sqrt", module.graph.constant(1 + epsilon))
    return x * ops.along(gain, 1, x.rank) + ops.along(bias, 1, x.rank)


def _ran_without_statistics(module: Module) -> bool:
    """Whether the file proves that an InstanceNormalization did not normalize when it last ran.

    The class hands its input to a BatchNormalization `bn` as a batch of one. For such a batch, nn
    has taken no statistics since August 2017, and uses a mean of 0 and a variance of 1. Weights
    that were trained that way are right only that way. `bn` is made in the forward pass, and an
    earlier nn changes its running statistics at once. `clearState` keeps them.
    """
    if not module.has("bn") or not module.child("bn").has("running_var"):
        return False
    inner = module.child("bn")
    if inner.number("momentum", 0) == 0:  # texture_nets's default: no nn changes the statistics
        return False
    return not inner.array("running_mean").any() and bool((inner.array("running_var") == 1).all())


@on_tensor
def cross_map_lrn(module: Module, x: Value) -> Value:
    batch = expect.batch(x, "C", "H", "W")
    size = module.count("size")
    alpha = module.number("alpha", 1e-4)
    beta = module.number("beta", 0.75)
    bias = module.number("K", module.number("k", 1.0))  # cudnn once called it K
    if size % 2 and alpha > 0 and beta > 0:  # onnxruntime's LRN takes nothing else
        y = ops.apply("LRN", batch, size=size, alpha=alpha, beta=beta, bias=bias)
        return ops.in_rank_of(y, x)
    squares = ops.pad(batch * batch, {1: ((size - 1) // 2, size // 2)})
    total = ops.narrow(squares, 1, 0, batch.shape[1])
    for start in range(1, size):
        total = total + ops.narrow(squares, 1, start, batch.shape[1])
    return ops.in_rank_of(batch / (total * (alpha / size) + bias) ** beta, x)


@on_tensor
def normalize(module: Module, x: Value) -> Value:
    axis = expect.samples(x, "D").rank - 1
    power = module.number("p")
    epsilon = module.number("eps", 1e-10)
    if power <= 0:
        raise BadModule(f"has the norm {power:g}")
    magnitudes = ops.apply("Abs", x)
    if power == math.inf:
        return x / (ops.reduce("ReduceMax", magnitudes, axis, keep=True) + epsilon)
    total = ops.reduce("ReduceSum", magnitudes**power, axis, keep=True)
    return x / (total + epsilon) ** (1 / power)


def _run(module: Module, name: str, x: Value, like: Value) -> Value:
    """The output of the module in a field, in the shape of `like`."""
    y = expect.tensor(module.child(name).forward(x))
    return expect.alike(like, y)[1].copy()


def _local_mean(module: Module, name: str, x: Value, coverage_by: str) -> Value:
    """An estimator's output, corrected for the part of its kernel that hangs over the border."""
    coverage = _run(module, coverage_by, ops.filled_like(x, 1), like=x)
    return _run(module, name, x, like=x) / coverage


@on_tensor
def subtractive_normalization(module: Module, x: Value) -> Value:
    expect.samples(x, module.count("nInputPlane"), "H", "W")
    return x - _local_mean(module, "meanestimator", x, coverage_by="meanestimator")


@on_tensor
def divisive_normalization(module: Module, x: Value) -> Value:
    expect.samples(x, module.count("nInputPlane"), "H", "W")
    spread = _local_mean(module, "stdestimator", x, coverage_by="meanestimator")
    return x / _run(module, "thresholder", spread, like=x)


@on_tensor
def contrastive_normalization(module: Module, x: Value) -> Value:
    return expect.tensor(module.child("normalizer").forward(x))


@on_tensor
def spatial_normalization(module: Module, x: Value) -> Value:
    """nnx's class, which takes no batch."""
    expect.shape(x, (module.count("nfeatures"), "H", "W"))
    coverage = _run(module, "convo", ops.filled_like(x, 1), like=x)
    centred = x - _run(module, "convo", x, like=x) / coverage
    spread = ops.apply("Sqrt", _run(module, "convostd", centred * centred, like=x)) / coverage
    if module.has("fixedThres"):
        return centred / ops.clip(spread, module.number("fixedThres"), math.inf)
    mean = ops.reduce("ReduceMean", ops.reshape(spread, [product(x.shape)]), 0)
    return centred / ops.apply("Max", spread, ops.clip(mean, _LEAST_ADAPTIVE_THRESHOLD, math.inf))


@on_tensor
def feature_normalization(module: Module, x: Value) -> Value:
    planes = module.count("noOfFeats")
    expect.samples(x, planes, "H", "W")
    return (x - module.weight("mean", [planes, 1, 1])) / module.weight("std", [planes, 1, 1])


@on_tensor
def gram_matrix(module: Module, x: Value) -> Value:
    expect.samples(x, "C", "H", "W")
    rows = ops.reshape(x, (*x.shape[:-2], product(x.shape[-2:])))
    gram = ops.matmul(rows, ops.swap_last_axes(rows))
    if not module.flag("normalize"):
        return gram
    count = ops.reduce("ReduceProd", ops.sizes_of(x, x.rank - 3), 0)
    return gram / ops.apply("Cast", count, to=module.graph.dtype.code)
