"""The metric names that the SGLang adapter reads."""

from kvgauge.engines.names import LATENCIES, Names, each

NAMES = (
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
        e2e_request_latency_seconds_count max_running_requests_under_SLO
        """
        + each("kv swa mamba window", "available_tokens evictable_tokens used_tokens")
        + each("per_stage_req_latency_seconds queue_time_seconds", "sum count")
        + LATENCIES,
    ),
)
