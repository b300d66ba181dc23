"""How many requests arrive now: averaged long while the rate holds, and quick to follow a step or a ramp."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from kvgauge.estimate.history import JITTER, RECENT, Point

_SHORTEST = 3 - JITTER  # seconds of arrivals that make a rate
_AVERAGE = 40.0  # seconds, stretched until they hold _ENOUGH requests
_ENOUGH = 25  # counting noise is then a fifth of the rate
_LONGEST = 300.0
_CHANCE = 3.5  # standard errors by which the latest rate must differ for the earlier polls to be dropped
_RAMP = 1.5  # standard errors from which a rise is carried forward


class _Count(NamedTuple):
    t: float
    arrivals: float  # since the first reading


class Arrivals:
    def __init__(self, t: float) -> None:
        self._counts = deque([_Count(t, 0)])

    def rate(self, now: Point, *, saturated: bool) -> float | None:
        counts = self._counts
        # Arrivals are worked out from gauges, so they come in lumps between two fresh looks at those.
        is_lump_done = now.fresh or now.t - counts[-1].t > _AVERAGE / 2
        if is_lump_done and now.t - counts[-1].t >= 1 - JITTER:
            counts.append(_Count(now.t, now.flow.arrivals))
        while len(counts) > 3 and (
            now.t - counts[1].t >= _LONGEST
            or (now.t - counts[1].t >= _AVERAGE - JITTER and counts[-1].arrivals - counts[1].arrivals >= _ENOUGH)
        ):
            counts.popleft()
        if counts[-1].t - counts[0].t < _SHORTEST:
            return None
        clumping = _clumping(counts)
        steady = _since_last_step(list(counts), clumping)
        if steady[-1].t - steady[0].t < RECENT and len(steady) > 2:  # one clump, as when clients connect, is no rate
            middle = steady[len(steady) // 2]
            return max(min(_rate(steady[0], middle), _rate(middle, steady[-1])), 0)
        # A ramp is followed for the early warning. Past the limit, overshooting would buy replicas.
        return max(_rate(steady[0], steady[-1]) + (0 if saturated else _rise(steady, clumping)), 0)


def _rate(first: _Count, last: _Count) -> float:
    return (last.arrivals - first.arrivals) / (last.t - first.t)


def _since_last_step(counts: list[_Count], clumping: float) -> list[_Count]:
    """Cuts where the rates before and after differ most, if that is beyond chance."""
    first, last = counts[0], counts[-1]
    seconds, rate = last.t - first.t, _rate(first, last)
    largest, cut = _CHANCE**2 * clumping * max(rate, 1 / seconds), 0
    for index, (t, arrivals) in enumerate(counts[1:], 1):
        if (after := last.t - t) < _SHORTEST:
            break
        difference = (last.arrivals - arrivals - rate * after) ** 2 / (after * (1 - after / seconds))
        if difference > largest:
            largest, cut = difference, index
    return _since_last_step(counts[cut:], clumping) if cut else counts


def _rise(counts: list[_Count], clumping: float) -> float:
    """How far a straight line puts the present rate above the mean. A fall is not followed: it would cost replicas."""
    first, last = counts[0], counts[-1]
    seconds, arrivals, middle = last.t - first.t, last.arrivals - first.arrivals, (first.t + last.t) / 2
    moment = sum([(b.arrivals - a.arrivals) * ((a.t + b.t) / 2 - middle) for a, b in pairwise(counts)])
    errors = moment / seconds / math.sqrt(clumping * arrivals / 12) if arrivals > 0 else 0
    return 6 * moment / seconds**2 * (1 - (_RAMP / errors) ** 2) if errors > _RAMP else 0


def _clumping(counts: deque[_Count]) -> float:
    """How many times more the arrivals vary from poll to poll than if each came alone. Clumps are no change of rate."""
    polls = [(b.arrivals - a.arrivals, b.t - a.t) for a, b in pairwise(counts)]
    jumps = [(m / s - n / t) ** 2 / (1 / s + 1 / t) for (m, s), (n, t) in pairwise(polls)]
    if len(jumps) < 2 or (rate := _rate(counts[0], counts[-1])) <= 0:
        return 1
    # The largest jump may be the very step that is sought.
    return max((sum(jumps) - max(jumps)) / (len(jumps) - 1) / rate, 1)
