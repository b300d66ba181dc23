"""What to change when an engine is out of capacity: its own flag, a value and the foretold effect, best first."""

from collections.abc import Callable

from kvgauge.diagnosis.cache import more_cache_cannot_help
from kvgauge.diagnosis.findings import Finding, Remedy
from kvgauge.diagnosis.states import demand
from kvgauge.diagnosis.words import count, duration, joined, number, percent, times
from kvgauge.engines.adapter import Flags
from kvgauge.model.changes import Change, Range, changes
from kvgauge.model.engine import EngineModel
from kvgauge.model.replicas import replicas_needed
from kvgauge.rank import Cause, Rank

_ROOM_FOR_MORE = 1.5  # a pool that holds fewer times the slots would be the next limit at once


def advise(rank: Rank, cache: Finding, flags: Flags) -> tuple[str, list[Remedy]]:
    """The advice in words, and those of its options that have numbers."""
    cause, model = rank.saturation.cause or rank.workload.limit, rank.workload.model
    load = rank.saturation.ratio if demand(rank) is not None else None
    # The model knows nothing of adapters, so its forecasts would not hold while they are the limit.
    if load and model and cause != "adapters":
        remedies = _foretold(rank, model, load, cause, flags)
        tried = model.limit == cause
        first = None if len(remedies) > 1 else _without_forecast(rank, cause, cache, flags, tried_batch=tried)
    else:
        remedies = [_more_replicas(load)] if load and cause != "adapters" else []
        first = _without_forecast(rank, cause, cache, flags, tried_batch=False)
    best, *others = filter(None, [first, *([remedy.text for remedy in remedies] or ["Add a replica."])])
    sentences = [best, *(joined("Or", option) for option in others)]
    if not any(remedy.pool_times or remedy.slots for remedy in remedies) and not first:
        sentences += filter(None, [_what_else(rank, cause, flags)])
    return " ".join(sentences), remedies


def _foretold(rank: Rank, model: EngineModel, load: float, cause: Cause | None, flags: Flags) -> list[Remedy]:
    # Asked at the exported load, so that the replicas named here are the autoscaler's.
    rate = load * model.capacity
    options = changes(model, rate, rank.cache.potential_hit_ratios)
    helpful = [one for one in options if one.replicas or (_lifts(one, cause) and one.forecast.load.likely < load)]
    return [_remedy(one, rank, load, rank.latency.token_gap or model.token_gap(rate), flags) for one in helpful]


def _lifts(change: Change, cause: Cause | None) -> bool:
    """Whether it changes the limit that was seen to bind, which may not be the one that the model expects."""
    return bool(change.hit_ratio or (cause == "slots" and change.slots) or (cause == "kv" and change.pool))


def _remedy(change: Change, rank: Rank, load: float, itl: float, flags: Flags) -> Remedy:
    forecast, effects = change.forecast, []
    if change.hit_ratio:
        effects.append(f"hit rate from {percent(rank.cache.hit_ratio)} to {percent(change.hit_ratio)}")
    effects.append(f"load from {times(load)} to {_ranged(forecast.load, times)}{' on each' if change.replicas else ''}")
    if (rank.workload.output_tokens or 0) > 1:
        effects.append(f"ITL from {duration(itl)} to {_ranged(forecast.token_gap, duration)}")
    if rank.latency.objectives.ttft and forecast.load.high < 1:
        effects.append(f"TTFT {_ranged(forecast.first_token, duration)} at p90")
    return Remedy(
        text=f"{_action(change, rank, flags)}: {', '.join(effects)}.",
        load=forecast.load.likely,
        load_range=(forecast.load.low, forecast.load.high),
        itl_seconds=forecast.token_gap.likely,
        slots=change.slots,
        pool_times=change.pool,
        replicas=change.replicas,
    )


def _action(change: Change, rank: Rank, flags: Flags) -> str:
    if change.replicas:
        return _run_replicas(change.replicas)
    if not change.pool:
        return f"{_raise_slots(rank, flags)} to {change.slots}"
    tokens = rank.reading.capacity_tokens
    size = f", {number(tokens * change.pool)} tokens" if tokens else ""
    ways = _pool_flags(flags, doubles=change.pool <= 2, as_cache=change.hit_ratio is not None)
    pool = f"Make the KV pool {change.pool:g}x as large{size}{ways}"
    return joined(f"{pool} and", f"{_raise_slots(rank, flags)} to {change.slots}") if change.slots else pool


