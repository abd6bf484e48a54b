"""Read a source in a second process, for a library that a damaged file can crash or hang.

A format hands `read_in_child` an ordinary reading function. The child process gets the file as its
standard input, calls the function, and writes the tensors and metadata as a .tpk into a nameless
temporary file, which is its standard output. The parent reads them lazily from there.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import IO, Any

from tensorpack._base.errors import TensorPackError, refusal, system_calls
from tensorpack._base.notes import Topic
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._source.nested import finish_tree
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tpk.reading.tpk_file import TpkFile
from tensorpack._tpk.tree.table import stored_tree, with_tree
from tensorpack._tpk.writing.assemble import write_tensors

# What the parent and the child tell each other. Each message is one line of JSON.


@dataclass(frozen=True)
class _Job:
    """What the child is to do: call `function` of `module` on a source with these options."""

    module: str
    function: str
    file_name: str
    keep_scratch: bool
    no_limit: bool
    tree: bool


def _report_of_notes(source: Source) -> str:
    """The report of a child that has written its .tpk."""
    names_by_topic: dict[Topic, list[str]] = {}
    for topic, name in source.log.entries():
        names_by_topic.setdefault(topic, []).append(name)
    notes = [{"topic": asdict(topic), "names": names} for topic, names in names_by_topic.items()]
    return json.dumps({"notes": notes, "has_structure": source.has_structure})


def _report_of_error(error: TensorPackError) -> str:
    """The report of a child that refuses its file."""
    fields = {"code": error.code, "file": error.file, "cause": error.cause, "advice": error.advice}
    return json.dumps({"error": fields})


def _receive_report(line: str, source: Source) -> None:
    """Raise the child's error, or add the child's notes to the source's."""
    report = json.loads(line)
    if "error" in report:
        raise refusal(**report["error"])
    for note in report["notes"]:
        source.log.extend(Topic(**note["topic"]), note["names"])
    source.has_structure = report["has_structure"]


# Start the child process, wait for it, and take over what it has read.

# The child takes the parent's search path before it imports anything, so both run the same code.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tensorpack._formats._shared.child import main; main(json.loads(sys.argv[2]))"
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
    job = _Job(
        read.__module__, read.__name__, source.name, options.all, options.no_limit, options.tree
    )
    with system_calls(source.name, "read"):
        packed = source.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        report = _run(source, job, library, packed)
    _receive_report(report, source)
    if source.file.changed():
        raise source.file.changed_error()
    tpk = TpkFile(ObjectInput(packed))
    contents = tpk.contents()
    source.tree = stored_tree(tpk.index)
    source.tensors.update(contents.tensors)
    source.metadata.update(contents.metadata)


def _run(source: Source, job: _Job, library: str, packed: IO[bytes]) -> str:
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


# The child process: it reads a file on stdin, writes a .tpk to stdout, and reports on stderr.

# The child may use this much memory, and more for each byte of its file. Deflate can shrink an
# array a thousandfold, and a library may hold three copies of the array.
_FREE_MEMORY = 2 << 30
_MEMORY_FOR_A_BYTE = 3000


def main(job_fields: dict[str, Any]) -> None:
    job = _Job(**job_fields)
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
        report = _report_of_notes(source)
    except TensorPackError as error:
        report = _report_of_error(error)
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
            name = f"{source.name} (its copy in the temporary folder)"
            with Output(Target(sys.stdout.buffer, name=name)) as output:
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
