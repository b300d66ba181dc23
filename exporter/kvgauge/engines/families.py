"""The names that the adapters read, so that Prometheus is asked only for those and a shared page can be split."""

from typing import NamedTuple

from kvgauge.page.parser import Labels


class Names(NamedTuple):
    prefixes: str
    markers: str  # a few families that show where this engine runs; any one is enough
    others: str


def _each(names: str, suffixes: str = "bucket sum count") -> str:
    """Each name with each suffix."""
    return " " + " ".join(f"{name}_{suffix}" for name in names.split() for suffix in suffixes.split())


_LATENCIES = _each("time_to_first_token_seconds inter_token_latency_seconds time_per_output_token_seconds")
_REQUESTS = _each("request_prompt_tokens request_generation_tokens request_prefill_time_seconds", "sum count")
_VLLM_COUNTERS = """
    admission_rejections external_prefix_cache_hits external_prefix_cache_queries generation_tokens
    gpu_prefix_cache_hits gpu_prefix_cache_queries kv_offload_cpu_chunk_evictions kv_offload_total_bytes num_preemptions
    prefix_cache_hits prefix_cache_queries prompt_tokens prompt_tokens_by_source prompt_tokens_cached
    prompt_tokens_cached_by_source request_success spec_decode_num_accepted_tokens spec_decode_num_draft_tokens
"""
_VLLM_USAGE = "kv_cache_usage_perc gpu_cache_usage_perc"
_VLLM = (
    """
    cache_config_info engine_sleep_state gpu_prefix_cache_hit_rate iteration_tokens_total_count kv_offload_config_info
    kv_offload_cpu_cache_resident_perc kv_offload_cpu_cache_usage_perc lora_requests_info
    mooncake_xfer_time_seconds_count nixl_xfer_time_seconds_count num_request_max num_requests_kv_fetch_by_stage
    num_requests_running num_requests_swapped num_requests_waiting num_requests_waiting_by_reason
    request_prefill_kv_computed_tokens_sum request_render_duration_seconds_count simple_kv_offload_used_blocks
    """
    + _each(_VLLM_COUNTERS, "total")
    + _LATENCIES
    + _REQUESTS
    + " e2e_request_latency_seconds_count"
    + _each("request_prefill_kv_computed_tokens request_prompt_tokens", "bucket")
)
_VLLM_MARKERS = f"{_VLLM_USAGE} num_requests_running num_requests_waiting generation_tokens_total"

