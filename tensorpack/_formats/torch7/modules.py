"""What the classes of `nn`, `cudnn` and `nngraph` mean by their fields."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorpack._formats.torch7.objects import (
    Lua,
    Table,
    View,
    field_of,
    in_order,
    positions,
)
from tensorpack._tensor.core import Attrs
from tensorpack._tensor.layer import Axes, Flattening, Layer, LayerKind, Role, spatial

# Some classes, less any Spatial, Volumetric or Temporal, and the fields that are their scratch.
# Each of these classes also works in fields that start with "_" or "grad".
_SCRATCH_TABLE = (
    (
        (
            "Convolution ConvolutionMM ConvolutionLocal ConvolutionMap DilatedConvolution "
            "FullConvolution FullConvolutionMap DepthWiseConvolution RowConvolution"
        ),
        "finput fgradInput ones input_slice output_slice",
    ),
    (
        "BatchNormalization InstanceNormalization",
        "buffer buffer2 centered std normalized save_mean save_std",
    ),
    (
        (
            "MaxPooling DilatedMaxPooling AdaptiveMaxPooling FractionalMaxPooling "
            "DynamicKMaxPooling MaxUnpooling Max Min"
        ),
        "indices",
    ),
    ("Dropout RReLU WhiteNoise", "noise"),
    ("Linear LinearNoBias LinearWeightNorm", "addBuffer"),
    (
        (
            "Normalize CosineDistance DotProduct PartialLinear GramMatrix "
            "SubtractiveNormalization DivisiveNormalization"
        ),
        "buffer buffer2 ones",
    ),
    (
        "ClassNLLCriterion MSECriterion AbsCriterion BCECriterion",
        "output_tensor total_weight_tensor buffer",
    ),
    ("DataParallelTable", "flattenedParams inputGpu outputGpu"),
    (
        (
            "Add CAdd CMul Mul Cosine Euclidean WeightedEuclidean LookupTable "
            "LookupTableMaskZero MixtureTable PairwiseDistance PReLU Reshape SparseLinear Sum "
            "Mean WeightNorm CrossMapLRN AveragePooling ReLU Tanh Sigmoid SoftMax LogSoftMax "
            "GPU"
        ),
        "",
    ),
)
_SCRATCH_FIELDS = {
    name: fields.split() for names, fields in _SCRATCH_TABLE for name in names.split()
}
_KIND_OF_INPUT = re.compile("^(Spatial|Volumetric|Temporal)")
_SCRATCH_OF_EVERY_MODULE = ("output", "gradInput", "gradWeight", "gradBias")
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


# These have SPEC.md's standard axes.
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


def is_scratch(module: Table, field: str) -> bool:
    """Whether a module's field holds a gradient, an activation or a working buffer.

    A name proves nothing in a class that is not known: its `std` may be that of a data set.
    """
    parameter = field[len("grad") :]
    is_gradient = (
        field.startswith("grad") and parameter[:1].lower() + parameter[1:] in module.fields
    )
    if is_gradient or field in _SCRATCH_OF_EVERY_MODULE:
        return True
    own_fields = _SCRATCH_FIELDS.get(_KIND_OF_INPUT.sub("", class_name(module)))
    return own_fields is not None and (field in own_fields or field.startswith(("grad", "_")))


def _module_pairs(module: Table) -> list[tuple[Lua, Lua]]:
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


def attributes(module: Table, field: str, view: View, flattening: Flattening | None) -> Attrs:
    """The attributes of SPEC.md, section 6, for the tensor in a module's field."""
    op = (module.kind or "").encode(errors="backslashreplace").decode()
    if field in _ROLES:
        unusual = _unusual_convolution(module) if field in ("weight", "bias") else None
        layer, axes = unusual or (_layer(module), {})
        layer = replace(layer, op=op, flattening=flattening)
        return layer.to_attrs(_ROLES[field], axes.get(field))
    is_shape = view.is_storage and view.dtype.name == "int64"
    return Layer(op=op).to_attrs("constant" if is_shape else "state")


def class_name(module: Table) -> str:
    """A module's class without its package, since `cudnn` and others copy `nn`'s fields."""
    return (module.kind or "").rpartition(".")[2]


