from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvgauge.engines import dynamo
from kvgauge.engines.adapter import Adapter, Quirk, dig
from kvgauge.engines.arithmetic import minus, plus, share
from kvgauge.engines.names import gap_family
from kvgauge.engines.vllm import quirks as known
from kvgauge.engines.vllm import ray
from kvgauge.engines.vllm.capacity import pool_size
from kvgauge.engines.vllm.engine_page import Repair, with_both_names
from kvgauge.engines.vllm.hits import HitCounters, Hits
from kvgauge.engines.vllm.lookups import Pool
from kvgauge.engines.vllm.roles import detected_role
from kvgauge.engines.vllm.tiers import offloading, with_lmcache
from kvgauge.engines.vllm.usage import NEW_NAME, OLD_NAME, LiveSeries, usage_name
from kvgauge.page.page import Page, View
from kvgauge.page.parser import Labels
from kvgauge.reading import WHOLE_SERVER, Pace, Reading, Role, Totals
from kvgauge.scrape import Facts
from kvgauge.settings import Settings

_PREFIXES = ("vllm:", "vllm_", "ray_vllm:", "ray_vllm_")
_CORE = (NEW_NAME, OLD_NAME, "num_requests_running", "num_requests_waiting", "prompt_tokens_total")
_OFFLOADING = ("kv_offload_cpu_cache_usage_perc", "kv_offload_total_bytes_total", "simple_kv_offload_used_blocks")


class _Place(NamedTuple):
    replica: str  # under Ray, one page holds several servers
    model: str
    engine: str | None


class _Setup(NamedTuple):
    """What the rest of the page tells of a rank."""

    model: str
    role: Role
    name: str
    prefix: str
    config: Labels
    peers: int  # ranks that repeat its block count


@dataclass
class _Memory:
    """What a rank's repairs carry from one page to the next."""

    usage: LiveSeries = field(default_factory=LiveSeries)
    running: LiveSeries = field(default_factory=LiveSeries)
    waiting: LiveSeries = field(default_factory=LiveSeries)
    hits: HitCounters = field(default_factory=HitCounters)
    raw_usage: float | None = None


class Vllm(Adapter):
    engine = "vllm"
    side_paths = ("/version", "/v1/models")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._memory: dict[_Place, _Memory] = {}
        self._configs: dict[_Place, Labels] = {}

    @classmethod
    def recognises(cls, page: Page) -> bool:
        return _prefix(page) is not None

    @classmethod
    def facts(cls, answers: Mapping[str, Any]) -> Facts:
        return Facts(
            version=dig(answers, "/version", "version", kind=str),
            max_context=dig(answers, "/v1/models", "data", 0, "max_model_len"),
        )

    def read(self, page: Page, facts: Facts, quirks: set[Quirk]) -> list[Reading]:
        prefix = _prefix(page) or ""
        if prefix != "vllm:":
            quirks.add(known.SPELLING)
        under_ray = prefix.startswith("ray_")
        engine = ray.families(page, prefix) if under_ray else page.under(prefix)
        split, servers = engine.split(_place), engine.split(lambda labels: _place(labels)[:2])
        ranks = split.parts(_CORE)
        configs = {_place(labels): labels for labels, _ in engine.samples("cache_config_info")}
        if under_ray:  # it drops a gauge that is not set again
            replicas = {place.replica for place in ranks}
            kept = {place: config for place, config in self._configs.items() if place.replica in replicas}
            configs = self._configs = kept | configs
        sharing = Counter((place.replica, config.get("num_gpu_blocks")) for place, config in configs.items())
        sizes = Counter(place[:2] for place in ranks)
        named = self.settings.role or dynamo.worker_role(page)
        config = next(iter(configs.values()), {})
        roles = {
            server: named or detected_role(servers[server], offloads=_offloads(servers[server], config))
            for server in sizes
        }
        many_replicas = len({place.replica for place in ranks}) > 1
        self._memory = {place: self._memory.get(place) or _Memory() for place in ranks}

        readings = []
        for place, rank in ranks.items():
            config = configs.get(place._replace(model="")) or configs.get(_Place(place.replica, "", None), {})
            config = configs.get(place, config)
            peers = sharing[place.replica, config.get("num_gpu_blocks")] or 1
            name = f"{place.replica}/{place.engine or 0}" if many_replicas else place.engine or "0"
            front = _front_door(servers[place[:2]]) if sizes[place[:2]] == 1 else {}
            setup = _Setup(place.model, roles[place[:2]], name, prefix, config, peers)
            readings.append(_read_rank(rank, self._memory[place], setup, front, facts, quirks))
        for server, size in sizes.items():
            if size > 1 and not many_replicas and (front := _front_door(servers[server])):
                readings.append(Reading(model=server[1], role=roles[server], rank=WHOLE_SERVER, totals=Totals(**front)))
        return with_lmcache(readings, page, list(configs.values()), self.settings.host_cache_bytes)

    def repaired_page(self, page: Page) -> str:
        prefix = _prefix(page) or ""

        def repair(labels: Labels) -> Repair:
            memory = self._memory.get(_place(labels)) or _Memory()
            return Repair(memory.raw_usage, memory.hits.tokens_per_lookup or 1)

        return with_both_names(page, prefix, repair)


def _read_rank(
    rank: View, memory: _Memory, setup: _Setup, front: dict[str, float], facts: Facts, quirks: set[Quirk]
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
    offloads = _offloads(rank, config)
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


def _front_door(server: View) -> dict[str, float]:
    """What the API server counts before it picks a rank. It goes on counting when the engine core is frozen."""
    counts = {
        "rejected": server.total("admission_rejections_total"),
        "arrived": server.total("request_render_duration_seconds_count"),
    }
    if counts["rejected"] is not None:
        # A refused request is never rendered, and that family appears only with the first that is.
        counts["arrived"] = (counts["arrived"] or 0) + counts["rejected"]
    return {name: count for name, count in counts.items() if count is not None}


def _caching(rank: View, config: Labels) -> bool | None:
    if rank.total("external_prefix_cache_queries_total"):
        return True
    return {"True": True, "False": False}.get(config.get("enable_prefix_caching", ""))


def _offloads(rank: View, config: Labels) -> bool:
    """Whether vLLM's own connector keeps KV in host memory."""
    by_flag = config.get("kv_offloading_size", "None") != "None" and config.get("kv_offloading_backend") == "native"
    return by_flag or bool(rank.first(*_OFFLOADING))


def _prefix(page: Page) -> str | None:
    # NIM has no prefix, so it takes two names to tell it from anything else.
    nim = "num_requests_running" in page.names and (OLD_NAME in page.names or NEW_NAME in page.names)
    return page.prefix(_PREFIXES, _CORE) or ("" if nim else None)


def _place(labels: Labels) -> _Place:
    replica = labels.get("ReplicaId") or labels.get("WorkerId", "")
    return _Place(replica, labels.get("model_name", ""), labels.get("engine"))
