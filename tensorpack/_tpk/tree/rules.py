"""Check a tree's table by SPEC.md's rules 40 to 44, a column at a time."""

import math
from collections.abc import Container, Iterator

import numpy as np

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._tpk.layout.header import MAX_NUMBER, MAX_RANK
from tensorpack._tpk.tree.columns import (
    LINK_SIZE,
    NUMBER,
    ROW_FIELDS,
    ROW_SIZE,
    WORD_SIZE,
    Piece,
    Table,
)
from tensorpack._tpk.tree.nodes import Kind

_DATA_SIZES = {
    Kind.NONE: 0,
    Kind.BOOL: 1,
    Kind.FLOAT: WORD_SIZE,
    Kind.COMPLEX: 2 * WORD_SIZE,
    Kind.LIST: 0,
    Kind.DICT: 0,
}
_ANY_SIZE = -1
_SIZE_BY_KIND = np.array([_DATA_SIZES.get(kind, _ANY_SIZE) for kind in (None, *Kind)], np.int8)  # type: ignore[arg-type]
_CONTINUES_A_CHARACTER = 0b10  # in the top two bits of a byte of UTF-8


def bad_tree(file: str, problem: str) -> TensorPackError:
    """The error for a tree that passes the file's checksums, and yet cannot be used."""
    advice = (
        "The program that wrote the file is at fault. "
        "The tensors can still be read, with tensorpack.load."
    )
    return refusal("bad_tree", file, f"the tree is invalid ({problem})", advice)


def checked_table(file: str, stored: bytes, tensor_names: Container[str]) -> Table:
    """Time and memory are in proportion to the table's size."""
    try:
        table = _cut(stored)
        _check_links(table)
        _check_data(table)
        _check_parts(table)
    except ValueError as error:
        raise bad_tree(file, str(error)) from None
    table.measure(file)
    for name in table.texts(table.kinds == Kind.TENSOR.value):
        if name not in tensor_names:
            raise bad_tree(file, f"it names the tensor {name!r:.200}, which the file lacks")
    return table


def _cut(stored: bytes) -> Table:
    """Find the four parts of a table."""
    count = int.from_bytes(stored[: NUMBER.itemsize], "little")
    links_start = NUMBER.itemsize + ROW_SIZE * count
    if count == 0 or links_start > len(stored):
        raise ValueError(f"a table of {len(stored):,} bytes cannot hold {count:,} nodes")
    fields = np.frombuffer(stored, NUMBER, count * len(ROW_FIELDS), NUMBER.itemsize)
    columns = fields.reshape(count, -1).T
    *_, child_counts, data_sizes = columns
    link_count = int(child_counts.sum(dtype=np.uint64))
    data_start = links_start + LINK_SIZE * link_count
    if data_start + int(data_sizes.sum(dtype=np.uint64)) != len(stored):
        raise ValueError("the sizes of its parts do not add up to the size of its table")
    links = np.frombuffer(stored, NUMBER, link_count, links_start)
    return Table([Piece(columns, links, memoryview(stored)[data_start:])])


def _refuse(is_wrong: Array, problem: str, numbers: Array | None = None) -> None:
    """`is_wrong` is for these nodes, or for all. `problem` continues a sentence on the first."""
    if is_wrong.any():
        first = is_wrong.argmax()
        raise ValueError(f"node {first if numbers is None else numbers[first]} {problem}")


def _check_links(table: Table) -> None:
    """A node may refer only to earlier nodes, which rules out a cycle."""
    if not table.links.all():
        raise ValueError("a node has a child with the number 0")
    holders, parts = table.references()
    _refuse(parts >= holders, "refers to itself or to a later node, as in a cycle", holders)
    is_unused = np.ones(table.last + 1, bool)
    is_unused[[0, table.last]] = False
    is_unused[parts] = False
    _refuse(is_unused, "is not a part of any other node")


def _check_data(table: Table) -> None:
    kinds, sizes = table.kinds, table.data_sizes
    is_unknown = (kinds == 0) | (kinds > len(Kind))
    is_unknown[0] = False
    _refuse(is_unknown, f"is of the unknown kind {kinds[is_unknown.argmax()]}")

    wanted_sizes = _SIZE_BY_KIND.take(kinds)
    is_unfit = (wanted_sizes != _ANY_SIZE) & (wanted_sizes != sizes)
    has_shape = kinds >= Kind.CELL.value
    is_integer = kinds == Kind.INT.value
    is_unfit |= (is_integer | has_shape) & (sizes & (WORD_SIZE - 1) > 0)
    is_unfit |= is_integer & (sizes == 0)
    is_unfit |= has_shape & (sizes > MAX_RANK * WORD_SIZE)
    bools = np.flatnonzero((kinds == Kind.BOOL.value) & ~is_unfit)
    is_unfit[bools] = table.data[table.data_stops[bools] - 1] > 1
    for number in np.flatnonzero(has_shape & ~is_unfit).tolist():
        is_unfit[number] = math.prod(filter(None, table.value(number))) > MAX_NUMBER
    if is_unfit.any():
        name = Kind(kinds[is_unfit.argmax()]).name.lower()
        _refuse(is_unfit, f"has data that does not fit the kind '{name}'")
    _check_text(table)


def _check_text(table: Table) -> None:
    """Each text is UTF-8 if all are so when joined, and none starts inside a character."""
    problem = "has text that is not UTF-8"
    is_text = (table.kinds == Kind.TEXT.value) | (table.kinds == Kind.TENSOR.value)
    is_text &= table.data_sizes > 0
    numbers = np.flatnonzero(is_text)
    sizes = table.data_sizes[numbers]
    first_bytes = table.data[table.data_stops[numbers] - sizes]
    _refuse(first_bytes >> 6 == _CONTINUES_A_CHARACTER, problem, numbers)
    try:
        str(table.data_of(is_text).data, "utf-8")
    except UnicodeDecodeError as error:
        _refuse(sizes.cumsum() > error.start, problem, numbers)


def _check_parts(table: Table) -> None:
    kinds, counts = table.kinds, table.child_counts
    has_wrong_count = (kinds < Kind.LIST.value) & (counts > 0)
    has_wrong_count |= (kinds == Kind.DICT.value) & (counts & 1 == 1)
    for number, count in _counts_by_shape(table):
        has_wrong_count[number] = counts[number] != count
    _refuse(has_wrong_count, "has the wrong number of children")

    labelled = np.flatnonzero(table.labels)
    is_wrong = kinds[table.labels[labelled]] != Kind.TEXT.value
    _refuse(is_wrong, "has a label that is not text", labelled)
    detailed = np.flatnonzero(table.details)
    is_wrong = kinds[table.details[detailed]] != Kind.DICT.value
    _refuse(is_wrong, "has details that are not a dict", detailed)


def _counts_by_shape(table: Table) -> Iterator[tuple[int, int]]:
    """The number of each cell and struct array, and how many children it must have."""
    sound_lists = set()  # Many struct arrays may share one long list of names.
    for number in np.flatnonzero(table.kinds >= Kind.CELL.value).tolist():
        size = math.prod(table.value(number))
        if table.kinds[number] == Kind.CELL.value:
            yield number, size
            continue
        children = table.child_numbers(number)
        if not children or table.kinds[children[0]] != Kind.LIST.value:
            raise ValueError(f"node {number} has no list of field names")
        names = table.child_numbers(children[0])
        if children[0] not in sound_lists and (table.kinds[names] != Kind.TEXT.value).any():
            raise ValueError("a struct array has a field name that is not text")
        sound_lists.add(children[0])
        yield number, 1 + len(names) * size
