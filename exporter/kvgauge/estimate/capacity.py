"""How many requests of the recent shape a rank can serve: estimated from costs, corrected when a queue stands."""

import math
from typing import NamedTuple

from kvgauge.estimate.cost import CostModel
from kvgauge.estimate.flow import Flow
from kvgauge.estimate.shape import RecentShape, Shape
from kvgauge.model.cost import Cost

_MEMORY = 15.0  # seconds at the limit
_KEPT = 180.0  # seconds over which what was learned gives way to the estimate again
_DOUBT = 2.0  # the estimate weighs as much as this many seconds at the limit
_LEARNED = 5.0
_USABLE_POOL = 0.95  # requests do not pack a pool to its last block
_SIMILAR = 2.0  # requests that are served within this factor of the learned rate are of the learned shape
# On an engine that times nothing: at full load, a decoded token costs about ten prompt tokens.
_USUAL_PROPORTIONS = Cost(step=0, decode=10, prefill=1)


class Estimate(NamedTuple):
    batch: float  # requests that run at once at full load
    shape: Shape | None = None
    cost: Cost | None = None
    timed: Cost | None = None  # the same cost, if it was fitted to the engine's timings
    speed: float = 1  # work done at the limit, over what the cost says could be done
    learned: bool = False

    @property
    def per_second(self) -> float | None:
        return self.per_second_with(self.batch)

    @property
    def counted_shape(self) -> Shape | None:
        return self.shape if self.shape and self.shape.counted else None

    @property
    def requests_per_second(self) -> float | None:
        """`per_second` is in the units of the arrivals, which are requests only if those can be counted."""
        return self.per_second if self.counted_shape else None

    @property
    def prefill_seconds(self) -> float:
        """Of a typical request, or 0."""
        return self.timed.prefill * self.counted_shape.computed if self.timed and self.counted_shape else 0

    def per_second_with(self, batch: float) -> float | None:
        seconds = self.cost.seconds(self.shape.computed, self.shape.output, batch) if self.cost and self.shape else 0
        return self.speed / seconds if seconds > 0 else None

    @property
    def prefill_share(self) -> float | None:
        cost = self.timed or _USUAL_PROPORTIONS
        whole = cost.seconds(self.shape.computed, self.shape.output, self.batch) if self.shape else 0
        return cost.prefill * self.shape.computed / whole if self.shape and whole else None


class Capacity:
    def __init__(self, usual_slots: float, lifetime: Flow) -> None:
        self._usual_slots = usual_slots
        self._shape = RecentShape(lifetime)
        self._costs = CostModel()
        self._costs.add(lifetime, self._shape.computed)
        self._lately = self._at_limit = Flow()
        self._batch_at_limit = 1.0
        self.peak = 0.0  # of running requests
        self.peak_is_limit = False

    @property
    def learned_slots(self) -> float | None:
        return self.peak if self.peak_is_limit else None

    @property
    def seconds_per_prompt_token(self) -> float | None:
        return self._costs.cost.prefill if self._costs.cost else None

    def see(self, running: float) -> None:
        if running > self.peak:
            self.peak, self.peak_is_limit = running, False

    def add(self, flow: Flow, *, at_limit: bool) -> None:
        self._shape.add(flow)
        self._lately = self._lately.then(flow, _MEMORY)
        if self._at_limit.seconds:  # the engine's speed may change, and only the costs would show it
            self._at_limit = self._at_limit.times(math.exp(-flow.seconds / _KEPT))
        self._costs.add(flow, self._shape.computed, busy=at_limit)

    def add_at_limit(self, flow: Flow, batch: float) -> None:
        """This flow was all that the engine could do."""
        self._at_limit = self._at_limit.then(flow, _MEMORY)
        self._batch_at_limit = batch

    def estimate(self, capacity_tokens: float | None, slots: float | None) -> Estimate:
        shape = self._shape.mean(capacity_tokens)
        # An engine that runs more than its usual limit has been given a higher one, and is not at that.
        batch = slots or self.learned_slots or (self._usual_slots if self.peak <= self._usual_slots else 2 * self.peak)
        if shape and shape.pool_share:
            batch = max(min(batch, _USABLE_POOL / shape.pool_share), 1)
        timed, seen = self._costs.cost, self._at_limit
        cost = timed or self._untimed_cost()
        if cost is None:
            return Estimate(batch, shape)
        at_limit = (cost.seconds(seen.prefilled, seen.decoded, self._batch_at_limit) + _DOUBT) / (seen.seconds + _DOUBT)
        # Whatever the costs say, the engine can do what it is doing.
        shown = cost.seconds(self._lately.prefilled, self._lately.decoded, batch) / (self._lately.seconds + _DOUBT / 4)
        estimate = Estimate(batch, shape, cost, timed, max(at_limit, shown))
        rate = estimate.requests_per_second or 0
        learned = seen.seconds >= _LEARNED and rate / _SIMILAR < seen.finished / seen.seconds < rate * _SIMILAR
        return estimate._replace(learned=learned)

    def _untimed_cost(self) -> Cost | None:
        if seconds_per_token := self._shape.seconds_per_token:
            return Cost(seconds_per_token, 0, 0)
        seen = self._at_limit  # a model that gives no tokens, as for embeddings
        return Cost(0, 0, seen.seconds / seen.prefilled) if seen.prefilled else None
