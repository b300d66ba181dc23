"""How many requests of a given shape a rank can serve: estimated from costs, corrected when a queue stands."""

from kvgauge.signals.cost import Cost
from kvgauge.signals.demand import Shape
from kvgauge.signals.flow import Flow

_MEMORY = 25.0  # seconds at the limit
_DOUBT = 1.0  # the estimate weighs as much as this many seconds at the limit
_LEARNED = 5.0
_USABLE_POOL = 0.95  # requests do not pack a pool to its last block
_SIMILAR = 2.0  # a request that costs within this factor is of the same shape


class Capacity:
    def __init__(self, usual_slots: float) -> None:
        self._usual_slots = usual_slots
        self._at_limit = Flow()
        self._batch_at_limit = 1.0
        self._peak_running = 0.0
        self.learned_slots: float | None = None

    def see(self, running: float) -> None:
        self._peak_running = max(self._peak_running, running)
        if self.learned_slots is not None and running > self.learned_slots:
            self.learned_slots = None

    def batch(self, shape: Shape | None, slots: float | None) -> float:
        """How many requests run at once at full load."""
        slots = slots or self.learned_slots or max(self._usual_slots, self._peak_running)
        return max(min(slots, _USABLE_POOL / shape.pool_share) if shape and shape.pool_share else slots, 1)

    def learn(self, flow: Flow, batch: float) -> None:
        """This flow was all that the engine could do."""
        self._at_limit = self._at_limit.then(flow, _MEMORY)
        self._batch_at_limit = batch

    def speed(self, cost: Cost) -> float:
        """Work done at the limit, over what the costs say could be done. 1 until there has been a limit."""
        done = cost.seconds(self._at_limit.prefilled, self._at_limit.decoded, self._batch_at_limit)
        return (done + _DOUBT) / (self._at_limit.seconds + _DOUBT)

    def per_second(self, cost: Cost, shape: Shape, batch: float) -> float | None:
        seconds = cost.seconds(shape.computed, shape.output, batch)
        return self.speed(cost) / seconds if seconds > 0 else None

    def is_learned(self, per_second: float) -> bool:
        seen = self._at_limit
        return seen.seconds >= _LEARNED and per_second / _SIMILAR < seen.finished / seen.seconds < per_second * _SIMILAR
