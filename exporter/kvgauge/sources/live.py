"""A running engine: finds its page, asks its side endpoints once per start, and makes each attempt a Scrape."""

import asyncio
import time
from typing import Any

import httpx
import msgspec

from kvgauge import limits
from kvgauge.engines import recognise
from kvgauge.errors import PageError
from kvgauge.page.page import Page
from kvgauge.page.parser import Parser
from kvgauge.scrape import Facts, Scrape
from kvgauge.settings import Settings
from kvgauge.sources.client import Answer, Client, FetchError

_SIDE_SECONDS = 2.0


class LiveEngine:
    def __init__(self, url: str, settings: Settings) -> None:
        self._client = Client(url, settings)
        self._settings = settings
        self.target = self._client.target
        self._page_url: httpx.URL | None = None

    def forget(self) -> None:
        """The engine has started anew, and may be another one."""
        self._page_url = None

    async def scrape(self, t: float, patience: float) -> Scrape:
        began, now = time.monotonic(), round(time.time(), 3)
        discovering = self._page_url is None
        try:
            async with asyncio.timeout(patience):
                answer = await (self._discover() if self._page_url is None else self._client.get(self._page_url))
            if answer.status != 200:
                raise FetchError("http_error", f"the engine answered with HTTP status {answer.status}", answer.status)
        except TimeoutError:
            failure = FetchError("timeout", "the engine gave no page in time")
        except FetchError as error:
            failure = error
            self.forget()
        else:
            took = round(time.monotonic() - began, 4)
            return Scrape(t, 200, answer.text, took, now, facts=await self._facts(answer) if discovering else None)
        return Scrape(t, failure.status, "", round(time.monotonic() - began, 4), now, failure.outcome, str(failure))

    async def close(self) -> None:
        await self._client.close()

    async def _discover(self) -> Answer:
        url = self._client.url
        return await self._client.get(
            url if "metrics" in url.path else url.copy_with(path=url.path.rstrip("/") + "/metrics")
        )

    async def _facts(self, page: Answer) -> Facts:
        try:
            adapter = recognise(Page(page.text, Parser(self._settings.metric_names)), Facts())
        except PageError:
            return Facts()
        self._page_url = page.url
        base = page.url.path.rstrip("/").removesuffix("/metrics")
        answers: dict[str, Any] = {}
        for path in adapter.side_paths:
            try:
                async with asyncio.timeout(_SIDE_SECONDS):
                    answer = await self._client.get(page.url.join(base + path), limits.SIDE_BYTES)
                if answer.status == 200:
                    answers[path] = msgspec.json.decode(answer.text)
            except (TimeoutError, FetchError, msgspec.DecodeError, RecursionError):
                continue
        return adapter.facts(answers)
