"""Is the prefix cache paying off, and if not, why."""

from collections.abc import Iterator

from kvgauge.diagnosis.findings import Finding
from kvgauge.diagnosis.words import count, duration, percent
from kvgauge.rank import Rank
from kvgauge.signals.cache import LOW_HIT_RATIO

_STRONG = 0.7
_FALL = 0.2  # below the rate that it lately held
_FULL_TIER = 0.8
_QUICK_TURNOVER = 0.25  # of the pool, per window


def cache_finding(rank: Rank) -> Finding:
    reading, cache = rank.reading, rank.cache
    evidence, hits = list(_evidence(rank)), cache.hit_ratio
    if reading.caching is False:
        verdict = "Prefix caching is switched off, so every prompt is computed in full."
        return Finding("off", "warning", verdict, evidence, "Switch it on if prompts share prefixes.")
    if hits is None:
        return Finding("unknown", "unknown", f"The hit rate is unknown: {why_no_hit_rate(rank)}.", evidence)

    rate = f"the hit rate is {percent(hits)}"
    fell = (cache.earlier_hit_ratio or 0) - hits >= _FALL
    turns_over = (cache.eviction_ratio or 0) >= _QUICK_TURNOVER
    if fell:
        rate += f", down from {percent(cache.earlier_hit_ratio)}"
    elif cache.storm:
        rate += " and falling"
    if cache.storm or (fell and turns_over and hits < _STRONG):
        step = "Enlarge the pool, add a host or external cache tier, or route each prefix to one replica."
        return Finding("evicted", "warning", f"Prefixes seem to be evicted before reuse: {rate}.", evidence, step)
    if hits >= _STRONG:
        return _strong(rank, rate, evidence)
    if hits >= LOW_HIT_RATIO:
        step = "Find which kinds of request miss, and put what they have in common first in the prompt."
        return Finding("partial", "ok", f"Partial reuse: {rate}.", evidence, step)
    if cache.warming:
        step = "Look again when it has served more requests."
        return Finding("cold", "ok", f"The cache is still cold: {rate}.", evidence, step)
    if reading.role == "decode":
        return Finding("low", "ok", f"Little reuse, as is usual on a decode worker: {rate}.", evidence)
    step = "If prompts should share a prefix, check that nothing in it varies (a date, an id)"
    step += ", and that it is reused before the pool turns over." if turns_over else "."
    return Finding("uncacheable", "ok", f"Prompts seem to share few prefixes: {rate}.", evidence, step)


def counts_hits(rank: Rank) -> bool:
    totals = rank.reading.totals
    return None not in (totals.query_tokens, totals.hit_tokens) or rank.reading.lifetime_hit_ratio is not None


def why_no_hit_rate(rank: Rank) -> str:
    if rank.reading.caching is False:
        return "prefix caching is off"
    if not counts_hits(rank):
        return "the page counts no cache hits"
    return "too few prompts were counted lately" if rank.watched else "it takes two pages"


def _strong(rank: Rank, rate: str, evidence: list[str]) -> Finding:
    first_token, tolerated = rank.latency.first_token, rank.saturation.tolerated_delay
    if first_token and tolerated and first_token > tolerated:
        verdict = f"Strong reuse ({rate}), yet first tokens take {duration(first_token)}."
        step = "The cache is not the cause: look at queueing and decode."
        return Finding("strong_but_slow", "ok", verdict, evidence, step)
    return Finding("strong", "ok", f"Strong reuse: {rate}.", evidence)


def _evidence(rank: Rank) -> Iterator[str]:
    totals, cache = rank.reading.totals, rank.cache
    if cache.hit_ratio is None:
        if totals.query_tokens and totals.hit_tokens is not None and totals.hit_tokens <= totals.query_tokens:
            yield f"So far, {percent(totals.hit_tokens / totals.query_tokens)} of all prompt tokens were cache hits."
        elif rank.reading.lifetime_hit_ratio is not None:
            yield f"Since the engine started, its hit rate is {percent(rank.reading.lifetime_hit_ratio)}."
    elif cache.eviction_ratio and cache.hit_ratio < _STRONG:
        share = "all" if cache.eviction_ratio >= 1 else percent(cache.eviction_ratio)
        hedge = "" if cache.eviction_quality == "exact" else ", by estimate"
        yield f"In one window, {share} of the pool is evicted{hedge}."
    for name, tier in rank.reading.tiers.items():
        if tier.usage is not None:
            size = f" of {count(tier.capacity_tokens, 'token')}" if tier.capacity_tokens else ""
            normal = ", which is a cache's normal state" if tier.usage >= _FULL_TIER else ""
            yield f"The {name} tier{size} is {percent(tier.usage)} full{normal}."
