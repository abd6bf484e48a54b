"""`load`: every tensor of a file of any format, as a dict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from tensorpack._api.layout import Layout, checked_layout
from tensorpack._base.dtypes import Array
from tensorpack._base.errors import not_found
from tensorpack._base.notes import Note, warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions, name_of
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.batches import read_all
from tensorpack._tensor.core import Tensor
from tensorpack._tensor.transforms.cast import CastLog, cast_all, float_type
from tensorpack._tensor.transforms.quantized import scale_names


def load(
    path: Location,
    *,
    names: Iterable[str] | None = None,
    dtype: Any = None,
    layout: Literal["stored", "torch"] = "stored",
    flatten: Mapping[str, Sequence[int]] | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read all tensors, or those in `names`, in parallel, from a .tpk or any source format.

    Tied names get one array. `dtype` casts as in `read`. Whatever `pack` would note as lost
    or changed is given as a `TensorPackWarning`.

    `layout="torch"` gives the state dict of the same network in torch.nn, and `names` then has
    torch's names. `flatten` gives C, H and W for a layer that follows a flattened feature map.

    >>> tensorpack.load("model.onnx")["conv2.weight"].shape
    (6, 2, 3, 3)
    """
    if isinstance(names, str):
        names = [names]
    wanted = None if names is None else list(names)
    cast_to = None if dtype is None else float_type(dtype)
    arrangement = checked_layout(name_of(path), layout, flatten)
    cast_log = CastLog()
    notes: list[Note] = []
    options = SourceOptions(storage_options=storage_options, reads_all=names is None)
    with open_source(path, options) as source:
        if arrangement.name == "torch":
            tensors, notes = _state_dict(source, wanted, arrangement)
            if cast_to is not None:
                tensors = cast_all(tensors, cast_to, source.name, log=cast_log)
            arrays = read_all(tensors, source.file.workers)
        elif cast_to is None:
            arrays = source.arrays(wanted)
        else:
            scales = scale_names(source.listed)  # `wanted` may lack the quantized data
            tensors = cast_all(
                source.chosen(wanted), cast_to, source.name, log=cast_log, scales=scales
            )
            arrays = read_all(tensors, source.file.workers)
    warn_of(source.name, source.losses_among(wanted) + notes + cast_log.flushed_notes())
    return arrays


def _state_dict(
    source: Source, names: list[str] | None, layout: Layout
) -> tuple[dict[str, Tensor], list[Note]]:
    """The chosen tensors in torch's layout, and notes on those that may not be in it."""
    state_dict = layout.state_dict(source.name, source.listed, source.undecodable)
    tensors = {}
    for name in state_dict.tensors if names is None else names:
        error = state_dict.refusal_for(name)
        if error is not None:
            raise error
        if name not in state_dict.tensors:
            raise not_found(source.name, name, state_dict.tensors)
        tensors[name] = state_dict.tensors[name]
    return tensors, state_dict.doubts(tensors)
