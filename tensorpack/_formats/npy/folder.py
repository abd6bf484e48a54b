"""Read a folder of .npy files, such as `unpack` writes."""

from tensorpack._base.errors import TensorPackError, reworded
from tensorpack._base.notes import Topic
from tensorpack._base.signature_checks import check_transfer
from tensorpack._formats.npy.file_names import name_of_stem
from tensorpack._formats.npy.source import add_file
from tensorpack._io.folder import Folder
from tensorpack._source.source import Source

_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 entry of the folder that is no .npy file",
    "Left out {count} entries of the folder that are no .npy files",
)


def read_folder(source: Source, folder: Folder) -> None:
    """Add each array under the name of its file, in the order of those names."""
    array_files = set(folder.matching("*.npy"))
    for file_name in folder.names:
        if file_name not in array_files:
            source.report(_OTHER_FILES, file_name)
            continue
        file = source.open_beside(file_name)
        check_transfer(file.name, file.head())
        try:
            add_file(source, file, name_of_stem(file_name.removesuffix(".npy")))
        except TensorPackError as error:
            raise reworded(error, file=file.name) from error
