"""Whether requests suffer: from a queue that makes them wait too long, or from refusals."""

from kvgauge.reading import Pace
from kvgauge.signals.flow import Flow
from kvgauge.signals.history import History

DEFAULT_TOLERANCE = 1.5
_PREFILLS_TOLERATED = 4
# Once on, the alarm holds down to this share of the tolerated delay, and for some seconds after.
_RELEASE = 0.5
_HOLD = 5.0
# With no measure of throughput, a queue that has stood this long is taken to be too long.
_STANDING = 5.0


def tolerance(setting: float | None, prefill_seconds: float) -> float:
    """Waiting for a few other prompts is what any busy engine makes a request do."""
    return setting or max(DEFAULT_TOLERANCE, _PREFILLS_TOLERATED * prefill_seconds)


class QueueWatch:
    def __init__(self) -> None:
        self._since: float | None = None
        self._last_harm: float | None = None
        self.stood = 0.0  # seconds for which the queue has not been seen empty
        self.saturated = False

    def see(self, t: float, waiting: float, pace: Pace) -> None:
        self._since = None if not waiting else t if self._since is None else self._since
        # A slow gauge repeats itself; that is no second look at the queue.
        self.stood = 0 if self._since is None else max(t - self._since - pace.period, 0)

    def judge(self, history: History, flow: Flow, delay: float | None, tolerated: float, prefill: float) -> bool:
        now = history.now
        limit = tolerated * (_RELEASE if self.saturated else 1)
        if delay is None:
            delayed = now.waiting >= max(now.running, 2) + 1 or self.stood >= max(_STANDING, tolerated)
        else:
            delayed = delay >= limit
        # More wait than have arrived lately, so one of them has waited at least that long.
        lately = history.flow(tolerated + 0.75)
        aged = self.stood >= lately.seconds >= tolerated and now.waiting > max(lately.arrivals, 0) + 0.5
        # First tokens report late, but they also see a queue that the gauges do not.
        late = flow.started > 0 and flow.first_token_seconds / flow.started - prefill >= 2 * tolerated
        if delayed or aged or late or flow.rejected > 0:
            self._last_harm = now.t
        self.saturated = self._last_harm is not None and now.t - self._last_harm <= _HOLD - 0.25
        return self.saturated
