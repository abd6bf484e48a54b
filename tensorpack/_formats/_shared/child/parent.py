"""Start the child process, wait for it, and take over what it has read."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import IO

from tensorpack._base.errors import system_calls
from tensorpack._formats._shared.child.messages import Job, receive_report
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.source import Source
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.decode import stored_tree

# The child takes the parent's search path before it imports anything, so both run the same code.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tensorpack._formats._shared.child.worker import main; main(json.loads(sys.argv[2]))"
)
# The time that the child is given. Any sound file is read far faster.
_FREE_SECONDS = 60
_BYTES_FOR_A_SECOND = 500_000
_UNCAUGHT_EXCEPTION = 1  # Python's exit status.


def read_in_child(source: Source, read: Callable[[Source], None], library: str) -> None:
    """Fill `source` as `read(source)` would, but call `read` in another process.

    `read` is a function at the top level of a module. It gets only the file's bytes, and cannot
    open a file beside it. `library` names what it uses, for the messages.
    """
    options = source.options
    job = Job(
        read.__module__, read.__name__, source.name, options.all, options.no_limit, options.tree
    )
    with system_calls(source.name, "read"):
        packed = source.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        report = _run(source, job, library, packed)
    receive_report(report, source)
    if source.file.changed():
        raise source.file.changed_error()
    tpk = TpkFile(ObjectInput(packed))
    contents = tpk.contents()
    source.tree = stored_tree(tpk.index)
    source.tensors.update(contents.tensors)
    source.metadata.update(contents.metadata)


def _run(source: Source, job: Job, library: str, packed: IO[bytes]) -> str:
    """Run the child with `packed` as its standard output, and return its report."""
    search_path = [entry for entry in sys.path if isinstance(entry, str)]
    # With -P, Python imports nothing from the current folder, where the file may have come from.
    command = [
        sys.executable,
        "-P",
        "-c",
        _PROGRAM,
        json.dumps(search_path),
        json.dumps(asdict(job)),
    ]
    # Each of OpenBLAS's threads reserves memory, which would count against the child's limit.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    seconds = None if job.no_limit else _FREE_SECONDS + source.file.size // _BYTES_FOR_A_SECOND
    try:
        with _as_local_file(source) as given:
            child = subprocess.run(
                command,
                stdin=given,
                stdout=packed,
                stderr=subprocess.PIPE,
                env=environment,
                timeout=seconds,
            )
    except subprocess.TimeoutExpired:
        raise source.error(
            f"{library} did not finish reading the file in {seconds} seconds, so it may be damaged",
            "limit",
            "Copy the file again, or pack it with --no-limit.",
        ) from None

    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if child.returncode == _UNCAUGHT_EXCEPTION:  # This happens on a broken installation.
        raise source.error(
            f"the process that reads the file failed ({last_line[:200]})",
            "io",
            f"Check that {sys.executable} can import {library}.",
        )
    if child.returncode != 0:
        raise source.error(
            f"the file crashed {library} (status {child.returncode}), "
            "so it is damaged, or too large for this machine"
        )
    return last_line


@contextmanager
def _as_local_file(source: Source) -> Iterator[IO[bytes]]:
    """The source as a file that a child can inherit. A URL or a file object is copied first."""
    if source.file.path is not None:
        with open(source.file.path, "rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source.file.stream(), copy)
        copy.flush()
        yield copy
