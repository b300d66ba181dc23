"""One true state of an engine, shown as each engine would show it."""

from typing import NamedTuple

BLOCK = 16
MODEL = 'model_name="m"'


class State(NamedTuple):
    used: int = 24_000
    evictable: int = 32_000
    free: int = 8_000
    running: int = 12
    waiting: int = 5
    prompts: int = 100_000  # cached ones included
    cached: int = 40_000
    generated: int = 9_000
    finished: int = 100

    @property
    def capacity(self):
        return self.used + self.evictable + self.free

    @property
    def usage(self):
        return self.used / self.capacity

    def after(self, seconds):
        """Five requests a second, of which three quarters of the prompt tokens are cached."""
        return self._replace(
            prompts=self.prompts + 1600 * seconds,
            cached=self.cached + 1200 * seconds,
            generated=self.generated + 400 * seconds,
            finished=self.finished + 5 * seconds,
        )


def lines(prefix, labels, *extra, **values):
    """Series that share a prefix and labels. An extra one is (name, its own labels, value)."""
    series = [*((name, "", value) for name, value in values.items()), *extra]
    return "".join(
        f"{prefix}{name}{{{','.join(filter(None, (labels, own)))}}} {value}\n".replace("{}", "")
        for name, own, value in series
    )


def vllm(s):
    return lines(
        "vllm:",
        f'{MODEL},engine="0"',
        ("cache_config_info", f'block_size="{BLOCK}",num_gpu_blocks="{s.capacity // BLOCK}"', 1),
        kv_cache_usage_perc=s.usage,
        num_requests_running=s.running,
        num_requests_waiting=s.waiting,
        prompt_tokens_total=s.prompts,
        prompt_tokens_cached_total=s.cached,
        generation_tokens_total=s.generated,
        request_success_total=s.finished,
    )


def sglang_rank(s, labels='tp_rank="0"'):
    return lines(
        "sglang:",
        f"{MODEL},{labels}",
        ("prefill_effective_tokens_total", 'mode="input"', s.prompts - s.cached),
        ("prefill_effective_tokens_total", 'mode="device_hit"', s.cached),
        ("realtime_tokens_total", 'mode="prefill_compute"', s.prompts - s.cached),
        ("realtime_tokens_total", 'mode="decode"', s.generated),
        kv_used_tokens=s.used,
        kv_evictable_tokens=s.evictable,
        kv_available_tokens=s.free,
        max_total_num_tokens=s.capacity,
        token_usage=round(s.usage, 2),
        num_running_reqs=s.running,
        num_queue_reqs=s.waiting,
    )


def sglang_server(s):
    return lines(
        "sglang:",
        MODEL,
        prompt_tokens_total=s.prompts,
        cached_tokens_total=s.cached,
        generation_tokens_total=s.generated,
        num_requests_total=s.finished,
    )


def sglang(s, copies=2):
    return "".join(sglang_rank(s, f'tp_rank="{rank}"') for rank in range(copies)) + sglang_server(s)


def sglang_before_the_split(s):
    return sglang_server(s) + lines(
        "sglang:",
        f'{MODEL},tp_rank="0"',
        num_used_tokens=s.used,
        max_total_num_tokens=s.capacity,
        token_usage=round(s.usage, 2),
        num_running_reqs=s.running,
        num_queue_reqs=s.waiting,
    )


def lmdeploy(s):
    return lines(
        "lmdeploy:",
        f'{MODEL},engine="0"',
        gpu_cache_usage_perc=s.usage,
        num_requests_running=s.running,
        num_requests_waiting=s.waiting // 2,
        num_api_requests_waiting=s.waiting - s.waiting // 2,
        num_api_requests_routed=s.running + s.waiting // 2,
        prompt_tokens_total=s.prompts + 333 * s.running,  # counted earlier than the hits
        request_prompt_tokens_sum=s.prompts,
        request_prompt_tokens_count=s.finished,
        cached_tokens_total=s.cached,
        generation_tokens_total=s.generated,
    )


