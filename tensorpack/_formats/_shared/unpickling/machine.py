"""The stack machine that runs a pickle's opcodes. `pickletools` decodes their arguments."""

import codecs
import pickletools
from collections.abc import Callable
from typing import IO, Any, TypeAlias

from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared.unpickling.records import DICT, SET, Global, Record, Span, name_of
from tensorpack._io.input import Input
from tensorpack._source.source import Source

# Gives the value that a persistent id stands for, such as a storage beside the pickle.
Resolver: TypeAlias = Callable[[Any], Any]
# Gives the value that takes the place of a record which has just been given its state.
AfterBuild: TypeAlias = Callable[[Record], Any]

# The opcodes for long runs of bytes, and the size of the length that follows each.
_LENGTH_SIZES = {b"B": 4, b"T": 4, b"\x8e": 8, b"\x96": 8}
_LONGEST_GLOBAL = 1000
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_PYTHON_2_CLASSES = {
    "builtins.long": "builtins.int",
    "builtins.unicode": "builtins.str",
    "builtins.xrange": "builtins.range",
}
_OUTSIDE_DATA = "it refers to data outside itself"


class Cursor:
    """A range of a stream. A read stops at the range's end, so no length is allocated on trust."""

    def __init__(self, stream: IO[bytes], start: int, stop: int) -> None:
        self._stream = stream
        self.stop = stop
        self.seek(start)

    def read(self, size: int) -> bytes:
        data = self._stream.read(max(min(size, self.stop - self._position), 0))
        self._position += len(data)
        return data

    def readline(self) -> bytes:
        data = self._stream.readline(max(self.stop - self._position, 0))
        self._position += len(data)
        return data

    def seek(self, offset: int) -> None:
        self._position = self._stream.seek(offset)

    def tell(self) -> int:
        return self._position


def load(
    source: Source,
    stream: Any,
    resolve: Resolver | None = None,
    file: Input | None = None,
    after_build: AfterBuild | None = None,
) -> Any:
    """The value of the next pickle in a `Cursor` or a BytesIO.

    Given the `file` that the stream reads, the data of NumPy's arrays is left there, as `Span`s.
    """
    with source.parsing("its pickle"):
        try:
            return _Machine(resolve, file, after_build).run(stream)
        except _TextMode:
            raise text_mode_error(source) from None
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            # These come from an opcode that finds the wrong values on the stack, or too few.
            raise ValueError(f"it makes no sense at byte {stream.tell():,}") from error


class _TextMode(Exception):
    """A line of the pickle ends in CR LF."""


def text_mode_error(source: Source) -> TensorPackError:
    cause = "its pickle was saved or copied as text, which changed its line ends to CR LF"
    advice = "Copy it again in binary mode. One that Python 2 wrote so is mended by dos2unix."
    return source.error(cause, "text_mode", advice)


