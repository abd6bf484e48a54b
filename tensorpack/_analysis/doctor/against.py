"""Explain a dump by finding a model's tensors in it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorpack._analysis.doctor.dump import diagnose_binary, diagnose_if_text
from tensorpack._analysis.doctor.report import (
    Candidate,
    Diagnosis,
    Placement,
    pack_command,
    repeats_sentences,
    text_mode_sentences,
    type_text,
)
from tensorpack._analysis.doctor.search import Match, find_distinctive, find_in_gaps
from tensorpack._analysis.values import rounded
from tensorpack._base.dtypes import BY_NAME, STRING
from tensorpack._base.notes import shape_text
from tensorpack._formats.raw.crlf import Restored, added_returns
from tensorpack._formats.raw.text import Numbers
from tensorpack._io.input import Input
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, from_elements, is_constant, order_matters
from tensorpack._tensor.transforms.names import one_name_each

_FLOAT32 = BY_NAME["float32"]
# A command for more tensors would pass a shell's limit on the length of a line.
_MOST_TENSORS_IN_COMMAND = 1000
# The command gives the bytes between tensors names that start with this, and then excludes them.
_SKIP_PREFIX = "_skip"


class _TextAsBinary(Input):
    """The numbers of a text dump as little-endian float32, so that one search serves both kinds."""

    def __init__(self, file: Input, reading: Candidate) -> None:
        self.reading = reading
        self.numbers = Numbers(file, reading.offset)
        doubles = from_elements(BY_NAME["float64"], (self.numbers.count,), self.numbers.read)
        self._singles = rounded(doubles, _FLOAT32)
        self.name = file.name
        self.size = self._singles.nbytes

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        self._singles.read_into(offset, buffer)
        return len(buffer)


def diagnose_against(file: Input, model: Source) -> Diagnosis:
    """Look for the model's tensors in a view of the dump, and report what is there.

    A view is the bytes that are searched: the file itself, the file with a text-mode transfer
    undone, or the numbers of a text. A `Match` counts bytes of the view, and a `Placement` counts
    them as --raw-offset does.
    """
    as_text = diagnose_if_text(file)
    views = _views_of(file, as_text)
    tensors = _searchable_tensors(model, in_text=isinstance(views[0], _TextAsBinary))
    searches = [(view, _find_tensors(view, tensors)) for view in views]
    view, matches = max(searches, key=lambda search: len(search[1]))
    missing = tuple(name for name in tensors if name not in matches)
    if not matches:
        without_model = as_text or diagnose_binary(file)
        sentence = f"The dump holds no tensor of {model.name}, so it comes from other weights."
        explanation = (sentence, *without_model.explanation)
        return replace(without_model, ok=False, explanation=explanation, missing=missing)

    placements = tuple(
        _placement(view, name, tensors[name], match) for name, match in matches.items()
    )
    reading = _reading_from_first_tensor(view, placements, matches)
    repeats = _count_repeats(placements)
    command = _recovery_command(view, placements, matches, reading)

    sentences = [_summary(placements, len(tensors), model.name)]
    if repeats > 1:
        value_count = sum(tensors[name].size for name in matches)
        sentences.append(repeats_sentences(repeats, value_count))
    if reading.crlf:
        sentences.append(text_mode_sentences(file.size - view.size))
    if command is None:
        sentences.append(
            "A single pack command cannot take all of these tensors. Pack them in parts, each with "
            "its own --raw-offset."
        )
    return Diagnosis(
        ok=not reading.crlf,
        verdict="dump",
        explanation=tuple(sentences),
        command=command,
        code="text_mode" if reading.crlf else None,
        candidates=(reading,),
        repeats=repeats,
        placements=placements,
        missing=missing,
    )


def _views_of(file: Input, as_text: Diagnosis | None) -> list[Input]:
    """The views that may hold the tensors. The first wins if they hold equally many."""
    if as_text is not None and as_text.candidates:
        return [_TextAsBinary(file, as_text.candidates[0])]
    if added_returns(file):
        return [file, Restored(file)]
    return [file]


def _searchable_tensors(model: Source, *, in_text: bool) -> dict[str, Tensor]:
    """The model's parameters, less those that such a dump cannot hold."""
    searchable = {}
    for name, tensor in one_name_each(model.tensors).items():
        if not tensor.size or tensor.dtype is STRING or is_constant(tensor.attrs):
            continue
        if in_text and tensor.dtype.kind == "complex":
            continue
        searchable[name] = tensor
    return searchable


def _find_tensors(view: Input, tensors: Mapping[str, Tensor]) -> dict[str, Match]:
    """The tensors that the view holds, in the model's order."""
    only_type = _FLOAT32 if isinstance(view, _TextAsBinary) else None
    matches = find_distinctive(view, tensors, only_type)
    matches |= find_in_gaps(view, tensors, matches, only_type)
    return {name: matches[name] for name in tensors if name in matches}


