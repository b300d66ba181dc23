"""The real kvgauge pipeline, with its default settings, beside a simulated engine."""

from kvgauge.assessment import Assessment
from kvgauge.pipeline import Monitor
from kvgauge.scrape import Scrape
from kvgauge.settings import Settings
from kvgauge.signals.pod import saturation_by_model


class Sidecar:
    def __init__(self) -> None:
        self._monitor = Monitor("simulated", Settings())

    def assess(self, now: float, page: str) -> Assessment:
        return self._monitor.observe(Scrape(t=now, status=200, body=page))

    def pod_load(self, now: float, page: str) -> float | None:
        """`kvgauge_pod_saturation_ratio`."""
        return max(saturation_by_model([self.assess(now, page)]).values(), default=None)
