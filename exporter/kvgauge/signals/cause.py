"""Which limit keeps requests waiting."""

from statistics import median

from kvgauge.estimate.capacity import Estimate
from kvgauge.estimate.history import History, Point
from kvgauge.rank import Cause
from kvgauge.reading import Reading

_SECONDS = 10.0
_NEARLY_ALL = 0.85
_SHORT_ANSWER = 24
_MOSTLY_FULL = 0.8
_BRIEF = 0.3  # seconds of queue


def binding(history: History, estimate: Estimate, now: Reading, slots: float | None) -> Cause:
    """Judged at the moments when there was a queue."""
    if history.flow(_SECONDS).preemptions:
        return "kv"
    points, rate = _queued(history), estimate.requests_per_second
    if rate and max(point.waiting for point in points) < _BRIEF * rate and (limit := first_to_bind(estimate)):
        return limit  # requests are refused or slowed before a queue forms
    usage, running = median(point.usage for point in points), median(point.running for point in points)
    request = (estimate.shape and estimate.shape.pool_share) or usage / max(running, 1)
    prefill_share = max(estimate.prefill_share or 0, _time_without_decoding(history, estimate, now))
    at_ceiling = _stands_at(slots or max(point.running for point in history.points), points, estimate)

    if slots and at_ceiling and prefill_share < _NEARLY_ALL:
        return "slots"
    # Requests of one size come and go in waves, so a pool that binds need not be full at every look.
    fullest = max(point.usage for point in history.recent(2 * _SECONDS))
    room = 1 - (fullest if usage > _MOSTLY_FULL else usage)
    if usage > 0.5 and room < 1.5 * max(request, 0.05):
        return "kv"
    if first_to_bind(estimate) == "kv" and _pool_is_filling(history):
        return "kv"
    if prefill_share >= (_NEARLY_ALL if slots else _prefill_bound(estimate)):
        return "prefill"
    if at_ceiling:
        return "slots"
    if prefill_share >= 0.5:
        return "prefill"
    # The nearer limit. Some engines queue with room in the pool, which they keep for running requests to grow.
    return "kv" if usage > (running / slots if slots else 0.5) else "slots"


def is_slot_limit(peak: float, history: History, estimate: Estimate) -> bool:
    """Whether requests have more than once been kept out at the highest count ever run, for no other reason."""
    pool_share = (estimate.shape and estimate.shape.pool_share) or history.now.usage / max(history.now.running, 1)
    if (estimate.prefill_share or 0) >= _prefill_bound(estimate) or peak * pool_share > _MOSTLY_FULL:
        return False
    kept_out = sum(point.fresh and point.running + point.waiting > peak for point in history.points)
    return kept_out >= 2 and _stands_at(peak, _queued(history), estimate)


def first_to_bind(estimate: Estimate) -> Cause | None:
    """The limit that growing traffic of this shape would meet."""
    if estimate.shape is None or estimate.prefill_share is None:
        return None
    if estimate.prefill_share >= _NEARLY_ALL:
        return "prefill"
    return "kv" if estimate.batch * (estimate.shape.pool_share or 0) > 0.9 else "slots"


def _prefill_bound(estimate: Estimate) -> float:
    """The share of time in prompts from which a flat count of running requests is put down to the token budget."""
    # With short answers so many leave at each step that a slot limit wavers just as the budget's does.
    return 0.5 if estimate.shape and estimate.shape.output < _SHORT_ANSWER else _NEARLY_ALL


def _queued(history: History) -> list[Point]:
    points = history.recent(_SECONDS)
    longest = max(point.waiting for point in points)
    return [point for point in points if point.waiting >= longest / 5] if longest else [history.now]


def _stands_at(top: float, points: list[Point], estimate: Estimate) -> bool:
    """Whether running requests have stood flat at this count while others waited."""
    # The gauge is read after finished requests have left and before their places are taken.
    leaving = 2 * top / estimate.shape.output if estimate.shape and estimate.shape.output else 0
    flat = sum(point.running >= top - max(leaving, min(top / 4, 1)) for point in points)
    return top > 0 and flat >= 0.7 * len(points)


def _pool_is_filling(history: History) -> bool:
    """The engine is still admitting more requests than ever, and at this pace has seconds of pool left."""
    *earlier, now = [point for point in history.points if point.fresh] or [history.now]
    taken = now.usage - history.recent(_SECONDS / 2)[0].usage
    return now.running > max((point.running for point in earlier), default=now.running) and 3 * taken > 1 - now.usage


def _time_without_decoding(history: History, estimate: Estimate, now: Reading) -> float:
    """1 if a queue stands and decoding explains next to none of the time: a long prompt, not yet counted, has it."""
    points = history.recent(_SECONDS / 2)
    if not estimate.timed or now.totals.decoded_tokens is None or not all(point.waiting for point in points):
        return 0
    flow = history.flow(_SECONDS / 2)
    decoding = estimate.timed.seconds(0, flow.decoded, max(history.now.running, 1))
    return float(decoding < (1 - _NEARLY_ALL) * flow.seconds)
