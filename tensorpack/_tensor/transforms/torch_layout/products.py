"""Convolutions, linear layers and embeddings, whose tensors only have their axes moved."""

import re

from tensorpack._tensor.axes import Unfit, axes_of, move_to, spatial_letters, standard_move
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.layer import role_of
from tensorpack._tensor.transforms.torch_layout.conversion import Conversion, Module, moved
from tensorpack._tensor.transforms.torch_layout.flattening import (
    NeedsFeatureMap,
    in_torchs_order,
    split_inputs,
)

# nn.MultiheadAttention holds these itself, and not in an nn.Linear.
ATTENTION_PARAMETER = re.compile(r"(in|q|k|v)_proj_(weight|bias)")


def convolution(module: Module) -> list[Conversion]:
    return [
        moved(name, tensor, _torch_name(module, name, tensor), standard_move(tensor))
        for name, tensor in module.members.items()
    ]


def embedding(module: Module) -> list[Conversion]:
    if module.with_role("bias"):
        raise Unfit("torch.nn has no embedding with a bias")
    return [
        moved(name, table, _torch_name(module, name, table), move_to(table, axes_of(table), "io"))
        for name, table in module.members.items()
    ]


def linear(module: Module, given_map: Shape | None) -> list[Conversion]:
    conversions = []
    for name, tensor in module.members.items():
        torch_name = _torch_name(module, name, tensor)
        if role_of(tensor.attrs) == "weight":
            conversions.append(_linear_weight(name, tensor, torch_name, given_map))
        else:
            conversions.append(moved(name, tensor, torch_name, standard_move(tensor)))
    return conversions


def _linear_weight(
    name: str, weight: Tensor, torch_name: str, given_map: Shape | None
) -> Conversion:
    axes = axes_of(weight)
    if spatial_letters(axes):  # The weight has an axis for each axis of the map.
        feature_map = tuple(axes.get(letter, 1) for letter in f"i{spatial_letters(axes)}")
        if given_map not in (None, feature_map):
            raise NeedsFeatureMap("the file gives its feature map another size")
        changes = in_torchs_order(feature_map)
    else:
        axes, changes = split_inputs(axes, weight.attrs, given_map)
    move = move_to(weight, axes, ["o", f"i{spatial_letters(axes)}"])
    return moved(name, weight, torch_name, move, in_out=False, **changes)


def _torch_name(module: Module, name: str, tensor: Tensor) -> str:
    role = role_of(tensor.attrs)
    if role not in ("weight", "bias"):
        raise Unfit(f"torch.nn's layer has no {role!r:.40}")
    if ATTENTION_PARAMETER.fullmatch(name.rpartition(".")[2]):
        return name
    return module.parameter(role)
