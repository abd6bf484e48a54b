"""`Source`: what a format's reader fills in, with the naming rules and limits that all share."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from tensorpack._base.dtypes import Array
from tensorpack._base.errors import Code, FileError, TensorPackError, not_found, refusal, reworded
from tensorpack._base.names import UniqueNames, is_within
from tensorpack._base.notes import Note, NoteLog, Topic, summarize
from tensorpack._io.folder import Folder
from tensorpack._io.input import Input
from tensorpack._io.local import LocalInput, hub_blob
from tensorpack._io.locate import StorageOptions, is_url, open_input
from tensorpack._io.spool import Spool
from tensorpack._source.in_place import file_of, views_in_files
from tensorpack._source.names import valid_name, valid_text
from tensorpack._tensor.batches import read_all
from tensorpack._tensor.core import AttrValue, Shape, Tensor, why_unreadable
from tensorpack._tensor.feed import Feed
from tensorpack._tensor.slabs import slabs
from tensorpack._tensor.views import take
from tensorpack._tpk.layout.attributes import RESERVED_PREFIX, as_value
from tensorpack._tpk.layout.header import MAX_NAME, MAX_TENSORS
from tensorpack._tpk.layout.plan import check_shape
from tensorpack._tpk.reading.tpk_file import TensorInfo
from tensorpack._tpk.tree.nodes import TreeNode

UNKNOWN_TYPE = "unknown"  # the type with which a tensor that cannot be read is listed
PYTHON_STRING_OVERHEAD = 64  # bytes, roughly; a reader counts this for each string that it makes

# The user's choices on how a source is read.


@dataclass(frozen=True)
class RawLayout:
    """How to read a headerless dump: `pack`'s `raw` options, as the user gave them."""

    tensors: tuple[str, ...]  # each NAME:DTYPE:SHAPE
    offset: int = 0
    byteorder: str = "little"
    order: str = "C"
    ascii: bool = False
    crlf: bool = False


@dataclass(frozen=True)
class SourceOptions:
    """The options of `pack` that a format's reader needs."""

    format: str | None = None
    all: bool = False  # keep gradients and scratch buffers
    no_limit: bool = False
    raw: RawLayout | None = None
    storage_options: StorageOptions = None
    tree: bool = False  # keep the nesting in `Source.tree`, and make no metadata of it
    reads_all: bool = False  # a hint that every tensor will be read, so none need be put off


# The source itself.

_MAX_NESTING = 10_000
# Any source may expand to this many bytes, and a larger one to a multiple of its own size.
_FREE_OUTPUT = 1 << 30
_MAX_EXPANSION = 1000
# A model may have a file for each tensor, and macOS allows a process 256 descriptors.
_MAX_OPEN_FILES = 100
_NUMBER_SIZE = 8

_ESCAPED_TEXT = Topic(
    "converted",
    "Escaped the bytes that are not UTF-8 in 1 metadata text",
    "Escaped the bytes that are not UTF-8 in {count} metadata texts",
)
_UNFIT_VALUE = Topic(
    "left_out",
    "Left out 1 value that metadata cannot hold",
    "Left out {count} values that metadata cannot hold",
)
_NAME_TAKEN = Topic(
    "renamed",
    "Changed 1 name that was already taken",
    "Changed {count} names that were already taken",
)
_NAME_UNFIT = Topic(
    "renamed",
    "Changed 1 name that a .tpk cannot hold",
    "Changed {count} names that a .tpk cannot hold",
)
_UNREADABLE = Topic(
    "left_out",
    "1 tensor cannot be read, and is listed by its bytes",
    "{count} tensors cannot be read, and are listed by their bytes",
)
_NAME_CHANGES = (_NAME_TAKEN, _NAME_UNFIT)


class Inventory(NamedTuple):
    """What a file says of itself, whether or not its tensors can be decoded."""

    infos: dict[str, TensorInfo]
    metadata: dict[str, AttrValue]
    notes: list[Note]


