"""Pickled and scripted modules, whose tensors get the names that `state_dict` would give them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.objects import (
    ATTRIBUTE,
    SCRATCH,
    STATE,
    TYPE_TAG_PREFIX,
)
from tensorpack._formats._shared.unpickling.records import Record, fields_of, pairs_of
from tensorpack._formats.pytorch.dense import from_numbers
from tensorpack._source.graph import Edge, Omitted, TensorLeaf
from tensorpack._source.tree_builder import TreeBuilder
from tensorpack._tensor.core import NO_ATTRS
from tensorpack._tensor.layer import PYTORCH_GATE_ORDERS, Layer, LayerKind, Role
from tensorpack._tpk.tree import labels
from tensorpack._tpk.tree.nodes import TreeNode, record_items

# Gives the settings that are declared in the code of a scripted class.
ClassConstants: TypeAlias = Callable[[str], Mapping[str, Any]]

_SCRIPTED_PREFIX = "__torch__."
_MANGLING = re.compile(r"___torch_mangle_\d+\.")  # what tells apart two scripted forms of a class
_SCRIPT_OBJECT = "torch.ScriptObject"
_TABLES = ("_parameters", "_buffers", "_modules")

# The attributes in which torch's modules keep their hooks, and what they work out from the rest.
_TORCHS_OWN = re.compile(
    r"_\w*_hooks?(_\w+)?|_non_persistent_buffers_set|_compiled_call_impl|_backend"
    r"|_flat_weights?\w*|_all_weights|_reversed_padding_repeated_twice"
)
_CONSTANT = {"role": "constant"}  # for a tensor that a state dict lacks, and training leaves alone
_QUANTIZED_CLASS = re.compile(r"torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.")
_QUANTIZER_TYPES = {"scale": "float32", "zero_point": "int64"}
_PACKED_ATTRIBUTES = ("_packed_params", "_packed_weight", "param")
# A quantized convolution's state is a tuple of these.
_QUANTIZED_CONV_STATE = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "transposed",
    "output_padding",
    "groups",
    "padding_mode",
    "weight",
    "bias",
    "scale",
    "zero_point",
    "training",
)

# weight_norm, spectral_norm and pruning each replace a parameter by two with these suffixes. They
# leave a plain tensor under the old name, which only the next forward pass brings up to date.
_REPLACEMENT_SUFFIXES = (("_g", "_v"), ("_orig", "_u"), ("_orig", "_mask"))
_STALE_CACHES = Topic(
    "left_out",
    "Left out 1 tensor that weight_norm, spectral_norm or pruning only caches, and may be stale",
    "Left out {count} tensors that weight_norm, spectral_norm or pruning only caches, "
    "and may be stale",
)


def class_path_of(record: Record) -> str:
    """A module's class as its author named it, whether or not it was scripted."""
    return _MANGLING.sub("", record.name.removeprefix(_SCRIPTED_PREFIX))


def module_edges(record: Record, class_constants: ClassConstants | None) -> list[Edge] | None:
    """The edges of a module, or None for any other record."""
    match record.name, record.state:
        case name, (state, _script_class) if name == _SCRIPT_OBJECT:
            return [Edge(None, state, STATE)]

    is_scripted = record.name.startswith(_SCRIPTED_PREFIX)
    class_path = class_path_of(record)
    is_quantized = _QUANTIZED_CLASS.match(class_path) is not None
    state = record.state
    if state is None and class_path.startswith("torch.fx.") and record.args:
        state = record.args[0]  # A GraphModule is made by a function of its attributes.
    fields = fields_of(state)

    if is_quantized and type(state) is tuple and len(state) == len(_QUANTIZED_CONV_STATE):
        fields = dict(zip(_QUANTIZED_CONV_STATE, state, strict=True))
        has_tables = False
    elif is_scripted and pairs_of(state) is not None:
        has_tables = False
    elif pairs_of(fields.get("_parameters")) is not None and "_modules" in fields:
        has_tables = True
    else:
        return None

    edges = _table_edges(fields) if has_tables else []
    names = {edge.key for edge in edges} | set(fields)
    for key, value in fields.items():
        if has_tables and key in _TABLES:
            continue
        if type(value) is Record and _is_replaced(key, names):
            edges.append(Edge(key, Omitted(_STALE_CACHES)))
        elif is_quantized and key in _QUANTIZER_TYPES and type(value) in (int, float):
            leaf = TensorLeaf(
                from_numbers(value, _QUANTIZER_TYPES[key]), add_label=labels.torch_tensor
            )
            edges.append(Edge(key, leaf, STATE))
        elif is_quantized and key in _PACKED_ATTRIBUTES:
            edges += _packed_edges(key, value)
        elif value is not None and type(value) not in (bool, int, float, str):
            edges.append(_attribute_edge(key, value, has_tables))

    if is_quantized:
        for edge in edges:
            if edge.key in ("scale", "zero_point"):
                edge.attrs = {"role": edge.key}  # This keeps a cast from rounding it.
    if _is_known_layer(class_path):
        settings = fields
        if is_scripted and class_constants is not None:
            settings = {**class_constants(record.name), **fields}
        _add_layer_attributes(edges, class_path, settings)
    if record.items or record.pairs:  # The class is a list or a dict as well as a module.
        edges.append(Edge(None, Record(None, items=record.items, pairs=record.pairs), ATTRIBUTE))
    return edges


