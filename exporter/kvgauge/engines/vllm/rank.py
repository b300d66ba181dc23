"""One rank's series as a Reading."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kvgauge.engines.adapter import Quirk
from kvgauge.engines.arithmetic import minus, plus, share
from kvgauge.engines.names import gap_family
from kvgauge.engines.vllm import quirks as known
from kvgauge.engines.vllm import ray
from kvgauge.engines.vllm.capacity import pool_size
from kvgauge.engines.vllm.hits import HitCounters, Hits
from kvgauge.engines.vllm.lookups import Pool
from kvgauge.engines.vllm.tiers import offloading
from kvgauge.engines.vllm.usage import LiveSeries, usage_name
from kvgauge.page.page import View
from kvgauge.page.parser import Labels
from kvgauge.reading import Pace, Reading, Role, Totals
from kvgauge.scrape import Facts

_OFFLOADING = ("kv_offload_cpu_cache_usage_perc", "kv_offload_total_bytes_total", "simple_kv_offload_used_blocks")


class Setup(NamedTuple):
    """What the rest of the page tells of a rank."""

    model: str
    role: Role
    name: str
    prefix: str
    config: Labels
    peers: int  # ranks that repeat its block count


@dataclass
class Memory:
    """What a rank's repairs carry from one page to the next."""

    usage: LiveSeries = field(default_factory=LiveSeries)
    running: LiveSeries = field(default_factory=LiveSeries)
    waiting: LiveSeries = field(default_factory=LiveSeries)
    hits: HitCounters = field(default_factory=HitCounters)
    raw_usage: float | None = None


def read_rank(
    rank: View, memory: Memory, setup: Setup, front: dict[str, float], facts: Facts, quirks: set[Quirk]
) -> Reading:
    _, role, _, prefix, config, peers = setup
    running = memory.running.value(rank.samples("num_requests_running"), quirks)
    waiting = memory.waiting.value(rank.samples("num_requests_waiting"), quirks)
    waiting_origin = f"{prefix}num_requests_waiting"
    deferred = rank.total("num_requests_waiting_by_reason", reason="deferred")
    if deferred:  # a request still counts as deferred when its KV has come, and it waits only for room
        deferred = minus(deferred, rank.total("num_requests_kv_fetch_by_stage", stage="completed_waiting") or 0)
    if waiting is not None and deferred:
        waiting, waiting_origin = max(waiting - deferred, 0), f"{waiting_origin} - deferred ones"
    if waiting is not None and (swapped := rank.total("num_requests_swapped")):
        waiting, waiting_origin = waiting + swapped, f"{waiting_origin} + num_requests_swapped"

    name = usage_name(rank, quirks)
    usage = memory.raw_usage = memory.usage.value(rank.samples(name), quirks, idle=running == 0)
    awake = rank.total("engine_sleep_state", sleep_state="awake")
    if awake == 0:
        quirks.add(known.ASLEEP)
    headroom = None if usage is None or awake == 0 else 1 - usage

    totals = _totals(rank)
    mean_prompt = share(totals.finished_prompt_tokens, totals.finished)
    longest = max(facts.max_context or 0, mean_prompt or 0)
    capacity, capacity_quality, formula = pool_size({} if usage is None else config, peers, longest, quirks)

    pool = Pool(headroom, capacity, running, waiting, mean_prompt)
    offloads = offloads_to_host(rank, config)
    # Without the engine's own split, a decode worker's host hits cannot be told from KV that was handed over.
    hits = memory.hits.read(rank, config, pool, offloads and role != "decode", quirks)
    computed = minus(totals.prompt_tokens, plus(0, hits.device, hits.host, hits.external))
    if role == "decode" and hits.external is not None:
        quirks.add(known.TRANSFERS)
        hits = hits._replace(external=None)
    caching = offloads or _caching(rank, config)
    lifetime = rank.samples("gpu_prefix_cache_hit_rate") if caching is not False and hits.queries is None else []
    if caching is False:
        hits = Hits()
    elif lifetime:
        quirks.add(known.LIFETIME_HIT_RATE)
        hits = Hits(quality="estimate", origin="gpu_prefix_cache_hit_rate")

    return Reading(
        model=setup.model,
        role=role,
        rank=setup.name,
        headroom=headroom,
        headroom_quality="exact" if memory.usage.certain else "bound",
        raw_usage=usage,
        capacity_tokens=capacity,
        capacity_quality=capacity_quality,
        running=running,
        waiting=waiting,
        blocked={} if deferred is None else {"deferred": deferred},
        slots=rank.total("num_request_max"),
        sleeping=awake == 0 if awake in (0, 1) else None,
        totals=totals._replace(
            query_tokens=hits.queries,
            device_hits=hits.device,
            host_hits=hits.host,
            external_hits=hits.external,
            prefilled_tokens=computed,
            **front,
        ),
        caching=caching,
        hit_quality=hits.quality,
        lifetime_hit_ratio=lifetime[0].value if lifetime else None,
        first_token=rank.histogram("time_to_first_token_seconds"),
        inter_token=rank.histogram(gap_family(rank)),
        tiers=offloading(rank, config),
        pace=ray.PACE if prefix.startswith("ray_") else Pace(),
        origins={
            "headroom": f"1 - {prefix}{name}",
            "capacity": f"{prefix}cache_config_info: {formula}",
            "hit_rate": f"{prefix}{hits.origin}",
            "running": f"{prefix}num_requests_running",
            "waiting": waiting_origin,
        },
    )


def _totals(rank: View) -> Totals:
    gaps = gap_family(rank)
    generated = rank.total("generation_tokens_total")
    finished = rank.total("request_prompt_tokens_count")
    return Totals(
        prompt_tokens=rank.total("prompt_tokens_total"),
        generation_tokens=generated,
        preemptions=rank.total("num_preemptions_total"),
        decoded_tokens=generated,
        steps=rank.total("iteration_tokens_total_count"),
        started=rank.total("time_to_first_token_seconds_count"),
        first_token_seconds=rank.total("time_to_first_token_seconds_sum"),
        finished=rank.total("request_success_total") if finished is None else finished,
        finished_prompt_tokens=rank.total("request_prompt_tokens_sum"),
        finished_output_tokens=rank.total("request_generation_tokens_sum"),
        prefills=rank.total("request_prefill_time_seconds_count"),
        prefill_seconds=rank.total("request_prefill_time_seconds_sum"),
        prefill_tokens=rank.total("request_prefill_kv_computed_tokens_sum"),
        token_gaps=rank.total(f"{gaps}_count"),
        token_gap_seconds=rank.total(f"{gaps}_sum"),
    )


def _caching(rank: View, config: Labels) -> bool | None:
    if rank.total("external_prefix_cache_queries_total"):
        return True
    return {"True": True, "False": False}.get(config.get("enable_prefix_caching", ""))


def offloads_to_host(rank: View, config: Labels) -> bool:
    """Whether vLLM's own connector keeps KV in host memory."""
    by_flag = config.get("kv_offloading_size", "None") != "None" and config.get("kv_offloading_backend") == "native"
    return by_flag or bool(rank.first(*_OFFLOADING))
