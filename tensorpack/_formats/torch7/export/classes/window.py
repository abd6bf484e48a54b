"""The sliding window that convolutions and poolings share."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorpack._formats.torch7.export import expect
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.sizes import Size, sizes_text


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
