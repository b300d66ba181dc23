"""Follows a fleet as it runs, by polling its engines or through Prometheus."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing
from itertools import islice
from typing import Protocol

from msgspec.structs import replace

from kvgauge.assessment import Assessment
from kvgauge.errors import UserError
from kvgauge.fleet.address import Address
from kvgauge.fleet.history import Scraped
from kvgauge.fleet.monitors import Fleet, Servers
from kvgauge.settings import Settings, normal_url
from kvgauge.sources.live import LiveEngine, engines_of
from kvgauge.sources.polling import poll

log = logging.getLogger(__name__)

_SCRAPES_AT_ONCE = 50  # between which HTTP requests are answered


class Listener(Protocol):
    def changed(self, assessment: Assessment) -> None: ...

    def forget(self, assessment: Assessment) -> None: ...

    def source_problem(self, problem: str | None) -> None:
        """Called after each read of Prometheus."""


class EngineFollower:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._engines = {engine: Address(engine.target, fleet, engine.labels) for engine in engines_of(fleet.settings)}
        fleet.publish()

    async def run(self, listener: Listener) -> None:
        async with asyncio.TaskGroup() as pollers:
            for engine, address in self._engines.items():
                pollers.create_task(self._poll(engine, address, listener))

    async def _poll(self, engine: LiveEngine, address: Address, listener: Listener) -> None:
        async with aclosing(poll(engine, address)) as polls:
            async for _ in polls:
                pass_on(address, self._fleet, listener)


class PrometheusFollower:
    def __init__(self, fleet: Fleet) -> None:
        from kvgauge.sources.prometheus.recent import Recent  # a sidecar has no use for it

        self._fleet, self._servers = fleet, Servers(fleet)
        self._recent = Recent(fleet.settings)

    async def run(self, listener: Listener) -> None:
        if not self._servers.monitors:
            listener.source_problem(f"The last minutes are being read from {self._recent.name}")
        failing = False
        with closing(self._recent):
            while True:
                began, problem = time.monotonic(), None
                try:
                    await self.read(listener)
                except UserError as error:
                    problem = str(error)
                if failing != bool(problem):
                    failing = bool(problem)
                    self._report(problem)
                # One failed read takes nothing away. The servers go when their values are stale.
                listener.source_problem(None if self._servers.monitors else problem)
                await asyncio.sleep(max(began + self._recent.pause - time.monotonic(), self._recent.pause / 4))

    async def read(self, listener: Listener, progress: Callable[[float], object] = float) -> None:
        """Catches up once. It raises UserError if Prometheus fails or has no engine."""
        scrapes = self._recent.read(progress)
        try:
            while batch := await self._next(scrapes, listener):
                for scrape, page in batch:
                    listener.changed(self._servers.observe(scrape, page))
        except UserError:
            if not any(self._fleet):  # half of a warm-up is of no use
                self._recent.start_again()
            raise
        finally:
            self._publish(listener)
        if not self._servers.monitors:
            raise self._recent.nothing_found()

    async def _next(self, scrapes: Iterator[Scraped], listener: Listener) -> list[Scraped]:
        """Queries run on a thread. While one hangs, values still go stale."""
        batch = asyncio.ensure_future(asyncio.to_thread(lambda: list(islice(scrapes, _SCRAPES_AT_ONCE))))
        while not (await asyncio.wait([batch], timeout=self._recent.pause))[0]:
            if any(self._fleet) and not self._recent.fresh():
                self._publish(listener)
                listener.source_problem(f"{self._recent.name} takes too long to answer; is it overloaded?")
        return batch.result()

    def _publish(self, listener: Listener) -> None:
        self._servers.keep(self._recent.fresh())
        for assessment in self._fleet.publish():
            listener.forget(assessment)

    def _report(self, problem: str | None) -> None:
        if problem:
            log.warning("%s", problem)
        else:
            log.info("%s has engines' samples again", self._recent.name)


def pass_on(address: Address, fleet: Fleet, listener: Listener) -> None:
    """Tells the listener what came of the address's last poll."""
    for assessment in fleet.publish():
        listener.forget(assessment)
    for assessment in address.latest:
        listener.changed(assessment)


def follower_of(fleet: Fleet) -> EngineFollower | PrometheusFollower:
    return PrometheusFollower(fleet) if fleet.settings.prometheus_url else EngineFollower(fleet)


def address_of(url: str, settings: Settings) -> tuple[LiveEngine, Address]:
    """What `poll` needs to follow one URL that was typed on a command line."""
    (engine,) = engines_of(replace(settings, engine_url=(normal_url(url),)))
    return engine, Address(engine.target, Fleet(settings))
