"""LSTM, GRU and RNN layers, which torch.nn splits by direction and by product."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._tensor.axes import (
    Move,
    Unfit,
    axes_of,
    has_own_axes,
    misshapen,
    move_to,
    spatial_letters,
)
from tensorpack._tensor.core import Attrs, Shape, Tensor, Tensors, computed, to_array
from tensorpack._tensor.layer import PYTORCH_GATE_ORDERS, role_of
from tensorpack._tensor.transforms.torch_layout.conversion import (
    Conversion,
    Module,
    calculated,
    described,
    in_doubles,
    unchanged,
)
from tensorpack._tensor.transforms.torch_layout.flattening import split_inputs

_PYTORCH_NAME = re.compile(r"(weight|bias)_[ih]h(_l\d+)?(_reverse)?\Z")
_STACK_NUMBER = re.compile(r"_l\d+\Z")
_MATRICES = {"weight": "weight_ih", "recurrent_weight": "weight_hh"}
_BIASES = ("bias_ih", "bias_hh")
_GRU_CANDIDATE = 2  # its place among torch's gates


def recurrent(module: Module, given_map: Shape | None) -> list[Conversion]:
    conversions = []
    for name, tensor in module.members.items():
        role = role_of(tensor.attrs)
        if role == "state":
            continue
        if _is_split_already(name, tensor):
            conversions.append(unchanged(name, tensor))
            continue
        _check_torch_computes(module.kind, tensor.attrs)
        if role in _MATRICES:
            conversions.append(
                _matrices(module, name, tensor, given_map if role == "weight" else None)
            )
        elif role == "bias":
            conversions.append(_biases(module, name, tensor))
        else:
            raise Unfit(f"torch.nn's layer has no {role!r:.40}")
    return conversions


def _is_split_already(name: str, tensor: Tensor) -> bool:
    has_one_direction = len(tensor.shape) <= 2 and not has_own_axes(tensor.attrs)
    return has_one_direction and _PYTORCH_NAME.search(name) is not None


def _check_torch_computes(kind: str, attrs: Attrs) -> None:
    if kind == "gru" and attrs.get("linear_before_reset") is not True:
        raise Unfit("it resets the state before the product, which torch.nn.GRU cannot do")
    is_half = attrs.get("part") in ("forward", "backward")
    runs_backward = attrs.get("direction") == "reverse"
    if runs_backward != (attrs.get("part") == "backward"):
        how = "has its halves the other way round" if is_half else "runs only backward in time"
        raise Unfit(f"it {how}, which no layer of torch.nn does")
    extras = attrs.get("extras", [])
    is_relu = kind == "rnn" and extras == ["activations"] and attrs.get("activation") == "relu"
    if extras and not is_relu:
        named = ", ".join(map(str, extras)) if isinstance(extras, list) else extras
        raise Unfit(f"it has what torch.nn's layer lacks ({named})")


@dataclass(frozen=True)
class _Stack:
    """A stored tensor as an array whose axes are direction, product, gate and the rest."""

    move: Move
    gates: list[int]  # for each of torch's gates, its stored place

    def split(self, stored: Tensor) -> Array:
        return to_array(self.move.apply(stored))[:, :, self.gates]

    def join(self, stored: Tensor, pieces: list[Tensor]) -> Tensor:
        """The stored form of torch's tensors, which come by direction and then by product."""

        def make() -> Array:
            stack = np.stack([to_array(piece) for piece in pieces]).reshape(self.move.new_shape)
            return stack[:, :, np.argsort(self.gates)]

        return self.move.inverse().apply(computed(stored.dtype, self.move.new_shape, make))


