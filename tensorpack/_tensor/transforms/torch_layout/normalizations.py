"""Layers with a value or two for each channel: normalizations, scales and PReLU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._tensor.axes import Move, Unfit, has_own_axes, move_to, spatial_letters
from tensorpack._tensor.core import Shape, Tensor, Tensors, computed
from tensorpack._tensor.layer import role_of
from tensorpack._tensor.transforms.torch_layout.conversion import (
    Conversion,
    Module,
    calculated,
    described,
    filled,
    in_doubles,
    is_unedited,
    moved,
)
from tensorpack._tensor.transforms.torch_layout.flattening import (
    FeatureMaps,
    agrees,
    split_inputs,
)

BATCH_COUNTER = "num_batches_tracked"
_SUMS = {"mean_sum": "running_mean", "variance_sum": "running_var"}
_ROLES = ("weight", "bias", "running_mean", "running_var")
# These layers of torch.nn have a weight and a bias, or else neither.
_WITH_BOTH_OR_NEITHER = ("batch_norm", "instance_norm", "group_norm")
_OVER_SEVERAL_AXES = ("layer_norm", "rms_norm", "scale")


def normalization(module: Module, maps: FeatureMaps) -> list[Conversion]:
    conversions = []
    for name, tensor in module.members.items():
        role = role_of(tensor.attrs)
        if role in _ROLES:
            move, changes = _vector_move(module, tensor, maps)
            conversions.append(moved(name, tensor, module.parameter(role), move, **changes))
        elif role == "running_inv_std":
            conversions.append(_variance_from_inverse(module, name, tensor))
        elif role != "state":
            raise Unfit(f"torch.nn's layer has no {role!r:.40}")
    conversions += _statistics_from_sums(module)
    present = {name: part for made in conversions for name, part in made.tensors.items()}
    return conversions + _missing_parameters(module, present) + _batch_counter(module, present)


def _vector_move(
    module: Module, tensor: Tensor, maps: FeatureMaps
) -> tuple[Move, dict[str, object]]:
    """How a tensor gets torch's shape, and the changes to its attributes."""
    axes = {"i": tensor.size}
    has_several_axes = sum(size != 1 for size in tensor.shape) > 1
    keeps_shape = has_several_axes or module.kind == "layer_norm"
    if keeps_shape and module.kind in _OVER_SEVERAL_AXES and not has_own_axes(tensor.attrs):
        if len(tensor.shape) > 1:
            return Move(tensor.shape, axes, "i", tensor.shape), {}
    elif has_several_axes:
        raise Unfit("it has a value for each position, and torch.nn's has one for each channel")

    split, changes = split_inputs(axes, tensor.attrs, _given_map(module, tensor, maps))
    return move_to(tensor, split, [f"i{spatial_letters(split)}"]), changes


def _given_map(module: Module, tensor: Tensor, maps: FeatureMaps) -> Shape | None:
    """A normalization between a map and a linear layer takes the size given for that layer."""
    if module.name in maps or "feature_map" not in tensor.attrs:
        return maps.get(module.name)
    fitting = (sizes for sizes in maps.values() if agrees(sizes, tensor.attrs, tensor.size))
    return next(fitting, None)


def _missing_parameters(module: Module, present: Tensors) -> list[Conversion]:
    weight, bias = module.parameter("weight"), module.parameter("bias")
    if bias in present and weight not in present and module.kind != "scale":
        return [filled(weight, present[bias], 1, role="weight")]
    if weight in present and bias not in present and module.kind in _WITH_BOTH_OR_NEITHER:
        return [filled(bias, present[weight], 0, role="bias")]
    return []


def _batch_counter(module: Module, present: Tensors) -> list[Conversion]:
    """The count of batches, which only a model from PyTorch has. It has no part in any output."""
    name = module.parameter(BATCH_COUNTER)
    if name in module.members:
        counter = module.members[name]
        return [moved(name, counter, name, move_to(counter, {"o": counter.size}, []))]
    if module.parameter("running_mean") not in present:
        return []
    zero = computed(BY_NAME["int64"], (), lambda: np.zeros((), np.int64))
    counter = zero.with_attrs(layer=module.kind, role="state")
    return [Conversion({name: counter}, lambda given: {}, is_made_up=True)]


def _variance_from_inverse(module: Module, name: str, inverse: Tensor) -> Conversion:
    """Old Torch7 layers keep 1 / sqrt(variance + epsilon)."""
    epsilon = inverse.attrs.get("epsilon")
    if not isinstance(epsilon, float):
        raise Unfit("the file does not give its epsilon, which its variance depends on")
    torch_name = module.parameter("running_var")
    variance = _as_vector(inverse, lambda values: 1 / values**2 - epsilon, "running_var")

    def undo(given: Tensors) -> Tensors:
        edited = given[torch_name]
        return {name: _where_edited(inverse, variance, edited, lambda v: (v + epsilon) ** -0.5)}

    return Conversion({torch_name: variance}, undo)


def _statistics_from_sums(module: Module) -> list[Conversion]:
    """Caffe keeps each statistic times a count. A count of 0 stands for statistics of 0."""
    names = {str(tensor.attrs.get("part")): name for name, tensor in module.members.items()}
    sums = {module.parameter(role): names[part] for part, role in _SUMS.items() if part in names}
    if not sums:
        return []
    if "count" not in names or module.members[names["count"]].size != 1:
        raise Unfit("the file lacks the count by which its sums are divided")
    stored_count = module.members[names["count"]]
    count = float(in_doubles(stored_count).item())

    def divided(values: Array) -> Array:
        return values / count if count else np.zeros_like(values)

    statistics = {
        torch_name: _as_vector(module.members[name], divided, torch_name.rpartition(".")[2])
        for torch_name, name in sums.items()
    }

    def undo(given: Tensors) -> Tensors:
        if not count and any(in_doubles(given[torch_name]).any() for torch_name in sums):
            one = calculated(stored_count, lambda: np.ones(1))
            shaped = {
                name: replace(given[torch_name], shape=module.members[name].shape)
                for torch_name, name in sums.items()
            }
            return {**shaped, names["count"]: one}
        result = {names["count"]: stored_count}
        for torch_name, name in sums.items():
            old, converted = module.members[name], statistics[torch_name]
            result[name] = _where_edited(old, converted, given[torch_name], lambda v: v * count)
        return result

    return [Conversion(statistics, undo)]


def _as_vector(stored: Tensor, change: Callable[[Array], Array], role: str) -> Tensor:
    if stored.dtype.kind != "float":
        raise Unfit(f"its statistics are {stored.dtype.name}")
    vector = replace(stored, shape=(stored.size,))
    return described(calculated(vector, lambda: change(in_doubles(stored))), role=role)


def _where_edited(
    stored: Tensor, converted: Tensor, given: Tensor, change_back: Callable[[Array], Array]
) -> Tensor:
    """Arithmetic rounds, so it is undone only for the elements that were edited."""

    def calculate() -> Array:
        old = in_doubles(stored).reshape(-1)
        return np.where(is_unedited(given, converted), old, change_back(in_doubles(given)))

    return calculated(stored, calculate)
