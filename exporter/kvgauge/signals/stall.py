"""An engine that has work and makes no progress."""

from kvgauge.estimate.flow import Flow
from kvgauge.estimate.history import JITTER
from kvgauge.reading import Reading

_SECONDS = 10.0
# Attention makes a long prompt dearer per token than the prompts that the cost was measured on.
_PREFILL_MARGIN = 4.0
# Where a prompt's time cannot be worked out, one that took a tenth of the pool gets this long.
_UNTIMED_PREFILL, _LARGE_PROMPT = 45.0, 0.1
# A single request may have been cancelled before it reached the engine, and so may two that are far apart.
_ENOUGH_KNOCKS, _KNOCK_MEMORY = 2, 60.0


class StallWatch:
    def __init__(self, t: float) -> None:
        self._quiet_since = self._last_knock = t
        self._knocks = 0.0
        self._taken = 0.0  # share of the pool taken for prompts that have given no token yet
        self._longest_prefill = 0.0

    def add(self, t: float, flow: Flow, before: Reading, now: Reading) -> None:
        taken = (before.headroom or 0) - (now.headroom or 0)
        admitted = (now.running or 0) - (before.running or 0) + flow.finished > flow.started
        if flow.progress:
            self._taken = 0
        if admitted or not flow.progress:
            self._taken += max(taken, 0)
        if flow.prefills:
            prefill = flow.prefill_seconds / flow.prefills
            self._longest_prefill = max(self._longest_prefill * 0.999**flow.seconds, prefill)

        moved = flow.progress or taken or now.running != before.running or now.sleeping
        if moved or not self._has_work(before):
            self._quiet_since = t
        # Among many ranks, the count of arrivals starts again whenever another one moves.
        answered = moved or (now.totals.arrived or 0) < (before.totals.arrived or 0)
        if answered or t - self._last_knock > _KNOCK_MEMORY:
            self._knocks = 0
        if not answered and flow.knocks > flow.rejected:
            self._knocks, self._last_knock = self._knocks + flow.knocks - flow.rejected, t

    def stalled(self, t: float, now: Reading, seconds_per_token: float | None) -> bool | None:
        if now.totals.decoded_tokens is None and now.totals.steps is None:
            return None
        # One step can be a whole prompt: as long as the longest so far, or as the one that just took its blocks.
        if seconds_per_token and now.capacity_tokens:
            prompt = self._taken * now.capacity_tokens * seconds_per_token * _PREFILL_MARGIN
        else:
            prompt = _UNTIMED_PREFILL * min(self._taken / _LARGE_PROMPT, 1)
        patience = max(_SECONDS, 1.5 * self._longest_prefill, prompt) + max(now.pace.period, now.pace.linger)
        return self._has_work(now) and t - self._quiet_since >= patience - JITTER

    def _has_work(self, reading: Reading) -> bool:
        return bool(reading.running or reading.waiting or self._knocks >= _ENOUGH_KNOCKS)
