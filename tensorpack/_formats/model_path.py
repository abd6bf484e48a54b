"""Which file a path or a URL stands for, where it names a model: a folder, or a prefix."""

import os
import re
from collections.abc import Callable

from tensorpack._base.checksum import crc32
from tensorpack._base.errors import FolderError, MissingFileError, refusal, refusal_of_type
from tensorpack._base.notes import Topic
from tensorpack._base.signatures import RANK_FILE_NAME, STOCK_RANK_FILE_NAME
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location, StorageOptions, is_url, open_input
from tensorpack._source.source import Source
from tensorpack._tpk.layout.rules import read_index

# TensorFlow keeps the name of a folder's latest checkpoint on the first line of this file.
_CHECKPOINT_STATE = "checkpoint"
_LATEST_CHECKPOINT = re.compile(rb'model_checkpoint_path:\s*"([^"\n]*)"')
_OCTAL_ESCAPE = re.compile(rb"\\([23][0-7]{2})")  # of a byte outside ASCII
_LONGEST_STATE_LINE = 8192

# The file that lists a distributed checkpoint: tensorpack's own, and that of torch's writer.
MANIFEST_NAME = "dcp-manifest.tpk"
STOCK_LISTING = ".metadata"
_CHECKPOINT_LISTINGS = (MANIFEST_NAME, STOCK_LISTING)
REPLACED_STOCK_KEY = "replaces_metadata_crc"  # in the manifest's metadata
_FILES_OF_RANKS = ("rank-*.tpk", "*.distcp")

_NPY_FILES = "*.npy"
_CHECKPOINT_INDEXES = "*.index"
# For each kind of model in a folder, the file that stands for it. The first that is there wins.
_MODEL_FILES = (
    "*.safetensors.index.json",
    "*.safetensors",
    "*.bin.index.json",
    "*pytorch_model*.bin",
    "adapter_model.bin",
    "saved_model.pb",
    "variables/variables.index",
    "model.weights.json",
    "model.weights.h5",
    "tf_model.h5",
    _CHECKPOINT_INDEXES,
    _NPY_FILES,
    "*.onnx",
    "onnx/model.onnx",
    "*.gguf",
    "*.msgpack.index.json",
    "*.msgpack",
    "*.pt2",
    "*.tflite",
    "model.json",
    "*weights_manifest.json",
)
_SHARD = re.compile(
    r"(?P<stem>.+)-\d+-of-0*(?P<count>\d+)(?P<extension>\.safetensors|\.bin|\.msgpack)"
)
_INDEX = ".index.json"  # what an index adds to the name of the whole file
_USUAL_WHOLE = "model.safetensors"
_PACKED_MODEL = "model.tpk"
_NAMES_SHOWN = 3

# Says whether two forms of a model, by their locations, are both usable and yet differ.
Disagree = Callable[[str, str], bool]


def open_model(where: Location, storage_options: StorageOptions, disagree: Disagree) -> Input:
    """Open a file, or the file that `where` stands for. A folder of .npy files gives itself."""
    if isinstance(where, str | os.PathLike) and not is_url(where):
        index = f"{os.fsdecode(where)}.index"
        if not os.path.lexists(where) and os.path.isfile(index):
            return open_input(index)  # The path is the prefix of a TensorFlow checkpoint.
    try:
        return open_input(where, storage_options)
    except FolderError as error:
        folder = Folder(error.location, storage_options)
    model = _model_in(folder, disagree)
    model.neighbours = folder.names
    return model


def _model_in(folder: Folder, disagree: Disagree) -> Input:
    storage_options = folder.storage_options
    listing = checkpoint_listing(folder)
    if listing is not None:
        return open_input(listing, storage_options)
    for pattern in _MODEL_FILES:
        found = _models_matching(folder, pattern)
        if pattern == _CHECKPOINT_INDEXES and found:
            found = _only_the_latest(folder, found)
        if found and pattern == _NPY_FILES:
            return folder
        if found:
            chosen = _the_one_model(folder, found)
            whole = chosen.removesuffix(_INDEX)
            if whole != chosen and whole in folder.names:
                chosen = _unless_stale(folder, whole, chosen, disagree)
            if _PACKED_MODEL in folder.names:
                chosen = _unless_stale(folder, chosen, _PACKED_MODEL, disagree)
            return folder.open(chosen)
    if _PACKED_MODEL in folder.names:
        return folder.open(_PACKED_MODEL)
    refuse_unfinished_checkpoint(folder)
    _only_the_latest(folder, [])
    cause = "this is a folder, with no model that tensorpack knows by its name"
    raise refusal("bad_argument", folder.name, cause, "Give the path of one file.")


