"""Pooling and unpooling.

ONNX's `ceil_mode` is never used, since runtimes disagree on its last window. More padding at the
end gives the same windows under the floor rule.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, Window, on_tensor
from tensorpack._formats.torch7.export.faults import BadModule, Inexpressible, Misfit
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Free, may_be_equal, product, with_size


def _window(module: Module, axes: str, default_stride: int | None = None) -> Window:
    kernel = [module.count(f"k{axis}") for axis in axes]
    window = Window(
        kernel=kernel,
        strides=module.per_axis("d", axes, [default_stride or size for size in kernel]),
        pads=module.per_axis("pad", axes, [0] * len(axes), least=0),
        dilations=module.per_axis("dilation", axes, [1] * len(axes)),
    )
    if any(pad >= window.reach(axis) for axis, pad in enumerate(window.pads)):
        raise BadModule("has a padding as large as its window")
    return window


def _end_pads(module: Module, batch: Value, window: Window) -> list[int]:
    """The padding after each axis, with room for the last window of ceil mode."""
    if not module.flag("ceil_mode"):
        return window.pads
    drops_empty_window = any(window.pads)  # nn looks for that window only if there is padding
    end_pads = []
    for axis, pad in enumerate(window.pads):
        size = batch.shape[2 + axis]
        stride = window.strides[axis]
        reach = window.reach(axis)
        if isinstance(size, Free) and (drops_empty_window or stride <= reach):
            # This rounds up, but never as far as a window that starts in the padding.
            end_pads.append(min(pad + stride - 1, reach - 1))
            continue
        size = expect.known(batch, 2 + axis)
        last_start = ceil_div(size + 2 * pad - reach, stride) * stride - pad
        if last_start >= size and not drops_empty_window:
            raise Inexpressible(f"has a last window that lies wholly outside its input, {batch}")
        if last_start >= size or last_start < -pad:
            end_pads.append(pad)
        else:
            end_pads.append(max(pad, last_start + reach - size))
    return end_pads


def _pool(op: str, batch: Value, window: Window, end_pads: list[int], **attributes: Any) -> Value:
    return batch.graph.add(
        op,
        [batch],
        (*batch.shape[:2], *window.positions(batch, end_pads)),
        kernel_shape=window.kernel,
        strides=window.strides,
        pads=window.pads + end_pads,
        **attributes,
    )


def _margins(before: list[int], after: list[int]) -> dict[int, tuple[int, int]]:
    return dict(enumerate(zip(before, after, strict=True), start=2))


def _max_pool(module: Module, batch: Value, window: Window) -> Value:
    end_pads = _end_pads(module, batch, window)
    if module.graph.producers.get(batch.name) == "Pad":
        # Version 1.26 of onnxruntime would take the zeros for the pooling's own padding, which
        # counts as -Inf. A node between the two keeps them apart.
        batch = ops.apply("Max", batch, batch)
    if set(window.dilations) == {1}:
        y = _pool("MaxPool", batch, window, end_pads)
        module.trace.poolings[module.table] = (batch.copy(), y.copy(), module.graph.nodes[-1])
        return y
    # onnxruntime takes no padding as large as the kernel, however far it is dilated.
    padded = ops.pad(batch, _margins(window.pads, end_pads), fill=-math.inf)
    no_pads = [0] * len(end_pads)
    unpadded = replace(window, pads=no_pads)
    return _pool("MaxPool", padded, unpadded, no_pads, dilations=window.dilations)


def _pooling(pool: Callable[[Module, Value, Window], Value], axes: str) -> Forward:
    def forward(module: Module, x: Value) -> Value:
        batch = expect.batch(x, "C", *axes)
        return ops.in_rank_of(pool(module, batch, _window(module, axes)), x)

    return on_tensor(forward)


def max_pooling(axes: str) -> Forward:
    return _pooling(_max_pool, axes)


@on_tensor
def temporal_max_pooling(module: Module, x: Value) -> Value:
    frames = ops.swap_last_axes(expect.batch(x, "L", "C"))
    return ops.in_rank_of(ops.swap_last_axes(_max_pool(module, frames, _window(module, "W"))), x)


@on_tensor
def k_max_pooling(module: Module, x: Value) -> Value:
    """The largest values of each channel, in the order in which they came."""
    graph = module.graph
    axis = expect.samples(x, "L", "C").rank - 2
    count = module.count("minK")
    factor = module.number("factor", 0)
    if not 0 <= factor <= 1:
        raise BadModule(f"would keep {factor:g} times its input")
    if factor:
        count = max(count, math.ceil(factor * expect.known(x, axis)))
    expect.positive(x.shape[axis] - count + 1, x, f"at least {count} frames")
    shape = with_size(x.shape, axis, count)
    graph.add("TopK", [x, graph.integers([count])], shape, axis=axis)
    places = graph.second_output(graph.nodes[-1], shape)
    in_order = ops.apply("TopK", places, graph.integers([count]), axis=axis, largest=0)
    graph.second_output(graph.nodes[-1], shape)  # TopK must have both its outputs
    return graph.add("GatherElements", [x, in_order], shape, axis=axis)


@on_tensor
def feature_lp_pooling(module: Module, x: Value) -> Value:
    axis = expect.axis(x, 2 if module.flag("batch_mode") else 1)
    width = module.count("width")
    stride = module.count("stride")
    power = module.number("power")
    if not 0 < power < math.inf:
        raise Inexpressible(f"has the norm {power:g}")
    count = (expect.known(x, axis) - width) // stride + 1
    expect.positive(count, x, f"at least {width} features")
    powers = x**power
    total = ops.narrow(powers, axis, 0, count, stride)
    for start in range(1, width):
        total = total + ops.narrow(powers, axis, start, count, stride)
    return total ** (1 / power)


def _average_pool(module: Module, batch: Value, window: Window) -> Value:
    end_pads = _end_pads(module, batch, window)
    counts_padding = module.is_cudnn or module.flag("count_include_pad", default=True)
    if end_pads == window.pads or not counts_padding:
        return _pool("AveragePool", batch, window, end_pads, count_include_pad=int(counts_padding))
    # The module's own padding counts toward the divisor, and the room for the last window does not.
    padded = ops.pad(batch, _margins(window.pads, window.pads))
    overhangs = [end - pad for end, pad in zip(end_pads, window.pads, strict=True)]
    return _pool("AveragePool", padded, replace(window, pads=[0] * len(overhangs)), overhangs)


def average_pooling(axes: str) -> Forward:
    return _pooling(_average_pool, axes)


@on_tensor
def spatial_average_pooling(module: Module, x: Value) -> Value:
    """nn's class has a stride of 1 by default. Before it had `divide`, it gave sums."""
    window = _window(module, "HW", default_stride=1)
    y = _average_pool(module, expect.batch(x, "C", "H", "W"), window)
    if not module.flag("divide"):
        y = y * math.prod(window.kernel)
    return ops.in_rank_of(y, x)


