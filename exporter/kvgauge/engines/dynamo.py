"""NVIDIA Dynamo: a frontend, or a worker that does not pass on its engine's own series."""

from kvgauge.engines.adapter import Adapter, Quirk
from kvgauge.engines.arithmetic import either, minus, rest, share
from kvgauge.page.page import Page, View
from kvgauge.reading import Reading, Role, Totals
from kvgauge.scrape import Facts

PREFILL_IN_QUEUE = Quirk(
    "dynamo_prefill_in_queue", "waiting", "The frontend counts a request as queued until its first token."
)
WORKER_ORIGIN = "1 - dynamo_component_gpu_cache_usage_percent"

_FRONTEND, _WORKER = "dynamo_frontend_", "dynamo_component_"
_REQUESTS = ("active_requests", "inflight_requests", "queued_requests")
_POOLS = ("total_blocks", "gpu_cache_usage_percent", "kvstats_total_blocks")


class Dynamo(Adapter):
    engine = "dynamo"
    wraps_engines = True

    @classmethod
    def recognises(cls, page: Page) -> bool:
        return any(name.startswith((_FRONTEND, _WORKER)) for name in page.names)

    def read(self, page: Page, facts: Facts, quirks: set[Quirk]) -> list[Reading]:
        role = self.settings.role
        models = page.under(_FRONTEND).split(lambda labels: labels.get("model", "")).parts(_REQUESTS)
        if models:
            quirks.add(PREFILL_IN_QUEUE)
            workers = _decoding_ranks(page) if len(models) == 1 else 0
            return [_read_frontend(view, model, role or "unified", workers) for model, view in models.items()]
        # A worker counts running and queued requests as one, so neither is known.
        return [
            Reading(
                model=model,
                role=role or worker_role(page) or "unified",
                rank=rank,
                headroom=rest(usage),
                headroom_quality="bound",  # the page does not say whose figure it copies
                raw_usage=usage,
                origins={"headroom": WORKER_ORIGIN},
            )
            for (model, rank), usage in worker_usage(page).items()
        ]


def worker_usage(page: Page) -> dict[tuple[str, str], float | None]:
    """KV usage by model and rank. A pool of no blocks is a placeholder from the worker's start."""
    worker = page.under(_WORKER).split(lambda labels: (labels.get("model", ""), labels.get("dp_rank") or "0"))
    return {
        place: pool.total("gpu_cache_usage_percent")
        if pool.total("total_blocks")
        # Up to 0.8.1, where the ratio gauge grows without end on TensorRT-LLM.
        else share(pool.total("kvstats_active_blocks"), pool.total("kvstats_total_blocks"))
        for place, pool in worker.parts(_POOLS).items()
    }


def worker_role(page: Page) -> Role | None:
    """Decode workers go by the same component name as unified ones."""
    components = {labels.get("dynamo_component") for labels, _ in page.samples(f"{_WORKER}total_blocks")}
    return "prefill" if components == {"prefill"} else None


def _decoding_ranks(page: Page) -> int:
    """Those that the frontend's router knows. It does not say which model they serve."""
    loads = page.samples(f"{_FRONTEND}worker_active_decode_blocks")
    return sum(labels.get("worker_type") != "prefill" for labels, _ in loads)


def _read_frontend(frontend: View, model: str, role: Role, workers: int) -> Reading:
    inside = either(frontend.total("active_requests"), frontend.total("inflight_requests"))
    queued = frontend.total("queued_requests")
    prompts, outputs = frontend.total("input_sequence_tokens_sum"), frontend.total("output_tokens_total")
    # Not every back end reports cached tokens with its answers.
    cached = frontend.total("cached_tokens_sum") if frontend.total("cached_tokens_count") else None
    return Reading(
        model=model,
        role=role,
        running=minus(inside, queued),
        waiting=queued,
        slots=workers * (frontend.total("model_max_num_seqs") or 0) or None,
        totals=Totals(
            prompt_tokens=prompts,
            generation_tokens=outputs,
            # Releases that have active_requests count refusals, from the first one on.
            rejected=either(frontend.total("model_rejection_total"), 0 if frontend.first("active_requests") else None),
            query_tokens=None if cached is None else prompts,
            device_hits=None if prompts is None else cached,
            decoded_tokens=outputs,
            started=frontend.total("time_to_first_token_seconds_count"),
            first_token_seconds=frontend.total("time_to_first_token_seconds_sum"),
            finished=frontend.total("output_sequence_tokens_count"),
            finished_output_tokens=frontend.total("output_sequence_tokens_sum"),
            token_gaps=frontend.total("inter_token_latency_seconds_count"),
            token_gap_seconds=frontend.total("inter_token_latency_seconds_sum"),
        ),
        hit_quality="bound",
        first_token=frontend.histogram("time_to_first_token_seconds"),
        inter_token=frontend.histogram("inter_token_latency_seconds"),
        origins={
            "hit_rate": f"{_FRONTEND}cached_tokens_sum / input_sequence_tokens_sum",
            "running": f"{_FRONTEND}inflight_requests - queued_requests",
            "waiting": f"{_FRONTEND}queued_requests",
        },
    )
