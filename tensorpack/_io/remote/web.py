"""`WebInput`: a file on a web server.

This uses fsspec's aiohttp session and options but not its reads, which hide the status and the
headers. Those give the size with the first request, and show on every later request whether the
server kept to the range and whether the file is still the same.
"""

import re
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import IO, Any

from tensorpack._base.errors import FileError, refusal, refusal_of_type, system_calls
from tensorpack._base.signatures import MAGIC
from tensorpack._io.file_object import ObjectInput
from tensorpack._io.input import MIB
from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.remote.base import FIRST_READ, RemoteInput
from tensorpack._io.remote.connection import (
    Connection,
    StatusError,
    exact_url,
    new_session,
    retrying,
)

_WHOLE = 200
_PARTIAL = 206
_RANGE_PAST_THE_END = 416
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d+)-\d+/(?P<size>\d+)", re.IGNORECASE)
_WEAK = "W/"  # What an ETag starts with if it may stay the same when the bytes change.
_TPK_HEADER_SIZE = 64  # The header's checksum covers every other checksum of a .tpk.


@dataclass(frozen=True)
class _Version:
    """What a response says of the file."""

    url: Any  # Where the response came from, after any redirects.
    size: int
    tag: str | None  # The ETag, or failing that the time of the last change.
    is_exact: bool  # Whether any change of the bytes would change the tag.
    is_page: bool  # Whether the content is labelled as HTML.


