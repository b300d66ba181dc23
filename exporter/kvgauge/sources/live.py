"""A running engine: makes each attempt to read it a Scrape, with the facts that side endpoints add."""

import asyncio
import time
from collections import Counter

from kvgauge.engines.llamacpp import PROPS, LlamaCpp
from kvgauge.errors import UserError
from kvgauge.scrape import Facts, Scrape
from kvgauge.settings import Settings
from kvgauge.sources import refusals
from kvgauge.sources.client import Client, FetchError
from kvgauge.sources.discovery import Discovery, Found
from kvgauge.sources.site import Site

# A search that fails takes several requests, so it is made at ever fewer polls, down to one in this many.
_RAREST_SEARCH = 4
_POLLS_BETWEEN_TRIES = 5  # of a side endpoint that failed


def engines_of(settings: Settings) -> list["LiveEngine"]:
    """One for each engine URL. Engines on different hosts are different replicas, which a `host` label tells apart."""
    if settings.kv_events and len(settings.kv_events) != len(settings.engine_url):
        raise UserError("give one kv_events address for each engine URL, in the same order")
    events = settings.kv_events or [None] * len(settings.engine_url)
    engines = [LiveEngine(url, settings, address) for url, address in zip(settings.engine_url, events, strict=True)]
    several_hosts = len({engine.host for engine in engines}) > 1
    seen: Counter[str] = Counter()
    for engine in engines:
        engine.labels = {"host": engine.host} if several_hosts else {}
        seen[engine.target] += 1
        if seen[engine.target] > 1:
            engine.target += f"#{seen[engine.target]}"
    return engines


class LiveEngine:
    def __init__(self, url: str, settings: Settings, kv_events: str | None = None) -> None:
        self._client = Client(url, settings)
        self._site = Site(self._client)
        self._discovery = Discovery(self._client, self._site, settings)
        self.target = self._client.target
        self.host = self._client.host
        self.labels: dict[str, str] = {}
        self.kv_events = kv_events or next(iter(settings.kv_events), None)
        self._found: Found | None = None
        self._engine: type | None = None  # whose answers the site holds
        self._told: Facts | None = None
        self._polls = 0  # since the page was found
        self._failed_searches = 0
        self._rest: list[FetchError] = []  # the last search's result, once for each poll that sits out

    def forget(self) -> None:
        """The engine has started anew, and may be another one."""
        self._found = self._engine = self._told = None
        self._site.forget()

    async def scrape(self, t: float, patience: float) -> Scrape:
        began, now = time.monotonic(), round(time.time(), 3)
        try:
            async with asyncio.timeout(patience):
                found = await (self._search() if self._found is None else self._read(self._found))
        except TimeoutError:
            failure = FetchError("timeout", "the engine gave no page in time")
        except FetchError as error:
            failure = self._after(error)
        else:
            took = round(time.monotonic() - began, 4)
            return Scrape(t, 200, found.text, took, now, facts=await self._news(found))
        took = round(time.monotonic() - began, 4)
        # Empty facts say that nothing is known of this page's engine, so there is nothing to forget.
        facts = Facts() if failure.status == 200 else None
        self._told = facts or self._told
        return Scrape(t, failure.status, "", took, now, failure.outcome, str(failure), facts)

    async def close(self) -> None:
        await self._client.close()

    async def _search(self) -> Found:
        if self._rest:
            raise self._rest.pop().with_traceback(None)
        try:
            found = await self._discovery.find()
        except FetchError as error:
            if error.status in (200, 404, 501):  # it takes a restart with other flags to change these
                self._rest = [error] * min(self._failed_searches, _RAREST_SEARCH - 1)
                self._failed_searches += 1
            raise
        if self._engine not in (None, found.adapter):
            self.forget()
        self._found, self._engine, self._polls, self._failed_searches = found, found.adapter, 0, 0
        return found

    async def _read(self, last: Found) -> Found:
        self._polls += 1
        if self._told and self._told.sleeping is not None:  # it can fall asleep between any two polls
            return await self._discovery.unless_asleep(last.url)
        return last._replace(text=(await self._discovery.read(last.url)).text)

    def _after(self, error: FetchError) -> FetchError:
        """Whatever answers next may be another engine, so its page is sought anew."""
        self._found = None
        if not error.refused:
            if self._engine is None and self._failed_searches % _RAREST_SEARCH == _RAREST_SEARCH - 1:
                self._site.forget()  # behind a proxy, a restart shows no refusal
            return error
        self.forget()
        self._discovery.begin_again()
        self._failed_searches = 0
        return refusals.with_port_hint(error, self._client.port)

    async def _news(self, found: Found) -> Facts | None:
        """The facts, if they are not those last told."""
        if found.props is not None:
            facts = LlamaCpp.facts({PROPS: found.props})
        elif self._polls % _POLLS_BETWEEN_TRIES == 0:
            facts = await self._ask(found)
        else:
            return None
        told, self._told = self._told, facts
        return None if facts == told else facts

    async def _ask(self, found: Found) -> Facts:
        site, answers = self._site, {}
        for path in found.side_paths:
            answer = await site.side(path)
            if answer is None and not site.may_yet_answer(path) and path in found.adapter.older_paths:
                path = found.adapter.older_paths[path]
                answer = await site.side(path)
            if answer is not None:
                answers[path] = answer
        return found.adapter.facts(answers)
