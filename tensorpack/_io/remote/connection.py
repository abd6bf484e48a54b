"""Reach the file system behind a URL, make a failed request again, and word a lasting failure.

urllib3's `Retry` decides which statuses are worth another try, counts the tries, and reads
Retry-After. The requests themselves go through fsspec's clients, which `storage_options` configure.
"""

import errno
import re
import string
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tensorpack._base.errors import (
    FileError,
    MissingFileError,
    TensorPackError,
    file_error,
    import_extra,
    refusal,
    refusal_of_type,
)
from tensorpack._base.text import name_without_secrets, without_secrets
from tensorpack._io.process_local import ProcessLocal

# Times are in seconds. Two silences and the pause between them stay well under two minutes.
LONGEST_SILENCE = 45.0
_LONGEST_RETRY_AFTER = 60.0
BACKOFF_FACTOR = 0.15  # The pauses are 0, 2, 4 and 8 times this.
_SLOW_FAILURE = 15.0
_RETRIES = 4
_RETRIES_AFTER_SILENCE = 1
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
# A client's error may give a query with only the path before it.
_QUERY = re.compile(r"\?[^\s'\"]*")

_Result = TypeVar("_Result")


class StatusError(Exception):
    """A web server answered with an error status."""

    def __init__(self, status: int, reason: str, retry_after: str | None) -> None:
        super().__init__(f"HTTP {status} {reason}".rstrip())
        self.status = status
        self.retry_after = retry_after


def retrying(
    name: str, request: Callable[[], _Result], *, action: str = "read", client_retries: bool = False
) -> _Result:
    """Call `request` until it succeeds, or raise a `FileError` that names the cause.

    `client_retries` says that the client has retries of its own, so a slow failure is final. The
    client's own error is not chained to ours, because a traceback would show the whole URL.
    """
    policy = None
    while True:
        started = time.monotonic()
        try:
            return request()
        except TensorPackError:
            raise
        except Exception as error:
            if _is_final(error) or (client_retries and was_slow(started)):
                raise _explained(name, action, error) from None
            policy = _wait_for_next_try(name, action, policy, error)


def was_slow(started: float) -> bool:
    """Whether a request, begun at that `time.monotonic()`, failed by waiting and not by refusal."""
    return time.monotonic() - started > _SLOW_FAILURE


def _may_pass(error: Exception) -> bool:
    """Whether a status is worth another try. Some servers limit a client's rate with a 403."""
    if isinstance(error, StatusError) and error.status == 403:
        return (error.retry_after or "").isdecimal()
    return _status_in(error) in _PASSING_STATUSES


def _is_final(error: Exception) -> bool:
    if _status_in(error) is not None:
        return not _may_pass(error)
    # A TypeError or a ValueError comes from a wrong option or URL.
    return isinstance(error, FileNotFoundError | PermissionError | TypeError | ValueError)


def _wait_for_next_try(name: str, action: str, policy: Any, error: Exception) -> Any:
    """Count a failure against the policy, pause, and return the policy for the tries left."""
    urllib3 = import_extra("urllib3", "remote", f"trying again after '{describe(error)}'", name)
    if policy is None:
        policy = urllib3.Retry(_RETRIES, read=_RETRIES_AFTER_SILENCE, backoff_factor=BACKOFF_FACTOR)
    counted_as = error
    if isinstance(error, TimeoutError):
        counted_as = urllib3.exceptions.ReadTimeoutError(None, None, "timed out")
    try:
        policy = policy.increment("GET", error=counted_as)
    except urllib3.exceptions.MaxRetryError:
        raise _explained(name, action, error) from None

    asked_to_wait = 0.0
    if isinstance(error, StatusError) and error.retry_after:
        with suppress(urllib3.exceptions.InvalidHeader):
            asked_to_wait = policy.parse_retry_after(error.retry_after)
    if asked_to_wait > _LONGEST_RETRY_AFTER:
        cause = f"the server is busy ({error})"
        advice = f"It asks you to wait {asked_to_wait:,.0f} seconds before you try again."
        raise refusal_of_type(FileError, "io", name, cause, advice) from None
    time.sleep(max(asked_to_wait, policy.get_backoff_time()))
    return policy


def _explained(name: str, action: str, error: Exception) -> FileError:
    status = _status_in(error)
    reason = describe(error)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        missing = "file" if action == "read" else "bucket or folder"
        cause = f"there is no such {missing} ({reason})"
        return refusal_of_type(MissingFileError, "io", name, cause, "Check the URL.")
    if _may_pass(error):
        advice = "The server is busy or failing. Try again later."
    elif isinstance(error, PermissionError) or status in (401, 403) or "credentials" in reason:
        advice = "Check the credentials, and that they give access to this file."
    elif status == 407:
        advice = "Check the user name and password in the proxy's address."
    elif isinstance(error, TimeoutError):
        reason = "the server stopped answering"
        advice = "Check the connection, then try again."
    elif status is not None or isinstance(error, TypeError | ValueError):
        advice = "Check the URL and its options."
    else:
        advice = "Check the connection, then try again."
    explained = refusal_of_type(
        FileError, "io", name, f"cannot {action} the file ({reason})", advice
    )
    if isinstance(error, PermissionError):
        explained.errno = errno.EACCES
    return explained


