"""Which limit keeps requests waiting."""

from statistics import median

from kvgauge.assessment import Cause
from kvgauge.signals.demand import Shape
from kvgauge.signals.history import History, Point

_SECONDS = 10.0
_NEARLY_ALL = 0.85


def queued_points(history: History) -> list[Point]:
    return [point for point in history.recent(_SECONDS) if point.waiting] or [history.now]


def binding(history: History, shape: Shape | None, prefill_share: float | None, slots: float | None) -> Cause:
    """Judged at the moments when there was a queue."""
    points = queued_points(history)
    usage, running = median(point.usage for point in points), [point.running for point in points]
    request = shape.pool_share if shape and shape.pool_share else usage / max(median(running), 1)
    share = prefill_share or 0

    ceiling = slots or max(point.running for point in history.points)
    # The gauge is read after finished requests have left and before their places are taken.
    leaving = max(1, 2 * ceiling / shape.output) if shape and shape.output else 1
    at_ceiling = sum(count >= ceiling - leaving for count in running) >= 0.7 * len(running)

    if history.flow(_SECONDS).preemptions:
        return "kv"
    if slots and at_ceiling and share < _NEARLY_ALL:
        return "slots"
    if 1 - usage < max(request, 0.05) * 1.5 and usage > 0.5:
        return "kv"
    if share >= _NEARLY_ALL:
        return "prefill"
    if at_ceiling:
        return "slots"
    if share >= 0.5:
        return "prefill"
    return "kv" if usage > 0.5 or slots else "slots"


def first_to_bind(shape: Shape, prefill_share: float, batch: float) -> Cause:
    """The limit that growing traffic of this shape would meet."""
    if prefill_share >= _NEARLY_ALL:
        return "prefill"
    return "kv" if shape.pool_share and batch * shape.pool_share > 0.9 else "slots"
