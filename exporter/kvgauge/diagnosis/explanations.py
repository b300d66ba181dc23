"""For each number: the series it came from, the formula, and the repairs on the way."""

from collections.abc import Iterator, Sequence

from kvgauge.diagnosis.findings import Explanation
from kvgauge.diagnosis.states import demand
from kvgauge.diagnosis.words import UNKNOWN, duration, number, percent, times
from kvgauge.engines.adapter import Quirk
from kvgauge.rank import Rank
from kvgauge.reading import Quality


def explanations(rank: Rank, cached: Rank, quirks: Sequence[Quirk]) -> list[Explanation]:
    """Of the numbers that are known, and of those that a repair left out."""
    every = (*_read(rank, cached, quirks), *_room(rank), *_load(rank), *_efficiency(cached))
    return [one for one in every if one.shown != UNKNOWN or one.repairs]


def repair(quirk: Quirk) -> str:
    return f"{quirk.repair} ({quirk.name})"


def _read(rank: Rank, cached: Rank, quirks: Sequence[Quirk]) -> Iterator[Explanation]:
    reading = rank.reading

    def read(metric: str, signal: str, shown: str, formula: str, quality: Quality | None = None) -> Explanation:
        source = (cached if signal == "hit_rate" else rank).reading.origins.get(signal)
        repairs = [repair(quirk) for quirk in quirks if quirk.signal == signal]
        return Explanation(metric, shown, formula, source, None if shown == UNKNOWN else quality, repairs)

    formula = "free and evictable KV, as a share of the pool"
    yield read("headroom_ratio", "headroom", percent(reading.headroom), formula, reading.headroom_quality)
    formula = "the size of one rank's pool"
    yield read("kv_capacity_tokens", "capacity", number(reading.capacity_tokens), formula, reading.capacity_quality)
    formula = "cached prompt tokens / prompt tokens looked up, both within the window"
    if cached.reading.lifetime_hit_ratio is not None:
        formula = "the engine's own rate since it started"
    yield read("prefix_hit_ratio", "hit_rate", percent(cached.cache.hit_ratio), formula, cached.reading.hit_quality)
    yield read("requests_running", "running", number(reading.running), "requests in the running batch")
    yield read("requests_waiting", "waiting", number(reading.waiting), "requests in any queue for this capacity")


def _room(rank: Rank) -> Iterator[Explanation]:
    split = None not in (rank.reading.free_tokens, rank.reading.evictable_tokens)
    formula = "free + evictable tokens" if split else "headroom_ratio x kv_capacity_tokens"
    yield Explanation("headroom_tokens", number(rank.reading.headroom_tokens), formula)
    formula = "headroom_tokens / the tokens of a recent request at its full length"
    yield Explanation("headroom_requests", number(rank.headroom_requests), formula)
    formula = "headroom / the rate at which it has lately been falling"
    yield Explanation("headroom_exhaustion_seconds", duration(rank.exhaustion_seconds), formula)


def _load(rank: Rank) -> Iterator[Explanation]:
    saturation, workload = rank.saturation, rank.workload
    if rank.reading.sleeping:
        formula = "0 while the engine is asleep"
    elif demand(rank) is not None:
        origin = "learned while a queue stood" if workload.learned else "estimated from the engine's pace of work"
        formula = (
            f"{number(workload.arrivals_per_second)} arrivals a second / a capacity of "
            f"{number(workload.capacity_per_second)}, and at least 1 while saturated. Arrivals are requests that "
            f"ended or were refused, plus the rise in running and waiting ones. Capacity is {origin}"
        )
    else:
        formula = "until rates are known, how full the pool or the batch is; at least 1 while saturated"
    yield Explanation("saturation_ratio", times(saturation.ratio), formula, quality=saturation.quality)
    formula = "requests_waiting / the requests served in a second"
    yield Explanation("queue_delay_seconds", duration(saturation.queue_delay), formula)
    too_long = f"longer than {duration(saturation.tolerated_delay)}" if saturation.tolerated_delay else "too long"
    formula = f"1 while requests wait {too_long}, are refused or make no progress, and for a few seconds after"
    yield Explanation("saturated", number(saturation.saturated), formula)
    formula = (
        "while requests wait: kv if the pool has no room for the next or preempts, "
        "prefill if prompts are most of the work, slots if the running count stays at a ceiling"
    )
    if saturation.stalled:
        formula = "the engine is stalled"
    yield Explanation("bottleneck", saturation.cause or UNKNOWN, formula)
    formula = "1 once the engine has had work and made no progress for longer than a step can take"
    yield Explanation("engine_stalled", number(saturation.stalled), formula)


def _efficiency(rank: Rank) -> Iterator[Explanation]:
    cache = rank.cache
    formula = "tokens evicted per window / kv_capacity_tokens, at most 1"
    if cache.eviction_quality != "exact":
        formula += ". Once the pool has been filled, each new token is taken to evict one"
    yield Explanation("eviction_ratio", percent(cache.eviction_ratio), formula, quality=cache.eviction_quality)
    formula = "work done / the lesser of work offered and capacity"
    yield Explanation("throughput_ratio", percent(cache.throughput_ratio), formula)
    formula = "tokens computed again after a preemption / all computed tokens"
    yield Explanation("recompute_ratio", percent(cache.recompute_ratio), formula)
    formula = "prefix_hit_ratio x (1 - eviction_ratio) x throughput_ratio"
    yield Explanation("cache_efficiency_ratio", percent(cache.efficiency), formula)