class Source:
    """An open file of any format: ordered lazy tensors, metadata, and notes for the user.

    A reader calls `add`, `add_metadata` and `report`. The tensors can be read until it is closed.
    """

    def __init__(self, file: Input, options: SourceOptions) -> None:
        self.file = file
        self.name = file.name
        self.stem = Path(self.name).stem.strip("<>") or "tensor"  # for a tensor that has no name
        self.options = options
        self.format = ""
        self.inputs = [file]
        self.opens_other_files = False
        self.homes: dict[str, Input] = {}  # the shard that holds each tensor, if there are shards
        self.bytes_in = file.size
        self.log = NoteLog()
        self.has_structure = False  # whether a tree would keep more than the names and metadata do
        # With `options.tree`, the parts of the file's content by name, and then the whole of it.
        self.tree_parts: list[tuple[str, TreeNode]] = []
        self.tree: TreeNode | None = None
        # Without `options.tree`, each plain value by its path, even if metadata cannot hold it.
        self.plain_values: dict[str, Any] = {}
        self.resources = ExitStack()  # closed with the source
        self.spool = Spool(file, self.resources)
        self._tensors: dict[str, Tensor] = {}
        self._metadata: dict[str, AttrValue] = {}
        self._tensor_names = UniqueNames(self._tensors.__contains__, _numbered)
        self._metadata_keys = UniqueNames(self._metadata.__contains__, _numbered)
        self._counted_ties: set[Hashable] = set()
        self._sound_shapes: set[Shape] = set()
        self._files_beside: dict[str, Input] = {}
        self._bytes_out = 0
        # Most formats have no checksums, so only a watch shows a change during the reads.
        file.watched = True

    # What the file holds. A .tpk answers the same from its index: see `_formats.tpk`.

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor. If one is `undecodable`, that is refused."""
        return self._tensors

    @property
    def metadata(self) -> dict[str, AttrValue]:
        return self._metadata

    @property
    def listed(self) -> Mapping[str, Tensor]:
        """`tensors`, with stand-ins for the `undecodable`, for a caller that chooses among them."""
        return self.tensors

    @property
    def undecodable(self) -> Mapping[str, TensorPackError]:
        """The error for each tensor that a caller must leave out, or else raise."""
        return {}

    def own_tree(self) -> TreeNode | None:
        """`tree`, which a .tpk gives even if `options.tree` did not ask for it."""
        return self.tree

    def may_have_attribute(self, key: str) -> bool:
        """False only if no tensor has it. This is for a caller that would rather not look."""
        return True

    def names(self) -> list[str]:
        return list(self.tensors)

    def chosen(self, names: Sequence[str] | None) -> Mapping[str, Tensor]:
        """The named tensors, or for None all of them."""
        if names is None:
            return self.tensors
        listed = self.listed
        undecodable = self.undecodable
        for name in names:
            if name not in listed:
                raise self._missing_name_error(name)
            if name in undecodable:
                raise undecodable[name]
        return {name: listed[name] for name in names}

    def arrays(self, names: Sequence[str] | None) -> dict[str, Array]:
        """The values of `chosen`, read on threads. Tied names get one array."""
        return read_all(self.chosen(names), self.file.workers)

    def lazy(self, names: Sequence[str]) -> Mapping[str, Tensor]:
        """`chosen`, for a caller that needs no attributes."""
        return self.chosen(names)

    def take(self, tensor: Tensor, index: Any) -> Any:
        """Index one of the tensors, and read little more than `index` touches."""
        return take(tensor, index, workers=self.file.workers)

    def feed(self, names: Sequence[str], *, mmap: bool = False, in_batches: bool = False) -> Feed:
        """`arrays`, to be taken in this order. With `mmap`, they are views wherever they can be."""
        if mmap and (self.is_remote or self.file.location is None):
            raise self.file.not_local_error()
        read = self._views_or_arrays if mmap else self.arrays
        return Feed(self.lazy(names), read, self.file.workers if in_batches else None)

    def _views_or_arrays(self, names: Sequence[str]) -> dict[str, Array]:
        views = self.views(names)
        return views | self.arrays([name for name in names if name not in views])

    def views(self, names: Sequence[str]) -> dict[str, Array]:
        """Checked, writable views of those tensors that lie in local files as arrays do."""
        return views_in_files(self.lazy(names))

    def checked_views(self, names: Sequence[str]) -> dict[str, Array]:
        """Raise if any of these tensors is damaged, and give the `views` that can be had."""
        views = {}
        with suppress(FileError):  # Some file systems cannot map a file.
            views = self.views(names) if self.file.path is not None else {}
        self.check([name for name in names if name not in views])
        return views

    def check(self, names: Sequence[str]) -> None:
        """Raise if any of these tensors is damaged."""
        for tensor in self.lazy(names).values():
            if file_of(tensor) is None:
                for _ in slabs(tensor):
                    pass

    def check_unchanged(self) -> None:
        """For a caller that has used `views`, which would not show that a file had changed."""
        for file in self.inputs:
            if file.path is not None and file.changed():
                raise file.changed_error()

    @property
    def is_remote(self) -> bool:
        return self.file.location is not None and is_url(self.file.location)

    def inventory(self) -> Inventory:
        infos = {name: _info_of(tensor) for name, tensor in self.tensors.items()}
        errors = filter(None, map(why_unreadable, self.tensors.values()))
        refusals = summarize(_UNREADABLE, (error.cause for error in errors))
        return Inventory(infos, self.metadata, self.notes + refusals)

    def _missing_name_error(self, name: str) -> TensorPackError:
        """The error for a name that is no tensor, with the reason if it had to be left out."""
        error = not_found(self.name, name, self.listed)
        losses = self.losses_among([name])
        if not losses:
            return error
        return reworded(error, advice=f"{losses[0].message}. {error.advice}")

    def losses_among(self, names: Sequence[str] | None) -> list[Note]:
        """The notes that a caller who asked for these tensors, or for all, has to be warned of."""
        # A tree has the true keys, and shows no tensor's name.
        losses = self.log.losses(apart_from=() if self.tree is None else _NAME_CHANGES)
        if names is None or not losses:
            return losses
        wanted = {*names, self._own_name}
        return [note for note in losses if not wanted.isdisjoint(note.names)]

    def losses_within(self, paths: Sequence[str] | None) -> list[Note]:
        """`losses_among`, for a caller who asked for the values at these dotted paths."""
        losses = self.losses_among(None)
        if paths is None:
            return losses

        def is_wanted(name: str) -> bool:
            is_on_a_path = any(is_within(name, path) or is_within(path, name) for path in paths)
            return is_on_a_path or name == self._own_name

        return [note for note in losses if any(map(is_wanted, note.names))]

    @property
    def _own_name(self) -> str:
        """A note that names the file itself, as one shard's does, concerns every tensor."""
        return os.path.basename(self.name)

    @property
    def notes(self) -> list[Note]:
        return self.log.notes()

    def files_read_whole(self, left_out: Iterable[str]) -> list[Input]:
        """The files of which nothing is skipped by a caller who reads all but these tensors."""
        skipped = {self.homes.get(name) for name in left_out}
        return [] if None in skipped else [file for file in self.inputs if file not in skipped]

    # Filling in.

    def report(self, topic: Topic, name: str) -> None:
        """Add `name` to the summary's line on `topic`."""
        self.log.add(topic, name)

    def add(self, name: str, tensor: Tensor) -> str:
        """Add a tensor, and return its name, which is changed and reported if it had to be.

        Bytes of a name that are not UTF-8 are given as `surrogateescape` decodes them.
        """
        self.check_shape(name, tensor.shape)
        if len(self._tensors) >= MAX_TENSORS:
            raise self.error(f"it has more than {MAX_TENSORS:,} tensors", "limit", "Split it.")
        if tensor.tie is None:
            self.count_output(tensor.nbytes)
        elif tensor.tie not in self._counted_ties:
            self._counted_ties.add(tensor.tie)
            self.count_output(tensor.nbytes)
        final_name = valid_name(name) or "_"
        if final_name != name or name in self._tensors:
            final_name = self._free_name(name, final_name, self._tensor_names)
        self.count_output(len(final_name))
        self._tensors[final_name] = tensor
        return final_name

    def add_metadata(self, key: str, value: Any) -> None:
        """Keep a scalar, a text or a list of one of these, or report that it cannot be kept."""
        if isinstance(value, bytes):
            value = value.decode(errors="surrogateescape")
        if isinstance(value, str):
            escaped = valid_text(value)
            if escaped != value:
                self.report(_ESCAPED_TEXT, key)
            value = escaped
        try:
            kept = as_value(value)
        except ValueError:
            self.report(_UNFIT_VALUE, key)
            return
        self.count_output(len(kept) if isinstance(kept, str | list) else _NUMBER_SIZE)
        unreserved = f"_{key}" if key.startswith(RESERVED_PREFIX) else key
        final_key = self._free_name(key, valid_name(unreserved) or "value", self._metadata_keys)
        self.count_output(len(final_key))
        self._metadata[final_key] = kept

    def _free_name(self, given: str, valid: str, names: UniqueNames) -> str:
        """A free name like `valid`. Any difference from the name that was `given` is reported."""
        final = names.free(valid)
        if final != given:
            topic = _NAME_UNFIT if final == valid else _NAME_TAKEN
            shown = given if len(given) <= MAX_NAME else f"{given[:100]}..."
            self.report(topic, f"{shown!r} to {final!r}")
        return final

    def check_shape(self, name: str, shape: Shape) -> None:
        """Refuse a shape that no tensor can have, or that is past the format's limits."""
        if shape in self._sound_shapes:  # a file may have a million tensors of a few shapes
            return
        if min(shape, default=0) < 0:
            raise self.error(f"tensor {name!r:.200} has a negative dimension")
        check_shape(self.name, valid_name(name), shape)
        self._sound_shapes.add(shape)

    def count_output(self, size: int) -> None:
        """Count bytes of output against the limit on expansion."""
        self._bytes_out += size
        if self._bytes_out > _FREE_OUTPUT:
            self.check_expansion(self._bytes_out)

    def check_expansion(self, size: int) -> None:
        """Refuse `size` bytes if that is out of all proportion to the input."""
        allowed = max(_FREE_OUTPUT, _MAX_EXPANSION * self.bytes_in)
        if size > allowed and not self.options.no_limit:
            raise self.limit_error(
                f"its {self.bytes_in:,} bytes would expand to at least {size:,}, which is over "
                f"both 1 GiB and {_MAX_EXPANSION:,} times the input"
            )

    def check_nesting(self, depth: int) -> None:
        if depth > _MAX_NESTING and not self.options.no_limit:
            raise self.limit_error(f"its content is nested more than {_MAX_NESTING:,} deep")

    def limit_error(self, problem: str) -> TensorPackError:
        """The refusal for a limit that the user can lift."""
        return self.error(problem, "limit", "If that is expected, pack it with --no-limit.")

    def error(
        self,
        problem: str,
        code: Code = "bad_source",
        advice: str = "Copy or export the file again.",
    ) -> TensorPackError:
        return refusal(code, self.name, problem, advice)

    @contextmanager
    def parsing(self, what: str) -> Iterator[None]:
        """Turn whatever a library raises on bad bytes into an error that calls `what` damaged."""
        try:
            yield
        except TensorPackError:
            raise
        except Exception as error:
            on_one_line = " ".join(str(error).split())
            reason = on_one_line[:200] or type(error).__name__
            raise self.error(f"{what} is damaged or cut short ({reason})") from error

    def open_beside(self, relative: str) -> Input:
        """Open, once, a file that the source names. It must lie in the source's own folder."""
        self.opens_other_files = True
        if relative not in self._files_beside:
            file = open_beside(self.file, relative, self.options.storage_options)
            self.resources.enter_context(file)
            file.watched = True
            self._files_beside[relative] = file
            if len(self._files_beside) > _MAX_OPEN_FILES and isinstance(file, LocalInput):
                file.release()
            self.inputs.append(file)
            self.bytes_in += file.size
        return self._files_beside[relative]

    def close(self) -> None:
        self.resources.close()
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _info_of(tensor: Tensor) -> TensorInfo:
    return TensorInfo(
        dtype=UNKNOWN_TYPE if why_unreadable(tensor) else tensor.dtype.name,
        shape=tensor.shape,
        nbytes=tensor.nbytes,
        offset=0,
        byteorder=tensor.byteorder,
        order=tensor.order,
        attrs=dict(tensor.attrs),
    )


