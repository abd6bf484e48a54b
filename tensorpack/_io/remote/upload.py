"""Send a finished local file to a store, so that the old object stays until the new is whole."""

import posixpath
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

from tensorpack._base.arithmetic import ceil_div
from tensorpack._base.errors import FileError, refusal
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import MIB
from tensorpack._io.remote.connection import Connection, retrying
from tensorpack._io.temporary import discard, keep, remember, temporary_name
from tensorpack._io.threads import MOST_WORKERS, run_jobs

PART_SIZE = 16 * MIB
_MOST_PARTS = 10_000  # S3's limit

_Result = TypeVar("_Result")


def connect_for_writing(url: str, options: dict[str, Any]) -> Connection:
    """Reach a URL's store, or refuse a kind of URL that cannot take a file in one step."""
    connection = Connection(url, options)
    if "file" in connection.protocols:
        return connection
    if connection.is_chain:
        cause = "tensorpack cannot write to a chain of URLs"
        raise refusal("bad_argument", connection.name, cause, "Give the store's own URL.")
    if connection.protocols & {"http", "https", "hf"}:
        cause = "tensorpack cannot write to a web server or to the Hugging Face Hub"
        advice = "Write a local file and upload it, or give a store's URL, such as s3://bucket/key."
        raise refusal("bad_argument", connection.name, cause, advice)
    return connection


def writing(name: str, request: Callable[[], _Result]) -> _Result:
    """Make a request that changes a store, and that does no harm if it is made twice."""
    return retrying(name, request, action="write", client_retries=True)


def new_upload(connection: Connection, name: str) -> "_S3Upload | _UploadBeside":
    is_s3 = "s3" in connection.protocols
    if is_s3 and "/" not in connection.path:
        raise refusal("bad_argument", name, "this is a bucket", "Give the URL of a file in it.")
    return _S3Upload(connection, name) if is_s3 else _UploadBeside(connection, name)


class _S3Upload:
    """S3 shows nothing of an upload in parts until it is completed.

    s3fs's own upload would start again from the first part after one failed request, would leave
    its parts behind on Ctrl-C, and could not wait between the last part and the switch.
    """

    _upload_id: str | None = None

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        self._parts: dict[int, dict[str, Any]] = {}

    def _call(self, method: str, **arguments: Any) -> Any:
        system = self._connection.system
        bucket, key, _ = system.split_path(self._connection.path)
        request = partial(system.call_s3, method, Bucket=bucket, Key=key, **arguments)
        return writing(self._name, request)

    def prepare(self, file: IO[bytes]) -> None:
        content = ObjectInput(file)
        if content.size <= PART_SIZE:
            return
        upload_id = self._call("create_multipart_upload")["UploadId"]
        remember(upload_id, partial(self._abort, upload_id))
        self._upload_id = upload_id
        part_size = max(PART_SIZE, ceil_div(content.size, _MOST_PARTS))

        def send(number: int, start: int) -> None:
            body = content.read(start, min(part_size, content.size - start))
            reply = self._call("upload_part", UploadId=upload_id, PartNumber=number, Body=body)
            self._parts[number] = {"PartNumber": number, "ETag": reply["ETag"]}

        starts = enumerate(range(0, content.size, part_size), start=1)
        run_jobs([partial(send, number, start) for number, start in starts], MOST_WORKERS)

    def switch(self, file: IO[bytes]) -> None:
        if self._upload_id is None:
            file.seek(0)
            self._call("put_object", Body=file.read())
        else:
            parts = {"Parts": [self._parts[number] for number in sorted(self._parts)]}
            self._call("complete_multipart_upload", UploadId=self._upload_id, MultipartUpload=parts)
            keep(self._upload_id)
        self._connection.system.invalidate_cache(self._connection.path)

    def _abort(self, upload_id: str) -> None:
        with suppress(FileError):  # The error that ended the upload matters more.
            self._call("abort_multipart_upload", UploadId=upload_id)

    def discard(self) -> None:
        if self._upload_id is not None:
            discard(self._upload_id)


class _UploadBeside:
    """Not every store keeps the old content if an upload is cut short, so it goes beside that."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        folder, file_name = posixpath.split(connection.path)
        self._temporary = posixpath.join(folder, temporary_name(file_name))

    def prepare(self, file: IO[bytes]) -> None:
        def send() -> None:
            file.seek(0)
            with self._connection.system.open(self._temporary, "wb") as remote:
                shutil.copyfileobj(file, remote, MIB)

        remember(self._temporary, partial(remove_object, self._connection, self._temporary))
        writing(self._name, send)

    def switch(self, file: IO[bytes]) -> None:
        from fsspec import AbstractFileSystem

        system = self._connection.system
        # fsspec's general `mv` copies, and takes a path with brackets or stars for a glob.
        can_rename = type(system).mv is not AbstractFileSystem.mv and not system.async_impl
        put_in_place = system.mv if can_rename else system.cp_file
        writing(self._name, partial(put_in_place, self._temporary, self._connection.path))
        if can_rename:
            keep(self._temporary)

    def discard(self) -> None:
        discard(self._temporary)


def remove_object(connection: Connection, path: str) -> None:
    """Remove a file from a store, if it is there and that can be done."""
    with suppress(FileError):
        writing(connection.name, partial(connection.system.rm_file, path))
