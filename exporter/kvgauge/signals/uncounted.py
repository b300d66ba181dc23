"""Requests that end, on an engine that counts their output tokens but not them."""

import math

from kvgauge.signals.flow import Flow

_MEMORY = 0.99  # per poll


class UncountedRequests:
    """The token counter jumps when a request ends, and the share of polls with no jump gives the rate of ends."""

    def __init__(self) -> None:
        self._polls = self._jumps = self._tokens = 0.0
        self._size: float | None = None

    def finished(self, flow: Flow, queued: bool) -> float:
        # Behind a queue, requests end at an even pace and not at random, so the size from before is kept.
        if not queued or self._size is None:
            self._polls = self._polls * _MEMORY + 1
            self._jumps = self._jumps * _MEMORY + (flow.output_tokens > 0)
            self._tokens = self._tokens * _MEMORY + flow.output_tokens
            if flow.output_tokens:
                ends = -(self._polls + 0.5) * math.log(1 - self._jumps / (self._polls + 0.5))
                self._size = self._tokens / ends
        return flow.output_tokens / self._size if self._size else 0
