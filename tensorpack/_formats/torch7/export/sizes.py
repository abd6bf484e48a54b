"""Sizes that are known, sizes that are left free, and arithmetic that works on both."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

MAX_RANK = 32
MAX_ELEMENTS = 2**60  # so that any size, or sum of a few, fits in ONNX's int64


@dataclass(frozen=True)
class Free:
    """A size that is known only when the model runs: (base + offset) // divisor.

    Padding, convolution and pooling all keep this form, so two branches of a network can be
    compared. The base is the name of an input's size. `Free()` is a size related to no other.

    >>> height = Free("H")
    >>> difference((height + 2) // 2, height // 2)
    1
    """

    base: object = field(default_factory=object)
    offset: int = 0
    divisor: int = 1

    @property
    def name(self) -> str | None:
        """The name of the input's size that this is, if it is one."""
        if isinstance(self.base, str) and self == Free(self.base):
            return self.base
        return None

    def __add__(self, other: "Size") -> "Free":
        if isinstance(other, Free):
            return Free()
        return replace(self, offset=self.offset + other * self.divisor)

    def __radd__(self, other: int) -> "Free":
        return self + other

    def __sub__(self, other: int) -> "Free":
        return self + -other

    def __mul__(self, other: "Size") -> "Free":
        return self if other == 1 else Free()

    def __rmul__(self, other: int) -> "Free":
        return self * other

    def __floordiv__(self, other: int) -> "Free":
        return replace(self, divisor=self.divisor * other)

    def __str__(self) -> str:
        return self.name or "?"


Size: TypeAlias = int | Free
Sizes: TypeAlias = tuple[Size, ...]


def difference(first: Size, second: Size) -> int | None:
    """`first - second`, or None if that depends on a free size."""
    if isinstance(first, int) and isinstance(second, int):
        return first - second
    if isinstance(first, int) or isinstance(second, int):
        return None
    if (first.base, first.divisor) != (second.base, second.divisor):
        return None
    steps, rest = divmod(first.offset - second.offset, first.divisor)
    return None if rest else steps


def may_be_equal(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """Whether nothing that is known tells two shapes apart."""
    if len(first) != len(second):
        return False
    return all(difference(*pair) in (0, None) for pair in zip(first, second, strict=True))


def product(sizes: Sequence[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def known_product(sizes: Sequence[Size]) -> int:
    """The product of those sizes that are not free."""
    return math.prod(size for size in sizes if isinstance(size, int))


def are_equal_in_count(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """Whether two shapes have equally many elements, whatever the free sizes are."""
    same_free_sizes = _free_sizes(first) == _free_sizes(second)
    return same_free_sizes and known_product(first) == known_product(second)


def _free_sizes(sizes: Sequence[Size]) -> Counter[Free]:
    return Counter(size for size in sizes if isinstance(size, Free))


def with_size(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    """A shape with any number of sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def sizes_text(sizes: Sequence[Size | str]) -> str:
    """A shape as `--input` takes it, with "?" for a free size that has no name."""
    return "x".join(map(str, sizes))
