"""A state dict that `paddle.save` wrote, as `paddle.load` would give it."""

from typing import Any

from tensorpack._formats._shared.unpickling.ndarrays import as_paddle_means_it
from tensorpack._formats._shared.unpickling.numpy_records import array_of
from tensorpack._formats._shared.unpickling.records import Record, as_bytes, fields_of, integers
from tensorpack._source.source import Source

_NAME_TABLE = "StructuredToParameterName@@"
# With protocols 2 and 3, an array of over 1 GiB is cut into flat pieces, which this key lists.
_PIECES_TABLE = "UnpackBigParamInfor@@"
_EXTENSIONS = (".pdparams", ".pdopt")


def mend_state_dict(source: Source, value: Any) -> None:
    """If a pickle's value is one of Paddle's, give its arrays their true types and shapes."""
    fields = fields_of(value)
    is_marked = _NAME_TABLE in fields or _PIECES_TABLE in fields
    if not fields or not (is_marked or source.name.lower().endswith(_EXTENSIONS)):
        return
    used_up = {_PIECES_TABLE}
    joined = []
    for name, entry in fields_of(fields.get(_PIECES_TABLE)).items():
        pieces = fields_of(entry)["slices"]
        shape = integers(fields_of(entry)["OriginShape"])
        if not used_up.isdisjoint(pieces) or len(set(pieces)) < len(pieces):
            raise ValueError("a piece of an array is listed twice")
        used_up.update(pieces)
        joined.append((name, _joined(source, [fields[piece] for piece in pieces], shape)))
    others = [pair for pair in value.pairs if type(pair[0]) is not str or pair[0] not in used_up]
    value.pairs = [(key, as_paddle_means_it(source, item)) for key, item in others + joined]


def _joined(source: Source, pieces: list[Any], shape: tuple[int, ...]) -> Record:
    """The first piece's record, with the shape and the bytes of the whole array."""
    found = [array_of(source, piece) for piece in pieces]
    arrays = [array for array, _ in filter(None, found)]
    if len(arrays) < len(pieces) or len({array.dtype for array in arrays}) != 1:
        raise ValueError("the pieces of an array are not arrays of one type")
    source.count_output(sum(len(array.data) for array in arrays))
    version, _shape, dtype, _by_column, _data = pieces[0].state
    data = b"".join(as_bytes(array.data) for array in arrays)
    return Record(pieces[0].maker, pieces[0].args, (version, shape, dtype, False, data))
