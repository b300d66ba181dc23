"""The story of a run: when the engine was in trouble, for how long and why."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from kvgauge.assessment import Assessment
from kvgauge.diagnosis.cache import cache_finding
from kvgauge.diagnosis.engine import diagnose, ranks_with_caches
from kvgauge.diagnosis.findings import Finding
from kvgauge.rank import Rank

Kind = Literal["down", "stalled", "saturated", "eviction storm"]

MOST_INCIDENTS = 200
_SAME_INCIDENT = 10.0  # trouble that returns within this many seconds never went away
_STALL_ONSET = 15.0  # a stall takes about this long to prove, and looks like saturation meanwhile
_BACKLOG = Finding(
    "draining",
    "warning",
    "Working off the requests that piled up during the stall.",
    next_step="Look into the stall; this is no lack of capacity.",
)


@dataclass(frozen=True)
class Incident:
    kind: Kind
    start: float  # seconds into the run
    seconds: float
    ended: bool
    cause: str | None  # the one that held longest
    longest_wait: float | None
    mean_raw_usage: float | None
    finding: Finding  # at the worst moment


@dataclass(frozen=True)
class Story:
    subject: str
    scrapes: int
    seconds: float
    began: float | None  # Unix time, if it was recorded
    incidents: list[Incident]  # at most the longest MOST_INCIDENTS, in order of time
    unlisted: int
    load_known: bool  # without it, having no incident says nothing
    highest_raw_usage: float | None
    cache: Finding | None  # the state that held longest


@dataclass
class _Trouble:
    """An incident that may not be over."""

    kind: Kind
    start: float
    last: float = 0
    end: float | None = None
    stall_before: float = 0  # seconds of the stall that it followed
    longest_wait: float | None = None
    usage_sum: float = 0
    usage_count: int = 0
    causes: dict[str | None, int] = field(default_factory=lambda: defaultdict(int))
    worst: dict[str | None, tuple[float, Assessment, Rank | None]] = field(default_factory=dict)

    def see(self, t: float, assessment: Assessment, rank: Rank | None) -> None:
        self.last, self.end = t, None
        cause, harm = None, 0.0
        if rank:
            saturation = rank.saturation
            if saturation.queue_delay is not None:
                self.longest_wait = max(self.longest_wait or 0, saturation.queue_delay)
            if rank.reading.raw_usage is not None:
                self.usage_sum += rank.reading.raw_usage
                self.usage_count += 1
            if self.kind == "saturated":
                cause, harm = saturation.cause, _harm(rank)
            elif self.kind == "eviction storm":
                harm = 1 - (rank.cache.hit_ratio or 0)
        self.causes[cause] += 1
        if cause not in self.worst or harm > self.worst[cause][0]:
            self.worst[cause] = harm, assessment, rank

    def incident(self) -> Incident:
        cause = max(self.causes, key=self.causes.__getitem__)
        _, assessment, rank = self.worst[cause]
        seconds = (self.last if self.end is None else self.end) - self.start
        if self.kind == "saturated" and self.end is not None and seconds <= self.stall_before:
            cause, finding = "stall", _BACKLOG
        elif rank and self.kind == "eviction storm":
            finding = cache_finding(rank)
        else:
            kept = [one for one in assessment.ranks if one is rank or one.saturation.saturated is None]
            finding = diagnose(replace(assessment, ranks=kept)).headline
        return Incident(
            kind=self.kind,
            start=self.start,
            seconds=seconds,
            ended=self.end is not None,
            cause=cause,
            longest_wait=self.longest_wait,
            mean_raw_usage=self.usage_sum / self.usage_count if self.usage_count else None,
            finding=finding,
        )


class Chronicle:
    """Takes a run's assessments in order, in bounded memory."""

    def __init__(self) -> None:
        self._open: dict[Kind, _Trouble] = {}
        self._closed: list[Incident] = []
        self._incidents = self._scrapes = 0
        self._first = self._now = 0.0
        self._latest: Assessment | None = None
        self._began: float | None = None
        self._usage: float | None = None
        self._load_known = False
        self._cache: dict[str, tuple[int, Finding]] = {}

    def add(self, assessment: Assessment) -> None:
        if not self._scrapes:
            self._first = assessment.t
        self._scrapes += 1
        t = self._now = max(assessment.t - self._first, self._now)
        if assessment.up or not (self._latest and self._latest.up):
            self._latest = assessment
        if self._began is None and assessment.up and assessment.last_success not in (None, assessment.t):
            self._began = (assessment.last_success or 0) - t
        self._note_levels(assessment)

        troubles = dict(_troubles(assessment))
        for kind, trouble in list(self._open.items()):
            if kind not in troubles and trouble.end is None:
                trouble.end = t
            if trouble.end is not None and t - trouble.end > _SAME_INCIDENT:
                self._closed = _longest([*self._closed, self._open.pop(kind).incident()])
        for kind, rank in troubles.items():
            if kind not in self._open:
                self._begin(kind, t)
            self._open[kind].see(t, assessment, rank)

    def story(self) -> Story:
        incidents = _longest([*self._closed, *(trouble.incident() for trouble in self._open.values())])
        return Story(
            subject=diagnose(self._latest).subject if self._latest else "",
            scrapes=self._scrapes,
            seconds=self._now,
            began=self._began,
            incidents=sorted(incidents, key=lambda incident: incident.start),
            unlisted=self._incidents - len(incidents),
            load_known=self._load_known,
            highest_raw_usage=self._usage,
            cache=max(self._cache.values(), key=lambda held: held[0])[1] if self._cache else None,
        )

    def _begin(self, kind: Kind, t: float) -> None:
        stall, queue = self._open.get("stalled"), self._open.get("saturated")
        if kind == "stalled" and queue and queue.end == t and t - queue.start <= _STALL_ONSET:
            self._open[kind] = _Trouble(kind, self._open.pop("saturated").start)
            return
        self._open[kind] = _Trouble(kind, t, stall_before=stall.end - stall.start if stall and stall.end else 0)
        self._incidents += 1

    def _note_levels(self, assessment: Assessment) -> None:
        for rank, cached in ranks_with_caches(assessment):
            self._load_known |= rank.saturation.saturated is not None
            if rank.reading.raw_usage is not None:
                self._usage = max(self._usage or 0, rank.reading.raw_usage)
            finding = cache_finding(cached)
            held = self._cache.get(finding.state, (0, finding))[0]
            self._cache[finding.state] = held + (finding.state != "unknown"), finding


def _troubles(assessment: Assessment) -> Iterator[tuple[Kind, Rank | None]]:
    """Each kind of trouble that there is now, with the rank that has it worst."""
    if not assessment.up:
        yield "down", None
    kinds: dict[Kind, list[Rank]] = {
        "stalled": [rank for rank in assessment.ranks if rank.saturation.stalled],
        "saturated": [rank for rank in assessment.ranks if rank.saturation.saturated and not rank.saturation.stalled],
        "eviction storm": [rank for rank in assessment.ranks if rank.cache.storm],
    }
    yield from ((kind, max(ranks, key=_harm)) for kind, ranks in kinds.items() if ranks)


def _harm(rank: Rank) -> float:
    return (rank.reading.waiting or 0) * (rank.saturation.ratio or 1)


def _longest(incidents: Iterable[Incident]) -> list[Incident]:
    return heapq.nlargest(MOST_INCIDENTS, incidents, key=lambda incident: incident.seconds)