def _models_matching(folder: Folder, pattern: str) -> list[str]:
    """The files that match, less the shards that a whole file has replaced."""
    found = [name for name in folder.matching(pattern) if _whole_of(name) not in folder.names]
    if pattern == _MODEL_FILES[0] and found and _USUAL_WHOLE + _INDEX not in found:
        found += folder.matching(_USUAL_WHOLE)  # `from_pretrained` would not look at those indexes.
    return found


def _whole_of(name: str) -> str | None:
    shard = _SHARD.fullmatch(name)
    return None if shard is None else shard["stem"] + shard["extension"]


def _unless_stale(folder: Folder, usual: str, other: str, disagree: Disagree) -> str:
    """Of two forms of a model, the one that `from_pretrained` loads. But not if it may be stale."""
    usual_time = folder.time_of_change(usual)
    other_time = folder.time_of_change(other)
    is_newer = usual_time is not None and other_time is not None and usual_time >= other_time
    if not is_newer and disagree(folder.location_of(usual), folder.location_of(other)):
        cause = (
            f"{usual} and {other} stand for different weights, and from_pretrained would load "
            "the first although the second may be newer"
        )
        advice = "Remove the older of the two, or give the path of one."
        raise refusal("bad_argument", folder.name, cause, advice)
    return usual


def checkpoint_listing(folder: Folder) -> str | None:
    """Where the file that lists the folder's distributed checkpoint is, if there is one."""
    found = [name for name in _CHECKPOINT_LISTINGS if name in folder.names]
    if len(found) > 1 and not _manifest_is_newer(folder):
        cause = (
            f"this folder has two distributed checkpoints, listed by {' and '.join(found)}, "
            "and nothing says which is newer"
        )
        advice = "Remove the older one's listing, or give the path of one of those files."
        raise refusal("bad_argument", folder.name, cause, advice)
    return folder.location_of(found[0]) if found else None


def stock_checksum(listing: Input) -> int:
    """What tells one save by torch's writer from another."""
    return crc32(listing.read(0, listing.size))


def _manifest_is_newer(folder: Folder) -> bool:
    """Whether our writer was stopped after its commit, and before it removed torch's listing."""
    with folder.open(MANIFEST_NAME) as manifest, folder.open(STOCK_LISTING) as stock:
        replaced = read_index(manifest).attributes(None).get(REPLACED_STOCK_KEY)
        return replaced is not None and replaced == stock_checksum(stock)


def is_checkpoint_listing(file: Input) -> bool:
    return os.path.basename(file.name) in _CHECKPOINT_LISTINGS


def refuse_unfinished_checkpoint(folder: Folder) -> None:
    """Explain a folder that has the files of some ranks, and no file that lists them."""
    if folder.matching("__*.metadata"):
        cause = "each rank saved this checkpoint by itself, with use_collectives=False"
        advice = "Load it with torch, and save it without that option."
        raise refusal("unsupported", folder.name, cause, advice)
    for pattern, listing in zip(_FILES_OF_RANKS, _CHECKPOINT_LISTINGS, strict=True):
        if folder.matching(pattern):
            cause = f"this folder has parts of a distributed checkpoint, but no {listing}"
            advice = "Its save or its copy did not finish. Use an earlier checkpoint."
            raise refusal_of_type(MissingFileError, "io", folder.name, cause, advice)


