"""Parse a Torch7 file into Lua values, without recursion. Nothing in the file is run.

A value that holds other values is built by a generator, which yields each time that it needs the
file's next value. `_Parser.read_value` keeps the unfinished generators on a stack of its own.
"""

import re
from collections.abc import Generator
from dataclasses import replace
from types import GeneratorType
from typing import Any, NamedTuple, TypeAlias

from tensorpack._base.dtypes import BY_NAME, DType
from tensorpack._base.errors import TensorPackError, dump_advice
from tensorpack._formats.torch7.objects import Function, Lua, Table, View
from tensorpack._formats.torch7.scanner import (
    CutShort,
    FourBytesShort,
    Malformed,
    Scanner,
    candidates,
)
from tensorpack._source.source import Source

# The tag that starts each value. Functions had three tags over the years.
_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _OLDEST_FUNCTION = range(7)
_FUNCTIONS = (7, 8)
_ELEMENTS = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
}
# What stands before "Tensor" or "Storage" in a class's name, and the element type that it means.
_PREFIXES = {
    **_ELEMENTS,
    **{f"Cuda{element}": dtype for element, dtype in _ELEMENTS.items()},
    "Cuda": "float32",
    "Cl": "float32",
}
_TENSORS = {f"torch.{prefix}Tensor": BY_NAME[dtype] for prefix, dtype in _PREFIXES.items()}
_STORAGES = {f"torch.{prefix}Storage": BY_NAME[dtype] for prefix, dtype in _PREFIXES.items()}
_STANDARD_PACKAGES = ("nn.", "cudnn.", "nngraph.", "graph.")

_Builder: TypeAlias = Generator[None, Lua, Lua]


class _Failure(NamedTuple):
    """How far the parse in one encoding came, and why it ended."""

    texts_read: int
    error: TensorPackError


def parse(source: Source) -> tuple[Lua, list[Table]]:
    """The file's one value, and every object in it.

    A file does not say which encoding it has. The right encoding is the one whose first value
    ends where the file ends.
    """
    failures = []
    for scanner in candidates(source):
        parser = _Parser(source, scanner)
        try:
            root = parser.read_value()
        except FourBytesShort as error:
            raise parser.explain(error) from None
        except Malformed as error:
            failures.append(_Failure(parser.texts_read, parser.explain(error)))
            continue
        if scanner.at_end():
            return root, parser.objects
        failures.append(_Failure(parser.texts_read, parser.explain_early_end()))
    raise max(failures, key=_likelihood).error


def _likelihood(failure: _Failure) -> tuple[int, bool]:
    """With the wrong size of `long`, readable texts stop at the first tensor."""
    return failure.texts_read, failure.error.code == "truncated"


