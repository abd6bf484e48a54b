"""List a model's tensors in a `Source`, with their names, aliases and attributes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import TypeAlias

from tensorpack._base.notes import Topic
from tensorpack._formats.onnx.aliases import natural_names
from tensorpack._formats.onnx.graph import (
    MOST_ELEMENTS_IN_A_CONSTANT,
    Graph,
    GraphNode,
    GraphValue,
    read_graph,
)
from tensorpack._formats.onnx.layer_names import naming_attrs
from tensorpack._formats.onnx.layers import (
    FoundLayer,
    find_layers,
    folding_is_a_guess,
    is_group_norm,
)
from tensorpack._formats.onnx.quantization import Quantization, Quantizer, find_quantization
from tensorpack._formats.onnx.schema import Message, as_dict, class_name
from tensorpack._formats.onnx.skeleton import Skeleton
from tensorpack._formats.onnx.tensors import TensorDecoder
from tensorpack._source.source import Source
from tensorpack._tensor.core import Attrs, Tensor, is_constant
from tensorpack._tensor.layer import Layer, Role
from tensorpack._tensor.transforms.quantized import QUANTIZED_SUFFIX

# For each value that was listed, its own name in the Source and then its aliases.
ListedNames: TypeAlias = Mapping[GraphValue, Sequence[str]]

_DESCRIPTIVE_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")
_FIRST_IR_VERSION_WITH_OPSETS = 3

_SCOPED = Topic(
    "renamed",
    "Put the scope in front of 1 name that several subgraphs or functions use",
    "Put the scope in front of {count} names that several subgraphs or functions use",
)
_OVERRIDDEN = Topic(
    "renamed",
    "onnxruntime passes over 1 initializer for a later one of its name. It is here called",
    "onnxruntime passes over {count} initializers for later ones of their names. They are here "
    "called",
)
_IMPLIED_SCALES = Topic(
    "converted",
    "Added 1 scale that the model implies for a bias but does not store",
    "Added {count} scales that the model implies for biases but does not store",
)
_GUESSED_FOLDING = Topic(
    "folded",
    "It is a guess that a BatchNorm is folded into 1 tensor (a scaled convolution looks the same)",
    "It is a guess that a BatchNorm is folded into {count} tensors (a scaled convolution looks "
    "the same)",
)


@dataclass(frozen=True)
class ModelListing:
    """Where the tensors that were listed lie in the model, for putting new values back."""

    skeleton: Skeleton
    names: ListedNames
    external: Sequence[tuple[Message, Tensor]]  # each TensorProto whose data is in another file


def list_tensors(source: Source) -> ModelListing:
    skeleton = Skeleton(source)
    if class_name(skeleton.root) == "ModelProto":
        _check_model_is_whole(source, skeleton.root)
        _add_metadata(source, skeleton.root)
    decoder = TensorDecoder(source, skeleton)
    graph = read_graph(source, decoder, skeleton.root)
    layers = list(find_layers(graph))
    quantization = find_quantization(graph)

    attrs = _values_to_list(graph, layers, quantization)
    wanted_names = _scoped_names(source, list(attrs))
    aliases = _aliases(layers, quantization, wanted_names)
    names = {
        value: _add_value(source, value, name, attrs[value], aliases.get(value, {}))
        for value, name in wanted_names.items()
    }
    _mark_quantized(source, quantization, names)  # this needs the final names of the scales
    _add_attrs(source, naming_attrs(graph, layers, names), names)
    _report(source, graph, layers, quantization, names)
    return ModelListing(skeleton, names, decoder.external)


def _check_model_is_whole(source: Source, model: Message) -> None:
    """The opsets follow the graph, so their absence shows a cut that fell between two fields."""
    if model.ir_version >= _FIRST_IR_VERSION_WITH_OPSETS and not model.opset_import:
        raise source.error("the model is cut short or damaged (it names no opset)")


def _add_metadata(source: Source, model: Message) -> None:
    for key, text in as_dict(model.metadata_props).items():
        source.add_metadata(key, text)
    for key in _DESCRIPTIVE_FIELDS:
        description = getattr(model, key)
        if description and key not in source.metadata:
            source.add_metadata(key, description)


def _values_to_list(
    graph: Graph, layers: Sequence[FoundLayer], quantization: Quantization
) -> dict[GraphValue, Attrs]:
    """The values that become tensors, in order, each with its attributes."""
    attrs = _attrs_of_parameters(layers)
    recognised = {*attrs, *quantization.roles, *quantization.quantizers, *quantization.schemes}
    # A copy comes after its original, so going backward lets the copy describe the original.
    for value in reversed([*graph.stored, *quantization.implied_scales.values()]):
        if value not in attrs:
            role = quantization.roles.get(value)
            if value not in recognised and _is_constant(value):
                role = "constant"
            attrs[value] = _attrs_outside_layers(value, role)
        if value.copy_of and value.users and not value.copy_of.used_directly:
            attrs.setdefault(value.copy_of, attrs[value])

    listed = {}
    for value in graph.stored:
        # An Identity's output gets a name only where it is a weight of some other node.
        is_used_as_weight = bool(value.users) and not is_constant(attrs[value])
        if value.copy_of is None or value in recognised or is_used_as_weight:
            listed[value] = attrs[value]
        if value in quantization.implied_scales:
            scale = quantization.implied_scales[value]
            listed[scale] = attrs[scale]
    return listed


def _attrs_of_parameters(layers: Sequence[FoundLayer]) -> dict[GraphValue, Attrs]:
    """Describe each parameter by the first layer that uses it in the role that it is named for.

    An exporter merges equal tensors, so a tensor may also fill other roles. If it is named for
    none of its roles, the first layer that uses it describes it.
    """
    parameters = [parameter for found in layers for parameter in found.parameters]
    attrs: dict[GraphValue, Attrs] = {}
    for parameter in parameters:
        if parameter.value.unquantized_name.endswith(parameter.role):
            attrs.setdefault(parameter.value, parameter.attrs)
    for parameter in parameters:
        attrs.setdefault(parameter.value, parameter.attrs)
    return attrs


def _attrs_outside_layers(value: GraphValue, role: Role | None) -> Attrs:
    """Name the value's first user, or the node that holds the value if it has no user."""
    node = value.producer
    for user, _slot in value.users:
        if user.op != "Identity":
            node = user
            break
    if node is None:
        return _attrs_of_role(role)
    return Layer(op=node.shown_op, node=node.shown_name).to_attrs(role)


