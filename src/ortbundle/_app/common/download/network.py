"""HTTP requests through urllib3, with the system's proxy and trust store, and their failures."""

import contextlib
import http.client
import socket
import ssl
from collections.abc import Iterator
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import truststore
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from ortbundle._app.common.download.proxies import Proxy, find_proxies
from ortbundle._app.common.download.workers import StopSignal
from ortbundle._app.common.text import printable_lines

#: Seconds of silence after which a connection counts as lost.
TIMEOUT = 20.0
_MAX_REDIRECTS, _MAX_RETRY_AFTER = 10, 30
_Error = TypeVar("_Error", bound=BaseException)


class DownloadError(Exception):
    """A request has failed, and the text tells the end user why.

    `pause` is the number of seconds to wait before another try, or None if that cannot help.
    """

    def __init__(self, cause: str, pause: float | None = None) -> None:
        super().__init__(cause)
        self.pause = pause


class ProxyError(DownloadError):
    """The request did not get past the proxy, so nothing is known about the host."""


class Session:
    """The connections of one thread. truststore changes its context during a handshake."""

    def __init__(self, stop: StopSignal) -> None:
        self._stop = stop
        self._pools: dict[Proxy | None, urllib3.PoolManager] = {}
        #: For each scheme and host, the proxies that have not failed yet. None is a direct way.
        self._routes: dict[tuple[str, str], list[Proxy | None]] = {}
        #: The list in `_routes` whose first proxy the latest request used.
        self._route: list[Proxy | None] = []

    def close(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    @contextlib.contextmanager
    def get(self, url: str, part: range | None = None) -> Iterator[BaseHTTPResponse]:
        """Ask for a file or a part of it, and yield an answer with the status 200 or 206."""
        headers = {"User-Agent": "ortbundle"}
        if part is not None:
            headers["Range"] = f"bytes={part.start}-{part.stop - 1}"
        response = self._follow_redirects(url, headers)
        with contextlib.closing(response), self._stop.interrupting(lambda: _interrupt(response)):
            if response.status not in (200, 206):
                raise self._describe_status(response)
            yield response

    def read(self, response: BaseHTTPResponse, size: int, *, wait: bool = False) -> bytes:
        """Return up to `size` bytes. Without `wait`, return as soon as some have arrived."""
        with self._translating_errors():
            return response.read(size) if wait else response.read1(size)

    def _follow_redirects(self, url: str, headers: dict[str, str]) -> BaseHTTPResponse:
        # urllib3 would follow a redirect from HTTPS to HTTP, read its body however long it is,
        # and keep the first host's proxy for the next one.
        for _ in range(_MAX_REDIRECTS + 1):
            with self._translating_errors():
                response = self._get_pool(url).request(
                    "GET",
                    url,
                    headers=headers,
                    timeout=TIMEOUT,
                    redirect=False,
                    # urllib3 retries only up to the headers, and its pauses cannot be cancelled.
                    # The caller has to resume a body anyway, so it does all the retrying.
                    retries=False,
                    preload_content=False,
                    decode_content=False,
                    enforce_content_length=False,
                )
                if not (location := response.get_redirect_location()):
                    return response
                response.close()
                previous, url = url, urljoin(url, location)
            if previous.lower().startswith("https:") and not url.lower().startswith("https:"):
                raise DownloadError("it redirects to an address that is not secure")
        raise DownloadError("it redirects without end")

    def _get_pool(self, url: str) -> urllib3.PoolManager:
        origin = urlsplit(url)[:2]
        if origin[0] not in ("http", "https"):
            raise exceptions.URLSchemeUnknown(origin[0])
        if not self._routes.get(origin):
            self._routes[origin] = [*find_proxies(url)] or [None]
        self._route = self._routes[origin]
        if (proxy := self._route[0]) not in self._pools:
            self._pools[proxy] = _create_pool(proxy)
        return self._pools[proxy]

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Only network calls belong in here: a full drive raises `OSError` too."""
        try:
            yield
        except (exceptions.HTTPError, OSError, ValueError) as error:
            # The next try takes the next proxy. After the last one the system is asked again, as
            # the computer may be on another network by then.
            proxy = self._route.pop(0) if self._route else None
            raise _describe_error(error, proxy) from error

    def _describe_status(self, response: BaseHTTPResponse) -> DownloadError:
        status = response.status
        cause = f"the answer was {status} {http.client.responses.get(status, '')}".strip()
        if status == http.HTTPStatus.PROXY_AUTHENTICATION_REQUIRED and (proxy := self._route[0]):
            return ProxyError(f"the proxy {proxy.name} refused the request: {cause}")
        if status not in (408, 429) and status < 500:
            return DownloadError(cause)
        pause = None
        with contextlib.suppress(exceptions.InvalidHeader, ValueError, OverflowError):
            pause = urllib3.Retry().get_retry_after(response)
        return DownloadError(cause, min(pause or 0, _MAX_RETRY_AFTER))


def _create_pool(proxy: Proxy | None) -> urllib3.PoolManager:
    # A frozen OpenSSL looks for certificates where the build machine had them.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if proxy is None:
        return urllib3.PoolManager(ssl_context=context)
    headers = urllib3.make_headers(proxy_basic_auth=proxy.credentials or None)
    return urllib3.ProxyManager(
        proxy.url,
        proxy_headers={name.title(): value for name, value in headers.items()},
        proxy_ssl_context=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        ssl_context=context,
    )


def _interrupt(response: BaseHTTPResponse) -> None:
    # urllib3 raises these for a response that has ended meanwhile.
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        response.shutdown()


def _describe_error(error: Exception, proxy: Proxy | None) -> DownloadError:
    if isinstance(error, ValueError):
        # The text may quote the proxy's address, with a password.
        return DownloadError("its address, or the proxy's, cannot be used")
    # urllib3's own messages may quote the address, with a token in its path.
    cause = _find_cause(error, OSError)
    text = str(cause.strerror or cause) if cause else "the answer is damaged"
    text = printable_lines(text)[:200].replace("\n", " ")
    if untrusted := _find_cause(error, ssl.SSLCertVerificationError):
        reason = printable_lines(getattr(untrusted, "verify_message", None) or text)
        return DownloadError(f"this computer does not trust its certificate ({reason})")
    if proxy and _find_cause(error, exceptions.ConnectTimeoutError):
        return ProxyError(f"the proxy {proxy.name} cannot be reached ({text})", 0)
    if proxy and isinstance(error, exceptions.ProxyError):
        return ProxyError(f"the proxy {proxy.name} did not connect to it ({text})", 0)
    if isinstance(cause, socket.gaierror):
        return DownloadError("the name was not found, so there may be no network", 0)
    if isinstance(cause, TimeoutError):
        return DownloadError(f"no data arrived for {TIMEOUT:g} seconds", 0)
    return DownloadError(f"the connection failed ({text})", 0)


def _find_cause(error: BaseException | None, kind: type[_Error]) -> _Error | None:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error
