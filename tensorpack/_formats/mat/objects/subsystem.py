"""The objects of a file, and the values inside them, in a form that can be looked into.

Whatever asks a value for something that it is not, such as a number for its fields, gets
`UnknownForm`.
"""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._formats.mat import values
from tensorpack._source.graph import Branch, Plain, TensorLeaf, Vertex
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, in_stored_order, read_elements

# The subsystem's catalogue: which class each object has, and where its properties' values are.
#
# It is made of 32-bit words. The header has a version, the number of names, and where each region
# starts. After it come the names, each ended by a zero byte, and then the regions:
#
# 1. Classes: four words each, of which the first two name the package and the class.
# 2. Lists of properties, for objects that their class's `saveobj` turned into something else.
# 3. Objects: six words each.
# 4. Lists of properties, for other objects.
# 5. Lists of dynamic properties, which are objects themselves.
#
# Names count from 1. Entry 0 of each region is a blank, so that the number 0 means "none".

_WORD_SIZE = 4
_HEADER_WORDS = 10
_REGION_COUNT = 5
_CLASS_WORDS = 4
_OBJECT_WORDS = 6
_PROPERTY_WORDS = 3
_KNOWN_VERSIONS = (2, 3, 4)

# What the `number` of a property is.
_NAME = 0  # The number of a name, which is the value.
_STORED = 1  # The value's place among the subsystem's values.
_LITERAL = 2  # The value itself.

_Entry = TypeVar("_Entry")


class UnknownForm(Exception):
    """An object is not stored as this package expects. It may be damaged, or of a later MATLAB."""


class Property(NamedTuple):
    name: int
    kind: int
    number: int


class ObjectEntry(NamedTuple):
    """An object's class, and the numbers of its three lists of properties."""

    class_number: int
    saveobj_list: int
    ordinary_list: int
    dynamic_list: int


@dataclass(frozen=True)
class Catalogue:
    names: list[str]
    classes: list[Sequence[int]]
    objects: list[ObjectEntry]
    saveobj_lists: list[Sequence[int]]
    ordinary_lists: list[Sequence[int]]
    dynamic_lists: list[Sequence[int]]

    def name(self, number: int) -> str:
        return entry(self.names, number - 1)

    def class_name(self, number: int) -> str:
        package, name = entry(self.classes, number)[:2]
        return f"{self.name(package)}.{self.name(name)}" if package else self.name(name)

    def properties(self, found: ObjectEntry) -> list[Property]:
        if found.saveobj_list:
            words = entry(self.saveobj_lists, found.saveobj_list)
        elif found.ordinary_list:
            words = entry(self.ordinary_lists, found.ordinary_list)
        else:
            words = ()
        return [Property(*row) for row in _rows(words, _PROPERTY_WORDS)]

    def dynamic_properties(self, found: ObjectEntry) -> Sequence[int]:
        """The numbers of the objects that describe an object's dynamic properties."""
        if found.dynamic_list >= len(self.dynamic_lists):
            return ()  # Later versions of MATLAB write no list for their built-in classes.
        return self.dynamic_lists[found.dynamic_list]


def entry(entries: Sequence[_Entry], number: int) -> _Entry:
    """The entry at a place that the file gives."""
    if not 0 <= number < len(entries):
        raise UnknownForm
    return entries[number]


def _parse_catalogue(data: bytes) -> Catalogue:
    # The version is a small number, so it shows the byte order.
    order_mark = ">" if data.startswith(b"\0") else "<"

    def words(start: int, stop: int) -> Sequence[int]:
        if not start <= stop <= len(data):
            raise UnknownForm
        return struct.unpack_from(f"{order_mark}{(stop - start) // _WORD_SIZE}I", data, start)

    header_size = _HEADER_WORDS * _WORD_SIZE
    version, name_count, *starts = words(0, header_size)
    if version not in _KNOWN_VERSIONS:
        raise UnknownForm
    regions = [words(start, stop) for start, stop in pairwise(starts[: _REGION_COUNT + 1])]
    classes, saveobj_lists, objects, ordinary_lists, dynamic_lists = regions
    names = data[header_size : starts[0]].decode(errors="surrogateescape").split("\0")
    return Catalogue(
        names=names[:name_count],
        classes=_rows(classes, _CLASS_WORDS),
        objects=[ObjectEntry(row[0], *row[3:]) for row in _rows(objects, _OBJECT_WORDS)],
        saveobj_lists=_lists(saveobj_lists, _PROPERTY_WORDS),
        ordinary_lists=_lists(ordinary_lists, _PROPERTY_WORDS),
        dynamic_lists=_lists(dynamic_lists, item_words=1),
    )


