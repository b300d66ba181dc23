"""Scrapes in, assessments out. Live or replayed, every page takes this one way, with no I/O and no clock."""

import threading
from dataclasses import replace
from typing import get_args

from kvgauge import limits
from kvgauge.assessment import Assessment
from kvgauge.engines import recognise
from kvgauge.engines.adapter import Adapter, Quirk
from kvgauge.engines.ranges import checked
from kvgauge.errors import PageError
from kvgauge.page.page import Page
from kvgauge.page.parser import Parser
from kvgauge.reading import Reading
from kvgauge.scrape import PATIENCE_SECONDS, Facts, Outcome, Scrape
from kvgauge.settings import Settings
from kvgauge.signals.quality import signal_quality
from kvgauge.signals.server import Server

# A recording that does not say why no answer came: a refusal is immediate, so this long means slow.
_SLOW_SECONDS = 1.0


class Monitor:
    """Follows one engine through its restarts and upgrades."""

    def __init__(self, target: str, settings: Settings) -> None:
        self.settings = settings
        self.adapter: Adapter | None = None
        self.starts = 0  # how many starts of an engine it has seen
        self._turn = threading.Lock()  # a large page is read, and any page repaired, on another thread
        self._parser = Parser(settings.metric_names)
        self._polls: dict[Outcome, int] = dict.fromkeys(get_args(Outcome), 0)
        self._facts = Facts()
        self._server = Server(settings, 0)
        self._page: Page | None = None
        self._born: float | None = None
        self._last_page_at = 0.0
        self.assessment = Assessment(target=target, problem="no page yet", polls=dict(self._polls))

    def observe(self, scrape: Scrape) -> Assessment:
        with self._turn:
            self._facts = scrape.facts or self._facts
            if scrape.failure or scrape.status != 200:
                return self._fail(scrape, *_failure(scrape))
            try:
                return self._assess(scrape)
            except PageError as error:
                return self._fail(scrape, "bad_page", str(error))

    def repaired_page(self) -> str | None:
        """The engine's own page with its quirks repaired, while the engine is up."""
        with self._turn:
            return self.adapter.repaired_page(self._page) if self.adapter and self._page else None

    def _assess(self, scrape: Scrape) -> Assessment:
        text = scrape.body or ""
        if limits.exceeds(text, limits.PAGE_BYTES):
            raise PageError(limits.too_large(limits.PAGE_BYTES))
        page = Page(text, self._parser)
        kind = recognise(page, self._facts)
        born = page.total("process_start_time_seconds")
        # That time is worked out from the machine's boot time, which can waver by a second.
        reborn = born is not None and self._born is not None and abs(born - self._born) > 2
        adapter = self.adapter
        if adapter is None or type(adapter) is not kind or reborn:
            adapter = self._start(kind, scrape)
        readings, quirks = self._read(adapter, page)
        if self._server.restarted(readings):
            adapter = self._start(kind, scrape)
            readings, quirks = self._read(adapter, page)

        self._page, self._born, self._last_page_at = page, born, scrape.t + scrape.took
        ranks = self._server.assess(self._last_page_at, readings)
        self._polls["ok"] += 1
        self.assessment = Assessment(
            target=self.assessment.target,
            t=scrape.t,
            time=scrape.time,
            engine=adapter.engine,
            flags=adapter.flags,
            version=(self._facts.version or "")[: limits.LABEL_CHARACTERS],
            quirks=sorted(quirks, key=lambda quirk: quirk.name),
            ranks=ranks,
            quality=signal_quality(ranks),
            polls=dict(self._polls),
            last_success=scrape.t if scrape.time is None else scrape.time,
        )
        return self.assessment

    def _start(self, kind: type[Adapter], scrape: Scrape) -> Adapter:
        if self.starts:  # what the last engine said of itself may not hold for this one
            self._facts = scrape.facts or Facts()
        self.starts += 1
        self.adapter = kind(self.settings)
        self._server = Server(self.settings, kind.usual_slots)
        return self.adapter

    def _read(self, adapter: Adapter, page: Page) -> tuple[list[Reading], set[Quirk]]:
        quirks: set[Quirk] = set()
        readings = [checked(reading, quirks) for reading in adapter.read(page, self._facts, quirks)]
        # Exported twice, one series would make Prometheus refuse every engine's values.
        if len({(reading.model, reading.role, reading.rank) for reading in readings}) < len(readings):
            raise PageError("two sets of series on the page stand for the same model and rank")
        return readings, quirks

    def _fail(self, scrape: Scrape, outcome: Outcome, problem: str) -> Assessment:
        self._polls[outcome] += 1
        last, polls = self.assessment, dict(self._polls)
        if outcome == "timeout" and last.up and scrape.t + scrape.took - self._last_page_at < PATIENCE_SECONDS:
            self.assessment = replace(last, t=scrape.t, polls=polls)
        else:
            self._page = None
            self.assessment = Assessment(
                target=last.target, t=scrape.t, problem=problem, polls=polls, last_success=last.last_success
            )
        return self.assessment


def _failure(scrape: Scrape) -> tuple[Outcome, str]:
    outcome: Outcome
    if scrape.status:
        outcome, problem = "http_error", f"the engine answered with HTTP status {scrape.status}"
    elif scrape.took >= _SLOW_SECONDS:
        outcome, problem = "timeout", "the engine gave no page in time"
    else:
        outcome, problem = "unreachable", "the engine cannot be reached"
    return scrape.failure or outcome, scrape.problem or problem
