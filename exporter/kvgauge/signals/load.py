"""Demand against capacity for one rank: the ratio, the alarm, its cause and the wait."""

from kvgauge.assessment import Cause, Saturation, Workload
from kvgauge.reading import Reading
from kvgauge.settings import Settings
from kvgauge.signals import cause, demand
from kvgauge.signals.capacity import Capacity
from kvgauge.signals.cost import Cost, CostModel
from kvgauge.signals.demand import RecentShape, Shape
from kvgauge.signals.flow import Flow, live_usage
from kvgauge.signals.history import History
from kvgauge.signals.queue import QueueWatch, tolerance
from kvgauge.signals.stall import StallWatch

_SHORTEST_RATE = 2.5
_TREND_SECONDS = 10.0
# On an engine that times nothing: at full load, a decoded token costs about this many prompt tokens.
_DECODE_IN_PROMPT_TOKENS = 10


class Load:
    def __init__(self, settings: Settings, usual_slots: float, t: float, lifetime: Flow) -> None:
        self._settings = settings
        self._shape = RecentShape(lifetime)
        self._costs = CostModel()
        self._costs.add(lifetime, lifetime.prefilled / max(lifetime.started, 1))
        self._capacity = Capacity(usual_slots)
        self.interrupt(t)

    def interrupt(self, t: float) -> None:
        self._queue, self._stall = QueueWatch(), StallWatch(t)

    def assess(self, history: History, flow: Flow, before: Reading, now: Reading) -> tuple[Saturation, Workload]:
        t, running, waiting = history.now.t, history.now.running, history.now.waiting
        self._shape.add(flow)
        self._capacity.see(running)
        self._queue.see(t, waiting, now.pace)
        self._stall.add(t, flow, before, now)
        shape = self._shape.mean(now.capacity_tokens)
        standing = self._queue.stood > 0
        self._costs.add(flow, shape.computed if shape else 0, busy=standing and self._queue.saturated)
        timed = self._costs.cost
        stalled = self._stall.stalled(t, now, timed.prefill if timed else None)
        if now.sleeping:
            self._queue = QueueWatch()
            return Saturation(0, "exact", False, stalled=stalled), Workload()
        if now.running is None and now.waiting is None:
            return Saturation(), Workload()

        slots = self._settings.max_concurrency or now.slots
        cost = timed or (Cost(seconds, 0, 0) if (seconds := self._shape.seconds_per_token) else None)
        batch = self._capacity.batch(shape, slots)
        capacity = self._capacity.per_second(cost, shape, batch) if cost and shape else None
        share = _prefill_share(timed, shape, batch)

        # While a queue stands, the engine has shown that it takes no more requests than are running.
        served = capacity
        if standing and cost and shape and not self._queue.saturated:
            served = self._capacity.per_second(cost, shape, max(running, before.running or 0, 1))
        delay = None if now.waiting is None else 0 if not waiting else waiting / served if served else None
        prefill = timed.prefill * shape.computed if timed and shape else 0
        tolerated = tolerance(self._settings.tolerated_delay, prefill)
        saturated = self._queue.judge(history, flow, delay, tolerated, prefill) or bool(stalled)

        limit: Cause | None = None
        if stalled:
            limit = "stall"
        elif saturated:
            limit = cause.binding(history, shape, share, slots)
            if standing:
                self._learn(history, flow, limit, shape, slots)
        elif shape and share is not None:
            limit = cause.first_to_bind(shape, share, batch)

        steady = demand.steady_stretch(history)
        arrivals = demand.arrival_rate(steady, saturated) if steady.seconds >= _SHORTEST_RATE else None
        if arrivals is not None and capacity:
            ratio = arrivals / capacity
        else:
            ratio = 1 if saturated else min(max(live_usage(now), running / batch), 1)
        learned = capacity is not None and self._capacity.is_learned(capacity)
        trend = history.recent(_TREND_SECONDS)[0]
        saturation = Saturation(
            ratio=max(ratio, 1) if saturated else ratio,
            quality="exact" if learned else "estimate",
            saturated=saturated,
            cause=limit if saturated else None,
            queue_delay=None if stalled else delay,
            queue_growth=(waiting - trend.waiting) / (t - trend.t) if t > trend.t else None,
            tolerated_delay=tolerated,
            stalled=stalled,
        )
        return saturation, Workload(
            arrivals_per_second=arrivals,
            prompt_tokens=shape.prompt if shape else None,
            computed_tokens=shape.computed if shape else None,
            output_tokens=shape.output if shape else None,
            running=steady.running_seconds / steady.seconds if steady.seconds else running,
            capacity_per_second=capacity,
            learned=learned,
            prefill_share=share,
            requests_in_pool=1 / shape.pool_share if shape and shape.pool_share else None,
            slots=slots or self._capacity.learned_slots,
            limit=limit,
        )

    def _learn(self, history: History, flow: Flow, limit: Cause, shape: Shape | None, slots: float | None) -> None:
        if limit == "slots":
            self._capacity.learned_slots = max(point.running for point in history.points) or None
        if flow.decoded or flow.prefilled or flow.finished:
            self._capacity.learn(flow, self._capacity.batch(shape, slots))


def _prefill_share(cost: Cost | None, shape: Shape | None, batch: float) -> float | None:
    if shape is None:
        return None
    cost = cost or Cost(0, _DECODE_IN_PROMPT_TOKENS, 1)
    whole = cost.seconds(shape.computed, shape.output, batch)
    return cost.prefill * shape.computed / whole if whole else None
