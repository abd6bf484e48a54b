"""Writes Python values as `torch.save` writes Lua's, in any of its encodings."""

import struct
from dataclasses import dataclass

import numpy as np

TYPES = {
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
}
ENCODINGS = ("<8", "<4", ">8", ">4", "ascii", "crlf")


@dataclass(eq=False)
class Storage:
    values: np.ndarray


@dataclass(eq=False)
class View:
    storage: Storage
    shape: tuple
    strides: tuple
    offset: int = 0


class Object:
    """An instance of a class. Its body is the table of `fields`, after any `before`."""

    def __init__(self, kind, *before, **fields):
        self.kind, self.before, self.fields = kind, before, fields


class Function:
    def __init__(self, *upvalues):
        self.upvalues = list(upvalues)


def dumps(value, encoding="<8"):
    writer = _Writer(encoding)
    writer.value(value)
    data = b"".join(writer.parts)
    return data.replace(b"\n", b"\r\n") if encoding == "crlf" else data


class _Writer:
    def __init__(self, encoding):
        self.text = encoding in ("ascii", "crlf")
        self.order, self.long = ("<", "i8") if self.text else (encoding[0], f"i{encoding[1]}")
        self.parts, self.indices = [], {}

    def numbers(self, values, dtype):
        array = np.array(values, dtype)
        if not self.text:
            self.parts.append(array.astype(array.dtype.newbyteorder(self.order)).tobytes())
        elif array.size and array.itemsize == 1:
            self.parts.append(array.tobytes() + b"\n")
        elif array.size:
            form = "%d" if array.dtype.kind == "i" else "%.17g" if array.itemsize == 8 else "%.9g"
            self.parts.append(" ".join(form % n for n in array.tolist()).encode() + b"\n")

    def ints(self, *values):
        for value in values:
            self.parts.append(
                b"%d\n" % value if self.text else struct.pack(f"{self.order}i", value)
            )

    def chars(self, text):
        raw = text.encode(errors="surrogateescape")
        self.ints(len(raw))
        self.numbers(list(raw), "u1")

    def value(self, value):
        if value is None:
            self.ints(0)
        elif isinstance(value, bool):
            self.ints(5, value)
        elif isinstance(value, int | float):
            self.ints(1)
            self.numbers([value], "f8")
        elif isinstance(value, str):
            self.ints(2)
            self.chars(value)
        else:
            seen = id(value) in self.indices
            index, _ = self.indices.setdefault(id(value), (len(self.indices) + 1, value))
            self.ints({dict: 3, list: 3, Function: 8}.get(type(value), 4), index)
            if not seen:
                self.body(value)

    def body(self, value):
        if isinstance(value, np.ndarray):
            dense = np.ascontiguousarray(value)
            strides = [step // dense.itemsize for step in dense.strides]
            value = View(Storage(dense.ravel()), dense.shape, strides)
        if isinstance(value, dict | list):
            self.ints(len(value))
            for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
                self.value(key)
                self.value(item)
        elif isinstance(value, Function):
            self.chars("\x1bLJ\n\r\n")
            self.value(value.upvalues)
        elif isinstance(value, Object):
            self.kind(value.kind)
            for part in (*value.before, value.fields):
                self.value(part)
        elif isinstance(value, View):
            self.kind(f"torch.{TYPES[value.storage.values.dtype.name]}Tensor")
            self.ints(len(value.shape))
            for run in (value.shape, value.strides, [value.offset + 1]):
                self.numbers(run, self.long)
            self.value(value.storage)
        else:
            dtype = value.values.dtype.name
            self.kind(f"torch.{TYPES[dtype]}Storage")
            self.numbers([value.values.size], self.long)
            self.numbers(value.values, self.long if dtype == "int64" else dtype)

    def kind(self, name):
        self.chars("V 1")
        self.chars(name)
