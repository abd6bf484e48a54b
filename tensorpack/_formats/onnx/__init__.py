"""ONNX models and lone tensors (docs/sources/onnx.md).

A model is read in these steps:

1. `skeleton` parses the file with the classes of `schema`, and leaves large values on disk.
2. `graph` links the nodes, and has `tensors` make a lazy tensor of each stored value.
3. `layers` and `quantization` work out what each tensor is. They follow the links with `tracing`,
   `recurrent` helps with LSTM, GRU and RNN nodes, and `flattening` with linear layers.
4. `aliases` recovers the names that an exporter replaced, and `layer_names` names other layers.
5. `source` runs those steps, and adds the result to the `Source`.

`into` goes the other way: it writes a copy of a model, with the new values that `edits` finds.
`output` streams any model's values into its file. `outline` lists a model's layers.
"""

from tensorpack._formats.onnx.outline import list_layers
from tensorpack._formats.onnx.source import list_tensors
from tensorpack._formats.table import Abilities
from tensorpack._source.source import Source


def read(source: Source) -> None:
    list_tensors(source)


ABILITIES = Abilities(read=read, list_layers=list_layers)
