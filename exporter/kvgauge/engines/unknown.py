"""What to do about a page that no adapter reads."""

import re

from kvgauge.page.page import Page

STATISTICS = "this is JSON; the Prometheus page of trtllm-serve is at /prometheus/metrics"
TRTLLM_OPTIONS = "return_perf_metrics: true and enable_iter_perf_stats: true"

_SAMPLE = re.compile(r"^[ \t]*[a-zA-Z_:][\w:]*(?:\{.*\}|[ \t])[ \t]*[-+.\d]", re.MULTILINE)
_CONTENT = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)
_STEPS = re.compile(r"\s*\[\s*[\]{]")
_STEMS = ("vllm", "ray_vllm", "sglang", "lmdeploy", "trtllm", "llamacpp", "tgi")


def is_blank(text: str) -> bool:
    return _CONTENT.search(text) is None


def is_statistics(text: str) -> bool:
    """TensorRT-LLM's list of steps, each of which goes to one reader only."""
    return _STEPS.match(text) is not None


def advice(page: Page) -> str:
    start = page.text[:4096].lstrip()
    if is_blank(page.text):
        return "no engine recognised: the page is empty; send the engine a request, and check that its metrics are on"
    if is_statistics(start):
        return f"{STATISTICS}, and needs {TRTLLM_OPTIONS}"
    if start.startswith(("{", "[")):
        if '"not_supported_error"' in start:
            return "llama.cpp needs --metrics"
        if '"body"' in start and '"status"' in start:
            return "this is a recording; use kvgauge replay"
        return "this is JSON, not a Prometheus page; most engines have theirs at /metrics"
    if start.startswith("<"):
        return "this is HTML, not a Prometheus page; give the engine's own address, not a proxy's or a web UI's"
    if "\0" in start or (not _SAMPLE.search(start) and not start.startswith("#")):
        return "this is not a Prometheus page in plain text; save one with curl http://HOST:PORT/metrics"
    return f"no engine recognised: {_missing(page)}"


def _missing(page: Page) -> str:
    if any(name.startswith("kvgauge_") for name in page.names):
        return "this is kvgauge's own page; give the engine's address, or open this one's / in a browser"
    if any(name.startswith(("sglang:http_", "sglang_http_")) for name in page.names):
        return "SGLang has published no load yet; it may still be starting"
    if any(name.startswith(_STEMS) for name in page.names):
        return "the page lacks the engine's usual families; if they were renamed, map them with metric_names"
    if any(name.startswith("nv_") for name in page.names):
        return "this Triton has no TensorRT-LLM or vLLM model loaded"
    if all(name.startswith(("python_", "process_", "http_")) for name in page.names):
        return "the page has only a web server's metrics; if this is vLLM, start it without --disable-log-stats"
    return "is this the engine's port? If its metrics go by other names, map them with metric_names"