class _Machine:
    """A pickle's stack and memo. Each method after `run` does the work of some opcodes.

    Each of those methods takes the opcode's argument, which is None for most opcodes.
    """

    def __init__(
        self, resolve: Resolver | None, file: Input | None, after_build: AfterBuild | None
    ) -> None:
        self._resolve = resolve
        self._file = file
        self._after_build = after_build
        self._stack: list[Any] = []
        # MARK sets the stack aside here and starts a new one.
        self._marked_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        # Texts that were turned into bytes, by id. Each entry keeps its text, and so its id, alive.
        self._encoded: dict[int, tuple[str, bytes]] = {}

    def run(self, stream: Any) -> Any:
        while True:
            code = stream.read(1)
            if code == b".":
                return self._stack.pop()
            if not code:
                raise ValueError("it ends too soon")
            if code not in _OPCODES:
                raise ValueError(f"byte {stream.tell() - 1:,} is not an opcode")
            if code in _LENGTH_SIZES and self._file is not None and self._expects_array_data():
                self._stack.append(_skip_bytes(self._file, stream, _LENGTH_SIZES[code]))
                continue
            read_argument, perform = _OPCODES[code]
            perform(self, read_argument(stream) if read_argument else None)

    def _expects_array_data(self) -> bool:
        """Whether the stack is as NumPy has it just before an array's bytes."""
        match self._stack:
            case [int(), tuple(), Record(name="numpy.dtype"), int()]:
                return True
            case [] if self._marked_stacks and self._marked_stacks[-1]:  # This is protocol 5.
                return name_of(self._marked_stacks[-1][-1]) == "numpy.core.numeric._frombuffer"
        return False

    # The stack and the memo.

    def push(self, value: Any) -> None:
        self._stack.append(value)

    def duplicate(self, _: None) -> None:
        self._stack.append(self._stack[-1])

    def mark(self, _: None) -> None:
        self._marked_stacks.append(self._stack)
        self._stack = []

    def pop_to_mark(self, _: None = None) -> list[Any]:
        values = self._stack
        self._stack = self._marked_stacks.pop()
        return values

    def discard(self, _: None) -> None:
        if not self._stack:
            self.pop_to_mark()
            return
        discarded = self._stack.pop()
        if type(discarded) is Record:
            self._keep_effect(discarded)

    def _keep_effect(self, call: Record) -> None:
        """A call whose result is discarded was made to give something to its first argument."""
        match call.args:
            case (Record() as target, state) if self._stack and self._stack[-1] is target:
                target.state = state  # A class can name a function that sets its state.
            case (Record() as target, items) if call.name == "dill._dill._setitems":
                target.state = items  # These are a function's globals.
            case (Record() as target, str(attribute), value) if _is_setattr(call.maker):
                target.pairs.append((attribute, value))  # dill fills a closure's cells so.

    def remember(self, index: int) -> None:
        self._memo[index] = self._stack[-1]

    def remember_next(self, _: None) -> None:
        self._memo[len(self._memo)] = self._stack[-1]

    def recall(self, index: int) -> None:
        self._stack.append(self._memo[index])

    def ignore(self, _: Any) -> None:
        pass

    # Text and data.

    def push_bytearray(self, data: bytearray) -> None:
        self._stack.append(bytes(data))

    def push_short_python_2_string(self, latin_1: str) -> None:
        """Python 2 has one type for text and data, so a string is text only if it is UTF-8."""
        data = latin_1.encode("latin-1")
        try:
            self._stack.append(data.decode())
        except UnicodeDecodeError:
            self._stack.append(data)

    def push_long_python_2_string(self, latin_1: str) -> None:
        self._stack.append(latin_1.encode("latin-1"))

    # Containers.

    def tuple_of_top(self, size: int) -> None:
        if len(self._stack) < size:
            raise IndexError
        self._stack[-size:] = [tuple(self._stack[-size:])]

    def tuple_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        self._stack.append(tuple(values))

    def list_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        self._stack.append(values)

    def frozenset_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        self._stack.append(Record(Global("builtins.frozenset"), items=values))

    def dict_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        self._stack.append(Record(DICT, pairs=_paired(values)))

    def append_one(self, _: None) -> None:
        value = self._stack.pop()
        _items_of(self._stack[-1]).append(value)

    def append_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        _items_of(self._stack[-1]).extend(values)

    def set_one_item(self, _: None) -> None:
        value = self._stack.pop()
        key = self._stack.pop()
        self._stack[-1].pairs.append((key, value))

    def set_items_from_mark(self, _: None) -> None:
        values = self.pop_to_mark()
        self._stack[-1].pairs.extend(_paired(values))

    # Classes and calls.

    def push_global(self, module_and_name: str) -> None:
        module, name = module_and_name.split(" ", 1)
        self._stack.append(_global(module, name))

    def global_from_stack(self, _: None) -> None:
        name = self._stack.pop()
        module = self._stack.pop()
        self._stack.append(_global(module, name))

    def push_extension(self, code: int) -> None:
        self._stack.append(Global(f"copyreg.extension_{code}"))

    def call(self, _: None) -> None:
        args = _checked_tuple(self._stack.pop())
        self._stack[-1] = self._result_of_call(self._stack[-1], args)

    def call_with_keywords(self, _: None) -> None:
        keywords = self._stack.pop()
        args = _checked_tuple(self._stack.pop())
        self._stack[-1] = Record(self._stack[-1], args, pairs=keywords.pairs)

    def call_from_mark(self, _: None) -> None:
        maker, *args = self.pop_to_mark()
        self._stack.append(Record(maker, tuple(args)))

    def call_named_class(self, module_and_name: str) -> None:
        args = self.pop_to_mark()
        module, name = module_and_name.split(" ", 1)
        self._stack.append(Record(_global(module, name), tuple(args)))

    def set_state(self, _: None) -> None:
        state = self._stack.pop()
        if type(self._stack[-1]) is not Record:
            raise TypeError
        self._stack[-1].state = state
        if self._after_build is not None:
            self._stack[-1] = self._after_build(self._stack[-1])

    def _result_of_call(self, maker: Any, args: tuple[Any, ...]) -> Any:
        """A record of the call, unless the call is only a roundabout way to write a plain value."""
        match name_of(maker), args:
            case "_codecs.encode" | "builtins.bytearray", (str(text), "latin1" | "latin-1"):
                return self._encoded_once(text)
            case "builtins.bytes" | "builtins.bytearray", ():
                return b""
            case "builtins.bytes" | "builtins.bytearray", (bytes(data),):
                return data
            case "copyreg._reconstructor", (kind, _, None):
                return Record(kind)
            case "copyreg._reconstructor", (kind, _, base_value):
                return Record(kind, (base_value,))
            case "builtins.getattr", (Global(outer), str(name)):  # a class inside another
                return _global(outer, name)
            case "dill._dill._load_type" | "dill.dill._load_type", (str(name),):
                return _global("builtins", name)
        return Record(maker, args)

    def _encoded_once(self, text: str) -> bytes:
        """Protocols before 3 write bytes as text. Many references to a text get one copy."""
        if id(text) not in self._encoded:
            self._encoded[id(text)] = text, text.encode("latin-1")
        return self._encoded[id(text)][1]

    # Data outside the pickle.

    def push_persistent(self, persistent_id: Any) -> None:
        if self._resolve is None:
            raise ValueError(_OUTSIDE_DATA)
        self._stack.append(self._resolve(persistent_id))

    def persistent_from_stack(self, _: None) -> None:
        self.push_persistent(self._stack.pop())

    def refuse_buffer(self, _: None) -> None:
        raise ValueError(_OUTSIDE_DATA)


