"""The headline numbers, and what cannot be known."""

from collections.abc import Iterator

from kvgauge.diagnosis.cache import why_no_hit_rate
from kvgauge.diagnosis.findings import Signal, Signals
from kvgauge.diagnosis.load import is_measured
from kvgauge.diagnosis.words import count, duration, number, percent, times
from kvgauge.rank import Rank
from kvgauge.reading import Quality

NAMES = {"load": "Load", "raw_usage": "Raw KV gauge", "headroom": "Headroom", "hit_rate": "Hit rate"}
_NO_FIGURE = "no usable figure on the page"
_HEDGES: dict[Quality, str] = {"bound": " (a bound)", "estimate": " (an estimate)"}


def signals(rank: Rank, cached: Rank) -> Signals:
    """`cached` is the entry that holds this rank's hit counters: itself, or its whole server."""
    reading, hits, ratio = rank.reading, cached.cache.hit_ratio, rank.saturation.ratio
    hit_detail = "of prompt tokens came from a cache" + _HEDGES.get(cached.reading.hit_quality, "")
    raw_detail = _NO_FIGURE if reading.raw_usage is None else "the engine's own; no measure of load"
    return Signals(
        load=Signal(NAMES["load"], ratio, times(ratio), _load_detail(rank)),
        raw_usage=Signal(NAMES["raw_usage"], reading.raw_usage, percent(reading.raw_usage), raw_detail),
        headroom=Signal(NAMES["headroom"], reading.headroom, percent(reading.headroom), _headroom_detail(rank)),
        hit_rate=Signal(
            NAMES["hit_rate"], hits, percent(hits), why_no_hit_rate(cached) if hits is None else hit_detail
        ),
    )


def unknowns(rank: Rank) -> Iterator[str]:
    reading = rank.reading
    if reading.sleeping or (reading.tiers and reading.running is None):
        return
    if not rank.watched:
        yield "One page shows no rates, trends or stall. Give the engine's URL, or two pages taken some seconds apart."
    elif rank.saturation.stalled is None:
        yield "A stall would go unseen: this engine does not count its work while it does it."
    if reading.headroom is None:
        yield "Headroom: the page has no usable figure for the KV pool."
    elif reading.headroom_quality == "bound":
        yield "Exact headroom: the page gives only a bound, so there may be more room."
    if reading.headroom is not None and reading.capacity_tokens is None:
        yield "The pool's size in tokens: the page has no figure to trust. Set kv_capacity_tokens if you know it."
    if reading.waiting is None and reading.running is not None:
        yield "The queue: the page has no count of waiting requests."


def _load_detail(rank: Rank) -> str:
    if rank.saturation.ratio is None:
        return "not on the page"
    if rank.reading.sleeping:
        return "asleep"
    if not is_measured(rank):
        return "a floor; the rates are not known" if rank.saturation.saturated else "a first guess from the gauges"
    delay = rank.saturation.queue_delay
    of = "of capacity" if rank.workload.learned else "of estimated capacity"
    return f"{of}; queue of {duration(delay)}" if delay else of


def _headroom_detail(rank: Rank) -> str:
    reading = rank.reading
    if reading.headroom is None:
        return "asleep" if reading.sleeping else _NO_FIGURE
    room = "of the KV pool"
    if reading.headroom_tokens is not None and reading.capacity_tokens:
        room = f"{number(reading.headroom_tokens)} of {count(reading.capacity_tokens, 'token')}"
    if rank.headroom_requests is not None:
        room += f", or {count(rank.headroom_requests, 'request')}"
    return room + _HEDGES.get(reading.headroom_quality, "")