def _layer(module: Table) -> Layer:
    name = class_name(module)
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
    groups = _count(module, "groups", 1)
    layer = _with_geometry(module, convolution, groups)
    kernel = list(layer.kernel_shape or ())
    return layer if _has_standard_axes(module, convolution.kind, groups, kernel) else Layer()


def _with_geometry(module: Table, convolution: _Convolution, groups: int) -> Layer:
    kind, axes = convolution
    return Layer(
        kind,
        groups=groups,
        spatial_axes=len(axes),
        kernel_shape=[_count(module, f"k{axis}", 0) for axis in axes],
        strides=[_count(module, f"d{axis}", 1) for axis in axes],
        pads=2 * [_count(module, padding_field(module, axis), 0) for axis in axes],
        dilations=[_count(module, f"dilation{axis}", 1) for axis in axes],
    )


def convolution_of(module: Table) -> tuple[int, int] | None:
    """The channels of the map that a convolution makes, and its number of spatial axes."""
    convolution = _CONVOLUTIONS.get(class_name(module))
    return convolution and (_count(module, "nOutputPlane", 0), len(convolution.axes))


def _unusual_convolution(module: Table) -> tuple[Layer, dict[str, Axes]] | None:
    """A convolution whose axes are not SPEC.md's standard ones, and the axes of its fields."""
    name = class_name(module)
    inputs = _count(module, "nInputPlane", 0)
    outputs = _count(module, "nOutputPlane", 0)
    if name == "TemporalConvolution" and "kH" not in module.fields:
        inputs = _count(module, "inputFrameSize", 0)
        outputs = _count(module, "outputFrameSize", 0)
        layer = _with_geometry(module, _Convolution("conv", "W"), groups=1)
        weight = {"g": 1, "o": outputs, **spatial(layer.kernel_shape or ()), "i": inputs}
        bias = {"g": 1, "o": outputs}
    elif name == "TemporalRowConvolution":
        groups = _count(module, "inputFrameSize", 0)
        layer = _with_geometry(module, _Convolution("conv", "W"), groups)
        bias = {"g": groups, "o": 1}
        weight = bias | spatial(layer.kernel_shape or ())
    elif name == "SpatialDepthWiseConvolution":
        layer = _with_geometry(module, _Convolution("conv", "HW"), groups=inputs)
        bias = {"o": outputs, "g": inputs}
        weight = bias | spatial(layer.kernel_shape or ())
    elif _is_old_full_convolution(module):
        layer = _with_geometry(module, _CONVOLUTIONS[name], groups=1)
        bias = {"g": 1, "o": outputs}
        weight = {**bias, "i": inputs, **spatial(layer.kernel_shape or ())}
    else:
        return None

    view = module.fields.get("weight")
    fits = isinstance(view, View) and 0 < math.prod(view.shape) == math.prod(weight.values())
    return (layer, {"weight": weight, "bias": bias}) if fits else None


def _is_old_full_convolution(module: Table) -> bool:
    """Before it had the field `adjW`, its weight was Out × In, which nn still undoes."""
    return class_name(module) == "VolumetricFullConvolution" and "adjW" not in module.fields