def module_form(record: Record, edges: list[Edge], builder: TreeBuilder) -> TreeNode:
    """A module in a stored tree: an object with the attributes that its user sees."""
    fields: dict[str, Any] = builder.fields(edges)
    for key, value in fields_of(record.state).items():
        is_setting = value is None or type(value) in (bool, int, float, str)
        if is_setting and not _TORCHS_OWN.fullmatch(key):
            fields.setdefault(key, value)
    return labels.instance(record.name or "torch.nn.Module", record_items(fields))


def _table_edges(fields: dict[str, Any]) -> list[Edge]:
    """The edges to a module's parameters, buffers and submodules."""
    non_persistent = _texts_in_set(fields.get("_non_persistent_buffers_set"))
    edges = []
    for table in _TABLES:
        for key, value in fields_of(fields.get(table)).items():
            is_outside_state_dict = table == "_buffers" and key in non_persistent
            edges.append(Edge(key, value, STATE, _CONSTANT if is_outside_state_dict else NO_ATTRS))
    return edges


def _texts_in_set(value: Any) -> set[str]:
    if type(value) is not Record:
        return set()
    items = value.items
    if value.args and type(value.args[0]) is list:  # Protocols before 4 pass a set its items.
        items = value.args[0]
    return {item for item in items if type(item) is str}


def _is_replaced(key: str, names: set[str | None]) -> bool:
    return any({key + first, key + second} <= names for first, second in _REPLACEMENT_SUFFIXES)


def _attribute_edge(key: str, value: Any, has_tables: bool) -> Edge:
    is_object = type(value) is Record and not value.name.startswith(TYPE_TAG_PREFIX)
    if is_object and not has_tables:
        # Without tables, the parameters, buffers and submodules are among the attributes.
        return Edge(key, value, STATE)
    if _TORCHS_OWN.fullmatch(key):
        return Edge(key, value, SCRATCH)
    return Edge(key, value, ATTRIBUTE, _CONSTANT if key.startswith("_") else NO_ATTRS)


def _packed_edges(key: str, value: Any) -> list[Edge]:
    """A quantized module's packed parameters, under the names that its `state_dict` gives them."""
    state = value.state if type(value) is Record else None
    if type(state) is tuple and state and value.name == _SCRIPT_OBJECT:
        state = state[0]
    match key, state:
        case "_packed_params", (Record() as weight, Record() | None as bias):
            return [Edge(f"{key}.0", weight, STATE), Edge(f"{key}.1", bias, STATE)]
        case "_packed_weight", (int(), [Record() as weight], *_):
            return [Edge(key, weight, STATE)]
    return [Edge(key, value, STATE)]


# What a module's class and settings say about its tensors.

# Patterns for the names of classes.
_KINDS: dict[str, LayerKind] = {
    r"ConvTranspose[123]d": "conv_transpose",
    r"Conv(Bn|Add)?(ReLU)?[123]d": "conv",
    r"Linear|NonDynamicallyQuantizableLinear|_LinearWithBias|LinearReLU": "linear",
    r"LinearPackedParams": "linear",
    r"Embedding(Bag|PackedParams)?": "embedding",
    r"BatchNorm[123]d|SyncBatchNorm": "batch_norm",
    r"InstanceNorm[123]d": "instance_norm",
    r"LayerNorm": "layer_norm",
    r"GroupNorm": "group_norm",
    r"PReLU": "prelu",
    r"LSTM(Cell)?": "lstm",
    r"GRU(Cell)?": "gru",
    r"RNN(Cell)?": "rnn",
}
# Patterns for the names of a module's tensors.
_ROLES: dict[str, Role] = {
    r"weight|_packed_weight|_packed_params\.0|weight_ih(_l\d+)?(_reverse)?": "weight",
    r"bias|_packed_params\.1|bias_[ih]h(_l\d+)?(_reverse)?": "bias",
    r"weight_hh(_l\d+)?(_reverse)?": "recurrent_weight",
    r"running_mean": "running_mean",
    r"running_var": "running_var",
    r"num_batches_tracked": "state",
}
# Despite its name, this class is a linear layer, whose weight is In x Out.
_IN_OUT_CLASSES = ("transformers.pytorch_utils.Conv1D", "transformers.modeling_utils.Conv1D")
_SETTING_LIMIT = 1 << 53  # MATLAB reads attributes as doubles.


