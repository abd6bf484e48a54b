"""A folder that torch's own `FileSystemWriter` wrote, as a source. Nothing in it is run.

`.metadata` is a pickle that gives a range of a `.distcp` file for each piece and each plain value.
Each range is a whole file of `torch.save`, and so a zip with CRCs, which torch does not check.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tensorpack._base.errors import TensorPackError, refusal
from tensorpack._base.signatures import identify
from tensorpack._formats._shared.unpickling.machine import Cursor, load
from tensorpack._formats._shared.unpickling.records import (
    Record,
    fields_of,
    integers,
    name_of,
    pairs_of,
)
from tensorpack._formats._shared.zip import open_only_archive
from tensorpack._formats.dcp.items import (
    Item,
    Steps,
    check_no_overlap,
    joined_parts,
    nested,
    whole_tensor,
)
from tensorpack._formats.pytorch import dense, zipped
from tensorpack._formats.pytorch.describe import add_value
from tensorpack._formats.pytorch.storages import checked_count, dtype_for
from tensorpack._io.input import Input
from tensorpack._source.graph import Branch
from tensorpack._source.source import Source
from tensorpack._tensor.core import Shape, Tensor
from tensorpack._tensor.pieces import misfit

_METADATA_CLASS = "checkpoint.metadata.Metadata"  # the package around it has moved
_PIECES_KEPT_OPEN = 4096
_BYTES_FOR_A_PIECE = 1000  # roughly, in memory
_COPY_AGAIN = "Copy the checkpoint's folder again."
_SAVE_AGAIN = "Load it with torch, and save it without that."


class _Range(Input):
    """The bytes of one piece or plain value, as a file of their own."""

    def __init__(self, file: Input, offset: int, size: int) -> None:
        file.check_range(offset, size)
        self.name = file.name
        self.size = size
        self._file = file
        self._offset = offset

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        self._file.read_into(self._offset + offset, buffer)
        return len(buffer)


@dataclass(frozen=True)
class _Listing:
    items: list[Item]  # the first column of their pieces is a position in `ranges`
    ranges: list[_Range]


def read(source: Source) -> None:
    listing = _read_listing(source)
    # Opening a piece reads all of it, for its CRC. So that waits until its values are wanted.
    open_piece = lru_cache(_PIECES_KEPT_OPEN)(partial(_open_piece, source))

    def piece(item: Item, number: int) -> Tensor:
        file = listing.ranges[item.files.item(number)]
        return open_piece(file, item.key, item.torch_type, tuple(item.sizes[number].tolist()))

    def value(item: Item) -> Any:
        files = [listing.ranges[position] for position in item.files.tolist()]
        if item.torch_type is None:
            return _saved_value(source, files[0], item.key)
        torch_type = _stored_type(source, listing, item)
        if torch_type is None:
            return joined_parts(item, [_saved_value(source, file, item.key) for file in files])
        stored = replace(item, torch_type=torch_type)
        return whole_tensor(source, stored, partial(piece, stored))

    add_value(source, "", nested(source, ((item, value(item)) for item in listing.items)))


def verify(source: Source) -> None:
    """Check the CRCs of every piece and plain value. `.metadata` itself has no checksum."""
    listing = _read_listing(source)
    check_no_overlap(source, listing.items)
    for item in listing.items:
        torch_type = item.torch_type and _stored_type(source, listing, item)
        for position, sizes in zip(item.files.tolist(), item.sizes.tolist(), strict=True):
            file = listing.ranges[position]
            if torch_type is None:
                _saved_value(source, file, item.key)
            else:
                _open_piece(source, file, item.key, torch_type, tuple(sizes))


def _stored_type(source: Source, listing: _Listing, item: Item) -> str | None:
    """The type of a tensor's pieces, or None if each is several tensors, as a quantized one is.

    A planner may cast a tensor as it hands it over, and `.metadata` then has the type from before.
    """
    if not len(item.pieces):
        return item.torch_type
    file = listing.ranges[item.files.item(0)]
    try:
        record = _saved_value(source, file, item.key, verify=False).edges[0].child
        with _blaming(file, item.key):
            return dense.element_type(Source(file, source.options), record)
    except TensorPackError as error:
        if error.code != "damaged_tensor":
            raise
        return item.torch_type  # Reading its values raises the damage, which blocks no other item.


def _saved_value(source: Source, file: _Range, key: str, verify: bool = True) -> Branch:
    """What `torch.save` wrote to a range, by default with all its CRCs checked."""
    with _blaming(file, key):
        # A source of its own names the range's file in errors, and is freed with the value.
        archive = open_only_archive(Source(file, source.options), file)
        if archive is None or zipped.top_folder(archive) is None:
            raise ValueError("it is not what torch.save writes")
        saved = zipped.SavedZip(archive)
        if verify:
            for member in archive.members.values():
                member.verify()
        return saved.content()


def _open_piece(source: Source, file: _Range, key: str, torch_type: str, sizes: Shape) -> Tensor:
    record = _saved_value(source, file, key).edges[0].child
    with _blaming(file, key):
        tensor = dense.stored_elements(Source(file, source.options), record)
        if tensor.shape != sizes or tensor.dtype is not dtype_for(torch_type):
            raise ValueError(
                "a piece has another type than the first, or another shape than is listed"
            )
    return tensor


@contextmanager
def _blaming(file: _Range, key: str) -> Iterator[None]:
    """Name the file and the item in any error that the range's content causes."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        reason = str(error)
        if isinstance(error, TensorPackError):
            if error.code not in ("bad_source", "truncated", "wrong_format"):
                raise
            reason = error.cause
        cause = f"cannot read {key!r:.200}: {reason}"
        raise refusal("damaged_tensor", file.name, cause, _COPY_AGAIN) from error


