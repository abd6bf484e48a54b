"""Give each pickled value its vertex, and add the graph of them to a source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.configs import Configs
from tensorpack._formats._shared.unpickling.ndarrays import (
    describe_array,
    describe_objects,
    describe_values,
)
from tensorpack._formats._shared.unpickling.numpy_records import PickledArray
from tensorpack._formats._shared.unpickling.objects import (
    global_form,
    object_edges,
    object_form,
    sequence_edges,
    sequence_form,
)
from tensorpack._formats._shared.unpickling.plain import PlainContainers
from tensorpack._formats._shared.unpickling.records import Global, Record, Span, as_bytes
from tensorpack._formats._shared.unpickling.scipy_arrays import is_scipy_array, scipy_form
from tensorpack._formats._shared.unpickling.standard import describe_standard
from tensorpack._source.graph import Branch, ObjectGraph, Plain, TensorLeaf, Vertex
from tensorpack._source.nested import add_graph, read_graph
from tensorpack._source.source import Source
from tensorpack._tensor.arrays import from_array
from tensorpack._tpk.layout.header import MAX_NAME

_PLAIN_TYPES = (type(None), bool, int, float, str)

# How many paths into a container without tensors each get a copy of its metadata.
_METADATA_COPIES = 16
# Going through a container of at most this many items again is no work worth counting.
_SHORT_CONTAINER = 16
# Known classes take apart only the first few of their arguments and of their state's parts.
_PARTS_TAKEN_APART = 8


class Library(Protocol):
    """What a library adds to the meaning of pickled values, beyond Python's and NumPy's own."""

    def describe(self, value: Any) -> Vertex | None:
        """The vertex of one of the library's own values, or None for any other value."""

    def saved_content(self, data: bytes) -> Branch | None:
        """What some bytes hold, if they are a whole file of further values."""


def add_pickled(source: Source, name: str, value: Any, library: Library) -> ObjectGraph:
    """Add the tensors and metadata in an unpickled value, with `name` in front of their paths."""
    with _interpreting(source):
        graph = read_graph(source, value, _Describer(source, library).describe)
        add_graph(source, graph, name, _METADATA_COPIES)
    return graph


@contextmanager
def _interpreting(source: Source) -> Iterator[None]:
    """Blame the file if a record lacks the parts that its class always has."""
    with source.parsing("its pickle"):
        try:
            yield
        except (AttributeError, IndexError, KeyError, TypeError, ZeroDivisionError) as error:
            raise ValueError("an object does not have the parts that its class needs") from error


class _Describer:
    """Gives each pickled value's vertex, and limits the work that shared parts can cause.

    An honest pickle spends at least a byte on each edge. But many records can share one long list
    of arguments, and each of them then goes through that list again.
    """

    def __init__(self, source: Source, library: Library) -> None:
        self._source = source
        self._library = library
        self._seen_containers: set[int] = set()
        self._plain_containers = PlainContainers(source.name)
        self._configs = Configs(source)
        self._work = 0

    def describe(self, value: Any) -> Vertex:
        if type(value) in _PLAIN_TYPES:
            return Plain(value)
        vertex = self._library.describe(value)
        if vertex is None and self._source.options.tree:
            vertex = self._plain_containers.vertex(value)
        vertex = vertex or self._describe_other(value)
        if isinstance(vertex, Branch):
            self._work += len(vertex.edges)
        if type(value) is Record:
            self._work += self._count_shared_items(value)
        unpaid_work = self._work - self._source.bytes_in
        self._source.check_expansion(unpaid_work * MAX_NAME)
        return vertex

    def _describe_other(self, value: Any) -> Vertex:
        """The vertex of one of Python's or NumPy's values, or of an object of an unknown class."""
        source = self._source
        if type(value) is Global:
            return Plain(value.name, partial(global_form, value))
        if type(value) in (bytes, Span):
            data = as_bytes(value)
            if source.options.tree:
                return Plain(data)
            return self._library.saved_content(data) or _describe_bytes(data)
        if type(value) in (list, tuple):
            return Branch(sequence_edges(value), form=partial(sequence_form, value))
        if type(value) is PickledArray:
            return self._describe_values(value)
        if type(value) is not Record:
            return Plain(value)

        if source.options.tree and is_scipy_array(value):
            return Plain(None, partial(scipy_form, source, value))
        known = describe_standard(source, value) or self._configs.describe(value)
        if known is not None:
            return known
        array = describe_array(source, value)
        if isinstance(array, PickledArray):
            return self._describe_values(array)
        if array is not None:
            return array
        edges = object_edges(value)
        return Branch(edges, form=partial(object_form, value, edges))

    def _describe_values(self, array: PickledArray) -> Vertex:
        self._source.check_shape("a NumPy array", array.shape)
        if type(array.data) is list:
            return describe_objects(self._source, array, self._library.saved_content)
        return describe_values(self._source, array)

    def _count_shared_items(self, record: Record) -> int:
        """How many items a record's parts have that an earlier record had too."""
        parts = [record.args, record.state, *record.args[:_PARTS_TAKEN_APART]]
        if type(record.state) is tuple:
            parts += record.state[:_PARTS_TAKEN_APART]
        count = 0
        for part in parts:
            items = part.pairs if type(part) is Record else part
            if type(items) not in (list, tuple) or len(items) <= _SHORT_CONTAINER:
                continue
            if id(items) in self._seen_containers:
                count += len(items)
            self._seen_containers.add(id(items))
        return count


# The control characters that text does not have: all but white space and the colour codes' escape.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f]")
_BINARY = Topic(
    "converted",
    "Kept 1 value of binary data as a uint8 tensor",
    "Kept {count} values of binary data as uint8 tensors",
)


def _describe_bytes(data: bytes) -> Vertex:
    """The vertex for bytes. They are metadata only if they are text."""
    text = _as_text(data)
    if text is not None:
        return Plain(text)
    tensor = from_array(np.frombuffer(data, np.uint8))
    return TensorLeaf(replace(tensor, tie=object()), _BINARY)


def _as_text(data: bytes) -> str | None:
    if _CONTROL_BYTE.search(data):
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
