"""TensorFlow's checkpoints, frozen graphs and SavedModels.

- `checkpoint` reads PREFIX.index and its PREFIX.data-* shards, which a SavedModel has too. `table`
  reads the index and checks the CRC-32Cs, and `bundle` makes a tensor of each entry in it.
- `graph` finds the constants of a frozen graph or of a SavedModel, and `constants` their values.
- `types` has the element types and the shapes that both use.

Field numbers are those of TensorFlow's .proto files.
"""

from tensorpack._base.signatures import SAVED_MODEL, TENSORFLOW_GRAPH, identify
from tensorpack._formats.table import Abilities
from tensorpack._formats.tensorflow.checkpoint import add_checkpoint
from tensorpack._formats.tensorflow.graph import add_frozen_graph, add_saved_model
from tensorpack._source.source import Source

_FIRST_NODE = b"\n"


def read(source: Source) -> None:
    head = source.file.head()
    signature = identify(head)
    if signature is SAVED_MODEL:
        add_saved_model(source)
    elif signature is TENSORFLOW_GRAPH or (signature is None and head.startswith(_FIRST_NODE)):
        add_frozen_graph(source)
    else:
        add_checkpoint(source, source.file)


ABILITIES = Abilities(read=read)
