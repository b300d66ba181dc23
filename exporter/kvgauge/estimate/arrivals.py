"""How many requests arrive now: averaged long while the rate holds, and quick to follow a step or a ramp."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from kvgauge.estimate.history import Point
from kvgauge.estimate.scales import CLEARLY_MORE, ENOUGH, HANDFUL, JITTER, LONG_MEMORY, MEMORY, RECENT, SIGMAS

_SHORTEST = 3 - JITTER  # seconds of arrivals that make a rate
_AVERAGE = 2 * MEMORY  # stretched until it holds twice ENOUGH requests


class _Count(NamedTuple):
    t: float
    arrivals: float  # since the first reading


class Arrivals:
    def __init__(self, t: float) -> None:
        self._counts = deque([_Count(t, 0)])

    def rate(self, now: Point, *, saturated: bool) -> float | None:
        counts = self._counts
        # Arrivals are worked out from gauges, so they come in lumps between two fresh looks at those.
        is_lump_done = now.fresh or now.t - counts[-1].t > MEMORY
        if is_lump_done and now.t - counts[-1].t >= 1 - JITTER:
            counts.append(_Count(now.t, now.flow.arrivals))
        # A step or a ramp is sought further back than the average reaches.
        while len(counts) >= HANDFUL and (
            now.t - counts[1].t >= LONG_MEMORY or _is_enough(counts[1], counts[-1], _AVERAGE + MEMORY)
        ):
            counts.popleft()
        if counts[-1].t - counts[0].t < _SHORTEST:
            return None
        clumping = _clumping(counts)
        steady = _since_last_step(list(counts), clumping)
        if steady[-1].t - steady[0].t < RECENT and len(steady) > 2:  # one clump, as when clients connect, is no rate
            middle = steady[len(steady) // 2]
            return max(min(_rate(steady[0], middle), _rate(middle, steady[-1])), 0)
        last = steady[-1]
        first = next((count for count in reversed(steady) if _is_enough(count, last, _AVERAGE)), steady[0])
        # A ramp is followed for the early warning. Past the limit, overshooting would buy replicas.
        rise = 0 if saturated else _slope(steady, clumping) * (last.t - first.t) / 2
        return max(_rate(first, last) + rise, 0)


def _is_enough(first: _Count, last: _Count, seconds: float) -> bool:
    return last.t - first.t >= seconds - JITTER and last.arrivals - first.arrivals >= 2 * ENOUGH


def _rate(first: _Count, last: _Count) -> float:
    return (last.arrivals - first.arrivals) / (last.t - first.t)


def _since_last_step(counts: list[_Count], clumping: float) -> list[_Count]:
    """Cuts where the rates before and after differ most, if that is beyond chance."""
    first, last = counts[0], counts[-1]
    seconds, rate = last.t - first.t, _rate(first, last)
    largest, cut = CLEARLY_MORE * SIGMAS**2 * clumping * max(rate, 1 / seconds), 0
    for index, (t, arrivals) in enumerate(counts[1:], 1):
        if (after := last.t - t) < _SHORTEST:
            break
        difference = (last.arrivals - arrivals - rate * after) ** 2 / (after * (1 - after / seconds))
        if difference > largest and max(last.arrivals - arrivals, rate * after) >= ENOUGH:
            largest, cut = difference, index
    return _since_last_step(counts[cut:], clumping) if cut else counts


def _slope(counts: list[_Count], clumping: float) -> float:
    """How fast the rate rises, by how sure that is. A fall is not followed: it would cost replicas."""
    first, last = counts[0], counts[-1]
    seconds, arrivals, middle = last.t - first.t, last.arrivals - first.arrivals, (first.t + last.t) / 2
    moment = sum([(b.arrivals - a.arrivals) * ((a.t + b.t) / 2 - middle) for a, b in pairwise(counts)])
    errors = moment / seconds / math.sqrt(clumping * arrivals / 12) if arrivals > 0 else 0
    # By Akaike's criterion, a slope earns its place where the square of its standard errors passes 2.
    return 12 * moment / seconds**3 * (1 - 2 / errors**2) if errors > math.sqrt(2) else 0


def _clumping(counts: deque[_Count]) -> float:
    """How many times more the arrivals vary from poll to poll than if each came alone. Clumps are no change of rate."""
    polls = [(b.arrivals - a.arrivals, b.t - a.t) for a, b in pairwise(counts)]
    jumps = [(m / s - n / t) ** 2 / (1 / s + 1 / t) for (m, s), (n, t) in pairwise(polls)]
    if len(jumps) < 2 or (rate := _rate(counts[0], counts[-1])) <= 0:
        return 1
    # The largest jump may be the very step that is sought.
    return max((sum(jumps) - max(jumps)) / (len(jumps) - 1) / rate / CLEARLY_MORE, 1)
