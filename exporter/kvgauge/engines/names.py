"""A rename that vLLM and SGLang both made."""

from kvgauge.page.page import View


def gap_family(view: View) -> str:
    renamed = view.samples("inter_token_latency_seconds_count")
    return "inter_token_latency_seconds" if renamed else "time_per_output_token_seconds"
