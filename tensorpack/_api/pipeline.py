"""Apply the transforms that the user chose, in their fixed order, and say what each one did."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tensorpack._api.layout import STORED, Layout
from tensorpack._base.dtypes import DType
from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.notes import Note, Topic, summarize
from tensorpack._tensor.core import Tensors
from tensorpack._tensor.transforms.cast import KEPT_SCALES, CastLog, cast_all
from tensorpack._tensor.transforms.dequantize import dequantize
from tensorpack._tensor.transforms.names import (
    aliases,
    one_name_each,
    rename,
    select,
    without_constants,
)
from tensorpack._tensor.transforms.orientation import TURNED, names_to_turn, with_turned
from tensorpack._tensor.transforms.quantized import scale_names
from tensorpack._tensor.transforms.ungroup import set_groups, ungroup

if TYPE_CHECKING:
    from tensorpack._tensor.transforms.torch_layout.state_dict import StateDict

_DEQUANTIZED = Topic(
    "dequantized",
    "Dequantized 1 tensor, which uses up its scale and zero point",
    "Dequantized {count} tensors, which uses up their scales and zero points",
)
_NOT_CHOSEN = Topic(
    "left_out",
    "Left out 1 tensor because of --include or --exclude",
    "Left out {count} tensors because of --include or --exclude",
)
_CONSTANTS = Topic(
    "left_out",
    "Left out 1 constant because of --no-constants",
    "Left out {count} constants because of --no-constants",
)
_UNGROUPED = Topic(
    "ungrouped", "Made 1 grouped convolution dense", "Made {count} grouped convolutions dense"
)


@dataclass(frozen=True)
class Transforms:
    """The options that choose, rename and change tensors, in the order of their use."""

    dequantize: bool = False
    names: Literal["both", "source", "layer"] = "both"
    layout: Layout = STORED
    groups: Mapping[str, int] = field(default_factory=dict)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    no_constants: bool = False
    ungroup: bool = False
    strip_prefix: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    dtype: DType | None = None
    saturate: bool = False

    def check(self, file: str) -> None:
        """Refuse options that make no sense for any source."""
        if self.names not in ("both", "source", "layer"):
            advice = "Use 'both', 'source' or 'layer'."
            raise refusal("bad_argument", file, f"names is {self.names!r}", advice)
        if self.names == "source" and self.layout.name == "torch":
            cause = "--layout torch names each tensor after its layer"
            raise refusal("bad_argument", file, cause, "Drop --names source.")
        if self.saturate and self.dtype is None:
            advice = "Add --dtype, or drop --saturate."
            raise refusal("bad_argument", file, "--saturate applies only to a cast", advice)


def as_tuple(given: str | Sequence[str]) -> tuple[str, ...]:
    """The values of an option that takes one text or several."""
    return (given,) if isinstance(given, str) else tuple(given)


class Pipeline:
    """A source's tensors after the transforms. They are still lazy."""

    def __init__(
        self,
        file: str,
        tensors: Tensors,
        transforms: Transforms,
        undecodable: Mapping[str, TensorPackError] | None = None,
    ) -> None:
        """`undecodable` is as in `Source`. Such a tensor is refused unless it is left out."""
        self.tensors = tensors
        self.not_chosen: list[str] = []  # the tensors that a filter keeps from being read
        self._file = file
        self._dtype = transforms.dtype
        self._notes: list[Note] = []
        self._cast_log = CastLog()
        self._refusals = dict(undecodable or {})
        self._scales: set[str] = set()
        self._new_names: dict[str, str] | None = None

        if transforms.dequantize:
            self._dequantize()
        if transforms.dtype is not None:
            # Some scales are known only by their names and their neighbours, which may change.
            self._scales = scale_names(self.tensors)
        # Which names are aliases shows only while their originals are there.
        to_turn = names_to_turn(self.tensors) if transforms.layout.turns_aliases else []
        if transforms.names != "both":
            self.tensors = one_name_each(self.tensors, transforms.names)
        if to_turn:
            self.tensors = with_turned(self.tensors, to_turn)
        state_dict = self._rearrange(transforms.layout)
        if transforms.groups:
            self.tensors = set_groups(file, self.tensors, transforms.groups)
        if transforms.include or transforms.exclude:
            self._select(transforms.include, transforms.exclude)
        if transforms.no_constants:
            self._drop_constants()
        self._refuse_what_is_chosen_and_unusable()
        self._notes += summarize(TURNED, (name for name in to_turn if name in self.tensors))
        if state_dict is not None:
            self._notes += state_dict.notes(self.tensors)
        if transforms.ungroup:
            self._ungroup()
        if transforms.strip_prefix or transforms.rename:
            self._rename(transforms.strip_prefix, transforms.rename)
        if transforms.dtype is not None:
            self._cast(transforms.dtype, transforms.saturate)

    def notes(self) -> list[Note]:
        """What the transforms did. A cast's error is known only once the values have been read."""
        if self._dtype is None:
            return self._notes
        cast = self._summarize(self._cast_topic(self._dtype), self._cast_log.cast_names)
        kept_scales = self._summarize(KEPT_SCALES, self._cast_log.kept_scales)
        return self._notes + cast + self._cast_log.flushed_notes() + kept_scales

    def new_names(self) -> dict[str, str]:
        """For each tensor that is left, by its name in the source, its name now.

        This does not follow the names that dequantizing changes.
        """
        return self._new_names or {name: name for name in self.tensors}

    def _summarize(self, topic: Topic, names: Iterable[str]) -> list[Note]:
        """The note on some tensors, in which an alias and its original count as one."""
        originals = set(aliases(self.tensors).values())
        return summarize(topic, (name for name in names if name not in originals))

    def _dequantize(self) -> None:
        result = dequantize(self._file, self.tensors)
        self.tensors = result.tensors
        self._refusals = result.refusals | self._refusals
        self._notes += self._summarize(_DEQUANTIZED, result.changed)
        if not result.changed and not result.refusals:
            self._notes.append(Note("dequantized", "No tensor is marked as quantized"))

    def _rearrange(self, layout: Layout) -> "StateDict | None":
        if layout.name != "torch":
            return None
        state_dict = layout.state_dict(self._file, self.tensors, self._refusals)
        self.tensors = state_dict.tensors
        self._refusals = state_dict.refusals
        return state_dict

    def _refuse_what_is_chosen_and_unusable(self) -> None:
        """A tensor that cannot be decoded or converted matters only if it was chosen."""
        for name, error in self._refusals.items():
            if name in self.tensors:
                raise error

    def _select(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        chosen = select(self._file, self.tensors, include, exclude)
        # A tensor is not lost if it stays under another name.
        chosen_ties = {tensor.tie for tensor in chosen.values()} - {None}
        lost = [
            name
            for name, tensor in self.tensors.items()
            if name not in chosen and tensor.tie not in chosen_ties
        ]
        self._notes += self._summarize(_NOT_CHOSEN, lost)
        self.not_chosen = lost
        self.tensors = chosen

    def _drop_constants(self) -> None:
        kept = without_constants(self.tensors)
        self._notes += self._summarize(_CONSTANTS, (n for n in self.tensors if n not in kept))
        self.tensors = kept

    def _ungroup(self) -> None:
        self.tensors, changed = ungroup(self._file, self.tensors)
        self._notes += self._summarize(_UNGROUPED, changed)
        if not changed:
            message = (
                "No convolution is known to have groups. "
                "Where the source does not say, give --groups NAME=G"
            )
            self._notes.append(Note("ungrouped", message))

    def _rename(self, prefixes: Sequence[str], renames: Mapping[str, str]) -> None:
        renamed = rename(self._file, self.tensors, prefixes, renames)
        self._new_names = dict(zip(self.tensors, renamed, strict=True))  # the order is kept
        self._scales = {new for old, new in self._new_names.items() if old in self._scales}
        self.tensors = renamed

    def _cast(self, dtype: DType, saturate: bool) -> None:
        log = self._cast_log
        self.tensors = cast_all(self.tensors, dtype, self._file, saturate, log, self._scales)

    def _cast_topic(self, dtype: DType) -> Topic:
        log = self._cast_log
        if log.largest_error or log.saturated:
            cost = f"with a largest error of {log.largest_error:.3g} in {log.largest_in}"
        else:
            cost = "exactly"
        if log.saturated:
            noun = "value" if log.saturated == 1 else "values"
            cost += f" and {log.saturated:,} {noun} saturated"
        outcome = f"to {dtype.name}, {cost}"
        return Topic("cast", f"Cast 1 tensor {outcome}", f"Cast {{count}} tensors {outcome}")
