"""Open a file of any format: tell which format it is, and have that format's room read it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tensorpack._base.errors import (
    MissingFileError,
    TensorPackError,
    dump_advice,
    refusal,
    reworded,
)
from tensorpack._base.signatures import (
    HDF5_MAGIC,
    TENSORFLOW_DATA,
    TENSORFLOW_DATA_NAME,
    Signature,
    check_transfer,
    identify,
    identify_by_name,
    resembles_tpk,
)
from tensorpack._formats.model_path import is_checkpoint_listing, open_model, report_missing_parts
from tensorpack._formats.table import FORMATS, abilities_of, format_by_extension
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.locate import Location
from tensorpack._io.temporary import is_temporary
from tensorpack._source.collector import collector_paused
from tensorpack._source.nested import finish_tree
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.chunks import are_identical

if TYPE_CHECKING:
    from tensorpack._formats._shared.zip import Archive

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty archive
_SHORTEST_LONG_USER_BLOCK = 2048  # `identify` itself sees past a shorter block.


def open_source(where: Location, options: SourceOptions | None = None) -> Source:
    """Open a file of any format. Use the result in a `with` statement."""
    options = options or SourceOptions()
    source = read_source(open_file(where, options), options)
    report_missing_parts(source)
    return source


def open_file(where: Location, options: SourceOptions) -> Input:
    """Open a path, a URL or a file object. A folder or a prefix stands for its model."""
    disagree = partial(_disagree, SourceOptions(storage_options=options.storage_options))
    return open_model(where, options.storage_options, disagree)


def _disagree(options: SourceOptions, whole: str, index: str) -> bool:
    try:
        sharded = open_source(index, options)
    except MissingFileError:  # transformers leaves the index when it removes the shards.
        return False
    with sharded, open_source(whole, options) as unsharded:
        # An index of staged shards takes over only once its writer has removed the whole file.
        if any(is_temporary(Path(file.name).parent.name) for file in sharded.inputs[1:]):
            return False
        first, second = sharded.tensors, unsharded.tensors
        return first.keys() != second.keys() or not all(
            are_identical(first[name], second[name]) for name in first
        )


def read_source(file: Input, options: SourceOptions) -> Source:
    """List the content of an open file, which the result then owns."""
    with ExitStack() as unless_read:
        unless_read.enter_context(file)
        format = "raw" if options.raw else detect(file, options.format)
        abilities = abilities_of(format)
        source = unless_read.enter_context((abilities.open or Source)(file, options))
        source.format = format
        if abilities.read is not None:
            with collector_paused():
                _fill_from_one_version(source, abilities.read)
                finish_tree(source)
        unless_read.pop_all()
    return source


def _fill_from_one_version(source: Source, read: Callable[[Source], None]) -> None:
    """Refuse a listing that was replaced while the files that it names were being opened."""
    try:
        _fill(source, read)
    except TensorPackError:
        if source.opens_other_files:
            source.file.check_not_replaced()
        raise
    if source.opens_other_files:
        source.file.check_not_replaced()


def _fill(source: Source, read: Callable[[Source], None]) -> None:
    try:
        if FORMATS[source.format].zipped and source.file.head(4) in _ZIP_STARTS:
            _read_zip(source)
        else:
            read(source)
    except TensorPackError as error:
        if error.code not in ("bad_source", "wrong_format") or not _chosen_by_extension(source):
            raise
        # Dumps are often given a model's extension.
        hint = dump_advice(source.name)
        advice = f"{error.advice.removesuffix(hint).rstrip()} {hint}".lstrip()
        raise reworded(error, advice=advice) from error


def _read_zip(source: Source) -> None:
    """Read each zip in the file as whatever its members show it to be."""
    from tensorpack._formats._shared.zip import open_archives

    for archive in open_archives(source):
        source.format = _format_of_zip(archive)
        read_zip = abilities_of(source.format).read_zip
        assert read_zip is not None
        read_zip(archive)


def format_of_content(source: Source) -> str:
    """The format of a source that has not been read. A zip is known by its members."""
    format = detect(source.file)
    if not FORMATS[format].zipped or source.file.head(4) not in _ZIP_STARTS:
        return format

    from tensorpack._formats._shared.zip import open_archives

    return _format_of_zip(open_archives(source)[-1])


def _format_of_zip(archive: "Archive") -> str:
    for row in FORMATS.values():
        claims = abilities_of(row.name).claims_zip if row.zipped else None
        if claims is not None and claims(archive):
            return row.name
    # PyTorch's reader refuses a zip that no format claims, and says what it seems to be.
    return "pytorch"


def _chosen_by_extension(source: Source) -> bool:
    """Whether nothing but the file's extension speaks for its format."""
    named_by_user = source.options.format or source.options.raw
    return not named_by_user and identify_file(source.file) is None


def identify_file(file: Input) -> Signature | None:
    """The kind of a file, including the two kinds that its first bytes do not show."""
    if TENSORFLOW_DATA_NAME.search(file.name):
        return TENSORFLOW_DATA
    signature = identify(file.head())
    if signature is None and _has_long_user_block(file):
        return identify(HDF5_MAGIC)
    return signature


def _has_long_user_block(file: Input) -> bool:
    """Whether HDF5's magic follows a block of other content, whose size is a power of two."""
    offset = _SHORTEST_LONG_USER_BLOCK
    while offset + len(HDF5_MAGIC) <= file.size:
        if bytes(file.read(offset, len(HDF5_MAGIC))) == HDF5_MAGIC:
            return True
        offset *= 2
    return False


def detect(file: Input, given: str | None = None) -> str:
    """A file's format: the one given, or by its content, or else by its extension."""
    if isinstance(file, Folder):
        return "npy"
    head = file.head()
    if given is not None and (given not in FORMATS or given == "raw"):
        known = ", ".join(name for name in FORMATS if name != "raw")
        advice = f"Use one of {known}, or --raw for a headerless dump."
        raise refusal("bad_argument", file.name, f"{given!r} is not a format", advice)
    signature = identify_file(file)
    # HDF5's user block and TensorFlow's values may be anything, zeros included.
    if signature is None or (signature.format != "hdf5" and signature is not TENSORFLOW_DATA):
        check_transfer(file.name, head)
    if given is not None:
        return given
    if is_checkpoint_listing(file):
        return "dcp"
    if resembles_tpk(head):
        return "tpk"
    signature = signature or identify_by_name(file.name, head)
    is_known_source = signature is not None and signature.format is not None
    if not is_known_source and _is_compressed_pickle(file):
        return "pickle"
    if signature is not None:
        if signature.format is None:
            cause = f"this is {signature.title}, which tensorpack does not read"
            raise refusal("wrong_format", file.name, cause, signature.advice)
        return signature.format
    row = format_by_extension(file.name)
    if row is None:
        advice = f"Name its format with --format. {dump_advice(file.name)}"
        cause = "this is not a format that tensorpack knows"
        raise refusal("wrong_format", file.name, cause, advice)
    return row.name


def _is_compressed_pickle(file: Input) -> bool:
    from tensorpack._formats.pickle import is_compressed_pickle

    return is_compressed_pickle(file)