def _offset_for_user(view: Input, offset: int) -> int:
    """An offset in the view as --raw-offset counts it, which differs only for text."""
    if isinstance(view, _TextAsBinary):
        return view.numbers.offset_of(offset // _FLOAT32.word)
    return offset


def _placement(view: Input, name: str, tensor: Tensor, match: Match) -> Placement:
    offsets = tuple(_offset_for_user(view, offset) for offset in match.offsets)
    placement = Placement(
        name, tensor.shape, offsets, match.dtype.name, match.byteorder, match.order, "binary"
    )
    if isinstance(view, _TextAsBinary):
        return replace(placement, dtype=view.reading.dtype, encoding="ascii")
    return placement


def _reading_from_first_tensor(
    view: Input, placements: Sequence[Placement], matches: Mapping[str, Match]
) -> Candidate:
    """The reading that takes the whole dump to be stored as its first tensor is."""
    first = min(placements, key=lambda placement: placement.offsets[0])
    match = matches[first.name]
    remaining_bits = (view.size - match.offsets[0]) * 8
    return Candidate(
        dtype=first.dtype,
        byteorder=first.byteorder,
        offset=first.offsets[0],
        count=remaining_bits // match.dtype.bits,
        encoding=first.encoding,
        crlf=isinstance(view, Restored),
        score=None,
    )


def _count_repeats(placements: Sequence[Placement]) -> int:
    """The number of copies that most tensors have."""
    # Two tensors with equal values are each found in both places, which is not a repeat.
    sharers = Counter(placement.offsets for placement in placements)
    copy_counts = Counter(
        len(placement.offsets) // sharers[placement.offsets] for placement in placements
    )
    commonest, _ = copy_counts.most_common(1)[0]
    return max(commonest, 1)


def _summary(placements: Sequence[Placement], tensor_count: int, model_name: str) -> str:
    types = dict.fromkeys(
        type_text(placement.dtype, placement.byteorder, placement.encoding)
        for placement in placements
    )
    stored_as = " and ".join(types)
    if any(placement.order == "F" for placement in placements):
        stored_as += ", column-major"
    return (
        f"The dump holds {len(placements):,} of the {tensor_count:,} tensors of {model_name}, "
        f"as {stored_as}."
    )


def _recovery_command(
    view: Input, placements: Sequence[Placement], matches: Mapping[str, Match], reading: Candidate
) -> str | None:
    """The command that packs one copy of each tensor, or None if no single command can."""
    # `pack` takes one memory order and one byte order for the whole dump.
    orders = {placement.order for placement in placements if order_matters(placement.shape)}
    byteorders = {
        placement.byteorder for placement in placements if BY_NAME[placement.dtype].word > 1
    }
    if len(orders) > 1 or len(byteorders) > 1 or len(placements) > _MOST_TENSORS_IN_COMMAND:
        return None
    by_offset = _last_copies(placements, matches)
    raw_tensors = _raw_tensors(view, by_offset, matches)
    has_skips = any(raw_tensor.startswith(_SKIP_PREFIX) for raw_tensor in raw_tensors)
    reading = replace(
        reading,
        offset=_offset_for_user(view, min(by_offset)),
        byteorder="big" if "big" in byteorders else "little",
    )
    return pack_command(
        view.name,
        raw_tensors,
        reading,
        order="F" if "F" in orders else "C",
        exclude=f"{_SKIP_PREFIX}*" if has_skips else None,
    )


def _last_copies(
    placements: Sequence[Placement], matches: Mapping[str, Match]
) -> dict[int, Placement]:
    """The last copy of each tensor, by its offset. --raw-offset then skips all earlier copies.

    Tensors with equal values have the same offsets, and each takes a different one of them.
    """
    by_offset: dict[int, Placement] = {}
    for placement in reversed(placements):
        free = [offset for offset in matches[placement.name].offsets if offset not in by_offset]
        if free:
            by_offset[free[-1]] = placement
    return by_offset


def _raw_tensors(
    view: Input, by_offset: Mapping[int, Placement], matches: Mapping[str, Match]
) -> list[str]:
    """The values for --raw that cover the view from the first tensor on, gaps included."""
    raw_tensors: list[str] = []

    def skip(nbytes: int) -> None:
        if not nbytes:
            return
        name = f"{_SKIP_PREFIX}{len(raw_tensors)}"
        if isinstance(view, _TextAsBinary):
            # float64 holds any number that the text may have there.
            raw_tensors.append(f"{name}:float64:{nbytes // _FLOAT32.word}")
        else:
            raw_tensors.append(f"{name}:uint8:{nbytes}")

    covered_to = min(by_offset)
    for offset, placement in sorted(by_offset.items()):
        if offset < covered_to:
            continue  # this tensor is a part of the previous one
        skip(offset - covered_to)
        raw_tensors.append(f"{placement.name}:{placement.dtype}:{shape_text(placement.shape)}")
        covered_to = offset + matches[placement.name].nbytes
    skip(view.size - covered_to)
    return raw_tensors
