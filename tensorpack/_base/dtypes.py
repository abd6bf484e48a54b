"""The one table of element types (SPEC.md, section 4)."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.errors import refusal

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. There is one instance of each, so compare with `is` or `==`."""

    code: int
    name: str
    bits: int
    kind: Literal["bool", "int", "uint", "float", "complex", "string"]
    in_numpy: bool = True  # the other types come from ml_dtypes

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The type of a decoded array. Only types that NumPy lacks pay for importing ml_dtypes."""
        if self.kind == "string":
            return np.dtype(object)
        if self.in_numpy:
            return np.dtype(self.name)
        import ml_dtypes

        scalar: type[Any] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    @cached_property
    def packed(self) -> bool:
        """Whether elements share bytes."""
        return 0 < self.bits < 8

    @cached_property
    def plain(self) -> bool:
        """Whether any stored bytes in native byte order are a valid array as they are."""
        return not self.packed and self.kind not in ("bool", "string")

    @cached_property
    def word(self) -> int:
        """How many bytes a change of byte order reverses: 1 where it changes nothing."""
        parts = 2 if self.kind == "complex" else 1
        return max(self.bits // 8 // parts, 1)

    def nbytes(self, count: int) -> int:
        """The stored length of `count` elements. Strings have no fixed length."""
        return ceil_div(count * self.bits, 8)

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup, (self.name,)


DTYPES = (
    DType(1, "float32", 32, "float"),
    DType(2, "uint8", 8, "uint"),
    DType(3, "int8", 8, "int"),
    DType(4, "uint16", 16, "uint"),
    DType(5, "int16", 16, "int"),
    DType(6, "int32", 32, "int"),
    DType(7, "int64", 64, "int"),
    DType(8, "string", 0, "string"),
    DType(9, "bool", 8, "bool"),
    DType(10, "float16", 16, "float"),
    DType(11, "float64", 64, "float"),
    DType(12, "uint32", 32, "uint"),
    DType(13, "uint64", 64, "uint"),
    DType(14, "complex64", 64, "complex"),
    DType(15, "complex128", 128, "complex"),
    DType(16, "bfloat16", 16, "float", in_numpy=False),
    DType(17, "float8_e4m3fn", 8, "float", in_numpy=False),
    DType(18, "float8_e4m3fnuz", 8, "float", in_numpy=False),
    DType(19, "float8_e5m2", 8, "float", in_numpy=False),
    DType(20, "float8_e5m2fnuz", 8, "float", in_numpy=False),
    DType(21, "uint4", 4, "uint", in_numpy=False),
    DType(22, "int4", 4, "int", in_numpy=False),
    DType(23, "float4_e2m1fn", 4, "float", in_numpy=False),
    DType(24, "float8_e8m0fnu", 8, "float", in_numpy=False),
    DType(25, "uint2", 2, "uint", in_numpy=False),
    DType(26, "int2", 2, "int", in_numpy=False),
    DType(27, "float6_e2m3fn", 6, "float", in_numpy=False),
    DType(28, "float6_e3m2fn", 6, "float", in_numpy=False),
)
BY_CODE = {dtype.code: dtype for dtype in DTYPES}
PLAIN_TYPES = {dtype.code: dtype for dtype in DTYPES if dtype.plain}
BY_NAME = {dtype.name: dtype for dtype in DTYPES}
STRING = BY_NAME["string"]
BOOL = BY_NAME["bool"]


def type_of_code(code: int) -> DType:
    """The type with this code. A later version's type gets a stand-in, which has only a name."""
    return BY_CODE.get(code) or DType(code, f"unknown{code}", bits=0, kind="uint")


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    """The type that holds a NumPy type exactly, if there is one."""
    if dtype.kind in "OSUT":  # objects, bytes, and NumPy's two kinds of text
        return STRING
    return BY_NAME.get(dtype.name)


def lookup(given: Any) -> DType:
    """The type that a user means by a name, a NumPy type or a torch type."""
    found = BY_NAME.get(str(given).removeprefix("torch."))
    # NumPy takes "float" for float64 and torch takes it for float32, so names must be exact.
    if found is None and not isinstance(given, str):
        try:
            found = from_numpy(np.dtype(given))
        except (TypeError, ValueError):
            found = None
    if found is None:
        advice = f"Use one of: {', '.join(BY_NAME)}."
        raise refusal("bad_argument", None, f"{given!r} is not an element type", advice)
    return found