def _status_in(error: Exception) -> int | None:
    """The HTTP status behind an error. The Hub's client keeps it in the error's response."""
    response = getattr(error, "response", None)
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def describe(error: Exception) -> str:
    """A client's error on one line, without the password and the query of any URL in it."""
    text = " ".join(str(error).split())
    return _QUERY.sub("", without_secrets(text)) or type(error).__name__


# The fsspec file system behind a URL, made anew in each process.

_ORIGIN_AND_REST = re.compile(r"(.*?://[^/?#]*)(.*)", re.DOTALL)
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SCHEME_OF_LINK = re.compile(r"(?:^|::)(\w+)://")

# fsspec caches file systems, and empties that cache in a forked child. Their finalizers would then
# take the parent's connections out of the event loop's poller, which the two processes share.
_cached_systems: dict[int, Any] = {}


class Connection:
    """A URL with its options. `system` is the file system that this process may use for it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url
        self.options = options
        self.name = name_without_secrets(url)
        self._system_and_path = ProcessLocal(partial(_connect, self.name, url, options))
        system, self.path = self._system_and_path.get()
        protocol = system.protocol
        self.protocols: set[str] = {protocol} if isinstance(protocol, str) else set(protocol)
        # An IPv6 address, in its brackets, has colons too.
        self.is_chain = "::" in re.sub(r"\[.*?\]", "", self.name)

    @property
    def system(self) -> Any:
        return self._system_and_path.get()[0]


def _connect(name: str, url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """Ask fsspec for a URL's file system, and for the path in it."""
    fsspec = import_extra("fsspec", "remote", "a URL", name)
    try:
        system, path = fsspec.core.url_to_fs(url, **_with_defaults(url, options))
    except ImportError as error:
        cause = f"fsspec lacks a package for this kind of URL ({error})"
        advice = "For https, s3 and hf, install it with: pip install 'tensorpack-format[remote]'"
        raise refusal("missing_extra", name, cause, advice) from error
    except OSError as error:
        raise file_error(name, "read", error) from error
    except Exception as error:  # Each kind of archive and store has errors of its own.
        cause = f"cannot open this URL ({describe(error)})"
        raise refusal("bad_argument", name, cause, "Check it and its options.") from None
    if system.async_impl and system.cachable and not options.get("skip_instance_cache"):
        _cached_systems[id(system)] = system
    return system, path


def _with_defaults(url: str, given: dict[str, Any]) -> dict[str, Any]:
    """fsspec gives each link of a URL the options under its scheme. The user's options prevail."""
    from fsspec import available_protocols
    from fsspec.config import conf as configured

    # One call may have options for a source and for a target, each under its own scheme.
    other_schemes = set(available_protocols()) - set(re.findall(r"(?:^|::)(\w+)", url))
    options = {
        key: value
        for key, value in given.items()
        if key not in other_schemes or not isinstance(value, dict)
    }
    for scheme in _SCHEME_OF_LINK.findall(url):
        defaults = _defaults_for(scheme)
        if defaults:
            options[scheme] = defaults | configured.get(scheme, {}) | options.get(scheme, {})
    return options


def _defaults_for(scheme: str) -> dict[str, Any]:
    if scheme in ("http", "https"):
        return {"get_client": new_session}
    if scheme in ("s3", "s3a"):
        # s3fs tries five times, and botocore would try five times within each of those.
        return {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return {}


async def new_session(**client_kwargs: Any) -> Any:
    """An aiohttp session that limits silence rather than total time, and that uses proxies."""
    import aiohttp

    # aiohttp's `trust_env` would also read .netrc, and refuse an Authorization header then.
    finds_proxy = "trust_env" not in client_kwargs

    class Request(aiohttp.ClientRequest):
        def __init__(self, method: str, url: Any, **keywords: Any) -> None:
            if finds_proxy:
                keywords["proxy"] = keywords.get("proxy") or _proxy_for(url)
            super().__init__(method, exact_url(str(url)), **keywords)  # It may be a redirect's.

    silence = LONGEST_SILENCE
    defaults: dict[str, Any] = {
        "timeout": aiohttp.ClientTimeout(total=None, connect=silence, sock_read=silence),
        "request_class": Request,
        "requote_redirect_url": False,
    }
    return aiohttp.ClientSession(**(defaults | client_kwargs))


def exact_url(url: str) -> Any:
    """A yarl URL that keeps every escape as it is written, since a signature may cover them.

    Only what no URL can hold, such as a space, is escaped.
    """
    from urllib.parse import quote

    from yarl import URL

    origin, rest = _ORIGIN_AND_REST.findall(url)[0]
    escaped = quote(_STRAY_PERCENT.sub("%25", rest), string.punctuation, errors="surrogateescape")
    return URL(f"{URL(origin)}{escaped}", encoded=True)


def _proxy_for(url: Any) -> Any:
    """The proxy that the environment names for a yarl URL, or None."""
    from urllib.request import getproxies, proxy_bypass

    from yarl import URL

    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
