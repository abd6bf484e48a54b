"""`load`: every tensor of a file of any format, as a dict."""

from collections.abc import Iterable
from typing import Any

from tensorpack._base.dtypes import Array
from tensorpack._base.notes import warn_of
from tensorpack._formats.opening import open_source
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._source.source import SourceOptions
from tensorpack._tensor.batches import read_all
from tensorpack._tensor.transforms.cast import CastLog, cast_all, float_type
from tensorpack._tensor.transforms.quantized import scale_names


def load(
    path: Location,
    *,
    names: Iterable[str] | None = None,
    dtype: Any = None,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read all tensors, or those in `names`, in parallel, from a .tpk or any source format.

    Tied names get one array. `dtype` casts as in `read`. Whatever `pack` would note as lost
    or changed is given as a `TensorPackWarning`.

    >>> tensorpack.load("model.onnx")["conv2.weight"].shape
    (6, 2, 3, 3)
    """
    if isinstance(names, str):
        names = [names]
    wanted = None if names is None else list(names)
    cast_to = None if dtype is None else float_type(dtype)
    cast_log = CastLog()
    options = SourceOptions(storage_options=storage_options, reads_all=names is None)
    with open_source(path, options) as source:
        if cast_to is None:
            arrays = source.arrays(wanted)
        else:
            scales = scale_names(source.listed)  # `wanted` may lack the quantized data
            tensors = cast_all(
                source.chosen(wanted), cast_to, source.name, log=cast_log, scales=scales
            )
            arrays = read_all(tensors, source.file.workers)
    warn_of(source.name, source.losses_among(wanted) + cast_log.flushed_notes())
    return arrays
