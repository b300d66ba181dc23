"""An engine's address: where its paths are, and what its side endpoints have said since it started."""

import asyncio
import re
from typing import Any

import httpx
import msgspec

from kvgauge import limits
from kvgauge.sources.client import Answer, Client, FetchError

_SIDE_SECONDS = 2.0
_TRIES = 3
# A path that is not there will not come. Any other failure may pass.
_FINAL = (200, 400, 404, 405, 501)
# What follows the server's root in a URL that a user may give: a page, or an OpenAI client's base.
_PAST_ROOT = re.compile(r"(?:/prometheus|/v1)?(/[^/]*metrics[^/]*(?:/engine)?)?/*$")


class Site:
    def __init__(self, client: Client) -> None:
        self._client = client
        given = client.url
        path = given.raw_path.decode().partition("?")[0]
        past_root = _PAST_ROOT.search(path)
        assert past_root is not None  # every part of it is optional
        # A llama.cpp router would load the model that a request names.
        self._given = given.copy_set_param("autoload", "false") if "model" in given.params else given
        self._root = path[: past_root.start()]
        # A plain /metrics may be what a user guessed, and is no safer to read than a base URL.
        self.page = self._given if past_root[1] and past_root[0].rstrip("/") != "/metrics" else None
        self._answers: dict[str, Any] = {}
        self._tries_left: dict[str, int] = {}

    def path(self, path: str) -> str:
        return self._root + path

    def url(self, path: str) -> httpx.URL:
        """The given query goes with every path: it may hold a key, or name the model."""
        path, _, query = path.partition("?")
        url = self._given.copy_with(path=self.path(path))
        return url.copy_merge_params(httpx.QueryParams(query)) if query else url

    def forget(self) -> None:
        self._answers.clear()
        self._tries_left.clear()

    def may_yet_answer(self, path: str) -> bool:
        return self._tries_left.get(path, _TRIES) > 0

    async def probe(self, path: str, limit: int = limits.PAGE_BYTES) -> Answer | None:
        """Asks for a path that only some engines have."""
        try:
            return await self._client.get(self.url(path), limit)
        except FetchError as error:
            if error.outcome == "unreachable":
                raise
            return None

    async def side(self, path: str) -> Any:
        """A side endpoint's JSON, or None. Each is asked once, or a few times if it fails."""
        if self.may_yet_answer(path):
            self._tries_left[path] = self._tries_left.get(path, _TRIES) - 1
            try:
                async with asyncio.timeout(_SIDE_SECONDS):
                    answer = await self.probe(path, limits.SIDE_BYTES)
            except (TimeoutError, FetchError):
                return None
            if answer is None or answer.status in _FINAL:
                self._answers[path], self._tries_left[path] = json_of(answer), 0
        return self._answers.get(path)


def json_of(answer: Answer | None) -> Any:
    if answer is None or answer.status != 200:
        return None
    try:
        return msgspec.json.decode(answer.text)
    except (msgspec.DecodeError, RecursionError):
        return None