def _rows(words: Sequence[int], width: int) -> list[Sequence[int]]:
    return [words[start : start + width] for start in range(0, len(words) - width + 1, width)]


def _lists(words: Sequence[int], item_words: int) -> list[Sequence[int]]:
    """The words of each list in a region. A list is a count and its items, padded to 8 bytes."""
    lists = []
    start = 0
    while start < len(words):
        stop = start + 1 + words[start] * item_words
        if stop > len(words):
            raise UnknownForm
        lists.append(words[start + 1 : stop])
        start = stop + stop % 2
    return lists


# The objects, and their values.

DescribeStored: TypeAlias = Callable[[Any], Vertex | values.Opaque]

# A reference is a uint32 column: this mark, a rank, a size, each object's number, and a class.
_REFERENCE_MARK = 0xDD000000
_SHORTEST_REFERENCE = 5
# The subsystem's items are the catalogue, a blank, the values, and lastly each class's defaults.
_FIRST_VALUE = 2
# Objects can share values, and each use takes about this many bytes of memory.
_MEMORY_FOR_A_USE = 200


class Subsystem:
    """Makes one `Value` for each stored value, and one `Object` for each object."""

    def __init__(
        self,
        source: Source,
        read_items: Callable[[], Sequence[Any]],
        describe: DescribeStored,
        identity: Callable[[Any], Hashable],
    ) -> None:
        self.describe = describe
        self._source = source
        self._read_items = read_items
        self._identity = identity
        self._values: dict[Hashable, Value] = {}
        self._objects: dict[int, Object] = {}

    @cached_property
    def _items(self) -> Sequence[Any]:
        return self._read_items()

    @cached_property
    def _catalogue_if_known(self) -> Catalogue | None:
        try:
            return _parse_catalogue(self._item(0).numbers().tobytes())
        except UnknownForm:
            return None

    @property
    def catalogue(self) -> Catalogue:
        if self._catalogue_if_known is None:
            raise UnknownForm
        return self._catalogue_if_known

    @property
    def has_given_objects(self) -> bool:
        return bool(self._objects)

    def count_uses(self, count: int) -> None:
        self._source.count_output(count * _MEMORY_FOR_A_USE)

    def value(self, stored: Any) -> "Value":
        key = id(stored) if isinstance(stored, Vertex) else self._identity(stored)
        if key not in self._values:
            self._values[key] = Value(self, stored)
        return self._values[key]

    def object(self, number: int) -> "Object":
        if number not in self._objects:
            self._objects[number] = self._read_object(number)
        return self._objects[number]

    def _item(self, place: int) -> "Value":
        return self.value(entry(self._items, place))

    def _read_object(self, number: int) -> "Object":
        if number == 0:  # A handle to an object that was deleted.
            return Object("", {})
        found = entry(self.catalogue.objects, number)
        class_name = self.catalogue.class_name(found.class_number)
        properties = self._saved_properties(found)
        if found.saveobj_list and list(properties) == ["any"]:
            return Object(class_name, properties, substitute=properties["any"])

        # A property that still has its default value is stored once, for the class.
        defaults = self._item(len(self._items) - 1).field(str(found.class_number))
        self.count_uses(len(defaults.fields))
        properties = {**defaults.fields, **properties}
        for dynamic_number in self.catalogue.dynamic_properties(found):
            dynamic = self._saved_properties(entry(self.catalogue.objects, dynamic_number))
            if "DynamicName_" not in dynamic:
                raise UnknownForm
            if "DynamicValue_" in dynamic:
                properties[dynamic["DynamicName_"].text()] = dynamic["DynamicValue_"]
        return Object(class_name, properties)

    def _saved_properties(self, found: ObjectEntry) -> dict[str, "Value"]:
        listed = self.catalogue.properties(found)
        self.count_uses(len(listed))
        return {self.catalogue.name(saved.name): self._value_of(saved) for saved in listed}

    def _value_of(self, saved: Property) -> "Value":
        if saved.kind == _STORED:
            return self._item(_FIRST_VALUE + saved.number)
        if saved.kind == _NAME:
            return self.value(Plain(self.catalogue.name(saved.number)))
        if saved.kind == _LITERAL:
            return self.value(Plain(saved.number))
        raise UnknownForm


