"""The last minutes of one engine, as a few plain numbers a second."""

from array import array
from math import nan
from typing import NamedTuple

from kvgauge.assessment import Assessment

SECONDS = 300
_STEP = 0.9  # however fast the polls come, about one point a second is kept


class Point(NamedTuple):
    """Of several ranks, the worst. NaN is unknown."""

    t: float
    load: float
    raw_usage: float
    headroom: float
    hit_rate: float
    trouble: float  # 1 while saturated, stalled or down


_WIDTH = len(Point._fields)


class Trend:
    def __init__(self) -> None:
        self._numbers = array("d")

    def add(self, assessment: Assessment) -> None:
        numbers, t, ranks = self._numbers, assessment.t, assessment.ranks
        if numbers and t - numbers[-_WIDTH] < _STEP:
            return
        point = (
            t,
            max((x for rank in ranks if (x := rank.saturation.ratio) is not None), default=nan),
            max((x for rank in ranks if (x := rank.reading.raw_usage) is not None), default=nan),
            min((x for rank in ranks if (x := rank.reading.headroom) is not None), default=nan),
            min((x for rank in ranks if (x := rank.cache.hit_ratio) is not None), default=nan),
            not assessment.up or any(rank.saturation.saturated for rank in ranks),
        )
        numbers.extend(point)
        while numbers[0] < t - SECONDS:
            del numbers[:_WIDTH]

    def points(self) -> list[Point]:
        return [Point._make(self._numbers[at : at + _WIDTH]) for at in range(0, len(self._numbers), _WIDTH)]