def _more_replicas(load: float) -> Remedy:
    replicas = replicas_needed(load)
    after = load / replicas
    text = f"{_run_replicas(replicas)}: load from {times(load)} to {times(after)} on each."
    return Remedy(text, after, (after, after), replicas=replicas)


def _without_forecast(
    rank: Rank, cause: Cause | None, cache: Finding, flags: Flags, *, tried_batch: bool
) -> str | None:
    """The change that goes with the cause. None where the model has `tried_batch` and found it not enough."""
    workload = rank.workload
    if cause == "adapters":
        return _raise_adapters(rank, flags)
    if cause == "prefill" and cache.state == "off":
        how = flags.prefix_caching or (flags.no_prefix_caching and f"remove {flags.no_prefix_caching}")
        return f"Switch prefix caching on{_in_brackets(how)}, if prompts share prefixes."
    if cause == "prefill" and cache.state == "evicted" and not (workload.model and rank.cache.potential_hit_ratios):
        ways = _pool_flags(flags, doubles=True, as_cache=True)
        return f"Enlarge the KV pool{ways}, or route by prefix: evicted prefixes are being computed again."
    if tried_batch:
        return None
    if cause == "kv":
        return f"Enlarge the KV pool{_pool_flags(flags, doubles=True)}, or shorten contexts."
    if cause == "slots":
        pool_is_next = workload.slots and (workload.requests_in_pool or float("inf")) < _ROOM_FOR_MORE * workload.slots
        pool = " and enlarge the KV pool with it" if pool_is_next else ""
        return f"{_raise_slots(rank, flags)}{pool}, if slower tokens are acceptable."
    return None


def _what_else(rank: Rank, cause: Cause | None, flags: Flags) -> str | None:
    """Why only replicas are advised. "Will not help" is said only on evidence."""
    if cause == "slots":
        return f"A higher {flags.slots or 'limit on running requests'} would not be enough: compute is the next limit."
    if cause == "kv":
        return "A larger KV pool would not be enough: compute is the next limit."
    if cause != "prefill":
        return None
    cache = rank.cache
    if more_cache_cannot_help(rank):
        if cache.has_evicted:
            return "More KV memory will not help: next to nothing that is evicted is asked for again."
        return "More KV memory would not have helped so far: no prefix has been evicted."
    if cache.potential_quality == "exact" and cache.potential_hit_ratios and cache.hit_ratio is not None:
        hits, best = percent(cache.hit_ratio), percent(max(cache.potential_hit_ratios.values()))
        return f"A larger cache would help, but not enough: hit rate from {hits} to at most {best}."
    events = " With --kv-events, kvgauge can tell." if flags.kv_events and not cache.potential_hit_ratios else ""
    return f"A larger KV pool may be the cure, if prompts repeat but are evicted before they return.{events}"


def _run_replicas(replicas: int) -> str:
    return f"Run {count(replicas, 'replica')} for this traffic"


def _raise_slots(rank: Rank, flags: Flags) -> str:
    slots, assumed = rank.workload.slots, rank.workload.slots_source == "assumed"
    now = f" from {number(slots)}{' (assumed)' if assumed else ''}" if slots else ""
    return f"Raise {flags.slots or 'the limit on running requests'}{now}"


def _raise_adapters(rank: Rank, flags: Flags) -> str:
    slots, wanted = rank.reading.adapter_slots, rank.reading.adapters
    flag = flags.adapters or "the limit on LoRA adapters in a batch"
    routing = "Or route each adapter to its own replicas."
    if slots and wanted and wanted > slots:
        return f"Raise {flag} from {number(slots)} to {number(wanted)}, so that all adapters in use fit. {routing}"
    return f"If it serves LoRA adapters, raise {flag} to the number in use. {routing}"


def _pool_flags(flags: Flags, *, doubles: bool, as_cache: bool = False) -> str:
    fp8 = f"{flags.kv_fp8} doubles a 16-bit pool" if flags.kv_fp8 and doubles else None
    host = f"{flags.host_tier} adds a cache in host memory" if flags.host_tier and as_cache else None
    return _in_brackets("; ".join(filter(None, (flags.pool, fp8, host))))


def _in_brackets(words: str | None) -> str:
    return f" ({words})" if words else ""


def _ranged(value: Range, say: Callable[[float], str]) -> str:
    low, high = say(value.low), say(value.high)
    return say(value.likely) + ("" if low == high else f" (between {low} and {high})")
