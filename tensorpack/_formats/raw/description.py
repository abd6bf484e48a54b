"""Parse and check the `--raw` options."""

import math
import re
from dataclasses import dataclass

from tensorpack._base.dtypes import STRING, DType, lookup
from tensorpack._base.errors import TensorPackError, reworded
from tensorpack._source.options import RawLayout
from tensorpack._source.source import Source
from tensorpack._tensor.core import ByteOrder, Order, Shape

BYTE_ORDERS: dict[str, ByteOrder] = {"little": "little", "big": "big"}
ORDERS: dict[str, Order] = {"C": "C", "F": "F"}

# A name may have colons of its own. An empty shape is a scalar.
_DIMENSIONS = r"\d{1,18}([xX×,]\d{1,18})*"
_NAME_DTYPE_SHAPE = re.compile(rf"(?P<name>.+):(?P<dtype>\w+):(?P<shape>{_DIMENSIONS}|scalar|)")


@dataclass(frozen=True)
class Described:
    """A tensor that the user says is in the dump."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)


def parse_description(source: Source, layout: RawLayout) -> list[Described]:
    """The tensors of a dump, in the order in which it holds them."""
    if layout.byteorder not in BYTE_ORDERS:
        raise _misuse(source, f"raw_byteorder is {layout.byteorder!r}", "Use 'little' or 'big'.")
    if layout.order not in ORDERS:
        raise _misuse(source, f"raw_order is {layout.order!r}", "Use 'C' or 'F'.")
    by_name: dict[str, Described] = {}
    for text in layout.tensors:
        described = _parse_tensor(source, text)
        name = described.name
        dtype = described.dtype
        if dtype is STRING or (layout.ascii and dtype.kind == "complex"):
            cause = f"{name!r} cannot be read as {dtype.name}"
            raise _misuse(source, cause, "Use a type of real numbers.")
        if name in by_name:
            raise _misuse(source, f"--raw names {name!r} twice", "Give each tensor its own name.")
        source.check_shape(name, described.shape)
        by_name[name] = described
    return list(by_name.values())


def _parse_tensor(source: Source, text: object) -> Described:
    parts = _NAME_DTYPE_SHAPE.fullmatch(str(text))
    if parts is None:
        cause = f"--raw {text!r} is not NAME:DTYPE:SHAPE"
        raise _misuse(source, cause, "Write it like conv1.weight:float32:16x3x5x5.")
    try:
        dtype = lookup(parts["dtype"])
    except TensorPackError as error:
        raise reworded(error, file=source.name) from None
    shape = tuple(int(digits) for digits in re.findall(r"\d+", parts["shape"]))
    return Described(parts["name"], dtype, shape)


def _misuse(source: Source, cause: str, advice: str) -> TensorPackError:
    return source.error(cause, "bad_argument", advice)
