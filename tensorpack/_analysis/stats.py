"""`stats`: each tensor's range, mean and deviation, and where its NaN and Inf are."""

import cmath
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorpack._analysis.plain import plain_values
from tensorpack._analysis.values import to_real
from tensorpack._base.dtypes import STRING, Array
from tensorpack._base.notes import Topic, summarize, warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.core import Shape, Tensor, element_chunks, is_constant
from tensorpack._tensor.transforms.gguf_blocks import (
    as_values,
    block_type_of,
    value_shape,
)
from tensorpack._tensor.transforms.names import aliases, matching, one_name_each

# The square of a double overflows above 2**512, and loses its digits below 2**-511. Values whose
# exponent is beyond this one, which leaves room for their sum, are scaled before they are squared.
_LARGEST_SAFE_EXPONENT = 300
_UNEXAMINED = Topic(
    "left_out",
    "Did not examine 1 quantized tensor, whose blocks only the extra 'gguf' might decode",
    "Did not examine {count} quantized tensors, whose blocks only the extra 'gguf' might decode",
)


@dataclass(frozen=True)
class TensorStats:
    """The figures of one tensor.

    `min`, `max`, `mean` and `std` are of its finite values, and are None if it has none. For a
    complex tensor they are of the magnitudes. `std` divides by the count, not by one less.
    `zeros`, `nan` and `inf` count values.
    """

    name: str
    dtype: str
    shape: Shape
    constant: bool  # a graph's constant, not a parameter
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    first_nan: Shape | None = None  # the index of the first NaN, in row-major order
    first_inf: Shape | None = None
    examined: bool = True  # False for GGUF's blocks that cannot be decoded, which have no figures


@dataclass(frozen=True)
class Stats:
    """What `stats` gives. An alias and its original are one entry of `tensors`."""

    # Whether no tensor holds NaN or Inf, and no plain value is NaN. A plain Inf is often meant, as
    # the best loss before the first epoch is.
    finite: bool
    tensors: tuple[TensorStats, ...]
    plain_nan: tuple[str, ...] = ()  # the paths of plain values that are NaN
    plain_inf: tuple[str, ...] = ()


def stats(
    path: Location, names: str | Sequence[str] = (), *, storage_options: StorageOptions = None
) -> Stats:
    """Summarize the tensors of a .tpk or any source format.

    `names` is a name or a glob, or several of them. By default every tensor is summarized.

    >>> tensorpack.write("out.tpk", {"w": np.array([[1.0, 3.0], [np.nan, 2.0]])})
    >>> w = tensorpack.stats("out.tpk").tensors[0]
    >>> w.mean, w.nan, w.first_nan
    (2.0, 1, (1, 0))
    """
    patterns = [names] if isinstance(names, str) else names
    with open_source(path, SourceOptions(storage_options=storage_options)) as source:
        plain = plain_values(source).values
        if names:
            chosen = matching(source.name, {**plain, **source.listed}, patterns)
            tensors = _chosen_tensors(source, chosen)
            plain = {path: value for path, value in plain.items() if path in chosen}
        else:
            tensors = one_name_each(source.tensors)
        summaries = _summarize_each(tensors)

    unexamined = [summary.name for summary in summaries if not summary.examined]
    warn_of(source.name, summarize(_UNEXAMINED, unexamined))
    floats = {path: value for path, value in plain.items() if isinstance(value, float | complex)}
    plain_nan = tuple(path for path, value in floats.items() if cmath.isnan(value))
    plain_inf = tuple(path for path, value in floats.items() if cmath.isinf(value))
    finite = not plain_nan and not any(summary.nan or summary.inf for summary in summaries)
    return Stats(finite, summaries, plain_nan, plain_inf)


def _chosen_tensors(source: Source, names: set[str]) -> Mapping[str, Tensor]:
    """A tensor with an alias can be chosen by either name."""
    second_names = {
        alias for alias, original in aliases(source.listed).items() if original in names
    }
    chosen = names | second_names
    return source.chosen([name for name in one_name_each(source.listed) if name in chosen])


def _summarize_each(tensors: Mapping[str, Tensor]) -> tuple[TensorStats, ...]:
    """The figures of each tensor. Tied tensors are read only once."""
    by_tie: dict[Hashable, TensorStats] = {}
    summaries = []
    for name, tensor in tensors.items():
        if tensor.tie in by_tie:
            summary = replace(by_tie[tensor.tie], name=name, constant=is_constant(tensor.attrs))
        else:
            summary = _stats_of_values(name, tensor)
        if tensor.tie is not None:
            by_tie[tensor.tie] = summary
        summaries.append(summary)
    return tuple(summaries)


