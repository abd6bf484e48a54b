"""The axes and the geometry of Keras's convolutions, whose kernels have their channels last."""

from collections.abc import Sequence
from dataclasses import replace

from tensorpack._formats.keras.config import Config
from tensorpack._tensor.core import Attrs, Shape, Tensors
from tensorpack._tensor.layer import Layer, Part, spatial

_SINGLE_KERNELS = [["kernel"], ["depthwise_kernel"]]
_SEPARABLE_KERNELS = [["depthwise_kernel", "pointwise_kernel"]]
_POINTWISE = Config("Conv", {"groups": 1, "strides": 1, "dilation_rate": 1, "padding": "valid"})


def convolution_attrs(described: Layer, config: Config, weights: Tensors) -> dict[str, Attrs]:
    """The attributes of each weight, or of none if the weights do not fit the class."""
    kernels = {name: tensor.shape for name, tensor in weights.items() if name != "bias"}
    is_separable = config.class_name.startswith("Separable")
    expected = _SEPARABLE_KERNELS if is_separable else _SINGLE_KERNELS
    rank = 2 + int(config.class_name.removesuffix("Transpose")[-2])  # as in "Conv2D"
    have_that_rank = all(len(shape) == rank and 0 not in shape for shape in kernels.values())
    if list(kernels) not in expected or not have_that_rank:
        return {}

    attrs: dict[str, Attrs] = {}
    for name, shape in kernels.items():
        part: Part | None = None
        if is_separable:
            part = "pointwise" if name == "pointwise_kernel" else "depthwise"
        settings = _POINTWISE if part == "pointwise" else config
        layer = _with_geometry(described, settings, shape[:-2])
        channels = _channel_axes(settings, shape)
        attrs[name] = layer.to_attrs("weight", spatial(shape[:-2]) | channels, part)
        # The bias belongs to the last kernel.
        outputs = {letter: size for letter, size in channels.items() if letter != "i"}
        attrs["bias"] = layer.to_attrs("bias", outputs, part)
    return attrs


def _channel_axes(config: Config, shape: Shape) -> dict[str, int]:
    """What the last two axes of a kernel are."""
    first, second = shape[-2:]
    if config.class_name.startswith(("Depthwise", "Separable")):
        return {"g": first, "o": second}
    if config.class_name.endswith("Transpose"):
        return {"g": 1, "o": first, "i": second}
    # Versions that had no groups do not record them.
    groups = config.count("groups") if "groups" in config.settings else int(bool(config.settings))
    if groups and second % groups == 0:
        return {"i": first, "g": groups, "o": second // groups}
    return {"i": first, "o": second}


def _with_geometry(described: Layer, config: Config, kernel: Shape) -> Layer:
    is_transposed = config.class_name.endswith("Transpose")
    strides = config.counts("strides", len(kernel))
    dilations = config.counts("dilation_rate", len(kernel))
    pads = None
    if strides and dilations:
        reaches = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
        pads = (_crops if is_transposed else _pads)(config, reaches, strides)
    return replace(
        described,
        kind="conv_transpose" if is_transposed else "conv",
        spatial_axes=len(kernel),
        kernel_shape=kernel,
        strides=strides,
        dilations=dilations,
        pads=pads,
        padding="same" if config.settings.get("padding") == "same" else None,
    )


def _pads(config: Config, reaches: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The padding, unless it depends on a size of the input that the JSON does not give."""
    padding = config.settings.get("padding")
    if padding == "valid":
        return [0] * (2 * len(reaches))
    if padding == "causal":
        return [reach - 1 for reach in reaches] + [0] * len(reaches)
    if padding != "same":
        return None

    sizes = config.input_shape[1:] if config.has_channels_first else config.input_shape[:-1]
    if len(sizes) != len(reaches):
        sizes = (0,) * len(reaches)
    totals = []
    for size, reach, stride in zip(sizes, reaches, strides, strict=True):
        if not size and stride > 1:
            return None
        totals.append(max(reach - (size % stride or stride), 0))
    return _on_both_sides(totals)


def _crops(config: Config, reaches: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """What a transposed convolution takes off its full result, unless it adds to that."""
    totals = [reach - stride for reach, stride in zip(reaches, strides, strict=True)]
    if config.settings.get("output_padding") is not None or min(totals) < 0:
        return None
    if config.settings.get("padding") == "same":
        return _on_both_sides(totals)
    return [0] * (2 * len(totals))


def _on_both_sides(totals: Sequence[int]) -> list[int]:
    """An odd element goes after the axis."""
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]
