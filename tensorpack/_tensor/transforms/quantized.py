"""Tell which tensors are quantized and which are their scales, in a file of any format.

ONNX and PyTorch say so, and their readers give the tensors the attributes of SPEC.md, section 6.
Formats such as safetensors have no place to say so. There the names that quantizers use are the
evidence: `fc.weight` of small numbers beside `fc.weight_scale`, or `fc.qweight` beside `fc.scales`.
"""

import re
from collections.abc import Iterator, Mapping

from tensorpack._tensor.core import Attrs, Tensor
from tensorpack._tensor.transforms.names import QUANTIZER

QUANTIZED_SUFFIX = "_quantized"  # onnxruntime's quantizer adds this to a name

_SCALE_NAME = re.compile(
    r"(?:^|[._])(?:scales?|scale_inv|scale_2|scales?_and_zeros?|zero_points?|zeros|biases"
    r"|absmax|quant_map|SCB)$"
)
# How quantizers name the data, after the name of the weight or after the name of its module.
_DATA_SUFFIXES = ("", QUANTIZED_SUFFIX, "_qdata", "_packed", "_blocks")
_DATA_IN_MODULE = ("weight", "qweight", "weight_packed")
_WORDS_OF_PACKED_DATA = ("int32", "uint32")


def is_quantized(attrs: Attrs) -> bool:
    """Whether a tensor's own attributes say that what it stores is not its real values."""
    return "quant_scale" in attrs or "quant_scheme" in attrs


def is_marked_as_scale(tensor: Tensor) -> bool:
    """Whether a tensor's own attributes say that it is a scale or a zero point, or may be."""
    return tensor.attrs.get("role") in ("scale", "zero_point") or "quant_scheme" in tensor.attrs


def scale_names(tensors: Mapping[str, Tensor]) -> set[str]:
    """The names of all scales and zero points, whether known by attributes or by names."""
    names = {scale for _data, scale in _pairs_by_name(tensors)}
    for name, tensor in tensors.items():
        # A quantized activation has a scale and a zero point, but no stored data.
        has_zero_point = (
            name.endswith("scale") and name.removesuffix("scale") + "zero_point" in tensors
        )
        if has_zero_point or is_marked_as_scale(tensor):
            names.add(name)
        for key in QUANTIZER:
            if key in tensor.attrs:
                names.add(str(tensor.attrs[key]))
    return names


def unknown_schemes(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The tensors that are quantized but have no `quant_scale`, each with the evidence in words."""
    evidence = {}
    for data, scale in _pairs_by_name(tensors):
        evidence[data] = f"it seems to be quantized, with {scale!r}, but the file does not say how"
    for name, tensor in tensors.items():
        scheme = tensor.attrs.get("quant_scheme")
        if scheme is None and _is_layer_weight_of_small_integers(tensor):
            scheme = tensor.attrs["op"]
        if scheme is not None:
            evidence[name] = f"it is quantized for {scheme}, in a way that tensorpack cannot undo"
    return {
        name: evidence[name]
        for name, tensor in tensors.items()
        if name in evidence and "quant_scale" not in tensor.attrs
    }


def _is_layer_weight_of_small_integers(tensor: Tensor) -> bool:
    """A .tpk need not have `quant_scheme`, but no layer computes with such a weight as it is."""
    attrs = tensor.attrs
    is_weight = "layer" in attrs and "op" in attrs and attrs.get("role", "weight") == "weight"
    return is_weight and tensor.dtype.kind in ("int", "uint") and tensor.dtype.bits <= 8


def _pairs_by_name(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """The name of quantized data and the name of a scale, for each pair that the names suggest."""
    for name in tensors:
        ending = _SCALE_NAME.search(name)
        if ending is None:
            continue
        weight = name[: ending.start()]
        module, dot, _last_part = name.rpartition(".")
        candidates = [weight + suffix for suffix in _DATA_SUFFIXES]
        candidates += [module + dot + last_part for last_part in _DATA_IN_MODULE]
        candidates.append(module)  # bitsandbytes has fc.weight.nested_absmax
        for candidate in candidates:
            if candidate in tensors and _may_be_quantized(candidate, tensors[candidate]):
                yield candidate, name
                break


def _may_be_quantized(name: str, tensor: Tensor) -> bool:
    dtype = tensor.dtype
    if dtype.name in _WORDS_OF_PACKED_DATA:
        return name.endswith(_DATA_IN_MODULE)
    return dtype.kind in ("int", "uint", "float") and dtype.bits <= 8