def _the_one_model(folder: Folder, found: list[str]) -> str:
    """Choose among a folder's files of one kind, or refuse to guess."""
    for name in found:
        _refuse_shard(folder, name)
    models = [name for name in found if not _is_variant(name, found)]
    if len(models) == 1:
        return models[0]
    shown = ", ".join(repr(name) for name in found[:_NAMES_SHOWN])
    cause = f"this is a folder, with {len(found)} models, among them {shown}"
    raise refusal("bad_argument", folder.name, cause, "Give the path of one file.")


def _refuse_shard(folder: Folder, name: str) -> None:
    """A shard is only looked at if the folder has no index, and it is only a part of its model."""
    shard = _SHARD.fullmatch(name)
    if shard is None or shard["count"] == "1":
        return
    index = f"{shard['stem']}{shard['extension']}.index.json"
    cause = f"this folder has the shard {name!r}, but its index {index!r} is missing"
    advice = "Copy the index into the folder, or give the path of one shard."
    raise refusal_of_type(MissingFileError, "bad_argument", folder.name, cause, advice)


def _is_variant(name: str, names: list[str]) -> bool:
    """Whether a file is a lesser copy of another, as model.fp16.safetensors is on the Hub."""
    stem, *middle, extension = name.split(".")
    return middle in (["fp16"], ["bf16"]) and f"{stem}.{extension}" in names


def _only_the_latest(folder: Folder, indexes: list[str]) -> list[str]:
    """An older checkpoint must not pass for the one that the folder calls its latest."""
    latest = _latest_checkpoint(folder)
    if latest is None:
        return indexes
    if latest not in indexes:
        cause = f"the file 'checkpoint' calls {latest!r:.200} the latest, and that is missing"
        advice = "Copy it into the folder, or give the path of the checkpoint that you want."
        raise refusal_of_type(MissingFileError, "io", folder.name, cause, advice)
    return [latest]


def _latest_checkpoint(folder: Folder) -> str | None:
    """The index of the checkpoint that TensorFlow saved last, if the folder says which that is."""
    location = folder.location_of(_CHECKPOINT_STATE)
    if _CHECKPOINT_STATE not in folder.names or os.path.isdir(location):
        return None
    with folder.open(_CHECKPOINT_STATE) as state:
        match = _LATEST_CHECKPOINT.match(state.head(_LONGEST_STATE_LINE))
    if match is None:
        return None
    # The path may be that of the machine that trained the model, so only its last part counts.
    path = _OCTAL_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), match[1])
    prefix = re.split(rb"[/\\]", path)[-1]
    return f"{prefix.decode(errors='replace')}.index"


# What a source lacks of the larger thing that it is a part of.

_ONE_SHARD = Topic(
    "left_out",
    "Left out the other shards of the model (give its index or its folder, to read all)",
    "Left out the other shards of {count} models",
)
_OTHER_FILES = Topic(
    "left_out",
    "Left out 1 other file of the folder (give its own path, to read it)",
    "Left out {count} other files of the folder (give their own paths, to read them)",
)
_HOLDS_STATE = re.compile(
    r".+\.(pt|pth|bin|pkl|ckpt|safetensors)|trainer_state\.json|global_step\d+"
)
# A repository often has the same model in other forms, and the arguments that it was trained with.
_NO_FURTHER_STATE = re.compile(
    r"((diffusion_)?pytorch_|openvino_)?model(\.\w+)?(-\d+-of-\d+)?\.\w+|consolidated.*|training_args\.bin"
)


def report_missing_parts(source: Source) -> None:
    """Report the rest of a model that one shard was taken from, or of a folder."""
    name = os.path.basename(source.name)
    shard = _SHARD.fullmatch(name)
    is_of_a_rank = RANK_FILE_NAME.fullmatch(name) or STOCK_RANK_FILE_NAME.fullmatch(name)
    if is_of_a_rank or (shard is not None and shard["count"] != "1"):
        source.report(_ONE_SHARD, name)
    if isinstance(source.file, Folder):  # Its reader reports every file that it does not read.
        return
    read_names = {os.path.basename(file.name) for file in source.inputs}
    for other in filter(_HOLDS_STATE.fullmatch, source.file.neighbours):
        if other not in read_names and other[0] != "." and not _NO_FURTHER_STATE.fullmatch(other):
            source.report(_OTHER_FILES, other)
