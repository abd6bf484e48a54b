"""What the classes' functions share: their form, decorators for one tensor, and a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TypeAlias

from tensorpack._formats.torch7.export import expect
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Size, sizes_text

Forward: TypeAlias = Callable[[Module, Flow], Flow]


def on_tensor(function: Callable[[Module, Value], Flow]) -> Forward:
    """For a class that takes a tensor, and no table."""

    @wraps(function)
    def forward(module: Module, flow: Flow) -> Flow:
        return function(module, expect.tensor(flow))

    return forward


def may_work_in_place(function: Callable[[Module, Value], Value]) -> Forward:
    """For a class whose `inplace` overwrites its input, which other branches may read later."""

    @wraps(function)
    def forward(module: Module, flow: Flow) -> Flow:
        x = expect.tensor(flow)
        y = function(module, x)
        if not module.flag("inplace"):
            return y
        return x if y.name == x.name else x.overwrite(y)

    return forward


# The sliding window that convolutions and poolings share.


@dataclass(frozen=True)
class Window:
    """How a kernel moves along each spatial axis. `pads` are on both sides."""

    kernel: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    def reach(self, axis: int) -> int:
        return self.dilations[axis] * (self.kernel[axis] - 1) + 1

    def positions(self, x: Value, end_pads: Sequence[int]) -> list[Size]:
        """How many places the window has along each spatial axis of a batch."""
        axes = range(len(self.kernel))
        least = [self.reach(axis) - self.pads[axis] - end_pads[axis] for axis in axes]
        wanted = f"planes of at least {sizes_text([max(size, 1) for size in least])}"
        counts = [(x.shape[2 + axis] - least[axis]) // self.strides[axis] + 1 for axis in axes]
        return [expect.positive(count, x, wanted) for count in counts]