def _is_known_layer(class_path: str) -> bool:
    return _kind_of(class_path) is not None


def _add_layer_attributes(edges: list[Edge], class_path: str, settings: Mapping[str, Any]) -> None:
    """Put the layer's attributes on each edge whose key names a role in the layer."""
    layer = _layer_of(class_path, settings, [edge.key or "" for edge in edges])
    for edge in edges:
        role = _role_of(edge.key or "")
        if role is not None:
            edge.attrs = layer.to_attrs(role)


def _kind_of(class_path: str) -> LayerKind | None:
    if class_path in _IN_OUT_CLASSES:
        return "linear"
    # Only torch's own classes count: anyone else's `Conv2d` may lay out its weight in another way.
    if not class_path.startswith(("torch.nn.", "torch.ao.nn.")):
        return None
    class_name = class_path.rpartition(".")[2]
    for pattern, kind in _KINDS.items():
        if re.fullmatch(pattern, class_name):
            return kind
    return None


def _role_of(key: str) -> Role | None:
    for pattern, role in _ROLES.items():
        if re.fullmatch(pattern, key):
            return role
    return None


def _layer_of(class_path: str, settings: Mapping[str, Any], keys: Sequence[str]) -> Layer:
    kind = _kind_of(class_path)
    assert kind is not None
    op = class_path.rpartition(".")[2].removesuffix("PackedParams")
    layer = Layer(kind, op)
    if kind in ("conv", "conv_transpose"):
        spatial_axes = int(op.removesuffix("d")[-1])  # as in "Conv2d"
        return _with_geometry(layer, spatial_axes, settings)
    if kind == "linear":
        return replace(layer, in_out=class_path in _IN_OUT_CLASSES)
    if kind.endswith("norm") and type(settings.get("eps")) is float:
        return replace(layer, epsilon=settings["eps"])
    if kind in ("lstm", "gru", "rnn"):
        return _with_recurrence(layer, settings, keys)
    return layer


def _with_recurrence(layer: Layer, settings: Mapping[str, Any], keys: Sequence[str]) -> Layer:
    """A traced module has lost its settings, so the names of its tensors are used where they do."""
    is_bidirectional = any(key.endswith("_reverse") for key in keys)
    hidden_size = settings.get("hidden_size")
    extras = []
    if settings.get("nonlinearity") == "relu" or settings.get("mode") == "RNN_RELU":
        extras.append("activations")
    if any(key.startswith("weight_hr_") for key in keys):
        extras.append("projection")
    return replace(
        layer,
        gate_order=PYTORCH_GATE_ORDERS.get(layer.kind or ""),
        direction="bidirectional" if is_bidirectional else "forward",
        hidden_size=hidden_size if _is_count(hidden_size) else None,
        linear_before_reset=True if layer.kind == "gru" else None,
        extras=extras,
        activation="relu" if "activations" in extras else None,
    )


def _with_geometry(layer: Layer, axes: int, settings: Mapping[str, Any]) -> Layer:
    groups = settings.get("groups")
    kernel_shape = _one_for_each_axis(settings.get("kernel_size"), axes)
    dilations = _one_for_each_axis(settings.get("dilation"), axes)
    return replace(
        layer,
        spatial_axes=axes,
        groups=groups if _is_count(groups) else None,
        kernel_shape=kernel_shape,
        strides=_one_for_each_axis(settings.get("stride"), axes),
        pads=_pads(settings.get("padding"), axes, kernel_shape, dilations),
        dilations=dilations,
    )


def _pads(
    padding: Any, axes: int, kernel_shape: list[int] | None, dilations: list[int] | None
) -> list[int] | None:
    """The padding before each axis and then after each, if the settings show it."""
    if padding == "valid":
        return [0] * (2 * axes)
    if padding == "same" and kernel_shape and dilations:
        totals = [step * (size - 1) for size, step in zip(kernel_shape, dilations, strict=True)]
        before = [total // 2 for total in totals]
        after = [total - total // 2 for total in totals]
        return _one_for_each_axis(before + after, 2 * axes)
    each_side = _one_for_each_axis(padding, axes)
    return None if each_side is None else each_side + each_side


def _one_for_each_axis(setting: Any, axes: int) -> list[int] | None:
    if type(setting) in (tuple, list) and len(setting) == axes and all(map(_is_count, setting)):
        return list(setting)
    return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _SETTING_LIMIT
