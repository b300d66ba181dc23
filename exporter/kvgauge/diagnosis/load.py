"""Is the engine keeping up, and if not, why and what helps."""

from collections.abc import Iterator

from kvgauge.diagnosis.findings import Finding
from kvgauge.diagnosis.words import count, duration, joined, number, percent, times
from kvgauge.rank import Rank

_NEAR_LIMIT = 0.85
_FULL_POOL = 0.15  # headroom below which a raw usage gauge looks alarming
_SOON = 60.0
_LONGER_THAN_A_LULL = 20.0  # seconds; arrivals dip for a few even in a lasting overload

_CAUSES = {"kv": "KV memory", "prefill": "prefill", "slots": "the limit on running requests"}
_REMEDIES = {
    "kv": "Give the pool more memory, store KV in fp8 or shorten contexts; or add a replica.",
    "prefill": "More KV memory will not help; add a replica, share prefixes or run separate prefill workers.",
    "slots": "Raise the engine's limit on running requests, if slower tokens are acceptable; or add a replica.",
}
# When prefill binds because the cache does not do its work, the cache is the thing to mend.
_PREFILL_REMEDIES = {
    "evicted": "Prefill grew because cached prefixes are evicted: enlarge the cache or route by prefix; "
    "or add a replica.",
    "off": "Switch prefix caching on if prompts share prefixes; otherwise add a replica.",
}


def load_finding(rank: Rank, cache: Finding) -> Finding:
    reading, saturation = rank.reading, rank.saturation
    if reading.sleeping:
        verdict = "Asleep: the engine was put to sleep on purpose and serves nothing."
        return Finding("asleep", "unknown", verdict, next_step="Wake it before sending requests.")
    if saturation.stalled:
        return _stalled(rank)
    if saturation.saturated:
        return _saturated(rank, cache)
    evidence = list(_evidence(rank))
    if saturation.saturated is None:
        if reading.tiers and reading.headroom is None:
            return Finding("store", "ok", "A cache store: it holds KV for engines and has no load of its own.")
        return Finding("unknown", "unknown", "Load is unknown: the page counts no running or waiting requests.")
    # Before its first request an engine may not count running ones, and then an empty pool speaks for it.
    nothing_runs = reading.headroom == 1 if reading.running is None else reading.running == 0
    if nothing_runs and not (reading.waiting or rank.workload.arrivals_per_second):
        return Finding("idle", "ok", "Idle: no request is running or waiting.", evidence)
    if reading.waiting and saturation.queue_delay is None:
        verdict = f"Too early to tell: the queue is {count(reading.waiting, 'request')}, and its pace is not yet known."
        return Finding("unknown", "unknown", verdict, evidence, "Watch for longer: a queue matters only if it stands.")
    return _keeping_up(rank, evidence)


def is_measured(rank: Rank) -> bool:
    """Whether the load figure compares two rates. Until it does, it is only a guess from the gauges."""
    return rank.workload.arrivals_per_second is not None and bool(rank.workload.capacity_per_second)


def _stalled(rank: Rank) -> Finding:
    return Finding(
        "stalled",
        "critical",
        "Stalled: the engine has work but produces no tokens, although its page still answers.",
        [f"Its gauges stand still at {_requests(rank)}; requests that came since may not show in them."],
        "Take it out of rotation, save its log and restart it. More capacity will not help.",
    )


def _saturated(rank: Rank, cache: Finding) -> Finding:
    saturation, workload = rank.saturation, rank.workload
    cause, trend = saturation.cause or "", rank.saturation.queue_trend
    remedy = _REMEDIES.get(cause, "Add a replica.")
    if cause == "prefill":
        remedy = _PREFILL_REMEDIES.get(cache.state, remedy)
    by = f"{' by' if rank.watched else ', most likely by'} {_CAUSES.get(cause, cause)}" if cause else ""
    evidence = [*_evidence(rank), *_evidence_of_cause(rank)]

    has_room = is_measured(rank) and (workload.arrivals_per_second or 0) < (workload.capacity_per_second or 0)
    if has_room and rank.watched >= _LONGER_THAN_A_LULL and (trend == "shrinking" or not rank.reading.waiting):
        verdict = f"Saturated{by}, but demand is now below capacity: {_queue(rank)}."
        return Finding("draining", "warning", verdict, evidence, joined("It should clear. If it returns:", remedy))
    at = f" at {times(saturation.ratio)} capacity" if is_measured(rank) else ""
    return Finding("saturated", "critical", f"Saturated{by}{at}: {_queue(rank)}{_pool(rank)}.", evidence, remedy)


