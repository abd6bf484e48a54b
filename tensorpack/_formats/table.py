"""The one table of formats: their names, and how their files are known."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorpack._base.notes import Note

if TYPE_CHECKING:
    from tensorpack._formats._shared.outline import OutlineLayer
    from tensorpack._formats._shared.zip import Archive
    from tensorpack._io.input import Input
    from tensorpack._io.target import Target
    from tensorpack._source.source import Source, SourceOptions
    from tensorpack._tensor.core import Attrs, Tensor
    from tensorpack._tpk.tree.nodes import TreeNode

# Each writes the target atomically, and gives notes on what had to change.
Write: TypeAlias = "Callable[[Target, Mapping[str, Tensor], Attrs], list[Note]]"
# The last argument gives the Python value of a node.
WriteTree: TypeAlias = (
    "Callable[[Target, TreeNode, Mapping[str, Tensor], Callable[[TreeNode], Any]], list[Note]]"
)


@dataclass(frozen=True, eq=False, repr=False)
class Abilities:
    """What a format's room can do. Each room states this once, as its `ABILITIES`."""

    read: "Callable[[Source], None] | None" = None  # fills in a `Source`
    # In place of `read`, for a format that can answer from an index of its own.
    open: "Callable[[Input, SourceOptions], Source] | None" = None

    # A zip's name and first bytes say too little, so each zipped format is asked if it is its own.
    claims_zip: "Callable[[Archive], bool] | None" = None
    read_zip: "Callable[[Archive], None] | None" = None

    list_layers: "Callable[[Source], Iterable[OutlineLayer]] | None" = None  # for `info --layers`
    is_template: bool = False  # whether `unpack --into` may replace values where they lie
    write: "Write | None" = None  # for `unpack`
    write_tree: "WriteTree | None" = None  # for `unpack --tree`


@dataclass(frozen=True)
class Format:
    """One row of the table: what has to be known of a format before its room is imported."""

    name: str  # also its room's name, and the value of --format
    extensions: tuple[str, ...]  # tried only where the content has no signature
    target: str | None = None  # the extension that `unpack` writes it under; "" is a folder
    zipped: bool = False  # whether its files may be zip archives


FORMATS = {
    row.name: row
    for row in (
        Format("tpk", (".tpk",)),
        Format("onnx", (".onnx", ".pb")),
        Format("torch7", (".t7", ".net", ".th7")),
        Format("pytorch", (".pt", ".pth", ".ckpt"), target=".pt", zipped=True),
        Format("pt2", (".pt2",), zipped=True),
        Format("mxnet", (".params",), target=".params"),
        Format("safetensors", (".safetensors", ".index.json"), target=".safetensors"),
        Format("npy", (".npy",), target=""),
        Format("npz", (".npz",), target=".npz", zipped=True),
        Format("mat", (".mat",), target=".mat"),
        Format("gguf", (".gguf",)),
        Format("pickle", (".pkl", ".pickle", ".joblib", ".pdparams", ".pdopt")),
        Format("hdf5", (".h5", ".hdf5", ".hdf")),
        Format("keras", (".keras", ".weights.json"), zipped=True),
        Format("tensorflow", (".index",)),
        Format("tflite", (".tflite", ".lite")),
        Format("tfjs", ()),
        Format("flax", (".msgpack",)),
        Format("caffe", (".caffemodel", ".binaryproto", ".solverstate")),
        Format("dcp", ()),  # known by the whole name of one file in its folder
        Format("raw", ()),
    )
}


def abilities_of(format: str) -> Abilities:
    """What a format's room can do. The first call imports the room."""
    abilities: Abilities = import_module(f"{__package__}.{format}").ABILITIES
    return abilities


def format_by_extension(file: str) -> Format | None:
    """The format whose extension a file's name has."""
    lower_case = file.lower()
    return next((row for row in FORMATS.values() if lower_case.endswith(row.extensions)), None)


def extension_notes(file: str) -> list[Note]:
    """A warning, if a .tpk is being written under the extension of another format."""
    row = format_by_extension(file)
    if row is None or row.name == "tpk":
        return []
    message = (
        f"Warning: this file is a .tpk, although its extension says {row.name}, so other tools "
        "will not open it. 'tensorpack unpack' writes other formats"
    )
    return [Note("extension", message, (file,))]
