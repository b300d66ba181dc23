"""What clients feel: first tokens and the gaps between tokens, against any objectives."""

import math
from bisect import bisect_left, bisect_right
from collections import deque

from kvgauge.estimate.estimator import Estimate
from kvgauge.estimate.history import History
from kvgauge.estimate.scales import HANDFUL, MEMORY, RECENT
from kvgauge.model.engine import TTFT_QUANTILE, Objective, Objectives
from kvgauge.rank import Latency
from kvgauge.reading import Histogram
from kvgauge.signals import thresholds


class LatencyWatch:
    def __init__(self, objectives: Objectives, window: float) -> None:
        self._objectives, self._window = objectives, window
        self._first_tokens: deque[tuple[float, float, float]] = deque()  # when, all so far, and the surely late ones

    def update(self, history: History, estimate: Estimate | None) -> Latency:
        reading, window, lately = history.reading, history.flow(self._window), history.flow(RECENT)
        model = estimate.timed_model if estimate else None
        gap = lately.gap_seconds / lately.gaps if lately.gaps else None
        good, bad, counted, counted_at = (dict[Objective, float]() for _ in range(4))
        histograms: dict[Objective, Histogram | None] = {"ttft": reading.first_token, "itl": reading.inter_token}
        for (name, histogram), seconds in zip(histograms.items(), self._objectives, strict=True):
            if histogram and seconds:
                within = bisect_right(histogram.bounds, seconds) - 1
                counted[name] = histogram.counts[-1]
                good[name], counted_at[name] = (
                    (histogram.counts[within], histogram.bounds[within]) if within >= 0 else (0, 0)
                )
                bad[name] = counted[name] - histogram.counts[bisect_left(histogram.bounds, seconds)]

        missed: list[Objective] = []
        late = "ttft" in bad and self._too_many_late(history.now.t, counted["ttft"], bad["ttft"])
        if model and estimate:
            working = model.rate_of(lately.prefilled, lately.decoded) / (lately.seconds or 1)
            rate = max(estimate.arrivals or 0, working)
            # An engine with time to spare that misses an objective does so for another reason than load.
            loaded = history.queue_outlasted_poll or model.load(rate) >= thresholds.HALF_LOADED
            # Time spent blocked, as behind a full decode worker, is no lack of this engine's capacity.
            blocked = history.flow(MEMORY).blocked_seconds > lately.first_token_seconds / 2
            loaded = loaded and history.now.running + history.now.waiting > 0
            if late and loaded and not blocked and "ttft" not in model.out_of_reach:
                missed.append("ttft")
            slow = gap and gap > (self._objectives.itl or math.inf)
            if slow and loaded and "itl" not in model.out_of_reach:
                missed.append("itl")
        return Latency(
            first_token=window.first_token_seconds / window.started
            if window.started and window.first_token_seconds
            else None,
            token_gap=gap,
            lone_token_gap=model.token_gap(0) if model and gap and model.shape.output > HANDFUL else None,
            objectives=self._objectives,
            missed=tuple(missed),
            out_of_reach=model.out_of_reach if model else (),
            good=good,
            bad=bad,
            counted=counted,
            counted_at=counted_at,
        )

    def _too_many_late(self, t: float, count: float, late: float) -> bool:
        looks = self._first_tokens
        looks.append((t, count, late))
        while len(looks) > 2 and looks[1][0] <= t - RECENT:
            looks.popleft()
        allowed = (1 - TTFT_QUANTILE) * (count - looks[0][1])
        # Beyond the share allowed by more than chance, and by more than a single long prompt.
        return late - looks[0][2] > max(allowed + math.sqrt(max(allowed, 0)), 1)
