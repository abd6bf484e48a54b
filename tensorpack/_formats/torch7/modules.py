"""What the classes of `nn`, `cudnn` and `nngraph` mean by their fields."""

import math
from dataclasses import replace
from typing import NamedTuple

from tensorpack._formats.torch7.objects import Lua, Table, View, field_of, positions
from tensorpack._tensor.core import Attrs
from tensorpack._tensor.layer import Layer, LayerKind, Role

_SCRATCH_FIELDS = frozenset(
    (
        *("output", "finput", "fgradInput", "indices", "noise", "buffer", "buffer2", "addBuffer"),
        *("ones", "save_mean", "save_std", "centered", "std", "normalized", "input_slice"),
        *("output_slice", "total_weight_tensor", "output_tensor"),
        *("flattenedParams", "inputGpu", "outputGpu"),
    )
)
_GRAPH_FIELDS = ("fg", "bg", "innode", "outnode", "forwardnodes", "backwardnodes")
_ROLES: dict[str, Role] = {
    "weight": "weight",
    "bias": "bias",
    "running_mean": "running_mean",
    "running_var": "running_var",
    "running_std": "running_inv_std",  # it holds 1 / sqrt(var + eps)
}


class _Convolution(NamedTuple):
    kind: LayerKind
    axes: str  # the letter that ends the fields of each spatial axis, as in `kH` and `kW`


# TemporalConvolution is not here: its weight has the channels last, unlike SPEC.md's `conv`.
_CONVOLUTIONS = {
    "SpatialConvolution": _Convolution("conv", "HW"),
    "SpatialConvolutionMM": _Convolution("conv", "HW"),
    "SpatialDilatedConvolution": _Convolution("conv", "HW"),
    "SpatialFullConvolution": _Convolution("conv_transpose", "HW"),
    "VolumetricConvolution": _Convolution("conv", "THW"),
    "VolumetricDilatedConvolution": _Convolution("conv", "THW"),
    "VolumetricFullConvolution": _Convolution("conv_transpose", "THW"),
}
_OTHER_LAYERS: dict[str, LayerKind] = {
    "Linear": "linear",
    "LinearNoBias": "linear",
    "SparseLinear": "linear",
    "LookupTable": "embedding",
    "LookupTableMaskZero": "embedding",
    "BatchNormalization": "batch_norm",
    "SpatialBatchNormalization": "batch_norm",
    "VolumetricBatchNormalization": "batch_norm",
    "InstanceNormalization": "instance_norm",
    "PReLU": "prelu",
}
# In these classes an old file's single `padding` field overrides `padW` and `padH`.
_WITH_OLD_PADDING = ("SpatialConvolution", "SpatialConvolutionMM")


def is_module(table: Table) -> bool:
    """Whether an object is a module. A file has no classes, so the fields may have to tell."""
    if table.kind is None:
        return False
    has_module_fields = any(name in table.fields for name in ("gradInput", "gradWeight", "modules"))
    return table.kind.startswith(("nn.", "cudnn.")) or has_module_fields


def is_scratch(field: str) -> bool:
    """Whether a module's field holds a gradient, an activation or a working buffer."""
    return field in _SCRATCH_FIELDS or field.startswith(("grad", "_"))


def module_pairs(module: Table) -> list[tuple[Lua, Lua]]:
    """A module's fields, with its inner modules by position, and without a graph's wiring."""
    inner_modules: list[tuple[Lua, Lua]] = []
    hidden_fields: list[str] = []
    listed = module.fields.get("modules")
    if isinstance(listed, Table) and listed.kind is None:
        inner_modules = listed.pairs
        hidden_fields.append("modules")
    nodes = module.fields.get("forwardnodes")
    if isinstance(nodes, Table):
        inner_modules = inner_modules or _modules_of_nodes(nodes)
        hidden_fields += _GRAPH_FIELDS
    own_fields = [(key, value) for key, value in module.pairs if key not in hidden_fields]
    return inner_modules + own_fields


def _modules_of_nodes(nodes: Table) -> list[tuple[Lua, Lua]]:
    """The modules of an old gModule, which has no `modules`, numbered as a later gModule does."""
    modules = [field_of(field_of(node, "data"), "module") for node in positions(nodes)]
    present = [module for module in modules if module]
    return [(float(position), module) for position, module in enumerate(present, 1)]


def attributes(module: Table, field: str, view: View) -> Attrs:
    """The attributes of SPEC.md, section 6, for the tensor in a module's field."""
    op = (module.kind or "").encode(errors="backslashreplace").decode()
    if field in _ROLES:
        return replace(_layer(module), op=op).to_attrs(_ROLES[field])
    is_shape = view.is_storage and view.dtype.name == "int64"
    return Layer(op=op).to_attrs("constant" if is_shape else "state")


def _class_name(module: Table) -> str:
    """A module's class without its package, since `cudnn` and others copy `nn`'s fields."""
    return (module.kind or "").rpartition(".")[2]


def _layer(module: Table) -> Layer:
    name = _class_name(module)
    if name in _CONVOLUTIONS:
        return _convolution(module, _CONVOLUTIONS[name])
    if name not in _OTHER_LAYERS:
        return Layer()
    kind = _OTHER_LAYERS[name]
    epsilon = module.fields.get("eps")
    return Layer(
        kind,
        in_out=False if kind == "linear" else None,
        epsilon=epsilon if isinstance(epsilon, float) else None,
    )


def _convolution(module: Table, convolution: _Convolution) -> Layer:
    """A convolution's settings, or none if its weight does not have SPEC.md's axes."""
    kind, axes = convolution
    groups = _count(module, "groups", 1)
    kernel = [_count(module, f"k{axis}", 0) for axis in axes]
    if not _has_standard_axes(module, kind, groups, kernel):
        return Layer()
    return Layer(
        kind,
        groups=groups,
        spatial_axes=len(axes),
        kernel_shape=kernel,
        strides=[_count(module, f"d{axis}", 1) for axis in axes],
        pads=2 * [_padding(module, axis) for axis in axes],
        dilations=[_count(module, f"dilation{axis}", 1) for axis in axes],
    )


def _has_standard_axes(module: Table, kind: LayerKind, groups: int, kernel: list[int]) -> bool:
    weight = module.fields.get("weight")
    if groups == 0 or not isinstance(weight, View):
        return False
    if _class_name(module) == "VolumetricFullConvolution" and "adjW" not in module.fields:
        return False  # before it had that field, its weight was Out × In, which nn still undoes
    inputs = _count(module, "nInputPlane", 0)
    outputs = _count(module, "nOutputPlane", 0)
    if kind == "conv_transpose":
        return weight.shape == (inputs, outputs // groups, *kernel)
    shape = (outputs, inputs // groups, *kernel)
    flattened = (outputs, math.prod(shape[1:]))
    return weight.shape in (shape, flattened)


def _padding(module: Table, axis: str) -> int:
    """The padding along an axis, under whichever of its names nn would use."""
    if _class_name(module) in _WITH_OLD_PADDING and "padding" in module.fields:
        return _count(module, "padding", 0)
    if _class_name(module) == "VolumetricFullConvolution" and f"pad{axis}" not in module.fields:
        return _count(module, f"p{axis}", 0)
    return _count(module, f"pad{axis}", 0)


def _count(module: Table, field: str, default: int) -> int:
    """A field that should hold a small whole number."""
    value = module.fields.get(field)
    if isinstance(value, float) and value.is_integer() and 0 <= value < 2**31:
        return int(value)
    return default
