"""GGUF's block-quantized types, and their values as floats, which the `gguf` package computes.

A tensor of such a type is kept as its bytes: uint8, with whole blocks along its last axis. Its
attribute `quant_scheme` names the type.
"""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.dtypes import BY_NAME, Array
from tensorpack._base.errors import import_extra
from tensorpack._tensor.axes import whole_numbers
from tensorpack._tensor.core import Attrs, Shape, Tensor, from_elements, read_elements
from tensorpack._tensor.orders import arranged


@dataclass(frozen=True)
class BlockType:
    code: int  # GGUF's number for it
    name: str
    values: int  # in one block
    nbytes: int  # of one block


BLOCK_TYPES = (
    BlockType(2, "Q4_0", 32, 18),
    BlockType(3, "Q4_1", 32, 20),
    BlockType(6, "Q5_0", 32, 22),
    BlockType(7, "Q5_1", 32, 24),
    BlockType(8, "Q8_0", 32, 34),
    BlockType(9, "Q8_1", 32, 36),
    BlockType(10, "Q2_K", 256, 84),
    BlockType(11, "Q3_K", 256, 110),
    BlockType(12, "Q4_K", 256, 144),
    BlockType(13, "Q5_K", 256, 176),
    BlockType(14, "Q6_K", 256, 210),
    BlockType(15, "Q8_K", 256, 292),
    BlockType(16, "IQ2_XXS", 256, 66),
    BlockType(17, "IQ2_XS", 256, 74),
    BlockType(18, "IQ3_XXS", 256, 98),
    BlockType(19, "IQ1_S", 256, 50),
    BlockType(20, "IQ4_NL", 32, 18),
    BlockType(21, "IQ3_S", 256, 110),
    BlockType(22, "IQ2_S", 256, 82),
    BlockType(23, "IQ4_XS", 256, 136),
    BlockType(29, "IQ1_M", 256, 56),
    # llama.cpp has dropped these three, but files that use them are still published.
    BlockType(31, "Q4_0_4_4", 32, 18),
    BlockType(32, "Q4_0_4_8", 32, 18),
    BlockType(33, "Q4_0_8_8", 32, 18),
    BlockType(34, "TQ1_0", 256, 54),
    BlockType(35, "TQ2_0", 256, 66),
    BlockType(36, "IQ4_NL_4_4", 32, 18),  # These three have been dropped too.
    BlockType(37, "IQ4_NL_4_8", 32, 18),
    BlockType(38, "IQ4_NL_8_8", 32, 18),
    BlockType(39, "MXFP4", 32, 17),
    BlockType(40, "NVFP4", 64, 36),
    BlockType(41, "Q1_0", 128, 18),
    BlockType(42, "Q2_0", 64, 18),
)
_BY_NAME = {row.name: row for row in BLOCK_TYPES}


def block_type_of(tensor: Tensor) -> BlockType | None:
    """The type that a tensor's attributes name, if that is one of GGUF's."""
    return _BY_NAME.get(str(tensor.attrs.get("quant_scheme")))


def value_shape(shape: Shape, attrs: Attrs) -> Shape:
    """The shape of a tensor's values, which for one of blocks is not that of its bytes."""
    block = _BY_NAME.get(str(attrs.get("quant_scheme")))
    if block is None or not shape:
        return shape
    in_rows = (*shape[:-1], shape[-1] // block.nbytes * block.values)
    stated = whole_numbers(attrs.get("quant_shape"))
    return stated if stated and math.prod(stated) == math.prod(in_rows) else in_rows


def problem_with_blocks(file: str | None, tensor: Tensor, block: BlockType) -> str | None:
    """Why a tensor's blocks cannot be turned into floats, or None if they can."""
    has_whole_blocks = len(tensor.shape) > 0 and tensor.shape[-1] % block.nbytes == 0
    if tensor.dtype is not BY_NAME["uint8"] or not has_whole_blocks:
        return f"its rows are not whole {block.name} blocks"
    if tensor.attrs.get("quant_byteorder") == "big":
        return "it is from a big-endian file, and GGUF's writers disagree on how those store blocks"
    gguf = import_extra("gguf", "gguf", "dequantizing GGUF's blocks", file)
    try:
        _decode(gguf, block, np.zeros(block.nbytes, np.uint8))
    except (KeyError, NotImplementedError, ValueError):
        return f"the installed gguf package cannot decode {block.name}"
    return None


def blocks_as_floats(tensor: Tensor, block: BlockType) -> Tensor:
    """The float32 values of a tensor that has no `problem_with_blocks`."""
    import gguf

    stored = arranged(tensor)

    def elements(start: int, stop: int) -> Array:
        first_block, skip = divmod(start, block.values)
        end_block = ceil_div(stop, block.values)
        data = read_elements(stored, first_block * block.nbytes, end_block * block.nbytes)
        return _decode(gguf, block, data)[skip : skip + stop - start]

    shape = value_shape(stored.shape, stored.attrs)
    return stored.derive(from_elements(BY_NAME["float32"], shape, elements), block.name)


def as_values(tensor: Tensor) -> tuple[Tensor, str]:
    """A tensor's values and the name of their stored type, for a caller that only looks at them.

    The bytes of a block are no values, and would hide a NaN. They stay only if the `gguf` package
    is missing, or cannot decode them.
    """
    block = block_type_of(tensor)
    if block is None or not find_spec("gguf") or problem_with_blocks(None, tensor, block):
        return tensor, tensor.dtype.name
    return blocks_as_floats(tensor, block), block.name


def _decode(gguf: Any, block: BlockType, data: Array) -> Array:
    with np.errstate(all="ignore"):  # A block's scale may be infinite.
        floats: Array = gguf.dequantize(data, gguf.GGMLQuantizationType[block.name])
    return floats
