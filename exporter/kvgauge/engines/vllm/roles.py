"""Prefill and decode workers. The page does not name its role, but a worker's lifetime counters show it."""

from kvgauge.page.page import View
from kvgauge.reading import Role

_ENOUGH_REQUESTS = 10
# A decode worker computes only the last token of each prompt; behind a cache, each request's own part is computed.
_DECODE_COMPUTES = 0.01


def detected_role(server: View) -> Role:
    finished = server.total("request_success_total") or 0
    transfers = server.total("nixl_xfer_time_seconds_count")
    if transfers is not None and finished > 0 and (server.total("generation_tokens_total") or 0) <= 1.01 * finished:
        return "prefill"  # it hands KV over, and is asked for one token
    if transfers:
        return "decode"
    supplied = server.total("prompt_tokens_by_source_total", source="external_kv_transfer") or 0
    computed = server.total("prompt_tokens_by_source_total", source="local_compute")
    if computed is not None and computed < _DECODE_COMPUTES * supplied and not 0 < finished < _ENOUGH_REQUESTS:
        return "decode"
    return "unified"
