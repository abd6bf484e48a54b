"""What it takes to make a new version of a local file out of its old version."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tensorpack._base.errors import system_calls
from tensorpack._io.input import MIB
from tensorpack._io.local import LocalInput
from tensorpack._io.locks import locked
from tensorpack._io.output import Output, start_writeback
from tensorpack._io.target import Target

_BUFFER_SIZE = 2 * MIB
# A smaller range is not worth the flush of the output's buffer that a copy by the kernel needs.
_SMALLEST_KERNEL_COPY = MIB // 4
_KERNEL_STEP = 16 * MIB
_KERNEL_CANNOT_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


@contextmanager
def opened_to_rewrite(target: Target) -> Iterator[LocalInput]:
    """The old version, while every other process that would replace it waits.

    Call this in the target's turn. The new version lands only if the old is still in place.
    """
    assert target.path is not None
    LocalInput(target.absolute, target.name).close()  # This refuses a missing file or a pipe.
    with (
        system_calls(target.name, "read"),
        locked(target.path),
        LocalInput(target.absolute, target.name) as old,
    ):
        # An edit counts as a part of the version that it starts from, and outdates no call.
        target.number = target.line.landed
        target.checks.append(old.check_not_replaced)
        try:
            target.line.is_being_rewritten = True
            yield old
        finally:
            target.line.is_being_rewritten = False


def copy_range(old: LocalInput, old_offset: int, size: int, output: Output, offset: int) -> None:
    """Copy bytes of the old file to `offset` of the output, within the kernel where it can."""
    with system_calls(output.name, "write"):
        done = 0
        if size >= _SMALLEST_KERNEL_COPY:
            output.file.flush()
            done = _copy_in_kernel(old, old_offset, size, output.file.fileno(), offset)
        output.file.seek(offset + done)
        for start in range(done, size, _BUFFER_SIZE):
            output.file.write(old.read(old_offset + start, min(size - start, _BUFFER_SIZE)))


def _copy_in_kernel(old: LocalInput, old_offset: int, size: int, target: int, offset: int) -> int:
    """Copy as much as the kernel will, which may be nothing, and return how much that was."""
    source = old.descriptor
    if source is None or not hasattr(os, "copy_file_range"):
        return 0
    done = 0
    while done < size:
        wanted = min(size - done, _KERNEL_STEP)
        try:
            count = os.copy_file_range(source, target, wanted, old_offset + done, offset + done)
        except OSError as error:
            if error.errno not in _KERNEL_CANNOT_COPY:
                raise
            break
        if not count:
            break
        start_writeback(target, offset + done, count)
        done += count
    return done
