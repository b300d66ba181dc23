"""Splits a page into families at once, and parses a family only when an adapter asks for it.

From one poll to the next only the values change, so prometheus-client reads each series' labels once.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from kvgauge import limits
from kvgauge.errors import PageError

# Neighbouring lines with one name.
_RUN = re.compile(r"^[ \t]*+([a-zA-Z_:][\w:]*+)[{ \t].*+(?:\n\1[{ \t].*+)*+", re.MULTILINE | re.ASCII)
_EXEMPLAR = re.compile(r' # \{(?:\w++="[^"]{0,128}+",?){0,32}+\} \S++(?: \S++)?$')
# prometheus-client lets much pass, as {rank=} or {a=b}, and a misread line would count as one more model or rank.
_HEAD = re.compile(r'[\w:]++\s*+(?:\{\s*+(?:(?:\w++|"[^"]*+")\s*+=\s*+"(?:[^"\\]++|\\.)*+"\s*+(?:,\s*+|(?=\})))*+\})?')
_HISTOGRAM_PARTS = ("", "_bucket", "_sum", "_count")

Labels = Mapping[str, str]
_Series = tuple[Labels, frozenset[tuple[str, str]]]


class Sample(NamedTuple):
    labels: Labels
    value: float


class Parser:
    """Parses one engine's successive pages. `aliases` maps a new or forked name to a known one."""

    def __init__(self, aliases: Mapping[str, str] | None = None) -> None:
        self._aliases = {
            new + part: known + part for new, known in (aliases or {}).items() for part in _HISTOGRAM_PARTS
        }
        self._series: dict[str, _Series] = {}
        self._earlier_series: dict[str, _Series] = {}
        self._lines = self._labels = 0  # read from this page

    def split(self, text: str) -> dict[str, list[str]]:
        """The page's lines by sample name."""
        # Only the last page's series are remembered, so labels that churn cannot pile up.
        self._earlier_series, self._series = self._series, {}
        self._lines = self._labels = 0
        if len(text) > limits.PAGE_LINES and text.count("\n") > limits.PAGE_LINES:
            raise PageError(f"the page has more than {limits.PAGE_LINES:,} lines")
        runs: dict[str, list[str]] = {}
        for run in _RUN.finditer(text):
            runs.setdefault(run[1], []).append(run[0])
            if len(runs) > limits.SERIES_READ:
                raise PageError(f"the page has more than {limits.SERIES_READ:,} metric names")
        for new in self._aliases.keys() & runs.keys():
            runs[self._aliases[new]] = runs.pop(new)
        return runs

    def samples(self, runs: list[str]) -> list[Sample]:
        """One family's samples. A value that cannot be read, or is given twice over, becomes NaN."""
        found: dict[object, Sample] = {}
        text = "\n".join(runs)
        self._lines += text.count("\n") + 1
        self._labels += text.count("=")
        if self._lines > limits.SERIES_READ:
            raise PageError(f"the engine's families have more than {limits.SERIES_READ:,} series")
        if self._labels > limits.LABELS_READ:
            raise PageError(f"the engine's families have more than {limits.LABELS_READ:,} labels")
        for line in text.split("\n"):
            head, _, tail = line.rpartition(" ")
            if series := self._earlier_series.get(head) or self._series.get(head):
                self._series[head] = series
                value = _number(tail)
            else:
                series, value = self._parse(line)
            labels, identity = series
            if identity in found and found[identity].value != value:
                value = math.nan
            found[identity] = Sample(labels, value)
        return list(found.values())

    def _parse(self, line: str) -> tuple[_Series, float]:
        if len(line) > limits.SERIES_CHARACTERS:
            raise PageError(f"a series is longer than {limits.SERIES_CHARACTERS:,} characters: {line[:60]!r}")
        line = _EXEMPLAR.sub("", line.strip())
        labels_end = line.rfind("}") + 1 or len(line.split()[0])
        head, fields = line[:labels_end], line[labels_end:].split()
        series = self._earlier_series.get(head) or self._series.get(head)
        if series is None:
            try:
                (family,) = text_string_to_metric_families(f"{head} 0") if _HEAD.fullmatch(head) else ()
                labels = family.samples[0].labels
            except (ValueError, IndexError):
                raise PageError(f"a line that kvgauge needs is malformed: {line[:80]!r}") from None
            series = labels, frozenset(labels.items())
        self._series[head] = series
        return series, _number(fields[0]) if fields else math.nan


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