class WebInput(RemoteInput):
    """Read by ranges where that is possible and safe, and otherwise from one whole download."""

    _version: _Version | None = None
    _download: ObjectInput | None = None
    _download_file: IO[bytes] | None = None
    _first_bytes = b""
    _tag_has_varied = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._url = retrying(self.name, partial(exact_url, connection.path))
        self._download_lock = ProcessLocal(threading.Lock)
        first_bytes = self._fetch_range(0, FIRST_READ)
        if self._download is not None:
            self._begin(self._download.size, b"")
        else:
            assert self._version is not None
            self._begin(self._version.size, first_bytes)

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if self._download is None:
            return super()._read_some(offset, buffer)
        self._download.read_into(offset, buffer)
        return len(buffer)

    def changed(self) -> bool:
        """An exact tag is compared on every response. Without one, the first bytes must tell."""
        if self._download is not None or self._has_exact_tag():
            return False
        header = self._first_bytes[:_TPK_HEADER_SIZE]
        return not header.startswith(self._fetch_range(0, len(header)))

    def _has_exact_tag(self) -> bool:
        return self._version is not None and self._version.is_exact and not self._tag_has_varied

    def _fetch(self, start: int, stop: int) -> bytes:
        if not self._has_exact_tag() and not self._first_bytes.startswith(MAGIC):
            # Neither a tag nor a checksum would show that two ranges are of different versions.
            return self._from_download(start, stop)
        data = self._fetch_range(start, stop)
        if self.watched and self.changed():
            raise self.changed_error()
        return data

    def _fetch_range(self, start: int, stop: int) -> bytes:
        data = None
        if self._download is None:
            data = self._request(range(start, stop))
        return self._from_download(start, stop) if data is None else data

    def _from_download(self, start: int, stop: int) -> bytes:
        with self._download_lock.get():
            if self._download is None:
                self._request(None)
        assert self._download is not None
        return bytes(self._download.read(start, min(stop, self._download.size) - start))

    def _request(self, wanted: range | None) -> bytes | None:
        """Ask for a range, or with None for the whole file. None back means: use the download."""
        return retrying(self.name, partial(self._try_once, wanted))

    def _try_once(self, wanted: range | None) -> bytes | None:
        from aiohttp import TooManyRedirects
        from fsspec.asyn import sync

        system = self._connection.system
        try:
            data: bytes | None = sync(system.loop, self._get, system, wanted)
        except TooManyRedirects:
            cause = "the URL redirects again and again, and never leads to a file"
            raise refusal_of_type(FileError, "io", self.name, cause, "Check the URL.") from None
        return data

    async def _get(self, system: Any, wanted: range | None) -> bytes | None:
        options = dict(system.kwargs)
        options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity"}
        if wanted is not None:
            options["headers"]["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        session = await system.set_session()
        async with session.get(self._url, **options) as response:
            if response.status == _PARTIAL and wanted is not None:
                return await self._take_range(response, wanted)
            if response.status == _RANGE_PAST_THE_END and wanted is not None:
                # On opening this means an empty file, and later a file that has shrunk.
                empty = _version_in(response, size=0)
                self._check_same_file(empty)
                self._version = empty
                return b""
            if response.status != _WHOLE:
                retry_after = response.headers.get("Retry-After")
                raise StatusError(response.status, response.reason or "", retry_after)
            if self._version is not None and _is_page(response) and not self._version.is_page:
                raise ConnectionError("the server sent a web page in place of the file")
            # A server may answer any request for a range with the whole file. Several threads may
            # be told so at once, and then one of them asks again for all of them.
            if wanted is None or self._version is None:
                await self._take_whole(response)
            return None

    async def _take_range(self, response: Any, wanted: range) -> bytes | None:
        """The body of a partial response, which may stop early, or None if it is of no use."""
        given = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        # The size may be given as "*", and a range of compressed content cannot be decoded.
        is_compressed = response.headers.get("Content-Encoding", "identity") != "identity"
        if given is None or int(given["first"]) != wanted.start or is_compressed:
            return None
        version = _version_in(response, int(given["size"]))
        self._check_same_file(version)
        data = bytes(await response.read())[: len(wanted)]
        if not data:
            raise ConnectionError("the server sent an empty range")
        self._version = self._version or version
        return data

    async def _take_whole(self, response: Any) -> None:
        """Keep the body in a temporary file, which serves every read from then on."""
        if self._version is not None:  # The tag may show a change before anything is downloaded.
            self._check_same_file(_version_in(response, self._version.size))
        with system_calls(tempfile.gettempdir(), "write"):
            file = tempfile.TemporaryFile()  # noqa: SIM115 - It lives until `close`.
        try:
            async for chunk in response.content.iter_chunked(MIB):
                with system_calls(tempfile.gettempdir(), "write"):
                    file.write(chunk)
            download = ObjectInput(file)
            self._check_same_file(_version_in(response, download.size))
            if download.head(len(self._first_bytes)) != self._first_bytes:
                raise self.changed_error()
        except BaseException:
            file.close()
            raise
        self._download_file = file
        self._download = download

    def _check_same_file(self, seen: _Version) -> None:
        first = self._version
        if first is None:
            return
        if (seen.size, seen.tag) == (first.size, first.tag):
            return
        if seen.url.with_query(None) == first.url.with_query(None):
            if seen.size != first.size:
                raise self.changed_error()
            self._accept_another_tag(first)
            return
        # A redirect led to another mirror or another version, and their tags cannot tell which.
        if not self._may_skip_redirect():
            cause = "the URL redirects to several copies, which may not be the same"
            advice = "Give the URL of one copy, or download the file first."
            raise refusal_of_type(FileError, "io", self.name, cause, advice)
        self._url = first.url
        raise ConnectionError("the URL redirects to several copies")  # The next try goes direct.

    def _accept_another_tag(self, first: _Version) -> None:
        """Go on if something other than the tag can show a change, and otherwise refuse.

        The machines behind one address may each give the same file a tag of their own.
        """
        is_checksummed = self._first_bytes.startswith(MAGIC) and not self.watched
        if first.is_exact and not is_checksummed:
            cause = (
                "the server's tag for the file changed after it was opened, so either the file "
                "was replaced or the server has several copies of it"
            )
            advice = "Open it again. If this happens again, download the file first."
            raise refusal("file_changed", self.name, cause, advice)
        self._tag_has_varied = True

    def _may_skip_redirect(self) -> bool:
        """A redirect drops the user's credentials, and a direct request would hand them over."""
        system = self._connection.system
        return not system.kwargs and not system.client_kwargs and system.get_client is new_session

    def close(self) -> None:
        super().close()
        self._remove_download()

    def _remove_download(self) -> None:
        if self._download_file is not None:
            self._download_file.close()

    def __del__(self) -> None:
        self._remove_download()  # So `read(url)[name]` neither leaks a descriptor nor warns.


def _version_in(response: Any, size: int) -> _Version:
    tag = response.headers.get("ETag")
    if tag is None:
        tag = response.headers.get("Last-Modified")
        is_exact = _has_settled(response.headers)
    else:
        is_exact = not tag.startswith(_WEAK)
        tag = tag.removeprefix(_WEAK)  # A proxy may mark the tag of some responses as weak.
    return _Version(response.url, size, tag, is_exact, _is_page(response))


def _is_page(response: Any) -> bool:
    return bool(response.content_type == "text/html")


def _has_settled(headers: Mapping[str, str]) -> bool:
    """Times count whole seconds, so a file that changed this second can change again unseen."""
    try:
        modified = parsedate_to_datetime(headers["Last-Modified"])
        return modified < parsedate_to_datetime(headers["Date"])
    except (KeyError, TypeError, ValueError):
        return False
