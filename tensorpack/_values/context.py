"""What the modules for each family of types are given, in each direction."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import NoteLog, Topic
from tensorpack._tpk.tree.nodes import TreeNode

_Value = TypeVar("_Value")


# Saving.


class NodeOf(Protocol):
    """Gives the node of a part of a value.

    `step` leads from the value to the part, as Python would write it. It may hold `{}`, which
    stands for `key` and is filled in only for an error's message.
    """

    def __call__(self, part: Any, step: str, key: Any = None, /) -> TreeNode: ...


def unsavable(value: Any, advice: str) -> TensorPackError:
    """The error for a value of a type that cannot be saved. `to_nodes` adds the value's path."""
    cause = f"is of type {type(value).__name__}, which cannot be saved"
    return refusal("cannot_represent", None, cause, advice)


# Restoring.


@dataclass(frozen=True)
class RestoreOptions:
    """The options of `restore`."""

    device: Any = None
    numpy: bool = False
    classes: Iterable[type] = ()
    like: Any = None


@dataclass
class Restoring:
    """The state of one restore."""

    file: str
    options: RestoreOptions
    classes: Mapping[str, type]  # by the names that the file has for them
    spare_bytes: int  # how much more memory may go to values that are made from the tensors
    log: NoteLog = field(default_factory=NoteLog)
    tensor_name: str = ""  # of the tensor that was reached last, for messages
    lacks_classes: bool = False  # whether any object has come back as plain values
    _noted: set[tuple[Topic, str]] = field(default_factory=set)

    def note_once(self, topic: Topic, name: str) -> None:
        if (topic, name) not in self._noted:
            self._noted.add((topic, name))
            self.log.add(topic, name)

    def note_class(self, topic: Topic, name: str) -> None:
        """Report a class that did not come back. Its name is from the file."""
        self.lacks_classes = True
        self.note_once(topic, name if name.isprintable() else repr(name))

    def spend(self, size: int) -> None:
        """Account for memory that is about to be taken. A small file could ask for any amount."""
        self.spare_bytes -= size
        if self.spare_bytes < 0:
            cause = "the tree would expand its tensors to thousands of times their size"
            raise refusal("limit", self.file, cause, "Read the tensors with tensorpack.load.")


Details: TypeAlias = Mapping[str, Any]

# Makes a labelled value from the plain value of its node's kind. Where the two do not fit, it
# raises a ValueError, a TypeError or a LookupError, and `to_values` words the error.
Refine: TypeAlias = Callable[[Any, Details, Restoring], Any]


def expect(value: Any, wanted: type[_Value]) -> _Value:
    """A value from a file, which must be of this type."""
    if not isinstance(value, wanted):
        raise TypeError(f"it has a {type(value).__name__} in place of a {wanted.__name__}")
    return value


def expect_sizes(value: Any) -> tuple[int, ...]:
    """A list from a file, which must be a shape or a list of offsets."""
    sizes = tuple(expect(size, int) for size in expect(value, list))
    if min(sizes, default=0) < 0:
        raise ValueError("it has a negative size")
    return sizes