class _Parser:
    """One attempt to parse a file, in one encoding."""

    def __init__(self, source: Source, scanner: Scanner) -> None:
        self._source = source
        self._scanner = scanner
        # A value is entered here before its content is read, since that may refer back to it.
        self._by_index: dict[int, Lua] = {}
        self._suspect: str | None = None  # the first class that seems to have a body of its own
        self.objects: list[Table] = []
        self.texts_read = 0

    def read_value(self) -> Lua:
        """The next value, with all that it holds."""
        unfinished: list[_Builder] = []
        while True:
            value: Any = self._start_value()
            if isinstance(value, GeneratorType):
                unfinished.append(value)
                self._source.check_nesting(len(unfinished))
                value = None  # sending None starts a generator
            while unfinished:
                try:
                    unfinished[-1].send(value)
                    break  # the builder wants another value
                except StopIteration as finished:
                    unfinished.pop()
                    value = finished.value
            if not unfinished:
                result: Lua = value
                return result

    def _start_value(self) -> Lua | _Builder:
        """Read a simple value, or the start of a value that holds others."""
        scanner = self._scanner
        tag = scanner.integer()
        if tag == _STRING:
            return self._text()
        if tag == _NUMBER:
            return scanner.double()
        if tag == _BOOLEAN:
            return scanner.integer() == 1
        if tag == _NIL:
            return None
        if tag == _OLDEST_FUNCTION:  # the only kind that holds values and has no index
            return self._build_function(Function())
        if tag not in (_TABLE, _OBJECT, *_FUNCTIONS):
            raise Malformed(f"{tag} is not the tag of any value")
        index = scanner.integer()
        if index in self._by_index:
            return self._by_index[index]
        if tag == _OBJECT:
            return self._start_object(index)
        if tag == _TABLE:
            return self._build_pairs(self._new_table(index), _size(scanner.integer()))
        function = Function()
        self._by_index[index] = function
        return self._build_function(function)

    def _new_table(self, index: int, kind: str | None = None) -> Table:
        table = Table(kind)
        self._by_index[index] = table
        return table

    def _text(self) -> str:
        length = _size(self._scanner.integer())
        text = self._scanner.chars(length).decode(errors="surrogateescape")
        if text and text.isprintable():
            self.texts_read += 1
        return text

    def _long_size(self) -> int:
        return _size(self._scanner.longs(1)[0])

    def _build_function(self, function: Function) -> _Builder:
        self._text()  # the bytecode
        function.upvalues = yield
        return function

    def _build_pairs(self, table: Table, count: int) -> _Builder:
        for _ in range(count):
            key = yield
            if not isinstance(key, str | float) and table.pairs:
                # An odd key after an object may be more of that object's body.
                previous = table.pairs[-1][1]
                if isinstance(previous, Table):
                    self._suspect = self._suspect or previous.kind
            if key is None:
                raise Malformed("a table has nil as a key")
            value = yield
            table.pairs.append((key, value))
        return table

    def _start_object(self, index: int) -> Lua | _Builder:
        kind = self._text()
        version = 0
        stated_version = re.fullmatch(r"V (\d{1,9})(\.\d+)?", kind)  # old files have none
        if stated_version:
            version = int(stated_version[1])
            kind = self._text()
        if kind in _TENSORS:
            return self._build_tensor(index, _TENSORS[kind], is_on_gpu="Cuda" in kind)
        if kind in _STORAGES:
            return self._storage(index, _STORAGES[kind])
        if kind == "tds.Vec":
            return self._build_items(self._new_table(index), self._long_size())
        if kind in ("tds.Hash", "tds_hash"):
            return self._build_pairs(self._new_table(index), self._long_size())
        table = self._new_table(index, kind)
        self.objects.append(table)
        return self._build_fields(table, version)

    def _storage(self, index: int, dtype: DType) -> View:
        count = self._long_size()
        storage = replace(self._scanner.storage(dtype, count), tie=("torch7", index))
        view = View(dtype, (count,), (1,), 0, storage, is_storage=True)
        self._by_index[index] = view
        return view

    def _build_items(self, table: Table, count: int) -> _Builder:
        for position in range(1, count + 1):
            item = yield
            table.pairs.append((float(position), item))
        return table

    def _build_fields(self, table: Table, version: int) -> _Builder:
        if table.kind == "nn.GPU" or (table.kind == "nn.DataParallelTable" and version >= 2):
            yield  # the devices, which the fields repeat
        body = yield
        if isinstance(body, Table) and body.kind is None:
            table.pairs = body.pairs
        else:
            self._suspect = self._suspect or table.kind
            table.pairs.append(("value", body))
        return table

    def _build_tensor(self, index: int, dtype: DType, is_on_gpu: bool) -> _Builder:
        rank = _size(self._scanner.integer())
        shape = self._scanner.longs(rank)
        strides = self._scanner.longs(rank)
        (offset,) = self._scanner.longs(1)
        held = yield
        if isinstance(held, View) and held.is_storage and held.dtype is dtype:
            storage = held.storage
        elif held is None and rank == 0:
            storage = None
        else:
            raise Malformed("a tensor has no storage of its own type")
        view = View(dtype, shape, strides, offset - 1, storage, is_on_gpu=is_on_gpu)
        self._by_index[index] = view
        return view

    def explain(self, error: Malformed) -> TensorPackError:
        """The refusal for a parse that failed."""
        source = self._source
        if isinstance(error, CutShort) and not self._suspect:
            end = f"it ends at byte {source.file.size:,}, inside a value"
            problem = f"this Torch7 file is cut short or damaged ({end})"
            return source.error(problem, "truncated", "Copy the file again.")
        reason = f"{error.reason}, near byte {self._scanner.stream.tell():,}"
        damaged = source.error(f"this is a damaged Torch7 file, or none at all ({reason})")
        return self._blame_a_class(reason) or damaged

    def explain_early_end(self) -> TensorPackError:
        """The refusal for a parse that ended before the file did."""
        source = self._source
        end = self._scanner.stream.tell()
        reason = f"its first value ends at byte {end:,} of {source.file.size:,}"
        return self._blame_a_class(reason) or source.error(
            f"this Torch7 file has more after its end ({reason}), so it is damaged or was not "
            "written by torch.save",
            advice=f"Save it again with torch.save. {dump_advice(source.name)}",
        )

    def _blame_a_class(self, reason: str) -> TensorPackError | None:
        """The refusal that names a class which may have written a body of its own, if any did."""
        kinds = (table.kind or "" for table in reversed(self.objects))
        unusual = (kind for kind in kinds if not kind.startswith(_STANDARD_PACKAGES))
        suspect = self._suspect or next(unusual, None)
        if not suspect:
            return None
        return self._source.error(
            f"this Torch7 file is damaged, or the class {suspect!r:.100} saves itself in a way "
            f"of its own, which cannot be skipped ({reason})",
            advice="Copy the file again, or in Torch7 save its tensors in a plain table.",
        )


def _size(value: int) -> int:
    if value < 0:
        raise Malformed("a size is negative")
    return value
