"""The one table of formats: their names, and how their files are known."""

from dataclasses import dataclass

from tensorpack._base.notes import Note


@dataclass(frozen=True)
class Format:
    """One row of the table."""

    name: str  # also its module's name, and the value of --format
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
        Format("caffe", (".caffemodel",)),
        Format("dcp", ()),  # known by the whole name of one file in its folder
        Format("raw", ()),
    )
}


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
