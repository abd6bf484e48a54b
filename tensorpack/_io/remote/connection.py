"""The fsspec file system behind a URL, made anew in each process."""

import re
from functools import partial
from typing import Any

from tensorpack._base.errors import file_error, import_extra, refusal
from tensorpack._io.process_local import ProcessLocal
from tensorpack._io.remote import retries

_PASSWORD_OR_QUERY = re.compile(r"(?<=://)[^/@]*:[^/@]*@|\?.*")
_SCHEME_OF_LINK = re.compile(r"(?:^|::)(\w+)://")

# fsspec caches file systems, and empties that cache in a forked child. Their finalizers would then
# take the parent's connections out of the event loop's poller, which the two processes share.
_cached_systems: dict[int, Any] = {}


class Connection:
    """A URL with its options. `system` is the file system that this process may use for it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url
        self.options = options
        # A query or a password may be a secret, and messages end up in logs.
        self.name = _PASSWORD_OR_QUERY.sub("", url)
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
    fsspec = import_extra("fsspec", "remote", "reading a URL", name)
    try:
        system, path = fsspec.core.url_to_fs(url, **_with_defaults(url, options))
    except ImportError as error:
        cause = f"fsspec lacks a package for this kind of URL ({error})"
        advice = "For https, s3 and hf, install it with: pip install 'tensorpack-format[remote]'"
        raise refusal("missing_extra", name, cause, advice) from error
    except OSError as error:
        raise file_error(name, "read", error) from error
    except Exception as error:  # Each kind of archive and store has errors of its own.
        cause = f"cannot open this URL ({retries.describe(error)})"
        raise refusal("bad_argument", name, cause, "Check it and its options.") from error
    if system.async_impl and system.cachable and not options.get("skip_instance_cache"):
        _cached_systems[id(system)] = system
    return system, path


def _with_defaults(url: str, given: dict[str, Any]) -> dict[str, Any]:
    """fsspec gives each link of a URL the options under its scheme. The user's options prevail."""
    from fsspec.config import conf as configured

    options = dict(given)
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

    class ProxiedRequest(aiohttp.ClientRequest):
        """aiohttp's `trust_env` would also read .netrc, and refuse an Authorization header then."""

        def __init__(self, method: str, url: Any, **keywords: Any) -> None:
            keywords["proxy"] = keywords.get("proxy") or _proxy_for(url)
            super().__init__(method, url, **keywords)

    silence = retries.LONGEST_SILENCE
    defaults: dict[str, Any] = {
        "timeout": aiohttp.ClientTimeout(total=None, connect=silence, sock_read=silence)
    }
    if "trust_env" not in client_kwargs:
        defaults["request_class"] = ProxiedRequest
    return aiohttp.ClientSession(**(defaults | client_kwargs))


def _proxy_for(url: Any) -> Any:
    """The proxy that the environment names for a yarl URL, or None."""
    from urllib.request import getproxies, proxy_bypass

    from yarl import URL

    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
