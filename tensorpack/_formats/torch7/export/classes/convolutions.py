"""Convolutions. Torch7's fields go width before height, and its tensors height before width."""

import math
from collections import Counter

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, Window, on_tensor
from tensorpack._formats.torch7.export.faults import BadModule
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.modules import padding_field

_ENTRIES_PER_STEP = 100  # this many entries of a table of connections count as one step


def _window(module: Module, axes: str) -> Window:
    ones = [1] * len(axes)
    return Window(
        kernel=[module.count(f"k{axis}") for axis in axes],
        strides=module.per_axis("d", axes, ones),
        pads=[module.integer(padding_field(module.table, axis), 0, least=0) for axis in axes],
        dilations=module.per_axis("dilation", axes, ones),
    )


def _convolve(
    x: Value, weight: Value, bias: Value | None, window: Window, groups: int = 1
) -> Value:
    shape = (x.shape[0], weight.shape[0], *window.positions(x, window.pads))
    operands = [x, weight] if bias is None else [x, weight, bias]
    return x.graph.add("Conv", operands, shape, **_attributes(window, groups))


def _spread(
    x: Value, weight: Value, bias: Value | None, window: Window, extra: list[int], groups: int = 1
) -> Value:
    """A transposed convolution, whose output is longer by `extra` along each axis."""
    sizes = []
    for axis, size in enumerate(x.shape[2:]):
        full = (size - 1) * window.strides[axis] + window.reach(axis) + extra[axis]
        sizes.append(expect.positive(full - 2 * window.pads[axis], x, "larger planes"))
    shape = (x.shape[0], weight.shape[1] * groups, *sizes)
    operands = [x, weight] if bias is None else [x, weight, bias]
    attributes = _attributes(window, groups)
    return x.graph.add("ConvTranspose", operands, shape, output_padding=extra, **attributes)


def _attributes(window: Window, groups: int) -> dict[str, int | list[int]]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.strides,
        "pads": window.pads * 2,
        "dilations": window.dilations,
        "group": groups,
    }


def _planes(module: Module) -> tuple[int, int, int]:
    """The numbers of input planes, output planes and groups. Only cudnn's classes have groups."""
    inputs = module.count("nInputPlane")
    outputs = module.count("nOutputPlane")
    groups = module.count("groups", 1)
    if inputs % groups or outputs % groups:
        raise BadModule(f"has {groups} groups for {inputs} inputs and {outputs} outputs")
    return inputs, outputs, groups


