"""How an adapter lists the metric names that it reads, and the names that several engines share."""

from typing import NamedTuple

from kvgauge.page.page import View


class Names(NamedTuple):
    """Prometheus is asked only for these, and a page with several servers is split by them. Spaces separate them."""

    prefixes: str
    markers: str  # a few families that show where this engine runs; any one is enough
    others: str = ""


def each(names: str, suffixes: str = "bucket sum count") -> str:
    """Each name with each suffix."""
    return " " + " ".join(f"{name}_{suffix}" for name in names.split() for suffix in suffixes.split())


LATENCIES = each("time_to_first_token_seconds inter_token_latency_seconds time_per_output_token_seconds")
REQUEST_SIZES = each("request_prompt_tokens request_generation_tokens request_prefill_time_seconds", "sum count")


def gap_family(view: View) -> str:
    """The ITL histogram, which vLLM and SGLang both renamed."""
    renamed = view.samples("inter_token_latency_seconds_count")
    return "inter_token_latency_seconds" if renamed else "time_per_output_token_seconds"
