"""What a network takes, which a Torch7 file does not record.

The input starts as one `Slot` of which nothing is known. The modules that meet it say that it must
be a table, or an image of three planes, and the network is traced again with what was learned.
"""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, TypeAlias

from tensorpack._base.errors import refusal
from tensorpack._base.names import UniqueNames
from tensorpack._formats.torch7.export.faults import NeedsSizes, TooLarge
from tensorpack._formats.torch7.export.graph import Flow, Graph, Value
from tensorpack._formats.torch7.export.sizes import (
    MAX_ELEMENTS,
    MAX_RANK,
    Free,
    Size,
    Sizes,
    known_product,
)

BATCH = "N"
# A shape that a module takes. A number is required, and a name stands for any size.
Pattern: TypeAlias = tuple[int | str, ...]

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_NUMBER = re.compile(r"[0-9]{1,18}")
_LARGEST_SIZE = 2**31 - 1
_MAX_INPUTS = 10_000


class Assumption(Enum):
    """How to choose among the shapes that a module takes. They are tried in this order."""

    BATCH = auto()
    BATCH_OF_SINGLE_INDICES = auto()  # as in one step of a recurrent network
    ONE_SAMPLE = auto()


class Length(IntEnum):
    """How well the length of a table of inputs is known, from worst to best."""

    UNKNOWN = auto()
    AT_LEAST = auto()
    EXACT = auto()


@dataclass(eq=False)
class Slot:
    """A place in the network's input: a tensor or, with `items`, a table."""

    inputs: "Inputs"
    shape: Sizes | None = None
    items: list["Slot"] = field(default_factory=list)
    length: Length = Length.UNKNOWN

    def walk(self) -> Iterator["Slot"]:
        """This slot and all those within it, depth first."""
        pending = [self]
        while pending:
            slot = pending.pop()
            yield slot
            pending += reversed(slot.items)

    def grow(self, count: int) -> None:
        self.items += [Slot(self.inputs) for _ in range(count)]


class InputTable(list[Flow]):
    """A table that is a part of the network's input, so that its length can still be learned."""

    slot: Slot


