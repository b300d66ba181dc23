"""How many requests arrive."""

import math

from kvgauge.signals.flow import Flow
from kvgauge.signals.history import History

HORIZON = 40.0  # the longest stretch over which arrivals are averaged
_SHORTEST = 2.75
# Log-likelihood ratio at which two rates explain the arrivals better than one.
_CHANGE = 4.5
_MOST_SPLITS = 40


def steady_stretch(history: History) -> Flow:
    """The flow since the arrival rate last changed: long while it holds, short just after a step."""
    points = history.recent(HORIZON)
    # Arrivals are worked out from gauges, so they come in lumps between two fresh looks at those.
    flows = [point.flow for point in points if point.fresh]
    if len(flows) < 2 or flows[-1].seconds - flows[0].seconds < _SHORTEST:
        return history.flow(HORIZON)
    end = flows[-1]
    while True:
        arrivals, seconds = end.arrivals - flows[0].arrivals, end.seconds - flows[0].seconds
        best, split = _likelihood(arrivals, seconds) + _CHANGE, None
        for index in range(1, len(flows), len(flows) // _MOST_SPLITS or 1):
            later, later_seconds = end.arrivals - flows[index].arrivals, end.seconds - flows[index].seconds
            if later_seconds < _SHORTEST:
                break
            two_rates = _likelihood(later, later_seconds) + _likelihood(arrivals - later, seconds - later_seconds)
            if two_rates > best:
                best, split = two_rates, index
        if split is None:
            return end.minus(flows[0])
        flows = flows[split:]


def arrival_rate(flow: Flow, saturated: bool) -> float:
    # A client that gives up is counted by no engine, but the API server saw it come.
    return max(flow.arrivals, flow.knocks if saturated else 0, 0) / flow.seconds


def _likelihood(count: float, seconds: float) -> float:
    """Of Poisson arrivals at their best-fitting rate, less the terms that cancel."""
    return count * math.log(count / seconds) if count > 0 and seconds > 0 else 0
