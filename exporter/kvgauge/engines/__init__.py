"""One adapter per engine. Only an adapter knows an engine's names."""

from kvgauge.engines.adapter import Adapter
from kvgauge.engines.llamacpp import LlamaCpp
from kvgauge.engines.sglang.adapter import Sglang
from kvgauge.engines.vllm.adapter import Vllm
from kvgauge.errors import PageError
from kvgauge.page.page import Page
from kvgauge.scrape import Facts

# The first to recognise a page reads it.
ADAPTERS: tuple[type[Adapter], ...] = (Vllm, Sglang, LlamaCpp)


def recognise(page: Page, facts: Facts) -> type[Adapter]:
    for adapter in ADAPTERS:
        if adapter.recognises(page):
            return adapter
    raise PageError("no engine recognised")