class Inputs:
    """All that is known of a network's input."""

    def __init__(self, assumption: Assumption) -> None:
        self.assumption = assumption
        self.root = Slot(self)
        self.is_learning = True
        self.lessons = 0  # how many times something was learned
        self._size_names: set[str] = set()
        self._unique = UniqueNames(self._size_names.__contains__)

    def tensors(self) -> list[Slot]:
        return [slot for slot in self.root.walk() if not slot.items]

    def enter(self, graph: Graph) -> tuple[Flow, list[Value]]:
        """The input for one trace, and its tensors as they are before any is overwritten."""
        tensors = self.tensors()
        graph.spend(len(tensors))
        flows: dict[Slot, Flow] = {}
        originals = []
        for number, slot in enumerate(tensors):
            name = graph.new_name("input" if len(tensors) == 1 else f"input{number}")
            graph.input_names.add(name)
            value = Value(graph, name, slot.shape, slot)
            flows[slot] = value
            originals.append(value.copy())
        for slot in reversed(list(self.root.walk())):
            if slot.items:
                table = InputTable(flows[item] for item in slot.items)
                table.slot = slot
                flows[slot] = table
        return flows[self.root], originals

    def learn_table(self, slot: Slot, count: int, length: Length) -> None:
        """A module takes this slot as a table of `count` items, or of at least as many."""
        if not self.is_learning or slot.shape is not None or slot.length is Length.EXACT:
            return
        if count > _MAX_INPUTS:
            raise TooLarge(f"takes more than {_MAX_INPUTS:,} inputs")
        if count > len(slot.items) or length > slot.length:
            slot.grow(count - len(slot.items))
            slot.length = max(slot.length, length)
            self.lessons += 1

    def learn_pattern(self, slot: Slot, patterns: Sequence[Pattern]) -> None:
        """A module takes this slot in one of these shapes. Those with a batch come first."""
        if self.is_learning and slot.shape is None:
            pattern = patterns[-1] if self.assumption is Assumption.ONE_SAMPLE else patterns[0]
            self.learn_shape(slot, tuple(map(self._new_size, pattern)))

    def _new_size(self, size: int | str) -> Size:
        if isinstance(size, int):
            return size
        # All inputs share the size of the batch, and no other size.
        name = size if size == BATCH else self._unique.free(size)
        self._size_names.add(name)
        return Free(name)

    def learn_shape(self, slot: Slot, shape: Sizes) -> None:
        if self.is_learning and slot.shape is None and not slot.items:
            slot.shape = shape
            self.lessons += 1

    def learn_size(self, free: Free, size: int) -> None:
        """A module requires `size` where it gets `free`."""
        if not self.is_learning or free.name in (None, BATCH):
            return
        for slot in self.tensors():
            if slot.shape is not None and free in slot.shape:
                slot.shape = tuple(size if old == free else old for old in slot.shape)
                self.lessons += 1

    def check_lengths(self) -> None:
        """Without `--input`, nothing can tell the length of a table that no module fixes."""
        if any(slot.items and slot.length is Length.UNKNOWN for slot in self.root.walk()):
            raise NeedsSizes("how many inputs it has")

    def assign(self, file: str, shapes: Sequence[Sizes]) -> None:
        """Give the user's shapes to the tensors, depth first, in place of any that were learned."""
        spare = len(shapes) - len(self.tensors())
        if spare > 0:
            self._make_room(spare)
        tensors = self.tensors()
        if len(tensors) != len(shapes):
            noun = "input" if len(tensors) == 1 else "inputs"
            cause = f"the network takes {len(tensors)} {noun}, not {len(shapes)}"
            advice = "Give --input once for each input tensor, in order."
            raise refusal("bad_argument", file, cause, advice)
        for slot, shape in zip(tensors, shapes, strict=True):
            slot.shape = shape

    def _make_room(self, count: int) -> None:
        """Put more tensors into the one place of which least is known, if there is such a place."""
        for length in (Length.UNKNOWN, Length.AT_LEAST):
            tables = [slot for slot in self.root.walk() if slot.items and slot.length is length]
            if len(tables) == 1:
                tables[0].grow(count)
            if tables:
                return
        # Some modules take a tensor or a table, and so have not said which this is.
        undecided = [slot for slot in self.tensors() if slot.shape is None or slot is self.root]
        if len(undecided) == 1:
            undecided[0].grow(1 + count)


def parse_shapes(file: str, given: Any) -> list[Sizes]:
    """The shapes in `unpack`'s `inputs`. Each is a text such as "Nx3x8x8", or a tuple of sizes."""
    if isinstance(given, str):
        given = [given]
    try:
        return [_parse_shape(shape) for shape in given]
    except (TypeError, ValueError):
        cause = f"the inputs {given!r:.200} are not a list of shapes"
        advice = (
            "Write each shape like Nx3x224x224: positive sizes, or names for sizes that stay free. "
            "In Python, give a list such as [('N', 3, 224, 224)]."
        )
        raise refusal("bad_argument", file, cause, advice) from None


def _parse_shape(shape: Any) -> Sizes:
    sizes = re.split("[x×,]", shape) if isinstance(shape, str) else list(shape)
    if not 1 <= len(sizes) <= MAX_RANK:
        raise ValueError
    parsed = tuple(map(_parse_size, sizes))
    if known_product(parsed) > MAX_ELEMENTS:
        raise ValueError
    return parsed


def _parse_size(size: Any) -> Size:
    if size is None:
        return Free()
    if isinstance(size, str):
        text = size.strip()
        if _NAME.fullmatch(text):
            return Free(text)
        if not _NUMBER.fullmatch(text):
            raise ValueError
        size = int(text)
    number = operator.index(size)
    if not 1 <= number <= _LARGEST_SIZE:
        raise ValueError
    return number