class Value:
    """A value in which a column of numbers may be a reference to objects."""

    def __init__(self, subsystem: Subsystem, stored: Any) -> None:
        self.subsystem = subsystem
        self._stored = stored

    @cached_property
    def _described(self) -> Vertex | values.Opaque:
        if isinstance(self._stored, Vertex):
            return self._stored
        return self.subsystem.describe(self._stored)

    @property
    def is_opaque(self) -> bool:
        """Whether the file marks this as an object. Inside objects, it mostly does not."""
        return isinstance(self._described, values.Opaque)

    @property
    def vertex(self) -> Vertex:
        """The value as it is stored, with no reference followed."""
        described = self._described
        return described.content if isinstance(described, values.Opaque) else described

    @cached_property
    def fields(self) -> dict[str, "Value"]:
        """A struct's fields, or a cell's items under their numbers."""
        if not isinstance(self.vertex, Branch):
            raise UnknownForm
        return {str(edge.key): self.subsystem.value(edge.child) for edge in self.vertex.edges}

    def has_field(self, name: str) -> bool:
        return isinstance(self.vertex, Branch) and name in self.fields

    def field(self, name: str) -> "Value":
        if not self.has_field(name):
            raise UnknownForm
        return self.fields[name]

    def items(self) -> list["Value"]:
        """The items of a cell."""
        self.subsystem.count_uses(len(self.fields))
        return [self.field(str(place)) for place in range(len(self.fields))]

    def text(self) -> str:
        """A char row."""
        if not isinstance(self.vertex, Plain) or not isinstance(self.vertex.value, str):
            raise UnknownForm
        return self.vertex.value

    @property
    def tensor(self) -> Tensor | None:
        """The value, if it is a full array of real numbers."""
        if isinstance(self.vertex, TensorLeaf) and isinstance(self.vertex.tensor, Tensor):
            return self.vertex.tensor
        return None

    def numbers(self) -> Array:
        """The elements of a full array, down its columns."""
        if self.tensor is None:
            raise UnknownForm
        self.subsystem.count_uses(self.tensor.nbytes // _MEMORY_FOR_A_USE)
        return in_stored_order(self.tensor).ravel("F")

    def integers(self) -> list[int]:
        numbers = self.numbers()
        if numbers.dtype.kind not in "iu":
            raise UnknownForm
        return list(numbers.tolist())

    @property
    def is_empty(self) -> bool:
        """Whether this is `[]`, `''`, `{}` or a struct with nothing in it."""
        if isinstance(self.vertex, Branch):
            return not self.vertex.edges
        if isinstance(self.vertex, Plain):
            return bool(self.vertex.value == "")
        return self.tensor is not None and self.tensor.size == 0

    @cached_property
    def starts_with_mark(self) -> bool:
        """Whether this is a uint32 column that starts as references do."""
        tensor = self.tensor
        if tensor is None or tensor.dtype is not BY_NAME["uint32"]:
            return False
        if tensor.size == 0 or tensor.shape != (tensor.size, 1):
            return False
        return bool(read_elements(tensor, 0, 1)[0] == _REFERENCE_MARK)

    @cached_property
    def objects(self) -> list["Object"] | None:
        """The objects that this value refers to, down the columns, if it is a reference."""
        if not self.starts_with_mark:
            return None
        words = self.integers()
        if len(words) < _SHORTEST_REFERENCE:
            return None
        first_number = 2 + words[1]
        numbers = words[first_number:-1]
        if element_count(words[2:first_number]) != len(numbers):
            return None
        self.subsystem.count_uses(len(numbers))
        return [self.subsystem.object(number) for number in numbers]

    def only_object(self) -> "Object":
        if self.objects is None or len(self.objects) != 1:
            raise UnknownForm
        return self.objects[0]


@dataclass(frozen=True, eq=False)
class Object:
    """An object. If its class's `saveobj` gave something else to save, that is its `substitute`."""

    class_name: str
    properties: dict[str, Value]
    substitute: Value | None = None

    @property
    def fields(self) -> dict[str, Value]:
        """The fields of the struct that was saved in its place, or else its properties."""
        return self.properties if self.substitute is None else self.substitute.fields

    def field(self, name: str) -> Value:
        if name not in self.fields:
            raise UnknownForm
        return self.fields[name]


def element_count(size: Sequence[int]) -> int:
    """How many elements an array of a size that the file gives has."""
    if len(size) > values.MOST_DIMENSIONS:
        raise UnknownForm
    return math.prod(size)