def _read_listing(source: Source) -> _Listing:
    metadata = load(source, Cursor(source.file.stream(), 0, source.file.size))
    if type(metadata) is not Record or not metadata.name.endswith(_METADATA_CLASS):
        cause = "this is not the metadata of a distributed checkpoint"
        raise source.error(cause, "wrong_format", "Name its format with --format.")
    with source.parsing("its list of pieces"):
        fields = fields_of(metadata.state)
        paths = fields_of(fields.get("planner_data"))
        described = fields_of(fields["state_dict_metadata"])
        places = dict(_places(fields["storage_data"]))
        listing = _Listing([], [])
        # The planner's paths are in the order of the saved state, and the items in that of ranks.
        for key in paths | described:
            if key in described:
                _add_item(source, listing, key, _path(paths.get(key)), described[key], places)
    for file in source.inputs:
        signature = identify(file.head())
        if signature is not None and signature.format == "safetensors":
            cause = "it was saved with DCP's option to write safetensors"
            raise source.error(cause, "unsupported", _SAVE_AGAIN)
    return listing


def _places(storage_data: Any) -> Iterator[tuple[tuple[str, Shape], dict[str, Any]]]:
    """Each piece's key and start, with the fields that say where its bytes are."""
    for index, place in pairs_of(storage_data) or ():
        fields = fields_of(index.state)
        if type(fields["fqn"]) is not str:
            raise ValueError("a key is not text")
        yield (fields["fqn"], integers(fields.get("offset") or ())), fields_of(place.state)


def _path(steps: Any) -> Steps | None:
    if type(steps) is tuple and all(type(step) in (str, int) for step in steps):
        return steps
    return None


def _add_item(
    source: Source,
    listing: _Listing,
    key: str,
    path: Steps | None,
    described: Record,
    places: dict[tuple[str, Shape], dict[str, Any]],
) -> None:
    torch_type = None
    shape: Shape = ()
    chunks: list[tuple[Shape, Shape]] = [((), ())]
    if not described.name.endswith("BytesStorageMetadata"):
        fields = fields_of(described.state)
        torch_type = _torch_type(fields["properties"])
        shape = integers(fields["size"])
        source.check_shape(key, shape)
        source.count_output(_BYTES_FOR_A_PIECE * len(fields["chunks"]))  # items may share a list
        chunks = [_start_and_sizes(chunk) for chunk in fields["chunks"]]
    rows = []
    for start, sizes in chunks:
        if 0 in sizes:
            continue
        if (key, start) not in places:
            raise ValueError(f"a piece of {key!r} is in no file")
        rows.append((len(listing.ranges), *start, *sizes))
        listing.ranges.append(_range(source, places[key, start]))
    pieces = np.array(rows, np.int64).reshape(len(rows), 1 + 2 * len(shape))
    item = Item(key, path, torch_type, shape, pieces)
    problem = misfit(shape, item.starts, item.sizes)
    if problem is not None:
        raise source.error(f"the pieces of {key!r:.200} {problem}", advice=_COPY_AGAIN)
    listing.items.append(item)


def _torch_type(properties: Record) -> str:
    """The state of the properties is a tuple, and in early releases a dict."""
    state = properties.state
    dtype = state[0] if type(state) is tuple else fields_of(state)["dtype"]
    return name_of(dtype).removeprefix("torch.")


def _start_and_sizes(chunk: Record) -> tuple[Shape, Shape]:
    fields = fields_of(chunk.state)
    return integers(fields["offsets"]), integers(fields["sizes"])


def _range(source: Source, place: dict[str, Any]) -> _Range:
    if place.get("transform_descriptors"):
        cause = "its pieces went through an extension of DCP, such as compression"
        raise source.error(cause, "unsupported", _SAVE_AGAIN)
    size = checked_count(place["length"])
    file = source.open_beside(place["relative_path"])
    stored = _Range(file, checked_count(place["offset"]), size)
    source.count_output(size)  # many items may point to the same bytes
    return stored
