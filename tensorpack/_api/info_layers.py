"""`info --layers`: a network's modules, with their settings and wiring.

An outline only reports what the file says, so it needs to know no class and no operator.

- `layer` has the records that make up an outline.
- `torch7`, `pytorch`, `onnx` and `mxnet` each have a `layers(source)` that lists one format's.
- `nested` is the walk that the first two share, whose modules hold one another.
"""

from importlib import import_module

from tensorpack._formats._shared.outline import Outline
from tensorpack._formats.opening import detect, open_file
from tensorpack._io.input import Input
from tensorpack._io.locate import Location
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source

# The module here that lists the layers of each format.
_LISTERS = {
    "torch7": "torch7",
    "pytorch": "pytorch",
    "pickle": "pytorch",
    "onnx": "onnx",
    "mxnet": "mxnet",
}
_ADVICE = (
    "--layers needs a Torch7 network, an ONNX model, a whole PyTorch module or an MXNet symbol. "
    "Leave it out to list the tensors."
)


def outline(path: Location) -> Outline:
    """The layers of the network in a file. A file with none is refused."""
    options = SourceOptions()
    with Source(open_file(path, options), options) as source:
        source.format = "mxnet" if _is_symbol(source.file) else detect(source.file)
        if source.format not in _LISTERS:
            cause = f"tensorpack reads no layers from the format {source.format}"
            raise source.error(cause, "unsupported", _ADVICE)
        lister = import_module(f"tensorpack._formats.{_LISTERS[source.format]}.outline")
        layers = tuple(lister.layers(source))
        if not layers:
            raise source.error("this file holds no network", "unsupported", _ADVICE)
        return Outline(source.format, layers)


def _is_symbol(file: Input) -> bool:
    """Whether a file is MXNet's graph, which is no source of tensors and so has no signature."""
    head = file.head()
    return head.lstrip().startswith(b"{") and b'"nodes"' in head
