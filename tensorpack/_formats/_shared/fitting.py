"""Fit tensors to a target that lacks some element types, or that has no ties."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorpack._base.dtypes import BY_NAME, Array, DType
from tensorpack._base.errors import refusal
from tensorpack._base.notes import NoteLog, Topic
from tensorpack._tensor.core import Tensor, elementwise
from tensorpack._tensor.transforms.names import ties

_COMMON_TYPES = {"float": "float32", "int": "int8", "uint": "uint8"}


@dataclass(frozen=True)
class TargetRules:
    """What a target can hold."""

    title: str  # the subject of "... lacks its type"
    # The type in which the target holds a tensor's values exactly, or None if there is none.
    type_for: Callable[[Tensor], DType | None]
    has_ties: bool = False
    notes_wider_type: bool = True  # whether a note has "w to float32", and not only "w"
    # A tensor of a lower rank gains axes as it is written, and the user is told so.
    least_rank: int = 0
    reshaping: Topic | None = None

    @property
    def widening(self) -> Topic:
        return Topic(
            "converted",
            f"Widened 1 tensor exactly, because {self.title} lacks its type",
            f"Widened {{count}} tensors exactly, because {self.title} lacks their types",
        )

    @property
    def copying(self) -> Topic:
        return Topic(
            "converted",
            f"Wrote 1 tied tensor as a copy, because {self.title} has no ties",
            f"Wrote {{count}} tied tensors as copies, because {self.title} has no ties",
        )

    def report_metadata(self, log: NoteLog, keys: Iterable[str]) -> None:
        """Say that these metadata values are left out."""
        topic = Topic(
            "left_out",
            f"Left out 1 metadata value, which {self.title} cannot hold",
            f"Left out {{count}} metadata values, which {self.title} cannot hold",
        )
        log.extend(topic, keys)


def fit_tensors(
    target: str, tensors: Mapping[str, Tensor], rules: TargetRules, log: NoteLog
) -> dict[str, Tensor]:
    """The tensors in types that the file `target` can hold. `log` is told what has to change."""
    fitted = {
        name: fit_tensor(target, name, tensor, rules, log) for name, tensor in tensors.items()
    }
    if rules.reshaping is not None:
        too_flat = (name for name in tensors if len(tensors[name].shape) < rules.least_rank)
        log.extend(rules.reshaping, too_flat)
    if not rules.has_ties:
        log.extend(rules.copying, ties(tensors))
    return fitted


def fit_tensor(target: str, name: str, tensor: Tensor, rules: TargetRules, log: NoteLog) -> Tensor:
    """One tensor in a type that the target has. If there is no such type, it is refused."""
    dtype = rules.type_for(tensor)
    if dtype is tensor.dtype:
        return tensor
    if dtype is None:
        cause = f"{rules.title} cannot hold tensor {name!r}, whose type is {tensor.dtype.name}"
        advice = "Leave it out with --exclude, or unpack to .npz instead."
        raise refusal("cannot_represent", target, cause, advice)
    log.add(rules.widening, f"{name} to {dtype.name}" if rules.notes_wider_type else name)
    return widened(tensor, dtype)


def common_type(dtype: DType) -> DType:
    """The type that every target has, and that holds each value of a narrow type exactly.

    The narrow types are float16 and those that NumPy lacks.

    >>> common_type(BY_NAME["int4"]).name
    'int8'
    """
    return BY_NAME[_COMMON_TYPES[dtype.kind]]


def widened(tensor: Tensor, wider: DType) -> Tensor:
    """A tensor in a type that holds each of its values, with its order, attributes and ties."""

    def widen(values: Array) -> Array:
        with np.errstate(invalid="ignore"):  # NumPy warns when it casts a signalling NaN.
            if not tensor.dtype.in_numpy:  # ml_dtypes cannot cast between all of its own types.
                values = values.astype(common_type(tensor.dtype).numpy)
            return values.astype(wider.numpy, copy=False)

    return tensor.derive(elementwise(tensor, wider, widen), wider.code)
