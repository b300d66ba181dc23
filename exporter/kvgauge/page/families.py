from collections.abc import Iterable

from prometheus_client.metrics_core import Metric


class Families:
    """Ready-made families in the shape that prometheus-client renders."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families
