"""The metric names that the vLLM adapter reads."""

from kvgauge.engines.names import LATENCIES, REQUEST_SIZES, Names, each

_COUNTERS = """
    admission_rejections external_prefix_cache_hits external_prefix_cache_queries generation_tokens
    gpu_prefix_cache_hits gpu_prefix_cache_queries kv_offload_cpu_chunk_evictions kv_offload_total_bytes num_preemptions
    prefix_cache_hits prefix_cache_queries prompt_tokens prompt_tokens_by_source prompt_tokens_cached
    prompt_tokens_cached_by_source request_success spec_decode_num_accepted_tokens spec_decode_num_draft_tokens
"""
_USAGE = "kv_cache_usage_perc gpu_cache_usage_perc"
_OTHERS = (
    """
    cache_config_info engine_sleep_state gpu_prefix_cache_hit_rate iteration_tokens_total_count kv_offload_config_info
    kv_offload_cpu_cache_resident_perc kv_offload_cpu_cache_usage_perc lora_requests_info
    mooncake_xfer_time_seconds_count nixl_xfer_time_seconds_count num_request_max num_requests_kv_fetch_by_stage
    num_requests_running num_requests_swapped num_requests_waiting num_requests_waiting_by_reason
    request_prefill_kv_computed_tokens_sum request_render_duration_seconds_count simple_kv_offload_used_blocks
    """
    + each(_COUNTERS, "total")
    + LATENCIES
    + REQUEST_SIZES
    + " e2e_request_latency_seconds_count"
    + each("request_prefill_kv_computed_tokens request_prompt_tokens", "bucket")
)
_MARKERS = f"{_USAGE} num_requests_running num_requests_waiting generation_tokens_total"

NAMES = (
    Names("vllm: vllm_", _MARKERS, _OTHERS),
    Names("ray_vllm: ray_vllm_", _MARKERS, _OTHERS + _COUNTERS),  # some releases of Ray drop the _total
    Names("", _USAGE, _OTHERS),  # NIM
)
