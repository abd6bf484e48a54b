"""What `pack` and `unpack` share: their report, and their care for old files and for sources."""

import errno
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from tensorpack._base.errors import FileError, FolderError, MissingFileError, refusal
from tensorpack._base.notes import Note
from tensorpack._base.signatures import identify
from tensorpack._io.digest import checked_before_landing
from tensorpack._io.input import Input
from tensorpack._io.locate import open_input
from tensorpack._io.target import Target
from tensorpack._source.source import Source
from tensorpack._tensor.core import Tensor, is_constant
from tensorpack._tensor.transforms.gguf_blocks import value_shape
from tensorpack._tensor.transforms.names import one_name_each, ties


@dataclass(frozen=True)
class Report:
    """The summary of a conversion.

    `tensors` counts an alias and its original as one. `parameters` counts elements, those of tied
    tensors once, and leaves out graph constants.

    >>> report = tensorpack.pack("model.onnx", "out.tpk")
    >>> report.tensors, report.parameters
    (7, 225)
    """

    format: str  # the source's
    tensors: int
    parameters: int
    bytes_in: int
    bytes_out: int
    notes: tuple[Note, ...]
    flattened: bool = False  # whether the source has nested structure that only `tree=True` keeps


def count(tensors: Mapping[str, Tensor]) -> tuple[int, int]:
    """How many tensors and parameters there are, as `Report` counts them."""
    named = one_name_each(tensors)
    learned = {name: tensor for name, tensor in named.items() if not is_constant(tensor.attrs)}
    second_names = ties(learned)
    distinct = (tensor for name, tensor in learned.items() if name not in second_names)
    parameters = sum(math.prod(value_shape(tensor.shape, tensor.attrs)) for tensor in distinct)
    return len(named), parameters


# The checks that `pack` and `unpack` make before they replace a file.


def check_target(
    target: Target,
    inputs: Sequence[Input],
    is_same_kind: Callable[[bytes], bool],
    force: bool,
    other_files: Sequence[str] = (),
) -> None:
    """Refuse to replace an input, or a file that `is_same_kind` does not know by its start.

    `other_files` are the paths or URLs of further files that the new version would replace.
    """
    if force or target.stream is not None:
        return
    advice = "Choose another name, or replace it with --force."
    for location in (target.location, *other_files):
        name = target.name if location == target.location else location
        if any(file.is_at(location) for file in inputs):
            raise refusal("would_overwrite", name, "this is the input, or a part of it", advice)
    head = _head_of_old_file(target)
    if head and not is_same_kind(head):
        cause = "a file of another kind is already there"
        raise refusal("would_overwrite", target.name, cause, advice)


def _head_of_old_file(target: Target) -> bytes:
    if target.path is not None and not os.path.isfile(target.path):
        return b""
    try:
        with open_input(target.location, target.storage_options) as old:
            return old.head()
    except (MissingFileError, FolderError):
        return b""
    except FileError as error:
        # To someone who may not list a bucket, S3 says that a missing object is forbidden.
        if target.path is None and error.errno == errno.EACCES:
            return b""
        raise


def with_sound_sources(
    target: Target, sources: Iterable[Source], not_chosen: Sequence[str] = ()
) -> AbstractContextManager[None]:
    """Let the target land only if each file that is read whole is the one that was published."""
    files = []
    for source in sources:
        if source.format != "tpk":  # A .tpk has checksums of its own.
            left_out = [name for name in not_chosen if name in source.listed]
            files += source.files_read_whole(left_out)
    return checked_before_landing(target, files)


def starts_like(format: str, head: bytes) -> bool:
    """Whether a file's first bytes show it to be of this format."""
    signature = identify(head)
    return signature is not None and signature.format == format