ENGINES = (
    Names("vllm: vllm_", _VLLM_MARKERS, _VLLM),
    Names("ray_vllm: ray_vllm_", _VLLM_MARKERS, _VLLM + _VLLM_COUNTERS),  # some releases of Ray drop the _total
    Names("", _VLLM_USAGE, _VLLM),  # NIM
    Names(
        "sglang: sglang_ ray_sglang: ray_sglang_",
        "num_running_reqs num_queue_reqs token_usage max_total_num_tokens",
        """
        cache_hit_rate cached_tokens_total cuda_graph_passes_total evicted_tokens_total generation_tokens_total
        hicache_host_total_tokens hicache_host_used_tokens http_requests_total http_responses_total
        kv_cache_memory_usage_gb mamba_usage num_decode_prealloc_queue_reqs num_decode_transfer_queue_reqs
        num_grammar_queue_reqs num_prefill_bootstrap_queue_reqs num_prefill_infight_queue_reqs
        num_prefill_inflight_queue_reqs num_prefill_prealloc_queue_reqs num_requests_total num_retracted_requests_total
        num_used_tokens prefill_effective_tokens_total prompt_tokens_total realtime_tokens_total
        scheduler_iterations_total swa_token_usage total_retracted_reqs
        """
        + _each("kv swa mamba window", "available_tokens evictable_tokens used_tokens")
        + _each("per_stage_req_latency_seconds queue_time_seconds", "sum count")
        + _LATENCIES,
    ),
    Names(
        "lmdeploy: lmdeploy_",
        "gpu_cache_usage_perc num_requests_running num_requests_waiting",
        """
        cached_tokens_total generation_tokens_total num_api_requests_routed num_api_requests_waiting
        num_requests_unfinished prompt_tokens_total request_success_total
        """
        + _each("iter_token_latency")
        + _LATENCIES
        + _REQUESTS,
    ),
    Names(
        "trtllm_ trtllm:",
        "kv_cache_utilization num_requests_running num_scheduled_requests request_success_total",
        """
        generation_tokens_total kv_cache_config_info kv_cache_free_blocks kv_cache_hit_rate kv_cache_max_blocks
        kv_cache_missed_blocks_total kv_cache_reused_blocks_total kv_cache_tier_bytes kv_cache_tokens_per_block
        max_num_active_requests model_config_info num_paused_requests num_requests_waiting prompt_cache_hit_tokens_total
        prompt_cached_tokens_per_request_count prompt_cached_tokens_total prompt_tokens_total
        request_decode_time_seconds_sum
        """
        + _LATENCIES
        + _REQUESTS,
    ),
    Names(
        "nv_",
        "trt_llm_kv_cache_block_metrics trt_llm_request_metrics",
        """
        inference_pending_request_count inference_request_failure inference_request_success llm_input_token_len_sum
        llm_output_token_len_sum
        """,
    ),
    Names(
        "llamacpp: llamacpp_",
        "requests_processing requests_deferred",
        """
        kv_cache_usage_ratio n_busy_slots_per_decode n_decode_total prompt_seconds_total prompt_tokens_cached_total
        prompt_tokens_total tokens_predicted_seconds_total tokens_predicted_total
        """,
    ),
    Names(
        "tgi_",
        "request_count queue_size batch_current_size",
        """
        batch_current_max_tokens batch_inference_duration_count batch_inference_duration_sum batch_inference_success
        batch_max_total_tokens request_failure request_generated_tokens_sum request_input_length_sum request_success
        """,
    ),
    Names(
        "dynamo_frontend_",
        "active_requests inflight_requests queued_requests",
        "model_max_num_seqs model_rejection_total output_tokens_total worker_active_decode_blocks"
        + _each("cached_tokens input_sequence_tokens output_sequence_tokens", "sum count")
        + _LATENCIES,
    ),
    Names("dynamo_component_", "total_blocks gpu_cache_usage_percent kvstats_total_blocks", "kvstats_active_blocks"),
    Names(
        "lmcache: lmcache_",
        "local_cache_usage local_cpu_evict_keys_count_total num_lookup_tokens_total num_hit_tokens_total",
        "",
    ),
    Names("lmcache_mp_", "l1_usage_ratio l1_memory_usage_bytes", "l1_evicted_chunks_total l1_evicted_keys_total"),
    Names(
        "master_",
        "total_capacity_bytes",
        """
        allocated_bytes allocated_file_size_bytes evicted_key_count evicted_key_count_mem evicted_key_count_nof
        nof_allocated_bytes total_file_capacity_bytes total_nof_capacity_bytes
        """,
    ),
)

_UNPREFIXED = {"process_start_time_seconds", "http_requests_total"}


def _by_marker() -> dict[str, frozenset[str]]:
    result: dict[str, frozenset[str]] = {}
    for prefixes, markers, others in ENGINES:
        for prefix in prefixes.split() or [""]:
            names = frozenset(prefix + name for name in f"{markers} {others}".split()) | _UNPREFIXED
            result |= {prefix + marker: names for marker in markers.split()}
    return result


# For each marker, all that is read from a server that has it.
FAMILIES = _by_marker()
ALL_FAMILIES = frozenset[str]().union(*FAMILIES.values())


def is_routers(name: str, labels: Labels) -> bool:
    """The router of vLLM's production stack publishes its own counts under vLLM's names, by `server`."""
    return name.startswith("vllm") and "server" in labels and "model_name" not in labels


def is_frontends(name: str) -> bool:
    """Dynamo's frontend counts the requests of all its workers."""
    return name.startswith("dynamo_frontend_")


def is_dynamo_workers(name: str) -> bool:
    return name.startswith("dynamo_component_")
