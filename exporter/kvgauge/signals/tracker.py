"""One rank through time: turns each reading into a flow, and the history into a conclusion."""

from dataclasses import replace

from kvgauge.estimate import demand
from kvgauge.estimate.flow import Flow, counted, gains, live_usage, with_gauges
from kvgauge.estimate.history import JITTER, History, Point
from kvgauge.estimate.uncounted import UncountedRequests
from kvgauge.rank import Latency, Rank
from kvgauge.reading import WHOLE_SERVER, Reading, Totals
from kvgauge.settings import Settings
from kvgauge.signals import headroom
from kvgauge.signals.cache import CacheWatch
from kvgauge.signals.load import Load

_HIT_COUNTERS = ("query_tokens", "device_hits", "host_hits", "external_hits")
# Faster polls only refresh the gauges, once there is a history: rates gain nothing from them.
_SHORTEST_FLOW, _SOME_HISTORY = 0.45, 10


class Tracker:
    def __init__(self, settings: Settings, usual_slots: float) -> None:
        self._settings, self._usual_slots = settings, usual_slots
        self._totals = Totals()  # the last value known of each
        self._offsets: dict[str, float] = {}
        self._hit_origin: str | None = None
        self._uncounted = UncountedRequests()
        self._past: tuple[History, Load, CacheWatch, Reading, Rank] | None = None

    def ran_backwards(self, totals: Totals) -> bool:
        pairs = (
            (self._totals.prompt_tokens, totals.prompt_tokens),
            (self._totals.generation_tokens, totals.generation_tokens),
            (self._totals.finished, totals.finished),
        )
        return any(old is not None and new is not None and new < old for old, new in pairs)

    def assess(self, t: float, exported: Reading, share: Totals | None) -> Rank:
        """`share` is this rank's part of what the server counts once. It informs the signals, and is not exported."""
        exported = self._without_jumps(self._with_settings(exported))
        reading = replace(exported, totals=exported.totals.filled_from(share)) if share else exported
        if self._past is None:
            lifetime = counted(reading.totals)
            before, flow = reading, Flow()
            history = History(max(self._settings.window + 10, demand.HORIZON), _point(t, reading, True, flow))
            load, cache = (
                Load(self._settings, self._usual_slots, t, lifetime),
                CacheWatch(self._settings.window, lifetime),
            )
        else:  # counters bridge any gap in the polls
            history, load, cache, before, last = self._past
            if _is_too_soon(t - history.now.t, history, before, reading):
                return replace(last, reading=exported)
            flow = self._flow(t - history.now.t, before, reading)
            history.add(_point(t, reading, _is_fresh(flow, before, reading), history.now.flow.plus(flow)))
        self._totals = reading.totals.filled_from(self._totals)

        saturation, workload = load.assess(history, flow, before, reading)
        standing = bool(saturation.stalled or (saturation.saturated and reading.waiting and before.waiting))
        window = history.flow(self._settings.window)
        rank = Rank(
            reading=exported,
            watched=history.now.flow.seconds,
            headroom_requests=headroom.requests_that_fit(reading, workload),
            exhaustion_seconds=headroom.seconds_until_full(reading, history),
            latency=Latency(
                window.first_token_seconds / window.started if window.started and window.first_token_seconds else None
            ),
            saturation=saturation,
            cache=cache.assess(history, flow, reading, workload, standing),
            workload=workload,
        )
        self._past = history, load, cache, reading, rank
        return rank

    def _flow(self, seconds: float, before: Reading, now: Reading) -> Flow:
        flow = counted(gains(self._totals, now.totals))
        if now.totals.finished is None and now.totals.started is None:
            flow = self._uncounted.with_requests(flow, queued=bool(before.waiting))
        return with_gauges(flow, seconds, before, now)

    def _with_settings(self, reading: Reading) -> Reading:
        tokens = self._settings.kv_capacity_tokens
        if tokens is None or reading.rank == WHOLE_SERVER:
            return reading
        origins = {**reading.origins, "capacity": "the kv_capacity_tokens setting"}
        return replace(reading, capacity_tokens=tokens, capacity_quality="exact", origins=origins)

    def _without_jumps(self, reading: Reading) -> Reading:
        """When the adapter turns to other series for the hit counters, they go on from where they were."""
        if reading.totals.query_tokens is None:
            return reading
        origin = reading.origins.get("hit_rate", "")
        if self._hit_origin not in (None, origin):
            self._offsets = {
                name: (getattr(self._totals, name) or 0) - (getattr(reading.totals, name) or 0)
                for name in _HIT_COUNTERS
            }
        self._hit_origin = origin
        moved = {
            name: max(value + offset, 0)
            for name, offset in self._offsets.items()
            if (value := getattr(reading.totals, name)) is not None
        }
        return replace(reading, totals=reading.totals._replace(**moved)) if moved else reading


def _is_too_soon(seconds: float, history: History, before: Reading, now: Reading) -> bool:
    if seconds < now.pace.period - JITTER and now == before:  # the whole page is on a timer
        return True
    return seconds < (_SHORTEST_FLOW if len(history.points) >= _SOME_HISTORY else 0.001)


def _is_fresh(flow: Flow, before: Reading, now: Reading) -> bool:
    if (before.running, before.waiting, before.headroom) != (now.running, now.waiting, now.headroom):
        return True
    return not (now.running or now.waiting) or (flow.progress and flow.seconds >= now.pace.period)


def _point(t: float, reading: Reading, fresh: bool, flow: Flow) -> Point:
    return Point(t, reading.running or 0, reading.waiting or 0, live_usage(reading), fresh, flow)
