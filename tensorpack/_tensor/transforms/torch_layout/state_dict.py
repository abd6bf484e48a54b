"""Sort a file's tensors into layers, and convert each layer to what torch.nn has."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import get_args

from tensorpack._base.errors import TensorPackError, not_found, refusal, reworded
from tensorpack._base.names import dotted
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._tensor.axes import Unfit
from tensorpack._tensor.core import Attrs, Shape, Tensor, Tensors
from tensorpack._tensor.layer import CONVOLUTIONS, RECURRENT, LayerKind, kind_of, role_of
from tensorpack._tensor.transforms.names import one_name_each
from tensorpack._tensor.transforms.quantized import is_quantized
from tensorpack._tensor.transforms.torch_layout import products
from tensorpack._tensor.transforms.torch_layout.conversion import Conversion, Module, unchanged
from tensorpack._tensor.transforms.torch_layout.flattening import (
    FeatureMaps,
    NeedsFeatureMap,
    may_be_flattened,
)
from tensorpack._tensor.transforms.torch_layout.normalizations import BATCH_COUNTER, normalization
from tensorpack._tensor.transforms.torch_layout.recurrent import recurrent

_CONVERTED = Topic(
    "layout",
    "Gave 1 layer torch.nn's names and axes",
    "Gave {count} layers torch.nn's names and axes",
)
_NO_PARAMETER = Topic(
    "scratch",
    "Left out 1 constant or other tensor that is in no state dict",
    "Left out {count} constants and other tensors that are in no state dict",
)
_MADE_UP = Topic(
    "layout",
    "Added 1 tensor of ones or zeros that torch.nn's layer has, and the source's lacks",
    "Added {count} tensors of ones or zeros that torch.nn's layers have, and the source's lack",
)
_UNKNOWN = Topic(
    "unknown_layer",
    "Kept the name and axes of 1 tensor whose layer the file does not give",
    "Kept the names and axes of {count} tensors whose layers the file does not give",
)
_MAY_BE_FLATTENED = Topic(
    "unknown_layer",
    "The file does not say what 1 linear layer takes. If that is a feature map, give --flatten",
    "The file does not say what {count} linear layers take. If one takes a feature map, give "
    "--flatten",
)
_KINDS = get_args(LayerKind)


@dataclass
class StateDict:
    """A layer that cannot be converted stays as it is, and each of its names has a refusal."""

    conversions: list[Conversion] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    refusals: dict[str, TensorPackError] = field(default_factory=dict)
    refused_layers: dict[str, TensorPackError] = field(default_factory=dict)
    log: NoteLog = field(default_factory=NoteLog)

    def refusal_for(self, name: str) -> TensorPackError | None:
        """Why a tensor cannot be had, under its stored name or under one that it would get."""
        if name in self.tensors:
            return self.refusals.get(name)
        return self.refused_layers.get(name.rpartition(".")[0])

    def notes(self, chosen: Container[str]) -> list[Note]:
        """The notes, with no doubts about tensors that the user did not choose."""
        relevant = NoteLog()
        for topic, name in self.log.entries():
            if topic.kind != "unknown_layer" or name in chosen:
                relevant.add(topic, name)
        return relevant.notes()

    def doubts(self, chosen: Container[str]) -> list[Note]:
        """The notes that a call with no summary gives as warnings."""
        return [note for note in self.notes(chosen) if note.kind == "unknown_layer"]


def to_state_dict(file: str, tensors: Tensors, maps: FeatureMaps) -> StateDict:
    """Convert lazily. `maps` may name a layer or its weight, and each must name one."""
    result = StateDict()
    modules = _sorted_into_modules(one_name_each(tensors), result.log)
    maps = _by_layer(file, modules, maps)
    has_maps = any(module.kind in CONVOLUTIONS for module in modules)
    for module in modules:
        try:
            conversions = _converted(module, maps)
            _check_names_are_free(conversions, result.tensors)
        except Unfit as problem:
            _keep_refused(result, module, layer_refusal(file, module.name, problem))
            continue
        for conversion in conversions:
            result.conversions.append(conversion)
            result.tensors |= conversion.tensors
        _report(result.log, module, conversions)
        if has_maps and module.name not in maps and _may_take_a_map(module):
            result.log.add(_MAY_BE_FLATTENED, module.parameter("weight"))
    return result


def _may_take_a_map(module: Module) -> bool:
    weights = module.with_role("weight").values()
    return module.kind == "linear" and any(may_be_flattened(weight.attrs) for weight in weights)


def layer_names(tensors: Tensors) -> set[str]:
    """The names of the layers, and of their tensors, for which `maps` may give a size."""
    modules = _sorted_into_modules(tensors, NoteLog())
    return {name for module in modules for name in _names_for(module)}


def _sorted_into_modules(tensors: Tensors, log: NoteLog) -> list[Module]:
    """A tensor whose layer is unknown is a module of its own, with no kind."""
    modules: dict[tuple[str, str], Module] = {}
    for name, tensor in tensors.items():
        attrs = tensor.attrs
        if role_of(attrs) in ("constant", "training") or attrs.get("part") == "filler":
            log.add(_NO_PARAMETER, name)
            continue
        kind = kind_of(attrs)
        key = (_layer_name(name, attrs), kind) if kind in _KINDS and kind else (name, "")
        modules.setdefault(key, Module(*key)).members[name] = tensor
    return list(modules.values())


def _layer_name(name: str, attrs: Attrs) -> str:
    layer_name = str(attrs.get("layer_name", name.rpartition(".")[0]))
    part = attrs.get("part")
    if part in ("forward", "backward"):
        return layer_name.rpartition(".")[0]
    if part in ("depthwise", "pointwise"):
        return dotted(layer_name, str(part))
    return layer_name


def _names_for(module: Module) -> list[str]:
    return [module.name, module.parameter("weight"), *module.members] if module.kind else []


def _by_layer(file: str, modules: list[Module], maps: FeatureMaps) -> dict[str, Shape]:
    layers = {name: module for module in modules for name in _names_for(module)}
    for name in maps:
        if name not in layers:
            error = not_found(file, name, layers)
            raise reworded(error, cause=f"--flatten names {name!r}, which is no known layer")
        if layers[name].kind in (*CONVOLUTIONS, "embedding"):
            cause = f"--flatten names {name!r}, which is a layer of the kind {layers[name].kind}"
            raise refusal("bad_argument", file, cause, "Name the linear layer after the map.")
    return {layers[name].name: sizes for name, sizes in maps.items()}


def _converted(module: Module, maps: FeatureMaps) -> list[Conversion]:
    if not module.kind:
        return [unchanged(name, tensor) for name, tensor in module.members.items()]
    _check_values_are_plain(module)
    if module.kind in CONVOLUTIONS:
        return products.convolution(module)
    if module.kind == "linear":
        return products.linear(module, maps.get(module.name))
    if module.kind == "embedding":
        return products.embedding(module)
    if module.kind in RECURRENT:
        return recurrent(module, maps.get(module.name))
    return normalization(module, maps)


class _Quantized(Unfit):
    """Its scales would have to follow its axes, and torch.nn's layers take floats."""


