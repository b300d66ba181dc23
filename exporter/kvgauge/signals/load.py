"""Demand against capacity for one rank: the ratio, the alarm, its cause and the wait."""

from kvgauge.estimate import demand
from kvgauge.estimate.capacity import Capacity, Estimate
from kvgauge.estimate.flow import Flow
from kvgauge.estimate.history import History
from kvgauge.model import engine
from kvgauge.rank import Cause, Saturation, Workload
from kvgauge.reading import Reading
from kvgauge.settings import Settings
from kvgauge.signals import cause
from kvgauge.signals.queue import QueueWatch, tolerance
from kvgauge.signals.stall import StallWatch

_TREND_SECONDS = 10.0


class Load:
    def __init__(self, settings: Settings, usual_slots: float, t: float, lifetime: Flow) -> None:
        self._settings = settings
        self._capacity = Capacity(usual_slots, lifetime)
        self._queue, self._stall = QueueWatch(), StallWatch(t)
        self._unreported = Flow()

    def assess(self, history: History, flow: Flow, before: Reading, now: Reading) -> tuple[Saturation, Workload]:
        point = history.now
        self._stall.add(point.t, flow, before, now)
        stalled = self._stall.stalled(point.t, now, self._capacity.seconds_per_prompt_token)
        if now.sleeping:
            self._queue, self._unreported = QueueWatch(), Flow()
            return Saturation(0, "exact", False, stalled=stalled), Workload()
        if now.running is None and now.waiting is None:
            return Saturation(), Workload()

        slots = self._settings.max_concurrency or now.slots
        self._queue.see(history, flow, now)
        self._learn(history, flow, now, slots, stalled=bool(stalled))
        estimate = self._capacity.estimate(now.capacity_tokens, slots)

        arrivals = demand.arrival_rate(history, saturated=self._queue.saturated)
        if arrivals is not None and estimate.per_second:
            ratio = arrivals / estimate.per_second
        else:  # no rates yet: how full the pool or the batch is
            ratio = min(max(point.usage, point.running / estimate.batch), 1)

        delay = None if now.waiting is None or now.hidden_queue else self._queue.delay(history, estimate)
        tolerated = tolerance(self._settings.tolerated_delay, estimate)
        late = _first_tokens_late(history, flow, now, estimate, ratio, tolerated)
        saturated = self._queue.judge(history, delay, tolerated, late or flow.rejected > 0) or bool(stalled)
        limit: Cause | None = cause.first_to_bind(estimate)
        if saturated:
            limit = "stall" if stalled else cause.binding(history, estimate, now, slots)

        trend = history.recent(_TREND_SECONDS)[0]
        saturation = Saturation(
            ratio=max(ratio, 1) if saturated else ratio,
            quality="exact" if estimate.learned and arrivals is not None else "estimate",
            saturated=saturated,
            cause=limit if saturated else None,
            queue_delay=None if stalled else delay,
            queue_trend=None
            if point.t <= trend.t
            else "steady"
            if abs(point.waiting - trend.waiting) <= 0.01 * point.waiting * (point.t - trend.t)
            else "growing"
            if point.waiting > trend.waiting
            else "shrinking",
            tolerated_delay=tolerated,
            stalled=stalled,
        )
        shape, lately = estimate.counted_shape, history.flow(_TREND_SECONDS)
        return saturation, Workload(
            arrivals_per_second=None if estimate.shape and not shape else arrivals,
            prompt_tokens=shape.prompt if shape else None,
            computed_tokens=shape.computed if shape else None,
            output_tokens=shape.output if shape else None,
            running=lately.running_seconds / lately.seconds if lately.seconds else point.running,
            capacity_per_second=estimate.requests_per_second,
            learned=estimate.learned,
            prefill_share=estimate.prefill_share,
            requests_in_pool=1 / shape.pool_share if shape and shape.pool_share else None,
            slots=slots or self._capacity.learned_slots,
            limit=limit,
            model=engine.EngineModel(
                estimate.timed,
                engine.Shape(*shape[:4]),
                slots or self._capacity.learned_slots or max(estimate.batch, 256),
                self._settings.objectives(now.model),
                estimate.speed,
                max(self._capacity.peak, 1),
            )
            if shape and estimate.timed and estimate.per_second
            else None,
        )

    def _learn(self, history: History, flow: Flow, now: Reading, slots: float | None, *, stalled: bool) -> None:
        """A step can outlast a poll, so time is held back until the work done in it has been reported."""
        capacity = self._capacity
        capacity.see(history.now.running)
        self._unreported = Flow() if stalled else self._unreported.plus(flow)
        if not flow.progress and (history.now.running or history.now.waiting):
            return
        flow, self._unreported = self._unreported, Flow()
        at_limit = self._queue.at_limit and flow.progress
        capacity.add(flow, at_limit=at_limit)
        if now.waiting and not (slots or capacity.learned_slots):
            estimate = capacity.estimate(now.capacity_tokens, slots)
            capacity.peak_is_limit = cause.is_slot_limit(capacity.peak, history, estimate)
        if at_limit:
            capacity.add_at_limit(flow, capacity.estimate(now.capacity_tokens, slots).batch)


def _first_tokens_late(
    history: History, flow: Flow, now: Reading, estimate: Estimate, ratio: float, tolerated: float
) -> bool:
    """First tokens report late, but they also see a queue that is inside the batch or hidden from the gauges."""
    if not flow.started or any(now.blocked.values()):
        return False
    # On an engine with time to spare, a slow first token is a long prompt or a slow download.
    busy = ratio >= 0.8 or history.now.running >= estimate.batch or history.flow(_TREND_SECONDS).waiting_seconds > 0
    own_prefill = (estimate.timed.prefill if estimate.timed else 0) * flow.prefilled
    return busy and (flow.first_token_seconds - own_prefill) / flow.started >= tolerated
