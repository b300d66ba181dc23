"""Polls one engine at kvgauge's own pace, one request at a time."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from kvgauge.assessment import Assessment
from kvgauge.pipeline import Monitor
from kvgauge.scrape import PATIENCE_SECONDS, Scrape
from kvgauge.sources.live import LiveEngine

log = logging.getLogger(__name__)

# An idle engine is polled this many times less often. Counters miss nothing meanwhile.
_IDLE_SLOWDOWN = 3
_IDLE_AFTER = 60.0


async def poll(engine: LiveEngine, monitor: Monitor) -> AsyncGenerator[tuple[Scrape, Assessment], None]:
    """Feeds the monitor for ever, and gives each scrape with what came of it."""
    clock = asyncio.get_running_loop().time
    start = last_page = last_work = clock()
    work: object = None
    try:
        while True:
            began, starts = clock(), monitor.starts
            waited = began - last_page if monitor.assessment.up else 0
            # The margin lets a time-out land past the patience, so that no value outlives it.
            patience = max(PATIENCE_SECONDS - waited, PATIENCE_SECONDS / 2) + 0.05
            scrape = await engine.scrape(round(began - start, 3), patience)
            assessment = _observe(monitor, scrape)
            if scrape.facts is None and (monitor.starts != starts or (scrape.status == 200 and not assessment.up)):
                engine.forget()
            if not scrape.failure:
                last_page = began + scrape.took
            if (seen := _work(assessment)) != work or seen is None:
                work, last_work = seen, began
            yield scrape, assessment
            interval = _interval(monitor, idle=began - last_work > _IDLE_AFTER)
            # However slow the engine is, it gets a rest between two requests.
            await asyncio.sleep(max(began + interval - clock(), interval / 4))
    finally:
        await engine.close()


def _observe(monitor: Monitor, scrape: Scrape) -> Assessment:
    try:
        return monitor.observe(scrape)
    except Exception:  # a fault of ours must not take the engine's pod down
        problem = "kvgauge failed on this page; please report it, with a recording"
        if monitor.assessment.problem != problem:
            log.exception("%s: unexpected error", monitor.assessment.target)
        monitor.adapter = None  # whatever it remembered may be the cause
        return monitor.observe(Scrape(scrape.t, scrape.status, "", failure="bad_page", problem=problem))


def _interval(monitor: Monitor, *, idle: bool) -> float:
    if monitor.settings.poll_interval:
        return monitor.settings.poll_interval
    usual = monitor.adapter.poll_interval if monitor.adapter else 1
    return max(usual, _IDLE_SLOWDOWN) if idle else usual


def _work(assessment: Assessment) -> object:
    """Something that stays the same only while the engine is idle. None if it is busy or down."""
    readings = [rank.reading for rank in assessment.ranks]
    if not assessment.up or any(reading.running or reading.waiting for reading in readings):
        return None
    return [reading.totals for reading in readings]
