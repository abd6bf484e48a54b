"""Name the layers whose tensors' names do not show them, as other exporters than torch's write."""

import re
from collections.abc import Mapping, Sequence

from tensorpack._formats.onnx.aliases import may_be_made_up
from tensorpack._formats.onnx.graph import MOST_ELEMENTS_IN_A_CONSTANT, Graph, GraphValue
from tensorpack._formats.onnx.layers import FoundLayer, Parameter
from tensorpack._tensor.core import Attrs, element_chunks
from tensorpack._tensor.transforms.quantized import QUANTIZED_SUFFIX

_AFTER_A_LAYERS_NAME = re.compile(
    r"((in|q|k|v)_proj_|recurrent_)?(weight|bias|running_mean|running_var)"
    rf"(_[ih]h)?(_l\d+)?(_reverse)?({QUANTIZED_SUFFIX})?"
)
# How other frameworks end the name of a weight: conv1_w_0, conv1/kernel:0, bn1_gamma.
_WEIGHT_ENDING = re.compile(r"[._/](w|weights?|kernel|gamma|scale|slope)(_0|:0)?\Z", re.IGNORECASE)
_FILLER = {"part": "filler"}
_MADE_UP_VALUES = {"weight": 1, "bias": 0}


def naming_attrs(
    graph: Graph, layers: Sequence[FoundLayer], names: Mapping[GraphValue, Sequence[str]]
) -> dict[GraphValue, Attrs]:
    """Further attributes for each such tensor. `names` ends with each value's best name."""
    attrs: dict[GraphValue, Attrs] = {}
    for found in layers:
        best_names = {parameter.value: names[parameter.value][-1] for parameter in found.parameters}
        unclear = [part for part in found.parameters if not _shows_layer(best_names[part.value])]
        if not unclear or found.layer.kind is None:
            continue
        layer_name = _layer_name(found, list(best_names.values()))
        for parameter in unclear:
            is_filler = _is_filler(found, parameter)
            added = _FILLER if is_filler else {"layer_name": layer_name}
            attrs.setdefault(parameter.value, added)

    if graph.is_from_pytorch:
        in_layers = {parameter.value for found in layers for parameter in found.parameters}
        others = (value for value in names if value not in in_layers)
        attrs |= {value: _FILLER for value in others if _is_traced_constant(value)}
    return attrs


def _is_traced_constant(value: GraphValue) -> bool:
    """Torch's exporter gives a parameter an initializer, and never a Constant node."""
    is_in_a_node = value.producer is not None and value.producer.op == "Constant"
    return is_in_a_node and value.has_generated_name and value.size > MOST_ELEMENTS_IN_A_CONSTANT


def _shows_layer(name: str) -> bool:
    return _AFTER_A_LAYERS_NAME.fullmatch(name.rpartition(".")[2]) is not None


def _layer_name(found: FoundLayer, names: Sequence[str]) -> str:
    for name in names:
        if _shows_layer(name):
            return name.rpartition(".")[0]
    weight_name = names[0].removesuffix(QUANTIZED_SUFFIX)
    stem = _WEIGHT_ENDING.sub("", weight_name)
    if stem != weight_name:
        return stem
    says_little = found.parameters[0].value.has_generated_name or "/" in weight_name
    return (says_little and found.node.shown_name) or weight_name


def _is_filler(found: FoundLayer, parameter: Parameter) -> bool:
    tensor = parameter.value.tensor
    neutral = _MADE_UP_VALUES.get(parameter.role)
    if tensor is None or neutral is None or not may_be_made_up(found, parameter):
        return False
    return all((chunk == neutral).all() for chunk in element_chunks(tensor))