def _stats_of_values(name: str, tensor: Tensor) -> TensorStats:
    values, type_name = as_values(tensor)
    block = block_type_of(tensor)
    was_decoded = values is not tensor
    if block is None or was_decoded:
        return replace(tensor_stats(name, values), dtype=type_name)
    shape = value_shape(tensor.shape, tensor.attrs)
    return TensorStats(name, block.name, shape, is_constant(tensor.attrs), examined=False)


@dataclass(frozen=True)
class _Figures:
    """The figures of some finite values, in a form that can be merged with those of others."""

    count: int
    min: float
    max: float
    mean: float
    std: float
    zeros: int


def tensor_stats(name: str, tensor: Tensor) -> TensorStats:
    """The figures of one tensor, from one pass over its values."""
    summary = TensorStats(name, tensor.dtype.name, tensor.shape, is_constant(tensor.attrs))
    if tensor.dtype is STRING:
        return summary
    figures: _Figures | None = None
    chunk_start = 0
    for chunk in element_chunks(tensor):
        values = to_real(chunk)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            summary = _with_non_finite(summary, tensor, values, chunk_start)
            values = values[is_finite]
        if len(values):
            # A double would round the extremes of 64-bit integers.
            exact_values = chunk if chunk.dtype.kind in "iu" else values
            chunk_figures = _figures_of(values, exact_values)
            figures = chunk_figures if figures is None else _merged(figures, chunk_figures)
        chunk_start += len(chunk)
    if figures is None:
        return summary
    return replace(
        summary,
        min=figures.min,
        max=figures.max,
        mean=figures.mean,
        std=figures.std,
        zeros=figures.zeros,
    )


def _with_non_finite(
    summary: TensorStats, tensor: Tensor, values: Array, chunk_start: int
) -> TensorStats:
    """The summary with the NaN and Inf of one chunk added to it."""
    nan_positions = chunk_start + np.flatnonzero(np.isnan(values))
    inf_positions = chunk_start + np.flatnonzero(np.isinf(values))
    return replace(
        summary,
        nan=summary.nan + len(nan_positions),
        inf=summary.inf + len(inf_positions),
        first_nan=_first_index(tensor, nan_positions, summary.first_nan),
        first_inf=_first_index(tensor, inf_positions, summary.first_inf),
    )


def _first_index(tensor: Tensor, positions: Array, first_so_far: Shape | None) -> Shape | None:
    """The index that comes first in row-major order, of `first_so_far` and the new positions.

    The positions count in the stored order. In a column-major tensor, a later chunk may therefore
    hold an earlier index.
    """
    if not len(positions):
        return first_so_far
    if not tensor.shape:
        return ()
    coordinates = np.unravel_index(positions, tensor.shape, order=tensor.order)
    earliest = np.ravel_multi_index(coordinates, tensor.shape).argmin()
    index = tuple(int(along_axis[earliest]) for along_axis in coordinates)
    return index if first_so_far is None else min(index, first_so_far)


def _figures_of(values: Array, exact_values: Array) -> _Figures:
    """The figures of finite doubles. `exact_values` are the same values before any rounding."""
    lowest = exact_values.min().item()
    highest = exact_values.max().item()
    zeros = len(values) - int(np.count_nonzero(values))
    # frexp gives a mantissa below 1, so its exponent is one more than the usual one.
    exponent = math.frexp(max(-lowest, highest))[1] - 1
    scale = 1.0
    if abs(exponent) > _LARGEST_SAFE_EXPONENT:
        values = np.ldexp(values, -exponent)
        scale = 2.0**exponent
    mean = float(values.mean()) * scale
    std = float(values.std()) * scale
    return _Figures(len(values), lowest, highest, mean, std, zeros)


def _merged(old: _Figures, new: _Figures) -> _Figures:
    """The figures of two sets of values together, with no sum or square that could overflow."""
    count = old.count + new.count
    old_share = old.count / count
    new_share = new.count / count
    # The whole's variance is the weighted variance of each part, plus that between their means.
    weight = math.sqrt(new_share * old_share)
    between_means = weight * new.mean - weight * old.mean
    return _Figures(
        count=count,
        min=min(new.min, old.min),
        max=max(new.max, old.max),
        mean=old.mean * old_share + new.mean * new_share,
        std=math.hypot(old.std * old_share**0.5, new.std * new_share**0.5, between_means),
        zeros=old.zeros + new.zeros,
    )
