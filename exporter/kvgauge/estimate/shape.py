"""How large the recent requests are."""

import math
from typing import NamedTuple

from kvgauge.estimate.flow import Flow

_MEMORY = 20.0
_SHORT_MEMORY = 2.0
_WAVES = 1.2  # how far decoding runs ahead of the requests that end when nothing has changed
_ENOUGH_REQUESTS = 6
# Standard errors by which the latest requests must differ to be a new kind. Sizes vary by about their mean.
_CHANGE = 2.5


class Shape(NamedTuple):
    """The mean request."""

    prompt: float
    computed: float
    output: float
    pool_share: float | None  # held while it runs
    counted: bool  # otherwise a "request" here may be many


class RecentShape:
    def __init__(self, lifetime: Flow) -> None:
        # The engine's whole life counts as a single request: enough to start with, and soon outweighed.
        self._sum = lifetime.times(1 / lifetime.finished) if lifetime.finished >= 1 else Flow()
        self._latest = Flow()

    def add(self, flow: Flow) -> None:
        if not (flow.finished or flow.running_seconds):  # an idle engine keeps the shape that it last saw
            return
        self._sum, latest = self._sum.then(flow, _MEMORY), self._latest.then(flow, _SHORT_MEMORY)
        self._latest = latest
        if _differs(latest.prefilled, latest.started, self._sum.prefilled, self._sum.started):
            self._sum = latest

    @property
    def computed(self) -> float:
        return self._sum.prefilled / self._sum.started if self._sum.started > 1e-6 else 0

    def mean(self, capacity_tokens: float | None) -> Shape | None:
        total = self._sum
        if total.finished < 1e-6 or not total.prompt_tokens + total.output_tokens:
            return None
        prompt, output = total.prompt_tokens / total.finished, total.output_tokens / total.finished
        # When answers grow longer, the tokens being decoded show it before any of those requests has ended.
        output = max(output, total.decoded / max(total.started, total.finished, 1) / _WAVES)
        counted = total.guessed < total.finished / 2
        share = (prompt + output / 2) / capacity_tokens if capacity_tokens and counted else None
        if total.usage_by_running and total.running_squared >= 4:
            # The slope of usage against running requests. Full moments count most, as prefixes are then shared.
            share = total.usage_by_running / total.running_squared
        return Shape(prompt, self.computed, output, share, counted)

    @property
    def seconds_per_token(self) -> float | None:
        """By Little's law, for engines that time nothing."""
        total = self._sum
        return total.running_seconds / total.decoded if total.decoded and total.running_seconds else None


def _differs(tokens: float, requests: float, usual_tokens: float, usual_requests: float) -> bool:
    if requests < _ENOUGH_REQUESTS or not (tokens and usual_tokens):
        return False
    # A fading sum of n requests is as steady as a plain sum of 2n.
    return abs(math.log(tokens / requests / (usual_tokens / usual_requests))) > _CHANGE / math.sqrt(2 * requests)
