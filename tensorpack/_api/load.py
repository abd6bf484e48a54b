"""`load`: every tensor of a file of any format, as a dict."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import TensorPackError, not_found, reworded
from tensorpack._base.notes import Note, warn_of
from tensorpack._formats.opening import detect, open_file, read_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.read_all import read_all
from tensorpack._tensor.transforms.cast import cast_all, float_type
from tensorpack._tensor.transforms.quantized import scale_names
from tensorpack._tpk.reading.tpk_file import TpkFile


def load(
    path: Location,
    *,
    names: Iterable[str] | None = None,
    dtype: Any = None,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read all tensors, or those in `names`, in parallel, from a .tpk or any source format.

    Tied names get one array. `dtype` casts as in `read`. Where a source has names or values that
    cannot be kept, a `TensorPackWarning` says so.

    >>> tensorpack.load("model.onnx")["conv2.weight"].shape
    (6, 2, 3, 3)
    """
    if isinstance(names, str):
        names = [names]
    wanted = None if names is None else list(names)
    cast_to = None if dtype is None else float_type(dtype)
    options = SourceOptions(storage_options=storage_options)

    with open_file(path, options) as file:
        if cast_to is None and detect(file) == "tpk":
            return TpkFile(file).load(wanted)
        with read_source(file, options) as source:
            tensors = _choose(source, wanted)
            if cast_to is not None:
                scales = scale_names(source.tensors)  # `wanted` may lack the quantized data
                tensors = cast_all(tensors, cast_to, file.name, scales=scales)
            arrays = read_all(tensors, file.workers)
    warn_of(file.name, _losses_among(source, wanted))
    return arrays


def _choose(source: Source, wanted: list[str] | None) -> Mapping[str, Tensor]:
    if wanted is None:
        return source.tensors
    for name in wanted:
        if name not in source.tensors:
            raise _missing_name_error(source, name)
    return {name: source.tensors[name] for name in wanted}


def _missing_name_error(source: Source, name: str) -> TensorPackError:
    """The error for a name that is no tensor, with the reason if the source had to leave it out."""
    error = not_found(source.name, name, source.tensors)
    losses = _losses_among(source, [name])
    if not losses:
        return error
    return reworded(error, advice=f"{losses[0].message}. {error.advice}")


def _losses_among(source: Source, wanted: list[str] | None) -> list[Note]:
    """The notes on what the result lacks. A caller who names tensors hears only of those names."""
    if wanted is None:
        return source.losses
    wanted_names = set(wanted)
    return [note for note in source.losses if not wanted_names.isdisjoint(note.names)]
