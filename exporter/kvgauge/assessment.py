"""What kvgauge concludes from an engine's pages. Every output is a view of this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kvgauge.engines.adapter import Quirk
from kvgauge.reading import Quality, Reading
from kvgauge.scrape import Outcome

Cause = Literal["kv", "prefill", "slots", "stall"]


@dataclass(frozen=True, slots=True)
class Workload:
    """The recent traffic, and how much of such traffic the rank can serve."""

    arrivals_per_second: float | None = None
    prompt_tokens: float | None = None  # means per request
    computed_tokens: float | None = None  # of the prompt, not found in a cache
    output_tokens: float | None = None
    running: float | None = None  # mean
    capacity_per_second: float | None = None
    learned: bool = False  # from a standing queue; otherwise estimated from timings
    prefill_share: float | None = None  # of the engine's time, at full load
    requests_in_pool: float | None = None  # how many such requests the pool holds at once
    slots: float | None = None  # the limit on running requests, if read or learned
    limit: Cause | None = None  # what binds, or would bind first if traffic grew


@dataclass(frozen=True, slots=True)
class Saturation:
    ratio: float | None = None
    quality: Quality = "absent"
    saturated: bool | None = None
    cause: Cause | None = None
    queue_delay: float | None = None
    queue_growth: float | None = None  # requests per second
    tolerated_delay: float | None = None
    stalled: bool | None = None


@dataclass(frozen=True, slots=True)
class Cache:
    hit_ratio: float | None = None
    earlier_hit_ratio: float | None = None  # the best that it has lately held
    warming: bool | None = None
    eviction_ratio: float | None = None
    eviction_quality: Quality = "absent"
    throughput_ratio: float | None = None
    recompute_ratio: float | None = None
    efficiency: float | None = None
    storm: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Rank:
    """One model and data-parallel rank, or what the whole server tells only once."""

    reading: Reading
    watched: float = 0  # seconds of history behind these figures; 0 for a single page
    headroom_requests: float | None = None
    exhaustion_seconds: float | None = None
    first_token_seconds: float | None = None  # mean over the window
    saturation: Saturation = Saturation()
    cache: Cache = Cache()
    workload: Workload = Workload()


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """One engine at one instant. When it is down, there is a `problem` and nothing from the engine."""

    target: str
    t: float = 0
    problem: str | None = None
    engine: str | None = None
    version: str = ""
    quirks: Sequence[Quirk] = ()
    ranks: Sequence[Rank] = ()
    quality: Mapping[str, Quality] = field(default_factory=dict)
    polls: Mapping[Outcome, int] = field(default_factory=dict)
    last_success: float | None = None  # Unix time

    @property
    def up(self) -> bool:
        return self.engine is not None
