"""The pipeline's assessments of a live engine."""

import sys
from contextlib import aclosing

from kvgauge.assessment import Assessment
from kvgauge.pipeline import Monitor
from kvgauge.settings import Settings, normal_url
from kvgauge.sidecar import run_until_signal
from kvgauge.sources.live import LiveEngine
from kvgauge.sources.polling import poll


def watch(url: str, seconds: float, settings: Settings) -> list[Assessment]:
    engine = LiveEngine(normal_url(url), settings)
    seen: list[Assessment] = []

    async def follow() -> None:
        async with aclosing(poll(engine, Monitor(engine.target, settings))) as polls:
            async for scrape, assessment in polls:
                seen.append(assessment)
                if scrape.t >= seconds or not seen[0].up:
                    break

    print(f"Watching {engine.target} for {seconds:g} s. Ctrl-C ends it early.", file=sys.stderr)
    run_until_signal(follow())
    return seen