def _skip_bytes(file: Input, stream: Any, length_size: int) -> Span:
    """The counted bytes at the stream's position, which moves past them."""
    size = int.from_bytes(file.read(stream.tell(), length_size), "little")
    start = stream.tell() + length_size
    file.check_range(start, size)
    stream.seek(start + size)
    return Span(file, start, size)


def _is_setattr(function: Any) -> bool:
    if type(function) is Record and function.args:
        function = function.args[-1]  # dill looks up its own function, with this as the default.
    return name_of(function) == "builtins.setattr"


def _paired(values: list[Any]) -> list[tuple[Any, Any]]:
    """Keys and values that alternate, as pairs."""
    return list(zip(values[::2], values[1::2], strict=True))


def _items_of(container: Any) -> list[Any]:
    return container if type(container) is list else container.items


def _checked_tuple(args: Any) -> tuple[Any, ...]:
    if type(args) is not tuple:
        raise TypeError
    return args


def _global(module: Any, name: Any) -> Global:
    """A global under one name, whichever release of Python or NumPy wrote it."""
    if type(module) is not str or type(name) is not str:
        raise TypeError
    if name.endswith("\r"):
        raise _TextMode
    if len(module) + len(name) > _LONGEST_GLOBAL:
        raise ValueError("a class has an impossibly long name")
    module = _PYTHON_2_MODULES.get(module, module).replace("numpy._core", "numpy.core")
    dotted_name = f"{module}.{name}"
    return Global(_PYTHON_2_CLASSES.get(dotted_name, dotted_name))


