"""What `pack` and `unpack` report."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorpack._base.notes import Note
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.names import one_name_each, ties


@dataclass(frozen=True)
class Report:
    """The summary of a conversion.

    `tensors` counts an alias and its original as one. `parameters` counts elements, those of tied
    tensors once, and leaves out graph constants.

    >>> report = tensorpack.pack("model.onnx", "out.tpk")
    >>> report.tensors, report.parameters
    (7, 225)
    """

    format: str  # the source's
    tensors: int
    parameters: int
    bytes_in: int
    bytes_out: int
    notes: tuple[Note, ...]
    flattened: bool = False  # whether the source has nested structure that only `tree=True` keeps


def count(tensors: Mapping[str, Tensor]) -> tuple[int, int]:
    """How many tensors and parameters there are, as `Report` counts them."""
    named = one_name_each(tensors)
    learned = {
        name: tensor for name, tensor in named.items() if tensor.attrs.get("role") != "constant"
    }
    second_names = ties(learned)
    parameters = sum(tensor.size for name, tensor in learned.items() if name not in second_names)
    return len(named), parameters