def _has_standard_axes(module: Table, kind: LayerKind, groups: int, kernel: list[int]) -> bool:
    weight = module.fields.get("weight")
    if groups == 0 or not isinstance(weight, View):
        return False
    if _is_old_full_convolution(module):
        return False
    inputs = _count(module, "nInputPlane", 0)
    outputs = _count(module, "nOutputPlane", 0)
    if kind == "conv_transpose":
        return weight.shape == (inputs, outputs // groups, *kernel)
    shape = (outputs, inputs // groups, *kernel)
    flattened = (outputs, math.prod(shape[1:]))
    return weight.shape in (shape, flattened)


def padding_field(module: Table, axis: str) -> str:
    """The field that has a convolution's padding along an axis, as nn would choose it."""
    has_old_padding = isinstance(module.fields.get("padding"), float)
    if has_old_padding and class_name(module) in _WITH_OLD_PADDING:
        return "padding"
    if class_name(module) == "VolumetricFullConvolution" and f"pad{axis}" not in module.fields:
        return f"p{axis}"
    return f"pad{axis}"


def _count(module: Table, field: str, default: int) -> int:
    """A field that should hold a small whole number."""
    value = module.fields.get(field)
    if isinstance(value, float) and value.is_integer() and 0 <= value < 2**31:
        return int(value)
    return default


def named_parts(table: Table) -> Iterator[tuple[str, Lua]]:
    """What a table or a module holds, under the keys that the names of tensors are made of."""
    return in_order(_module_pairs(table) if is_module(table) else table.pairs)


def unique_module_names(objects: list[Table]) -> dict[Table, str]:
    """The `name` field of each module whose name no other module has."""
    names = {}
    for table in objects:
        name = table.fields.get("name")
        if isinstance(name, str) and name and is_module(table):
            names[table] = name
    counts = Counter(names.values())
    return {table: name for table, name in names.items() if counts[name] == 1}


def inner_tables(table: Table) -> list[tuple[str, Lua]]:
    """What a container has in its `modules`, under the keys that `pack` uses."""
    count = sum(isinstance(key, float) for key, _ in _module_pairs(table))
    return list(named_parts(table))[:count]  # positions come first


# The nodes of an `nn.gModule`, and what each of them reads.


class BadWiring(Exception):
    """A graph's nodes do not link up. The argument is a clause that says how."""


@dataclass(frozen=True)
class GraphNode:
    """A node runs its `module`, or takes the item `select` of a table, or passes its input on.

    A node with several `inputs` gets them as a table. The graph's input node has no `inputs`.
    """

    inputs: tuple[int, ...]  # earlier nodes, counted from 0
    module: Table | None
    select: int | None  # counted from 1
    name: str | None  # from `annotate`
    split_count: int | None  # the length of the table that the node must give


@dataclass(frozen=True)
class Wiring:
    """A graph's nodes in the order in which they run, and the two at its ends."""

    nodes: list[GraphNode]
    input_node: int
    output_node: int
    input_count: int


def wiring(graph: Table) -> Wiring:
    """Read the links of a gModule. They lie in each node's `data`, which stands for the node."""
    all_data = [field_of(node, "data") for node in positions(graph.fields.get("forwardnodes"))]
    numbers: dict[Lua, int] = {}
    nodes = []
    for number, data in enumerate(all_data):
        if not isinstance(data, Table) or data in numbers:
            raise BadWiring(f"node {number + 1} has no data of its own")
        nodes.append(_node(data, numbers))
        numbers[data] = number

    input_node = graph.fields.get("innode")
    input_data = field_of(input_node, "data")
    output_data = field_of(graph.fields.get("outnode"), "data")
    if input_data not in numbers or output_data not in numbers:
        raise BadWiring("its input or its output is not among its nodes")
    # Before there was `nInputs`, the input node had a child for each input.
    children = positions(field_of(input_node, "children"))
    input_count = _whole(graph.fields.get("nInputs")) or len(children)
    return Wiring(nodes, numbers[input_data], numbers[output_data], input_count)


def _node(data: Table, earlier: dict[Lua, int]) -> GraphNode:
    # `mapindex` gives each input's place among the node's inputs.
    links = data.fields.get("mapindex")
    pairs = links.pairs if isinstance(links, Table) else []
    by_place = {place: source for source, place in pairs if isinstance(source, Table)}
    sources = [by_place.get(float(place)) for place in range(1, len(by_place) + 1)]
    if any(source not in earlier for source in sources):
        raise BadWiring(f"node {len(earlier) + 1} reads a node that does not come before it")
    module = data.fields.get("module")
    if module is not None and not isinstance(module, Table):
        raise BadWiring(f"node {len(earlier) + 1} holds something other than a module")
    name = field_of(data.fields.get("annotations"), "name")
    return GraphNode(
        inputs=tuple(earlier[source] for source in sources),
        module=module,
        select=_whole(data.fields.get("selectindex")),
        name=name if isinstance(name, str) else None,
        split_count=_whole(data.fields.get("nSplitOutputs")),
    )


def _whole(value: Lua) -> int | None:
    if isinstance(value, float) and value.is_integer() and value >= 1:
        return int(value)
    return None
