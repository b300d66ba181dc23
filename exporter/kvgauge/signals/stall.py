"""An engine that has work and makes no progress."""

import math
from typing import NamedTuple

from kvgauge.estimate.flow import Flow, live_usage
from kvgauge.estimate.history import History
from kvgauge.estimate.scales import HANDFUL, JITTER, LONG_MEMORY, MEMORY, RARELY
from kvgauge.model.cost import Cost
from kvgauge.rank import StallKind
from kvgauge.reading import DECODE_WORKER, Reading
from kvgauge.signals import thresholds


class Stall(NamedTuple):
    stalled: bool | None = None  # None where progress cannot be seen
    kind: StallKind | None = None
    seconds: float = 0


class StallWatch:
    def __init__(self, t: float, first: Reading) -> None:
        self._before = first
        self._quiet = Flow()  # since the engine last made progress
        self._usage_at_progress = self._highest_usage = live_usage(first)
        self._unanswered = 0.0  # calls since then that have had no response
        self._arrival_rate = 0.0  # until then
        self._longest_step = 0.0  # seconds of a silence that turned out to be work
        self._shrank = False

    def update(self, history: History, flow: Flow, cost: Cost | None) -> Stall:
        before, now = self._before, history.reading
        self._before = now
        if now.totals.decoded_tokens is None and now.totals.steps is None:
            return Stall()
        usage, quiet = history.now.usage, self._quiet.plus(flow)
        if now.totals.arrived is None or (self._unanswered < 2 and history.flow(math.inf).received <= flow.received):
            self._unanswered = 0  # a lone call may have been lost on its way
        self._unanswered = max(self._unanswered + flow.received - flow.responded, 0)
        self._shrank = now.requests < before.requests or (self._shrank and not flow.progress)
        if flow.progress or now.sleeping:
            self._note_work(flow, cost)
            admitted = flow.batch_growth + flow.finished > flow.started
            self._usage_at_progress = live_usage(before) if admitted else usage
            self._highest_usage, self._unanswered, quiet = usage, 0, Flow()
            whole = history.flow(MEMORY)
            self._arrival_rate = whole.arrivals / whole.seconds if whole.seconds else 0
        elif now.running and usage > self._highest_usage:  # a long prompt takes its blocks chunk by chunk
            self._highest_usage, quiet = usage, Flow()
        elif not (_scheduled(before) or quiet.received):
            self._usage_at_progress = self._highest_usage = min(usage, live_usage(before))
            self._arrival_rate *= math.exp(-flow.seconds / MEMORY)
            quiet = Flow()
        elif _scheduled(now) and not _scheduled(before):
            quiet = Flow()
        self._quiet = quiet
        kind = self._kind(history) if quiet.seconds >= self._patience(now, cost) - JITTER else None
        return Stall(bool(kind), kind, quiet.seconds if kind else 0)

    def _note_work(self, flow: Flow, cost: Cost | None) -> None:
        """More work than fits in one poll was done during the silence: by a long prompt, or behind a cached page."""
        work = flow.prefill_seconds / flow.prefills if flow.prefills else 0
        if cost and cost.step * flow.steps + cost.prefill * flow.prefilled > 2 * flow.seconds:
            work = max(work, self._quiet.seconds + flow.seconds)
        self._longest_step = max(self._longest_step * math.exp(-flow.seconds / LONG_MEMORY), work)

    def _patience(self, now: Reading, cost: Cost | None) -> float:
        taken = max(self._highest_usage - self._usage_at_progress, 0)  # by prompts that have given no token yet
        if cost and now.capacity_tokens:
            prompt = taken * now.capacity_tokens * cost.prefill * thresholds.LONG_PROMPT_MARGIN
        else:
            prompt = thresholds.UNTIMED_PROMPT * min(taken / RARELY, 1)
        is_first_prompt = now.running and now.totals.decoded_tokens == 0 and not now.totals.prompt_tokens
        maybe_cached = now.totals.arrived is not None and not (self._quiet.received or self._quiet.preemptions)
        return max(now.pace.period, now.pace.linger) + max(
            thresholds.STALL,
            2 * self._longest_step,
            thresholds.UNTIMED_PROMPT if is_first_prompt else prompt,
            thresholds.OLDEST_PAGE if maybe_cached else 0,
        )

    def _kind(self, history: History) -> StallKind | None:
        now, quiet = history.reading, self._quiet
        if not _scheduled(now):
            return None if now.requests else self._kind_with_empty_gauges(history)
        if quiet.preemptions:
            return "livelock"
        if not now.running and _scheduled(now) > (now.waiting or 0):
            return "transfers"
        lately = history.flow(thresholds.STALL)
        # In a retry storm the scheduler works, but each request is given up before its first token.
        if (self._shrank and (lately.admitted or (now.caching is False and quiet.received))) or (
            lately.admitted and lately.abandoned
        ):
            return None
        return "frozen" if quiet.received > quiet.rejected or quiet.arrivals > 0 else "unconfirmed"

    def _kind_with_empty_gauges(self, history: History) -> StallKind | None:
        """An engine can freeze while empty. But the API server also counts calls that never go to the scheduler."""
        if history.reading.totals.responded is not None:
            return "frozen" if self._unanswered >= 2 else None
        lately = history.flow(thresholds.STALL)
        calls, usual = lately.received - lately.rejected, self._arrival_rate * lately.seconds
        return "unconfirmed" if min(calls, usual) > HANDFUL else None


def _scheduled(reading: Reading) -> float:
    """Requests that have reached the scheduler, and that no other worker holds up."""
    return reading.requests - reading.blocked.get(DECODE_WORKER, 0)
