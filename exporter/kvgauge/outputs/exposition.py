"""Assessments as Prometheus text or OpenMetrics.

Names and labels hardly change between scrapes, so prometheus-client renders each once and only values are filled in.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.utils import floatToGoString

from kvgauge.assessment import Assessment
from kvgauge.outputs.catalog import ENGINE_METRICS, FOLDED_METRICS, POD_SATURATION, RANK_METRICS, Metric, Value
from kvgauge.page.families import Families
from kvgauge.reading import Histogram
from kvgauge.signals.pod import scheduling_ranks

PREFIX = "kvgauge_"
END = "# EOF\n"
METRICS: tuple[Metric[Any], ...] = (
    *ENGINE_METRICS,
    *(metric for group in RANK_METRICS.values() for metric in group),
    POD_SATURATION,
)
_RANK_METRICS = METRICS[len(ENGINE_METRICS) : -1]


class Format(NamedTuple):
    encode: Callable[[Families], bytes]
    content_type: str
    end: str


TEXT = Format(generate_latest, "text/plain; version=0.0.4; charset=utf-8", "")
OPENMETRICS = Format(openmetrics.generate_latest, "application/openmetrics-text; version=1.0.0; charset=utf-8", END)

_LabelPairs = tuple[tuple[str, str], ...]
# One series: its samples as "name{labels} value". A histogram has several.
Series = tuple[Metric[Any], list[str]]


class _Subject:
    """The rendered names and labels of one engine, rank or pod."""

    def __init__(self, labels: _LabelPairs) -> None:
        self._labels = labels
        self._heads: dict[tuple[Metric[Any], object], list[str]] = {}

    def series(self, metric: Metric[Any], value: Value) -> Iterator[Series]:
        if isinstance(value, Histogram):
            values = (*value.counts, value.counts[-1], value.sum)
            heads = self._heads_of(metric, value.bounds)
            yield metric, [f"{head}{amount!r}" for head, amount in zip(heads, values, strict=True)]
        elif value is not None:
            for own, amount in ((None, value),) if isinstance(value, (int, float)) else value.items():
                if amount is not None and math.isfinite(amount):
                    # Beyond these digits there is only the noise of float arithmetic.
                    yield metric, [f"{self._heads_of(metric, own)[0]}{round(float(amount), 12)!r}"]

    def _heads_of(self, metric: Metric[Any], own: Any) -> list[str]:
        heads = self._heads.get((metric, own))
        if heads is None:
            if len(self._heads) > 500:  # versions or buckets that keep changing
                self._heads.clear()
            heads = self._heads[metric, own] = self._render(metric, own)
        return heads

    def _render(self, metric: Metric[Any], own: Any) -> list[str]:
        family, name, labels = _family(metric), PREFIX + metric.name, dict(self._labels)
        if metric.histogram:
            for bound in own:
                family.add_sample(f"{name}_bucket", labels | {"le": floatToGoString(bound)}, 0)  # type: ignore[no-untyped-call]
            family.add_sample(f"{name}_count", labels, 0)
            family.add_sample(f"{name}_sum", labels, 0)
        else:
            values = () if own is None else (own,) if isinstance(own, str) else own
            family.add_sample(name, labels | dict(zip(metric.labels, values, strict=True)), 0)
        lines = generate_latest(Families([family])).decode().split("\n")[2:-1]
        return [line.removesuffix("0.0") for line in lines]


class Exposition:
    """Renders successive assessments, and remembers only the subjects of the last."""

    def __init__(self) -> None:
        self._subjects: dict[_LabelPairs, _Subject] = {}
        self._pod = _Subject(())

    def page(self, assessments: Sequence[Assessment], form: Format = TEXT) -> str:
        return _page(list(self.series(assessments)), form)

    def pod_page(self, assessments: Sequence[Assessment], form: Format = TEXT) -> str:
        ranks = scheduling_ranks(assessments)
        return _page([one for metric in FOLDED_METRICS for one in self._pod.series(metric, metric.value(ranks))], form)

    def series(self, assessments: Sequence[Assessment]) -> Iterator[Series]:
        """Every series, family by family."""
        earlier, self._subjects = self._subjects, {}

        def subject(**labels: str) -> _Subject:
            key = tuple(labels.items())
            self._subjects[key] = earlier.get(key) or _Subject(key)
            return self._subjects[key]

        engines = [(subject(target=assessment.target), assessment) for assessment in assessments]
        ranks = [
            (subject(target=one.target, model=rank.reading.model, role=rank.reading.role, rank=rank.reading.rank), rank)
            for one in assessments
            for rank in one.ranks
        ]
        groups: tuple[tuple[Sequence[Metric[Any]], Sequence[tuple[_Subject, Any]]], ...] = (
            (ENGINE_METRICS, engines),
            (_RANK_METRICS, ranks),
            ((POD_SATURATION,), [(self._pod, assessments)]),
        )
        for metrics, subjects in groups:
            for metric in metrics:
                for rendered, source in subjects:
                    if (value := metric.value(source)) is not None:
                        yield from rendered.series(metric, value)


@cache
def header(metric: Metric[Any], form: Format) -> str:
    """The HELP and TYPE lines."""
    return form.encode(Families([_family(metric)])).decode().removesuffix(form.end)


def _page(series: list[Series], form: Format) -> str:
    lines, last = [], None
    for metric, samples in series:
        if metric is not last:
            lines.append(header(metric, form)[:-1])
            last = metric
        lines += samples
    return "\n".join([*lines, form.end])


def _family(metric: Metric[Any]) -> Family:
    return Family(PREFIX + metric.name.removesuffix("_total"), metric.help, metric.type)