def trtllm(s, host_blocks=0, limit=2048, rank='dp_rank="0"', pid=1):
    labels = f'{MODEL},engine_type="pytorch"'
    free, most = (s.free + s.evictable) // BLOCK, s.capacity // BLOCK + host_blocks
    of_rank = {
        "kv_cache_utilization": 1 - free / most,
        "kv_cache_free_blocks": free,
        "kv_cache_max_blocks": most,
        "kv_cache_tokens_per_block": BLOCK,
        "num_scheduled_requests": s.running,
    }
    gauges = lines(
        "trtllm_",
        f'{labels},pid="{pid}"',
        *((name, rank, value) for name, value in of_rank.items()),
        num_requests_running=s.running + s.waiting // 2,
        num_requests_waiting=s.waiting - s.waiting // 2,
        max_num_active_requests=limit,
    )
    return gauges + lines(
        "trtllm_",
        labels,
        prompt_tokens_total=s.prompts,
        prompt_cached_tokens_total=s.cached,
        generation_tokens_total=s.generated,
        request_success_total=s.finished,
    )


def triton(s, version="1"):
    blocks = {"free": (s.free + s.evictable) // BLOCK, "max": s.capacity // BLOCK, "tokens_per": BLOCK}
    requests = {"active": s.running + s.waiting, "scheduled": s.running, "waiting": s.waiting, "max": 2048}
    return lines(
        "nv_",
        f'model="m",version="{version}"',
        *(("trt_llm_kv_cache_block_metrics", f'kv_cache_block_type="{kind}"', n) for kind, n in blocks.items()),
        *(("trt_llm_request_metrics", f'request_type="{kind}"', n) for kind, n in requests.items()),
        llm_input_token_len_sum=s.prompts,
        llm_output_token_len_sum=s.generated,
        inference_request_success=s.finished,
    )


def llamacpp(s):
    values = {
        "prompt_tokens_total": s.prompts - s.cached,
        "prompt_tokens_cached_total": s.cached,
        "tokens_predicted_total": s.generated,
        "n_decode_total": s.generated // 4,
        "n_busy_slots_per_decode": 4,
        "requests_processing": s.running,
        "requests_deferred": s.waiting,
    }
    return lines("llamacpp:", "", **{name: f"{value:g}" for name, value in values.items()})


def tgi(s):
    return lines(
        "tgi_",
        "",
        ("batch_inference_success", 'method="decode"', s.generated // 4),
        batch_current_max_tokens=s.used,
        batch_current_size=s.running,
        queue_size=s.waiting,
        request_count=s.finished + s.running + s.waiting,
        request_success=s.finished,
        request_input_length_sum=s.prompts,
        request_generated_tokens_sum=s.generated,
    )


def dynamo_worker(s, component="backend"):
    labels = f'model="m",dp_rank="0",dynamo_component="{component}"'
    return lines("dynamo_component_", labels, gpu_cache_usage_percent=s.usage, total_blocks=s.capacity // BLOCK)


def dynamo_frontend(s):
    return lines(
        "dynamo_frontend_",
        'model="m"',
        inflight_requests=s.running + s.waiting,
        queued_requests=s.waiting,
        input_sequence_tokens_sum=s.prompts,
        cached_tokens_sum=s.cached,
        cached_tokens_count=s.finished,
        output_tokens_total=s.generated,
        output_sequence_tokens_count=s.finished,
    )


def lmcache(s):
    return lines(
        "lmcache_mp_",
        'l1_tag="main"',
        l1_usage_ratio=s.usage,
        l1_memory_usage_bytes=s.used,
        l1_evicted_chunks_total=s.finished,
        lookup_requested_tokens_total=s.prompts,
        lookup_hit_tokens_total=s.cached,
    )


def mooncake(s):
    return lines("master_", "", allocated_bytes=s.used, total_capacity_bytes=s.capacity, evicted_key_count=s.finished)


ENGINES = {
    vllm: "vllm",
    sglang: "sglang",
    sglang_before_the_split: "sglang",
    lmdeploy: "lmdeploy",
    trtllm: "tensorrt-llm",
    triton: "tensorrt-llm",
    llamacpp: "llama.cpp",
    tgi: "tgi",
    dynamo_worker: "dynamo",
    dynamo_frontend: "dynamo",
    lmcache: "lmcache",
    mooncake: "mooncake",
}


def without(page, *names):
    return "".join(line for line in page.splitlines(keepends=True) if not any(name in line for name in names))
