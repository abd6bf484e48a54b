"""`info --layers`: a network's modules, with their settings and wiring.

An outline only reports what the file says, so it needs to know no class and no operator.
"""

from tensorpack._formats._shared.outline import Outline
from tensorpack._formats.opening import detect, open_file
from tensorpack._formats.table import abilities_of
from tensorpack._io.input import Input
from tensorpack._io.locate import Location
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source

_ADVICE = (
    "--layers needs a Torch7 network, an ONNX model, a whole PyTorch module or an MXNet symbol. "
    "Leave it out to list the tensors."
)


def outline_of(path: Location) -> Outline:
    """The layers of the network in a file. A file with none is refused."""
    options = SourceOptions()
    with Source(open_file(path, options), options) as source:
        source.format = "mxnet" if _is_symbol(source.file) else detect(source.file)
        list_layers = abilities_of(source.format).list_layers
        if list_layers is None:
            cause = f"tensorpack reads no layers from the format {source.format}"
            raise source.error(cause, "unsupported", _ADVICE)
        layers = tuple(list_layers(source))
        if not layers:
            raise source.error("this file holds no network", "unsupported", _ADVICE)
        return Outline(source.format, layers)


def _is_symbol(file: Input) -> bool:
    """Whether a file is MXNet's graph, which is no source of tensors and so has no signature."""
    head = file.head()
    return head.lstrip().startswith(b"{") and b'"nodes"' in head
