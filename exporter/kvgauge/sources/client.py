"""GET requests to one engine, and to no other host: no proxy, no redirect elsewhere, no unbounded answer."""

from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from kvgauge import __version__, limits
from kvgauge.errors import UserError
from kvgauge.scrape import Outcome
from kvgauge.settings import Settings
from kvgauge.sources.tls import trust
from kvgauge.sources.token import bearer_token

_HEADERS = {
    # Asked for OpenMetrics, some releases of prometheus-client respell the names.
    "Accept": "text/plain;version=0.0.4, */*;q=0.1",
    "Accept-Encoding": "identity",
    "User-Agent": f"kvgauge/{__version__}",
}
_REDIRECTS = 3
_BROKEN = "the connection broke before the page was whole"


class FetchError(Exception):
    def __init__(self, outcome: Outcome, problem: str, status: int = 0, *, refused: bool = False) -> None:
        super().__init__(problem)
        self.outcome, self.status = outcome, status
        self.refused = refused  # no connection could be made, so the engine's process is gone


class Answer(NamedTuple):
    url: httpx.URL  # where it came from, after redirects
    status: int
    headers: Mapping[str, str]
    text: str


class Client:
    def __init__(self, url: str, settings: Settings) -> None:
        try:
            given = httpx.URL(url)
            self.url = given.copy_with(userinfo=b"", fragment=None)
            host = self.url.host
        except (httpx.InvalidURL, UnicodeError):
            raise UserError("the engine's URL is not valid") from None
        self.port = self.url.port or (443 if self.url.scheme == "https" else 80)
        self.target = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.host = "localhost" if host in ("::1", "0.0.0.0", "127.0.0.1") else host
        self._settings = settings
        self._password = httpx.BasicAuth(given.username, given.password) if given.userinfo else None
        self._requests: dict[httpx.URL, httpx.Request] = {}
        self._token = bearer_token(settings)
        # aiohttp's transport takes half the CPU of httpx's own.
        self._transport = AiohttpTransport(verify=trust(self.url, settings), trust_env=False)

    @property
    def has_credentials(self) -> bool:
        return bool(self._token or self._password)

    async def get(self, url: httpx.URL, limit: int = limits.PAGE_BYTES) -> Answer:
        for _ in range(_REDIRECTS + 1):
            answer = await self._get(url, limit)
            if answer.status == 401:  # a mounted secret may have been rotated
                self._reload_token()
            if answer.status not in (301, 302, 303, 307, 308):
                return answer
            url = self._redirected(url, answer)
        raise FetchError("http_error", "the engine redirects in a loop", answer.status)

    async def close(self) -> None:
        await self._transport.aclose()

    async def _get(self, url: httpx.URL, limit: int) -> Answer:
        try:
            response = await self._transport.handle_async_request(self._request(url))
            try:
                text = await _text(response, limit)
            finally:
                await response.aclose()
        except httpx.HTTPError as error:
            raise self._unreachable(error.__cause__ or error) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._unreachable(error) from None
        return Answer(url, response.status_code, response.headers, text)

    def _request(self, url: httpx.URL) -> httpx.Request:
        if url not in self._requests:
            if len(self._requests) > 64:
                self._requests.clear()
            headers = _HEADERS | ({"Authorization": f"Bearer {self._token}"} if self._token else {})
            request = httpx.Request("GET", url, headers=headers)
            self._requests[url] = next(self._password.auth_flow(request)) if self._password else request
        return self._requests[url]

    def _redirected(self, url: httpx.URL, answer: Answer) -> httpx.URL:
        """Engines redirect only to add a slash. Any other path could be one that harms them."""
        try:
            to = url.join(answer.headers.get("Location", ""))
        except (httpx.InvalidURL, ValueError):
            to = self.url.copy_with(path="/", scheme="")
        if (to.scheme, to.netloc, to.path.rstrip("/")) != (url.scheme, url.netloc, url.path.rstrip("/")):
            raise FetchError("http_error", "the engine redirects elsewhere; give the page's own URL", answer.status)
        path, mark, query = url.raw_path.partition(b"?")
        return url.copy_with(raw_path=path.rstrip(b"/") + (b"/" if to.path.endswith("/") else b"") + mark + query)

    def _reload_token(self) -> None:
        try:
            self._token = bearer_token(self._settings)
        except UserError:
            return  # caught in mid-rotation; the 401 is reported all the same
        self._requests.clear()

    def _unreachable(self, error: BaseException) -> FetchError:
        """In words of our own: a library's message can quote the URL or the engine's bytes."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = "the engine's certificate is not trusted for this host: set ca_file"
        elif isinstance(error, aiohttp.ClientSSLError):
            problem = "the TLS handshake failed: should the URL begin with http://?"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            problem = f"the host {self.url.host} is not known"
        elif isinstance(error, aiohttp.ClientConnectorError):
            return FetchError("unreachable", f"nothing listens on port {self.port}", refused=True)
        elif isinstance(error, aiohttp.ClientResponseError):
            problem = f"what listens on port {self.port} does not speak HTTP"
        else:
            problem = _BROKEN
        return FetchError("unreachable", problem)


async def _text(response: httpx.Response, limit: int) -> str:
    headers, body = response.headers, bytearray()
    if headers.get("Content-Encoding", "identity").lower() != "identity":
        raise FetchError("bad_page", "the page is compressed, although a plain one was asked for")
    announced = int(headers.get("Content-Length", 0))
    async for chunk in response.aiter_raw():
        body += chunk
        if max(len(body), announced) > limit:
            raise FetchError("bad_page", limits.too_large(limit))
    # Where only the connection's end marks the page's, 0.85 cut to 0.8 would pass for the truth. JSON shows a cut.
    unframed = response.status_code == 200 and not announced and "Transfer-Encoding" not in headers
    if unframed and body and not body.endswith(b"\n") and not body.startswith((b"{", b"[", b'"', b"<")):
        raise FetchError("unreachable", _BROKEN)
    text = body.decode("utf-8-sig", "replace")
    if limits.exceeds(text, limit):
        raise FetchError("bad_page", limits.too_large(limit))
    return text
