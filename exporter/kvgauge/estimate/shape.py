"""How large the recent requests are."""

import math

from kvgauge.estimate.flow import Flow
from kvgauge.model.engine import Shape

_MEMORY = 20.0  # seconds, stretched until they hold _ENOUGH requests and a whole batch
_ENOUGH = 12
_LATEST = 0.1  # of that memory: the requests that are tested for being of a new kind
_CHANGE = 2.5  # standard errors by which they must differ. Sizes vary by about their mean.


class RecentShape:
    def __init__(self, lifetime: Flow) -> None:
        # The engine's whole life counts as a single request: enough to start with, and soon outweighed.
        ended = lifetime.finished
        whole = lifetime._replace(started=ended, decoded=lifetime.output_tokens)
        whole = whole._replace(prefilled=lifetime.prefilled * ended / max(lifetime.started, ended, 1))
        self._sum = whole.times(1 / ended) if ended >= 1 else Flow()
        self._latest = Flow()

    def add(self, flow: Flow) -> None:
        if not (flow.progress or flow.running_seconds):  # an idle engine keeps the shape that it last saw
            return
        ended = max(flow.finished, flow.started - flow.batch_growth)
        age = min(flow.seconds / _MEMORY, ended / max(_ENOUGH, flow.running_before))
        self._sum = self._sum.fading_sum(flow, age)
        self._latest = latest = self._latest.fading_sum(flow, min(flow.seconds / _MEMORY / _LATEST, ended / 4))
        if _differs(latest.prefilled, latest.started, self._sum.prefilled, self._sum.started) or _differs(
            latest.output_tokens, latest.finished, self._sum.output_tokens, self._sum.finished
        ):
            self._sum = latest

    @property
    def computed(self) -> float:
        return self._sum.prefilled / self._sum.started if self._sum.started > 0 else 0

    @property
    def counted(self) -> bool:
        """Otherwise a "request" here may be many."""
        return self._sum.guessed <= self._sum.finished / 2

    @property
    def seconds_per_token(self) -> float | None:
        """By Little's law, for engines that time nothing."""
        total = self._sum
        return total.running_seconds / total.decoded if total.decoded and total.running_seconds else None

    def mean(self, capacity_tokens: float | None, *, cut_short: bool) -> Shape | None:
        """`cut_short` says that requests are abandoned because of an overload, and would otherwise run to their end."""
        total = self._sum
        if total.started <= 0 or not total.prefilled + total.decoded + total.prompt_tokens:
            return None
        computed = self.computed
        prompt = (
            total.prompt_tokens / total.finished
            if total.finished >= 1 and total.prompt_tokens
            else computed + total.hits / total.started
        )
        # Short answers end first, so those that have ended are too short while load rises. Tokens are counted sooner.
        # Those that joined the batch are halfway through, on average.
        output = total.decoded / max(total.started - total.batch_growth / 2, total.started / 2)
        if total.finished > 0 and (cut_short or total.abandoned < total.finished):
            output = max(output, total.output_tokens / total.finished)
        share = (prompt + output / 2) / capacity_tokens if capacity_tokens and self.counted else None
        if total.usage_by_running and total.running_squared >= 4:
            # The slope of usage against running requests. Full moments count most, as prefixes are then shared.
            share = total.usage_by_running / total.running_squared
        return Shape(max(prompt, computed), computed, output, share)


def _differs(tokens: float, requests: float, usual_tokens: float, usual_requests: float) -> bool:
    if requests < _ENOUGH / 2 or not (tokens and usual_tokens):
        return False
    # A fading sum of n requests is as steady as a plain sum of 2n.
    return abs(math.log(tokens / requests / (usual_tokens / usual_requests))) > _CHANGE / math.sqrt(2 * requests)
