"""What a conversion tells its user besides the result.

A `Topic` says what happened to some names, a `NoteLog` gathers the names under each topic, and
`summarize` words the two as a `Note`. Code passes topics and names on, and never a note's text.
"""

import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorpack._base.errors import TensorPackWarning
from tensorpack._base.text import safe_message

_NAMES_SHOWN = 3
_LONGEST_NAME_SHOWN = 90

Kind: TypeAlias = Literal[
    "empty",  # the source has no tensors
    "scratch",  # gradients and working buffers, left out by design
    "left_out",  # anything else that the result lacks
    "renamed",
    "aliased",
    "folded",
    "converted",  # another form for the same values: sparse to dense, a wider type
    "changed",  # the weights that `unpack --into` or `pack --add` replaced
    "dequantized",
    "ungrouped",
    "layout",  # what was rearranged for PyTorch
    "unknown_layer",  # what could not be, since the file does not say enough
    "cast",
    "compressed",  # how much `pack --compress` saved
    "non_finite",
    "extension",  # a .tpk was given the extension of another format
]
# These say that a value is missing, or is not as it was. Scratch was never a part of the model.
_LOSSES = ("left_out", "renamed", "converted")


@dataclass(frozen=True)
class Note:
    """One line of a summary. `names` lists everything that `message` counts.

    >>> report = tensorpack.pack("model.onnx", "out.tpk", dtype="float16")
    >>> [note.kind for note in report.notes]
    ['cast']
    """

    kind: Kind
    message: str
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", safe_message(self.message))


@dataclass(frozen=True)
class Topic:
    """What a note says of its names: `one` of a single name, and `many` of "{count}" names."""

    kind: Kind
    one: str
    many: str


def summarize(topic: Topic, names: Iterable[str]) -> list[Note]:
    """A list that holds the note on these names, or that is empty if there are no names.

    >>> functions = Topic("left_out", "Left out 1 function", "Left out {count} functions")
    >>> summarize(functions, ["f", "g"])[0].message
    'Left out 2 functions: f, g'
    """
    all_names = tuple(names)
    if not all_names:
        return []
    if len(all_names) == 1:
        statement = topic.one
    else:
        statement = topic.many.replace("{count}", f"{len(all_names):,}", 1)
    shown = first_few(all_names, _NAMES_SHOWN, _abbreviated)
    return [Note(topic.kind, f"{statement}: {shown}", all_names)]


def _abbreviated(name: str) -> str:
    if len(name) <= _LONGEST_NAME_SHOWN:
        return name
    return f"{name[:40]}...{name[-40:]}"


class NoteLog:
    """The names gathered under each topic, in the order in which the topics came up."""

    def __init__(self) -> None:
        self._names: dict[Topic, list[str]] = {}

    def add(self, topic: Topic, name: str) -> None:
        self._names.setdefault(topic, []).append(name)

    def extend(self, topic: Topic, names: Iterable[str]) -> None:
        for name in names:
            self.add(topic, name)

    def entries(self) -> Iterator[tuple[Topic, str]]:
        """Each topic and name, for copying into another log."""
        for topic, names in self._names.items():
            for name in names:
                yield topic, name

    def notes(self) -> list[Note]:
        return [note for topic, names in self._names.items() for note in summarize(topic, names)]

    def losses(self, apart_from: Container[Topic] = ()) -> list[Note]:
        """The notes that a call with no summary gives as warnings."""
        notes = []
        for topic, names in self._names.items():
            if topic.kind in _LOSSES and topic not in apart_from:
                notes += summarize(topic, names)
        return notes


def warn_of(file: str, notes: Iterable[Note]) -> None:
    """Give notes as warnings. A public function calls this, and they point at its caller."""
    for note in notes:
        warnings.warn(f"{file}: {note.message}", TensorPackWarning, stacklevel=3)


def shape_text(shape: Sequence[int]) -> str:
    """A shape as users see it: "2x3", or "scalar"."""
    return "x".join(map(str, shape)) or "scalar"


def first_few(items: Sequence[Any], most: int, as_text: Callable[[Any], str] = str) -> str:
    """At most `most` items with commas between them, and "..." if there are more."""
    shown = [as_text(item) for item in items[:most]]
    if len(items) > most:
        shown.append("...")
    return ", ".join(shown)
