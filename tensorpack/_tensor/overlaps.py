"""Find arrays that share some memory without being the same view. A file stores those apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._tensor.core import Shape

PARTED_VIEWS = Topic(
    "converted",
    "1 array overlaps another in memory, and comes back as a copy of its own",
    "{count} arrays overlap others in memory, and come back as copies of their own",
)

# The columns of a matrix all reach across each other, so comparing every pair could be quadratic.
_MOST_NEIGHBOURS = 16
_MOST_WORK = 10_000  # for NumPy's exact test of one pair
_ANY_ADDRESS = 1 << 32


class View(NamedTuple):
    """Where an array lies in its memory. Every number counts bytes."""

    offset: int
    shape: Shape
    strides: Shape
    element_size: int

    def bounds(self) -> tuple[int, int]:
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        start = self.offset + sum(reach for reach in reaches if reach < 0)
        stop = self.offset + sum(reach for reach in reaches if reach > 0) + self.element_size
        return start, stop


class Views:
    """Gathers views by the memory that they are of."""

    def __init__(self) -> None:
        self._names: defaultdict[Hashable, dict[View, str]] = defaultdict(dict)

    def add(self, memory: Hashable, view: View, name: str) -> None:
        if 0 not in view.shape:
            self._names[memory].setdefault(view, name)

    def overlapping(self) -> Iterator[str]:
        """The name of each view that shares an element with one that starts no later."""
        for names in self._names.values():
            if len(names) == 1:
                continue
            still_open: list[View] = []
            for view in sorted(names, key=_widest_first):
                start, _ = view.bounds()
                still_open = [other for other in still_open if other.bounds()[1] > start]
                if any(_share_memory(view, other) for other in still_open):
                    yield names[view]
                elif len(still_open) < _MOST_NEIGHBOURS:
                    still_open.append(view)


def _widest_first(view: View) -> tuple[int, int]:
    start, stop = view.bounds()
    return start, -stop


def _share_memory(first: View, second: View) -> bool:
    try:
        return bool(np.shares_memory(_stand_in(first), _stand_in(second), _MOST_WORK))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError, ValueError):
        return True


def _stand_in(view: View) -> Any:
    """An array of the view's addresses, which are compared and never read."""
    interface = {
        "version": 3,
        "data": (_ANY_ADDRESS + view.offset, True),
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.element_size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
