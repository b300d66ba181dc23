"""Fetches the raw samples of engines, and puts those of one scrape together again as a page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from kvgauge.engines import families
from kvgauge.page.page import SampledPage
from kvgauge.page.parser import Labels, as_sample
from kvgauge.page.servers import Origin, Pairs, own_labels, pairs
from kvgauge.sources.prometheus import promql
from kvgauge.sources.prometheus.api import Api, PrometheusError, Query, TooLargeError
from kvgauge.sources.prometheus.targets import UP, Finder, Target

_TARGETS_PER_QUERY = 50
_SHORTEST_RANGE = 2.0  # seconds; a query for less could still hold only one scrape


class _Series(msgspec.Struct):
    metric: msgspec.Raw  # decoded only the first time that it is seen
    values: list[tuple[float, str]]


class _Known(NamedTuple):
    origin: Origin
    name: str
    labels: Labels


_SAMPLES = Query("the engines' samples", list[_Series])
_decode_labels = msgspec.json.Decoder(dict[str, str]).decode


class Columns:
    """One origin's samples over a range: for each family and series, the values by time."""

    def __init__(self) -> None:
        self.up: dict[float, str] = {}
        self._families: dict[str, dict[int, tuple[Labels, dict[float, str]]]] = {}

    def add(self, name: str, labels: Labels, values: Sequence[tuple[float, str]]) -> None:
        if name == UP:
            self.up.update(values)
        else:  # equal labels are one object, and a series comes in pieces where its range was split
            self._families.setdefault(name, {}).setdefault(id(labels), (labels, {}))[1].update(values)

    def times(self) -> set[float]:
        """When the engine was scraped. VictoriaMetrics also returns the NaN that marks a series as gone."""
        markers = [family for name, family in self._families.items() if name in families.FAMILIES]
        return {time for one in markers for _, values in one.values() for time in values if values[time] != "NaN"}

    def size(self, time: float) -> int:
        return sum(time in values for family in self._families.values() for _, values in family.values())

    def page(self, time: float) -> SampledPage:
        page = {}
        for name, family in self._families.items():
            series = family.values()
            if samples := [as_sample((labels, float(values[time]))) for labels, values in series if time in values]:
                page[name] = samples
        return SampledPage(page)


class Fetcher:
    def __init__(self, api: Api, finder: Finder) -> None:
        self._api, self._finder = api, finder
        self._batch = _TARGETS_PER_QUERY
        self._longest = float("inf")  # both shrink to what Prometheus accepts
        self._known: dict[bytes, _Known] = {}

    def fetch(
        self, targets: Mapping[Origin, Target], starts: Mapping[Origin, float], end: float
    ) -> dict[Origin, Columns]:
        columns = {origin: Columns() for origin in targets}
        groups: dict[tuple[str, frozenset[str]], dict[str, float]] = {}
        for origin, target in targets.items():
            label, value = target.handle
            group = groups.setdefault((label, target.names), {})
            group[value] = min(starts[origin], group.get(value, end))
        # Only the last range's series are remembered, so pods that come and go cannot pile up.
        earlier, self._known = self._known, {}
        shared = {
            pairs(known.labels): known.labels for known in {id(one.labels): one for one in earlier.values()}.values()
        }
        for (label, names), group in groups.items():
            for series in self._series(promql.one_of("__name__", names), label, group, end):
                key = bytes(series.metric)
                known = self._known.get(key) or earlier.get(key)
                if known is None or known.origin not in targets:
                    known = self._identify(key, targets, shared)
                if known:
                    self._known[key] = known
                    columns[known.origin].add(known.name, known.labels, series.values)
        return columns

    def _identify(self, key: bytes, targets: Mapping[Origin, Target], shared: dict[Pairs, Labels]) -> _Known | None:
        try:
            labels = _decode_labels(key)
            name = labels.pop("__name__")
        except (msgspec.DecodeError, KeyError, UnicodeError):
            raise PrometheusError(f"{self._api.name} gave a series with no name or with broken labels") from None
        origin = self._finder.origin(labels)
        if origin not in targets:
            return None
        own = own_labels(labels, origin, targets[origin].shadowed)
        return _Known(targets[origin].origin, self._finder.aliases.get(name, name), shared.setdefault(pairs(own), own))

    def _series(self, names: str, label: str, starts: Mapping[str, float], end: float) -> Iterator[_Series]:
        """In as few queries as Prometheus's limits allow: first fewer targets in each, and then less time."""
        waiting = sorted(starts, key=starts.__getitem__)
        while waiting:
            batch = waiting[: self._batch]
            start = starts[batch[0]]
            try:
                while start < end:
                    until = min(start + self._longest, end)
                    selector = promql.samples(until - start, names, promql.one_of(label, batch))
                    yield from self._api.ask(_SAMPLES, selector, until)
                    start = until
            except TooLargeError:
                if len(batch) == 1 and until - start <= _SHORTEST_RANGE:
                    raise
                if len(batch) > 1:
                    self._batch = len(batch) // 2
                else:
                    self._longest = (until - start) / 2
            else:
                waiting = waiting[len(batch) :]
