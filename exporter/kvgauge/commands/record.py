import argparse
import sys
from contextlib import aclosing
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kvgauge import settings
from kvgauge.errors import UserError
from kvgauge.pipeline import Monitor
from kvgauge.sidecar import run_until_signal
from kvgauge.sources.live import LiveEngine
from kvgauge.sources.polling import poll
from kvgauge.sources.recording import recording_to


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the engine's base or metrics URL")
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="FILE", help="as scrapes.jsonl.gz")
    parser.add_argument("--duration", type=settings.seconds, metavar="SECONDS", help="default: until Ctrl-C")
    parser.add_argument("--force", action="store_true", help="overwrite FILE")
    settings.add_flags(parser, ("poll_interval", *settings.CONNECTION_FLAGS))


def run(options: argparse.Namespace) -> None:
    run_until_signal(_record(options))


async def _record(options: argparse.Namespace) -> None:
    chosen = settings.load(options)
    engine = LiveEngine(settings.normal_url(options.url), chosen)
    monitor = Monitor(engine.target, chosen)
    console, count, problem = Console(stderr=True), 0, None
    with recording_to(options.output, overwrite=options.force) as write:
        print(f"Recording {engine.target} to {options.output}. Ctrl-C ends it.", file=sys.stderr)
        try:
            with console.status("") as status:
                async with aclosing(poll(engine, monitor)) as polls:
                    async for scrape, assessment in polls:
                        write(scrape)
                        count += 1
                        if assessment.problem not in (None, problem):
                            console.print(Text(f"engine down: {assessment.problem!a}"), soft_wrap=True)
                        problem = assessment.problem
                        status.update(f"{count} scrapes in {scrape.t:.0f} s")
                        if options.duration and scrape.t + scrape.took >= options.duration:
                            break
        finally:
            print(f"Saved {count} scrapes to {options.output}.", file=sys.stderr)
    if not monitor.assessment.polls["ok"]:
        raise UserError(f"none of them is an engine's page: {problem}")
