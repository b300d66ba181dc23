"""Hits before 0.16, when the only counters were of lookups.

A request that does not fit is looked up again at every step, and a preempted one finds its own blocks
(vllm#43736, vllm#25780).
So hits are counted only as far as `prompt_tokens_total`, which counts each request once, has grown too.
"""

from typing import NamedTuple

# More than this many prompts of the mean size cannot be in prefill when the pool is full.
_PROMPTS_IN_PREFILL = 4
_LONGEST_PROMPT = 2**20
# Lookups since the start may exceed prompt tokens by this factor before they are taken to include retries.
_MOST_LOOKUPS_PER_TOKEN = 1.05
# The weight that earlier polls keep, at each new one, in the hit ratio that is assumed during retries.
_DECAY = 0.97


class Lookups(NamedTuple):
    queries: float
    hits: float
    external_hits: float
    prompt_tokens: float
    preemptions: float


class Pool(NamedTuple):
    headroom: float | None
    capacity: float | None
    running: float | None
    waiting: float | None
    mean_prompt: float | None


class LookupLedger:
    """Counters of prompt tokens and their hits, with retries left out."""

    def __init__(self, first: Lookups) -> None:
        self._last = first
        self._pending_queries = self._pending_hits = self._pending_external = 0.0
        self._clean_queries = self._clean_hits = 0.0
        self.retrying = first.queries > first.prompt_tokens * _MOST_LOOKUPS_PER_TOKEN > 0
        self._preempted = False
        # Retries before the first page cannot be separated out, so counting then starts from 0.
        self.queries = 0.0 if self.retrying else first.prompt_tokens
        self.hits = min(first.hits, self.queries)
        self.external_hits = min(first.external_hits, self.queries - self.hits)

    def update(self, now: Lookups, pool: Pool) -> None:
        gain = Lookups(*(max(new - old, 0) for new, old in zip(now, self._last, strict=True)))
        self._last = now
        self._pending_queries += gain.queries
        self._pending_hits += gain.hits
        self._pending_external += gain.external_hits
        excess = self._pending_queries - gain.prompt_tokens
        self._preempted |= gain.preemptions > 0
        self.retrying = excess > 0 and (self._preempted or excess > _most_in_prefill(pool, gain))
        if self.retrying:
            self._estimate(gain.prompt_tokens)
        else:
            self._confirm(gain.prompt_tokens)
        if self.retrying or pool.running == 0:
            self._pending_queries = self._pending_hits = 0.0
        if not pool.waiting:  # whoever was preempted is running again
            self._preempted = False
            if pool.running == 0:  # what is left was fetched for requests that were cancelled or run twice
                self._pending_external = 0.0

    def _confirm(self, prompt_tokens: float) -> None:
        share = min(prompt_tokens / self._pending_queries, 1) if self._pending_queries else 0
        hits = min(self._pending_hits * share, prompt_tokens)
        self._pending_queries *= 1 - share
        self._pending_hits -= hits
        if prompt_tokens:
            self._clean_queries = self._clean_queries * _DECAY + prompt_tokens
            self._clean_hits = self._clean_hits * _DECAY + hits
        self._count(prompt_tokens, hits)

    def _estimate(self, prompt_tokens: float) -> None:
        """The true hits are somewhere among the claimed ones: assume the ratio of before, if there was one."""
        if not self._pending_hits:
            self._count(prompt_tokens, 0)
        elif self._clean_queries:
            self._count(prompt_tokens, min(prompt_tokens * self._clean_hits / self._clean_queries, self._pending_hits))

    def _count(self, prompt_tokens: float, hits: float) -> None:
        external = min(self._pending_external, prompt_tokens - hits)
        self._pending_external -= external
        self.queries += prompt_tokens
        self.hits += hits
        self.external_hits += external


def _most_in_prefill(pool: Pool, gain: Lookups) -> float:
    """A request is retried only when it is larger than the free space, so a smaller excess is a prefill."""
    if pool.headroom is not None and pool.capacity:
        free = pool.headroom * pool.capacity
    else:
        free = _LONGEST_PROMPT if not pool.waiting or (pool.headroom or 0) > 0.5 else 0
    return max(free, _PROMPTS_IN_PREFILL * pool.mean_prompt if pool.mean_prompt else gain.prompt_tokens)
