"""GET requests to one engine, and to no other host: no proxy, no redirect elsewhere, no unbounded answer."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from kvgauge import __version__, limits
from kvgauge.errors import UserError
from kvgauge.scrape import Outcome
from kvgauge.settings import Settings
from kvgauge.sources.token import bearer_token

_HEADERS = {
    # Asked for OpenMetrics, some releases of prometheus-client respell the names.
    "Accept": "text/plain;version=0.0.4, */*;q=0.1",
    "Accept-Encoding": "identity",
    "User-Agent": f"kvgauge/{__version__}",
}
_REDIRECTS = 3


class FetchError(Exception):
    def __init__(self, outcome: Outcome, problem: str, status: int = 0) -> None:
        super().__init__(problem)
        self.outcome, self.status = outcome, status


class Answer(NamedTuple):
    url: httpx.URL  # where it came from, after redirects
    status: int
    headers: Mapping[str, str]
    text: str


class Client:
    def __init__(self, url: str, settings: Settings) -> None:
        try:
            given = httpx.URL(url)
        except httpx.InvalidURL:
            raise UserError("the engine's URL is not valid") from None
        self.url = given.copy_with(userinfo=b"", fragment=None)
        self.port = self.url.port or (443 if self.url.scheme == "https" else 80)
        self.target = f"[{self.url.host}]:{self.port}" if ":" in self.url.host else f"{self.url.host}:{self.port}"
        self._settings = settings
        self._password = httpx.BasicAuth(given.username, given.password) if given.userinfo else None
        self._requests: dict[httpx.URL, httpx.Request] = {}
        self._token = bearer_token(settings)
        # aiohttp's transport takes half the CPU of httpx's own.
        self._transport = AiohttpTransport(verify=_trust(self.url, settings), trust_env=False)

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
        body = bytearray()
        try:
            response = await self._transport.handle_async_request(self._request(url))
            try:
                if response.headers.get("Content-Encoding", "identity").lower() != "identity":
                    raise FetchError("bad_page", "the page is compressed, although a plain one was asked for")
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > limit:
                        raise FetchError("bad_page", f"the page is larger than {limit // limits.MIB} MiB")
            finally:
                await response.aclose()
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            raise FetchError("unreachable", self._describe(error.__cause__ or error)) from None
        return Answer(url, response.status_code, response.headers, body.decode("utf-8-sig", "replace"))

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
        return url.copy_with(path=to.path)

    def _reload_token(self) -> None:
        try:
            self._token = bearer_token(self._settings)
        except (UserError, OSError):
            return  # caught in mid-rotation; the 401 is reported all the same
        self._requests.clear()

    def _describe(self, error: BaseException) -> str:
        """In words of our own: a library's message can quote the URL or the engine's bytes."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return "the engine's certificate is not trusted for this host: set ca_file"
        if isinstance(error, aiohttp.ClientSSLError):
            return "the TLS handshake failed: should the URL begin with http://?"
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return f"the host {self.url.host} is not known"
        if isinstance(error, aiohttp.ClientConnectorError):
            return f"nothing listens on port {self.port}"
        if isinstance(error, aiohttp.ClientResponseError):
            return f"what listens on port {self.port} does not speak HTTP"
        return "the connection broke before the page was whole"


def _trust(url: httpx.URL, settings: Settings) -> ssl.SSLContext:
    if settings.ca_file:
        try:
            return ssl.create_default_context(cadata=Path(settings.ca_file).read_text("utf-8-sig", "replace"))
        except (ssl.SSLError, ValueError, TypeError):
            raise UserError(f"{settings.ca_file} holds no PEM certificate") from None
    # Loading the system's authorities takes time and memory, and plain HTTP has no use for them.
    return ssl.create_default_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
