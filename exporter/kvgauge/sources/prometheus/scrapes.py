"""Puts samples together again into the scrapes that they came from, which their timestamps tell."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from kvgauge.engines import families
from kvgauge.page.page import SampledPage
from kvgauge.page.parser import Labels, Sample, as_sample
from kvgauge.page.servers import Origin
from kvgauge.sources.prometheus.targets import SCRAPE_SECONDS, UP


class Series(msgspec.Struct, eq=False, gc=False):
    origin: Origin
    name: str
    labels: Labels  # the engine's own


class Scrapes:
    """Those of one origin over a range, by their times."""

    def __init__(self) -> None:
        self.up: dict[float, float] = {}
        self.took: dict[float, float] = {}
        self.times: set[float] = set()  # of those that gave an engine's series
        self._values: dict[float, dict[Series, float]] = defaultdict(dict)

    def add(self, series: Series, values: Sequence[tuple[float, str]]) -> None:
        if series.name in (UP, SCRAPE_SECONDS):
            (self.up if series.name == UP else self.took).update((time, float(value)) for time, value in values)
            return
        for time, value in values:
            self._values[time][series] = float(value)
        if series.name in families.FAMILIES:
            # VictoriaMetrics also returns the NaN that marks a series as gone.
            self.times.update(time for time, value in values if value != "NaN")

    def size(self, time: float) -> int:
        return len(self._values[time])

    def page(self, time: float) -> SampledPage:
        page: dict[str, list[Sample]] = {}
        for series, value in self._values[time].items():
            page.setdefault(series.name, []).append(as_sample((series.labels, value)))
        return SampledPage(page)
