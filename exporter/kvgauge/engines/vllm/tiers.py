"""The host memory behind vLLM's device pool: its own offloading, or LMCache in its process."""

from dataclasses import replace

from kvgauge.engines.adapter import number
from kvgauge.engines.lmcache import in_process_tier
from kvgauge.page.page import Page, View
from kvgauge.page.parser import Labels
from kvgauge.reading import WHOLE_SERVER, Reading, Tier

_GIB = 2**30


def offloading(rank: View, config: Labels) -> dict[str, Tier]:
    """kv_offload_cpu_cache_usage_perc is no fill: it is the share that transfers have pinned."""
    infos = [labels for labels, _ in rank.samples("kv_offload_config_info")]
    tokens, size = (
        max((number(labels.get(f"cpu_kv_cache_size_{unit}")) or 0 for labels in infos), default=0) or None
        for unit in ("tokens", "bytes")
    )
    tier = Tier(
        usage=rank.total("kv_offload_cpu_cache_resident_perc"),
        capacity_tokens=tokens,
        capacity_bytes=size or _size_by_flag(config, "native"),
        evictions=rank.total("kv_offload_cpu_chunk_evictions_total"),
    )
    return {} if tier == Tier() else {"host": tier}


def with_lmcache(readings: list[Reading], page: Page, configs: list[Labels], size: float | None) -> list[Reading]:
    """LMCache does not name the rank, so beside several ranks it belongs to the whole server."""
    tier = in_process_tier(page, size or sum(_size_by_flag(config, "lmcache") or 0 for config in configs) or None)
    if tier is None or not readings:
        return readings
    if len(readings) > 1 and readings[-1].rank != WHOLE_SERVER:
        readings = [*readings, Reading(model=readings[0].model, role=readings[0].role, rank=WHOLE_SERVER)]
    return [*readings[:-1], replace(readings[-1], tiers={"host": tier, **readings[-1].tiers})]


def _size_by_flag(config: Labels, backend: str) -> float | None:
    size = number(config.get("kv_offloading_size"))
    return size * _GIB if size and config.get("kv_offloading_backend") == backend else None
