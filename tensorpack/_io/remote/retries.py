"""When a failed request is made again, and what the user is told when it keeps failing.

urllib3's `Retry` decides which statuses are worth another try, counts the tries, and reads
Retry-After. The requests themselves go through fsspec's clients, which `storage_options` configure.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tensorpack._base.errors import (
    FileError,
    MissingFileError,
    TensorPackError,
    import_extra,
    refusal_of_type,
)

# Times are in seconds. Two silences and the pause between them stay well under two minutes.
LONGEST_SILENCE = 45.0
LONGEST_RETRY_AFTER = 60.0
BACKOFF_FACTOR = 0.15  # The pauses are 0, 2, 4 and 8 times this.
_SLOW_FAILURE = 15.0
_RETRIES = 4
_RETRIES_AFTER_SILENCE = 1
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_PASSWORD = re.compile(r"(?<=://)[^/@\s]*@")
_QUERY = re.compile(r"\?[^\s'\"]*")

_Result = TypeVar("_Result")


class StatusError(Exception):
    """A web server answered with an error status."""

    def __init__(self, status: int, reason: str, retry_after: str | None) -> None:
        super().__init__(f"HTTP {status} {reason}".rstrip())
        self.status = status
        self.retry_after = retry_after


def retrying(name: str, request: Callable[[], _Result], *, client_retries: bool = False) -> _Result:
    """Call `request` until it succeeds, or raise a `FileError` that names the cause.

    `client_retries` says that the client has retries of its own, so a slow failure is final.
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
                raise _explained(name, error) from error
            policy = _wait_for_next_try(name, policy, error)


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


def _wait_for_next_try(name: str, policy: Any, error: Exception) -> Any:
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
        raise _explained(name, error) from error

    asked_to_wait = 0.0
    if isinstance(error, StatusError) and error.retry_after:
        with suppress(urllib3.exceptions.InvalidHeader):
            asked_to_wait = policy.parse_retry_after(error.retry_after)
    if asked_to_wait > LONGEST_RETRY_AFTER:
        cause = f"the server is busy ({error})"
        advice = f"It asks you to wait {asked_to_wait:,.0f} seconds before you try again."
        raise refusal_of_type(FileError, "io", name, cause, advice) from error
    time.sleep(max(asked_to_wait, policy.get_backoff_time()))
    return policy


def _explained(name: str, error: Exception) -> FileError:
    status = _status_in(error)
    reason = describe(error)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        cause = f"there is no such file ({reason})"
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
    return refusal_of_type(FileError, "io", name, f"cannot read the file ({reason})", advice)


def _status_in(error: Exception) -> int | None:
    """The HTTP status behind an error. The Hub's client keeps it in the error's response."""
    response = getattr(error, "response", None)
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def describe(error: Exception) -> str:
    """A client's error on one line, without the password and the query of any URL in it."""
    text = " ".join(str(error).split())
    without_passwords = _PASSWORD.sub("", text)
    return _QUERY.sub("", without_passwords) or type(error).__name__
