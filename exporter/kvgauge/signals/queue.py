"""Whether requests suffer: from a queue that makes them wait too long, or from refusals."""

import math

from kvgauge.estimate.capacity import Estimate
from kvgauge.estimate.flow import Flow
from kvgauge.estimate.history import JITTER, History
from kvgauge.reading import Reading

DEFAULT_TOLERANCE = 1.5
_PREFILLS_TOLERATED = 4
# Once on, the alarm holds down to this share of the tolerated delay, and for some seconds after.
_RELEASE = 0.5
_HOLD = 5 + JITTER
# With no measure of throughput, a queue that has stood this long is taken to be too long.
_STANDING = 5.0
_STALE = 30.0
_ENOUGH_REQUESTS = 8
_HANDFUL = 4
_ROOMY = 0.7  # of the full batch
_PASSING = 0.1  # of the running requests: a queue this short may be new ones at every look


def tolerance(setting: float | None, estimate: Estimate) -> float:
    """Waiting for a few other prompts is what any busy engine makes a request do."""
    return setting or max(DEFAULT_TOLERANCE, _PREFILLS_TOLERATED * estimate.prefill_seconds)


class QueueWatch:
    def __init__(self) -> None:
        self._since: float | None = None
        self._last_harm: float | None = None
        self._refreshed: float | None = None
        self._stood = 0.0  # seconds for which the queue has not been seen empty
        self._age = 0.0  # of the gauges, where they are slow
        self._left_over = False
        self.saturated = False
        self.at_limit = False  # the engine had work waiting all through the last poll

    def see(self, history: History, flow: Flow, reading: Reading) -> None:
        now, before, pace = history.now, history.recent(0)[0], reading.pace
        queued = now.waiting or reading.hidden_queue
        self._since = None if not queued else now.t if self._since is None else self._since
        # A slow gauge repeats itself until its next refresh; that is no second look at the queue.
        if now.fresh or self._refreshed is None or not (pace.at_finish or now.t - self._refreshed < pace.period):
            self._refreshed = now.t
        self._age = now.t - self._refreshed
        self._stood = 0 if self._since is None else max(self._refreshed - self._since, 0)
        # A queue at two polls may be two brief ones, unless someone was left over from the first.
        self._left_over = bool(self._stood) and before.waiting > flow.started
        self.at_limit = self.saturated and self._stood > 0 and (self._left_over or self._stood > 1.5 * flow.seconds)

    def delay(self, history: History, estimate: Estimate) -> float | None:
        """The queue's length over the rate at which it is served."""
        now = history.now
        if not now.waiting:
            return 0
        if estimate.shape and not estimate.shape.counted:
            return None
        if estimate.timed and not self._left_over and now.running + now.waiting <= _ROOMY * estimate.batch:
            return now.waiting * estimate.prefill_seconds  # there is room for them all, once their prompts are done
        rates = [estimate.per_second]
        if self._stood and not estimate.learned:
            lately = history.flow(min(self._stood, _STANDING))
            if lately.started >= _ENOUGH_REQUESTS or (lately.started and not estimate.per_second):
                rates.append(lately.started / lately.seconds)
            # At its peak again, and no higher, while others wait: this is the batch that the engine allows.
            if now.running and now.running == max(point.running for point in history.points[:-1]):
                rates.append(estimate.per_second_with(now.running))
        rate = min(filter(None, rates), default=None)
        return now.waiting / rate if rate else None

    def judge(self, history: History, delay: float | None, tolerated: float, other_harm: bool) -> bool:
        now = history.now
        if delay is None:
            stands = self._stood >= max(_STANDING, tolerated) and not 0 < now.waiting < _PASSING * now.running
            long = stands or now.waiting > max(now.running, _HANDFUL)
            delayed = long and self._age < _STALE
        else:  # the queue has been served since the gauge was read
            delayed = delay - self._age >= tolerated * (_RELEASE if self.saturated else 1)
        if delayed or other_harm or self._someone_waited(history, tolerated):
            self._last_harm = now.t
        self.saturated = self._last_harm is not None and now.t - self._last_harm <= _HOLD
        return self.saturated

    def _someone_waited(self, history: History, seconds: float) -> bool:
        """More wait than have arrived in this time. A page that has stopped moving is for the stall watch to judge."""
        if not history.now.fresh or self._stood < seconds:
            return False
        lately = history.flow(math.ceil(seconds))
        outlasted = history.now.waiting > max(lately.arrivals, 0) + 0.5
        return outlasted and not lately.guessed and self._stood >= lately.seconds >= seconds