def _keeping_up(rank: Rank, evidence: list[str]) -> Finding:
    reading, ratio = rank.reading, rank.saturation.ratio or 0
    if reading.waiting is None:
        queue = "the engine does not tell its queue"
    elif reading.waiting:
        queue = f"a short queue of {count(reading.waiting, 'request')}"
    else:
        queue = "no request waits"
    if reading.headroom is not None and reading.headroom < _FULL_POOL and reading.headroom_quality != "bound":
        queue += f", although the KV pool is {percent(1 - reading.headroom)} full"
    if not is_measured(rank):
        return Finding("healthy", "ok", f"{'Keeping up' if rank.watched else 'No sign of trouble'}: {queue}.", evidence)
    if ratio < _NEAR_LIMIT:
        return Finding("healthy", "ok", f"Keeping up at {times(ratio)} capacity: {queue}.", evidence)
    limit = _CAUSES.get(rank.workload.limit or "")
    step = "Nothing is harmed yet. Add capacity before traffic grows"
    step += f"; {limit} would bind first." if limit else "."
    verdict = f"{'Near' if ratio < 1 else 'At'} the limit, with demand at {times(ratio)} capacity: {queue}."
    return Finding("near_limit", "warning", verdict, evidence, step)


def _queue(rank: Rank) -> str:
    waiting, delay, trend = rank.reading.waiting, rank.saturation.queue_delay, rank.saturation.queue_trend
    if not waiting:
        return "requests were delayed or refused in the last seconds"
    return f"the queue is {duration(delay) if delay else count(waiting, 'request')}{f' and {trend}' if trend else ''}"


def _pool(rank: Rank) -> str:
    headroom = rank.reading.headroom
    if headroom is None or rank.reading.headroom_quality == "bound":
        return ""
    if rank.saturation.cause == "kv":
        return f", with {percent(headroom)} of the KV pool free"
    return f" while {percent(headroom)} of the KV pool is free" if headroom > _FULL_POOL else ""


def _requests(rank: Rank) -> str:
    counts = (("running", rank.reading.running), ("waiting", rank.reading.waiting))
    return " and ".join(f"{number(amount)} {name}" for name, amount in counts if amount is not None)


def _evidence(rank: Rank) -> Iterator[str]:
    workload = rank.workload
    if requests := _requests(rank):
        yield f"Requests: {requests}."
    for reason, blocked in rank.reading.blocked.items():
        if blocked:
            yield f"Blocked ({reason}): {count(blocked, 'request')}. That is not load, and more capacity will not help."
    if is_measured(rank):
        yield (
            f"Arrivals are {number(workload.arrivals_per_second)} a second; it can serve "
            f"{number(workload.capacity_per_second)} ({'seen under a queue' if workload.learned else 'an estimate'})."
        )
    if workload.prompt_tokens and workload.output_tokens is not None:
        yield f"Requests average {number(workload.prompt_tokens)} tokens in and {number(workload.output_tokens)} out."
    if rank.latency.first_token:
        yield f"First tokens lately took {duration(rank.latency.first_token)} on average."
    if 1 <= (rank.exhaustion_seconds or 0) < _SOON and not rank.saturation.saturated:
        yield f"At the present trend the KV pool is full in {duration(rank.exhaustion_seconds)}."


def _evidence_of_cause(rank: Rank) -> Iterator[str]:
    workload, cause = rank.workload, rank.saturation.cause
    if cause == "prefill" and workload.prefill_share is not None:
        yield f"Prompts take about {percent(workload.prefill_share)} of the engine's time."
    if cause == "slots" and workload.slots:
        yield f"No more than {count(workload.slots, 'request')} run at once."
    if cause == "kv" and workload.requests_in_pool:
        yield f"The pool holds about {count(workload.requests_in_pool, 'such request')} at once."
    if (rank.cache.recompute_ratio or 0) >= 0.005:
        yield f"About {percent(rank.cache.recompute_ratio)} of the work is done twice, after preemptions."
