"""How many requests arrive, and how large they are."""

import math
from typing import NamedTuple

from kvgauge.signals.flow import Flow
from kvgauge.signals.history import History

HORIZON = 40.0  # the longest stretch over which arrivals are averaged
_SHORTEST = 3.0
# Log-likelihood ratio at which two rates explain the arrivals better than one: about one false split in fifty.
_CHANGE = 5.0
_SHAPE_MEMORY = 15.0


class Shape(NamedTuple):
    """The mean request."""

    prompt: float
    computed: float
    output: float
    pool_share: float | None  # held while it runs


class RecentShape:
    def __init__(self, lifetime: Flow) -> None:
        # The engine's whole life counts as a single request: enough to start with, and soon outweighed.
        self._sum = lifetime.times(1 / max(lifetime.finished, 1))
        self._hit_share = 0.0

    def add(self, flow: Flow) -> None:
        if flow.finished or flow.running_seconds:  # an idle engine keeps the shape that it last saw
            self._sum = self._sum.then(flow, _SHAPE_MEMORY)

    def mean(self, capacity_tokens: float | None) -> Shape | None:
        total = self._sum
        if total.finished < 1e-6 or not total.prompt_tokens + total.output_tokens:
            return None
        prompt, output = total.prompt_tokens / total.finished, total.output_tokens / total.finished
        computed = total.prefilled / total.started if total.started else prompt
        if total.usage_seconds and total.running_seconds >= 2:
            return Shape(prompt, computed, output, total.usage_seconds / total.running_seconds)
        return Shape(prompt, computed, output, (prompt + output / 2) / capacity_tokens if capacity_tokens else None)

    @property
    def seconds_per_token(self) -> float | None:
        """By Little's law, for engines that time nothing."""
        total = self._sum
        return total.running_seconds / total.decoded if total.decoded and total.running_seconds else None


def steady_stretch(history: History) -> Flow:
    """The flow since the arrival rate last changed: long while it holds, short just after a step."""
    points = history.recent(HORIZON)
    end = points[-1].flow
    start = 0
    while True:
        whole = end.minus(points[start].flow)
        one_rate = _likelihood(whole.arrivals, whole.seconds)
        best, split = _CHANGE, None
        for index in range(start + 1, len(points) - 1, max(len(points) // 40, 1)):
            arrivals, seconds = end.arrivals - points[index].flow.arrivals, end.seconds - points[index].flow.seconds
            if seconds < _SHORTEST - 0.25:
                break
            two_rates = _likelihood(arrivals, seconds) + _likelihood(whole.arrivals - arrivals, whole.seconds - seconds)
            if two_rates - one_rate > best:
                best, split = two_rates - one_rate, index
        if split is None:
            return whole
        start = split


def arrival_rate(flow: Flow, saturated: bool) -> float:
    # A client that gives up is counted by no engine, but the API server saw it come.
    return max(flow.arrivals, flow.knocks if saturated else 0, 0) / flow.seconds


def _likelihood(count: float, seconds: float) -> float:
    """Of Poisson arrivals at their best-fitting rate, less the terms that cancel."""
    return count * math.log(count / seconds) if count > 0 and seconds > 0 else 0