def _matrices(module: Module, name: str, stored: Tensor, given_map: Shape | None) -> Conversion:
    gates = _gate_places(module.kind, stored.attrs)
    endings = _endings(name, stored.attrs)
    axes, changes = split_inputs(axes_of(stored), stored.attrs, given_map)
    move = move_to(stored, axes, ["d", "o", f"i{spatial_letters(axes)}"])
    directions, rows, columns = move.new_shape
    if directions != len(endings) or rows % len(gates):
        raise misshapen(stored)
    stack_shape = (directions, 1, len(gates), rows // len(gates) * columns)
    stack = _Stack(replace(move, new_shape=stack_shape), gates)
    stem = _MATRICES[role_of(stored.attrs)]
    names = [module.parameter(stem + ending) for ending in endings]

    def matrix(direction: int) -> Array:
        return stack.split(stored)[direction, ...].reshape(rows, columns)

    def undo(given: Tensors) -> Tensors:
        return {name: stack.join(stored, [given[torch_name] for torch_name in names])}

    tensors = {}
    for direction, torch_name in enumerate(names):
        made = computed(stored.dtype, (rows, columns), partial(matrix, direction))
        tensors[torch_name] = _described(module, stored, made, in_out=False, **changes)
    return Conversion(tensors, undo)


def _biases(module: Module, name: str, stored: Tensor) -> Conversion:
    """A layer with one bias has it as `bias_ih`, beside zeros."""
    gates = _gate_places(module.kind, stored.attrs)
    endings = _endings(name, stored.attrs)
    hidden_size = stored.attrs.get("hidden_size")
    if type(hidden_size) is not int or hidden_size < 1:
        raise Unfit("the file does not give its hidden_size")
    rows = len(gates) * hidden_size
    products, spare = divmod(stored.size, len(endings) * rows)
    if spare or products not in (1, 2):
        raise misshapen(stored)
    stack_shape = (len(endings), products, len(gates), hidden_size)
    stack = _Stack(Move(stored.shape, {"o": stored.size}, "o", stack_shape), gates)
    pairs = [[module.parameter(stem + ending) for stem in _BIASES] for ending in endings]

    def vector(direction: int, product: int) -> Array:
        if product == products:
            return np.zeros(rows, stored.dtype.numpy)
        return stack.split(stored)[direction, product, ...].reshape(rows)

    def undo(given: Tensors) -> Tensors:
        if products == 1:
            pieces = [_sum_of_biases(module.kind, given[ih], given[hh]) for ih, hh in pairs]
        else:
            pieces = [given[torch_name] for pair in pairs for torch_name in pair]
        return {name: stack.join(stored, pieces)}

    tensors = {}
    for direction, pair in enumerate(pairs):
        for product, torch_name in enumerate(pair):
            made = computed(stored.dtype, (rows,), partial(vector, direction, product))
            tensors[torch_name] = _described(module, stored, made)
    return Conversion(tensors, undo)


def _sum_of_biases(kind: str, for_input: Tensor, for_state: Tensor) -> Tensor:
    """The one bias that does the work of torch's two."""
    first, second = in_doubles(for_input), in_doubles(for_state)
    if kind == "gru" and second.reshape(3, -1)[_GRU_CANDIDATE].any():
        raise Unfit("the model has no place for the last third of bias_hh, so that must stay 0")
    return calculated(for_input, lambda: np.where(second == 0, first, first + second))


def _gate_places(kind: str, attrs: Attrs) -> list[int]:
    if kind == "rnn":
        return [0]
    stored = str(attrs.get("gate_order"))
    if sorted(stored) != sorted(PYTORCH_GATE_ORDERS[kind]):
        raise Unfit("the file does not give the order of its gates")
    return [stored.index(gate) for gate in PYTORCH_GATE_ORDERS[kind]]


def _endings(name: str, attrs: Attrs) -> list[str]:
    """How torch's names end, for each direction that a tensor holds."""
    number = _STACK_NUMBER.search(name)
    forward = number[0] if number else "_l0"
    match attrs.get("direction"):
        case "forward":
            return [forward]
        case "reverse":
            return [f"{forward}_reverse"]
        case "bidirectional":
            return [forward, f"{forward}_reverse"]
    raise Unfit("the file does not give its direction")


def _described(module: Module, stored: Tensor, made: Tensor, **changes: object) -> Tensor:
    is_half = "part" in stored.attrs
    return described(
        made.described(stored.attrs, None),
        gate_order=PYTORCH_GATE_ORDERS.get(module.kind),
        direction="bidirectional" if is_half else stored.attrs["direction"],
        **changes,
    )