@cache
def _attrs_of_role(role: Role | None) -> Attrs:
    return MappingProxyType(Layer().to_attrs(role))


def _scoped_names(source: Source, values: Sequence[GraphValue]) -> dict[GraphValue, str]:
    """Each value's name, with its scope in front where another scope has that name too."""
    if not any(value.scope for value in values):
        return {value: value.name for value in values}
    distinct = {(value.name, value.scope) for value in values}
    scope_counts = Counter(name for name, _scope in distinct)
    names = {}
    for value in values:
        name = value.name
        if value.scope and scope_counts[name] > 1:
            name = value.scope + name
            source.count_output(len(value.scope))
            source.report(_SCOPED, f"{value.name!r:.200} to {name!r:.400}")
        names[value] = name
    return names


def _aliases(
    layers: Sequence[FoundLayer], quantization: Quantization, names: Mapping[GraphValue, str]
) -> dict[GraphValue, dict[str, Attrs]]:
    """Each value's natural names, each with the attributes from the layer of that name."""
    # --dequantize drops the suffix, so a name is taken both with it and without it.
    taken = {name.removesuffix(QUANTIZED_SUFFIX) for name in names.values()}
    aliases: dict[GraphValue, dict[str, Attrs]] = defaultdict(dict)
    for name, parameter in natural_names(layers, taken).items():
        suffix = QUANTIZED_SUFFIX if parameter.value in quantization.quantizers else ""
        # This outlasts `alias_of`, which goes when the generated name does.
        mark = {"recovered_name": True} if parameter.attrs.get("in_out") else {}
        aliases[parameter.value][name + suffix] = {**parameter.attrs, **mark}
    return aliases


def _add_value(
    source: Source, value: GraphValue, name: str, attrs: Attrs, aliases: Mapping[str, Attrs]
) -> list[str]:
    """Add a value's tensor under its name and its aliases, and return the names that it got."""
    assert value.tensor is not None
    tie = value.tensor.tie
    own_name = source.add(name, value.tensor.described(attrs, tie))
    names = [own_name]
    for alias, alias_attrs in aliases.items():
        tensor = value.tensor.described({**alias_attrs, "alias_of": own_name}, tie)
        names.append(source.add(alias, tensor))
    # A node's long name is stored once in the model, but again for each tensor of the node.
    if "node" in attrs:
        source.count_output(len(names) * len(str(attrs["node"])))
    return names