def max_unpooling(axes: str) -> Forward:
    """Put each value where the pooling module found its maximum, among zeros."""

    def forward(module: Module, x: Value) -> Value:
        batch = expect.batch(x, "C", *axes)
        pooling = module.child("pooling").table
        if pooling not in module.trace.poolings:
            raise Inexpressible("comes before its pooling module, or without it")
        original, pooled, node = module.trace.poolings[pooling]
        if not may_be_equal(batch.shape, pooled.shape):
            raise Misfit(f"the shape that its pooling module gave, {pooled}", str(batch))
        # MaxPool's indices count through the whole batch.
        indices = module.graph.second_output(node, pooled.shape)
        flat = [_flat(value) for value in (ops.filled_like(original, 0), indices, batch)]
        return ops.in_rank_of(ops.reshape_like(ops.apply("ScatterElements", *flat), original), x)

    return on_tensor(forward)


def _flat(x: Value) -> Value:
    return ops.reshape(x, [product(x.shape)])


def _exact_span(index: int, count: int, size: int) -> range:
    return range(index * size // count, ceil_div((index + 1) * size, count))


def _float32_span(index: int, count: int, size: int) -> range:
    """nn finds the windows of a maximum in float32, whose rounding widens some of them."""
    start = np.float32(index) / np.float32(count) * np.float32(size)
    stop = np.float32(index + 1) / np.float32(count) * np.float32(size)
    return range(math.floor(start), math.ceil(stop))


def _adaptive_pool(
    module: Module, x: Value, op: str, span: Callable[[int, int, int], range]
) -> Value:
    """Windows may differ in size, so each axis is reduced by itself, a window at a time."""
    y = expect.samples(x, "C", "H", "W")
    for axis, count in enumerate((module.count("H"), module.count("W")), start=x.rank - 2):
        if count == 1:
            y = ops.reduce(op, y, axis, keep=True)
            continue
        size = expect.known(x, axis)
        parts = []
        for index in range(count):
            window = span(index, count, size)
            parts.append(ops.reduce(op, ops.narrow(y, axis, window.start, len(window)), axis, True))
        y = ops.concat(parts, axis)
    return y


@on_tensor
def adaptive_max_pooling(module: Module, x: Value) -> Value:
    return _adaptive_pool(module, x, "ReduceMax", _float32_span)


@on_tensor
def adaptive_average_pooling(module: Module, x: Value) -> Value:
    return _adaptive_pool(module, x, "ReduceMean", _exact_span)