def convolution(axes: str) -> Forward:
    def forward(module: Module, x: Value) -> Value:
        inputs, outputs, groups = _planes(module)
        window = _window(module, axes)
        batch = expect.batch(x, inputs, *axes)
        weight = module.weight("weight", [outputs, inputs // groups, *window.kernel])
        bias = module.optional_weight("bias", [outputs])
        return ops.in_rank_of(_convolve(batch, weight, bias, window, groups), x)

    return on_tensor(forward)


def full_convolution(axes: str) -> Forward:
    def forward(module: Module, flow: Flow) -> Flow:
        inputs, outputs, groups = _planes(module)
        window = _window(module, axes)
        if isinstance(flow, Value):
            x = flow
            extra = module.per_axis("adj", axes, [0] * len(axes), least=0)
        else:
            x, target = expect.pair(flow)
            extra = _extra_to_reach(expect.samples(target, "C", *axes), window)
        if any(more >= stride for more, stride in zip(extra, window.strides, strict=True)):
            raise BadModule("adds as much to its output as its stride, or more")
        batch = expect.batch(x, inputs, *axes)
        if len(axes) == 3 and not module.has("adjW"):  # an old weight has its outputs first
            stored = module.weight("weight", [outputs, inputs, *window.kernel])
            weight = ops.transpose(stored, [1, 0, 2, 3, 4])
        else:
            weight = module.weight("weight", [inputs, outputs // groups, *window.kernel])
        bias = module.optional_weight("bias", [outputs])
        return ops.in_rank_of(_spread(batch, weight, bias, window, extra, groups), x)

    return forward


def _extra_to_reach(target: Value, window: Window) -> list[int]:
    first_axis = target.rank - len(window.kernel)
    extra = []
    for axis, stride in enumerate(window.strides):
        size = expect.known(target, first_axis + axis)
        extra.append((size + 2 * window.pads[axis] - window.kernel[axis]) % stride)
    return extra


@on_tensor
def depthwise_convolution(module: Module, x: Value) -> Value:
    """Each input plane has `nOutputPlane` filters, and the weight has the filters first."""
    inputs, filters, _ = _planes(module)
    window = _window(module, "HW")
    batch = expect.batch(x, inputs, "H", "W")
    stored = module.weight("weight", [filters, inputs, *window.kernel])
    weight = ops.reshape(ops.transpose(stored, [1, 0, 2, 3]), [inputs * filters, 1, *window.kernel])
    bias = module.optional_weight("bias", [filters, inputs])
    if bias is not None:
        bias = ops.reshape(ops.swap_last_axes(bias), [inputs * filters])
    return ops.in_rank_of(_convolve(batch, weight, bias, window, groups=inputs), x)


@on_tensor
def local_convolution(module: Module, x: Value) -> Value:
    """Each place has filters of its own, so this multiplies each patch by a matrix."""
    inputs, outputs, _ = _planes(module)
    window = _window(module, "HW")
    batch = expect.batch(x, inputs, module.count("iH"), module.count("iW"))
    rows = module.count("oH")
    columns = module.count("oW")
    patch_size = inputs * math.prod(window.kernel)
    weight = module.weight("weight", [rows * columns, outputs, patch_size])

    padded = ops.pad(batch, {2 + axis: (pad, pad) for axis, pad in enumerate(window.pads)})
    taps = []
    for top in range(window.kernel[0]):
        band = ops.narrow(padded, 2, top, rows, window.strides[0])
        for left in range(window.kernel[1]):
            taps.append(ops.unsqueeze(ops.narrow(band, 3, left, columns, window.strides[1]), 2))
    patches = ops.reshape(ops.concat(taps, 2), (batch.shape[0], patch_size, rows * columns))
    y = ops.transpose(ops.matmul(weight, ops.transpose(patches, [2, 1, 0])), [2, 1, 0])
    y = ops.reshape(y, (batch.shape[0], outputs, rows, columns))
    return ops.in_rank_of(y + module.weight("bias", [outputs, rows, columns]), x)


@on_tensor
def convolution_map(module: Module, x: Value) -> Value:
    inputs, outputs, _ = _planes(module)
    window = _window(module, "HW")
    batch = expect.batch(x, inputs, "H", "W")
    bias = module.weight("bias", [outputs])
    return ops.in_rank_of(_convolve(batch, _dense_weight(module, window), bias, window), x)


@on_tensor
def full_convolution_map(module: Module, x: Value) -> Value:
    inputs, outputs, _ = _planes(module)
    window = _window(module, "HW")
    batch = expect.batch(x, inputs, "H", "W")
    weight = ops.transpose(_dense_weight(module, window), [1, 0, 2, 3])
    bias = module.weight("bias", [outputs])
    return ops.in_rank_of(_spread(batch, weight, bias, window, extra=[0, 0]), x)


def _dense_weight(module: Module, window: Window) -> Value:
    """Out × In kernels from a table of connections, with zeros where planes are not connected."""
    count, _ = module.stored_shape("connTable", rank=2)
    kernels = ops.pad(module.weight("weight", [count, *window.kernel]), {0: (0, 1)})
    choices = _kernel_numbers(module)
    shape = (*choices.shape, *window.kernel)
    chosen = module.graph.add("Gather", [kernels, module.graph.integers(choices)], shape)
    return ops.reduce("ReduceSum", chosen, 0)


def _kernel_numbers(module: Module) -> Array:
    """For each output and input, the numbers of its kernels, and after those of the zero kernel.

    The first axis has more than one entry only where a table repeats a connection.
    """
    inputs, outputs, _ = _planes(module)
    table = module.array("connTable")
    if table.shape[1] != 2 or not ((table >= 1) & (table <= [inputs, outputs])).all():
        raise BadModule("has a connTable that names planes which it does not have")
    connections = [(int(target) - 1, int(source) - 1) for source, target in table]
    most_repeats = max(Counter(connections).values())
    module.graph.spend(most_repeats * outputs * inputs // _ENTRIES_PER_STEP)
    numbers = np.full((most_repeats, outputs, inputs), len(table))
    repeats: Counter[tuple[int, int]] = Counter()
    for number, connection in enumerate(connections):
        numbers[(repeats[connection], *connection)] = number
        repeats[connection] += 1
    return numbers


@on_tensor
def temporal_convolution(module: Module, x: Value) -> Value:
    """The input and the weight both have their channels last."""
    inputs = module.count("inputFrameSize")
    outputs = module.count("outputFrameSize")
    # cudnn runs the frames down the height of an image.
    window = _window(module, "H" if module.is_cudnn and module.has("kH") else "W")
    frames = ops.swap_last_axes(expect.batch(x, "L", inputs))
    weight = ops.swap_last_axes(module.weight("weight", [outputs, *window.kernel, inputs]))
    y = _convolve(frames, weight, module.optional_weight("bias", [outputs]), window)
    return ops.in_rank_of(ops.swap_last_axes(y), x)


@on_tensor
def temporal_row_convolution(module: Module, x: Value) -> Value:
    size = module.count("inputFrameSize")
    window = _window(module, "W")
    weight = module.weight("weight", [size, 1, *window.kernel])
    bias = module.optional_weight("bias", [size])
    if module.flag("featFirst"):
        return ops.in_rank_of(_convolve(expect.batch(x, size, "L"), weight, bias, window, size), x)
    frames = ops.swap_last_axes(expect.batch(x, "L", size))
    return ops.in_rank_of(ops.swap_last_axes(_convolve(frames, weight, bias, window, size)), x)


def _subsample(module: Module, batch: Value, planes: int, axes: str) -> Value:
    """Each window's sum, times one weight for each plane."""
    window = _window(module, axes)
    stored_shape = module.stored_shape("weight")
    if stored_shape[0] == planes and math.prod(stored_shape) > planes:
        # Some old files have a whole kernel for each plane, of which nn reads the first numbers.
        numbers = module.weight("weight", [math.prod(stored_shape)])
        weight = ops.reshape(ops.narrow(numbers, 0, 0, planes), [planes, 1])
    else:
        weight = module.weight("weight", [planes, 1])
    for size in window.kernel:
        weight = ops.repeat(weight, weight.rank, size)
    return _convolve(batch, weight, module.weight("bias", [planes]), window, groups=planes)


@on_tensor
def spatial_subsampling(module: Module, x: Value) -> Value:
    planes = module.count("nInputPlane")
    return ops.in_rank_of(_subsample(module, expect.batch(x, planes, "H", "W"), planes, "HW"), x)


@on_tensor
def temporal_subsampling(module: Module, x: Value) -> Value:
    size = module.count("inputFrameSize")
    frames = ops.swap_last_axes(expect.batch(x, "L", size))
    return ops.in_rank_of(ops.swap_last_axes(_subsample(module, frames, size, "W")), x)


@on_tensor
def spatial_linear(module: Module, x: Value) -> Value:
    outputs, inputs = module.stored_shape("weight", rank=2)
    window = Window(kernel=[1, 1], strides=[1, 1], pads=[0, 0], dilations=[1, 1])
    weight = module.weight("weight", [outputs, inputs, 1, 1])
    y = _convolve(
        expect.batch(x, inputs, "H", "W"), weight, module.weight("bias", [outputs]), window
    )
    return ops.in_rank_of(y, x)