def _read_quoted_string(stream: Any) -> str:
    """The argument of STRING, as Latin-1. `pickletools` would refuse bytes that are not ASCII."""
    escaped: Any = pickletools.read_stringnl(stream, decode=False)
    return codecs.decode(escaped, "unicode_escape")


def _read_memo_index(stream: Any) -> int:
    """The argument of PUT, which every pickle of protocol 0 has. `int` would skip a CR."""
    line = stream.readline()
    if line.endswith(b"\r\n"):
        raise _TextMode
    return int(line)


_OWN_READERS = {"STRING": _read_quoted_string, "PUT": _read_memo_index}
_Step: TypeAlias = Callable[[_Machine, Any], object]

# Each row has the names of some opcodes, and what the machine does for them.
_STEPS: dict[str, _Step] = {
    "NONE INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT": _Machine.push,
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8": _Machine.push,
    "BINBYTES SHORT_BINBYTES BINBYTES8": _Machine.push,
    "NEWTRUE": lambda machine, _: machine.push(True),
    "NEWFALSE": lambda machine, _: machine.push(False),
    "BYTEARRAY8": _Machine.push_bytearray,
    "STRING SHORT_BINSTRING": _Machine.push_short_python_2_string,
    "BINSTRING": _Machine.push_long_python_2_string,
    "DUP": _Machine.duplicate,
    "MARK": _Machine.mark,
    "POP_MARK": _Machine.pop_to_mark,
    "POP": _Machine.discard,
    "PUT BINPUT LONG_BINPUT": _Machine.remember,
    "MEMOIZE": _Machine.remember_next,
    "GET BINGET LONG_BINGET": _Machine.recall,
    "PROTO FRAME READONLY_BUFFER": _Machine.ignore,
    "EMPTY_TUPLE": lambda machine, _: machine.push(()),
    "EMPTY_LIST": lambda machine, _: machine.push([]),
    "EMPTY_DICT": lambda machine, _: machine.push(Record(DICT)),
    "EMPTY_SET": lambda machine, _: machine.push(Record(SET)),
    "TUPLE1": lambda machine, _: machine.tuple_of_top(1),
    "TUPLE2": lambda machine, _: machine.tuple_of_top(2),
    "TUPLE3": lambda machine, _: machine.tuple_of_top(3),
    "TUPLE": _Machine.tuple_from_mark,
    "LIST": _Machine.list_from_mark,
    "FROZENSET": _Machine.frozenset_from_mark,
    "DICT": _Machine.dict_from_mark,
    "APPEND": _Machine.append_one,
    "APPENDS ADDITEMS": _Machine.append_from_mark,
    "SETITEM": _Machine.set_one_item,
    "SETITEMS": _Machine.set_items_from_mark,
    "GLOBAL": _Machine.push_global,
    "STACK_GLOBAL": _Machine.global_from_stack,
    "EXT1 EXT2 EXT4": _Machine.push_extension,
    "REDUCE NEWOBJ": _Machine.call,
    "NEWOBJ_EX": _Machine.call_with_keywords,
    "OBJ": _Machine.call_from_mark,
    "INST": _Machine.call_named_class,
    "BUILD": _Machine.set_state,
    "PERSID": _Machine.push_persistent,
    "BINPERSID": _Machine.persistent_from_stack,
    "NEXT_BUFFER": _Machine.refuse_buffer,
}


def _opcode_table() -> dict[bytes, tuple[Callable[[Any], Any] | None, _Step]]:
    """For each opcode's byte: the reader of its argument, if it has one, and its step."""
    opcodes = {opcode.name: opcode for opcode in pickletools.opcodes}
    table = {}
    for names, step in _STEPS.items():
        for name in names.split():
            opcode = opcodes[name]
            reader: Callable[[Any], Any] | None = opcode.arg.reader if opcode.arg else None
            reader = _OWN_READERS.get(name, reader)
            table[opcode.code.encode("latin-1")] = reader, step
    return table


_OPCODES = _opcode_table()
