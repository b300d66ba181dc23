"""An engine that has work and makes no progress."""

from kvgauge.reading import Reading
from kvgauge.signals.flow import Flow

_SECONDS = 10.0
_JITTER = 0.25
# Attention makes a long prompt dearer per token than the prompts that the cost was measured on.
_PREFILL_MARGIN = 4.0
# A single request may have been refused or cancelled before it reached the engine.
_ENOUGH_KNOCKS = 2


class StallWatch:
    def __init__(self, t: float) -> None:
        self._quiet_since = t
        self._knocks = 0.0
        self._taken = 0.0  # share of the pool taken since the last token
        self._longest_prefill = 0.0

    def add(self, t: float, flow: Flow, before: Reading, now: Reading) -> None:
        taken = (before.headroom or 0) - (now.headroom or 0)
        self._taken = 0 if flow.progress else self._taken + max(taken, 0)
        if flow.prefills:
            self._longest_prefill = max(
                self._longest_prefill * 0.999**flow.seconds, flow.prefill_seconds / flow.prefills
            )
        had_work = before.running or before.waiting or self._knocks
        if flow.progress or taken or now.running != before.running or now.sleeping:
            self._quiet_since, self._knocks = t, 0
        else:
            self._knocks += max(flow.knocks - flow.rejected, 0)
            if not had_work:
                self._quiet_since = t

    def stalled(self, t: float, now: Reading, seconds_per_token: float | None) -> bool | None:
        if now.totals.decoded_tokens is None and now.totals.steps is None:
            return None
        if now.sleeping or not (now.running or now.waiting or self._knocks >= _ENOUGH_KNOCKS):
            return False
        # One step can be a whole prompt: as long as the longest so far, or as the one that just took its blocks.
        prompt = self._taken * (now.capacity_tokens or 0) * (seconds_per_token or 1e-3) * _PREFILL_MARGIN
        patience = max(_SECONDS, 1.5 * self._longest_prefill, prompt) + max(now.pace.period, now.pace.linger)
        return t - self._quiet_since >= patience - _JITTER
