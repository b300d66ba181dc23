"""A trend as SVG paths, in a box of 100 by 100 that the page stretches."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from kvgauge.diagnosis.findings import Signals
from kvgauge.diagnosis.words import duration
from kvgauge.outputs.status.trends import SECONDS, Point

_HIGHEST_LOAD = 5  # one spike must not flatten the rest


class Plot(NamedTuple):
    line: str
    trouble: str
    top: str  # the label of the upper edge
    limit: float | None  # the height of 1x, on the plot of load
    span: str


def plots(points: Sequence[Point]) -> dict[str, Plot]:
    """By the names of the headline signals."""
    now = points[-1].t if points else 0
    span = min(max(math.ceil((now - points[0].t) / 60) * 60 if points else 0, 60), SECONDS)
    xs = [100 * (1 - (now - point.t) / span) for point in points]
    trouble = "".join(
        f"M{left:.1f} 0H{right:.1f}V100H{left:.1f}Z"
        for (left, right), point in zip(pairwise(xs), points[1:], strict=True)
        if point.trouble
    )

    def plot(name: str) -> Plot:
        values = [getattr(point, name) for point in points]
        if name != "load":
            return Plot(_line(xs, values, 1), trouble, "100%", None, duration(span))
        top = min(math.ceil(max([2, *(value for value in values if math.isfinite(value))])), _HIGHEST_LOAD)
        return Plot(_line(xs, values, top), trouble, f"{top}x", 100 * (1 - 1 / top), duration(span))

    return {name: plot(name) for name in Signals._fields}


def _line(xs: Sequence[float], values: Sequence[float], top: float) -> str:
    """Broken where the value is unknown. A piece ends with a step of no length, so that a lone point shows."""
    pieces = groupby(zip(xs, values, strict=True), key=lambda pair: math.isfinite(pair[1]))
    return "".join(
        "M" + "L".join(f"{x:.1f} {100 * (1 - min(value / top, 1)):.1f}" for x, value in piece) + "h0"
        for known, piece in pieces
        if known
    )
