"""The pipeline's assessments of a recording or a live engine."""

import re
import sys
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

from kvgauge.assessment import Assessment
from kvgauge.pipeline import Monitor
from kvgauge.settings import Settings, normal_url
from kvgauge.sidecar import run_until_signal
from kvgauge.sources.live import LiveEngine
from kvgauge.sources.polling import poll
from kvgauge.sources.recording import read_recording


def assessments(source: str, seconds: float, settings: Settings) -> Iterable[Assessment]:
    if not re.search(r"://|:\d+(/|$)", source) or Path(source).is_file():
        return map(Monitor(Path(source).name, settings).observe, read_recording(Path(source)))
    seen: list[Assessment] = []
    run_until_signal(_watch(normal_url(source), seconds, settings, seen))
    return seen


async def _watch(url: str, seconds: float, settings: Settings, seen: list[Assessment]) -> None:
    engine = LiveEngine(url, settings)
    print(f"Watching {engine.target} for {seconds:g} s. Ctrl-C ends it early.", file=sys.stderr)
    async with aclosing(poll(engine, Monitor(engine.target, settings))) as polls:
        async for scrape, assessment in polls:
            seen.append(assessment)
            if scrape.t >= seconds or not seen[0].up:
                break
