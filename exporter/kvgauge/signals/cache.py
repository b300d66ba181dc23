"""Whether the prefix cache pays off: hit rate, evictions and the efficiency score."""

import math
from collections import deque

from kvgauge.estimate.flow import Flow
from kvgauge.estimate.history import History
from kvgauge.rank import Cache, Workload
from kvgauge.reading import Quality, Reading

LOW_HIT_RATIO = 0.3
_COLD_REQUESTS = 200  # by then, prompts that share a prefix have begun to hit
_STORM_SECONDS = 5.0
_ACCELERATION = 1.5
_FALL = 0.1
_SIGMAS = 3.0
_EARLIER_MEMORY = 1800.0
_ENOUGH_REQUESTS = 10


class CacheWatch:
    def __init__(self, window: float, lifetime: Flow) -> None:
        self._window = window
        self._stored = lifetime.stored  # tokens written since the cache was last empty
        self._requests = lifetime.started
        self._earlier: float | None = None
        self._storm: tuple[float, float] | None = None  # until when, and the hit ratio that ends it sooner
        self._last_ratio = lifetime.hits / lifetime.queries if lifetime.queries else 0
        self._shortfalls: deque[tuple[float, float]] = deque()  # when, and how many requests below capacity

    def assess(self, history: History, flow: Flow, reading: Reading, workload: Workload, standing: bool) -> Cache:
        if reading.sleeping:  # sleep empties the cache
            self._stored = self._requests = self._last_ratio = 0
        self._stored += flow.stored
        self._requests += flow.started
        window = history.flow(self._window)
        hit_ratio = _hit_ratio(window, reading)
        if hit_ratio is not None and not reading.sleeping:
            self._last_ratio = hit_ratio
        if hit_ratio is not None and max(window.started, window.finished) >= _ENOUGH_REQUESTS:
            self._earlier = max(hit_ratio, (self._earlier or 0) * math.exp(-flow.seconds / _EARLIER_MEMORY))

        quality = _eviction_quality(reading)
        evictions = None
        if quality != "absent" and reading.capacity_tokens and window.seconds:
            per_window = self._evicted(window, reading) * self._window / window.seconds
            evictions = min(per_window / reading.capacity_tokens, 1)
        throughput = self._throughput(history, flow, window, workload, standing)
        efficiency = None
        if hit_ratio is not None and evictions is not None and throughput is not None:
            efficiency = hit_ratio * (1 - evictions) * throughput
        return Cache(
            hit_ratio=hit_ratio,
            earlier_hit_ratio=self._earlier,
            warming=self._warming(reading),
            eviction_ratio=evictions,
            eviction_quality=quality,
            throughput_ratio=throughput,
            recompute_ratio=_recompute_ratio(window, reading, workload),
            efficiency=efficiency,
            storm=None if evictions is None or reading.totals.hit_tokens is None else self._storms(history, reading),
        )

    def _evicted(self, flow: Flow, reading: Reading) -> float:
        if reading.totals.evicted_tokens is not None:
            return flow.evicted
        # Once the pool has been filled, each new token displaces a cached one.
        return min(flow.stored, max(self._stored - (reading.capacity_tokens or 0), 0))

    def _warming(self, reading: Reading) -> bool | None:
        if reading.totals.hit_tokens is None:
            return None
        filled = self._stored >= (reading.capacity_tokens or math.inf) and self._requests >= 2 * _ENOUGH_REQUESTS
        return self._last_ratio < LOW_HIT_RATIO and not filled and self._requests < _COLD_REQUESTS

    def _throughput(
        self, history: History, flow: Flow, window: Flow, workload: Workload, standing: bool
    ) -> float | None:
        """With no queue, all that was offered was done. With one, the capacity could have been."""
        now = history.now
        if standing and workload.capacity_per_second:
            self._shortfalls.append((now.t, workload.capacity_per_second * flow.seconds - flow.finished))
        while self._shortfalls and self._shortfalls[0][0] <= now.t - window.seconds:
            self._shortfalls.popleft()
        unserved = max(now.waiting + now.running + window.rejected, window.knocks - window.finished)
        possible = window.finished + min(max(sum(count for _, count in self._shortfalls), 0), unserved)
        return window.finished / possible if possible else None

    def _storms(self, history: History, reading: Reading) -> bool:
        t, lately = history.now.t, history.flow(_STORM_SECONDS)
        before = history.flow(self._window + _STORM_SECONDS).minus(lately)
        if self._storm and (t > self._storm[0] or (lately.queries and lately.hits / lately.queries >= self._storm[1])):
            self._storm = None
        if lately.queries and lately.started and before.queries and before.started >= _ENOUGH_REQUESTS:
            usual = min(before.hits / before.queries, 1)
            # Requests hit or miss as a whole, so the noise follows their number and not their tokens'.
            noise = math.sqrt(usual * (1 - usual) * (1 / lately.started + 1 / before.started))
            fell = lately.hits / lately.queries < usual - max(_FALL, _SIGMAS * noise)
            rate = self._evicted(lately, reading) / lately.seconds
            if fell and rate > _ACCELERATION * self._evicted(before, reading) / before.seconds:
                self._storm = (t + self._window, self._storm[1] if self._storm else usual - _FALL / 2)
        return self._storm is not None


def _hit_ratio(window: Flow, reading: Reading) -> float | None:
    if reading.lifetime_hit_ratio is not None:
        return reading.lifetime_hit_ratio if window.prefilled else None
    if reading.totals.query_tokens is None or reading.totals.hit_tokens is None:
        return None
    # A counter that is rounded moves in steps; a window needs many of them.
    if window.queries <= 20 * reading.pace.counter_step or window.hits > window.queries * (1 + 1e-6):
        return None
    return min(window.hits / window.queries, 1)


def _eviction_quality(reading: Reading) -> Quality:
    totals = reading.totals
    if reading.capacity_tokens is None or reading.caching is False:
        return "absent"
    if totals.evicted_tokens is not None:
        return "exact"
    return "absent" if totals.prefilled_tokens is None and totals.hit_tokens is None else "estimate"


def _recompute_ratio(window: Flow, reading: Reading, workload: Workload) -> float | None:
    computed = window.prefilled + window.decoded
    if reading.totals.recomputed_tokens is not None:
        again = window.recomputed
    elif reading.totals.preemptions is None or (window.preemptions and workload.computed_tokens is None):
        return None
    else:  # the newest request is preempted, and has little more than its prompt to lose
        again = window.preemptions * (workload.computed_tokens or 0)
    return again / (computed + again) if computed else None
