"""joblib's arrays. The pickle has a wrapper for each, and the array's bytes follow the wrapper."""

import math
from typing import Any

from tensorpack._base.notes import Topic
from tensorpack._formats._shared.unpickling.machine import Cursor, load
from tensorpack._formats._shared.unpickling.ndarrays import array_record
from tensorpack._formats._shared.unpickling.numpy_records import element_size
from tensorpack._formats._shared.unpickling.records import Record, Span, fields_of, integers
from tensorpack._io.input import Input
from tensorpack._source.graph import Omitted
from tensorpack._source.source import Source

# These are the ends of the classes' names, since scikit-learn once had its own copy of joblib.
_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_OLD_WRAPPERS = ("joblib.numpy_pickle.NDArrayWrapper", "joblib.numpy_pickle.ZNDArrayWrapper")

_IN_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 array that an old joblib kept in a file beside this one",
    "Left out {count} arrays that an old joblib kept in files beside this one",
)


def array_of_wrapper(source: Source, file: Input, cursor: Cursor, record: Record) -> Any:
    """The array that a wrapper stands for, with the cursor moved past its bytes.

    Any other record comes back unchanged.
    """
    if record.name.endswith(_OLD_WRAPPERS):
        return Omitted(_IN_OTHER_FILES)
    if not record.name.endswith(_WRAPPER):
        return record
    fields = fields_of(record.state)
    size = element_size(fields["dtype"])
    if size is None:
        return load(source, cursor, file=file)  # An array of objects is a pickle of its own.

    start = cursor.tell()
    if fields.get("numpy_array_alignment_bytes") is not None:
        (padding,) = file.read(start, 1)
        start += 1 + padding
    shape = integers(fields["shape"])
    source.check_shape("a NumPy array", shape)
    data = Span(file, start, size * math.prod(shape))
    file.check_range(start, len(data))
    cursor.seek(start + len(data))
    return array_record(
        fields.get("subclass"), shape, fields["dtype"], fields["order"] == "F", data
    )
