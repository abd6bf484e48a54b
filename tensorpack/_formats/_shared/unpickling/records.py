"""The inert values that a pickle gives, and safe ways to take them apart.

A value is None, a bool, a number, a str, bytes, a tuple, a list, a `Global`, a `Span` or a
`Record`. Dicts and sets are records too, because real ones would hash their keys.
"""

from dataclasses import dataclass, field
from typing import Any

from tensorpack._io.input import Input

_MOST_INTEGERS = 1000
_INTEGER_LIMIT = 1 << 64


@dataclass(frozen=True, slots=True)
class Global:
    """A class, function or constant, by its dotted name."""

    name: str


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Span:
    """The bytes of an array, which are left in their file until they are needed."""

    file: Input
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.file.read_into(self.start + offset, buffer)


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """What would have been `maker(*args)`, and all that the pickle then gives to the result."""

    maker: Any
    args: tuple[Any, ...] = ()
    state: Any = None  # the argument of `__setstate__`, which is usually a dict of attributes
    items: list[Any] = field(default_factory=list)  # what is appended or added
    pairs: list[tuple[Any, Any]] = field(default_factory=list)  # what is set by key
    meaning: Any = None  # what a reader has made of the record, kept since many may share it

    @property
    def name(self) -> str:
        return name_of(self.maker)


DICT = Global("builtins.dict")
SET = Global("builtins.set")
TUPLE = Global("builtins.tuple")  # for a tuple that has to be made before its items
ORDERED_DICT = Global("collections.OrderedDict")


def name_of(value: Any) -> str:
    """The name of a `Global`, and "" for anything else."""
    return value.name if type(value) is Global else ""


def as_bytes(value: Any) -> bytes:
    """Binary data. Python 2 pickled data as a string, which is read as text if it can be."""
    if type(value) is str:
        return value.encode(errors="surrogateescape")
    if type(value) is Span:
        return bytes(value.file.read(value.start, value.size))
    if type(value) is not bytes:
        raise ValueError("an array's data is not bytes")
    return value


def pairs_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and values of any kind of dict, or None for another value."""
    if type(value) is not Record:
        return None
    if value.name == ORDERED_DICT.name:
        return _pairs_in_arguments(value.args) + value.pairs
    if value.pairs or value.maker is DICT:
        return value.pairs
    return None


def _pairs_in_arguments(args: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """Python 2 passes an OrderedDict its items as one list of pairs."""
    if not args or type(args[0]) is not list:
        return []
    if not all(type(pair) in (list, tuple) and len(pair) == 2 for pair in args[0]):
        raise ValueError("an OrderedDict's items are not pairs")
    return [(key, item) for key, item in args[0]]


def fields_of(value: Any) -> dict[str, Any]:
    """The items of a dict whose keys are text. Any other value has no fields."""
    return {key: item for key, item in pairs_of(value) or () if type(key) is str}


def integers(value: Any) -> tuple[int, ...]:
    """A shape or strides: a tuple, a list or a `torch.Size` of integers."""
    if type(value) is Record and value.name == "torch.Size" and len(value.args) == 1:
        value = value.args[0]
    is_short_sequence = type(value) in (tuple, list) and len(value) <= _MOST_INTEGERS
    if is_short_sequence and all(type(n) is int and abs(n) < _INTEGER_LIMIT for n in value):
        return tuple(value)
    raise ValueError("a shape is not a list of integers")