def _check_values_are_plain(module: Module) -> None:
    for tensor in module.members.values():
        is_number = tensor.dtype.kind in ("float", "complex") or role_of(tensor.attrs) == "state"
        if is_quantized(tensor.attrs):
            raise _Quantized("it is quantized")
        if not is_number:
            raise Unfit(f"its {role_of(tensor.attrs)} is {tensor.dtype.name}")


def _check_names_are_free(conversions: list[Conversion], earlier: Tensors) -> None:
    names: set[str] = set()
    for conversion in conversions:
        for name in conversion.tensors:
            if name in names or name in earlier:
                raise Unfit(f"two tensors would be named {name!r}")
            names.add(name)


def layer_refusal(file: str, layer: str, problem: Unfit) -> TensorPackError:
    cause = f"layer {layer!r} cannot be given torch's layout, since {problem}"
    if isinstance(problem, NeedsFeatureMap):
        advice = f"Give the map's channels, height and width, as in --flatten {layer}=CxHxW."
        return refusal("bad_argument", file, cause, advice)
    advice = f"Leave it out with --exclude '{layer}*', and take it in the layout stored."
    if isinstance(problem, _Quantized):
        advice = "Add --dequantize."
    return refusal("unsupported", file, cause, advice)


def _keep_refused(result: StateDict, module: Module, error: TensorPackError) -> None:
    result.refused_layers[module.name] = error
    for name, tensor in module.members.items():
        result.tensors.setdefault(name, tensor)
        result.refusals[name] = error


def _report(log: NoteLog, module: Module, conversions: list[Conversion]) -> None:
    if not module.kind:
        log.add(_UNKNOWN, module.name)
        return
    log.add(_CONVERTED, module.name or "(top)")
    for conversion in conversions:
        if conversion.is_made_up:
            log.extend(_MADE_UP, conversion.tensors)
    for name, tensor in module.with_role("state").items():
        if "part" not in tensor.attrs and not name.endswith(BATCH_COUNTER):
            log.add(_NO_PARAMETER, name)