def _numbered(name: str, number: int) -> str:
    """A numbered name, which may have to be shortened again."""
    return valid_name(f"{name}_{number}")


# Open a file that a source names, such as a shard or a model's external data.
#
# The name comes from the source, so it may lead nowhere but into the source's own folder.


def open_beside(file: Input, relative: str, storage_options: StorageOptions) -> Input:
    """Open the file at the path `relative`, counted from the folder that holds `file`."""
    location = _location_beside(file, relative)
    try:
        return open_input(location, storage_options)
    except TensorPackError as error:
        if not isinstance(error, FileNotFoundError):
            raise
        raise reworded(
            error,
            file=file.name,
            cause=f"it needs the file {relative!r:.200}, which is missing",
            advice="Copy that file into the same folder.",
        ) from error


def _location_beside(file: Input, relative: str) -> str:
    if isinstance(file, Folder):
        return file.location_of(relative)  # The name is from the folder's own listing.
    parts = re.split(r"[/\\]", relative)
    is_absolute = not parts[0] or re.match(r"[A-Za-z]:", relative)
    if is_absolute or ".." in parts or "\0" in relative:
        raise _outside_the_folder(file, relative)
    if file.path is not None:
        if not _stays_in_folder(file.path, parts):
            raise _outside_the_folder(file, relative)
        return os.path.join(os.path.dirname(file.name), *parts)
    if file.location is not None:
        return _url_beside(file.location, parts)
    cause = f"it needs {relative!r:.200}, and a file object has no folder"
    raise refusal("bad_argument", file.name, cause, "Give its path instead.")


