"""The child process: it reads a file on stdin, writes a .tpk to stdout, and reports on stderr."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from tensorpack._base.errors import TensorPackError
from tensorpack._formats._shared.child.messages import Job, report_of_error, report_of_notes
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.output import Output
from tensorpack._source.nested import finish_tree
from tensorpack._source.options import SourceOptions
from tensorpack._source.source import Source
from tensorpack._tpk.tree.encode import with_tree
from tensorpack._tpk.writing.assemble import write_tensors

# The child may use this much memory, and more for each byte of its file. Deflate can shrink an
# array a thousandfold, and a library may hold three copies of the array.
_FREE_MEMORY = 2 << 30
_MEMORY_FOR_A_BYTE = 3000


def main(job_fields: dict[str, Any]) -> None:
    job = Job(**job_fields)
    warnings.simplefilter("ignore")
    read = getattr(import_module(job.module), job.function)
    file = ObjectInput(sys.stdin.buffer)
    file.name = job.file_name
    _set_limit("RLIMIT_CORE", 0)  # A crash is expected here, and must not leave a core file.
    if not job.no_limit:
        _set_limit("RLIMIT_DATA", _FREE_MEMORY + _MEMORY_FOR_A_BYTE * file.size)

    source = Source(file, SourceOptions(all=job.keep_scratch, no_limit=job.no_limit, tree=job.tree))
    try:
        _convert(source, read)
        report = report_of_notes(source)
    except TensorPackError as error:
        report = report_of_error(error)
    sys.stdout.flush()
    sys.stderr.write(f"\n{report}\n")
    sys.stderr.flush()
    os._exit(0)  # The report must be the last line, and a library may complain as it shuts down.


def _convert(source: Source, read: Callable[[Source], None]) -> None:
    """Read the source, and write what it holds to standard output."""
    try:
        with source.parsing("the file"), source:
            read(source)
            finish_tree(source)
            metadata: dict[str, Any] = source.metadata
            if source.tree is not None:
                metadata = with_tree(source.name, metadata, source.tree)
            with Output(sys.stdout.buffer) as output:
                output.name = f"{source.name} (its copy in the temporary folder)"
                write_tensors(output, source.tensors, metadata)
    except TensorPackError as error:
        # `Source.parsing` takes every exception for damage, but a sound file can exhaust memory.
        if not isinstance(error.__cause__, MemoryError):
            raise
        raise source.error(
            "the file is damaged, or needs more memory than is allowed or free",
            "limit",
            "Copy the file again, or pack it with --no-limit.",
        ) from None


def _set_limit(name: str, most: int) -> None:
    """Lower one of the process's resource limits, on systems that have them."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # The limit is lower already.
            resource.setrlimit(getattr(resource, name), (most, most))
