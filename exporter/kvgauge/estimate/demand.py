"""How many requests arrive now: averaged long while the rate holds, and quick to follow a step or a ramp."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from kvgauge.estimate.history import JITTER, History

HORIZON = 55.0  # how far back a step or a ramp is looked for
_AVERAGE = 40.0
_SHORTEST = 3 - JITTER
_MOST_POLLS = 60
# Log-likelihood by which a step must explain the arrivals better than one rate does, and better than a ramp.
_STEP, _STEP_OVER_RAMP = 6.0, 2.0
_RAMP = 1.0
_CHANCE_CLUMPING = 1.5


class _Poll(NamedTuple):
    arrivals: float
    seconds: float


def arrival_rate(history: History, *, saturated: bool) -> float | None:
    points = history.recent(HORIZON)
    # Arrivals are worked out from gauges, so they come in lumps between two fresh looks at those.
    fresh = [point for point in points if point.fresh]
    if len(fresh) > 1 and fresh[-1].t - fresh[0].t >= _SHORTEST:
        points = fresh
    points = points[:: -math.ceil(len(points) / (_MOST_POLLS + 2))][::-1]
    first, last = points[0].flow, points[-1].flow
    if last.seconds - first.seconds < _SHORTEST:
        return None
    # A client that gives up is counted by no engine, but the API server saw it come.
    by_knocks = saturated and last.knocks - first.knocks > last.arrivals - first.arrivals
    counts = [point.flow.knocks if by_knocks else point.flow.arrivals for point in points]
    polls = [_Poll(m - n, b.t - a.t) for (n, m), (a, b) in zip(pairwise(counts), pairwise(points), strict=True)]
    # A ramp is followed for the early warning. Past the limit, overshooting would buy replicas.
    return max(_latest_rate(polls, max(_clumping(polls) / _CHANCE_CLUMPING, 1), ramps=not saturated), 0)


def _latest_rate(polls: Sequence[_Poll], clumping: float, *, ramps: bool) -> float:
    """A change counts by how sure it is: not at all where it could just be chance, and soon in full."""
    rate, centre = _average(polls)
    slope, ramp = _ramp(polls) if ramps else (0, 0)
    split, step = _step(polls)
    ramp, step = ramp / clumping, step / clumping
    # Only a rise is carried forward: demand that is told too low takes replicas away.
    if slope > 0 and ramp > _RAMP:
        rate += slope * centre * (1 - (_RAMP / ramp) ** 2)
    if step > _STEP and step > ramp + _STEP_OVER_RAMP:
        rate += (_latest_rate(polls[split:], clumping, ramps=ramps) - rate) * (1 - (_STEP / step) ** 3)
    return rate


def _average(polls: Sequence[_Poll]) -> tuple[float, float]:
    """The mean rate of the latest polls, and how long ago their middle was."""
    arrivals = seconds = 0.0
    for poll in reversed(polls):
        arrivals, seconds = arrivals + poll.arrivals, seconds + poll.seconds
        if seconds >= _AVERAGE:
            break
    return arrivals / seconds, seconds / 2


def _ramp(polls: Sequence[_Poll]) -> tuple[float, float]:
    """The slope of the best straight line, and its log-likelihood over a constant rate."""
    arrivals, seconds = map(sum, zip(*polls, strict=True))
    t, moment, middles = -seconds / 2, 0.0, []
    for count, length in polls:
        middles.append(t + length / 2)
        moment += count * middles[-1]
        t += length
    if arrivals <= 0:
        return 0, 0
    steepest = 1.9 * arrivals / seconds**2  # the line stays above zero
    slope = max(-steepest, min(12 * moment / seconds**3, steepest))
    growth = slope * seconds / arrivals
    return slope, sum([count * math.log1p(growth * t) for (count, _), t in zip(polls, middles, strict=True) if count])


def _step(polls: Sequence[_Poll]) -> tuple[int, float]:
    """Where a step fits best, and its log-likelihood over a constant rate."""
    arrivals, seconds = map(sum, zip(*polls, strict=True))
    best, split = -math.inf, 0
    before = before_seconds = 0.0
    for index, (count, length) in enumerate(polls, 1):
        before, before_seconds = before + count, before_seconds + length
        if seconds - before_seconds < _SHORTEST:
            break
        two_rates = _likelihood(before, before_seconds) + _likelihood(arrivals - before, seconds - before_seconds)
        if two_rates > best:
            best, split = two_rates, index
    return split, best - _likelihood(arrivals, seconds)


def _clumping(polls: Sequence[_Poll]) -> float:
    """How many times more the arrivals vary from poll to poll than if each came alone. Clumps are no change of rate."""
    jumps = [(m / s - n / t) ** 2 / (1 / s + 1 / t) for (m, s), (n, t) in pairwise(polls)]
    arrivals, seconds = map(sum, zip(*polls, strict=True))
    if len(jumps) < 2 or arrivals <= 0:
        return 1
    # The largest jump may be the very change that is sought.
    return float((sum(jumps) - max(jumps)) / (len(jumps) - 1) / (arrivals / seconds))


def _likelihood(count: float, seconds: float) -> float:
    """Of Poisson arrivals at their best-fitting rate, less the terms that cancel."""
    return count * math.log(count / seconds) if count > 0 else 0