def _url_beside(url: str, parts: list[str]) -> str:
    if url.lower().startswith(("http:", "https:")):  # In a store, "?" and "%" are plain letters.
        from urllib.parse import quote

        url = url.partition("?")[0]
        parts = [quote(part, errors="surrogateescape") for part in parts]
    return "/".join([url.rpartition("/")[0], *parts])


def _stays_in_folder(source_path: Path, parts: list[str]) -> bool:
    """Whether a path stays in the source's folder once links are followed.

    A link may also lead to where the source's own link leads, as in a Hugging Face cache.
    """
    named = source_path.parent.joinpath(*parts)
    own_blob = hub_blob(source_path)
    named_blob = None if own_blob is None else hub_blob(named)
    if own_blob is not None and named_blob is not None:
        return named_blob.parent == own_blob.parent
    target = Path(os.path.realpath(named))
    own_folder = os.path.realpath(source_path.parent)
    linked_folder = os.path.dirname(os.path.realpath(source_path))
    return target.is_relative_to(own_folder) or target.is_relative_to(linked_folder)


def _outside_the_folder(file: Input, relative: str) -> TensorPackError:
    return refusal(
        "bad_source",
        file.name,
        f"it refers to {relative!r:.200}, which is outside its folder",
        "Put the data in the same folder, and save the model again.",
    )