def _mark_quantized(source: Source, quantization: Quantization, names: ListedNames) -> None:
    marks: dict[GraphValue, Attrs] = {}
    for value, scheme in quantization.schemes.items():
        marks[value] = {"quant_scheme": scheme}
    for value, quantizer in quantization.quantizers.items():
        marks[value] = _quantizer_attrs(quantizer, names)
    _add_attrs(source, marks, names)


def _add_attrs(source: Source, added: Mapping[GraphValue, Attrs], names: ListedNames) -> None:
    for value, attrs in added.items():
        for name in names[value]:
            source.tensors[name] = source.tensors[name].with_attrs(**attrs)


def _quantizer_attrs(quantizer: Quantizer, names: ListedNames) -> Attrs:
    attrs: dict[str, str | int] = {"quant_scale": names[quantizer.scale][0]}
    if quantizer.zero_point is not None:
        attrs["quant_zero_point"] = names[quantizer.zero_point][0]
    if quantizer.axis is not None:
        attrs["quant_axis"] = quantizer.axis
    if quantizer.block_size:
        attrs["quant_block_size"] = quantizer.block_size
    if quantizer.real_type is not None:
        attrs["quant_dtype"] = quantizer.real_type.name
    return attrs


def _report(
    source: Source,
    graph: Graph,
    layers: Sequence[FoundLayer],
    quantization: Quantization,
    names: ListedNames,
) -> None:
    """Make the notes that give tensors by their final names."""
    for value in graph.overridden:
        source.report(_OVERRIDDEN, names[value][0])
    for scale in quantization.implied_scales.values():
        source.report(_IMPLIED_SCALES, names[scale][0])
    guessed = (found for found in layers if folding_is_a_guess(found))
    guessed_names = (
        names[parameter.value][-1] for found in guessed for parameter in found.parameters
    )
    for name in dict.fromkeys(guessed_names):
        source.report(_GUESSED_FOLDING, name)


# Tell a graph's own constants (shapes, axes, masks) from the parameters of unknown layers.

_PARAMETER_NAME = re.compile(r"weight|bias|gamma|beta|kernel|\.[wb]_\d", re.IGNORECASE)

# For each operator, the first input from which on it takes only settings, such as axes or bounds.
_FIRST_SETTING = {
    "ConstantOfShape": 0,
    "If": 0,
    "Range": 0,
    "Clip": 1,
    "CumSum": 1,
    "Dropout": 1,
    "Expand": 1,
    "Gather": 1,
    "GatherElements": 1,
    "GatherND": 1,
    "OneHot": 1,
    "Pad": 1,
    "Reshape": 1,
    "Resize": 1,
    "Slice": 1,
    "Split": 1,
    "Squeeze": 1,
    "Tile": 1,
    "TopK": 1,
    "Trilu": 1,
    "Unsqueeze": 1,
    "Upsample": 1,
    "NonMaxSuppression": 2,
}
_RECURRENT_STATE_SLOTS = (4, 5, 6)  # the sequences' lengths, and the zeros that the state starts as
_LOOP_CONTROL_SLOTS = (0, 1)  # the number of turns, and the condition


def _is_constant(value: GraphValue) -> bool:
    """Whether a stored value that belongs to no known layer is not a parameter at all."""
    original = value.copy_of or value
    in_a_node = original.producer is not None and original.copy_of is None
    unnamed = value.has_generated_name or (in_a_node and not _PARAMETER_NAME.search(value.name))

    if not unnamed and not value.users:
        return False
    uses = [(node, slot) for node, slot in value.users if node.op != "Identity"]
    if uses and all(_is_setting(node, slot, unnamed) for node, slot in uses):
        return True
    if value.size > MOST_ELEMENTS_IN_A_CONSTANT:
        return False
    if uses and value.dtype.name in ("int64", "bool"):
        return True
    if not unnamed:
        return False
    # Folding leaves real parameters in initializers with generated names, as several floats.
    may_be_folded_parameter = not in_a_node and value.size > 1 and value.dtype.kind == "float"
    return not may_be_folded_parameter


def _is_setting(node: GraphNode, slot: int, unnamed: bool) -> bool:
    """Whether this input tells the node what to do, rather than being a parameter or data."""
    if node.op in _FIRST_SETTING:
        return slot >= _FIRST_SETTING[node.op]
    if node.op.startswith("Reduce"):
        return slot >= 1
    if node.op == "Where":
        return slot == 0 or unnamed
    if node.op in ("LSTM", "GRU", "RNN"):
        return slot in _RECURRENT_STATE_SLOTS and unnamed
    if node.op == "InstanceNormalization":
        return slot >= 1 and is_group_norm(node)
    return node.op == "Loop" and slot in _LOOP_CONTROL_SLOTS
