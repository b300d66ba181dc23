"""A rank's recent past, bounded in time."""

from bisect import bisect_left
from typing import NamedTuple

from kvgauge.estimate.flow import Flow

# Polls come a little early or late; a window of 10 s should reach the point from 10.02 s ago.
JITTER = 0.25


class Point(NamedTuple):
    t: float
    running: float
    waiting: float
    usage: float
    fresh: bool  # the gauges are of this moment, and not left over from an earlier one
    flow: Flow  # since the history began


class History:
    def __init__(self, horizon: float, first: Point) -> None:
        self._horizon = horizon
        self.points = [first]

    @property
    def now(self) -> Point:
        return self.points[-1]

    def add(self, point: Point) -> None:
        self.points.append(point)
        del self.points[: self._index(self._horizon)]

    def recent(self, seconds: float) -> list[Point]:
        """The points of the last seconds, and always the one before now if there is one."""
        return self.points[self._index(seconds) :]

    def flow(self, seconds: float) -> Flow:
        return self.now.flow.minus(self.points[self._index(seconds)].flow)

    def _index(self, seconds: float) -> int:
        index = bisect_left(self.points, self.now.t - seconds - JITTER, key=lambda point: point.t)
        return max(min(index, len(self.points) - 2), 0)
