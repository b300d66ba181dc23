"""What to do about a page that no adapter reads."""

import re
from collections.abc import Sequence

from kvgauge.engines.adapter import Adapter
from kvgauge.page.page import Page

OWN_PAGE = "this is kvgauge's own page; give the engine's address, or open this one's / in a browser"

_GZIP = "\x1f\ufffd"  # its first two bytes, read as UTF-8
_SAMPLE = re.compile(r"^[ \t]*[a-zA-Z_:][\w:]*(?:\{.*\}|[ \t])[ \t]*[-+.\d]", re.MULTILINE)
_CONTENT = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)


def is_blank(text: str) -> bool:
    return _CONTENT.search(text) is None


def advice(page: Page, adapters: Sequence[type[Adapter]]) -> str:
    if is_blank(page.text):
        return "no engine recognised: the page is empty; send the engine a request, and check that its metrics are on"
    for adapter in adapters:
        if hint := adapter.page_hint(page):
            return hint
    if page.text.startswith(_GZIP):
        return "this is compressed with gzip; give a recording to kvgauge replay, and unpack a saved page first"
    start = page.text[:4096].lstrip()
    if start.startswith(("{", "[")):
        if '"body"' in start and '"status"' in start:
            return "this is a recording; use kvgauge replay"
        return "this is JSON, not a Prometheus page; most engines have theirs at /metrics"
    if start.startswith("<"):
        return "this is HTML, not a Prometheus page; give the engine's own address, not a proxy's or a web UI's"
    if "\0" in start or (not _SAMPLE.search(start) and not start.startswith("#")):
        return "this is not a Prometheus page in UTF-8 or in UTF-16 with a byte order mark; save one with curl http://HOST:PORT/metrics"
    if any(name.startswith("kvgauge_") for name in page.names):
        return OWN_PAGE
    if "prometheus_build_info" in page.names:
        return "this is Prometheus's own page; to read the engines that it scrapes, use kvgauge top --prometheus-url"
    prefixes = tuple(prefix for adapter in adapters for names in adapter.names for prefix in names.prefixes.split())
    if any(name.startswith(prefixes) for name in page.names):
        return "no engine recognised: its usual metrics are missing; if they were renamed, map them with metric_names"
    return (
        "no engine recognised: is this the engine's port? If its metrics have other names, map them with metric_names"
    )
