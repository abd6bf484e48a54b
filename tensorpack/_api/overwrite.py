"""The check that `pack` and `unpack` make before they replace a file."""

import os
from collections.abc import Callable, Sequence

from tensorpack._base.errors import refusal
from tensorpack._base.signatures import identify
from tensorpack._io.input import Input
from tensorpack._io.locate import open_input


def check_target(
    target: object, inputs: Sequence[Input], is_same_kind: Callable[[bytes], bool], force: bool
) -> None:
    """Refuse to replace an input, or a file that `is_same_kind` does not know by its start."""
    if force or not isinstance(target, str | os.PathLike) or not os.path.isfile(target):
        return
    path = os.fsdecode(target)
    if any(file.path is not None and os.path.samefile(file.path, path) for file in inputs):
        cause = "this is the input, or a part of it"
    else:
        with open_input(path) as old:
            if old.size == 0 or is_same_kind(old.head()):
                return
        cause = "a file of another kind is already there"
    advice = "Choose another name, or replace it with --force."
    raise refusal("would_overwrite", path, cause, advice)


def starts_like(format: str, head: bytes) -> bool:
    """Whether a file's first bytes show it to be of this format."""
    signature = identify(head)
    return signature is not None and signature.format == format
