"""TensorFlow's checkpoints, which a SavedModel has too: PREFIX.index and its PREFIX.data-* shards.

- `table` reads the index, which is a sorted table of keys and values.
- `bundle` turns the entry that a key has there into a tensor, whose bytes are in a shard.
- `slices` joins a variable that was saved in parts.
- `crc` checks the CRC-32C that the index has for each of its blocks and for each tensor.

Field numbers are those of TensorFlow's tensor_bundle.proto and the files that it imports.
"""

from tensorpack._base.errors import import_extra
from tensorpack._base.notes import Topic
from tensorpack._formats._shared.protobuf.message import Message
from tensorpack._formats.table import Abilities
from tensorpack._formats.tensorflow.bundle import Bundle, element_type
from tensorpack._formats.tensorflow.slices import SLICE_KEY_START, is_sliced, join_slices
from tensorpack._formats.tensorflow.table import read_table
from tensorpack._source.source import Source

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OBJECT_GRAPH_KEY = b"_CHECKPOINTABLE_OBJECT_GRAPH"

_OBJECT_GRAPH = Topic(
    "scratch",
    "Left out TensorFlow's record of which object holds which variable (--all keeps it)",
    "Left out {count} records of which object holds which variable (--all keeps them)",
)
_OTHER_TYPE = Topic(
    "left_out",
    "Left out 1 value of a type that a .tpk cannot hold, such as an iterator's state",
    "Left out {count} values of types that a .tpk cannot hold, such as an iterator's state",
)
_STRAY_SLICE = Topic(
    "left_out",
    "Left out 1 slice that belongs to no variable",
    "Left out {count} slices that belong to no variable",
)


def read(source: Source) -> None:
    import_extra("google_crc32c", "tensorflow", "reading a TensorFlow checkpoint", source.name)
    table = read_table(source)
    _, header = next(table, (b"", None))
    bundle = Bundle(source, header)

    unused_slices: dict[bytes, Message] = {}
    for key, entry in table:
        name = key.decode(errors="surrogateescape").replace(_VALUE_SUFFIX, "")
        if key.startswith(SLICE_KEY_START):  # These sort before the variables that they make up.
            unused_slices[key] = entry
        elif key == _OBJECT_GRAPH_KEY and not source.options.all:
            source.report(_OBJECT_GRAPH, name)
        elif element_type(entry) is None:
            source.report(_OTHER_TYPE, name)
        elif is_sliced(entry):
            source.add(name, join_slices(bundle, name, key, entry, unused_slices))
        else:
            source.add(name, bundle.tensor(name, entry))
    for key in unused_slices:
        source.report(_STRAY_SLICE, repr(key))


ABILITIES = Abilities(read=read)
